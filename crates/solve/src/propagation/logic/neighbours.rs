//! The constraints that a node's cube implies on the matches of a pattern at that node.

use dhncheck_core::term::{Formula, FormulaNode, Pattern, TermGraph};
use itertools::Itertools;

use super::Cube;

/// For each variable of `pattern`, formulas that are true of its value in every match at a node of `cube`.
///
/// They come from the pattern's guards and column types, and from each `forall` of the cube. `None` if there can be no match.
pub fn list_neighbour_formulas(
    graph: &mut TermGraph,
    cube: &Cube,
    pattern: &Pattern,
) -> Option<Vec<Vec<Formula>>> {
    let mut formulas = pattern.guards.iter().map(|&guard| graph.collect_conjuncts(guard)).collect_vec();
    for (variable, formulas) in formulas.iter_mut().enumerate() {
        formulas
            .extend(graph.list_column_types(pattern, variable).into_iter().map(|entity| graph.label(entity)));
    }
    for &literal in cube.literals.iter().filter(|literal| literal.is_negated()) {
        let FormulaNode::Exists(forbidden) = graph.get_formula_node(literal).clone() else { continue };
        for images in graph.find_homomorphisms(&forbidden, pattern, 0) {
            // A match must falsify one of these guards.
            let is_open = |&(&guard, &image): &(&Formula, &usize)| {
                let is_true_at_root = image == 0 && cube.evaluate_formula(graph, guard) == Some(true);
                !is_true_at_root
                    && !graph
                        .collect_conjuncts(guard)
                        .iter()
                        .all(|conjunct| formulas[image].contains(conjunct))
            };
            match forbidden.guards.iter().zip(&images).filter(is_open).at_most_one().ok() {
                Some(None) => return None,
                Some(Some((&guard, &image))) => formulas[image].push(!guard),
                None => {}
            }
        }
    }
    formulas[0]
        .iter()
        .all(|&formula| cube.evaluate_formula(graph, formula) != Some(false))
        .then_some(formulas)
}

/// Returns the patterns that have a match at every node of `cube`, each with its minimum match count.
pub fn list_required_matches(graph: &TermGraph, cube: &Cube) -> Vec<(Pattern, u64)> {
    let as_requirement = |&literal: &Formula| match graph.get_formula_node(literal) {
        _ if literal.is_negated() => None,
        FormulaNode::Exists(pattern) => Some((Pattern::clone(pattern), 1)),
        _ => {
            let (count, min_count) = graph.as_at_least(literal)?;
            let pattern = graph.get_patterns(count.into()).iter().exactly_one().ok()?;
            Some((pattern.clone(), u64::try_from(min_count).unwrap_or(u64::MAX)))
        }
    };
    cube.literals.iter().filter_map(as_requirement).collect()
}
