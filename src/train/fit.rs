//! The training loop: full-batch gradient descent on the binary cross-entropy of the score.

use std::time::{Duration, Instant};

use dhncheck_eval::plan::ForwardPass;
use dhncheck_train::adam::{add_gradient, flush_to_zero};
use dhncheck_train::gradient::BackwardPass;
use itertools::Itertools;

use super::batch::{RowLabel, TrainingBatch};
use super::progress::Epoch;
use super::{ClassWeight, Metrics, Trainer};
use crate::data::Split;
use crate::error::{Error, ErrorKind, Result};

/// The result of [`Trainer::fit`].
#[derive(Clone, Copy, Debug)]
pub struct FitResult {
    /// The number of steps taken. It is below `TrainingSettings::epochs` only after an overflow or an interruption.
    pub epochs: usize,
    /// The epoch whose weights were kept.
    pub best: Epoch,
    /// The mean time of an epoch.
    pub epoch_time: Duration,
}

/// The forward and backward buffers of a list of training batches.
pub(super) struct BatchRunner<'a> {
    runs: Vec<(&'a TrainingBatch, ForwardPass<'a, f32>, BackwardPass<f32>)>,
    positive_weight: f32,
}

impl<'a> BatchRunner<'a> {
    pub fn new(batches: &'a [TrainingBatch], class_weight: ClassWeight) -> Self {
        let prepare = |batch: &'a TrainingBatch| {
            let trained = batch.is_trainable.clone();
            (batch, ForwardPass::new(&batch.plan), BackwardPass::new(&batch.plan, trained))
        };
        Self {
            runs: batches.iter().map(prepare).collect(),
            positive_weight: compute_positive_weight(batches, class_weight),
        }
    }

    pub fn forward(&mut self, weights: &[Vec<f32>]) {
        for (batch, run, backward) in &mut self.runs {
            for (entries, parameter) in run.tensor_entries.iter_mut().zip(&batch.parameter_indices) {
                parameter.iter().for_each(|&parameter| entries.copy_from_slice(&weights[parameter]));
            }
            run.forward(backward.retained_nodes());
        }
    }

    /// Iterates over the score and the label of each target in `split`.
    pub fn iter_scores(&self, split: Split) -> impl Iterator<Item = (f32, bool)> {
        self.runs.iter().flat_map(move |(batch, run, _)| {
            let targets = batch.targets.iter().filter(move |target| target.split == split);
            targets.map(|target| (run.get_matrix(batch.plan.output())[target.row], target.positive))
        })
    }

    fn get_class_weight(&self, positive: bool) -> f32 {
        if positive { self.positive_weight } else { 1.0 }
    }

    fn sum_class_weights(&self, split: Split) -> f64 {
        self.iter_scores(split).map(|(_, positive)| f64::from(self.get_class_weight(positive))).sum()
    }

    pub fn compute_loss(&self, split: Split) -> Option<f64> {
        let loss = |(score, positive): (f32, bool)| {
            let margin = if positive { score } else { -score };
            f64::from(self.get_class_weight(positive) * ((-margin.abs()).exp().ln_1p() - margin.min(0.0)))
        };
        self.iter_scores(split)
            .next()
            .map(|_| self.iter_scores(split).map(loss).sum::<f64>() / self.sum_class_weights(split))
    }

    /// Accumulates the gradient of the training loss into `gradients`, by parameter index. An empty entry counts as
    /// zero.
    pub fn accumulate_gradients(&mut self, gradients: &mut [Vec<f32>]) {
        let class_weights = [false, true]
            .map(|positive| self.get_class_weight(positive) / self.sum_class_weights(Split::Train) as f32);
        for (batch, run, backward) in &mut self.runs {
            let scores = run.get_matrix(batch.plan.output());
            let mut seeds = vec![0.0; scores.len()];
            for &RowLabel { row, positive, .. } in
                batch.targets.iter().filter(|target| target.split == Split::Train)
            {
                let sign = if positive { 1.0 } else { -1.0 };
                let error_probability = 1.0 / (1.0 + (sign * scores[row]).exp());
                // Flushes the seed to zero if its square is negligible, so that the products of the backward pass
                // do not become subnormal.
                seeds[row] -= if flush_to_zero(error_probability * error_probability) == 0.0 {
                    0.0
                } else {
                    sign * error_probability * class_weights[usize::from(positive)]
                };
            }
            for (gradient, parameter) in
                backward.compute_gradient(run, &seeds).into_iter().zip(&batch.parameter_indices)
            {
                if let Some(parameter) = *parameter {
                    add_gradient(&mut gradients[parameter], gradient);
                }
            }
        }
    }
}

