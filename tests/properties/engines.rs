//! Compares each engine and the portfolio with the reference evaluator on small databases, and with each other.

use dhncheck::Source;
use dhncheck::data::NamedDatabase;
use dhncheck::{Bounds, Decidability, EngineKind, Evaluation, Precision, Question, Score, Workspace};
use dhncheck_core::number::Rational;
use fastrand::Rng;
use itertools::Itertools;

use super::case::TestCase;
use super::generate::ExprGenerator;
use super::get_seeds;
use super::query::{EmptinessQuery, SOLVERS, SolverResults};
use super::reference::{BoolExpr, NumberExpr};
use super::schema::{TestDatabase, TestSchema};

pub const ALL_AGGREGATES: &[&str] = &["max", "min", "sum", "mean", "count", "ratio"];

pub fn create_generator(
    seed: u64,
    schemas: &[TestSchema],
    max_variable_count: usize,
    aggregates: &'static [&'static str],
) -> ExprGenerator {
    let mut rng = Rng::with_seed(seed);
    ExprGenerator {
        schema: *rng.choice(schemas).unwrap(),
        rng,
        max_variable_count,
        allows_disconnected: false,
        allows_negation: false,
        allows_extreme_constants: false,
        aggregates,
    }
}

pub fn list_all_schemas() -> Vec<TestSchema> {
    [&TestSchema::BINARY[..], &[TestSchema::Ternary, TestSchema::Keyed]].concat()
}

/// Runs every solver; those in `complete` must reach a verdict. Returns whether `goal` was proved unsatisfiable.
fn check_all_solvers(
    seed: u64,
    generator: &ExprGenerator,
    goal: &BoolExpr,
    assumptions: &[BoolExpr],
    bounds: Bounds,
    complete: &[Option<EngineKind>],
) -> bool {
    let case = TestCase {
        seed,
        schema: generator.schema,
        goal: goal.clone(),
        assumptions: assumptions.to_vec(),
        bounds,
    };
    case.check_or_shrink(|case| case.run_solvers(&SOLVERS, complete)?.check_consistency())
}

/// A conjunction near the boundary of emptiness: conjuncts are added, up to 6, until no small database with at most 1
/// or 2 nodes (chosen at random) satisfies it.
pub fn generate_boundary_goal(generator: &mut ExprGenerator, depth: usize) -> BoolExpr {
    let max_size = generator.rng.usize(1..=2);
    let mut satisfying_databases = generator
        .schema
        .get_small_databases()
        .iter()
        .take_while(|database| database.size <= max_size)
        .collect_vec();
    let mut parts = Vec::new();
    while !satisfying_databases.is_empty() && parts.len() < 6 {
        let depth = generator.rng.usize(1..=depth);
        let part = generator.generate_formula(0, depth);
        satisfying_databases.retain(|database| part.evaluate(database, &[0]));
        parts.push(part);
    }
    BoolExpr::And(parts)
}

/// Calls `check_seed` on `count` seeds, and asserts that it returns both `true` and `false`.
pub fn check_seeds(count: u64, check_seed: impl Fn(u64) -> bool) {
    assert_eq!(get_seeds(count).map(check_seed).unique().count(), 2, "every seed had the same verdict");
}

#[test]
fn evaluation_agrees_with_the_reference() {
    for seed in get_seeds(180) {
        let schemas = if seed % 6 == 5 { NUMERIC_SCHEMAS.to_vec() } else { list_all_schemas() };
        let mut generator = ExprGenerator {
            allows_disconnected: true,
            allows_negation: true,
            ..create_generator(seed, &schemas, 3, ALL_AGGREGATES)
        };
        let score = NumberExpr::Sum(vec![
            generator.generate_neuron(0, 1 + seed as usize % 2),
            NumberExpr::Indicator(generator.generate_formula(0, 2)),
        ]);
        let text = format!("{}\naccept(v0) = {score} > 0", generator.schema.get_declarations());
        let databases = generator.schema.generate_databases(&mut generator.rng, 3, Bounds::default());
        for database in generator.rng.choose_multiple(databases, 4) {
            for (value, (accepts, actual)) in
                compute_scores(&text, std::slice::from_ref(&database)).into_iter().enumerate()
            {
                let expected = score.evaluate(&database, &[value]);
                assert_eq!(
                    (accepts, &actual),
                    (expected > Rational::ZERO, &expected),
                    "seed {seed}\n{text}\n{database:?}"
                );
            }
        }
    }
}

/// The verdict and exact score that dhncheck computes for each node of each of `databases`.
fn compute_scores(text: &str, databases: &[TestDatabase]) -> Vec<(bool, Rational)> {
    let mut workspace = Workspace::new();
    let classifier = workspace.load_text("query.dhn", text).unwrap_or_else(|error| panic!("{text}\n{error}"));
    let evaluate = |database: &TestDatabase| {
        let data =
            NamedDatabase::parse(&Source::new("db.facts", &database.to_text()), workspace.schema()).unwrap();
        workspace.evaluate(&classifier, &data, Precision::Exact).unwrap()
    };
    let unwrap_exact = |Evaluation { accepts, score }| match score {
        Some(Score::Exact(score)) => (accepts, score.as_rational().unwrap().clone()),
        other => panic!("{other:?} is no exact score"),
    };
    databases.iter().flat_map(evaluate).map(unwrap_exact).collect()
}

