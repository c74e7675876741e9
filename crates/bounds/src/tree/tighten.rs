//! Tightening the ranges of coordinates by backward passes.

use std::sync::Arc;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::number::{Enclosure, Interval};
use dhncheck_core::term::Activation;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Parameters, Target, Tree};
use crate::lanes::LANE_COUNT;
use crate::program::Operation;
use crate::rules::activation::list_breakpoints;

/// The last parameters of each target, for trees with the same sites.
pub type ParameterCache = FxHashMap<Target, Parameters>;

impl Tree {
    /// Tightens `targets`, which must be at one site, and then propagates intervals.
    pub fn tighten_targets(
        &mut self,
        targets: &[Target],
        cache: &mut ParameterCache,
        iteration_count: usize,
        budget: &Budget,
    ) -> Result<(), AbortReason> {
        let Some(&Target { site, .. }) = targets.first() else { return Ok(()) };
        let mut node = Arc::clone(&self.nodes[site]);
        let mut recorded_passes = Vec::new();
        for batch in targets.chunks(LANE_COUNT) {
            budget.charge(self.estimate_pass_ticks() * (iteration_count as u64 + 1))?;
            if self.is_empty() || node.is_empty {
                break;
            }
            let objectives = batch.iter().map(|target| target.to_objective()).collect_vec();
            let mut parameters =
                batch.iter().map(|target| cache.get(target).cloned().unwrap_or_default()).collect_vec();
            let bounds = self.bound_objectives(&objectives, &mut parameters, iteration_count);
            for (target, bound, parameters) in itertools::izip!(batch, bounds, &parameters) {
                recorded_passes.extend(self.describe_tightening(
                    *target,
                    parameters,
                    bound,
                    iteration_count > 0,
                ));
                assert_eq!(target.site, site, "the targets are at different sites");
                let range = if target.is_upper {
                    Interval { high: -bound, ..Interval::UNBOUNDED }
                } else {
                    Interval { low: bound, ..Interval::UNBOUNDED }
                };
                Arc::make_mut(&mut node).intersect(target.coordinate, range);
            }
            if iteration_count > 0 {
                cache.extend(batch.iter().copied().zip(parameters));
            }
        }
        self.record_tightenings(recorded_passes);
        self.nodes[site] = node;
        self.propagate(site);
        Ok(())
    }

    /// Tightens every range of a singleton site that a relaxation depends on, step by step.
    ///
    /// With `includes_messages`, it also tightens those that only the ranges of the site's messages depend on.
    pub fn tighten_site(
        &mut self,
        site: usize,
        includes_messages: bool,
        cache: &mut ParameterCache,
        iteration_count: usize,
        budget: &Budget,
    ) -> Result<(), AbortReason> {
        let program = Arc::clone(&self.nodes[site].program);
        for step in &program.steps {
            let ranges = &self.nodes[site].ranges;
            let is_useful = |&operand: &usize| match &step.operation {
                Operation::Activation(activation, _) if !matches!(**activation, Activation::Smooth(_)) => {
                    list_breakpoints(activation, ranges[operand]).next().is_some()
                        || includes_messages && !activation.apply(&ranges[operand]).is_tight()
                }
                operation => !matches!(operation, Operation::Ball(_)),
            };
            let operands = (0..step.outputs.len()).filter_map(|offset| step.get_operands(offset)).flatten();
            let targets = self.list_targets(site, operands.filter(is_useful));
            self.tighten_targets(&targets, cache, iteration_count, budget)?;
        }
        let is_affine = |message: &usize| {
            let step = program.steps.iter().find(|step| step.outputs.contains(message));
            matches!(step.map(|step| &step.operation), Some(Operation::Affine(affine)) if !affine.dense.is_empty())
        };
        let messages =
            program.messages.iter().copied().filter(|message| includes_messages && is_affine(message));
        self.tighten_targets(&self.list_targets(site, messages), cache, iteration_count, budget)
    }

    /// Both endpoints of each of `coordinates` that a pass can tighten.
    pub fn list_targets(&self, site: usize, coordinates: impl Iterator<Item = usize>) -> Vec<Target> {
        let node = &self.nodes[site];
        let can_shrink = |&coordinate: &usize| {
            let is_computed = node.program.steps.iter().any(|step| step.outputs.contains(&coordinate));
            is_computed && !node.ranges[coordinate].is_tight()
        };
        coordinates
            .unique()
            .filter(can_shrink)
            .flat_map(|coordinate| Target::list_both_endpoints(site, coordinate))
            .collect()
    }
}
