//! Chooses the coordinate whose range to split, from the adjoints of a backward pass. No verdict depends on it.

use dhncheck_core::number::{Interval, Number};
use dhncheck_core::term::{Activation, AggregateOp};

use crate::bounds::CircuitBounds;
use crate::circuit::{NodeId, Operation};

/// A split of one coordinate of a node at a threshold.
#[derive(Clone, Copy, Debug)]
pub struct SplitPoint {
    pub node: NodeId,
    pub coordinate: usize,
    pub threshold: f64,
}

#[derive(Clone, Default)]
pub struct SplitHeuristic {
    /// The input, or the output of a `max`, that moves the bound the most; and by how much.
    best_source: Option<(f64, SplitPoint)>,
    total_source_effect: f64,
    /// The unstable ReLU whose upper relaxation costs the most, and that cost.
    best_neuron: Option<(f64, SplitPoint)>,
    total_neuron_error: f64,
    /// The index and the coefficient of each input that the pass reached.
    pub input_slopes: Vec<(usize, f64)>,
}

fn keep_best(best: &mut Option<(f64, SplitPoint)>, score: f64, point: SplitPoint) {
    if score > best.map_or(0.0, |(best_score, _)| best_score) {
        *best = Some((score, point));
    }
}

impl SplitHeuristic {
    pub fn visit_node(&mut self, bounds: &CircuitBounds, id: NodeId, adjoint: &[f64]) {
        let node = &bounds.circuit.nodes[id];
        if !node.is_noisy || !bounds.is_variable(id) {
            return;
        }
        for (coordinate, &weight) in adjoint.iter().enumerate() {
            match &node.operation {
                Operation::Input(start) => {
                    self.input_slopes.push((start + coordinate, weight));
                    self.add_source(bounds, id, coordinate, weight);
                }
                Operation::Aggregate(aggregate) if aggregate.operator == AggregateOp::Max => {
                    self.add_source(bounds, id, coordinate, weight);
                }
                Operation::Activation(function) if matches!(**function, Activation::Leaky(_)) => {
                    let Interval { low, high } = bounds.get_ranges(node.operands[0])[coordinate];
                    if low < 0.0 && high > 0.0 {
                        let signed_error = weight * high * -low / (high - low);
                        self.total_neuron_error += signed_error.abs();
                        let point = SplitPoint { node: node.operands[0], coordinate, threshold: 0.0 };
                        keep_best(&mut self.best_neuron, signed_error, point);
                    }
                }
                _ => {}
            }
        }
    }

    fn add_source(&mut self, bounds: &CircuitBounds, node: NodeId, coordinate: usize, weight: f64) {
        let range = bounds.get_ranges(node)[coordinate];
        let (effect, threshold) = (weight.abs() * range.width(), range.to_approximate_f64());
        if range.low < threshold && threshold < range.high {
            self.total_source_effect += effect;
            keep_best(&mut self.best_source, effect, SplitPoint { node, coordinate, threshold });
        }
    }

    /// The best split and its estimated gain. Splitting a neuron removes its own error. Halving a source removes about half of its share of all errors.
    pub fn select_split(&self) -> Option<(f64, SplitPoint)> {
        let source = self.best_source.map(|(effect, point)| {
            (self.total_neuron_error * effect / self.total_source_effect / 2.0, point)
        });
        source.into_iter().chain(self.best_neuron).max_by(|a, b| a.0.total_cmp(&b.0))
    }
}
