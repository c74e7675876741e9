//! Builds affine nodes from their summands.

use std::sync::Arc;

use dhncheck_bounds::rules::rounding::{MAX_SAFE_MAGNITUDE, MAX_UNDERFLOW_ERROR, compute_rounding_factor};
use dhncheck_core::number::{Interval, Number, Tensor, add_scaled};
use indexmap::IndexMap;
use itertools::Itertools;
use smallvec::SmallVec;

use super::builder::CircuitBuilder;
use crate::bounds::ranges::add_mapped_ranges;
use crate::circuit::{LinearMap, NodeId, Operation};

/// An aggregate of constant messages is compressed if it is at least this wide.
const MIN_COMPRESSED_WIDTH: usize = 64;

/// An affine node under construction.
pub struct AffineSum {
    maps: SmallVec<LinearMap, 2>,
    operands: SmallVec<NodeId, 2>,
    bias: Vec<Interval>,
}

pub fn create_matrix_map(matrix: Arc<Tensor>) -> LinearMap {
    let row_sums = matrix.multiply_magnitudes(&vec![1.0; matrix.column_count()]);
    let max_row_sum =
        row_sums.into_iter().fold(0.0, f64::max) * (1.0 + compute_rounding_factor(matrix.column_count()));
    let gain = if matrix.has_safe_magnitudes() { max_row_sum } else { f64::INFINITY };
    LinearMap::Matrix(matrix, gain)
}

impl AffineSum {
    pub fn new(width: usize) -> Self {
        Self { maps: SmallVec::new(), operands: SmallVec::new(), bias: vec![Interval::point(0.0); width] }
    }

    pub fn add_summand(&mut self, builder: &mut CircuitBuilder, map: LinearMap, operand: NodeId) {
        if let Some(ranges) = builder.as_constant(operand) {
            return add_mapped_ranges(&map, ranges, &mut self.bias);
        }
        if let LinearMap::Matrix(matrix, gain) = &map
            && gain.is_finite()
            && matrix.column_count() >= MIN_COMPRESSED_WIDTH
            && self.add_compressed_product(builder, matrix, operand).is_some()
        {
            return;
        }
        self.maps.push(map);
        self.operands.push(operand);
    }

    /// Adds `matrix * operand` if `operand` is an aggregate of constant messages, such as bag-of-words features. The
    /// coordinates that are equal in all messages are aggregated once, and multiplied by the sum of their columns.
    fn add_compressed_product(
        &mut self,
        builder: &mut CircuitBuilder,
        matrix: &Tensor,
        operand: NodeId,
    ) -> Option<()> {
        let node = builder.circuit.nodes[operand].clone();
        let Operation::Aggregate(_) = node.operation else { return None };
        let messages: Vec<_> = node
            .operands
            .iter()
            .map(|&message| builder.as_constant(message).cloned())
            .collect::<Option<_>>()?;
        let classes = group_equal_coordinates(&messages);
        let row_count = matrix.row_count();
        let mut columns = vec![vec![0.0; row_count]; classes.len()];
        let mut magnitudes = vec![0.0; matrix.column_count()];
        for (column, coordinates) in columns.iter_mut().zip(&classes) {
            for &coordinate in coordinates {
                add_scaled(column, 1.0, &matrix.transposed()[coordinate * row_count..][..row_count]);
                magnitudes[coordinate] = messages.iter().map(|message| message[coordinate].magnitude()).sum();
            }
        }
        if classes.is_empty() || magnitudes.iter().any(|&magnitude| magnitude > MAX_SAFE_MAGNITUDE) {
            return None;
        }
        // The rounding of the summed columns is an error term of the bias.
        let rounding_factor = compute_rounding_factor(matrix.column_count() + messages.len());
        for (bias, total) in self.bias.iter_mut().zip(matrix.multiply_magnitudes(&magnitudes)) {
            let error = rounding_factor * total + MAX_UNDERFLOW_ERROR;
            *bias = bias.add_number(&Interval { low: -error, high: error });
        }
        let compress_message = |message: &Arc<[Interval]>| {
            builder.add_constant(classes.iter().map(|coordinates| message[coordinates[0]]).collect())
        };
        let compressed_messages = messages.iter().map(compress_message).collect();
        self.operands.push(builder.push_node(node.operation, compressed_messages, classes.len()));
        let entries = (0..row_count).flat_map(|row| columns.iter().map(move |column| column[row])).collect();
        self.maps.push(create_matrix_map(Arc::new(Tensor::from_weights("", classes.len(), entries))));
        Some(())
    }

    pub fn finish(self, builder: &mut CircuitBuilder) -> NodeId {
        let Self { maps, operands, bias } = self;
        let width = bias.len();
        if operands.is_empty() {
            return builder.add_constant(bias.into());
        }
        builder.size += width;
        builder.push_node(Operation::Affine { maps, bias }, operands, width)
    }
}

/// Partitions the coordinates that are not zero in all `messages` into classes that are equal in each message.
fn group_equal_coordinates(messages: &[Arc<[Interval]>]) -> Vec<Vec<usize>> {
    let mut classes = IndexMap::<_, Vec<usize>, rustc_hash::FxBuildHasher>::default();
    for coordinate in 0..messages[0].len() {
        let column = || messages.iter().map(move |message| message[coordinate]);
        if column().any(|range| range != Interval::point(0.0)) {
            // Equal enclosures imply equal numbers only if they are points.
            let inexact_coordinate = column().any(|range| range.low != range.high).then_some(coordinate);
            let key = (inexact_coordinate, column().map(|range| range.low.to_bits()).collect_vec());
            classes.entry(key).or_default().push(coordinate);
        }
    }
    classes.into_values().collect()
}
