//! Regions of the search space of a circuit.

use dhncheck_core::data::ElementId;
use dhncheck_core::number::Interval;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::circuit::{ChoiceId, Circuit, Literal, NodeId};
use crate::domain::Domain;

/// A restriction of one coordinate of a node to a range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    pub node: NodeId,
    pub coordinate: usize,
    pub range: Interval,
}

/// The assignments of a circuit that agree with some decisions.
#[derive(Clone, Debug, Default)]
pub struct Region {
    /// For each choice, whether it is made, or `None` if it is free.
    pub choices: Vec<Option<bool>>,
    pub splits: Vec<Split>,
    /// The value of each input, if the region is a single point.
    pub point: Option<Vec<f64>>,
    /// Literals that are proved false in the whole region.
    pub refuted: Vec<Literal>,
    /// How many more edits the budget allows.
    pub remaining_edits: usize,
    /// Under a limit for each value, the number of edits that have been made at each.
    edit_counts: FxHashMap<ElementId, usize>,
}

impl Region {
    /// The region of all assignments.
    pub fn new(circuit: &Circuit, domain: &Domain) -> Self {
        let region = Self { choices: vec![None; circuit.choices.len()], ..Self::default() };
        region.propagate(circuit, domain).expect("making no choice is within every budget")
    }

    /// The one assignment that makes the choices `made`, and has these `inputs`.
    pub fn from_point(circuit: &Circuit, made: &[ChoiceId], inputs: Vec<f64>) -> Self {
        let mut choices = vec![Some(false); circuit.choices.len()];
        made.iter().for_each(|&id| choices[id] = Some(true));
        Self { choices, point: Some(inputs), ..Self::default() }
    }

    pub fn list_made_choices(&self) -> Vec<ChoiceId> {
        self.choices.iter().positions(|&state| state == Some(true)).collect()
    }

    /// How many more edits may mention `value`.
    pub fn get_remaining_edits_at(&self, domain: &Domain, value: ElementId) -> usize {
        let edit_count = self.edit_counts.get(&value).copied().unwrap_or(0);
        domain.perturbation.max_edits_per_value.map_or(usize::MAX, |limit| limit.saturating_sub(edit_count))
    }

    /// Returns the subregion in which the free choice `id` is decided, or `None` if that is empty.
    pub fn decide_choice(
        &self,
        circuit: &Circuit,
        domain: &Domain,
        id: ChoiceId,
        is_made: bool,
    ) -> Option<Self> {
        let mut region = self.clone();
        region.choices[id] = Some(is_made);
        region.propagate(circuit, domain)
    }

    /// Makes the implied choices, and rules out those that can no longer be made. Returns `None` on a conflict.
    pub fn propagate(mut self, circuit: &Circuit, domain: &Domain) -> Option<Self> {
        for id in self.list_made_choices() {
            for &required in &circuit.choices[id].required {
                if self.choices[required].replace(true) == Some(false) {
                    return None;
                }
            }
        }
        let made = self.list_made_choices();
        let used_groups = made.iter().flat_map(|&id| &circuit.choices[id].exclusive_groups).collect_vec();
        let made_choices = made.iter().map(|&id| circuit.get_choice(id));
        let edit_count = made_choices.clone().filter(|choice| choice.is_edit()).count();
        self.remaining_edits = domain.perturbation.max_edits.checked_sub(edit_count)?;
        let value_limit = domain.perturbation.max_edits_per_value;
        if value_limit.is_some() {
            self.edit_counts = domain.count_occurrences(made_choices);
        }
        if !used_groups.iter().all_unique()
            || self.edit_counts.values().any(|&count| Some(count) > value_limit)
        {
            return None;
        }
        // A required choice precedes those that require it, so one pass suffices.
        for (id, (choice, rules)) in circuit.choices.iter().enumerate() {
            if self.choices[id].is_some() {
                continue;
            }
            let missing_row_count = rules.required.iter().filter(|&&row| self.choices[row].is_none()).count();
            let is_saturated = |value| self.get_remaining_edits_at(domain, value) == 0;
            if usize::from(choice.is_edit()) + missing_row_count > self.remaining_edits
                || rules.required.iter().any(|&row| self.choices[row] == Some(false))
                || rules.exclusive_groups.iter().any(|group| used_groups.contains(&group))
                || value_limit.is_some()
                    && choice.is_edit()
                    && domain.list_affected_values(choice).into_iter().any(is_saturated)
            {
                self.choices[id] = Some(false);
            }
        }
        Some(self)
    }
}
