//! The `propagation` engine, and the features that use it: cardinalities, `bounds`, and witnesses of wide models.

mod certificates;

use dhncheck::{Answer, Bounds, Decidability, EngineKind, Options, Question, Verdict, Workspace};
use rayon::prelude::*;
use serde::Deserialize;

use crate::command::{CommandRun, build_tick_options, get_repository_path, is_internal_error};

/// Defines `blocks_attack(x)`, which is true only if an extra feature is exactly 1/3. The attack uses floats and cannot
/// satisfy it, so no early witness masks a false proof.
pub const ATTACK_BLOCKER: &str =
    "feature third(id) in [0, 1]\nlet blocks_attack(x) = third(x) * third(x) * 9 == 1\n";

/// The distance between each supremum and the tested thresholds.
const TOLERANCE: f64 = 0.02;
/// The tick limit of a question that must be decided.
const LONG_TICK_LIMIT: u64 = 1_000_000_000;
/// The tick limit of a question that must not be proved.
const SHORT_TICK_LIMIT: u64 = 400_000;

#[derive(Deserialize)]
struct Extremes {
    schema: String,
    case: Vec<Extreme>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extreme {
    name: String,
    #[serde(default)]
    items: String,
    condition: Option<String>,
    number: String,
    max_degree: Option<usize>,
    supremum: f64,
    /// The attack gives each `exists` a separate neighbour, but this witness needs a shared one.
    #[serde(default)]
    needs_other_engine: bool,
}

fn decide_emptiness(text: &str, options: &Options) -> Answer {
    let mut workspace = Workspace::new();
    let classifier = workspace.load_text("case.dhn", text).unwrap();
    workspace.decide(Question::Empty(&classifier), options).unwrap()
}

fn is_undecided(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Unknown(_)) && !is_internal_error(verdict)
}

