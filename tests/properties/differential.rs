//! Differential and metamorphic tests on random questions that are near the boundary between empty and nonempty.
//!
//! One solver gets each question, and a second gets a variant of it. If the first returns `Unknown`, the second is
//! chosen to suit the bounds. Either may time out. Their verdicts must agree with the small databases, the reference
//! evaluator and each other.

use dhncheck::export::Target;
use dhncheck::{Bounds, EngineKind, Options, Workspace};
use dhncheck_core::number::Rational;
use fastrand::Rng;
use itertools::Itertools;
use rayon::prelude::*;

use super::case::TestCase;
use super::engines::{
    ALL_AGGREGATES, NUMERIC_SCHEMAS, create_generator, generate_boundary_goal, list_all_schemas,
};
use super::generate::{ExprGenerator, power_of_ten};
use super::get_seeds;
use super::query::{EmptinessQuery, SOLVERS, SolverResults};
use super::reference::{BoolExpr, NumberExpr};
use super::schema::TestSchema;

const AGGREGATE_SETS: [&[&str]; 6] =
    [&[], &["max", "min"], &["sum"], &["mean", "ratio"], &["count"], ALL_AGGREGATES];

/// The number of databases that are sampled to estimate the maximum score.
const SAMPLE_COUNT: usize = 60;

pub fn generate_case(seed: u64) -> TestCase {
    let mut rng = Rng::with_seed(!seed);
    let schemas = if rng.u8(..8) == 0 { NUMERIC_SCHEMAS.to_vec() } else { list_all_schemas() };
    let mut generator = ExprGenerator {
        allows_disconnected: rng.u8(..4) == 0,
        allows_negation: rng.u8(..3) == 0,
        allows_extreme_constants: rng.u8(..3) == 0,
        ..create_generator(
            seed,
            &schemas,
            rng.usize(1..=2),
            AGGREGATE_SETS[rng.usize(..AGGREGATE_SETS.len())],
        )
    };
    let bounds = Bounds {
        max_degree: rng.bool().then(|| rng.usize(..=3)),
        max_size: (rng.u8(..5) == 0).then(|| rng.usize(1..=4)),
        active_domain: rng.u8(..6) == 0,
    };
    let assumptions = match rng.u8(..8) {
        0 => vec![generator.generate_universal_assumption()],
        1 => vec![generator.generate_formula(0, 1)],
        _ => Vec::new(),
    };
    let mut case =
        TestCase { seed, schema: generator.schema, goal: BoolExpr::And(Vec::new()), assumptions, bounds };
    if generator.aggregates.is_empty() || rng.u8(..4) == 0 {
        return TestCase { goal: generate_boundary_goal(&mut generator, 2), ..case };
    }
    // The goal compares the score with its maximum over the sampled databases in which a random rule holds.
    let layers = 1 + usize::from(rng.u8(..3) == 0);
    let score = generator.generate_neuron(0, layers);
    case.goal = ExprGenerator { aggregates: &[], ..generator }.generate_formula(0, layers);
    let samples = (0..SAMPLE_COUNT).filter_map(|_| rng.choice(case.schema.get_small_databases()));
    let max_score = samples
        .filter(|database| case.is_satisfied_by(database) && case.schema.is_in_scope(database, bounds))
        .map(|database| score.evaluate(database, &[0]))
        .max();
    let operator = [">", ">=", ">=", "=="][rng.usize(..4)];
    let comparison =
        BoolExpr::Compare(score.into(), operator, NumberExpr::Constant(max_score.unwrap_or_default()).into());
    TestCase { goal: BoolExpr::And(vec![case.goal.clone(), comparison]), ..case }
}

/// Rewrites that preserve the verdict: reordering operands, rescaling comparisons and swapping labels.
struct MetamorphicTransform {
    rng: Rng,
    /// Whether to swap the labels `P` and `Q`.
    swaps_labels: bool,
}

