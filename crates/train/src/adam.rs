//! The Adam optimiser, with PyTorch's constants.

use itertools::izip;
use rayon::prelude::*;

const BETAS: [f32; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;

pub struct Adam {
    learning_rate: f32,
    /// For each entry of each parameter, a factor on `learning_rate`. It is 1 at first.
    pub learning_rate_factors: Vec<Vec<f32>>,
    weight_decay: f32,
    step_count: i32,
    /// For each parameter, the exponential moving averages of its gradient and of its squared gradient.
    moments: Vec<[Vec<f32>; 2]>,
}

impl Adam {
    pub fn new(learning_rate: f32, weight_decay: f32, weights: &[Vec<f32>]) -> Self {
        let moments = weights.iter().map(|weights| [(); 2].map(|()| vec![0.0; weights.len()])).collect();
        let learning_rate_factors = weights.iter().map(|weights| vec![1.0; weights.len()]).collect();
        Self { learning_rate, learning_rate_factors, weight_decay, step_count: 0, moments }
    }

    pub fn set_learning_rate(&mut self, learning_rate: f32) {
        self.learning_rate = learning_rate;
    }

    /// Updates `weights` by one step. A parameter whose gradient is empty is unchanged.
    pub fn step(&mut self, weights: &mut [Vec<f32>], gradients: &[Vec<f32>]) {
        self.step_count = self.step_count.saturating_add(1);
        let weight_decay = self.weight_decay;
        let learning_rate = self.learning_rate;
        let [mean_correction, square_correction] =
            BETAS.map(|beta| (1.0 - beta.powi(self.step_count)).recip());
        (weights, gradients, &mut self.moments, &self.learning_rate_factors).into_par_iter().for_each(
            |(weights, gradient, [means, squares], factors)| {
                for (weight, gradient, mean, square, factor) in
                    izip!(weights, gradient, means, squares, factors)
                {
                    let gradient = gradient + weight_decay * *weight;
                    *mean = flush_to_zero(BETAS[0] * *mean + (1.0 - BETAS[0]) * gradient);
                    *square = flush_to_zero(BETAS[1] * *square + (1.0 - BETAS[1]) * gradient * gradient);
                    *weight -= learning_rate * factor * mean_correction * *mean
                        / ((square_correction * *square).sqrt() + EPSILON);
                    // Weight decay would otherwise shrink an unused weight into the subnormal range.
                    *weight = if weight.abs() < 1e-12 { 0.0 } else { *weight };
                }
            },
        );
    }
}

/// Adds `gradient` to `total`. An empty vector is zero.
pub fn add_gradient(total: &mut Vec<f32>, gradient: Vec<f32>) {
    if total.is_empty() {
        *total = gradient;
    } else {
        total.iter_mut().zip(gradient).for_each(|(total, entry)| *total += entry);
    }
}

/// Returns 0 if `|x| < 1e-30`. Subnormal floats are many times slower, and too small to affect training.
#[inline]
pub fn flush_to_zero(x: f32) -> f32 {
    if x.abs() < 1e-30 { 0.0 } else { x }
}
