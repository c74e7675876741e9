//! Compares translations and compilations of random classifiers with the reference evaluator on small databases.

use dhncheck::Source;
use dhncheck::data::NamedDatabase;
use dhncheck::export::Target;
use dhncheck::{Bounds, Classifier, ErrorKind, Options, Precision, Question, Verdict, Workspace};
use dhncheck_core::number::Rational;
use dhncheck_core::term::{AggregateOp, ConstructFlags, Pattern};
use itertools::Itertools;

use super::engines::{ALL_AGGREGATES, NUMERIC_SCHEMAS, create_generator, list_all_schemas};
use super::generate::ExprGenerator;
use super::get_seeds;
use super::reference::{BoolExpr, NumberExpr};
use super::schema::TestSchema;

fn load(text: &str) -> (Workspace, Classifier) {
    let mut workspace = Workspace::new();
    let classifier = workspace.load_text("query.dhn", text).unwrap_or_else(|error| panic!("{text}\n{error}"));
    (workspace, classifier)
}

fn format_classifier(generator: &ExprGenerator, formula: &BoolExpr) -> String {
    format!("{}\naccept(v0) = {formula}", generator.schema.get_declarations())
}

fn build_is_positive(score: NumberExpr) -> BoolExpr {
    BoolExpr::Compare(score.into(), ">", NumberExpr::Constant(Rational::ZERO).into())
}

/// A generator for the whole language except irrational functions.
fn create_unrestricted_generator(seed: u64, variables: usize) -> ExprGenerator {
    let schemas = if seed % 4 == 3 { NUMERIC_SCHEMAS.to_vec() } else { list_all_schemas() };
    ExprGenerator {
        allows_disconnected: true,
        allows_negation: true,
        ..create_generator(seed, &schemas, variables, ALL_AGGREGATES)
    }
}

/// Asserts that the classifier in `text` accepts exactly the nodes that satisfy `formula`, on 12 random databases
/// within `bounds`.
fn assert_equivalent(
    seed: u64,
    generator: &mut ExprGenerator,
    formula: &BoolExpr,
    text: &str,
    bounds: Bounds,
) {
    let (workspace, classifier) = load(text);
    let databases = generator.schema.generate_databases(&mut generator.rng, 3, bounds);
    for database in generator.rng.choose_multiple(databases, 12) {
        let data =
            NamedDatabase::parse(&Source::new("db.facts", &database.to_text()), workspace.schema()).unwrap();
        let evaluations = workspace.evaluate(&classifier, &data, Precision::Exact).unwrap();
        assert!(
            (0..database.size)
                .all(|value| evaluations[value].accepts == formula.evaluate(&database, &[value])),
            "seed {seed}\n{}\n\n{text}\n{database:?}",
            format_classifier(generator, formula)
        );
    }
}

#[test]
fn translation_to_arithmetic_hml_is_equivalent() {
    for seed in get_seeds(100) {
        let mut generator = create_unrestricted_generator(seed, 3);
        let parts = vec![
            generator.generate_neuron(0, 1 + seed as usize % 2),
            NumberExpr::Indicator(generator.generate_formula(0, 2)),
        ];
        let formula = if seed % 3 == 0 {
            generator.generate_formula(0, 2)
        } else {
            build_is_positive(NumberExpr::Sum(parts))
        };
        let (workspace, classifier) = load(&format_classifier(&generator, &formula));
        let text = workspace.to_logic(&classifier, Some(Target::Arithmetic), &Options::default());
        let text = text.unwrap_or_else(|error| panic!("seed {seed}\n{formula}\n{error}"));
        assert_equivalent(seed, &mut generator, &formula, &text, Bounds::default());
    }
}