impl MetamorphicTransform {
    fn map_and_shuffle<T>(&mut self, parts: &[T], change: impl Fn(&mut Self, &T) -> T) -> Vec<T> {
        let mut changed: Vec<_> = parts.iter().map(|part| change(self, part)).collect();
        self.rng.shuffle(&mut changed);
        changed
    }

    fn rewrite_formula(&mut self, formula: &BoolExpr) -> BoolExpr {
        match formula {
            BoolExpr::Atom("P", variables) if self.swaps_labels => BoolExpr::Atom("Q", variables.clone()),
            BoolExpr::Atom("Q", variables) if self.swaps_labels => BoolExpr::Atom("P", variables.clone()),
            BoolExpr::Atom(..) | BoolExpr::Equal(..) => formula.clone(),
            BoolExpr::Not(inner) => self.rewrite_formula(inner).negated(),
            BoolExpr::And(parts) => BoolExpr::And(self.map_and_shuffle(parts, Self::rewrite_formula)),
            BoolExpr::Or(parts) => BoolExpr::Or(self.map_and_shuffle(parts, Self::rewrite_formula)),
            BoolExpr::Exists(bound, body) => {
                BoolExpr::Exists(bound.clone(), self.rewrite_formula(body).into())
            }
            BoolExpr::Compare(a, operator, b) => {
                let scale =
                    NumberExpr::Constant(Rational::from(3) * power_of_ten(self.rng.i32(-4..=4).pow(3)));
                let [a, b] = [a, b]
                    .map(|side| NumberExpr::Product(vec![scale.clone(), self.rewrite_number(side)]).into());
                BoolExpr::Compare(a, operator, b)
            }
        }
    }

    fn rewrite_number(&mut self, number: &NumberExpr) -> NumberExpr {
        match number {
            NumberExpr::Constant(_) | NumberExpr::Feature(..) => number.clone(),
            NumberExpr::Indicator(formula) => NumberExpr::Indicator(self.rewrite_formula(formula)),
            NumberExpr::Sum(parts) => NumberExpr::Sum(self.map_and_shuffle(parts, Self::rewrite_number)),
            NumberExpr::Product(parts) => {
                NumberExpr::Product(self.map_and_shuffle(parts, Self::rewrite_number))
            }
            NumberExpr::Apply(name, inner) => NumberExpr::Apply(name, self.rewrite_number(inner).into()),
            NumberExpr::Aggregate(name, bound, condition, body) => NumberExpr::Aggregate(
                name,
                bound.clone(),
                self.rewrite_formula(condition),
                self.rewrite_number(body).into(),
            ),
        }
    }
}

/// Multiplies both sides of each inequality in `text` by a 1 that is computed from a weights file, so that the engines
/// take their code paths for trained models.
fn insert_stored_weights(text: &str) -> String {
    let scaled = [">", ">=", "<", "<="].iter().fold(text.to_owned(), |text, operator| {
        text.replace(&format!(" {operator} "), &format!(" * unit {operator} unit * "))
    });
    format!("weights \"one.safetensors\" param one[1] let unit = [1, 0.12345] @ [one, 0]\n{scaled}")
}

