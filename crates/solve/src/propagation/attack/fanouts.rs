//! The random fanouts that determine a skeleton's structure.

use dhncheck_core::term::{AggregateOp, Pattern};
use fastrand::Rng;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// The target match count of each aggregated pattern, by distance from the root.
#[derive(Clone, Default)]
pub struct Fanouts {
    chosen: IndexMap<(u32, Pattern), usize, FxBuildHasher>,
    /// The default fanout of a pattern that is not in `chosen`. If `None`, the fanout is random.
    uniform: Option<usize>,
}

impl Fanouts {
    pub fn from_uniform(fanout: usize) -> Self {
        Self { uniform: Some(fanout), ..Self::default() }
    }

    /// Returns a copy in which some or all fanouts will be resampled.
    pub fn resample_choices(&self, rng: &mut Rng) -> Self {
        let mut chosen = self.chosen.clone();
        let kept_fraction = [0.0, 0.5, 0.75][rng.usize(..3)];
        chosen.retain(|_, _| rng.f64() < kept_fraction);
        Self { chosen, uniform: None }
    }

    pub fn choose_fanout(
        &mut self,
        distance: u32,
        pattern: &Pattern,
        operator: AggregateOp,
        rng: &mut Rng,
    ) -> usize {
        // A mean attains its extremes with few distinct neighbours, a max with one per coordinate, and a sum with the
        // maximum number.
        let choices: &[usize] = match operator {
            AggregateOp::Mean => &[0, 1, 1, 1, 2, 3],
            AggregateOp::Max => &[0, 1, 2, 4, 4, 8, 8, 16],
            AggregateOp::Sum => &[0, 1, 2, 4, 8, 16, 16, 64],
        };
        let fanout = self.uniform.unwrap_or_else(|| choices[rng.usize(..choices.len())]);
        *self.chosen.entry((distance, pattern.clone())).or_insert(fanout)
    }
}
