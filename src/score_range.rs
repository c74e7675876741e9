//! The range of a classifier's score: on each side, a certified bound and the best witness found.
//!
//! For a trained model, bound propagation and a gradient attack initialise the search. Each probe then asks the engines
//! whether the score can exceed a threshold. A witness improves the attained score and a proof improves the bound, so
//! every result is backed by a replay or a proof. The choice of thresholds affects only the running time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashu_int::UBig;
use dhncheck_core::query::{Classifier, Question};
use dhncheck_eval::evaluation::{Precision, Score};
use dhncheck_solve::{
    Answer, Cardinalities, Example, IntervalAnalysis, Options, Verdict, decide, estimate_max_score,
    find_witness_in_data,
};

use crate::budget::AbortReason;
use crate::data::{ElementId, NamedDatabase};
use crate::error::{Error, ErrorKind, Result};
use crate::number::{Interval, Rational};
use crate::stack::run_with_large_stack;
use crate::term::{ConstructFlags, Formula, TermGraph, Vector};
use crate::workspace::Workspace;

/// The initial probe timeout is the total timeout divided by this. It grows after each undecided probe, because a proof
/// about a trained network can take seconds even for a loose threshold.
const PROBE_TIMEOUT_DIVISOR: u32 = 12;
/// The fraction of the timeout that bound propagation and the attack may use on each side.
const ESTIMATE_TIME_FRACTION: f64 = 0.35;
/// The relative error of the score that the attack reports, which computes in `f32` and rounds its features.
const ATTACK_TOLERANCE: f64 = 1e-4;
/// An integer below this has at most 15 digits, so its decimal scalings round-trip through `f64`.
const MAX_EXACT_STEPS: f64 = 1e15;

/// Bounds on the score of the selected values, over all databases in scope.
#[derive(Clone, Debug)]
pub struct ScoreRange {
    /// The lower bound.
    pub lower: ScoreBound,
    /// The upper bound.
    pub upper: ScoreBound,
}

/// One side of a [`ScoreRange`].
#[derive(Clone, Debug)]
pub struct ScoreBound {
    /// The proved bound, to be read as the decimal that it prints as. `None` if no bound was proved; the score may then
    /// be unbounded.
    pub certified_bound: Option<f64>,
    /// The witness with the most extreme root score found.
    pub witness: Option<Example>,
    /// Whether the witness's score is within the requested precision of `certified_bound`.
    pub converged: bool,
}

impl ScoreBound {
    /// Returns the score at the root of the witness, if there is one.
    pub fn get_witness_score(&self) -> Option<f64> {
        self.witness.as_ref()?.root_outputs[0].score
    }
}

impl ScoreRange {
    /// Returns `precision` if it is in the supported range, and otherwise an error message.
    pub fn validate_precision(precision: f64) -> Result<f64, &'static str> {
        (1e-12..=1e12).contains(&precision).then_some(precision).ok_or("expected a number from 1e-12 to 1e12")
    }
}

impl Workspace {
    /// Computes the range of the score of `model` over the values that `filter` accepts, or over all values if it is
    /// `None`.
    ///
    /// Stops when both bounds are within `precision` of a witness, or at the timeout. Fails if `model` has no score, or
    /// if provably no value is selected.
    pub fn compute_score_range(
        &self,
        model: &Classifier,
        filter: Option<&Classifier>,
        precision: f64,
        options: &Options,
    ) -> Result<ScoreRange> {
        self.require_answerable(&[model, filter.unwrap_or(model)], options)?;
        if options.float32 {
            return Err(Error::new(ErrorKind::Limit, "the range of a score does not cover float32"));
        }
        let precision = ScoreRange::validate_precision(precision)
            .map_err(|message| Error::new(ErrorKind::Limit, message))?;
        let score = model.score.ok_or_else(|| {
            Error::new(ErrorKind::Shape, format!("{} has no score", model.name))
                .with_help("write its `accept` as `a > b` or `a >= b`; the score is then `a - b`")
        })?;
        let prober = ThresholdProber {
            workspace: self,
            model,
            score,
            filter,
            options,
            deadline: options.compute_deadline(),
            decimals: (0..).find(|&decimals| precision * 10f64.powi(decimals) >= 1.0).unwrap_or(0),
        };
        run_with_large_stack(|| prober.compute_range(precision))
    }
}

