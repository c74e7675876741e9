//! Minibatches of the training labels, for runs that need many more steps than passes over the data.

use fastrand::Rng;
use itertools::Itertools;
use rayon::prelude::*;

use super::batch::TrainingBatch;
use crate::data::Split;

/// The number of labels in a minibatch, unless that gives over `MAX_MINIBATCH_COUNT` of them.
const MINIBATCH_SIZE: usize = 256;
const MAX_MINIBATCH_COUNT: usize = 256;
/// Checkpoints are compared on at most this many labels of each batch.
const MAX_VALIDATION_SIZE: usize = 8_192;

pub(super) struct Minibatches {
    /// Each minibatch may hold labels of several databases.
    training: Vec<Vec<TrainingBatch>>,
    /// The labels that checkpoints are compared on.
    pub validation: Vec<TrainingBatch>,
    /// `Valid`, or `Train` if there are no validation labels.
    pub validation_split: Split,
    /// The indices of the minibatches that the current pass has not used yet.
    pending_indices: Vec<usize>,
    rng: Rng,
}

impl Minibatches {
    pub fn new(batches: &[TrainingBatch], mut rng: Rng) -> Self {
        let mut shuffle_targets = |batch: &TrainingBatch, split| {
            let mut targets =
                batch.targets.iter().copied().filter(|target| target.split == split).collect_vec();
            rng.shuffle(&mut targets);
            targets
        };
        let count_labels = |split| {
            batches.iter().flat_map(|batch| &batch.targets).filter(|target| target.split == split).count()
        };
        let validation_split = if count_labels(Split::Valid) > 0 { Split::Valid } else { Split::Train };
        let size = (dhncheck_train::penalty::knob("K_BATCH", MINIBATCH_SIZE as f64) as usize)
            .max(count_labels(Split::Train).div_ceil(MAX_MINIBATCH_COUNT));
        let mut validation = Vec::new();
        let mut chunks = Vec::new();
        for batch in batches {
            let targets = shuffle_targets(batch, validation_split);
            validation
                .extend(targets.chunks(MAX_VALIDATION_SIZE).next().map(|chunk| batch.select_targets(chunk)));
            let targets = shuffle_targets(batch, Split::Train);
            // Equal chunks, so that no step rests on a few labels.
            let chunk_size = targets.len().div_ceil(targets.len().div_ceil(size).max(1)).max(1);
            chunks.extend(targets.chunks(chunk_size).map(|chunk| (batch, chunk.to_vec())));
        }
        let chunks: Vec<_> =
            chunks.into_par_iter().map(|(batch, targets)| batch.select_targets(&targets)).collect();
        let mut training: Vec<Vec<TrainingBatch>> = Vec::new();
        for chunk in chunks {
            match training.last_mut() {
                Some(last) if last.iter().map(|batch| batch.targets.len()).sum::<usize>() < size / 2 => {
                    last.push(chunk)
                }
                _ => training.push(vec![chunk]),
            }
        }
        Self { training, validation, validation_split, pending_indices: Vec::new(), rng }
    }

    /// Returns the next minibatch. Each pass takes them in a new random order. It is empty if there are no labels.
    pub fn take_next(&mut self) -> &[TrainingBatch] {
        if self.pending_indices.is_empty() {
            self.pending_indices.extend(0..self.training.len());
            self.rng.shuffle(&mut self.pending_indices);
        }
        self.pending_indices.pop().map_or(&[], |index| &self.training[index])
    }
}
