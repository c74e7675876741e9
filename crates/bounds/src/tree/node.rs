//! The bounds on the coordinates of one class of nodes.

use std::sync::Arc;

use dhncheck_core::number::Interval;

use super::objective::Target;
use crate::program::{Operation, Program};
use crate::rules::Relaxation;
use crate::rules::aggregate::MatchCount;

/// `sum of weight * coordinate >= bound`. A pass enforces it by a Lagrange multiplier.
#[derive(Clone, Debug)]
pub struct LinearConstraint {
    /// Pairs of a coordinate and its weight.
    pub terms: Vec<(usize, f64)>,
    pub bound: f64,
}

/// Labels of which at most one is true.
#[derive(Clone, Debug)]
pub struct Simplex {
    pub coordinates: Vec<usize>,
    /// Whether one of them must be true.
    pub is_exhaustive: bool,
}

/// A condition of a class that compares a trained number with zero. Training bounds that number instead of enforcing
/// the condition.
#[derive(Clone, Copy, Debug)]
pub struct TrainableComparison {
    pub coordinate: usize,
    /// Whether the condition requires the number to be above zero, or else at most zero.
    pub is_positive: bool,
}

impl TrainableComparison {
    /// The endpoint that refutes the condition once it crosses zero.
    pub(super) fn to_target(self) -> Target {
        Target { site: 0, coordinate: self.coordinate, is_upper: self.is_positive }
    }
}

#[derive(Clone, Debug)]
pub struct NodeBounds {
    pub program: Arc<Program>,
    /// For each coordinate, a range that contains its value at every node of the class.
    pub ranges: Vec<Interval>,
    /// One element for each group.
    pub match_counts: Vec<MatchCount>,
    /// The simplices are pairwise disjoint.
    pub simplices: Vec<Simplex>,
    pub constraints: Vec<Arc<LinearConstraint>>,
    pub trainable_comparisons: Vec<TrainableComparison>,
    /// Whether the class is proved to have no node. The other fields are then invalid.
    pub is_empty: bool,

    /// For each coordinate, the width that the interval rule gives it. It sets the step sizes of multipliers.
    pub(super) scales: Vec<f64>,
    /// For each group under `Max`, the range of each output if there is a match.
    pub(super) nonempty_ranges: Vec<Vec<Interval>>,
    pub relaxations: Vec<Relaxation>,
    /// For each coordinate, an upper bound on the rounding error of an `f64` pass, for each unit of its coefficient.
    pub(super) rounding_errors: Vec<f64>,
    /// The relative error of any one sum of such a pass.
    pub(super) rounding_factor: f64,
    /// The ranges for which the fields above were last computed.
    pub(super) previous_ranges: Vec<Interval>,
}

impl NodeBounds {
    /// Creates unbounded ranges, except that truth values lie in `[0, 1]`.
    pub fn new(program: Arc<Program>) -> Self {
        let mut ranges = vec![Interval::UNBOUNDED; program.coordinate_count];
        program
            .truth_values
            .values()
            .for_each(|&coordinate| ranges[coordinate] = Interval { low: 0.0, high: 1.0 });
        Self {
            match_counts: vec![MatchCount::at_most(None); program.groups.len()],
            simplices: Vec::new(),
            constraints: Vec::new(),
            trainable_comparisons: Vec::new(),
            is_empty: false,
            scales: vec![0.0; ranges.len()],
            nonempty_ranges: vec![Vec::new(); program.groups.len()],
            relaxations: vec![Relaxation::default(); program.relaxation_count],
            rounding_errors: vec![f64::INFINITY; ranges.len()],
            rounding_factor: 0.0,
            previous_ranges: Vec::new(),
            ranges,
            program,
        }
    }

    /// Intersects the range of `coordinate` with `range`, which must also be valid for the class.
    pub fn intersect(&mut self, coordinate: usize, range: Interval) {
        let intersection = self.ranges[coordinate].intersect(range);
        if intersection.low <= intersection.high {
            self.ranges[coordinate] = intersection;
        } else {
            self.is_empty = true;
        }
    }

    /// Keeps only the nodes at which `coordinate` lies in `range`, and returns the constraints that enforce this.
    #[must_use]
    pub fn restrict(&mut self, coordinate: usize, range: Interval) -> Vec<LinearConstraint> {
        let program = Arc::clone(&self.program);
        let previous_range = self.ranges[coordinate];
        self.intersect(coordinate, range);
        let step = program.steps.iter().find(|step| step.outputs.contains(&coordinate));
        if program.truth_values.values().any(|&truth_value| truth_value == coordinate) {
            // The operand of a comparison is above zero, and that of a conjunction is 1, exactly if it is true.
            let Some((step, [operand, _])) = step.and_then(|step| Some((step, step.get_operands(0)?))) else {
                return Vec::new();
            };
            let min_true_operand = if matches!(step.operation, Operation::Positive(_)) { 0.0 } else { 1.0 };
            return match range {
                Interval { low, .. } if low > 0.0 => {
                    self.restrict(operand, Interval { low: min_true_operand, ..Interval::UNBOUNDED })
                }
                Interval { high, .. } if high < 1.0 => {
                    self.restrict(operand, Interval { high: 0.0, ..Interval::UNBOUNDED })
                }
                _ => Vec::new(),
            };
        }
        // A pass reads the range of an input directly.
        if program.inputs.values().any(|&input| input == coordinate) {
            return Vec::new();
        }
        let lower = (range.low > previous_range.low).then_some((1.0, range.low));
        let upper = (range.high < previous_range.high).then_some((-1.0, -range.high));
        let to_constraint = |(weight, bound)| LinearConstraint { terms: vec![(coordinate, weight)], bound };
        lower.into_iter().chain(upper).map(to_constraint).collect()
    }

    /// The labels of the simplex that may be true or false. There are none once one of its labels is true.
    pub fn list_free_labels(&self, simplex: &Simplex) -> impl Iterator<Item = usize> + Clone {
        let is_decided = simplex.coordinates.iter().any(|&coordinate| self.ranges[coordinate].low > 0.0);
        let is_free = move |coordinate: &usize| !is_decided && self.ranges[*coordinate].high > 0.0;
        simplex.coordinates.clone().into_iter().filter(is_free)
    }
}
