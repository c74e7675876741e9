//! The penalty that turns the margins of properties into a loss, with a multiplier for each that adapts during training.
//!
//! With a fixed multiplier, a model memorises the rows that contradict a property, and the margin stays negative.

/// The penalty is zero once a margin exceeds the required margin by this much.
const PENALTY_SLACK: f64 = 0.3;
/// A multiplier grows while its margin exceeds the required margin by less than this, and otherwise decays.
const TARGET_SLACK: f64 = 0.1;
const INITIAL_MULTIPLIER: f64 = 0.05;
/// The relative change of a multiplier in one update.
const MULTIPLIER_RATE: f64 = 0.02;
const MIN_MULTIPLIER: f64 = 1e-3;
/// A larger multiplier collapses the network to a constant before the bounds have had time to tighten. The limit grows in
/// proportion to the number of updates beyond `CEILING_UPDATE_COUNT`.
const MAX_MULTIPLIER: f64 = 2.0;
const CEILING_UPDATE_COUNT: f64 = 1_000.0;

/// The penalty `multiplier * ln(1 + max(0, required_margin + 0.3 - margin))` of each of several properties.
#[derive(Clone, Debug)]
pub struct PenaltySchedule {
    multipliers: Vec<f64>,
    update_counts: Vec<u32>,
    /// The margin that a proof needs beyond zero, such as a bound on the float32 rounding error.
    pub required_margin: f64,
}

impl PenaltySchedule {
    /// Creates the schedule of `property_count` properties, with a `required_margin` of 0.
    pub fn new(property_count: usize) -> Self {
        Self {
            multipliers: vec![INITIAL_MULTIPLIER; property_count],
            update_counts: vec![0; property_count],
            required_margin: 0.0,
        }
    }

    /// Returns the penalty of the property at `index`, and its derivative with respect to `margin`.
    pub fn compute_penalty(&self, index: usize, margin: f64) -> (f64, f64) {
        let shortfall = (self.required_margin + PENALTY_SLACK - margin).max(0.0);
        let multiplier = self.multipliers[index];
        let derivative = if shortfall > 0.0 { -multiplier / (1.0 + shortfall) } else { 0.0 };
        (multiplier * shortfall.ln_1p(), derivative)
    }

    /// Adapts the multiplier of the property at `index`. Call it once for each optimiser step.
    pub fn update(&mut self, index: usize, margin: f64) {
        let is_short = margin < self.required_margin + TARGET_SLACK;
        let factor = if is_short { 1.0 + MULTIPLIER_RATE } else { 1.0 - MULTIPLIER_RATE };
        self.update_counts[index] = self.update_counts[index].saturating_add(1);
        let ceiling = MAX_MULTIPLIER * (f64::from(self.update_counts[index]) / CEILING_UPDATE_COUNT).max(1.0);
        self.multipliers[index] = (self.multipliers[index] * factor).clamp(MIN_MULTIPLIER, ceiling);
    }
}
