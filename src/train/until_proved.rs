//! Training until every check holds: chooses between certified and counterexample-guided training, and runs the checks.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dhncheck_solve::{Answer, Options, Verdict};
use itertools::Itertools;

use super::Trainer;
use super::batch::TrainingExample;
use super::certified::StepReport;
use super::fit::FitResult;
use super::loaded_check::{LoadedCheck, find_attack_margin};
use super::minibatch::Minibatches;
use super::progress::{MarginReport, Progress, Round};
use super::property_bounds::PropertyBounds;
use super::property_penalty::PropertyPenalty;
use super::repair_result::{Method, RepairLimits, RepairResult, StopReason};
use crate::check::{Check, Kind};
use crate::data::DatabaseGenerator;
use crate::error::Result;
use crate::stack::run_with_large_stack;

/// The fractions of the timeout at which each phase ends. The rest is reserved for the last checks.
const BASELINE_END: f64 = 0.2;
const BASELINE_CHECK_END: f64 = 0.3;
const FIRST_ROUNDS_END: f64 = 0.4;
const TRAINING_END: f64 = 0.85;
/// On a small input space, certified training starts after this many rounds of counterexamples.
const FIRST_ROUND_COUNT: usize = 30;
/// Each check gets at least this timeout, so that a false property is refuted also at the deadline.
const MIN_CHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// The number of progress reports in `epochs` steps of certified training.
const REPORT_COUNT: usize = 10;
/// The number of random databases that stand in for the data when stored weights are repaired without any.
const DISTILLATION_DATABASE_COUNT: usize = 300;
/// The required margin is this multiple of a float32 error bound that a proof did not cover.
const FLOAT32_MARGIN_FACTOR: f64 = 2.0;

impl Trainer {
    /// Trains until all `checks` hold or one of the `limits` is reached. The checks refer to the model by the path
    /// `output`, or by the architecture's path if none of them reads `output`.
    ///
    /// If the checks have bounds and the model has features or many inputs, it trains on those bounds. Otherwise it trains
    /// on counterexamples, which also suits exact equivalence, and turns to the bounds if that does not converge.
    pub fn train_until_proved(
        &mut self,
        checks: &[Check],
        output: &Path,
        limits: RepairLimits,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<RepairResult> {
        let model_path = self.resolve_model_path(checks, output)?;
        let bounds = PropertyBounds::for_boundable_checks(&self.model, &model_path, checks)?;
        let has_bounds = !bounds.checks.is_empty() && limits.max_rounds > 0;
        let mut run = Run {
            initial_weights: self.model.weights.clone(),
            trainer: self,
            checks,
            model_path,
            limits,
            on_progress,
            started: Instant::now(),
            round_count: 0,
            method: Method::Unconstrained,
            fit: None,
            examples: Vec::new(),
            has_failed: vec![false; checks.len()],
        };
        let mut penalty = PropertyPenalty::new(bounds, checks);
        let prefers_bounds = has_bounds && run.has_large_input_space(&penalty)?;
        run.train_unconstrained(prefers_bounds)?;
        let unconstrained_metrics = run.trainer.compute_metrics();
        let (stop_reason, last_round) = if has_bounds {
            run.train_with_both_methods(&mut penalty, prefers_bounds)?
        } else {
            run.run_last_rounds(None)?
        };
        Ok(RepairResult { stop_reason, last_round, method: run.method, fit: run.fit, unconstrained_metrics })
    }
}

/// The state of one call of [`Trainer::train_until_proved`].
struct Run<'a> {
    trainer: &'a mut Trainer,
    checks: &'a [Check],
    model_path: PathBuf,
    limits: RepairLimits,
    on_progress: &'a mut dyn FnMut(Progress),
    started: Instant,
    initial_weights: Vec<Vec<f32>>,
    round_count: usize,
    method: Method,
    fit: Option<FitResult>,
    /// The labelled counterexamples so far.
    examples: Vec<TrainingExample>,
    /// For each check, whether it has had a counterexample.
    has_failed: Vec<bool>,
}

