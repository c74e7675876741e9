//! Certificates in `check`.

use std::fs;

use crate::command::TestDirectory;

const MODEL: &str = "import \"schema.dhn\" accept(x) = mean y where E(x, y) { 0.3 * f(y) } > 0.4";

fn create_gate(top_level_keys: &str) -> TestDirectory {
    let manifest = format!(
        "schema = \"schema.dhn\"\n{top_level_keys}\n[[check]]\nempty = \"model.dhn\"\ncertificate = \"proofs/p.json\"\n"
    );
    TestDirectory::with_files(&[
        ("schema.dhn", "relation E(a, b) feature f(id) in [0, 1]"),
        ("model.dhn", MODEL),
        ("dhncheck.toml", &manifest),
    ])
}

#[test]
fn a_required_certificate_must_be_valid_even_if_the_answer_is_cached() {
    let directory = create_gate("");
    let assert_refused = |expected: &str| {
        directory.run("check").assert_exit_code(0);
        directory.run("check --require-certificates").assert_exit_code(2).assert_stdout_contains(expected);
    };
    assert_refused("is missing");
    directory.run("check --write-certificates").assert_exit_code(0);
    directory.run("check --require-certificates").assert_exit_code(0).assert_stdout_contains("cached");
    directory.run("verify proofs/p.json").assert_exit_code(0);

    let proof = directory.read("proofs/p.json");
    directory.write("proofs/p.json", &proof.replace("\"empty\"", "\"nonempty\""));
    assert_refused("altered");
    directory.write("proofs/p.json", &proof);
    directory.write("model.dhn", &MODEL.replace("0.4", "0.5"));
    assert_refused("made for another");
    directory.run("check --write-certificates").assert_exit_code(0);
    directory.run("check --require-certificates").assert_exit_code(0);

    directory.write("model.dhn", &MODEL.replace("0.4", "0.2"));
    directory.run("check --require-certificates").assert_exit_code(1);
}

#[test]
fn a_certificate_is_verified_for_the_scope_of_its_check() {
    let directory = create_gate("require-certificate = true");
    fs::create_dir(directory.path("proofs")).unwrap();
    directory.run("empty model.dhn --max-degree 1 --certificate proofs/p.json").assert_exit_code(0);
    directory.run("check").assert_exit_code(2).assert_stdout_contains("made for another");
    directory.run("empty model.dhn --certificate proofs/p.json").assert_exit_code(0);
    directory.run("check").assert_exit_code(0);
    directory.write("dhncheck.toml", &format!("float32 = true\n{}", directory.read("dhncheck.toml")));
    directory.run("check").assert_exit_code(2).assert_stdout_contains("float32");
}

#[test]
fn writing_replaces_only_certificates() {
    let directory = create_gate("write-certificate = true");
    directory.run("check --require-certificates").assert_exit_code(2).assert_stdout_contains("is missing");
    directory.run("check").assert_exit_code(0);
    directory.write("proofs/p.json", "notes");
    directory.run("check").assert_exit_code(2).assert_stdout_contains("not a certificate");
    assert_eq!(directory.read("proofs/p.json"), "notes");
}

#[test]
fn certificate_paths_are_derived_from_names_and_must_differ() {
    let directory = create_gate("");
    let check = "[[check]]\nempty = \"model.dhn\"\n";
    directory.write(
        "dhncheck.toml",
        &format!("schema = \"schema.dhn\"\ncertificate-directory = \"out\"\n{check}{check}"),
    );
    directory.run("check --write-certificates").assert_exit_code(0);
    assert_eq!(fs::read_dir(directory.path("out")).unwrap().count(), 2);
    directory.write("dhncheck.toml", &format!("{check}certificate = \"p.json\"\n").repeat(2));
    directory.run("check").assert_input_error("two checks have the certificate");
}
