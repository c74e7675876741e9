//! Tests abstractions and searches on random databases, with limits so small that types are inexact and clustered.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, DatabaseGenerator};
use dhncheck_core::number::Interval;
use dhncheck_core::query::Bounds;
use dhncheck_core::term::Term;
use dhncheck_eval::evaluator::Evaluator;
use dhncheck_frontend::dhn::Loader;
use fastrand::Rng;
use itertools::Itertools;

use super::abstract_value::AbstractValue;
use super::abstraction::NetworkAbstraction;
use super::leaf_solver::LeafSolver;
use super::plan::{AbstractionLimits, LevelPlan};
use super::{prepare, solve_with_refinement};
use crate::engine::{EngineContext, SolveResult};
use crate::problem::Problem;

/// Each entry has the declarations, the network's inputs, and the patterns to choose from.
const TEST_SCHEMAS: [(&str, &str, &[&str]); 4] = [
    (
        "relation E(a, b) symmetric irreflexive relation P(id) relation Q(id)",
        "P(x), Q(x), 1",
        &[
            "y where E(x, y)",
            "y, z where E(x, y) and E(y, z) and E(z, x)",
            "y, z where E(x, y) and E(x, z)",
            "y, z where E(x, y) and E(x, z) and P(y) and not P(z)",
            "y, z where E(x, y) and E(y, z)",
        ],
    ),
    (
        "relation E(a, b) relation P(id) relation Q(id) relation R(id)",
        "P(x), Q(x), R(x)",
        &[
            "y where E(x, y)",
            "y where E(y, x) and P(y)",
            "y, z where E(x, y) and E(y, z) and E(x, z)",
            "y, z where E(x, y) and E(z, y)",
        ],
    ),
    (
        "entity A, B relation E(a: A, b: B) relation P(id) feature f(id: A) in [1, 3] feature g(id) in [-1, 1]",
        "P(x), f(x), g(x)",
        &[
            "y where E(x, y)",
            "y where E(y, x)",
            "y where E(y, x) and f(y) > 2",
            "y, z where E(x, y) and E(z, y)",
        ],
    ),
    (
        "relation E(a, b) irreflexive relation P(id) feature f[2](id) in [-1, 2]",
        "P(x), f(x)",
        &[
            "y where E(x, y)",
            "y where E(x, y) or E(y, x)",
            "y where not P(y)",
            "y where E(y, x) and f(y)[1] <= 0.5",
        ],
    ),
];
const ACTIVATIONS: [&str; 7] = [
    "relu(v)",
    "relu(v)",
    "leaky_relu(v, 0.1)",
    "clamp(v, -1, 1)",
    "tanh(v)",
    "gelu(v)",
    "layer_norm(v, 0.01)",
];

/// Returns the source of a random network of width 3 that defines `score`, its scope limits, and random databases
/// within them.
fn generate_network(seed: u64) -> (String, Bounds, Vec<Database>) {
    let mut rng = Rng::with_seed(seed);
    let (declarations, inputs, patterns) = TEST_SCHEMAS[seed as usize % 4];
    let layer_count = rng.usize(1..=3);
    let (operators, max_degree): (&[_], _) = if rng.bool() {
        (&["sum", "sum", "mean", "max"], Some(rng.usize(1..=3)))
    } else {
        (&["max", "min", "mean"], None)
    };
    let mut text = format!("{declarations}\nlet h0(x) = [{inputs}]\n");
    for layer in 1..=layer_count {
        let h = format!("h{}", layer - 1);
        for (name, column_count) in [("M", 3), ("N", 3), ("W", 9)] {
            let mut generate_row =
                |_| format!("[{}]", (0..column_count).map(|_| f64::from(rng.i8(-10..=10)) / 10.0).join(", "));
            text += &format!("const {name}{layer} = [{}]\n", (0..3).map(&mut generate_row).join(", "));
        }
        text += &format!("fn f{layer}(v) = {}\n", rng.choice(ACTIVATIONS).unwrap());
        let mut aggregate = || {
            let operator = *rng.choice(operators).unwrap();
            let pattern = rng.choice(patterns).unwrap();
            // The degree bound does not limit a sum over all nodes.
            let operator = if operator == "sum" && !pattern.contains('E') { "mean" } else { operator };
            let other = if pattern.contains('z') { Some('z') } else { (rng.u8(..6) == 0).then_some('x') };
            let factor = other.map(|other| format!(" * (N{layer} @ {h}({other}))")).unwrap_or_default();
            format!("{operator} {pattern} {{ f{layer}(M{layer} @ {h}(y)){factor} }}")
        };
        text +=
            &format!("let h{layer}(x) = f{layer}(W{layer} @ [{h}(x), {}, {}])\n", aggregate(), aggregate());
    }
    text += &format!("let score(x) = [1, -0.7, 0.4] @ h{layer_count}(x)\n");
    let mut loader = Loader::default();
    loader
        .load_text("model.dhn", &format!("{text}accept(x) = true"))
        .unwrap_or_else(|error| panic!("{error}"));
    let generator = DatabaseGenerator { max_degree, max_size: Some(7) };
    let databases = (0..40).map(|_| {
        Database::new(loader.graph.schema(), &generator.generate_database(loader.graph.schema(), &mut rng))
    });
    (text, Bounds { max_degree, ..Bounds::default() }, databases.collect())
}

fn build_problem(text: &str, accept: &str, bounds: Bounds) -> (Problem, Option<dhncheck_core::term::Vector>) {
    let mut loader = Loader::default();
    let classifier = loader.load_text("model.dhn", &format!("{text}accept(x) = {accept}")).unwrap();
    (Problem::new(loader.graph.clone(), classifier.accept, &[], bounds), classifier.score)
}

