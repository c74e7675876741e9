//! The bounds of one node, and the view of its operands' bounds that the rules of its operation read.

use dhncheck_bounds::rules::rounding::{MAX_SAFE_MAGNITUDE, MAX_UNDERFLOW_ERROR, compute_rounding_factor};
use dhncheck_core::number::Interval;

use super::form::{Coefficients, FormView, LinearForm, bound_column_magnitudes, compute_max_magnitude};
use crate::circuit::{LinearMap, Literal, Node, NodeId, Operation};

#[derive(Clone, Debug, Default)]
pub struct NodeBounds {
    pub ranges: Vec<Interval>,
    /// It has no entries if the node has no symbols.
    pub form: LinearForm,
    /// Bounds the absolute values in `ranges`, and the sum of those in each column of `form`.
    pub magnitude: f64,
    /// Whether the node may take several values in the region, or in a point region whether it has a gradient.
    pub is_variable: bool,
    /// For an aggregate, how many of its matches may differ from their reference state.
    pub max_changes: usize,
    /// A bound on the sum of the absolute terms of its linear bounds in its dependencies. Computed on first use.
    pub term_magnitude: Option<f64>,
    /// Computed on first use, if the operation has one.
    pub relaxation: Option<Box<Relaxation>>,
}

/// Bounds on each coordinate of a node: the sum of a slope times that coordinate of each operand, plus a residual.
#[derive(Clone, Debug)]
pub struct Relaxation {
    /// A row of slopes for each operand.
    pub slopes: Vec<Coefficients>,
    pub residual: LinearForm,
}

impl NodeBounds {
    pub fn get_form(&self) -> FormView<'_> {
        if self.form.symbols.is_empty() { FormView::from_ranges(&self.ranges) } else { self.form.view() }
    }

    /// The truth value of a node that is 0 or 1, if it is the same in the whole region.
    pub fn get_truth(&self) -> Option<bool> {
        let Interval { low, high } = self.ranges[0];
        (low > 0.0 || high < 1.0).then_some(low > 0.0)
    }

    /// Whether a node that is 0 or 1 is known to be 1 if no further choice is made. It only selects relaxations.
    pub fn is_true_at_reference(&self) -> bool {
        self.get_form().intercepts()[0].low > 0.5
    }
}

#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub node: &'a Node,
    /// The bounds of at least all earlier nodes.
    pub bounds: &'a [NodeBounds],
    pub max_changes: usize,
    /// Whether the node keeps the symbols of its dependencies. If not, only their ranges are read.
    pub has_symbols: bool,
}

impl<'a> Operands<'a> {
    pub fn get_ranges(&self, index: usize) -> &'a [Interval] {
        &self.bounds[self.node.operands[index]].ranges
    }

    pub fn get_form_of_node(&self, node: NodeId) -> FormView<'a> {
        let bounds = &self.bounds[node];
        if self.has_symbols { bounds.get_form() } else { FormView::from_ranges(&bounds.ranges) }
    }

    pub fn get_form(&self, index: usize) -> FormView<'a> {
        self.get_form_of_node(self.node.operands[index])
    }

    pub fn get_truth(&self, literal: Literal) -> Option<bool> {
        self.bounds[literal.node].get_truth().map(|is_true| is_true != literal.is_negated)
    }

    /// Whether operand `index` can affect the node: it is not the message of a match that is absent.
    pub fn is_active(&self, index: usize) -> bool {
        match &self.node.operation {
            Operation::Aggregate(aggregate) => {
                self.get_truth(aggregate.matches[index].presence) != Some(false)
            }
            _ => true,
        }
    }

    /// Iterates over the active operands, and the presence nodes of their matches.
    pub fn iter_active_dependencies(&self) -> impl Iterator<Item = NodeId> {
        let active_indices = (0..self.node.operands.len()).filter(|&index| self.is_active(index));
        active_indices.flat_map(|index| {
            let presence = match &self.node.operation {
                Operation::Aggregate(aggregate) => Some(aggregate.matches[index].presence.node),
                _ => None,
            };
            [self.node.operands[index]].into_iter().chain(presence)
        })
    }

    /// A bound on the sum of the absolute terms of any linear bound on the node, without those of a [`Relaxation`].
    /// `None` if it is too large for the analysis of rounding errors.
    pub fn bound_term_magnitudes(&self) -> Option<f64> {
        let magnitudes = self.iter_active_dependencies().map(|dependency| self.bounds[dependency].magnitude);
        let total = match &self.node.operation {
            Operation::Affine { maps, bias } => {
                let scale_magnitude = |(map, magnitude): (&LinearMap, f64)| match map {
                    LinearMap::Matrix(_, gain) => (gain + 1.0) * magnitude,
                    LinearMap::Offset(_) | LinearMap::Select(_) => magnitude,
                };
                maps.iter().zip(magnitudes).map(scale_magnitude).sum::<f64>() + compute_max_magnitude(bias)
            }
            // The coefficient of each presence is a few times the largest message.
            Operation::Aggregate(aggregate) => {
                let presences =
                    aggregate.matches.iter().map(|potential| self.bounds[potential.presence.node].magnitude);
                8.0 * magnitudes.fold(0.0, f64::max) * presences.map(|magnitude| magnitude + 1.0).sum::<f64>()
            }
            _ => magnitudes.map(|magnitude| magnitude + 1.0).sum(),
        };
        (total < MAX_SAFE_MAGNITUDE).then_some(total)
    }

    /// A bound on the sum of the absolute terms that `relaxation` adds. `None` if it is too large.
    pub fn bound_relaxation_magnitudes(&self, relaxation: &Relaxation) -> Option<f64> {
        let slope_rows = relaxation.slopes.chunks_exact(self.node.width).enumerate();
        let scaled_operands =
            slope_rows.filter(|&(index, _)| self.is_active(index)).map(|(index, slopes)| {
                compute_max_magnitude(slopes) * self.bounds[self.node.operands[index]].magnitude
            });
        let total = scaled_operands.sum::<f64>() + bound_column_magnitudes(relaxation.residual.view());
        (total < MAX_SAFE_MAGNITUDE).then_some(total)
    }

    /// The number of roundings that one term of a linear bound on the node may go through.
    pub fn count_roundings(&self) -> usize {
        let widths = self.node.operands.iter().map(|&operand| self.bounds[operand].ranges.len());
        8 * self.node.operands.len() + widths.max().unwrap_or(0)
    }
}

/// A bound on the rounding error of a sum whose terms have at most `total_magnitude` together.
pub fn compute_slack(rounding_count: usize, total_magnitude: f64) -> f64 {
    compute_rounding_factor(rounding_count) * total_magnitude + MAX_UNDERFLOW_ERROR
}
