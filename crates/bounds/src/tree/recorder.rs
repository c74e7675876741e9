//! Appends the passes, splits and cuts of a tree to its [`Recording`], if it has one.

use std::sync::Arc;

use dhncheck_core::term::{Activation, AggregateOp};

use super::recording::{CutRecording, ParameterRole, RecordedParameter, RecordedStep, Recording, Split};
use super::schedule::Schedule;
use super::{Objective, Parameters, Target, Tree};
use crate::program::{Operation, Step};

impl Tree {
    /// Starts a new recording, and returns it.
    pub fn start_recording(&mut self) -> Recording {
        self.recording.insert(Recording::default()).clone()
    }

    /// Continues the recording in one branch of `split`.
    pub fn record_branch(&mut self, split: Split, is_upper: bool) {
        let Some(parent) = self.recording.take() else { return };
        let mut steps = parent.lock_steps();
        if !matches!(steps.last(), Some(RecordedStep::Split { .. })) {
            steps.push(RecordedStep::Split { split, branches: Default::default() });
        }
        if let Some(RecordedStep::Split { branches, .. }) = steps.last() {
            self.recording = Some(branches[usize::from(is_upper)].clone());
        }
    }

    /// Records that [`Self::solve_dual`] gave `lower_bound` and `parameters` for `objective`.
    pub fn record_bound(
        &self,
        objective: &Objective,
        parameters: &Parameters,
        lower_bound: f64,
        cutoff: f64,
    ) {
        let Some(recording) = &self.recording else { return };
        let parameters = self.list_parameters(objective, parameters, true);
        recording.lock_steps().push(RecordedStep::Bound {
            objective: objective.clone(),
            parameters,
            lower_bound,
            cutoff,
        });
    }

    /// Starts to record the search on `subtree`, whose last constraint is the negation of a cut.
    pub fn start_cut_recording(&self, subtree: &mut Self) -> Option<CutRecording> {
        self.recording.as_ref()?;
        let negation = Arc::clone(&subtree.constraints.last()?.1);
        Some(CutRecording {
            outer_sites: subtree.sites.iter().map(|site| site.class).collect(),
            negation,
            recording: subtree.start_recording(),
        })
    }

    /// Records that `search` justifies the last constraint.
    pub fn record_cut(&self, search: Option<CutRecording>) {
        if let (Some(recording), Some(search), Some((site, cut))) =
            (&self.recording, search, self.constraints.last())
        {
            recording.lock_steps().push(RecordedStep::Cut { site: *site, cut: Arc::clone(cut), search });
        }
    }

    /// The record of a pass that gave `bound` for `target`, if the tree is recorded and the bound is an improvement.
    pub(super) fn describe_tightening(
        &self,
        target: Target,
        parameters: &Parameters,
        bound: f64,
        uses_constraints: bool,
    ) -> Option<(Target, Vec<RecordedParameter>)> {
        let range = self.nodes[target.site].ranges[target.coordinate];
        let is_improvement = bound > if target.is_upper { -range.high } else { range.low };
        (self.recording.is_some() && is_improvement)
            .then(|| (target, self.list_parameters(&target.to_objective(), parameters, uses_constraints)))
    }

    pub(super) fn record_tightenings(&self, passes: Vec<(Target, Vec<RecordedParameter>)>) {
        if let Some(recording) = self.recording.as_ref().filter(|_| !passes.is_empty()) {
            recording.lock_steps().push(RecordedStep::Tighten(passes));
        }
    }

    fn list_parameters(
        &self,
        objective: &Objective,
        parameters: &Parameters,
        uses_constraints: bool,
    ) -> Vec<RecordedParameter> {
        let schedule = Schedule::new(self, std::slice::from_ref(objective), uses_constraints);
        let batch = self.gather_parameters(&schedule, std::slice::from_ref(parameters));
        let values: Vec<f32> = batch.iter().map(|lanes| lanes.0[0]).collect();
        let mut recorded = Vec::new();
        for (site, site_schedule) in
            schedule.sites.iter().enumerate().filter(|(_, schedule)| schedule.is_active)
        {
            let program = &self.nodes[site].program;
            for &step in &site_schedule.steps {
                self.add_slopes(
                    site,
                    &program.steps[step],
                    &values[self.sites[site].first_parameter..],
                    &mut recorded,
                );
            }
            for &group in &site_schedule.open_groups {
                let (neighbours, outputs) =
                    (&self.sites[site].neighbours[group], &program.groups[group].outputs);
                let requirement_count =
                    if neighbours.operator == AggregateOp::Max { neighbours.required.len() } else { 0 };
                let shares = itertools::iproduct!(0..requirement_count, outputs)
                    .zip(&values[self.sites[site].group_parameters[group]..]);
                for ((requirement, &coordinate), &value) in shares.filter(|(_, share)| **share != 1.0) {
                    recorded.push(RecordedParameter {
                        site,
                        coordinate,
                        role: ParameterRole::Share(requirement),
                        value,
                    });
                }
            }
            for &index in &site_schedule.constraints {
                let (constraint, value) = (&self.constraints[index].1, values[self.slope_count + index]);
                if value > 0.0 {
                    let role = ParameterRole::Multiplier(Arc::clone(constraint));
                    recorded.push(RecordedParameter { site, coordinate: constraint.terms[0].0, role, value });
                }
            }
        }
        recorded
    }

    /// Adds the slopes of `step` to `recorded`. `alphas` starts at the first parameter of `site`.
    fn add_slopes(&self, site: usize, step: &Step, alphas: &[f32], recorded: &mut Vec<RecordedParameter>) {
        let (operand_count, is_leaky) = match &step.operation {
            Operation::Affine(_) | Operation::Ball(_) => return,
            Operation::Activation(activation, _) => (1, matches!(**activation, Activation::Leaky(_))),
            Operation::Positive(_) => (1, false),
            Operation::Product(..) => (2, false),
        };
        for (index, coordinate) in (step.first_relaxation..).zip(step.outputs.clone()) {
            let (relaxation, alpha) = (&self.nodes[site].relaxations[index], alphas[index]);
            if is_leaky && alpha == relaxation.default_alpha {
                continue;
            }
            for (is_upper, [first, second]) in [(false, relaxation.lower), (true, relaxation.upper)] {
                for operand in (0..operand_count).filter(|_| first != second) {
                    let slope = first.slopes[operand]
                        + f64::from(alpha) * (second.slopes[operand] - first.slopes[operand]);
                    let role = ParameterRole::Slope { is_upper, operand };
                    recorded.push(RecordedParameter { site, coordinate, role, value: slope as f32 });
                }
            }
        }
    }
}
