//! Runs the `perturbation` engine on the values of a robustness check, in exact arithmetic and for float32.

use std::time::{Duration, Instant};

use dhncheck_core::query::{Classifier, Question};
use dhncheck_float32::{self as float32, RootGroup, ScopeRounding};
use dhncheck_perturb::{DataScope, Perturbation, RootGoal, RootOutcome, Witness, decide_roots};
use dhncheck_solve::{
    Example, Options, UnknownReason, Verdict, create_perturbation_problem, create_search_limits,
    extract_shrunk_witness,
};
use itertools::Itertools;

use super::results::ValueRobustness;
use crate::budget::Budget;
use crate::term::{Formula, TermGraph};
use crate::workspace::Workspace;

/// Under float32, the share of the time for proofs. The rest is for witnesses in exact arithmetic.
const PROOF_TIME_SHARE: f64 = 0.85;
/// The largest share of the time for proofs that goes to bounding the errors of single values.
const ANALYSIS_TIME_SHARE: f64 = 0.4;
const EXAMPLE_TIMEOUT: Duration = Duration::from_secs(1);

/// The result for one value and one budget.
pub enum Outcome {
    Holds,
    Fails(Witness),
    Unknown(UnknownReason),
}

pub struct ValueProgress {
    target: RootGoal,
    /// The outcome for the full budget, with the witness of the smallest budget that has one.
    outcome: Outcome,
    /// The number of smaller budgets, from the lowest on, that are proved safe.
    safe_budget_count: usize,
}

impl ValueProgress {
    pub fn new(target: RootGoal, outcome: Outcome) -> Self {
        Self { target, outcome, safe_budget_count: 0 }
    }

    /// The radius is computed if the `full` perturbation is given.
    pub fn finish(self, full: Option<&Perturbation>) -> ValueRobustness {
        let radius = full.and_then(|full| match (&self.outcome, full.has_edits()) {
            (Outcome::Holds, has_edits) => Some(if has_edits { full.max_edits } else { 0 }),
            (_, has_edits) => self.safe_budget_count.checked_sub(1).filter(|_| has_edits),
        });
        let verdict = match self.outcome {
            Outcome::Holds => Verdict::Holds,
            Outcome::Fails(_) => Verdict::Fails,
            Outcome::Unknown(reason) => Verdict::Unknown(reason),
        };
        ValueRobustness { value: self.target.root, accepts: self.target.goal_index == 0, verdict, radius }
    }
}

pub struct RobustnessChecker<'a> {
    graph: &'a TermGraph,
    classifier: &'a Classifier,
    pub assumptions: Vec<Formula>,
    scope: &'a DataScope,
    options: &'a Options,
    started: Instant,
    /// If a proof must cover float32: the rounding errors, or why they have no bound.
    pub rounding: Option<Result<ScopeRounding, String>>,
}

impl<'a> RobustnessChecker<'a> {
    pub fn new(
        workspace: &'a Workspace,
        classifier: &'a Classifier,
        scope: &'a DataScope,
        options: &'a Options,
        started: Instant,
    ) -> Self {
        let loader = &workspace.loader;
        let rounding = float32::is_required(loader, Question::Empty(classifier), options)
            .then(|| ScopeRounding::new(loader, classifier, &options.with_remaining_timeout(started)));
        let assumptions = loader.assumptions.iter().map(|assumption| assumption.formula).collect();
        Self { graph: &loader.graph, classifier, assumptions, scope, options, started, rounding }
    }

    fn get_exact_goals(&self) -> [Formula; 2] {
        [!self.classifier.accept, self.classifier.accept]
    }

