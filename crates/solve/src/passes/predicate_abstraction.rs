//! The pass that replaces node-local comparisons of features by labels. [`PredicateAbstraction`] says why it is sound.

use dhncheck_core::budget::Budget;
use dhncheck_core::data::{Database, Facts};
use dhncheck_core::term::{Formula, FormulaNode, TermGraph};
use itertools::Itertools;

use super::pass::{Pass, Reduction};
use crate::features::{Cell, PredicateAbstraction};
use crate::problem::Problem;

pub(super) struct PredicateAbstractionPass;

impl Pass for PredicateAbstractionPass {
    fn reduce(&self, problem: &Problem, budget: &Budget) -> Option<Reduction> {
        let (abstract_problem, groups) =
            PredicateAbstraction::new(problem)?.add_cell_constraints(problem, budget).ok()?;
        let lift_witness = move |original: &Problem, reduced: &Problem, facts: &Facts| {
            concretise_witness(original, &reduced.graph, &groups, facts.clone())
        };
        Some(Reduction { problem: abstract_problem, lift_witness: Box::new(lift_witness) })
    }
}

/// Converts the `facts` of a witness of the abstract problem to facts of `original`, with feature values instead of the
/// fresh labels.
fn concretise_witness(
    original: &Problem,
    graph: &TermGraph,
    groups: &[Vec<Cell>],
    mut facts: Facts,
) -> Facts {
    let schema = original.graph.schema();
    let database = Database::new(graph.schema(), &facts);
    for (cells, node) in groups.iter().cartesian_product(database.values()) {
        let holds = |&literal: &Formula| match *graph.get_formula_node(literal) {
            FormulaNode::Label(label) => database.has_label(label, node) != literal.is_negated(),
            _ => false,
        };
        let cell = cells.iter().find(|cell| cell.literals.iter().all(holds));
        for ((feature, coordinate, _), feature_value) in cell.into_iter().flat_map(|cell| &cell.point) {
            facts.set_feature_value(schema, *feature, node, *coordinate, feature_value.clone());
        }
    }
    original.remove_auxiliary_facts(&mut facts);
    let active = facts.compute_active_domain();
    facts.restrict_to(|node| !original.bounds.active_domain || active[node as usize])
}
