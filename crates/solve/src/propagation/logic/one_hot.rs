//! Finding one-hot groups: labels of which the assumptions allow at most one.

use std::collections::BTreeSet;

use dhncheck_bounds::program::Input;
use dhncheck_core::data::Relation;
use dhncheck_core::number::Rational;
use dhncheck_core::term::{Formula, FormulaNode, TermGraph};
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::linear::LinearInequality;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OneHotGroup {
    pub labels: BTreeSet<Relation>,
    /// Whether one of `labels` must be true.
    pub is_exhaustive: bool,
}

/// A constraint on a set of labels.
enum LabelConstraint {
    AtMostOne(BTreeSet<Relation>),
    AtLeastOne(BTreeSet<Relation>),
}

impl LabelConstraint {
    /// Returns the constraint that is equivalent to `formula`, if there is one.
    fn from_formula(graph: &TermGraph, formula: Formula) -> Option<Self> {
        if let FormulaNode::And(parts) = graph.get_formula_node(formula) {
            let as_label = |&part: &Formula| {
                if let FormulaNode::Label(label) = *graph.get_formula_node(part) { Some(label) } else { None }
            };
            let labels =
                parts.iter().map(as_label).collect::<Option<_>>().filter(|_| formula.is_negated())?;
            return match parts.iter().filter(|part| part.is_negated()).count() {
                0 if parts.len() == 2 => Some(Self::AtMostOne(labels)),
                negated_count => (negated_count == parts.len()).then_some(Self::AtLeastOne(labels)),
            };
        }
        let inequality = LinearInequality::from_literal(graph, formula)?;
        let as_label = |input: &Input| if let Input::Label(label) = *input { Some(label) } else { None };
        let labels = inequality.weights.keys().map(as_label).collect::<Option<_>>()?;
        let weight = inequality.weights.values().all_equal_value().ok()?;
        match [0u8, 1, 2].map(|true_count| inequality.accepts_total(weight * Rational::from(true_count))) {
            [true, true, false] => Some(Self::AtMostOne(labels)),
            [false, true, true] => Some(Self::AtLeastOne(labels)),
            _ => None,
        }
    }
}

/// Returns disjoint groups that `formulas` imply, and removes from `formulas` those that the groups imply.
pub fn extract_one_hot_groups(graph: &TermGraph, formulas: &mut Vec<Formula>) -> Vec<OneHotGroup> {
    let constraints =
        formulas.iter().map(|&formula| LabelConstraint::from_formula(graph, formula)).collect_vec();
    let mut exclusive_pairs = FxHashSet::default();
    let mut labels = BTreeSet::new();
    for constraint in constraints.iter().flatten() {
        if let LabelConstraint::AtMostOne(members) = constraint {
            exclusive_pairs.extend(members.iter().copied().array_combinations::<2>());
            labels.extend(members.iter().copied());
        }
    }
    let mut groups: Vec<OneHotGroup> = Vec::new();
    for label in labels {
        let excludes_all = |group: &&mut OneHotGroup| {
            group.labels.iter().all(|&other| exclusive_pairs.contains(&[other, label]))
        };
        match groups.iter_mut().find(excludes_all) {
            Some(group) => _ = group.labels.insert(label),
            None => groups.push(OneHotGroup { labels: [label].into(), is_exhaustive: false }),
        }
    }
    groups.retain(|group| group.labels.len() > 1);
    let mut constraints = constraints.into_iter();
    formulas.retain(|_| match constraints.next().flatten() {
        Some(LabelConstraint::AtMostOne(members)) => {
            !groups.iter().any(|group| group.labels.is_superset(&members))
        }
        Some(LabelConstraint::AtLeastOne(members)) => {
            let group = groups.iter_mut().find(|group| group.labels == members);
            group.map(|group| group.is_exhaustive = true).is_none()
        }
        None => true,
    });
    groups
}