    /// Decides `targets` under `perturbation`, in `time_share` of the remaining time.
    pub fn decide_targets(
        &self,
        perturbation: &Perturbation,
        targets: &[RootGoal],
        time_share: f64,
        on_decided: &(dyn Fn() + Sync),
    ) -> Vec<Outcome> {
        let started = Instant::now();
        let options = self.options.with_remaining_timeout(self.started).with_timeout_share(time_share);
        let scope = DataScope { perturbation: perturbation.clone(), ..self.scope.clone() };
        let exact_goals = (self.graph, self.get_exact_goals());
        let Some(Ok(rounding)) = &self.rounding else {
            let obstacle = self.rounding.as_ref().and_then(|rounding| rounding.as_ref().err());
            let outcomes = self.search_targets(exact_goals, &scope, targets, &options, on_decided);
            return outcomes
                .into_iter()
                .map(|outcome| convert_exact_outcome(outcome, obstacle.cloned()))
                .collect();
        };
        let proof_options = options.with_timeout_share(PROOF_TIME_SHARE);
        let obstacles = self.prove_for_float32(rounding, &scope, targets, &proof_options, on_decided);
        let unproved = obstacles.iter().positions(Option::is_some).map(|index| targets[index]).collect_vec();
        let exact_options = options.with_remaining_timeout(started);
        let mut exact_outcomes =
            self.search_targets(exact_goals, &scope, &unproved, &exact_options, &|| {}).into_iter();
        let combine_outcomes = |obstacle: Option<String>| match obstacle {
            None => Outcome::Holds,
            Some(_) => convert_exact_outcome(
                exact_outcomes.next().expect("each unproved value has an outcome"),
                obstacle,
            ),
        };
        obstacles.into_iter().map(combine_outcomes).collect()
    }

    fn search_targets(
        &self,
        (graph, goals): (&TermGraph, [Formula; 2]),
        scope: &DataScope,
        targets: &[RootGoal],
        options: &Options,
        on_decided: &(dyn Fn() + Sync),
    ) -> Vec<RootOutcome> {
        let problem = create_perturbation_problem(graph, &goals, &self.assumptions, scope, options);
        decide_roots(&problem, targets, &create_search_limits(options), on_decided)
    }

    /// For each of `targets`, `None` if its verdict is proved to stay under every rounding, and otherwise why it is not.
    ///
    /// The batched bounds are tried with one error for all values. The rest are searched with the errors for their own
    /// receptive fields, which are far smaller if the data has outliers.
    fn prove_for_float32(
        &self,
        rounding: &ScopeRounding,
        scope: &DataScope,
        targets: &[RootGoal],
        options: &Options,
        on_decided: &(dyn Fn() + Sync),
    ) -> Vec<Option<String>> {
        let started = Instant::now();
        let verdicts = rounding.weaken_verdicts();
        let batch_options = Options { max_ticks: Some(0), ..options.clone() };
        let batch_outcomes = self.search_targets(
            (&verdicts.graph, verdicts.formulas),
            scope,
            targets,
            &batch_options,
            on_decided,
        );
        let mut obstacles = batch_outcomes.iter().map(describe_obstacle).collect_vec();

        let open_indices = obstacles.iter().positions(Option::is_some).collect_vec();
        let open_roots = open_indices.iter().map(|&index| targets[index].root).collect_vec();
        let allocate_time = |share| options.with_remaining_timeout(started).with_timeout_share(share);
        let mut groups = rounding.group_roots(scope, &open_roots, &allocate_time(ANALYSIS_TIME_SHARE));
        // Time that a group does not need passes to the larger ones.
        groups.sort_by_key(|group| group.indices.len());
        let mut weights = groups.iter().rev().map(|group| (group.indices.len() as f64).sqrt()).collect_vec();
        for RootGroup { indices, verdicts } in groups {
            let indices = indices.into_iter().map(|index| open_indices[index]).collect_vec();
            let group_targets = indices.iter().map(|&index| targets[index]).collect_vec();
            let total_weight: f64 = weights.iter().sum();
            let group_options = allocate_time(weights.pop().expect("each group has a weight") / total_weight);
            let goals = (&verdicts.graph, verdicts.formulas);
            let outcomes = self.search_targets(goals, scope, &group_targets, &group_options, on_decided);
            for (index, outcome) in indices.into_iter().zip(outcomes) {
                obstacles[index] = describe_obstacle(&outcome);
            }
        }
        obstacles
    }

