//! Groups the shapes whose matches are counted together, so that bounds capture correlations: a triangle is also a
//! path, and an edge may exist in both directions.

use std::collections::BTreeSet;

use dhncheck_checker::proof::Placement;
use dhncheck_checker::statement::Statement;
use dhncheck_core::term::{Atom, AtomPredicate};
use itertools::Itertools;

/// The limit on a group's atoms beyond those of its first shape. Each may double the number of tuple types.
const MAX_EXTRA_ATOMS: usize = 5;
/// Shapes with more variables are not merged, since every permutation of the variables is tried.
const MAX_PERMUTED_VARIABLES: usize = 6;

struct ShapeGroup {
    variable_count: usize,
    first_shape_atoms: BTreeSet<Atom>,
    all_atoms: BTreeSet<Atom>,
}

/// A group and a variable order for each shape. Unless `merge_shapes`, each shape gets a separate group.
pub fn assign_groups(statement: &Statement, merge_shapes: bool) -> Vec<Placement> {
    let mut groups = Vec::<ShapeGroup>::new();
    let mut placements = Vec::new();
    for shape in &statement.shapes {
        let size = shape.variable_count();
        let collect_fact_atoms = |order: &[usize]| -> BTreeSet<_> {
            let facts = shape.atoms.iter().filter_map(|atom| {
                Some(Atom { predicate: AtomPredicate::Fact(atom.predicate.relation()?), ..atom.clone() })
            });
            facts.map(|atom| atom.rename_variables(&statement.schema, |variable| order[variable])).collect()
        };
        let is_compatible = |(group, order): &(usize, Vec<usize>)| {
            let ShapeGroup { first_shape_atoms: first, all_atoms: all, .. } = &groups[*group];
            let shape_atoms = collect_fact_atoms(order);
            (size == 2 || shape_atoms.is_subset(first) || shape_atoms.is_superset(first))
                && all.union(&shape_atoms).count() <= first.len() + MAX_EXTRA_ATOMS
        };
        let candidate_groups = groups.iter().positions(|group| {
            merge_shapes && group.variable_count == size && size <= MAX_PERMUTED_VARIABLES
        });
        let orders = (1..size).permutations(size - 1).map(|rest| [vec![0], rest].concat());
        // Prefer the order that maps a negated fact to an atom that the group's first shape lacks.
        let count_new_atoms = |order: &[usize], group: &ShapeGroup| {
            let atoms = shape
                .atoms
                .iter()
                .map(|atom| atom.rename_variables(&statement.schema, |variable| order[variable]));
            atoms.filter(|atom| !group.first_shape_atoms.contains(atom)).count()
        };
        let best = candidate_groups
            .cartesian_product(orders)
            .filter(is_compatible)
            .min_by_key(|(group, order)| count_new_atoms(order, &groups[*group]));
        let (group, order) = best.unwrap_or((groups.len(), (0..size).collect()));
        if group == groups.len() {
            groups.push(ShapeGroup {
                variable_count: size,
                first_shape_atoms: collect_fact_atoms(&order),
                all_atoms: BTreeSet::new(),
            });
        }
        groups[group].all_atoms.extend(collect_fact_atoms(&order));
        placements.push(Placement { group, order });
    }
    placements
}