fn select_limits(seed: u64) -> AbstractionLimits {
    AbstractionLimits { max_types: 32 << (seed % 3), max_candidates: 16 << (seed % 5) }
}

#[test]
fn each_node_has_one_type_whose_box_encloses_its_outputs() {
    let budget = &Budget::unlimited();
    let mut checked_count = 0;
    for seed in 0..120 {
        let (text, bounds, databases) = generate_network(seed);
        let (problem, _) = build_problem(&text, "score(x) > 0", bounds);
        let context = EngineContext::new(&problem, budget, seed);
        let mut graph = problem.graph.clone();
        let goal = prepare::rewrite_for_bounds(&mut graph, problem.goal);
        let plan = LevelPlan::new(&mut graph, goal, &bounds.into()).unwrap();
        let mut leaf_solver = LeafSolver::new(context, &mut graph, Vec::new());
        let abstractions = match NetworkAbstraction::<Interval>::build(
            &mut graph,
            &plan,
            plan.top_index(),
            select_limits(seed),
            &mut leaf_solver,
        ) {
            Err(AbortReason::SizeLimit { .. }) => continue,
            abstractions => abstractions.unwrap(),
        };
        let last = abstractions.last();
        let outputs = &plan.levels[plan.top_index() - 1].outputs;
        let type_formulas = (0..last.type_count)
            .map(|node_type| abstractions.build_type_formula(&mut graph, plan.top_index(), node_type))
            .collect_vec();
        for database in &databases[..8] {
            let mut evaluator = Evaluator::<Interval>::new(&graph, database, budget);
            for node in database.values() {
                let types = type_formulas
                    .iter()
                    .positions(|&node_type| evaluator.evaluate_formula(node_type, node).unwrap())
                    .collect_vec();
                assert_eq!(types.len(), 1, "seed {seed}\n{text}");
                for (term, abstract_value) in outputs.iter().zip(last.types[types[0]].outputs.iter()) {
                    let is_enclosed = match (*term, abstract_value) {
                        (Term::Vector(vector), AbstractValue::Box(intervals)) => {
                            let actual = evaluator.evaluate_vector(vector, node).unwrap();
                            actual
                                .iter()
                                .zip(intervals.iter())
                                .all(|(actual, range)| actual.low <= range.high && range.low <= actual.high)
                        }
                        (Term::Formula(formula), abstract_value) => {
                            evaluator.evaluate_formula(formula, node).ok() == abstract_value.as_bool()
                        }
                        _ => false,
                    };
                    assert!(is_enclosed, "seed {seed}\n{text}");
                }
            }
        }
        checked_count += 1;
    }
    assert!(checked_count > 90, "only {checked_count} networks were abstracted; expected more than 90");
}

#[test]
fn observed_score_is_never_proved_unreachable() {
    let unlimited = Budget::unlimited();
    let mut results = Vec::new();
    for seed in 0..100 {
        let (text, bounds, databases) = generate_network(seed);
        let (base_problem, score) = build_problem(&text, "score(x) > 0", bounds);
        let scores = databases.iter().flat_map(|database| {
            let mut evaluator = Evaluator::<f64>::new(&base_problem.graph, database, &unlimited);
            database.values().map(move |node| evaluator.evaluate_vector(score.unwrap(), node).unwrap()[0])
        });
        let (low, high) = scores.minmax().into_option().unwrap();
        let reachable =
            if seed / 4 % 2 == 0 { format!("> {:.8}", high - 1e-6) } else { format!("< {:.8}", low + 1e-6) };
        let distant = format!("> {:.8}", high + (high - low) + 1.0);
        for (comparison, is_reached) in [(reachable, true), (distant, false)] {
            let (problem, _) = build_problem(&text, &format!("score(x) {comparison}"), bounds);
            let budget = &unlimited.with_tick_limit(if is_reached { 400_000 } else { 150_000 });
            let result = solve_with_refinement::<Interval>(
                EngineContext::new(&problem, budget, seed),
                select_limits(seed),
            );
            let is_unsat = matches!(result, Ok(SolveResult::Unsat));
            assert!(!(is_unsat && is_reached), "seed {seed}: score {comparison}\n{text}");
            results.extend(result.is_ok().then_some(is_unsat));
        }
    }
    let proved_count = results.iter().filter(|&&is_unsat| is_unsat).count();
    assert!(proved_count >= 50, "only {proved_count} distant scores were proved unreachable");
    assert!(
        results.len() - proved_count >= 20,
        "only {} searches ended without a proof",
        results.len() - proved_count
    );
}

/// The root itself matches `z`, although no candidate has the root's type.
#[test]
fn witness_is_found_when_a_bound_variable_matches_the_root() {
    let text = "relation E(a, b) relation P(id) relation Q(id)
        let h(x) = max y, z where E(x, y) and E(z, y) { [P(z), Q(z), 1] * [1, 1, P(y)] }
        let score(x) = [1, 2, 4] @ max y, z where E(x, y) and E(z, y) { h(z) } - 8 * P(x) - 16 * Q(x)\n";
    for (seed, score) in (0..15).cartesian_product([7, 4, -3, -10, -21]) {
        let (problem, _) = build_problem(text, &format!("abs(score(x) - {score}) < 0.5"), Bounds::default());
        let budget = &Budget::unlimited().with_tick_limit(500_000_000);
        let context = EngineContext::new(&problem, budget, seed);
        let result = solve_with_refinement::<Interval>(
            context,
            AbstractionLimits { max_candidates: 4 << (seed % 5), ..select_limits(seed) },
        );
        std::assert_matches!(result, Ok(SolveResult::Sat(_)), "score {score}, seed {seed}");
    }
}
