//! The tensors that training must not change: `buffer` items, and the standardisation of an input.

use itertools::Itertools;
use safetensors::SafeTensors;

use crate::command::TestDirectory;

const SCHEMA: &str = "relation E(a, b) feature f[2](id) in [0, 10]";

/// Trains `model`, from stored weights, and returns the sorted names of the tensors that changed.
fn list_trained_tensors(model: &str, shapes: &[(&str, &[usize])]) -> Vec<String> {
    let facts = (0..10).map(|n| format!("f({n}) = [{n}, {}] E({n}, {})\n", n % 3, (n + 1) % 10)).join("");
    let labels = (0..10).map(|n| format!("{n},{}\n", n < 4)).join("");
    let directory = TestDirectory::with_files(&[
        ("a.dhn", &format!("{SCHEMA} weights \"a.safetensors\" {model}")),
        ("db.facts", &facts),
        ("labels.csv", &format!("value,label\n{labels}")),
    ]);
    let entries = [0.5, 0.25];
    let tensors = shapes.iter().map(|&(name, shape)| (name, shape, &entries[..shape.iter().product()]));
    let initial_bytes = dhncheck_core::data::Weights::encode(tensors);
    std::fs::write(directory.path("a.safetensors"), &initial_bytes).unwrap();
    directory.run("train a.dhn db.facts --labels labels.csv --epochs 5 -o t.dhn").assert_exit_code(0);
    let text = directory.read("t.dhn");
    let trained_bytes = std::fs::read(directory.path(text.split('"').nth(1).unwrap())).unwrap();
    let [initial, trained] =
        [&initial_bytes, &trained_bytes].map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    let has_changed =
        |name: &&str| initial.tensor(name).unwrap().data() != trained.tensor(name).unwrap().data();
    shapes.iter().map(|&(name, _)| name).filter(has_changed).map(str::to_owned).sorted().collect()
}

#[test]
fn training_changes_parameters_but_not_buffers() {
    let model = "buffer w[1, 2] buffer shift[2] param scale[2] param bias[1]
        accept(x) = w @ ((f(x) - shift) * scale) + bias > 0";
    let shapes: [(_, &[_]); _] = [("w", &[1, 2]), ("shift", &[2]), ("scale", &[2]), ("bias", &[1])];
    assert_eq!(list_trained_tensors(model, &shapes), ["bias", "scale"]);
}

#[test]
fn a_file_without_buffers_keeps_the_standardisation_of_its_inputs() {
    let shapes: [(_, &[_]); _] = [("w", &[1, 2]), ("mu", &[2]), ("sd", &[2])];
    for (input, expected) in [
        ("(f(x) - mu) / sd", &["w"][..]),
        ("(f(x) - mu) * sd", &["w"]),
        ("max y where E(x, y) { f(y) - mu } / sd", &["w"]),
        ("relu(f(x) - mu) * sd", &["mu", "sd", "w"]),
        ("(w @ f(x) - mu) * sd", &["mu", "sd", "w"]),
    ] {
        let model = format!("param w[1, 2] param mu[2] param sd[2] accept(x) = w @ ({input}) > 0");
        assert_eq!(list_trained_tensors(&model, &shapes), expected, "{input}");
    }
}

#[test]
fn buffer_is_not_a_reserved_word() {
    let model = "relation buffer(buffer) feature g[2](buffer) in [0, 1] let a(x) = buffer(x)
        let b(buffer) = g(buffer)[0] accept(buffer) = a(buffer) and b(buffer) > 0";
    let indexed = "const buffer = [1, 2] const c = buffer buffer d[2] accept(x) = buffer[0] + c[1] > d[0]";
    let directory = TestDirectory::with_files(&[("m.dhn", model), ("indexed.dhn", indexed)]);
    directory.run("nonempty m.dhn").assert_exit_code(0);
    directory.run("info indexed.dhn").assert_exit_code(0);
}
