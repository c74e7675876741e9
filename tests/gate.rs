//! `check` and `init`. Above all, `check` must never exit with 0 unless every check holds.

use std::fs;

use serde_json::{Value, json};

use crate::command::{TestDirectory, assert_json_null, get_repository_path};

const HOLDS: &str = "[[check]]\nname = 'true one'\nsubsumes = ['edge.dhn', 'edge-to-p.dhn']\n";
const FAILS: &str = "[[check]]\nname = 'false one'\nsubsumes = ['edge-to-p.dhn', 'edge.dhn']\n";
const UNKNOWN: &str = "[[check]]\nname = 'endless one'\nempty = 'endless-order.dhn'\ntimeout = 0.2\n";
const MISSING: &str = "[[check]]\nname = 'missing one'\nempty = 'absent.dhn'\n";

pub fn create_directory_with_manifest(parts: &[&str]) -> TestDirectory {
    let directory = crate::cli::create_test_directory();
    directory.write("dhncheck.toml", &parts.concat());
    directory
}

pub fn create_directory_with_all_outcomes() -> TestDirectory {
    create_directory_with_manifest(&[HOLDS, FAILS, UNKNOWN, MISSING])
}

/// Runs `check --json` with `options`, and returns an array with `field` of each check.
fn collect_check_field(directory: &TestDirectory, options: &str, field: &str) -> Value {
    let report = directory.run(&format!("check --json {options}")).parse_json();
    report["checks"].as_array().unwrap().iter().map(|check| check[field].clone()).collect()
}

#[test]
fn exit_code_is_that_of_the_most_severe_outcome() {
    for (checks, status, expected_summary) in [
        (&[HOLDS][..], 0, "holds: 1 check: 1 holds,"),
        (&[HOLDS, UNKNOWN], 3, "unknown: 2 checks: 1 holds, 1 unknown,"),
        (&[UNKNOWN, FAILS, HOLDS], 1, "fails: 3 checks: 1 holds, 1 fails, 1 unknown,"),
        (&[FAILS, MISSING, HOLDS], 2, "error: 3 checks: 1 holds, 1 fails, 1 error,"),
    ] {
        create_directory_with_manifest(checks)
            .run("check")
            .assert_exit_code(status)
            .assert_stdout_contains(expected_summary);
    }
}

#[test]
fn verdicts_are_listed_with_scope_in_manifest_order() {
    let narrowed =
        "[[check]]\nname = 'narrowed'\nempty = 'isolated.dhn'\nassume = ['all-p.dhn']\nmax-degree = 2\n";
    let directory = create_directory_with_manifest(&[UNKNOWN, narrowed, FAILS, MISSING]);
    let run =
        directory.run("check").assert_stdout_contains("holds    narrowed  (databases with degree at most 2;");
    run.assert_stdout_contains("assuming forall x { P(x) }  (all-p.dhn:2:1)")
        .assert_stdout_contains("root a")
        .assert_stdout_contains("cannot read absent.dhn");
    assert_eq!(collect_check_field(&directory, "", "verdict"), json!(["unknown", "holds", "fails", "error"]));
}

#[test]
fn nothing_to_check_is_an_error() {
    create_directory_with_manifest(&["timeout = 5"]).run("check").assert_input_error("no checks");
    create_directory_with_manifest(&[HOLDS, "max_degree = 2"])
        .run("check")
        .assert_input_error("unknown field `max_degree`");
    create_directory_with_manifest(&[HOLDS, &FAILS.replace("[[check]]", "[[checks]]")])
        .run("check")
        .assert_input_error("`checks`");
    TestDirectory::with_files(&[]).run("check").assert_input_error("dhncheck init");
    let directory = create_directory_with_manifest(&[HOLDS, FAILS]);
    directory.run("check --only true --only mistyped").assert_input_error("`mistyped`");
    directory.run("check --shard 3/3").assert_input_error("has no checks");
    for shard in ["0/2", "3/2", "1", "a/b", "1/2/3"] {
        directory.run(&format!("check --shard {shard}")).assert_input_error("I/N");
    }
}