    /// Updates `values`, and returns each budget, the full one last, with the number of values that are proved for it.
    pub fn decide_smaller_budgets(
        &self,
        budgets: &[(f64, Perturbation)],
        values: &mut [ValueProgress],
    ) -> Vec<(f64, usize)> {
        let holding_count = values.iter().filter(|value| matches!(value.outcome, Outcome::Holds)).count();
        let mut open_values =
            values.iter_mut().filter(|value| !matches!(value.outcome, Outcome::Holds)).collect_vec();
        let mut curve = Vec::new();
        for (index, (budget, perturbation)) in budgets.iter().enumerate() {
            let has_edits = self.scope.perturbation.has_edits();
            open_values.retain(|value| {
                !matches!(&value.outcome, Outcome::Fails(witness) if has_edits && witness.count_edits() <= perturbation.max_edits)
            });
            let targets = open_values.iter().map(|value| value.target).collect_vec();
            let time_share = if index + 1 < budgets.len() { 0.5 } else { 1.0 };
            for (value, outcome) in
                open_values.iter_mut().zip(self.decide_targets(perturbation, &targets, time_share, &|| {}))
            {
                match outcome {
                    Outcome::Holds => value.safe_budget_count = index + 1,
                    Outcome::Fails(witness) => value.outcome = Outcome::Fails(witness),
                    Outcome::Unknown(_) => {}
                }
            }
            open_values.retain(|value| value.safe_budget_count == index + 1);
            curve.push((*budget, holding_count + open_values.len()));
        }
        let full = &self.scope.perturbation;
        curve.push((if full.has_edits() { full.max_edits as f64 } else { 1.0 }, holding_count));
        curve
    }

    pub fn build_example(&self, values: &[ValueProgress], options: &Options) -> Option<Example> {
        let witnesses = values.iter().filter_map(|value| {
            if let Outcome::Fails(witness) = &value.outcome { Some(witness) } else { None }
        });
        let witness = witnesses.min_by_key(|witness| witness.count_edits())?.clone();
        let problem = create_perturbation_problem(
            self.graph,
            &self.get_exact_goals(),
            &self.assumptions,
            self.scope,
            options,
        );
        let options = options.for_optional_search(EXAMPLE_TIMEOUT);
        let named =
            extract_shrunk_witness(self.graph, (&problem, self.scope), witness, &[self.classifier], &options);
        let budget = Budget::from_deadline(Instant::now() + EXAMPLE_TIMEOUT);
        Example::from_named_witness(self.graph, named, &[self.classifier], &budget).ok()
    }
}

/// Why the `outcome` of a goal that is weakened for float32 is no proof, or `None` if it is one.
fn describe_obstacle(outcome: &RootOutcome) -> Option<String> {
    match outcome {
        RootOutcome::Refuted => None,
        RootOutcome::Satisfied(_) => {
            Some("float32 may round the wrong way at a comparison near a tie".into())
        }
        RootOutcome::Unknown(reason) => Some(format!("no proof was found for the float32 error: {reason}")),
    }
}

/// With a float32 `obstacle`, a proof in exact arithmetic does not suffice.
fn convert_exact_outcome(outcome: RootOutcome, obstacle: Option<String>) -> Outcome {
    match (outcome, obstacle) {
        (RootOutcome::Satisfied(witness), _) => Outcome::Fails(witness),
        (RootOutcome::Refuted, None) => Outcome::Holds,
        (RootOutcome::Refuted, Some(obstacle)) => {
            Outcome::Unknown(UnknownReason::Float32 { obstacle, exact_reason: None })
        }
        (RootOutcome::Unknown(reason), _) => {
            Outcome::Unknown(UnknownReason::from_perturbation_aborts([reason]).expect("there is a reason"))
        }
    }
}