#[test]
fn compiled_network_is_positive_and_equivalent() {
    let kinds: [(_, &'static [_], _); 4] = [
        (AggregateOp::Max, &[], None),
        (AggregateOp::Sum, &["count", "ratio"], None),
        (AggregateOp::Mean, &["ratio"], None),
        (AggregateOp::Mean, &["ratio"], Some(2)),
    ];
    let mut compiled = Vec::new();
    for seed in get_seeds(100) {
        let (fold, aggregates, max_degree) = kinds[seed as usize % 4];
        let mut generator = create_generator(seed, &list_all_schemas(), 3, aggregates);
        (generator.allows_disconnected, generator.allows_negation) = (true, fold == AggregateOp::Sum);
        let formula = generator.generate_formula(0, 2);
        let (workspace, classifier) = load(&format_classifier(&generator, &formula));
        let text = match workspace.compile(&classifier, fold, max_degree) {
            // A ratio over a disjunction, or of a fact between two variables, is not in RHML.
            Err(error) if fold == AggregateOp::Mean && error.to_string().contains("`--agg sum` would do") => {
                continue;
            }
            network => network.and_then(|network| network.to_text()),
        };
        let text = text.unwrap_or_else(|error| panic!("seed {seed}\n{formula}\n{error}"));
        assert_equivalent(seed, &mut generator, &formula, &text, Bounds { max_degree, ..Bounds::default() });

        let (workspace, network) = load(&text);
        let (graph, other_aggregates) = (
            workspace.graph(),
            (ConstructFlags::SUM | ConstructFlags::MEAN | ConstructFlags::MAX) - fold.to_construct(),
        );
        let terms = graph.collect_subterms([network.accept.into()]);
        assert!(
            terms.into_iter().flat_map(|term| graph.get_patterns(term)).all(Pattern::is_positive),
            "seed {seed}"
        );
        assert!(!graph.uses_any(network.accept, other_aggregates), "seed {seed}");
        compiled.push(seed % 4);
    }
    assert_eq!(compiled.into_iter().unique().count(), kinds.len());
}

#[test]
fn translation_of_network_to_pure_logic_is_equivalent() {
    let kinds: [(&'static [_], _); 3] = [(&["max", "min"], None), (&["sum"], Some(2)), (&["mean"], Some(2))];
    for seed in get_seeds(18) {
        let (aggregates, max_degree) = kinds[seed as usize % 3];
        let mut generator = create_generator(seed, &TestSchema::BINARY, 1, aggregates);
        let formula = build_is_positive(generator.generate_neuron(0, 1));
        let (workspace, classifier) = load(&format_classifier(&generator, &formula));
        let options =
            Options { bounds: Bounds { max_degree, ..Bounds::default() }, seed, ..Options::default() };
        let text = workspace.to_logic(&classifier, None, &options);
        let text = text.unwrap_or_else(|error| panic!("seed {seed}\n{formula}\n{error}"));
        assert_equivalent(seed, &mut generator, &formula, &text, options.bounds);
        let (workspace, translation) = load(&text);
        assert!(
            !workspace.graph().uses_any(translation.accept, ConstructFlags::ARITHMETIC),
            "seed {seed}\n{text}"
        );
    }
}

#[test]
fn smtlib_script_is_satisfiable_iff_classifier_is_nonempty() {
    let mut verdicts = Vec::new();
    for seed in get_seeds(40) {
        let mut generator = create_unrestricted_generator(seed, 2);
        let formula = BoolExpr::And(vec![
            generator.generate_formula(0, 2),
            generator.generate_formula(0, 1),
            build_is_positive(generator.generate_neuron(0, 1)),
        ]);
        let assumptions = if seed % 3 == 0 {
            format!("assume forall v0 {{ {} }}", generator.generate_formula(0, 1))
        } else {
            String::new()
        };
        let text = format!("{}\n{assumptions}", format_classifier(&generator, &formula));
        let (workspace, classifier) = load(&text);
        let max_size = Some(generator.rng.usize(1..=3));
        let bounds =
            Bounds { max_size, max_degree: generator.rng.bool().then_some(1), active_domain: seed % 5 == 0 };
        let script = match workspace.to_smtlib(&classifier, bounds) {
            Err(error) if error.message().contains("a product of features") => continue,
            script => script.unwrap(),
        };
        let solver = z3::Solver::new();
        solver.load_smtlib2(script.as_str()).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{script}"));
        let options = Options { bounds, seed, ..Options::default() };
        let expected = match workspace.decide(Question::Nonempty(&classifier), &options) {
            Err(error) if error.kind() == ErrorKind::Contradiction => z3::SatResult::Unsat,
            answer => match answer.unwrap().verdict {
                Verdict::Holds => z3::SatResult::Sat,
                Verdict::Fails => z3::SatResult::Unsat,
                Verdict::Unknown(reason) => panic!("seed {seed}: {reason}\n{text}"),
            },
        };
        assert_eq!(solver.check(), expected, "seed {seed}, {bounds:?}\n{text}");
        verdicts.push(expected == z3::SatResult::Sat);
    }
    assert_eq!(verdicts.into_iter().unique().count(), 2, "every seed had the same verdict");
}
