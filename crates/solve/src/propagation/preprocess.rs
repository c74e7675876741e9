//! Equivalence-preserving rewrites that prepare formulas for the construction of node classes.

use dhncheck_core::term::{
    AggregateOp, Formula, FormulaNode, Pattern, Rewriter, Term, TermGraph, Vector, VectorNode,
};
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::cardinality::Cardinalities;
use crate::features::thresholds;
use crate::problem::Problem;
use crate::root_factor::hoist_root_factor;

/// A problem in the form that the engine works on.
pub struct Preprocessed {
    pub graph: TermGraph,
    pub goal: Formula,
    /// Formulas that are true at every node.
    pub assumptions: Vec<Formula>,
    /// The scalar to maximise at the root.
    pub score: Option<Vector>,
    pub cardinalities: Cardinalities,
}

/// A tree pattern under `exists` or `sum` becomes nested one-edge patterns, unless a mean or a max has its shape. A
/// factor at the root moves out of its aggregate. A threshold on a `max` of features becomes an `exists`.
pub fn preprocess_problem(problem: &Problem, score: Option<Vector>) -> Preprocessed {
    let mut graph = problem.graph.clone();
    let terms = problem.iter_formulas().map(Term::from).chain(score.map(Term::from));
    let is_mean_or_max = |term: &Term| {
        term.as_vector().is_some_and(|vector| matches!(graph.get_vector_node(vector), VectorNode::Aggregate(aggregate) if aggregate.operator != AggregateOp::Sum))
    };
    let aggregates = graph.collect_subterms(terms).into_iter().filter(is_mean_or_max);
    let kept_shapes: FxHashSet<_> =
        aggregates.flat_map(|term| graph.get_patterns(term)).map(Pattern::to_shape).collect();
    let mut rewrite = Rewriter::new(|graph: &mut TermGraph, _, term| {
        let can_split =
            graph.get_patterns(term).iter().all(|pattern| !kept_shapes.contains(&pattern.to_shape()));
        match if can_split { graph.split_node(term) } else { term } {
            Term::Formula(formula)
                if let FormulaNode::Positive(number) = *graph.get_formula_node(formula) =>
            {
                Term::Formula(
                    thresholds::build_positive_formula(graph, number).with_polarity(!formula.is_negated()),
                )
            }
            Term::Vector(vector)
                if let VectorNode::Aggregate(aggregate) = graph.get_vector_node(vector).clone() =>
            {
                hoist_root_factor(graph, &aggregate).unwrap_or(vector).into()
            }
            term => term,
        }
    });
    let goal = rewrite.rewrite_formula(&mut graph, problem.goal);
    let assumptions = problem
        .global_assumptions
        .iter()
        .map(|&formula| rewrite.rewrite_formula(&mut graph, formula))
        .collect_vec();
    let score = score.map(|score| rewrite.rewrite_vector(&mut graph, score));
    let cardinalities =
        Cardinalities::new(&graph, &[&problem.global_assumptions[..], &assumptions].concat(), problem.bounds);
    Preprocessed { graph, goal, assumptions, score, cardinalities }
}
