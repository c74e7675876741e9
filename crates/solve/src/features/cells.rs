//! Enumerates the satisfiable truth assignments of node-local predicates: comparisons that read only one node's
//! features.
//!
//! Predicates that share a coordinate form a group, and partition the box of their features into *cells*. Z3
//! enumerates all cells, so every node of every database is in one cell of each group. Each cell has a sample
//! point, so a node can be assigned to any cell that is consistent with its labels.

use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::data::Feature;
use dhncheck_core::number::FeatureValue;
use dhncheck_core::term::{ConstructFlags, Formula, Term, TermGraph, VectorNode};
use dhncheck_perturb::FeatureCoordinate;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::encode::FeatureEncoder;
use super::find_nonlinearity;
use crate::smt::{BoolExpr, Outcome};

const MAX_CELLS: usize = 2_000;

pub struct Cell {
    /// Each predicate of the group and each label that they read, signed by its truth value in this cell.
    pub literals: Vec<Formula>,
    pub point: Vec<(FeatureCoordinate, FeatureValue)>,
}

/// Whether `formula` is a piecewise linear comparison of one node's features. Comparisons of trained networks are
/// excluded, because they are intractable for Z3.
pub fn is_node_local_predicate(graph: &TermGraph, formula: Formula) -> bool {
    graph.is_local_feature_comparison(formula) && find_nonlinearity(graph, [formula.into()]).is_none()
}

/// Returns the cells of each group of node-local predicates in `formulas`.
pub fn enumerate_cells(
    graph: &mut TermGraph,
    formulas: &[Formula],
    budget: &Budget,
) -> Result<Vec<Vec<Cell>>, AbortReason> {
    let is_node_local =
        |term| matches!(term, Term::Formula(formula) if is_node_local_predicate(graph, formula));
    let outermost = graph.collect_post_order(formulas.iter().map(|&formula| formula.into()), |term| {
        if is_node_local(term) { Default::default() } else { graph.get_children(term) }
    });
    let mut groups: Vec<(Vec<Formula>, FxHashSet<_>)> = Vec::new();
    for term in outermost.into_iter().filter(|&term| is_node_local(term)) {
        let Term::Formula(comparison) = term else { continue };
        let mut members = vec![comparison];
        let mut read_coordinates = collect_coordinates(graph, term);
        for (other_members, other_coordinates) in
            groups.extract_if(.., |group| !group.1.is_disjoint(&read_coordinates)).collect_vec()
        {
            members.extend(other_members);
            read_coordinates.extend(other_coordinates);
        }
        groups.push((members, read_coordinates));
    }
    groups.into_iter().map(|(comparisons, _)| enumerate_group_cells(graph, &comparisons, budget)).collect()
}

/// Returns the formula that a node is in one of `cells`.
pub fn build_cell_disjunction(graph: &mut TermGraph, cells: &[Cell]) -> Formula {
    let conjunctions = cells.iter().map(|cell| graph.and(cell.literals.iter().copied())).collect_vec();
    graph.or(conjunctions)
}

/// Returns formulas that hold at every node and relate the node-local predicates in `formulas` to each other.
pub fn build_cell_constraints(graph: &mut TermGraph, formulas: &[Formula], budget: &Budget) -> Vec<Formula> {
    if !graph.merge_properties(formulas.iter().copied()).constructs.contains(ConstructFlags::NUMERIC_FEATURE)
    {
        return Vec::new();
    }
    enumerate_cells(graph, formulas, budget)
        .unwrap_or_default()
        .iter()
        .map(|cells| build_cell_disjunction(graph, cells))
        .collect()
}

/// Returns the feature coordinates that `comparison` reads.
fn collect_coordinates(graph: &TermGraph, comparison: Term) -> FxHashSet<(Feature, usize)> {
    let mut stack = vec![(comparison, 0)];
    let mut visited = FxHashSet::default();
    let mut found = FxHashSet::default();
    while let Some((term, coordinate)) = stack.pop() {
        if !visited.insert((term, coordinate)) {
            continue;
        }
        match term
            .as_vector()
            .map(|vector| (graph.get_vector_node(vector), graph.expand_linear_coordinate(vector, coordinate)))
        {
            Some((VectorNode::Feature(feature), _)) => _ = found.insert((*feature, coordinate)),
            Some((_, Some(parts))) => stack
                .extend(parts.into_iter().map(|(_, part, part_coordinate)| (part.into(), part_coordinate))),
            _ => stack.extend(graph.get_operands(term).into_iter().map(|operand| (operand, coordinate))),
        }
    }
    found
}

fn enumerate_group_cells(
    graph: &mut TermGraph,
    comparisons: &[Formula],
    budget: &Budget,
) -> Result<Vec<Cell>, AbortReason> {
    let mut encoder = FeatureEncoder::new(graph, None, budget);
    let mut expressions: Vec<_> =
        comparisons.iter().map(|&comparison| encoder.encode_formula(comparison, 0)).try_collect()?;
    expressions.extend(encoder.labels.values().cloned());
    let mut found = Vec::new();
    loop {
        let model = match encoder.smt.check(&[], budget)? {
            Outcome::Refuted(_) => break,
            Outcome::Satisfied(model) => model,
            Outcome::Unknown => return Err(AbortReason::Unsupported("a non-linear comparison of features")),
        };
        check_size("cells of feature comparisons", found.len() + 1, MAX_CELLS)?;
        let signs = expressions.iter().map(|expression| model.evaluate_bool(expression)).collect_vec();
        let flipped_literals =
            expressions.iter().zip(&signs).map(|(literal, &holds)| literal.with_sign(!holds));
        encoder.smt.assert(&BoolExpr::any(flipped_literals));
        found.push((
            signs,
            encoder
                .extract_solution(&model)
                .ok_or(AbortReason::Unsupported("an irrational feature value"))?,
        ));
    }
    let labels = encoder.labels.keys().copied().collect_vec();
    let formulas =
        comparisons.iter().copied().chain(labels.into_iter().map(|label| graph.label(label))).collect_vec();
    let to_literals = |signs: Vec<bool>| {
        formulas.iter().zip(signs).map(|(formula, holds)| formula.with_polarity(holds)).collect()
    };
    Ok(found.into_iter().map(|(signs, point)| Cell { literals: to_literals(signs), point }).collect())
}
