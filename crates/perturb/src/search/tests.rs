//! Tests of the bounds and of branch and bound without the attack, which would hide an unsound bound by finding the
//! witness first. The networks are random, and every point of their small scopes is evaluated.

use std::sync::Arc;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::NamedDatabase;
use dhncheck_core::error::Source;
use dhncheck_core::number::{Number, Rational};
use dhncheck_core::query::Bounds;
use dhncheck_frontend::dhn::Loader;
use fastrand::Rng;
use itertools::Itertools;

use super::assess::Assessor;
use super::branch_and_bound::BranchAndBound;
use super::candidate::{CandidateChecker, Conclusion, Point};
use crate::bounds::{BackwardPass, CircuitBounds, Tracking};
use crate::circuit::{Circuit, Literal, NodeId, Operation};
use crate::ground::Grounder;
use crate::problem::{Problem, RootGoal};
use crate::region::Region;
use crate::scope::{DataScope, Noise, Perturbation};

const NODE_COUNT: usize = 4;
const WIDTH: usize = 3;
const TARGET: RootGoal = RootGoal { root: 0, goal_index: 0 };
/// The evaluation at a point has an error of far less than this.
const TOLERANCE: f64 = 1e-7;

fn generate_matrix(rng: &mut Rng, row_count: usize) -> String {
    let mut generate_row =
        |_| format!("[{}]", (0..WIDTH).map(|_| format!("{:.3}", 2.0 * rng.f64() - 1.0)).join(", "));
    format!("[{}]", (0..row_count).map(&mut generate_row).join(", "))
}

/// The definition of `score`, a network of two or three layers.
fn generate_network(rng: &mut Rng) -> String {
    let mut text =
        "relation E(a, b) relation P(id) feature u[2](id) in [-1, 1]\nlet h0(x) = [P(x), u(x)]\n".to_owned();
    let layer_count = rng.usize(2..=3);
    for layer in 1..=layer_count {
        let h = format!("h{}", layer - 1);
        let aggregate = rng.choice(["sum", "mean", "max", "min"]).unwrap();
        let pattern = match rng.u8(..8) {
            0 => format!("y where E(y, x) and P(y) {{ {h}(y) }}"),
            1 => format!("y where E(y, x) and {h}(y)[1] > 0.1 {{ {h}(y) }}"),
            2 => format!("y, z where E(y, x) and E(z, y) and not E(z, x) {{ {h}(y) * {h}(z) }}"),
            _ => format!("y where E(y, x) {{ {h}(y) }}"),
        };
        let function = rng.choice([
            "relu(v)",
            "relu(v)",
            "relu(v)",
            "leaky_relu(v, 0.1)",
            "tanh(v)",
            "layer_norm(v, 0.1)",
        ]);
        let [own, neighbours] = [(); 2].map(|()| generate_matrix(rng, WIDTH));
        text += &format!(
            "fn f{layer}(v) = {}\nconst A{layer} = {own}\nconst B{layer} = {neighbours}\n",
            function.unwrap()
        );
        text += &format!(
            "let h{layer}(x) = f{layer}(A{layer} @ {h}(x) + B{layer} @ ({aggregate} {pattern}) + 0.1)\n"
        );
    }
    text + &format!("const Out = {}\nlet score(x) = Out @ h{layer_count}(x)\n", generate_matrix(rng, 1))
}

fn generate_facts(rng: &mut Rng) -> String {
    let mut lines = Vec::new();
    for node in 0..NODE_COUNT {
        lines.push(format!("u({node}) = [{:.2}, {:.2}]", 2.0 * rng.f64() - 1.0, 2.0 * rng.f64() - 1.0));
        lines.extend(rng.bool().then(|| format!("P({node})")));
        lines
            .extend((0..NODE_COUNT).filter(|_| rng.u8(..5) < 3).map(|source| format!("E({source}, {node})")));
    }
    lines.join("\n")
}

