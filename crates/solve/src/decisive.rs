//! Finds the facts that decide a question at the root of a witness, for highlighting in diagrams. No verdict depends on
//! them.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, ElementId, Fact, Facts};
use dhncheck_core::term::{Formula, FormulaNode, Pattern, Term, TermGraph, Vector};
use dhncheck_eval::evaluator::{Evaluator, FilteredEvaluator};
use itertools::Itertools;
use rustc_hash::FxHashSet;

/// A larger witness is not drawn in full, so no facts are highlighted.
const MAX_WITNESS_SIZE: usize = 200;
/// The limit on the matches that are highlighted for one count, or ablated for one network.
const MAX_MATCH_COUNT: usize = 16;

/// Finds the facts that the verdicts of `classifiers`, each given as (formula, score), depend on.
///
/// For a logical formula, these are the matches of each `exists` or count that must be true, recursively through their
/// guards. If there are none, they are the match at the root whose removal changes a score the most.
pub(super) fn find_decisive_facts<'a>(
    graph: &'a TermGraph,
    facts: &Facts,
    evaluator: &mut FilteredEvaluator<'a>,
    classifiers: &[(Formula, Option<Vector>)],
    budget: &Budget,
) -> Result<Vec<Fact>, AbortReason> {
    if facts.size > MAX_WITNESS_SIZE {
        return Ok(Vec::new());
    }
    let mut collector = FactCollector { graph, evaluator, facts: Vec::new(), seen: FxHashSet::default() };
    classifiers.iter().try_for_each(|&(accept, _)| collector.explain_formula(accept, 0))?;
    if collector.facts.iter().all(|fact| fact.values.len() == 1) {
        for score in classifiers.iter().filter_map(|&(_, score)| score) {
            let influential_facts = collector.find_most_influential_match(score, facts, budget)?;
            collector.facts.extend(influential_facts);
        }
    }
    Ok(collector.facts.into_iter().unique().collect())
}

struct FactCollector<'a, 'e> {
    graph: &'a TermGraph,
    evaluator: &'e mut FilteredEvaluator<'a>,
    facts: Vec<Fact>,
    seen: FxHashSet<(Formula, ElementId)>,
}

impl FactCollector<'_, '_> {
    /// Collects the facts that determine the truth value of `formula` at `element`.
    fn explain_formula(&mut self, formula: Formula, element: ElementId) -> Result<(), AbortReason> {
        let graph = self.graph;
        let node = formula.without_negation();
        if !self.seen.insert((node, element)) {
            return Ok(());
        }
        match (graph.get_formula_node(node), self.evaluator.evaluate_formula(node, element)?) {
            (FormulaNode::And(parts), holds) => self
                .evaluator
                .find_deciding_conjuncts(parts, holds, element)
                .iter()
                .try_for_each(|&part| self.explain_formula(part, element)),
            (&FormulaNode::Label(relation), true) => {
                self.facts.push(Fact::label(graph.schema(), relation, element));
                Ok(())
            }
            (FormulaNode::Exists(pattern), true) => self.explain_matches(pattern, element, 1),
            (FormulaNode::Positive(_), true) => {
                let counted =
                    graph.as_at_least(node).map_or(&[][..], |(count, _)| graph.get_patterns(count.into()));
                counted.iter().try_for_each(|case| self.explain_matches(case, element, MAX_MATCH_COUNT))
            }
            _ => Ok(()),
        }
    }

    fn explain_matches(
        &mut self,
        pattern: &Pattern,
        element: ElementId,
        max_matches: usize,
    ) -> Result<(), AbortReason> {
        for tuple in self.evaluator.collect_matches(pattern, element, max_matches)? {
            self.facts.extend(instantiate_facts(self.graph, pattern, &tuple));
            pattern
                .guards
                .iter()
                .zip(tuple)
                .try_for_each(|(&guard, value)| self.explain_formula(guard, value))?;
        }
        Ok(())
    }

    fn find_most_influential_match(
        &mut self,
        score: Vector,
        facts: &Facts,
        budget: &Budget,
    ) -> Result<Vec<Fact>, AbortReason> {
        let graph = self.graph;
        let mut candidates = Vec::new();
        for case in graph
            .collect_local_subterms([Term::from(score)])
            .into_iter()
            .flat_map(|term| graph.get_patterns(term))
        {
            let tuples = self.evaluator.collect_matches(case, 0, MAX_MATCH_COUNT)?;
            candidates.extend(tuples.iter().map(|tuple| instantiate_facts(graph, case, tuple)));
        }
        let score_without = |removed: &[Fact]| {
            let mut remaining = facts.clone();
            remaining
                .list
                .retain(|fact| !removed.contains(&fact.clone().canonicalise_direction(graph.schema())));
            Ok(Evaluator::<f64>::new(graph, &Database::new(graph.schema(), &remaining), budget)
                .evaluate_vector(score, 0)?[0])
        };
        let baseline = score_without(&[])?;
        let mut max_score_change = 0.0;
        let mut best_match = Vec::new();
        for candidate in candidates.into_iter().unique().take(MAX_MATCH_COUNT) {
            let score_change = (score_without(&candidate)? - baseline).abs();
            if score_change > max_score_change {
                max_score_change = score_change;
                best_match = candidate;
            }
        }
        Ok(best_match)
    }
}

fn instantiate_facts(graph: &TermGraph, pattern: &Pattern, tuple: &[ElementId]) -> Vec<Fact> {
    pattern
        .atoms
        .iter()
        .filter_map(|atom| atom.instantiate_fact(tuple))
        .map(|fact| fact.canonicalise_direction(graph.schema()))
        .collect()
}