/// Runs threshold queries. A threshold is an integer number of steps of `10^-decimals`, so it prints exactly.
struct ThresholdProber<'a> {
    workspace: &'a Workspace,
    model: &'a Classifier,
    score: Vector,
    filter: Option<&'a Classifier>,
    options: &'a Options,
    deadline: Instant,
    /// The decimal places of a step.
    decimals: i32,
}

impl ThresholdProber<'_> {
    fn compute_range(&self, precision: f64) -> Result<ScoreRange> {
        let unconstrained =
            self.run_probe(None, &self.options.with_timeout_capped(self.options.timeout, self.deadline))?;
        if unconstrained.verdict == Verdict::Fails {
            let message = match self.filter {
                Some(filter) => format!("{} accepts no value in scope that has a score", filter.name),
                None => format!("no value in scope is of the entity that {} applies to", self.model.name),
            };
            return Err(
                Error::new(ErrorKind::Contradiction, message).with_help("every bound would hold vacuously")
            );
        }
        let mut graph = self.workspace.graph().clone();
        let bounds = self.options.compute_implied_bounds(graph.schema());
        let cardinalities = Cardinalities::from_assumptions(&mut graph, self.workspace.assumptions(), bounds);
        let interval = IntervalAnalysis::new(cardinalities).compute_bounds(&graph, self.score)[0];
        let probe_timeout = self.options.timeout / PROBE_TIMEOUT_DIVISOR;
        let mut searches = [(-1.0, -interval.low), (1.0, interval.high)].map(|(sign, upper_bound)| {
            BoundSearch::new(
                sign,
                self.round_up_to_steps(upper_bound),
                self.get_steps_per_unit(),
                probe_timeout,
            )
        });
        if let Some(example) = &unconstrained.example {
            for search in &mut searches {
                search.record_witness(example.clone());
            }
        }
        if let Some(data) = &self.options.hint_data {
            searches.iter_mut().try_for_each(|search| self.start_from_data(search, data))?;
        }
        if graph.uses_any(self.score, ConstructFlags::TRAINED) && self.options.data_scope.is_none() {
            searches.iter_mut().try_for_each(|search| self.start_from_estimate(search, precision))?;
        }
        while !self.options.is_expired(self.deadline) {
            let unfinished =
                searches.iter_mut().filter(|search| !search.has_converged(precision) && search.can_refine());
            let Some(search) = unfinished.min_by_key(|search| search.elapsed) else { break };
            let threshold = search.choose_threshold();
            search.record_answer(
                threshold,
                self.run_probe(
                    Some((search.sign, threshold)),
                    &self.options.with_timeout_capped(search.probe_timeout, self.deadline),
                )?,
            );
        }
        let [lower, upper] = searches.map(|search| ScoreBound {
            certified_bound: self
                .steps_to_float(search.certified_threshold)
                .map(|bound| search.sign * bound + 0.0),
            converged: search.has_converged(precision),
            witness: search.witness,
        });
        Ok(ScoreRange { lower, upper })
    }

    /// Initialises the certified bound of `search` by bound propagation, and its witness by a gradient attack.
    fn start_from_estimate(&self, search: &mut BoundSearch, precision: f64) -> Result<()> {
        let mut graph = self.workspace.graph().clone();
        let goal = self.select_values(&mut graph);
        let score = if search.sign > 0.0 { self.score } else { graph.negate(self.score) };
        let options = self
            .options
            .with_timeout_capped(self.options.timeout.mul_f64(ESTIMATE_TIME_FRACTION), self.deadline);
        let estimate =
            estimate_max_score(&graph, self.workspace.assumptions(), (goal, score), precision, &options);
        if estimate.upper_bound.is_finite() {
            search.certified_threshold =
                search.certified_threshold.min(self.round_up_to_steps(estimate.upper_bound));
        }
        let Some((facts, attack_score)) = estimate.witness else { return Ok(()) };
        // The probe replays and shrinks the witness, which may lower its score to this threshold.
        let threshold =
            ((attack_score - ATTACK_TOLERANCE * attack_score.abs()) * self.get_steps_per_unit()).ceil() - 1.0;
        if threshold.is_finite() && threshold >= search.min_threshold {
            let options = Options {
                witness_hint: Some(facts),
                ..self.options.with_timeout_capped(search.probe_timeout, self.deadline)
            };
            search.record_answer(threshold, self.run_probe(Some((search.sign, threshold)), &options)?);
        }
        Ok(())
    }

    /// Gives `search` the real value of `data` with the most extreme score as its witness, if that is better.
    fn start_from_data(&self, search: &mut BoundSearch, data: &Arc<NamedDatabase>) -> Result<()> {
        let selected =
            self.filter.map(|filter| self.workspace.evaluate(filter, data, Precision::Float)).transpose()?;
        let evaluations = self.workspace.evaluate(self.model, data, Precision::Float)?;
        let get_signed_score = |value: ElementId| match evaluations[value as usize].score {
            Some(Score::Float(score))
                if self.model.applies_to(&data.database, value)
                    && selected.as_ref().is_none_or(|selected| selected[value as usize].accepts) =>
            {
                Some((search.sign * score, value))
            }
            _ => None,
        };
        let best = data.database.values().filter_map(get_signed_score).max_by(|a, b| a.0.total_cmp(&b.0));
        let Some((score, root)) = best else { return Ok(()) };
        let threshold = ((score - ATTACK_TOLERANCE * score.abs()) * self.get_steps_per_unit()).ceil() - 1.0;
        if !threshold.is_finite() || threshold < search.min_threshold {
            return Ok(());
        }
        let options = self.options.with_timeout_capped(search.probe_timeout, self.deadline);
        let (graph, probe) = self.build_probe(Some((search.sign, threshold)));
        let assumptions =
            self.workspace.assumptions().iter().map(|assumption| assumption.formula).collect::<Vec<_>>();
        if let Some(witness) =
            find_witness_in_data(&graph, &assumptions, probe.accept, (data, &[root]), &options)
        {
            let options = Options { named_witness_hint: Some(Arc::new(witness)), ..options };
            search.record_answer(threshold, self.run_probe(Some((search.sign, threshold)), &options)?);
        }
        Ok(())
    }

    /// Builds the formula that selects the values of the model's entity that `filter` accepts.
    fn select_values(&self, graph: &mut TermGraph) -> Formula {
        let entity = self.model.entity.map(|entity| graph.label(entity));
        graph.and(entity.into_iter().chain(self.filter.map(|filter| filter.accept)))
    }

    /// Decides whether the classifier of [`Self::build_probe`] accepts a value.
    fn run_probe(&self, signed_threshold: Option<(f64, f64)>, options: &Options) -> Result<Answer> {
        let (graph, probe) = self.build_probe(signed_threshold);
        decide(&graph, self.workspace.assumptions(), Question::Nonempty(&probe), options)
    }

    /// Builds a classifier that accepts the selected values. If `signed_threshold` is `Some((sign, steps))`, their score
    /// times `sign` must also exceed `steps` steps.
    fn build_probe(&self, signed_threshold: Option<(f64, f64)>) -> (TermGraph, Classifier) {
        let mut graph = self.workspace.graph().clone();
        let mut conditions = vec![self.select_values(&mut graph)];
        if let Some((sign, steps)) = signed_threshold {
            let threshold = graph.constant_scalar(self.steps_to_rational(sign * steps));
            let (high, low) = if sign > 0.0 { (self.score, threshold) } else { (threshold, self.score) };
            conditions.push(graph.greater_than(high, low));
        }
        let probe = Classifier { accept: graph.and(conditions), ..self.model.clone() };
        (graph, probe)
    }

    fn get_steps_per_unit(&self) -> f64 {
        10f64.powi(self.decimals)
    }

    fn steps_to_rational(&self, steps: f64) -> Rational {
        Rational::try_from(steps).expect("thresholds are finite")
            / UBig::from(10u8).pow(self.decimals as usize)
    }

    /// Converts `bound` to steps, rounding up so that the result is never below it.
    fn round_up_to_steps(&self, bound: f64) -> f64 {
        let steps = (bound * self.get_steps_per_unit()).ceil();
        let is_below_bound = steps.is_finite()
            && Rational::try_from(bound).is_ok_and(|bound| self.steps_to_rational(steps) < bound);
        if is_below_bound || steps == f64::NEG_INFINITY { steps.next_up().ceil() } else { steps }
    }

    /// Returns a float whose printed decimal is `steps` steps or slightly more, or `None` if it is not finite.
    fn steps_to_float(&self, steps: f64) -> Option<f64> {
        let bound = match steps.abs() {
            f64::INFINITY => steps,
            magnitude if magnitude < MAX_EXACT_STEPS => steps / self.get_steps_per_unit(),
            _ => Interval::from_rational(&self.steps_to_rational(steps)).high.next_up(),
        };
        bound.is_finite().then_some(bound)
    }
}