#[test]
fn shards_partition_the_selected_checks() {
    let directory = create_directory_with_all_outcomes();
    assert_eq!(collect_check_field(&directory, "--shard 1/3", "name"), json!(["true one", "missing one"]));
    assert_eq!(collect_check_field(&directory, "--shard 2/3", "name"), json!(["false one"]));
    assert_eq!(collect_check_field(&directory, "--shard 3/3", "name"), json!(["endless one"]));
    assert_eq!(
        collect_check_field(&directory, "--only MISS --only true --shard 2/2", "name"),
        json!(["missing one"])
    );
}

#[test]
fn checks_skipped_by_total_timeout_are_unknown() {
    let endless = "[[check]]\nempty = 'endless-order.dhn'\n";
    let directory = create_directory_with_manifest(&["total-timeout = 0.3\n", endless, HOLDS]);
    assert_eq!(collect_check_field(&directory, "--jobs 1", "verdict"), json!(["unknown", "unknown"]));
    directory.run("check --jobs 1").assert_exit_code(3).assert_stdout_contains("the total time ran out");
    assert_eq!(
        collect_check_field(&directory, "--jobs 1 --total-timeout 600 --timeout 1", "verdict"),
        json!(["unknown", "holds"])
    );
}

#[test]
fn a_classifier_cannot_narrow_its_own_check() {
    let directory = create_directory_with_manifest(&[]);
    directory.write("keyed.dhn", "relation K(a, b) key(a)");
    for (model, location) in [
        ("import \"schema.dhn\"\nassume forall x { not P(x) }\naccept(x) = P(x)", "own.dhn:2:1"),
        ("feature amount(id) in [0, 100] accept(x) = amount(x) > 500", "own.dhn:1:9"),
        ("relation S(a, b) symmetric accept(x) = exists y { S(x, y) and not S(y, x) }", "own.dhn:1:10"),
        ("entity A, B accept(x) = A(x) and B(x)", "own.dhn:1:8"),
        ("import \"keyed.dhn\" accept(x) = count y { K(x, y) } >= 2", "keyed.dhn:1:10"),
    ] {
        directory.write("own.dhn", model);
        directory.run("empty own.dhn").assert_exit_code(0);
        for question in ["empty = 'own.dhn'", "subsumes = ['edge.dhn', 'own.dhn']"] {
            directory.write("dhncheck.toml", &format!("[[check]]\n{question}"));
            directory
                .run("check")
                .assert_exit_code(2)
                .assert_stdout_contains("narrows the scope")
                .assert_stdout_contains(location);
            directory.write("dhncheck.toml", &format!("schema = 'schema.dhn'\n[[check]]\n{question}"));
            directory
                .run("check")
                .assert_exit_code(2)
                .assert_stdout_contains("not part of the manifest's schema");
        }
    }
    directory.write("dhncheck.toml", "[[check]]\nempty = 'own.dhn'\nassume = ['keyed.dhn']");
    directory.run("check").assert_exit_code(0);
}

#[test]
fn a_file_that_each_classifier_imports_serves_as_the_schema() {
    let directory = TestDirectory::with_files(&[
        ("keyed.dhn", "relation K(a, b) key(a) relation P(id)"),
        ("some.dhn", "import \"keyed.dhn\" accept(x) = exists y { K(x, y) and P(y) }"),
        ("all.dhn", "import \"keyed.dhn\" accept(x) = forall y where K(x, y) { P(y) }"),
        ("indirect.dhn", "import \"some.dhn\" accept(x) = forall y where K(x, y) { P(y) }"),
        ("shared.toml", "[[check]]\nsubsumes = ['all.dhn', 'some.dhn']"),
        ("indirect.toml", "[[check]]\nsubsumes = ['indirect.dhn', 'some.dhn']"),
    ]);
    directory.run("check shared.toml").assert_exit_code(0);
    directory.run("check indirect.toml").assert_exit_code(2).assert_stdout_contains("`K` narrows the scope");
}

