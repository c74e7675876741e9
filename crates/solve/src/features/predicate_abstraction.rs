//! Predicate abstraction: replaces each node-local feature predicate with a fresh label.
//!
//! If a problem reads features in no other way, it is equisatisfiable with the abstract problem under the
//! assumption that each node's labels match some cell. A concrete witness gives an abstract one by labelling each
//! node with the predicates that it satisfies. An abstract witness gives a concrete one through the cells' sample
//! points.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::term::{Formula, FormulaNode, Rewriter, Term, TermGraph};
use rustc_hash::FxHashMap;

use super::cells::{Cell, build_cell_disjunction, enumerate_cells, is_node_local_predicate};
use super::thresholds;
use crate::locality::is_local;
use crate::problem::Problem;

/// A problem with a fresh label for each node-local predicate, and no remaining features.
pub struct PredicateAbstraction {
    /// The abstract problem, without the cell constraints between the labels.
    pub problem: Problem,
    /// The goal and the assumptions before abstraction. `formulas` holds them after abstraction.
    concrete_formulas: Vec<Formula>,
    pub formulas: Vec<Formula>,
    labels: FxHashMap<Formula, Formula>,
}

/// Rewrites `formulas` bottom up, keeping source spans. `rule` receives each subformula in its original and its
/// rebuilt form.
fn rewrite_formulas(
    graph: &mut TermGraph,
    formulas: impl Iterator<Item = Formula>,
    mut rule: impl FnMut(&mut TermGraph, Formula, Formula) -> Formula,
) -> Vec<Formula> {
    let mut rewrite = Rewriter::new(|graph: &mut TermGraph, original, rebuilt| {
        if let Some(span) = graph.get_source_span(original).cloned() {
            graph.set_source_span(rebuilt, &span);
        }
        match (original, rebuilt) {
            (Term::Formula(original), Term::Formula(rebuilt)) => {
                Term::Formula(rule(graph, original, rebuilt))
            }
            _ => rebuilt,
        }
    });
    formulas.map(|formula| rewrite.rewrite_formula(graph, formula)).collect()
}

impl PredicateAbstraction {
    /// Returns `None` if `problem` has no features, or reads them outside node-local predicates.
    pub fn new(problem: &Problem) -> Option<Self> {
        let mut graph = problem.has_features().then(|| problem.graph.clone())?;
        let mut labels = FxHashMap::default();
        let concrete_formulas = rewrite_formulas(&mut graph, problem.iter_formulas(), |graph, _, rebuilt| {
            match *graph.get_formula_node(rebuilt) {
                FormulaNode::Positive(number) => {
                    thresholds::build_positive_formula(graph, number).with_polarity(!rebuilt.is_negated())
                }
                _ => rebuilt,
            }
        });
        let formulas =
            rewrite_formulas(&mut graph, concrete_formulas.iter().copied(), |graph, original, rebuilt| {
                if !is_node_local_predicate(graph, original) {
                    return rebuilt;
                }
                let relation = graph.schema.declare_auxiliary(1);
                *labels.entry(original).or_insert(graph.label(relation))
            });
        let problem = Problem::new(graph, formulas[0], &formulas[1..], problem.bounds);
        (!problem.has_features()).then_some(Self { problem, concrete_formulas, formulas, labels })
    }

    /// Returns the abstract problem with the constraint that each node is in a cell of each group, and those cells
    /// expressed over labels.
    pub fn add_cell_constraints(
        self,
        original: &Problem,
        budget: &Budget,
    ) -> Result<(Problem, Vec<Vec<Cell>>), AbortReason> {
        let is_local = is_local(&self.problem);
        let Problem { mut graph, goal, mut global_assumptions, bounds, .. } = self.problem;
        let mut groups = enumerate_cells(&mut graph, &self.concrete_formulas, budget)?;
        for literal in groups.iter_mut().flatten().flat_map(|cell| &mut cell.literals) {
            *literal = self
                .labels
                .get(&literal.without_negation())
                .map_or(*literal, |label| label.with_polarity(!literal.is_negated()));
        }
        global_assumptions.extend(groups.iter().map(|cells| build_cell_disjunction(&mut graph, cells)));
        // A fresh label does not count as a fact for `--active-domain`. A local problem is unaffected by deleting
        // nodes that occur in no fact.
        let active_domain = original.build_active_domain_constraint(&mut graph);
        global_assumptions.extend((!is_local).then_some(active_domain));
        let goal = graph.and([goal, active_domain]);
        Ok((Problem::new(graph, goal, &global_assumptions, bounds), groups))
    }
}