/// The state of the search for the maximum of `sign * score`. Thresholds are in steps.
struct BoundSearch {
    sign: f64,
    steps_per_unit: f64,
    witness: Option<Example>,
    /// `sign * score` at the root of `witness`.
    best_score: f64,
    /// The lowest threshold that `witness` is not known to exceed.
    min_threshold: f64,
    /// The lowest threshold that provably no score exceeds.
    certified_threshold: f64,
    /// The lowest and highest of the recent thresholds whose probes were undecided.
    undecided_range: Option<(f64, f64)>,
    /// The increment of the galloping search, in steps.
    stride: f64,
    /// Whether the next probe tests if `witness` is optimal. It often is if the score has finitely many values.
    should_test_optimality: bool,
    probe_count: usize,
    probe_timeout: Duration,
    elapsed: Duration,
    /// Whether a probe ended at the tick limit, which a longer timeout does not lift.
    has_reached_tick_limit: bool,
}

impl BoundSearch {
    fn new(sign: f64, certified_threshold: f64, steps_per_unit: f64, probe_timeout: Duration) -> Self {
        Self {
            sign,
            steps_per_unit,
            witness: None,
            best_score: f64::NEG_INFINITY,
            min_threshold: f64::NEG_INFINITY,
            certified_threshold,
            undecided_range: None,
            stride: steps_per_unit,
            should_test_optimality: false,
            probe_count: 0,
            probe_timeout,
            elapsed: Duration::ZERO,
            has_reached_tick_limit: false,
        }
    }

