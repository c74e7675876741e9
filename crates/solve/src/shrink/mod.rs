//! Shrinks a witness until no value or fact can be removed, and its feature values have few digits.

mod circuit;
mod items;
mod prune;
mod rounding;
mod typical;

use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::data::{ElementId, Facts, Feature};
use dhncheck_core::number::FeatureValue;
use dhncheck_core::term::ConstructFlags;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use self::items::ItemKind;
use self::typical::find_typical_rows;
use super::problem::Problem;
use super::witness::Witness;

/// A witness without comparisons that has more values than this rarely shrinks to a readable size, so it gets a small
/// share of the budget.
const MAX_READABLE_SIZE: usize = 1_000;
/// A witness above `MAX_READABLE_SIZE` with more facts than this is not shrunk.
const MAX_SHRINKABLE_FACT_COUNT: usize = 50_000;
/// Up to this number of values plus facts, one replay per removal is faster than building a circuit.
const MAX_REPLAY_ONLY_SIZE: usize = 6;
/// A chunk length is abandoned after this many consecutive failed removals.
const MAX_CONSECUTIVE_FAILURES: usize = 32;
/// Up to this number of values, merging each pair is also tried.
const MAX_MERGE_SIZE: usize = 24;

/// Returns the smallest witness found, and whether it is minimal, which is false if shrinking was aborted.
pub(super) fn shrink_witness(problem: &Problem, witness: Witness, budget: &Budget) -> (Witness, bool) {
    let keep_float32 = witness.replay_in_float32(problem, budget) == Some(true);
    let mut shrinker =
        Shrinker { problem, budget, best: witness, keep_float32, typical_rows: find_typical_rows(problem) };
    let finished = shrinker.run().is_ok();
    (shrinker.best, finished)
}

struct Shrinker<'a> {
    problem: &'a Problem,
    budget: &'a Budget,
    best: Witness,
    /// Whether `f32` inference agrees on the initial witness. If so, it must agree on each smaller one too.
    keep_float32: bool,
    typical_rows: FxHashMap<Feature, Vec<FeatureValue>>,
}

