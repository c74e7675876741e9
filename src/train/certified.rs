//! Certified training: minibatch gradient descent on the loss plus a penalty on the bounds of the properties.

use std::f32::consts::PI;
use std::time::Instant;

use dhncheck_frontend::dhn::WeightInit;
use dhncheck_train::adam::Adam;
use itertools::izip;
use rustc_hash::FxHashMap;

use super::fit::{BatchRunner, FitResult, are_finite, compute_positive_weight};
use super::minibatch::Minibatches;
use super::model::Model;
use super::progress::Epoch;
use super::property_penalty::PropertyPenalty;
use super::{ClassWeight, Trainer};
use crate::data::Split;
use crate::error::Result;
use crate::term::{AggregateOp, Term, TermGraph, Vector, VectorNode};

/// The validation loss is computed once in this many steps.
const VALIDATION_INTERVAL: usize = 20;
/// The default initial learning rate. Noisy minibatch steps need a higher one than full-batch steps.
const DEFAULT_LEARNING_RATE: f32 = 0.0025;
/// The schedule of the learning rate ends after `epochs` steps, or after this fraction of the available time.
const SCHEDULE_TIME_FRACTION: f32 = 0.8;
/// The clock affects the schedule only after this fraction of its time, so that a run with time to spare is reproducible.
const CLOCK_SLACK: f32 = 0.1;
/// The learning rate decays along a cosine to this fraction of its initial value.
const FINAL_LEARNING_RATE_FRACTION: f32 = 0.1;
/// Training that has not reached its margins continues for this many times `epochs` steps.
const MAX_STEP_FACTOR: usize = 10;
/// The initial weights that read a sum are divided by this. Otherwise the first bounds are so wide that the network
/// collapses to a constant.
const SUM_WEIGHT_DIVISOR: f32 = 64.0;

/// The state of a run after one step, for progress reports.
pub(super) struct StepReport<'a> {
    pub epoch: Epoch,
    /// The margin of each bounded check; none without a penalty.
    pub margins: &'a [f64],
    pub model: &'a Model,
}

/// For each coordinate of `vector`, whether it is that of a `sum`, or has one as a summand.
fn find_sum_coordinates(graph: &TermGraph, vector: Vector) -> Vec<bool> {
    let list_parts = |term: Term| match term.as_vector().map(|vector| graph.get_vector_node(vector)) {
        Some(VectorNode::Add(..) | VectorNode::Concat(_)) => graph.get_operands(term),
        _ => Default::default(),
    };
    let mut masks = FxHashMap::<Vector, Vec<bool>>::default();
    for part in
        graph.collect_post_order([Term::from(vector)], list_parts).into_iter().filter_map(Term::as_vector)
    {
        let mask = match graph.get_vector_node(part) {
            VectorNode::Add(a, b) => masks[a].iter().zip(&masks[b]).map(|(a, b)| a | b).collect(),
            VectorNode::Concat(parts) => parts.iter().flat_map(|part| &masks[part]).copied().collect(),
            VectorNode::Aggregate(aggregate) => vec![aggregate.operator == AggregateOp::Sum; aggregate.width],
            _ => vec![false; graph.width(part)],
        };
        masks.insert(part, mask);
    }
    masks.remove(&vector).expect("the order ends with `vector`")
}

impl Trainer {
    /// For each entry of each parameter, `factor` if it is in a column of a matrix that reads a `sum`, and otherwise 1.
    fn build_sum_factors(&self, factor: f32) -> Vec<Vec<f32>> {
        let graph = self.workspace.graph();
        let mut factors: Vec<_> = self.model.weights.iter().map(|weights| vec![1.0; weights.len()]).collect();
        for term in graph.collect_subterms([self.model.score.into()]) {
            if let Some(VectorNode::Linear(tensor, operand)) =
                term.as_vector().map(|vector| graph.get_vector_node(vector))
                && let Some(index) = self.model.find_parameter_index(tensor)
            {
                let columns = find_sum_coordinates(graph, *operand);
                for (entry, &is_sum) in factors[index].iter_mut().zip(columns.iter().cycle()) {
                    *entry = if is_sum { factor } else { *entry };
                }
            }
        }
        factors
    }

    /// Scales down the weights that read a `sum`, unless they are stored. `scale` is [`PropertyPenalty::sum_scale`].
    pub(super) fn shrink_sum_weights(&mut self, scale: f32) {
        let factors = self.build_sum_factors(scale / SUM_WEIGHT_DIVISOR);
        for (weights, parameter, factors) in
            izip!(&mut self.model.weights, &self.model.file.parameters, factors)
        {
            if parameter.init != WeightInit::Stored {
                weights.iter_mut().zip(factors).for_each(|(weight, factor)| *weight *= factor);
            }
        }
    }