/// For each case of `extremes.toml`, asks whether `number` can exceed `supremum + offset` while `extra_condition`
/// holds, and checks the verdict with `is_expected`.
fn check_extremes(offset: f64, extra_condition: &str, max_ticks: u64, is_expected: fn(&Verdict) -> bool) {
    let Extremes { schema, case: cases } = toml::from_str(include_str!("extremes.toml")).unwrap();
    let find_mismatch = |case: &Extreme| {
        let (Extreme { items, number, .. }, condition) = (case, case.condition.as_deref().unwrap_or("true"));
        let threshold = case.supremum + offset;
        let text = format!(
            "{schema}{ATTACK_BLOCKER}{items}\naccept(x) = ({condition}) and {number} > {threshold} and {extra_condition}"
        );
        let needs_portfolio =
            case.needs_other_engine && is_expected(&Verdict::Fails) && max_ticks == LONG_TICK_LIMIT;
        let options = Options {
            bounds: Bounds { max_degree: case.max_degree, ..Bounds::default() },
            engine: (!needs_portfolio).then_some(EngineKind::Propagation),
            ..build_tick_options(max_ticks)
        };
        let verdict = decide_emptiness(&text, &options).verdict;
        (!is_expected(&verdict)).then(|| format!("{}: {verdict:?}", case.name))
    };
    assert_eq!(cases.par_iter().filter_map(find_mismatch).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn bounds_just_above_known_extremes_are_proved() {
    check_extremes(TOLERANCE, "true", LONG_TICK_LIMIT, |verdict| *verdict == Verdict::Holds);
}

#[test]
fn bounds_just_below_known_extremes_are_not_proved() {
    check_extremes(-TOLERANCE, "blocks_attack(x)", SHORT_TICK_LIMIT, is_undecided);
}

#[test]
fn attack_reaches_known_extremes() {
    check_extremes(-TOLERANCE, "true", LONG_TICK_LIMIT, |verdict| *verdict == Verdict::Fails);
}

#[test]
fn rounding_never_proves_a_bound_that_is_reached() {
    // In floats, 0.1 + 0.7 is below 0.8, and the large terms cancel with an error.
    for number in ["[0.1, 0.7] @ [f(x), g(x)]", "[1e17, 0.8, -1e17] @ [f(x), g(x), relu(f(x))]"] {
        let text = format!(
            "{ATTACK_BLOCKER}feature f(id) in [0, 1] feature g(id) in [0, 1]\naccept(x) = relu({number}) >= 0.8 and blocks_attack(x)"
        );
        let options =
            Options { engine: Some(EngineKind::Propagation), ..build_tick_options(SHORT_TICK_LIMIT) };
        let verdict = decide_emptiness(&text, &options).verdict;
        assert!(verdict != Verdict::Holds && !is_internal_error(&verdict), "{number}: {verdict:?}");
    }
}

#[test]
fn attack_finds_a_witness_in_a_narrow_interval() {
    let text = "feature f[2](id) in [-1, 1]\naccept(x) = abs(tanh([0.31, 0.77] @ f(x)) - 0.123456) < 1e-10";
    let options = Options { engine: Some(EngineKind::Propagation), ..build_tick_options(LONG_TICK_LIMIT) };
    assert_eq!(decide_emptiness(text, &options).verdict, Verdict::Fails);
}

/// A model with a product of two nested sums, under `assumption`.
fn format_nested_sums(assumption: &str, threshold: u32) -> String {
    format!(
        "entity A, B relation E(a: A, b) relation P(id)\n{assumption}\n\
         let d(x) = sum y where E(x, y) {{ 1 + P(y) }}\n\
         accept(x) = d(x) * sum y where E(x, y) {{ d(y) }} > {threshold}"
    )
}

#[test]
fn cardinality_assumptions_make_sums_decidable_for_each_complete_engine() {
    let assumption = "assume forall x: A { count y { E(x, y) } <= 2 }";
    for engine in [EngineKind::Network, EngineKind::Finder, EngineKind::Chase, EngineKind::Propagation] {
        let options = Options { engine: Some(engine), ..build_tick_options(LONG_TICK_LIMIT) };
        let answer = decide_emptiness(&format_nested_sums(assumption, 33), &options);
        assert_eq!(
            (answer.verdict, answer.class.decidability),
            (Verdict::Holds, Decidability::Decidable),
            "{engine}"
        );
    }
    let options = build_tick_options(LONG_TICK_LIMIT);
    assert_eq!(decide_emptiness(&format_nested_sums(assumption, 31), &options).verdict, Verdict::Fails);
}

#[test]
fn unrelated_cardinality_assumptions_do_not_bound_sums() {
    for assumption in
        ["count y { E(y, x) } <= 2", "count y { E(x, y) and P(y) } <= 2", "P(x) -> count y { E(x, y) } <= 2"]
    {
        let text = format_nested_sums(&format!("assume forall x {{ {assumption} }}"), 33);
        let answer = decide_emptiness(&text, &build_tick_options(LONG_TICK_LIMIT));
        assert_eq!(
            (answer.verdict, answer.class.decidability),
            (Verdict::Fails, Decidability::Undecidable),
            "{assumption}"
        );
    }
}

#[test]
fn the_finder_searches_up_to_the_size_that_cardinalities_allow() {
    // The only witnesses are full binary trees of depth 2, with 7 values.
    let text = "relation E(a, b) key(b) irreflexive\nassume forall x { count y { E(x, y) } <= 2 }\n\
                accept(x) = count y, z { E(x, y) and E(y, z) and x != z } >= 4";
    let answer = decide_emptiness(
        text,
        &Options { engine: Some(EngineKind::Finder), ..build_tick_options(LONG_TICK_LIMIT) },
    );
    assert_eq!(answer.example.unwrap().database.names.len(), 7);
}

fn run_in_credit_example(arguments: &str) -> CommandRun {
    CommandRun::new(
        &get_repository_path("examples/credit"),
        arguments.split(' ').chain(["--json", "--timeout", "120"]),
    )
}

#[test]
fn policies_of_a_model_trained_on_real_data_are_proved() {
    for arguments in ["subsumes may-flag.dhn model.dhn", "subsumes model.dhn must-flag.dhn"] {
        assert_eq!(
            run_in_credit_example(arguments).assert_exit_code(0).parse_json()["engine"],
            "propagation"
        );
    }
}

#[test]
fn unconstrained_witness_features_take_typical_values() {
    let text = "feature age(id) in [18, 90] feature income(id) in [0, 1000]\n\
                const W = [[0.12345, 0.0001], [0.54321, 0.0002]]\n\
                accept(x) = [1, 1] @ relu(W @ ([age(x), income(x)] - [41, 350])) > 10";
    let example = decide_emptiness(text, &Options::default()).example.unwrap();
    let readings = example.database.facts().feature_table;
    let numbers: Vec<_> = readings.iter_value_rows(0).map(|(_, row)| row[0].to_f64()).collect();
    assert!((56.0..=70.0).contains(&numbers[0]) && numbers[1] == 350.0, "{numbers:?}");
}

#[test]
fn bounds_on_a_wide_model_come_from_propagation_and_the_attack() {
    let report = run_in_credit_example("bounds model.dhn --where must-flag.dhn --precision 0.9")
        .assert_exit_code(0)
        .parse_json();
    let get_number = |end: &str, field: &str| report[end][field].as_f64().unwrap();
    assert!(0.0 < get_number("lower", "proved") && get_number("lower", "reached") < 0.6, "{report}");
    assert!(get_number("lower", "proved") <= get_number("lower", "reached"), "{report}");
    assert!(get_number("upper", "reached") <= get_number("upper", "proved"), "{report}");
}

#[test]
fn removing_an_empty_class_preserves_the_objective_neighbour() {
    // Only optimised multipliers empty the class of `infeasible`, and the neighbours after it are then renumbered.
    let text = format!(
        "{ATTACK_BLOCKER}relation F(s, t) relation E(s, t) relation H(s, t) relation A(id)
        feature a(id) in [0, 1] feature b(id) in [0, 1]
        let infeasible(y) = a(y) + b(y) > 1.2 and a(y) + 2 * b(y) < 1.2
        let first(x) = exists y {{ F(x, y) and (A(y) and infeasible(y) or not A(y) and blocks_attack(y)) }}
        let second(x) = exists y {{ E(x, y) and not (a(y) + b(y) > 0.5) }}
        let last(x) = exists y {{ H(x, y) and a(y) + b(y) > 0.7 }}
        accept(x) = first(x) and second(x) and last(x)"
    );
    let options = Options { engine: Some(EngineKind::Propagation), ..build_tick_options(SHORT_TICK_LIMIT) };
    assert!(is_undecided(&decide_emptiness(&text, &options).verdict));
}