    fn has_converged(&self, precision: f64) -> bool {
        let is_near = self.min_threshold >= self.certified_threshold
            || self.certified_threshold / self.steps_per_unit - self.best_score <= precision;
        self.certified_threshold.is_finite() && is_near
    }

    /// Whether another threshold between `min_threshold` and `certified_threshold` is representable in `f64`,
    /// and a probe may decide it.
    fn can_refine(&self) -> bool {
        !self.has_reached_tick_limit
            && (self.min_threshold.abs() + self.stride).is_finite()
            && self.min_threshold.next_up() < self.certified_threshold
    }

    fn record_witness(&mut self, example: Example) {
        self.best_score = self.sign * example.root_outputs[0].score.expect("the probe has the model's score");
        // The score is rounded, so a score exactly on a threshold may appear slightly above it.
        self.min_threshold = self.min_threshold.max((self.best_score * self.steps_per_unit - 1e-6).ceil());
        self.witness = Some(example);
    }

    fn choose_threshold(&mut self) -> f64 {
        let midpoint = |low: f64, high: f64| (low / 2.0 + high / 2.0).floor();
        let gallop_from =
            |low: f64| (low + self.stride).min(midpoint(low, self.certified_threshold)).min(f64::MAX);
        if let Some((low, high)) = self
            .undecided_range
            .filter(|&(low, high)| self.min_threshold <= high && low < self.certified_threshold)
        {
            // Bisects towards the undecided interval from both sides, and then retries inside it with the longer
            // timeout.
            let min_gap = ((high - low) / 4.0).max(1.0);
            let upper = (self.certified_threshold - high > min_gap).then(|| gallop_from(high));
            let lower = (low - self.min_threshold > min_gap).then(|| midpoint(self.min_threshold, low));
            if let Some(next) =
                if self.probe_count.is_multiple_of(3) { lower.or(upper) } else { upper.or(lower) }
            {
                return next.max(self.min_threshold);
            }
        }
        self.undecided_range = None;
        if self.should_test_optimality { self.min_threshold } else { gallop_from(self.min_threshold) }
    }

    fn record_answer(&mut self, threshold: f64, answer: Answer) {
        self.probe_count += 1;
        self.elapsed += answer.elapsed;
        self.should_test_optimality = answer.verdict == Verdict::Fails;
        match (answer.example, answer.verdict) {
            (Some(example), _) => {
                self.min_threshold = threshold.next_up().ceil();
                self.stride *= 2.0;
                self.record_witness(example);
            }
            (None, Verdict::Fails) => self.certified_threshold = self.certified_threshold.min(threshold),
            (None, Verdict::Unknown(reason)) if reason.has_abort_reason(AbortReason::TickLimit) => {
                self.has_reached_tick_limit = true;
            }
            (None, _) => {
                let (low, high) = self.undecided_range.unwrap_or((threshold, threshold));
                self.undecided_range = Some((low.min(threshold), high.max(threshold)));
                self.stride *= 4.0;
                self.probe_timeout = self.probe_timeout.saturating_add(self.probe_timeout / 2);
            }
        }
    }
}
