//! Tuple types: conjunctions of atoms over the elements of a tuple, just detailed enough to decide every shape of a
//! group.
//!
//! The tuple types of a group are the leaves of a decision tree over atoms, so each tuple has exactly one.

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::data::Schema;
use dhncheck_core::term::{Atom, AtomPredicate, Pattern, Variable};
use itertools::Itertools;

use super::error::{CheckError, require};
use super::proof::Placement;
use super::statement::{Literal, Statement};

const MAX_TUPLE_TYPE_COUNT: usize = 100_000;

pub struct TupleType {
    pub group: usize,
    pub pattern: Pattern,
    /// The index of `pattern` in `Statement::shapes`.
    pub shape: usize,
    /// For each variable, whether some case that can match this type has a guard or a factor on it.
    pub is_read: Vec<bool>,
}

pub struct TupleTypes {
    pub list: Vec<TupleType>,
    /// For each shape, including those of the tuple types: the map from its variables to its group's variables, and
    /// the indices of the tuple types that match it.
    pub shapes: Vec<(Vec<Variable>, Vec<usize>)>,
}

/// Whether `pattern` matches only the tuple `(x, x)`.
pub fn is_loop(pattern: &Pattern) -> bool {
    pattern.variable_count() == 2
        && pattern.atoms.first().is_some_and(|atom| atom.predicate == AtomPredicate::Equal)
}

/// The truth value of `atom` that the atoms of `tuple_type` imply, or `None` if they leave it undetermined.
pub fn evaluate_atom(schema: &Schema, tuple_type: &Pattern, atom: &Atom) -> Option<bool> {
    let normalise = |atom: &Atom| {
        atom.rename_variables(schema, |variable| if is_loop(tuple_type) { 0 } else { variable })
    };
    let atom = normalise(atom);
    if atom.is_diagonal() && atom.predicate.relation().is_none_or(|relation| schema[relation].irreflexive) {
        return Some(matches!(atom.predicate, AtomPredicate::Equal | AtomPredicate::NegatedFact(_)));
    }
    let mut same_variable_atoms =
        tuple_type.atoms.iter().map(normalise).filter(|candidate| candidate.variables == atom.variables);
    same_variable_atoms
        .find(|candidate| {
            candidate.predicate == atom.predicate || candidate.predicate == atom.predicate.negated()
        })
        .map(|candidate| candidate.predicate == atom.predicate)
}

impl TupleTypes {
    /// Enumerates the tuple types of every group, and appends their patterns to `statement.shapes`.
    pub fn new(statement: &mut Statement, placements: &[Placement]) -> Result<Self, CheckError> {
        require(
            placements.len() == statement.shapes.len(),
            "the number of placements differs from the number of shapes",
        )?;
        let mut renamed_atoms = Vec::new();
        for (shape, Placement { order, .. }) in statement.shapes.iter().zip(placements) {
            let is_permutation =
                order.first() == Some(&0) && order.iter().copied().sorted().eq(0..shape.variable_count());
            require(
                is_permutation,
                "a placement's `order` is not a permutation of its shape's variables that starts with 0",
            )?;
            renamed_atoms.push(
                shape
                    .atoms
                    .iter()
                    .map(|atom| atom.rename_variables(&statement.schema, |v| order[v]))
                    .collect_vec(),
            );
        }
        let shapes = placements.iter().map(|placement| (placement.order.clone(), Vec::new())).collect();
        let mut tuple_types = Self { list: Vec::new(), shapes };
        let groups = (0..placements.len()).into_group_map_by(|&shape| placements[shape].group);
        for (group, members) in groups.into_iter().sorted() {
            let size = placements[members[0]].order.len();
            require(
                members.iter().all(|&shape| placements[shape].order.len() == size),
                "the shapes of a group have different variable counts",
            )?;
            let initial_atoms = if size == 2 && statement.get_degree_bound().is_some() {
                [AtomPredicate::Equal, AtomPredicate::NotEqual]
                    .map(|predicate| vec![Atom::new(predicate, [0, 1])])
                    .to_vec()
            } else {
                vec![Vec::new()]
            };
            let shapes = members.into_iter().map(|shape| (shape, &renamed_atoms[shape][..])).collect_vec();
            tuple_types.enumerate_types(
                statement,
                group,
                initial_atoms.into_iter().map(|atoms| Pattern::new(size, atoms)).collect(),
                &shapes,
            )?;
        }
        for case in statement.binders.iter().flatten() {
            let (order, matching_types) = &tuple_types.shapes[case.shape];
            let guarded = case.guards.iter().positions(|&guard| guard != Literal::TRUE);
            for (variable, &type_index) in
                guarded.chain(case.factors.iter().map(|factor| factor.0)).cartesian_product(matching_types)
            {
                tuple_types.list[type_index].is_read[order[variable]] = true;
            }
        }
        Ok(tuple_types)
    }