    /// Trains on minibatches for `epochs` steps, and with a `penalty` for longer until that has been satisfied.
    ///
    /// Keeps the weights with the lowest validation loss among those that satisfy the penalty, and returns their result.
    /// If there are none, keeps the last finite weights and returns `None`.
    pub(super) fn train_on_minibatches(
        &mut self,
        minibatches: &mut Minibatches,
        mut penalty: Option<&mut PropertyPenalty>,
        deadline: Instant,
        mut on_step: impl FnMut(StepReport) -> Result<()>,
    ) -> Result<Option<FitResult>> {
        let settings = &self.settings;
        let class_weight =
            ClassWeight::Positive(compute_positive_weight(&self.batches, settings.class_weight));
        let learning_rate = settings.learning_rate.unwrap_or(DEFAULT_LEARNING_RATE);
        let mut adam = Adam::new(learning_rate, settings.weight_decay, &self.model.weights);
        let sum_scale = penalty.as_ref().map_or(1.0, |penalty| penalty.sum_scale);
        adam.learning_rate_factors = self.build_sum_factors(sum_scale);
        let started = Instant::now();
        let schedule_time = deadline.saturating_duration_since(started).mul_f32(SCHEDULE_TIME_FRACTION);
        let mut best: Option<(f64, Epoch, Vec<Vec<f32>>)> = None;
        let mut next_validation_step = 0;
        let mut step_count = 0;
        for number in 0..=settings.epochs.saturating_mul(MAX_STEP_FACTOR) {
            let weights = &self.model.weights;
            let minibatch = minibatches.take_next();
            let compute_loss_gradients = || {
                let mut runner = BatchRunner::new(minibatch, class_weight);
                let mut gradients = vec![Vec::new(); weights.len()];
                runner.forward(weights);
                runner.accumulate_gradients(&mut gradients);
                (runner.compute_loss(Split::Train).unwrap_or(0.0), gradients)
            };
            let (evaluation, (train_loss, mut gradients)) = rayon::join(
                || penalty.as_mut().map(|penalty| penalty.evaluate(weights)).transpose(),
                compute_loss_gradients,
            );
            let evaluation = evaluation?;
            let mut epoch = Epoch { number, train_loss, valid_loss: None };
            if number >= next_validation_step
                && evaluation.as_ref().is_none_or(|evaluation| evaluation.is_satisfied)
            {
                next_validation_step = number + VALIDATION_INTERVAL;
                let mut runner = BatchRunner::new(&minibatches.validation, class_weight);
                runner.forward(weights);
                epoch.valid_loss = runner.compute_loss(Split::Valid);
                let loss = runner.compute_loss(minibatches.validation_split).unwrap_or(0.0);
                if loss < best.as_ref().map_or(f64::INFINITY, |(best_loss, ..)| *best_loss) {
                    best = Some((loss, epoch, weights.clone()));
                }
            }
            let margins = evaluation.as_ref().map_or(&[][..], |evaluation| &evaluation.margins);
            on_step(StepReport { epoch, margins, model: &self.model })?;
            step_count = number;
            let time_fraction = started.elapsed().div_duration_f32(schedule_time);
            let time_progress = (time_fraction - CLOCK_SLACK) / (1.0 - CLOCK_SLACK);
            let progress = (number as f32 / settings.epochs as f32).max(time_progress);
            let is_complete = best.is_some()
                && (progress >= 1.0 || settings.epochs == 0 || minibatches.validation.is_empty());
            if is_complete || settings.cancellation.check_deadline(deadline).is_err() {
                break;
            }
            if let Some(evaluation) = evaluation {
                evaluation.add_gradients_to(&mut gradients);
            }
            if !are_finite(&gradients) {
                break;
            }
            // A run that has not reached its margins by the end of the schedule continues at a medium rate.
            let progress = if progress < 1.0 { progress } else { 0.5 };
            let fraction = FINAL_LEARNING_RATE_FRACTION
                + (1.0 - FINAL_LEARNING_RATE_FRACTION) * (1.0 + (PI * progress).cos()) / 2.0;
            adam.set_learning_rate(learning_rate * fraction);
            adam.step(&mut self.model.weights, &gradients);
        }
        let Some((_, best, best_weights)) = best else { return Ok(None) };
        self.model.weights = best_weights;
        let epoch_time = started.elapsed().div_f64(step_count.max(1) as f64);
        Ok(Some(FitResult { epochs: step_count, best, epoch_time }))
    }
}
