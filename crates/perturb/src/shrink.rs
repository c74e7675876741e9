//! Removes the changes that a witness does not need.

use dhncheck_core::budget::{AbortReason, Budget};
use itertools::Itertools;

use crate::edits::{Choice, Edits};
use crate::problem::{FeatureCoordinate, Problem};
use crate::replay::{ReplayOutcome, Witness};

/// Returns a witness with a subset of the changes, and whether no single one of those can be removed.
pub fn shrink_witness(problem: &Problem, witness: Witness, budget: &Budget) -> (Witness, bool) {
    let mut shrinker = Shrinker { problem, budget, witness };
    let is_minimal = shrinker.shrink_to_fixpoint().is_ok();
    (shrinker.witness, is_minimal)
}

struct Shrinker<'a> {
    problem: &'a Problem,
    budget: &'a Budget,
    witness: Witness,
}

impl Shrinker<'_> {
    fn shrink_to_fixpoint(&mut self) -> Result<(), AbortReason> {
        while self.remove_choices()? | self.restore_features()? {}
        Ok(())
    }

    /// Replaces the witness if `edits` are one too, and returns whether they are.
    fn try_edits(&mut self, edits: Edits) -> Result<bool, AbortReason> {
        self.budget.check()?;
        match Witness::replay(self.problem, self.witness.target(), edits, self.budget) {
            Ok(ReplayOutcome::Accepted(smaller)) => self.witness = smaller,
            Ok(_) | Err(AbortReason::InsufficientPrecision) => return Ok(false),
            Err(reason) => return Err(reason),
        }
        Ok(true)
    }

    fn remove_choices(&mut self) -> Result<bool, AbortReason> {
        let mut has_shrunk = false;
        for removed in self.witness.edits().choices.clone() {
            let mut edits = self.witness.edits().clone();
            edits.choices.retain(|choice| *choice != removed);
            if let Choice::InsertRow(row) = removed {
                edits
                    .choices
                    .retain(|choice| choice.get_added_fact().is_none_or(|fact| !fact.values.contains(&row)));
                edits.feature_rows.retain(|&(_, value), _| value != row);
            }
            has_shrunk |=
                edits.choices.len() < self.witness.edits().choices.len() && self.try_edits(edits)?;
        }
        Ok(has_shrunk)
    }

    /// Restores the original numbers, in chunks of halving size. The features of inserted rows are not changes.
    fn restore_features(&mut self) -> Result<bool, AbortReason> {
        let mut has_shrunk = false;
        let mut chunk_size = self.list_changed_coordinates().len();
        while chunk_size > 0 {
            for chunk in self.list_changed_coordinates().chunks(chunk_size) {
                has_shrunk |= self.try_edits(self.restore_coordinates(chunk))?;
            }
            chunk_size /= 2;
        }
        Ok(has_shrunk)
    }

    fn list_changed_coordinates(&self) -> Vec<FeatureCoordinate> {
        let domain = &self.problem.domain;
        let rows =
            self.witness.edits().feature_rows.iter().filter(|((_, value), _)| !domain.is_new_row(*value));
        rows.flat_map(|(&(feature, value), row)| {
            let pairs = row.iter().zip(domain.get_original_row(feature, value));
            pairs
                .positions(|(number, original)| *number != original)
                .map(move |index| (feature, index, value))
        })
        .collect()
    }

    fn restore_coordinates(&self, coordinates: &[FeatureCoordinate]) -> Edits {
        let mut edits = self.witness.edits().clone();
        for &(feature, index, value) in coordinates {
            let original_row = self.problem.domain.get_original_row(feature, value);
            let row = &mut edits.feature_rows[&(feature, value)];
            row[index] = original_row[index].clone();
            if *row == original_row {
                edits.feature_rows.swap_remove(&(feature, value));
            }
        }
        edits
    }
}