/// The question whether node 0 can satisfy `condition`, a formula about `score(x)`.
fn generate_problem(seed: u64, has_noise: bool, condition: &str) -> Problem {
    let mut rng = Rng::with_seed(seed);
    let mut loader = Loader::default();
    let text = format!("{}accept(x) = {condition}", generate_network(&mut rng));
    let classifier = loader.load_text("model.dhn", &text).unwrap();
    let schema = loader.graph.schema();
    let data = NamedDatabase::parse(&Source::new("data.facts", &generate_facts(&mut rng)), schema).unwrap();
    let [edges, labels] = ["E", "P"].map(|name| schema.find_relation(name).unwrap());
    let (insertable, deletable) = match rng.u8(..4) {
        0 => (vec![edges], vec![]),
        1 => (vec![edges, labels], vec![edges, labels]),
        _ => (vec![], vec![edges]),
    };
    let max_edits = rng.usize(1..=if deletable.len() == 2 { 2 } else { 4 });
    let noise = Noise::new(Rational::ONE / Rational::from(rng.u8(3..30)), false);
    let noise = schema.features().filter(|_| has_noise).map(|feature| (feature, noise.clone())).collect();
    let perturbation = Perturbation {
        max_edits,
        max_edits_per_value: rng.choice([None, None, Some(2)]).unwrap(),
        insertable,
        deletable,
        noise,
    };
    let scope = DataScope { data: Arc::new(data), roots: None, perturbation };
    Problem::new(&loader.graph, &[classifier.accept], &[], (&scope, Bounds::default()), |_, _| {
        Err(AbortReason::Unsupported("features"))
    })
}

fn ground_goal(problem: &Problem, budget: &Budget) -> (Circuit, Literal) {
    let mut grounder = Grounder::new(problem, budget);
    let mut goal = [grounder.ground_goal(TARGET, &[]).unwrap()];
    (grounder.finish(&mut goal), goal[0])
}

/// Returns the circuit, its goal and the node of the compared number, unless the goal is constant.
fn ground_problem(problem: &Problem, budget: &Budget) -> Option<(Circuit, Literal, NodeId)> {
    let (circuit, goal) = ground_goal(problem, budget);
    let node = &circuit.nodes[goal.node];
    let number = matches!(node.operation, Operation::Positive).then(|| node.operands[0])?;
    Some((circuit, goal, number))
}

/// Each permitted set of choices, with random inputs, and the value of `number` there.
fn evaluate_all_points(checker: &mut CandidateChecker, number: NodeId, rng: &mut Rng) -> Vec<(Point, f64)> {
    let circuit = checker.circuit;
    let max_edits = checker.problem.domain.perturbation.max_edits;
    let mut points = Vec::new();
    for choices in (0..=max_edits).flat_map(|count| (0..circuit.choices.len()).combinations(count)) {
        let Some(made_choices) = checker.complete_choices(&choices) else { continue };
        let inputs = circuit
            .input_ranges
            .iter()
            .map(|range| if rng.bool() { range.low } else { range.high })
            .collect();
        let point = Point { made_choices, inputs };
        checker.evaluate_point(&point).unwrap();
        points.push((point, checker.point_bounds.get_ranges(number)[0].to_approximate_f64()));
    }
    points
}

fn contains_point(region: &Region, point: &Point) -> bool {
    region
        .choices
        .iter()
        .enumerate()
        .all(|(id, state)| state.is_none_or(|is_made| is_made == point.made_choices.contains(&id)))
}

