//! The `train` command.

use std::fs;

use crate::command::Folder;
use itertools::Itertools;

const SCHEMA: &str = "relation E(a, b) symmetric irreflexive relation P(id)";
const RULE: &str = "import \"schema.dhn\" accept(x) = count y { E(x, y) and P(y) } >= 2";
const ARCHITECTURE: &str = "import \"schema.dhn\"
# The first layer.
linear message(1 -> 8)
linear combine(9 -> 8)
linear out(8 -> 1)
param scale[8] init 3 / 2
let h(x) = relu(combine([P(x), sum y where E(x, y) { relu(message(P(y))) }]))
accept(x) = out(h(x) * scale) > 0
";

/// With a ring of 400 values, on which the label is the rule's.
fn folder() -> Folder {
    let is_marked = |value: usize| (value % 400).pow(2) % 7 < 2;
    let links = (0..400).map(|value| format!("E({value}, {})", (value + 1) % 400));
    let facts =
        links.chain((0..400).filter(|&value| is_marked(value)).map(|value| format!("P({value})"))).join("\n");
    let label = |value: usize| format!("{value},{}\n", is_marked(value + 399) && is_marked(value + 1));
    let labels = format!("value,label\n{}", (0..400).map(label).join(""));
    let files = [
        ("schema.dhn", SCHEMA),
        ("rule.dhn", RULE),
        ("a.dhn", ARCHITECTURE),
        ("db.facts", &facts),
        ("labels.csv", &labels),
    ];
    Folder::with(&files)
}

/// The contents of the weights file that `model` names.
fn read_weights(directory: &Folder, model: &str) -> Vec<u8> {
    let text = directory.read(model);
    let name = text.lines().find_map(|line| line.strip_prefix("weights ")).unwrap().trim_matches('"');
    fs::read(directory.path(name)).unwrap()
}

#[test]
fn a_model_learns_its_labels_and_evaluates_to_them() {
    let folder = folder();
    fs::create_dir(folder.path("out")).unwrap();
    let report = folder
        .run("train a.dhn db.facts --labels labels.csv -o out/m.dhn --learning-rate 0.01 --json")
        .exits(0)
        .json();
    assert_eq!((&report["test_f1"], &report["test_auroc"]), (&1.0.into(), &1.0.into()));
    assert!(
        report["seconds_per_epoch"].as_f64().unwrap() > 0.0 && report["test_labels"].as_u64().unwrap() >= 39
    );
    let weights_name = report["weights"].as_str().unwrap().strip_prefix("out/").unwrap();
    let expected_start = format!("import \"../schema.dhn\"\nweights \"{weights_name}\"\n# The first");
    assert!(folder.read("out/m.dhn").starts_with(&expected_start));
    let (model, rule) = (folder.run("eval out/m.dhn db.facts"), folder.run("eval rule.dhn db.facts"));
    assert!((0..400).all(|value| model.accepts(&value.to_string()) == rule.accepts(&value.to_string())));
}

#[test]
fn a_seed_reproduces_on_any_number_of_threads() {
    let folder = folder();
    for (name, options) in [("one", "--jobs 1"), ("three", "--jobs 3"), ("other", "--seed 1")] {
        folder.run(&format!("train a.dhn --rule rule.dhn --epochs 20 -o {name}.dhn {options}")).exits(0);
    }
    assert_eq!(read_weights(&folder, "one.dhn"), read_weights(&folder, "three.dhn"));
    assert_ne!(read_weights(&folder, "one.dhn"), read_weights(&folder, "other.dhn"));
}

#[test]
fn training_starts_from_init_or_from_the_weights() {
    let folder = folder();
    folder.run("train a.dhn --rule rule.dhn --epochs 0 -o first.dhn").exits(0);
    fs::write(folder.path("scale.dhn"), "import \"first.dhn\" accept(x) = scale[7] > 0").unwrap();
    folder.run("eval scale.dhn db.facts").prints("0,true,1.5\n");
    folder.run("train first.dhn --rule rule.dhn --epochs 0 --seed 5 -o second.dhn").exits(0);
    assert_eq!(read_weights(&folder, "first.dhn"), read_weights(&folder, "second.dhn"));
}

