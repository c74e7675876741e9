//! Enumerates the matches of a pattern by backtracking, one variable at a time.

use std::ops::ControlFlow;

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::{Database, ElementId, Tuple};
use dhncheck_core::number::Number;
use dhncheck_core::term::{Atom, AtomPredicate, Pattern};
use smallvec::SmallVec;

use super::Evaluator;

/// Whether to continue with the next match.
pub(super) type VisitResult = Result<ControlFlow<()>, AbortReason>;

impl<N: Number> Evaluator<'_, N> {
    /// Calls `visit` on each match of `pattern` rooted at `root`, until it returns `Break`.
    pub(super) fn visit_matches(
        &mut self,
        pattern: &Pattern,
        root: ElementId,
        visit: &mut impl FnMut(&mut Self, &[ElementId]) -> VisitResult,
    ) -> VisitResult {
        if !self.evaluate_formula(pattern.guards[0], root)? {
            return Ok(ControlFlow::Continue(()));
        }
        self.extend_match(pattern, &mut SmallVec::from([root]), visit)
    }

    /// The first `max_count` matches of `pattern` rooted at `root`.
    pub fn collect_matches(
        &mut self,
        pattern: &Pattern,
        root: ElementId,
        max_count: usize,
    ) -> Result<Vec<Tuple>, AbortReason> {
        let mut tuples = Vec::new();
        let _: ControlFlow<()> = self.visit_matches(pattern, root, &mut |_, values| {
            tuples.push(values.into());
            Ok(if tuples.len() < max_count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(tuples)
    }

    fn extend_match(
        &mut self,
        pattern: &Pattern,
        values: &mut SmallVec<ElementId, 8>,
        visit: &mut impl FnMut(&mut Self, &[ElementId]) -> VisitResult,
    ) -> VisitResult {
        let variable = values.len();
        if variable == pattern.variable_count() {
            return visit(self, values);
        }
        let (source, candidates) = find_candidates(self.database, pattern, values);
        let mut outcome = Ok(ControlFlow::Continue(()));
        for element in candidates {
            self.budget.tick()?;
            values.truncate(variable);
            values.push(element);
            let mut unchecked = pattern
                .iter_atoms_ending_at(variable)
                .filter(|&atom| source.is_none_or(|source_atom| !std::ptr::eq(atom, source_atom)));
            if !unchecked.all(|atom| is_atom_satisfied(self.database, atom, values)) {
                continue;
            }
            let flow = match self.evaluate_formula(pattern.guards[variable], element) {
                Ok(true) => self.extend_match(pattern, values, visit),
                other => other.map(|_| ControlFlow::Continue(())),
            };
            match flow {
                Ok(ControlFlow::Continue(())) => {}
                // A guard that is undecided at this precision is irrelevant if a later match ends the search.
                Err(AbortReason::InsufficientPrecision) => outcome = flow,
                _ => return flow,
            }
        }
        outcome
    }
}

/// Whether `atom` is true in `database` when its variables are assigned `values`.
#[inline]
pub fn is_atom_satisfied(database: &Database, atom: &Atom, values: &[ElementId]) -> bool {
    let is_fact = |relation| match atom.variables[..] {
        [a, b] => database.contains(relation, &[values[a], values[b]]),
        _ => database.contains(relation, &atom.variables.iter().map(|&v| values[v]).collect::<Tuple>()),
    };
    match atom.predicate {
        AtomPredicate::Fact(relation) => is_fact(relation),
        AtomPredicate::NegatedFact(relation) => !is_fact(relation),
        AtomPredicate::NotEqual => values[atom.variables[0]] != values[atom.variables[1]],
        AtomPredicate::Equal => values[atom.variables[0]] == values[atom.variables[1]],
    }
}

/// The distinct candidate elements for the next variable, `values.len()`, taken from the shortest index list that
/// constrains it. Also returns that list's atom if every candidate is guaranteed to satisfy it.
#[inline]
pub fn find_candidates<'p, 'd>(
    database: &'d Database,
    pattern: &'p Pattern,
    values: &[ElementId],
) -> (Option<&'p Atom>, impl Iterator<Item = ElementId> + use<'d>) {
    use itertools::Either::{Left, Right};
    let mut shortest: Option<(&Atom, usize, &[ElementId])> = None;
    for atom in &pattern.atoms {
        let AtomPredicate::Fact(relation) = atom.predicate else { continue };
        let Some(target_column) = atom.variables.iter().position(|&variable| variable == values.len()) else {
            continue;
        };
        for (column, &variable) in atom.variables.iter().enumerate().filter(|&(_, &v)| v < values.len()) {
            let cells = database.get_matching_cells(relation, column, values[variable]);
            if shortest.is_none_or(|(.., best)| cells.len() < best.len()) {
                shortest = Some((atom, target_column, cells));
            }
        }
    }
    let Some((atom, target_column, cells)) = shortest else { return (None, Left(database.values())) };
    let column = cells.chunks_exact(atom.variables.len()).map(move |row| row[target_column]);
    if atom.variables.len() == 2 {
        return (Some(atom), Right(Left(column)));
    }
    let mut distinct: Vec<ElementId> = column.collect();
    distinct.sort_unstable();
    distinct.dedup();
    (None, Right(Right(distinct.into_iter())))
}