#[test]
fn a_vacuous_check_passes_only_if_the_manifest_allows_it() {
    for (question, options, reason) in [
        ("subsumes edge.dhn never.dhn", "", "never.dhn accepts nothing in this scope"),
        ("subsumes never.dhn three.dhn", "max-degree = 1", "three.dhn accepts nothing in this scope"),
        ("subsumes always.dhn edge.dhn", "", "always.dhn accepts everything in this scope"),
        ("equivalent edge.dhn ./edge.dhn", "", "compares a file with itself"),
        ("empty of-dead-model.dhn", "", "dead.dhn accepts nothing in this scope"),
        ("empty of-no-value.dhn", "", "whatever the models that it imports compute"),
        ("empty of-one-file.dhn", "", "whatever the models that it imports compute"),
    ] {
        let words: Vec<_> = question.split(' ').collect();
        let files = if words.len() == 2 { format!("{:?}", words[1]) } else { format!("{:?}", &words[1..]) };
        let check = format!("[[check]]\n{} = {files}\n{options}\n", words[0]);
        let directory = create_directory_with_manifest(&[&check]);
        for (name, text) in [
            ("always.dhn", "import \"schema.dhn\" accept(x) = 0.1 * P(x) + 1 > 0"),
            ("dead.dhn", "import \"schema.dhn\" accept(x) = 0.1 * P(x) - 1 > 0"),
            (
                "of-one-file.dhn",
                "import \"alive.dhn\" as old import \"alive.dhn\" as new accept(x) = old(x) and not new(x)",
            ),
            ("alive.dhn", "import \"schema.dhn\" accept(x) = 0.2 * P(x) - 0.1 > 0"),
            ("of-dead-model.dhn", "import \"dead.dhn\" as m accept(x) = m(x) and exists y { E(x, y) }"),
            (
                "of-no-value.dhn",
                "import \"alive.dhn\" as m accept(x) = m(x) and E(x, x) and not exists y { E(x, y) }",
            ),
        ] {
            directory.write(name, text);
        }
        directory
            .run("check")
            .assert_exit_code(2)
            .assert_stdout_contains("holds only vacuously")
            .assert_stdout_contains(reason);
        let bound = options.replace("max-degree =", "--max-degree");
        directory
            .run(&format!("{question} {bound} --quiet"))
            .assert_exit_code(0)
            .assert_stdout_contains(reason);
        assert_eq!(directory.run(&format!("{question} {bound} --json")).parse_json()["vacuous"], true);

        directory.write("dhncheck.toml", &format!("{check}allow-vacuous = true"));
        directory.run("check").assert_exit_code(0).assert_stdout_contains(reason);
        // The cached proof must not pass without `allow-vacuous`.
        directory.write("dhncheck.toml", &check);
        directory.run("check").assert_exit_code(2);
    }
    assert_eq!(collect_check_field(&create_directory_with_manifest(&[HOLDS]), "", "warnings"), json!([[]]));
}

#[test]
fn a_property_that_a_model_meets_by_construction_is_not_vacuous() {
    let directory = create_directory_with_manifest(&["[[check]]\nempty = 'property.dhn'"]);
    let guarded = "import \"schema.dhn\" let score(x) = 0.3 * count y { E(x, y) } - 1 accept(x) = not P(x) and score(x) > 0.5";
    directory.write("model.dhn", guarded);
    directory.write("copy.dhn", guarded);
    for accept in
        ["m(x) and P(x)", "m.score(x) < -1", "m(x) and not copy(x)", "m.score(x) - copy.score(x) > 0"]
    {
        let copy = if accept.contains("copy") { "import \"copy.dhn\" as copy" } else { "" };
        directory.write("property.dhn", &format!("import \"model.dhn\" as m {copy} accept(x) = {accept}"));
        assert_eq!(collect_check_field(&directory, "", "warnings"), json!([[]]), "{accept}");
        directory.run("check").assert_exit_code(0);
    }
}

#[test]
fn only_holds_and_fails_are_cached() {
    let directory = create_directory_with_all_outcomes();
    assert_eq!(collect_check_field(&directory, "", "cached"), json!([false, false, false, false]));
    assert_eq!(collect_check_field(&directory, "", "cached"), json!([true, true, false, false]));
    assert_eq!(collect_check_field(&directory, "--no-cache", "cached"), json!([false, false, false, false]));
    directory
        .run("check --only false")
        .assert_exit_code(1)
        .assert_stdout_contains("false one  (cached)")
        .assert_stdout_contains("root a");
}