#[test]
fn the_checkpoint_with_the_best_validation_loss_is_kept() {
    let folder = folder();
    // Validation asks for the opposite of training on a value with the same surroundings, so all training only hurts.
    fs::write(folder.path("labels.csv"), "value,label,split\n7,1,train\n14,0,valid\n").unwrap();
    let report =
        folder.run("train a.dhn db.facts --labels labels.csv -o m.dhn --epochs 50 --json").exits(0).json();
    assert_eq!((&report["best_epoch"], &report["epochs"]), (&0.into(), &50.into()));
    assert!(report["test_f1"].is_null());
}

#[test]
fn class_weights_move_the_verdict_on_values_that_look_alike() {
    let folder = folder();
    fs::write(folder.path("labels.csv"), "value,label,split\n7,1,train\n14,0,train\n21,0,train\n").unwrap();
    for (weight, accepts) in [("1", false), ("5", true)] {
        folder
            .run(&format!("train a.dhn db.facts --labels labels.csv -o m.dhn --class-weight {weight}"))
            .exits(0);
        assert_eq!(folder.run("eval m.dhn db.facts").accepts("7"), accepts);
    }
}

#[test]
fn repair_ends_with_a_proof_or_says_that_it_has_none() {
    let folder = folder();
    folder.run("train a.dhn db.facts --labels labels.csv -o old.dhn --epochs 5").exits(0);
    folder.run("equivalent old.dhn rule.dhn --max-degree 5").exits(1);
    let manifest =
        "max-degree = 5\n[[check]]\nsubsumes = ['rule.dhn', 'new.dhn']\n[[check]]\nempty = 'missed.dhn'";
    fs::write(folder.path("dhncheck.toml"), manifest).unwrap();
    let missed =
        "import \"new.dhn\" as model import \"rule.dhn\" as rule accept(x) = rule(x) and not model(x)";
    fs::write(folder.path("missed.dhn"), missed).unwrap();

    let repair = "train old.dhn -o new.dhn --learning-rate 0.01 --until-proved dhncheck.toml";
    folder.run(&format!("{repair} --rounds 0")).exits(1).prints("not proved: the rounds are used up");
    folder.run(repair).exits(0).prints("proved: every property holds");
    folder.run("equivalent new.dhn rule.dhn --max-degree 5").exits(0);

    folder.run("train old.dhn -o one.dhn --max-degree 3 --until-proved subsumes old.dhn rule.dhn").exits(0);
    folder.run("subsumes one.dhn rule.dhn --max-degree 3").exits(0);
}

#[test]
fn what_cannot_be_trained_is_refused_and_nothing_is_written() {
    let folder = folder();
    folder.run("train a.dhn --rule rule.dhn --epochs 0 -o old.dhn").exits(0);
    fs::write(folder.path("step.dhn"), "relation P(id) param w[1] accept(x) = w * (w * P(x) > 1) > 0")
        .unwrap();
    fs::write(folder.path("flat.dhn"), "relation P(id) param w[1] accept(x) = w > 0 and P(x)").unwrap();
    fs::write(folder.path("vector.dhn"), "param w[2] init [1, 2] accept(x) = w[0] > 0").unwrap();
    let before = (folder.read("a.dhn"), read_weights(&folder, "old.dhn"));
    for (arguments, message) in [
        ("a.dhn db.facts -o m.dhn", "there are no labels"),
        ("a.dhn --rule rule.dhn -o a.dhn", "one of the inputs"),
        ("a.dhn --rule rule.dhn -o rule.dhn", "one of the inputs"),
        ("a.dhn db.facts --labels labels.csv -o labels.csv", "not a `.dhn` file"),
        ("a.dhn --rule rule.dhn -o nowhere/m.dhn", "nowhere"),
        ("a.dhn --rule rule.dhn -o m.dhn --learning-rate 0", "above 0"),
        ("a.dhn --rule a.dhn -o m.dhn", "no weights"),
        ("a.dhn -o m.dhn --until-proved empty rule.dhn", "no check is about"),
        ("rule.dhn --rule rule.dhn -o m.dhn", "no parameter"),
        ("step.dhn --rule rule.dhn -o m.dhn", "no gradient"),
        ("flat.dhn --rule rule.dhn -o m.dhn", "no score"),
        ("vector.dhn --rule rule.dhn -o m.dhn", "one number"),
    ] {
        folder.run(&format!("train {arguments}")).refuses(message);
    }
    assert_eq!((folder.read("a.dhn"), read_weights(&folder, "old.dhn")), before);
    assert!(!folder.path("m.dhn").exists());
}