impl Trainer {
    /// Trains on all batches, and keeps the weights with the lowest validation loss, or the lowest training loss if
    /// there are no validation labels. Calls `on_epoch` before each step.
    pub fn fit(&mut self, mut on_epoch: impl FnMut(Epoch)) -> Result<FitResult> {
        self.require_training_labels()?;
        let mut runner = BatchRunner::new(&self.batches, self.settings.class_weight);
        let weights = &mut self.model.weights;
        let started = Instant::now();
        let mut best: Option<(Epoch, Vec<Vec<f32>>)> = None;
        let mut epochs = 0;
        let selection_loss = |epoch: &Epoch| epoch.valid_loss.unwrap_or(epoch.train_loss);
        for number in 0..=self.settings.epochs {
            runner.forward(weights);
            let train_loss = runner.compute_loss(Split::Train).expect("there are training labels");
            if !train_loss.is_finite() || !are_finite(weights) {
                break;
            }
            let epoch = Epoch { number, train_loss, valid_loss: runner.compute_loss(Split::Valid) };
            on_epoch(epoch);
            if best.as_ref().is_none_or(|(best, _)| selection_loss(&epoch) < selection_loss(best)) {
                best = Some((epoch, weights.clone()));
            }
            epochs = number;
            if self.settings.cancellation.is_cancelled() {
                break;
            }
            if number < self.settings.epochs {
                let mut gradients = vec![Vec::new(); weights.len()];
                runner.accumulate_gradients(&mut gradients);
                self.adam.step(weights, &gradients);
            }
        }
        let epoch_time = started.elapsed().div_f64(epochs.max(1) as f64);
        let (best, best_weights) = best.ok_or_else(|| {
            Error::new(ErrorKind::Weights, "the scores overflow float32 before the first step")
                .with_help("use `mean` or `layer_norm` to keep the numbers small")
        })?;
        *weights = best_weights;
        Ok(FitResult { epochs, best, epoch_time })
    }

    pub(super) fn require_training_labels(&self) -> Result<()> {
        let has_label =
            self.batches.iter().flat_map(|batch| &batch.targets).any(|target| target.split == Split::Train);
        has_label.ok_or_else(|| Error::new(ErrorKind::Data, "no label is in the split `train`"))
    }

    /// Computes the metrics of the current weights on the training, validation and test labels, in `f32`.
    pub fn compute_metrics(&self) -> [Metrics; 3] {
        let mut runner = BatchRunner::new(&self.batches, self.settings.class_weight);
        runner.forward(&self.model.weights);
        [Split::Train, Split::Valid, Split::Test]
            .map(|split| Metrics::from_scores(runner.iter_scores(split).collect_vec()))
    }
}

pub(super) fn are_finite(weights: &[Vec<f32>]) -> bool {
    weights.iter().all(|entries| entries.iter().fold(true, |all, entry| all & entry.is_finite()))
}

/// The loss weight of a positive label of `batches`.
pub(super) fn compute_positive_weight(batches: &[TrainingBatch], class_weight: ClassWeight) -> f32 {
    let count_labels = |positive| {
        let targets = batches.iter().flat_map(|batch| &batch.targets);
        targets.filter(|target| target.split == Split::Train && target.positive == positive).count().max(1)
            as f32
    };
    match class_weight {
        ClassWeight::Balanced => count_labels(false) / count_labels(true),
        ClassWeight::Positive(weight) => weight,
    }
}