#[test]
fn bounds_enclose_every_point_of_a_region() {
    let budget = Budget::unlimited();
    let mut region_count = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let problem = generate_problem(seed, seed % 3 == 0, "score(x) > 0");
        let Some((circuit, goal, number)) = ground_problem(&problem, &budget) else { continue };
        let mut checker = CandidateChecker::new(&problem, TARGET, &[], (&circuit, goal), &budget);
        let points = evaluate_all_points(&mut checker, number, &mut rng);
        let tracking = if seed % 5 == 0 { Tracking::Nothing } else { Tracking::Everything };
        let mut bounds = CircuitBounds::new(&circuit, &problem.domain, tracking);
        let mut next_region = Some(Region::new(&circuit, &problem.domain));
        while let Some(region) = next_region {
            assert!(bounds.update(&region, &budget).unwrap(), "seed {seed}");
            let points_in_region =
                points.iter().filter(|(point, _)| contains_point(&region, point)).collect_vec();
            for sign in [-1.0, 1.0] {
                let bound = BackwardPass::default()
                    .bound_number(&mut bounds, (number, sign), &budget, |_, _, _| {})
                    .unwrap();
                let range = bounds.get_ranges(number)[0];
                let upper_bound = bound.upper_bound.min(if sign > 0.0 { range.high } else { -range.low });
                let largest = points_in_region.iter().map(|(_, value)| sign * value).fold(f64::MIN, f64::max);
                assert!(largest <= upper_bound + TOLERANCE, "seed {seed}: {largest} exceeds {upper_bound}");
            }
            let mut assessed_region = region.clone();
            let mut backward = BackwardPass::default();
            let assessment = Assessor::new(&mut bounds, &mut backward, Some(&mut assessed_region), &budget)
                .assess_literal(goal)
                .unwrap();
            for (point, _) in points_in_region.iter().filter(|(_, value)| *value > TOLERANCE) {
                let excluded_choices =
                    &assessment.as_ref().expect("a point satisfies the goal").excluded_choices;
                assert!(!point.made_choices.iter().any(|&id| excluded_choices.contains(id)), "seed {seed}");
            }
            region_count += 1;
            let free_choice = rng.choice(region.choices.iter().positions(Option::is_none).collect_vec());
            next_region = free_choice
                .and_then(|id| region.decide_choice(&circuit, &problem.domain, id, rng.u8(..4) == 0));
        }
    }
    assert!(region_count >= 1_000, "only {region_count} regions were checked");
}

fn run_branch_and_bound(problem: &Problem) -> Option<bool> {
    let budget = Budget::unlimited().with_tick_limit(1_000_000);
    let (circuit, goal) = ground_goal(problem, &budget);
    let mut checker = CandidateChecker::new(problem, TARGET, &[], (&circuit, goal), &budget);
    let mut search = BranchAndBound::new(&checker);
    loop {
        if let Some(conclusion) = search.expand_next_region(&mut checker).ok()? {
            return Some(matches!(conclusion, Conclusion::Satisfied(_)));
        }
    }
}

#[test]
fn branch_and_bound_separates_thresholds_around_the_maximum() {
    let budget = Budget::unlimited();
    let mut decided_count = 0;
    for seed in 1_000..1_150 {
        let has_noise = seed % 3 == 0;
        let problem = generate_problem(seed, has_noise, "score(x) > 0");
        let Some((circuit, goal, number)) = ground_problem(&problem, &budget) else { continue };
        let mut checker = CandidateChecker::new(&problem, TARGET, &[], (&circuit, goal), &budget);
        let points = evaluate_all_points(&mut checker, number, &mut Rng::with_seed(seed));
        let (smallest, largest) = points.iter().map(|(_, value)| *value).minmax().into_option().unwrap();
        let has_witness_outside = |low: f64, high: f64| {
            let condition = format!("score(x) < {low:.9} or score(x) > {high:.9}");
            run_branch_and_bound(&generate_problem(seed, has_noise, &condition))
        };
        let has_witness_below = has_witness_outside(smallest - 1e-5, largest - 1e-5);
        assert_ne!(has_witness_below, Some(false), "seed {seed}");
        // With noise, the points are only a sample.
        if !has_noise {
            assert_ne!(has_witness_outside(smallest - 1e-5, largest + 1e-5), Some(true), "seed {seed}");
        }
        decided_count += usize::from(has_witness_below.is_some());
    }
    assert!(decided_count >= 120, "only {decided_count} witnesses were found");
}