#[test]
fn a_fine_tuned_model_is_bounded_by_its_difference_from_its_parent() {
    let labels = (0..20).map(|label| format!("relation L{label}(id)")).join(" ");
    let folder = Folder::with(&[("schema.dhn", &format!("{SCHEMA} {labels}")), ("rule.dhn", RULE)]);
    folder.run("new schema.dhn --preset sage --depth 3 -o a.dhn").exits(0);
    folder.run("train a.dhn --rule rule.dhn --random 20 --epochs 30 -o old.dhn").exits(0);
    folder
        .run("train old.dhn --rule rule.dhn --random 4 --epochs 1 --learning-rate 1e-6 -o new.dhn")
        .exits(0);
    assert_ne!(read_weights(&folder, "old.dhn"), read_weights(&folder, "new.dhn"));
    let ask = |margin: &str| {
        let sure = format!("import \"old.dhn\" as old accept(x) = old.score(x) >= {margin}");
        fs::write(folder.path("sure.dhn"), sure).unwrap();
        folder.run("subsumes new.dhn sure.dhn --engine chase")
    };
    ask("0.05").exits(0);
    // The two scores do differ by more than this.
    assert_ne!(ask("1e-7").status, Some(0));
}

#[test]
fn weight_decay_takes_a_weight_that_does_not_matter_to_zero() {
    let folder = folder();
    let idle =
        "import \"schema.dhn\" relation Q(id) param b[1] param w[1] init 1 accept(x) = b + w * Q(x) > 0";
    fs::write(folder.path("idle.dhn"), idle).unwrap();
    let training = "train idle.dhn -o m.dhn --learning-rate 0.01 --epochs 400 db.facts --labels labels.csv";
    fs::write(folder.path("w.dhn"), "import \"m.dhn\" accept(x) = abs(w) > 0.5").unwrap();
    for (decay, stays) in [("", true), ("--weight-decay 0.001", false)] {
        folder.run(&format!("{training} {decay}")).exits(0);
        assert_eq!(folder.run("eval w.dhn db.facts").accepts("0"), stays);
    }
}

#[test]
fn a_vacuous_proof_does_not_end_training_with_success() {
    let directory = folder();
    directory.write("dead.dhn", "import \"schema.dhn\" param b[1] init -1 accept(x) = b > 0");
    let run = directory.run("train dead.dhn -o m.dhn --until-proved subsumes rule.dhn m.dhn");
    run.exits(3).prints("holds only vacuously").prints("m.dhn accepts nothing");
}

#[test]
fn training_data_outside_the_scope_of_the_proof_is_reported() {
    let directory = folder();
    let train = |bound: &str| {
        directory.run(&format!(
            "train a.dhn db.facts -o m.dhn --epochs 1 --rounds 0 -q {bound} --until-proved rule.dhn"
        ))
    };
    train("--max-size 3").prints("the data has 400 values, above the bound of 3");
    assert!(!train("--max-size 400").stdout.contains("warning"));
}

#[test]
fn a_model_in_training_cannot_narrow_its_own_proof() {
    let directory = folder();
    directory.write(
        "narrow.dhn",
        "import \"schema.dhn\" assume forall x { not P(x) } param b[1] accept(x) = b > 0",
    );
    directory
        .run("train narrow.dhn -o m.dhn --until-proved rule.dhn")
        .refuses("this assumption narrows the scope");
}