impl Shrinker<'_> {
    fn run(&mut self) -> Result<(), AbortReason> {
        self.run_to_fixpoint()?;
        if self.approach_typical_values()? { self.run_to_fixpoint() } else { Ok(()) }
    }

    /// One removal can enable another, so the passes repeat until none succeeds.
    fn run_to_fixpoint(&mut self) -> Result<(), AbortReason> {
        loop {
            if !self.prune_with_circuit()? {
                while self.remove_items(ItemKind::Values)? | self.remove_items(ItemKind::Facts)? {}
            }
            if !self.merge_values()? && !self.round_features()? {
                return Ok(());
            }
        }
    }

    /// Removes all removable values and facts in one step, with a circuit. Returns false if that is not applicable or
    /// its result is rejected.
    fn prune_with_circuit(&mut self) -> Result<bool, AbortReason> {
        let facts = self.best.facts();
        if facts.size + facts.list.len() <= MAX_REPLAY_ONLY_SIZE {
            return Ok(false);
        }
        let is_oversized =
            facts.size > MAX_READABLE_SIZE && !self.problem.uses_constructs(ConstructFlags::COMPARISON);
        if is_oversized {
            check_size("facts in the witness", facts.list.len(), MAX_SHRINKABLE_FACT_COUNT)?;
        }
        let budget = self.budget.with_fraction(if is_oversized { 0.1 } else { 0.8 });
        let Some((pruned, status)) = prune::prune_facts(self.problem, facts, &budget)? else {
            return Ok(false);
        };
        let is_same = pruned.size == facts.size && pruned.list.len() == facts.list.len();
        let is_adopted = is_same || self.try_candidate((pruned, 0))?;
        status.map(|()| is_adopted)
    }

    fn try_candidate(&mut self, (facts, changed_value): (Facts, ElementId)) -> Result<bool, AbortReason> {
        self.budget.check()?;
        let smaller = Witness::replay_from(self.problem, facts, changed_value, self.budget)?;
        let smaller = smaller.filter(|smaller| {
            !self.keep_float32 || smaller.replay_in_float32(self.problem, self.budget) == Some(true)
        });
        let Some(smaller) = smaller else { return Ok(false) };
        self.best = smaller;
        Ok(true)
    }

    /// Delta debugging: tries to remove long chunks of `items`, then shorter ones while removals succeed.
    fn remove_chunks(&mut self, items: ItemKind) -> Result<(), AbortReason> {
        let initial_count = items.index_range(self.best.facts()).len();
        let mut length = initial_count / 2;
        while length > 1 {
            let mut should_continue = length > initial_count / 16;
            let mut failure_count = 0;
            for start in items.index_range(self.best.facts()).step_by(length).rev() {
                let is_removed = self.try_candidate(
                    items.remove_where(self.best.facts(), |item| (start..start + length).contains(&item)),
                )?;
                should_continue |= is_removed;
                failure_count = if is_removed { 0 } else { failure_count + 1 };
                if failure_count > MAX_CONSECUTIVE_FAILURES {
                    break;
                }
            }
            length = if should_continue { length / 3 } else { 0 };
        }
        Ok(())
    }

    /// Removes as many items with `key` as an exponential search followed by a binary search finds.
    fn remove_equivalent_items(
        &mut self,
        items: ItemKind,
        keys: &mut Vec<usize>,
        key: usize,
    ) -> Result<(), AbortReason> {
        let mut remove_last = |count: usize| {
            let Some(first) = keys.iter().positions(|&other| other == key).nth_back(count - 1) else {
                return Ok(false);
            };
            let is_removed = self.try_candidate(
                items.remove_where(self.best.facts(), |item| item >= first && keys[item] == key),
            )?;
            if is_removed {
                keys.extract_if(first.., |other| *other == key).for_each(drop);
            }
            Ok(is_removed)
        };
        let mut count = 1;
        while remove_last(count)? {
            count *= 2;
        }
        (0..count.ilog2()).rev().try_for_each(|power| remove_last(1 << power).map(drop))
    }

    /// Tries to remove chunks (unless most items are equivalent), then groups of equivalent items, then single items.
    /// Returns whether any item was removed.
    fn remove_items(&mut self, items: ItemKind) -> Result<bool, AbortReason> {
        let initial_count = items.index_range(self.best.facts()).len();
        let mut keys = items.compute_orbit_keys(self.best.facts());
        if keys.iter().max().is_some_and(|&last| last > initial_count / MAX_CONSECUTIVE_FAILURES) {
            self.remove_chunks(items)?;
            keys = items.compute_orbit_keys(self.best.facts());
        }
        let mut required_keys = FxHashSet::default();
        for (key, _) in
            keys.iter().copied().counts().into_iter().filter(|&(_, member_count)| member_count > 1).sorted()
        {
            if self.try_candidate(items.remove_where(self.best.facts(), |item| keys[item] == key))? {
                keys.retain(|&other| other != key);
            } else {
                self.remove_equivalent_items(items, &mut keys, key)?;
            }
        }
        // Iterating backwards keeps the remaining indices valid. A pass that removes anything is repeated, so a stale
        // key can skip an item only until the next pass.
        for item in items.index_range(self.best.facts()).rev() {
            if !required_keys.contains(&keys[item])
                && !self.try_candidate(items.remove_where(self.best.facts(), |other| other == item))?
            {
                required_keys.insert(keys[item]);
            }
        }
        Ok(items.index_range(self.best.facts()).len() < initial_count)
    }

    /// Merges two values if the result is still a witness. Adjacent values are skipped, since self-loops are hard to
    /// read.
    fn merge_values(&mut self) -> Result<bool, AbortReason> {
        let facts = self.best.facts().clone();
        let size = if facts.size <= MAX_MERGE_SIZE { facts.size as ElementId } else { 0 };
        for [removed, survivor] in (0..size).rev().array_combinations() {
            let adjacent = facts
                .list
                .iter()
                .any(|fact| fact.values.contains(&removed) && fact.values.contains(&survivor));
            let image = |value| {
                Some(if value == removed { survivor } else { value - ElementId::from(value > removed) })
            };
            if !adjacent && self.try_candidate((facts.map_values(facts.size - 1, image), survivor))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
