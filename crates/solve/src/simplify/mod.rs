//! Translates comparisons into logic before a logic engine runs.
//!
//! `interval_analysis` decides a comparison whose number has a constant sign. `value_set` translates one whose
//! number takes few values, as in a hand-specified network. `differential` finds implications between two models'
//! verdicts. All three preserve the truth value of every formula on every database in scope.

mod differential;
mod interval_analysis;
mod value_set;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::number::Number;
use dhncheck_core::term::{ConstructFlags, Formula, FormulaNode, Rewriter, Term, TermGraph};

use super::cardinality::Cardinalities;
use super::problem::Problem;
pub use interval_analysis::IntervalAnalysis;
pub(super) use value_set::ValueSetBuilder;

/// A number with more values than this is left to the network engine.
const MAX_VALUES: usize = 400;

/// Returns a copy of the graph of `problem`, its simplified goal, and its simplified global assumptions.
pub(super) fn simplify_problem(
    problem: &Problem,
    budget: &Budget,
) -> Result<(TermGraph, Formula, Vec<Formula>), AbortReason> {
    let mut graph = problem.graph.clone();
    let mut goal = vec![problem.goal];
    let cardinalities = problem.collect_cardinalities();
    if problem.has_trained_weights() {
        for [premise, conclusion] in differential::find_implications(&graph, problem.goal, &cardinalities) {
            goal.push(graph.or([!premise, conclusion]));
        }
    }
    let goal = graph.and(goal);
    let goal = simplify_formulas(&mut graph, [goal], cardinalities, budget)?[0];
    // An assumption must not be simplified with the cardinality limit that it states itself.
    let assumptions = simplify_formulas(
        &mut graph,
        problem.global_assumptions.iter().copied(),
        problem.bounds.into(),
        budget,
    )?;
    Ok((graph, goal, assumptions))
}

/// Replaces the comparisons in `formulas` by constants or logic where possible, assuming `cardinalities`.
pub fn simplify_formulas(
    graph: &mut TermGraph,
    formulas: impl IntoIterator<Item = Formula>,
    cardinalities: Cardinalities,
    budget: &Budget,
) -> Result<Vec<Formula>, AbortReason> {
    let mut intervals = IntervalAnalysis::new(cardinalities.clone());
    let mut value_sets = ValueSetBuilder::new(cardinalities, MAX_VALUES, budget);
    let mut rewrite = Rewriter::new(|graph: &mut TermGraph, _, term| {
        let Term::Formula(formula) = term else { return term };
        let &FormulaNode::Positive(number) = graph.get_formula_node(formula) else { return term };
        let positive = match intervals.compute_bounds(graph, number)[0].is_positive() {
            Some(is_positive) => Some(Formula::TRUE.with_polarity(is_positive)),
            None if graph.as_at_least(formula).is_some() => None,
            None => value_sets.build_positive_formula(graph, number),
        };
        positive.map_or(term, |positive| Term::Formula(positive.with_polarity(!formula.is_negated())))
    })
    .with_construct_filter(ConstructFlags::COMPARISON);
    let formulas = formulas.into_iter().map(|formula| rewrite.rewrite_formula(graph, formula)).collect();
    budget.check().map(|()| formulas)
}
