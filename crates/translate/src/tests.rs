//! Tests translation through the network engine's layer abstractions, which the CLI reaches only after formula
//! synthesis fails.

use dhncheck_core::budget::Budget;
use dhncheck_core::data::{Database, DatabaseGenerator};
use dhncheck_core::query::Bounds;
use dhncheck_eval::evaluator::FilteredEvaluator;
use dhncheck_frontend::dhn::Loader;
use fastrand::Rng;
use itertools::iproduct;

use super::language::LogicFragment;
use super::logic::add_rule_exceptions;
use super::print;

#[test]
fn layer_abstraction_translation_is_pure_logic_and_matches_the_network() {
    let mean = "relation E(a, b) irreflexive relation P(id)
        let h(x) = relu(mean y where E(x, y) { 3 * P(y) - 1 } + P(x) / 2)
        accept(x) = mean y where E(y, x) { h(y) } > 0.7 * h(x)";
    let max = "relation E(a, b) relation P(id) relation Q(id)
        accept(x) = max y where E(x, y) { P(y) - 2 * Q(y) } + min y where E(y, x) { Q(y) + 0.5 } > 0.6";
    let sum = "relation E(a, b) relation P(id)
        accept(x) = sum y where E(x, y) { 3 * P(y) - 1 } > count y { E(y, x) }";
    for ((text, max_degree), rule) in
        iproduct!([(mean, Some(2)), (max, None), (sum, Some(3))], ["false", "exists y { E(x, y) and P(y) }"])
    {
        let mut loader = Loader::default();
        let budget = Budget::unlimited();
        let model = loader.load_text("model.dhn", text).unwrap();
        let rule = loader
            .load_text("rule.dhn", &format!("{} accept(x) = {rule}", text.lines().next().unwrap()))
            .unwrap();
        let mut graph = loader.graph.clone();
        let bounds = Bounds { max_degree, ..Bounds::default() };
        let formula = add_rule_exceptions(&mut graph, model.accept, rule.accept, bounds, &budget);
        let logic = print::format_file(&mut graph, &[], Some((formula.unwrap(), None)));
        let reloaded = loader.load_text("logic.dhn", &logic).unwrap();
        let graph = &loader.graph;
        let mut rng = Rng::with_seed(0);
        assert!(LogicFragment::PURE.allows(graph, reloaded.accept), "{logic}");
        for _ in 0..60 {
            let facts = DatabaseGenerator { max_degree, max_size: Some(8) }
                .generate_database(graph.schema(), &mut rng);
            let database = Database::new(graph.schema(), &facts);
            let mut evaluator = FilteredEvaluator::new(graph, &database, &budget);
            for value in database.values() {
                assert_eq!(
                    evaluator.evaluate_formula(reloaded.accept, value),
                    evaluator.evaluate_formula(model.accept, value),
                    "{text}\n{facts:?}"
                );
            }
        }
    }
}