impl Run<'_> {
    fn compute_deadline(&self, timeout_fraction: f64) -> Instant {
        self.started + self.limits.timeout.mul_f64(timeout_fraction)
    }

    fn is_expired(&self, deadline: Instant) -> bool {
        self.trainer.settings.cancellation.check_deadline(deadline).is_err()
    }

    fn has_large_input_space(&self, penalty: &PropertyPenalty) -> Result<bool> {
        for bounds in &penalty.bounds.checks {
            let loaded_check =
                LoadedCheck::new(&self.checks[bounds.check_index], &self.trainer.model, &self.model_path)?;
            let goal = run_with_large_stack(|| loaded_check.build_trainable_goal())?;
            if goal.is_some_and(|goal| goal.has_large_input_space()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Trains on the labels alone. With `uses_minibatches`, it has the schedule of certified training.
    fn train_unconstrained(&mut self, uses_minibatches: bool) -> Result<()> {
        if !self.trainer.has_examples() {
            return Ok(());
        }
        let deadline = self.compute_deadline(BASELINE_END);
        let on_progress = &mut *self.on_progress;
        if uses_minibatches {
            self.trainer.require_training_labels()?;
            let mut minibatches = Minibatches::new(&self.trainer.batches, self.trainer.rng.fork());
            self.fit = self.trainer.train_on_minibatches(&mut minibatches, None, deadline, |report| {
                on_progress(Progress::Unconstrained(report.epoch));
                Ok(())
            })?;
        } else {
            self.fit = Some(self.trainer.fit(|epoch| on_progress(Progress::Unconstrained(epoch)))?);
            self.started = Instant::now();
        }
        Ok(())
    }

    fn train_with_both_methods(
        &mut self,
        penalty: &mut PropertyPenalty,
        prefers_bounds: bool,
    ) -> Result<(StopReason, Round)> {
        // A counterexample of a large model takes long to shrink, and the attack finds most of them at once.
        if !prefers_bounds || !self.is_refuted_by_attack()? {
            let max_rounds =
                if prefers_bounds { 0 } else { FIRST_ROUND_COUNT.min(self.limits.max_rounds - 1) };
            let deadline =
                self.compute_deadline(if prefers_bounds { BASELINE_CHECK_END } else { FIRST_ROUNDS_END });
            let result = self.run_rounds(None, max_rounds, deadline, deadline)?;
            if result.0 == StopReason::Proved || result.0 == StopReason::Vacuous && !prefers_bounds {
                return Ok(result);
            }
        }
        if self.is_expired(self.compute_deadline(TRAINING_END)) {
            return self.run_last_rounds(None);
        }
        let earlier_state = (self.trainer.model.weights.clone(), self.method, self.fit);
        if !self.train_certified(penalty)? && !prefers_bounds {
            (self.trainer.model.weights, self.method, self.fit) = earlier_state;
            return self.run_last_rounds(None);
        }
        self.run_last_rounds(Some(penalty))
    }

    fn is_refuted_by_attack(&self) -> Result<bool> {
        for check in self.checks {
            if find_attack_margin(check, &self.trainer.model, &self.model_path)?
                .is_some_and(|margin| margin < 0.0)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs certified training from the initial weights. Returns whether the bounds prove their checks.
    fn train_certified(&mut self, penalty: &mut PropertyPenalty) -> Result<bool> {
        self.trainer.model.weights.clone_from(&self.initial_weights);
        self.trainer.shrink_sum_weights(penalty.sum_scale);
        self.continue_certified(penalty)
    }

    fn continue_certified(&mut self, penalty: &mut PropertyPenalty) -> Result<bool> {
        self.round_count += 1;
        self.method = Method::Certified;
        let mut minibatches = self.build_minibatches();
        let deadline = self.compute_deadline(TRAINING_END);
        let report_interval = self.trainer.settings.epochs.div_ceil(REPORT_COUNT).max(1);
        let bounded_checks =
            penalty.bounds.checks.iter().map(|bounds| &self.checks[bounds.check_index]).collect_vec();
        let Self { trainer, model_path, on_progress, .. } = self;
        let report_step = |StepReport { epoch, margins, model }: StepReport| {
            if epoch.number.is_multiple_of(report_interval) {
                let build_report = |(check, &bound): (&&Check, _)| -> Result<_> {
                    Ok(MarginReport {
                        name: check.name.clone(),
                        bound,
                        attack: find_attack_margin(check, model, model_path)?,
                    })
                };
                let reports: Vec<_> = bounded_checks.iter().zip(margins).map(build_report).try_collect()?;
                on_progress(Progress::Certified(epoch, &reports));
            }
            Ok(())
        };
        self.fit = trainer.train_on_minibatches(&mut minibatches, Some(penalty), deadline, report_step)?;
        Ok(self.fit.is_some())
    }

    /// The minibatches of the data. Without data, stored weights label random databases, so that the repair stays close to them.
    fn build_minibatches(&mut self) -> Minibatches {
        let trainer = &mut *self.trainer;
        let rng = trainer.rng.fork();
        if trainer.has_examples() || trainer.model.classifier.untrained_parameter.is_some() {
            return Minibatches::new(&trainer.batches, rng);
        }
        let bounds = self.checks[0].options.bounds;
        let generator = DatabaseGenerator { max_degree: bounds.max_degree, max_size: bounds.max_size };
        // If no random database meets the assumptions, the penalty alone is trained.
        let _ = trainer.add_random_data_with_labeller(
            generator,
            DISTILLATION_DATABASE_COUNT,
            &trainer.model.classifier.clone(),
        );
        Minibatches::new(&std::mem::take(&mut trainer.batches), rng)
    }

    fn run_last_rounds(&mut self, penalty: Option<&mut PropertyPenalty>) -> Result<(StopReason, Round)> {
        self.run_rounds(
            penalty,
            self.limits.max_rounds,
            self.compute_deadline(TRAINING_END),
            self.compute_deadline(1.0),
        )
    }

    /// Alternates between running the checks and training on their counterexamples, with `penalty` in the loss.
    fn run_rounds(
        &mut self,
        mut penalty: Option<&mut PropertyPenalty>,
        max_rounds: usize,
        training_deadline: Instant,
        check_deadline: Instant,
    ) -> Result<(StopReason, Round)> {
        loop {
            let previous_example_count = self.examples.len();
            let round = Round { number: self.round_count, answers: self.run_checks(check_deadline)? };
            (self.on_progress)(Progress::Checked(&round));
            let is_vacuous = |(check, answer): (&Check, _)| check.find_unintended_vacuity(answer).is_some();
            let stop_reason = if round.answers.iter().all(|answer| answer.verdict == Verdict::Holds) {
                if self.checks.iter().zip(&round.answers).any(is_vacuous) {
                    StopReason::Vacuous
                } else {
                    StopReason::Proved
                }
            } else if self.is_expired(training_deadline) {
                StopReason::Timeout
            } else if let Some(penalty) = &mut penalty
                && self.round_count < max_rounds
                && raise_float32_margins(penalty, &round.answers)
            {
                self.continue_certified(penalty)?;
                continue;
            } else if self.examples.len() == previous_example_count {
                StopReason::NoCounterexample
            } else if self.round_count >= max_rounds {
                StopReason::MaxRounds
            } else if self.trainer.train_on_examples(
                &self.examples,
                penalty.as_deref_mut(),
                training_deadline,
            )? {
                self.round_count += 1;
                self.method = if penalty.is_some() { Method::Certified } else { Method::Counterexamples };
                continue;
            } else {
                StopReason::Diverged
            };
            return Ok((stop_reason, round));
        }
    }

    /// Decides each check, and adds its counterexample to the examples.
    fn run_checks(&mut self, deadline: Instant) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        for (index, check) in self.checks.iter().enumerate() {
            let loaded_check = LoadedCheck::new(check, &self.trainer.model, &self.model_path)?;
            let time_share =
                deadline.saturating_duration_since(Instant::now()) / (self.checks.len() - index) as u32;
            let options = Options {
                timeout: check.options.timeout.min(time_share.max(MIN_CHECK_TIMEOUT)),
                seed: check.options.seed.wrapping_add(self.round_count as u64),
                cancellation: self.trainer.settings.cancellation.clone(),
                ..check.options.clone()
            };
            let answer = loaded_check
                .workspace
                .decide(check.kind.build_question(&loaded_check.classifiers)?, &options)?;
            if let Some(example) = answer.example.as_ref().filter(|_| check.kind != Kind::Nonempty) {
                let is_first = !std::mem::replace(&mut self.has_failed[index], true);
                let trainer = &mut *self.trainer;
                self.examples.extend(run_with_large_stack(|| {
                    trainer.build_training_examples(&loaded_check, example.database.facts(), is_first)
                })?);
            }
            answers.push(answer);
        }
        Ok(answers)
    }
}

/// Raises the required margin of each check that holds only in exact arithmetic. Returns whether there is one.
fn raise_float32_margins(penalty: &mut PropertyPenalty, answers: &[Answer]) -> bool {
    let mut is_raised = false;
    for (check_index, answer) in answers.iter().enumerate() {
        if let Some(error) =
            answer.float32_error.filter(|error| answer.holds_only_exactly && error.is_finite())
        {
            is_raised |= penalty.raise_required_margin(check_index, FLOAT32_MARGIN_FACTOR * error);
        }
    }
    is_raised
}