    /// Splits the `pending` patterns on atoms until each decides all `shapes`, and adds each result as a tuple type
    /// of `group`.
    fn enumerate_types(
        &mut self,
        statement: &mut Statement,
        group: usize,
        mut pending: Vec<Pattern>,
        shapes: &[(usize, &[Atom])],
    ) -> Result<(), AbortReason> {
        while let Some(pattern) = pending.pop() {
            let evaluate = |atom| evaluate_atom(&statement.schema, &pattern, atom);
            let consistent_shapes = shapes
                .iter()
                .filter(|shape| shape.1.iter().all(|atom| evaluate(atom) != Some(false)))
                .collect_vec();
            if let Some(atom) =
                consistent_shapes.iter().flat_map(|shape| shape.1).find(|atom| evaluate(atom).is_none())
            {
                pending.extend([atom.predicate, atom.predicate.negated()].map(|predicate| {
                    let atoms = pattern.atoms.iter().cloned().chain([Atom { predicate, ..atom.clone() }]);
                    Pattern::new(pattern.variable_count(), atoms.collect())
                }));
                continue;
            }
            check_size("tuple types", self.list.len() + 1, MAX_TUPLE_TYPE_COUNT)?;
            consistent_shapes.iter().for_each(|shape| self.shapes[shape.0].1.push(self.list.len()));
            self.shapes.push(((0..pattern.variable_count()).collect(), vec![self.list.len()]));
            statement.shapes.push(pattern.clone());
            let shape = statement.shapes.len() - 1;
            let is_read = vec![false; pattern.variable_count()];
            self.list.push(TupleType { group, pattern, shape, is_read });
        }
        Ok(())
    }
}

/// An upper bound on the number of matches of `shape` at one element, if the scope limits imply one.
pub fn compute_max_match_count(statement: &Statement, shape: &Pattern) -> Option<u64> {
    let must_differ = |a: Variable, b: Variable| {
        let implies_distinct = |atom: &Atom| match atom.predicate {
            AtomPredicate::Fact(relation) => statement.schema[relation].irreflexive,
            other => other == AtomPredicate::NotEqual,
        };
        a != b
            && shape.atoms.iter().any(|atom| {
                implies_distinct(atom) && atom.variables.contains(&a) && atom.variables.contains(&b)
            })
    };
    // Given the earlier variables, `variable` equals its anchor or one of the anchor's neighbours. An earlier
    // neighbour that must differ from `variable` removes one choice.
    let count_choices = |variable: Variable| {
        let count_choices_at = |anchor: Variable| {
            let is_excluded = |other| {
                shape.are_adjacent(other, anchor)
                    && must_differ(other, anchor)
                    && must_differ(other, variable)
            };
            let neighbour_count =
                statement.get_degree_bound()?.saturating_sub((0..variable).any(is_excluded).into());
            neighbour_count.checked_add((!must_differ(anchor, variable)).into())
        };
        let anchors = (0..variable).filter(|&anchor| shape.are_adjacent(anchor, variable));
        anchors.filter_map(count_choices_at).chain(statement.bounds.max_size).min()
    };
    (1..shape.variable_count())
        .try_fold(1u64, |product, variable| product.checked_mul(count_choices(variable)? as u64))
}