#[test]
fn chase_decides_hml() {
    check_seeds(120, |seed| {
        let schemas = [&TestSchema::BINARY[..], &[TestSchema::Ternary]].concat();
        let mut generator =
            ExprGenerator { allows_disconnected: seed % 3 == 0, ..create_generator(seed, &schemas, 3, &[]) };
        let goal = generate_boundary_goal(&mut generator, 2);
        let assumptions = Vec::from_iter((seed % 4 == 0).then(|| generator.generate_formula(0, 1)));
        // If the free model is infinite, only the finder may reach a finite witness, so the chase need not decide.
        let is_finite = assumptions.is_empty() && !generator.allows_disconnected;
        let bounds = Bounds { active_domain: seed % 5 == 0, ..Bounds::default() };
        check_all_solvers(
            seed,
            &generator,
            &goal,
            &assumptions,
            bounds,
            &[is_finite.then_some(EngineKind::Chase), None],
        )
    });
}

#[test]
fn ball_decides_connected_logic_at_bounded_degree() {
    check_seeds(80, |seed| {
        let mut generator = ExprGenerator {
            allows_negation: true,
            ..create_generator(seed, &list_all_schemas(), 2, &["count", "ratio"])
        };
        let goal = generate_boundary_goal(&mut generator, 2);
        let assumptions = Vec::from_iter((seed % 3 == 0).then(|| generator.generate_universal_assumption()));
        let bounds = Bounds {
            max_degree: Some(generator.choose(&[0, 1, 2, 2])),
            active_domain: seed % 5 == 0,
            ..Bounds::default()
        };
        check_all_solvers(seed, &generator, &goal, &assumptions, bounds, &[Some(EngineKind::Ball), None])
    });
}

#[test]
fn counting_decides_one_edge_patterns() {
    check_seeds(60, |seed| {
        let schemas = [&TestSchema::BINARY[..], &[TestSchema::Keyed]].concat();
        let mut generator =
            ExprGenerator { allows_negation: true, ..create_generator(seed, &schemas, 1, ALL_AGGREGATES) };
        let goal = generate_boundary_goal(&mut generator, 2);
        let assumptions = Vec::from_iter((seed % 3 == 0).then(|| generator.generate_universal_assumption()));
        check_all_solvers(
            seed,
            &generator,
            &goal,
            &assumptions,
            Bounds::default(),
            &[Some(EngineKind::Counting), None],
        )
    });
}

#[test]
fn finder_decides_all_formulas_at_bounded_size() {
    check_seeds(60, |seed| {
        let mut generator = ExprGenerator {
            allows_disconnected: true,
            allows_negation: true,
            ..create_generator(seed, &list_all_schemas(), 3, ALL_AGGREGATES)
        };
        let goal = generate_boundary_goal(&mut generator, 2);
        let assumptions = Vec::from_iter((seed % 3 == 0).then(|| generator.generate_formula(0, 1)));
        let max_degree = (seed % 4 == 0).then_some(1);
        let bounds =
            Bounds { max_size: Some(generator.choose(&[2, 3])), max_degree, active_domain: seed % 5 == 0 };
        check_all_solvers(seed, &generator, &goal, &assumptions, bounds, &[Some(EngineKind::Finder), None])
    });
}

#[test]
fn engines_are_sound_outside_decidable_fragments() {
    check_seeds(50, |seed| {
        let mut generator = ExprGenerator {
            allows_disconnected: true,
            allows_negation: true,
            ..create_generator(seed, &list_all_schemas(), 2, ALL_AGGREGATES)
        };
        let goal = generate_boundary_goal(&mut generator, 2);
        let assumptions = Vec::from_iter((seed % 2 == 0).then(|| generator.generate_formula(0, 1)));
        let bounds = Bounds { max_degree: (seed % 3 == 0).then_some(2), ..Bounds::default() };
        check_all_solvers(seed, &generator, &goal, &assumptions, bounds, &[])
    });
}

/// A generator and bounds for max-DHNs at unbounded degree, or for sums and means at bounded degree.
fn create_network_generator(seed: u64, layers: usize) -> (ExprGenerator, Bounds) {
    let (aggregates, max_degree): (&[_], _) = match seed % 3 {
        0 => (&["max", "min"], None),
        1 => (&["sum", "mean"], Some(2)),
        _ => (&["max", "sum", "mean"], Some(2)),
    };
    let schemas = if layers == 1 { &TestSchema::BINARY[..] } else { &TestSchema::BINARY[..2] };
    let max_variable_count = if layers == 1 && max_degree.is_none() { 2 } else { 1 };
    (
        create_generator(seed, schemas, max_variable_count, aggregates),
        Bounds { max_degree, ..Bounds::default() },
    )
}