#[test]
fn changed_input_or_option_invalidates_the_cache() {
    let check = "[[check]]\nsubsumes = ['edge-to-p.dhn', 'two.dhn']\nassume = ['given.dhn']\nmax-size = 2\n";
    let changes = [
        ("two.dhn", "import \"edge.dhn\" as e accept(x) = e(x)".into()),
        ("inner.dhn", "import \"schema.dhn\" let least(x) = 1".into()),
        ("given.dhn", "import \"schema.dhn\"".into()),
        ("dhncheck.toml", check.replace("max-size = 2", "max-size = 3")),
        ("dhncheck.toml", check.replace("assume", "# assume")),
        ("dhncheck.toml", check.replace("subsumes", "equivalent")),
        ("dhncheck.toml", check.replace("'edge-to-p.dhn', 'two.dhn'", "'two.dhn', 'edge-to-p.dhn'")),
    ];
    for (file, text) in changes {
        let directory = create_directory_with_manifest(&[check]);
        directory.write("inner.dhn", "import \"schema.dhn\" let least(x) = 2");
        directory.write("two.dhn", "import \"inner.dhn\" accept(x) = count y { E(x, y) } >= least(x)");
        directory.write("given.dhn", "import \"schema.dhn\" assume exists x { P(x) }");
        directory.run("check").assert_exit_code(0);
        directory.run("check").assert_exit_code(0).assert_stdout_contains("cached");
        directory.write(file, &text);
        directory.run("check").assert_exit_code(1);
    }
}

#[test]
fn changed_weights_with_same_size_and_mtime_invalidate_the_cache() {
    let directory =
        TestDirectory::with_files(&[("dhncheck.toml", "[[check]]\nequivalent = ['model.dhn', 'rule.dhn']")]);
    for file in ["model.dhn", "model.safetensors", "rule.dhn", "schema.dhn"] {
        fs::copy(get_repository_path("examples/max").join(file), directory.path(file)).unwrap();
    }
    directory.run("check").assert_exit_code(0);
    let path = directory.path("model.safetensors");
    let (mut bytes, modified) = (fs::read(&path).unwrap(), path.metadata().unwrap().modified().unwrap());
    let header = u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    bytes[8 + header..].fill(0);
    fs::write(&path, bytes).unwrap();
    fs::File::open(&path).unwrap().set_modified(modified).unwrap();
    directory.run("check").assert_exit_code(1);
}