/// Returns whether `case` was proved empty and whether it has a witness, or a description of the inconsistency.
fn check_case(case: &TestCase) -> Result<(bool, bool), String> {
    let (mut results, mut rng) = (SolverResults::default(), Rng::with_seed(case.seed));
    // Z3 takes longer to start than the other solvers take to finish, so the two engines that use it are drawn less
    // often.
    let mut draw_solver = || {
        let draws = (0..2).map(|_| SOLVERS[rng.usize(..SOLVERS.len())]);
        draws
            .find_or_last(|engine| !matches!(engine, Some(EngineKind::Counting | EngineKind::Instances)))
            .unwrap()
    };
    let (first, second) = (draw_solver(), draw_solver());
    case.to_query().run(&[first], &[], |database| case.is_satisfied_by(database), &mut results)?;
    let solvers = [match case.bounds {
        _ if results.has_witness || !results.prover_names.is_empty() => second,
        Bounds { max_size: Some(_), .. } => Some(EngineKind::Finder),
        Bounds { max_degree: Some(_), .. } if rng.bool() => Some(EngineKind::Ball),
        Bounds { max_degree: Some(_), .. } => Some(EngineKind::Network),
        _ => None,
    }];
    let solve_variant = |variant: &TestCase, results: &mut SolverResults| {
        variant.to_query().run(&solvers, &[], |database| variant.is_satisfied_by(database), results)
    };
    let mut transform = MetamorphicTransform { rng: rng.fork(), swaps_labels: false };
    match rng.u8(..6) {
        0 => {
            transform.swaps_labels = matches!(case.schema, TestSchema::Digraph | TestSchema::Graph);
            let (goal, assumptions) = (
                transform.rewrite_formula(&case.goal),
                transform.map_and_shuffle(&case.assumptions, MetamorphicTransform::rewrite_formula),
            );
            solve_variant(&TestCase { goal, assumptions, ..case.clone() }, &mut results)?;
        }
        // The goal and its negated variant are contradictory, so the reference evaluator rejects any witness.
        1 => {
            let goal =
                BoolExpr::And(vec![case.goal.clone(), transform.rewrite_formula(&case.goal).negated()]);
            solve_variant(&TestCase { goal, ..case.clone() }, &mut SolverResults::default())?;
        }
        // A witness under a lower `max_degree` is also a witness of `case`.
        2 => {
            let max_degree = Some(rng.usize(..=case.bounds.max_degree.unwrap_or(4)));
            let tighter = TestCase { bounds: Bounds { max_degree, ..case.bounds }, ..case.clone() };
            let mut tighter_results = SolverResults::default();
            solve_variant(&tighter, &mut tighter_results)?;
            tighter_results.has_witness |=
                !tighter_results.prover_names.is_empty() && tighter.has_small_witness();
            tighter_results
                .check_consistency()
                .map_err(|message| format!("at degree {max_degree:?}, {message}"))?;
            results.has_witness |= tighter_results.has_witness;
        }
        3 => results.prover_names.extend(case.to_query().make_certificate()?.map(|_| "a certificate".into())),
        4 => {
            let query = case.to_query();
            EmptinessQuery { text: insert_stored_weights(&query.text), ..query }.run(
                &solvers,
                &[],
                |database| case.is_satisfied_by(database),
                &mut results,
            )?;
        }
        _ => {
            let (query, mut workspace) = (case.to_query(), Workspace::new());
            let translated = workspace.load_text("query.dhn", &query.text).and_then(|classifier| {
                workspace.to_logic(
                    &classifier,
                    Some(Target::Arithmetic),
                    &Options { max_ticks: None, ..query.build_options() },
                )
            });
            let text = translated.map_err(|error| error.to_string())?;
            EmptinessQuery { text, ..query }.run(
                &solvers,
                &[],
                |database| case.is_satisfied_by(database),
                &mut results,
            )?;
        }
    }
    results.has_witness |= !results.prover_names.is_empty() && case.has_small_witness();
    Ok((results.check_consistency()?, results.has_witness))
}

#[test]
fn equivalent_questions_have_consistent_verdicts() {
    let outcomes: Vec<_> = get_seeds(1_500)
        .into_par_iter()
        .map(|seed| generate_case(seed).check_or_shrink(check_case))
        .collect();
    let [proved_count, witness_count] = [(true, false), (false, true)]
        .map(|kind| outcomes.iter().filter(|&&outcome| outcome == kind).count());
    println!("of {} cases, {proved_count} were proved and {witness_count} have a witness", outcomes.len());
    assert!(4 * proved_count.min(witness_count) >= outcomes.len(), "too few cases were decided");
}