/// The goal is `score >= threshold` or `score > threshold`, where `threshold` is the maximum over the sampled
/// databases.
#[test]
fn portfolio_decides_ties_at_the_maximum_score() {
    check_seeds(50, |seed| {
        let layers = 1 + usize::from(seed % 4 == 0);
        let (mut generator, bounds) = create_network_generator(seed, layers);
        let score = generator.generate_neuron(0, layers);
        let rule = ExprGenerator { aggregates: &[], rng: generator.rng.fork(), ..generator }
            .generate_formula(0, layers);
        let databases = generator.schema.generate_databases(&mut generator.rng, 3, bounds);
        let max_score = databases
            .iter()
            .filter(|database| rule.evaluate(database, &[0]))
            .map(|database| score.evaluate(database, &[0]))
            .max();
        let threshold = NumberExpr::Constant(max_score.unwrap_or_default());
        let goal = BoolExpr::And(vec![
            rule,
            BoolExpr::Compare(score.into(), generator.choose(&[">", ">="]), threshold.into()),
        ]);
        check_all_solvers(seed, &generator, &goal, &[], bounds, &[None])
    });
}

#[test]
fn network_engine_decides_dense_networks() {
    check_seeds(20, |seed| {
        let layers = 1 + seed as usize % 2;
        let (mut generator, bounds) = create_network_generator(seed, layers);
        let model = format!(
            "{}\n{}",
            generator.schema.get_declarations(),
            generator.generate_dense_network(layers, 5)
        );
        let databases = generator.schema.generate_databases(&mut generator.rng, 4, bounds);
        let samples = compute_scores(
            &format!("{model}accept(v0) = score(v0) > 0"),
            &generator.rng.choose_multiple(databases, 60),
        );
        let (max_score, has_witness) =
            (samples.into_iter().map(|(_, score)| score).max().unwrap(), generator.rng.bool());
        let offset = Rational::from(if has_witness { -1 } else { 1 }) / Rational::from(1_000_000);
        let text = format!("{model}accept(v0) = score(v0) > {}", max_score + offset);
        let query = EmptinessQuery { seed, schema: generator.schema, text, bounds };
        let mut results = SolverResults { has_witness, ..SolverResults::default() };
        let is_accepted =
            |database: &TestDatabase| compute_scores(&query.text, std::slice::from_ref(database))[0].0;
        let outcome = query.run(&SOLVERS, &[Some(EngineKind::Network), None], is_accepted, &mut results);
        outcome
            .and_then(|()| results.check_consistency())
            .unwrap_or_else(|message| panic!("seed {seed}: {message}\n{bounds:?}\n{}", query.text))
    });
}

pub const NUMERIC_SCHEMAS: [TestSchema; 2] = [TestSchema::Numeric, TestSchema::TypedNumeric];

#[test]
fn chase_decides_hml_with_feature_comparisons() {
    check_seeds(40, |seed| {
        let aggregates: &[_] = if seed % 2 == 0 { &[] } else { &["max", "min"] };
        let mut generator =
            create_generator(seed, &NUMERIC_SCHEMAS, 1 + usize::from(aggregates.is_empty()), aggregates);
        let goal = generate_boundary_goal(&mut generator, 2);
        let assumptions = Vec::from_iter((seed % 4 == 0).then(|| generator.generate_universal_assumption()));
        let bounds = Bounds { active_domain: seed % 5 == 0, ..Bounds::default() };
        let case = TestCase { seed, schema: generator.schema, goal, assumptions, bounds };
        case.check_or_shrink(|case| {
            // A max of a product, or inside a sum, uses features outside node-local comparisons. The class is then
            // `Open`.
            let (workspace, classifier) = case.to_query().load()?;
            let class = workspace.classify(Question::Empty(&classifier), bounds).decidability;
            let complete = [aggregates.is_empty().then_some(EngineKind::Chase), None];
            case.run_solvers(&SOLVERS, if class == Decidability::Open { &[] } else { &complete })?
                .check_consistency()
        })
    });
}

#[test]
fn ball_and_finder_decide_bounded_feature_aggregates() {
    check_seeds(40, |seed| {
        let mut generator = ExprGenerator {
            allows_negation: true,
            ..create_generator(seed, &NUMERIC_SCHEMAS, 2, ALL_AGGREGATES)
        };
        let goal = generate_boundary_goal(&mut generator, 2);
        let assumptions = Vec::from_iter((seed % 3 == 0).then(|| generator.generate_universal_assumption()));
        let (engine, bounds) = match seed % 4 {
            0 => (Some(EngineKind::Ball), Bounds { max_degree: Some(1), ..Bounds::default() }),
            1 => (None, Bounds::default()),
            _ => (Some(EngineKind::Finder), Bounds { max_size: Some(2), ..Bounds::default() }),
        };
        check_all_solvers(seed, &generator, &goal, &assumptions, bounds, &Vec::from_iter(engine.map(Some)))
    });
}