#[test]
fn corrupt_or_swapped_cache_entry_is_ignored() {
    let directory = create_directory_with_manifest(&[HOLDS, FAILS]);
    directory.run("check").assert_exit_code(1);
    let entries =
        fs::read_dir(directory.path(".dhncheck/answers")).unwrap().map(|entry| entry.unwrap().path());
    let entries: Vec<_> = entries.map(|path| (fs::read_to_string(&path).unwrap(), path)).collect();
    let find_entry = |verdict| {
        entries.iter().find(|(text, _)| text.contains(&format!(r#""verdict":"{verdict}""#))).unwrap()
    };
    let ((proof, _), (failure, path)) = (find_entry("holds"), find_entry("fails"));
    for corrupted in [proof, &failure.replace("fails", "holds"), &failure[..failure.len() / 2], ""] {
        fs::write(path, corrupted).unwrap();
        assert_eq!(collect_check_field(&directory, "--only false", "cached"), json!([false]));
        directory.run("check").assert_exit_code(1);
    }
}

#[test]
fn cached_witness_is_replayed_and_revalidated() {
    let directory = create_directory_with_manifest(&[FAILS]);
    let file = collect_check_field(&directory, "", "witness_file")[0].as_str().unwrap().to_owned();
    assert!(directory.run(&format!("eval edge.dhn {file}")).is_accepted("a"));

    directory.write("edge.dhn", &(directory.read("edge.dhn") + "# changed\n"));
    let rerun = &directory.run("check --json").assert_exit_code(1).parse_json()["checks"][0];
    assert_eq!([&rerun["cached"], &rerun["witness"]["kept"]], [&json!(false), &json!(true)]);
    assert_json_null(rerun, "/engine");

    for (number, invalid_witness) in ["root a\nP(a)", "Gone(a", ""].into_iter().enumerate() {
        directory.write(&file, invalid_witness);
        directory.write("edge.dhn", &format!("{} # {number}\n", directory.read("edge.dhn")));
        assert_eq!(collect_check_field(&directory, "", "witness")[0]["kept"], false);
    }
    directory.write("edge.dhn", &directory.read("edge-to-p.dhn"));
    directory.run("check").assert_exit_code(0);
}

#[test]
fn unwritable_cache_is_only_a_warning() {
    let run = create_directory_with_manifest(&[HOLDS]).run("check --cache edge.dhn").assert_exit_code(0);
    assert!(run.stderr.starts_with("warning: cannot make the folder"), "{}", run.stderr);
}

#[test]
fn init_creates_a_passing_manifest_and_overwrites_only_with_force() {
    let directory = TestDirectory::with_files(&[]);
    directory.run("init new").assert_exit_code(0).assert_stdout_contains("`dhncheck check new`");
    directory.run("check new").assert_exit_code(0).assert_stdout_contains("2 hold");
    directory.write("new/dhncheck.toml", "# mine");
    directory.run("init new").assert_input_error("--force");
    assert_eq!(directory.read("new/dhncheck.toml"), "# mine");

    directory.write("new/model.dhn", "import \"schema.dhn\" accept(x) = false");
    directory.write("new/it's \"odd\".dhn", "import \"schema.dhn\" accept(x) = true");
    directory
        .write("new/untrained.dhn", "import \"schema.dhn\" linear f(1 -> 1) accept(x) = f(Blocked(x)) > 0");
    directory.run("init new --force").assert_exit_code(0);
    directory.run("check new").assert_exit_code(1).assert_stdout_contains("3 checks: 2 hold, 1 fails");

    let directory = TestDirectory::with_files(&[
        ("db.dhn", "relation P(id)"),
        ("m.dhn", "import \"db.dhn\" accept(x) = P(x)"),
    ]);
    directory.run("init").assert_exit_code(0);
    assert!(directory.read("dhncheck.toml").contains("\nschema = \"db.dhn\"\n"));
}

#[test]
fn eval_warns_of_data_outside_the_scope_of_a_check() {
    let format_check =
        |options: &str| format!("[[check]]\nname = 'safe'\nnonempty = 'edge.dhn'\n{options}\n");
    for (options, warning) in [
        ("max-degree = 2", "`hub` has degree 3, above the bound of 2, so a proof of `safe` says nothing"),
        ("max-size = 4", "the data has 5 values, above the bound of 4"),
        ("active-domain = true", "`on its, own` is in no fact"),
        ("assume = ['all-p.dhn']", "all-p.dhn:2:1 is false of `hub`"),
        ("assume = ['has-q.dhn']", "has-q.dhn:1:36 is false, so"),
        ("assume = ['absent.dhn']", "could not be compared"),
        ("max-degree = 3\nmax-size = 5\nassume = ['some-not-p.dhn']", ""),
    ] {
        let directory = create_directory_with_manifest(&[&format_check(options)]);
        directory.write("has-q.dhn", "relation Q(id) import \"schema.dhn\" assume exists x { Q(x) }");
        let run = directory
            .run("eval edge.dhn star.facts --quiet")
            .assert_exit_code(0)
            .assert_stdout_contains("hub,true");
        assert!(
            run.stderr.contains(warning) && run.stderr.is_empty() == warning.is_empty(),
            "{options}: {run:?}"
        );
        assert_eq!(
            directory.run("eval three.dhn star.facts").stderr,
            "note: no check of the manifest reads three.dhn\n"
        );
        assert_eq!(directory.run("eval edge.dhn star.facts --no-scope-check").stderr, "");
    }
}

#[test]
fn eval_warns_of_an_assumption_of_the_model_and_of_a_invalid_manifest() {
    let directory = create_directory_with_manifest(&["oops"]);
    directory.write("own.dhn", "import \"all-p.dhn\" accept(x) = P(x)");
    let run = directory.run("eval own.dhn star.facts").assert_exit_code(0);
    assert!(
        run.stderr.contains("not compared with the scopes") && run.stderr.contains("is false of `hub`"),
        "{run:?}"
    );
    directory.run("eval own.dhn star.facts --manifest dhncheck.toml").assert_input_error("dhncheck.toml:1");
}
