//! First-order estimates of the effect of flipping a choice or moving an input, at one point.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::number::Number;
use dhncheck_core::term::AggregateOp;

use crate::bounds::{BackwardPass, CircuitBounds};
use crate::circuit::{Aggregate, Literal, NodeId, Operation};

pub struct Gradient {
    /// For each choice, the estimated increase if it is flipped.
    pub flip_gains: Vec<f64>,
    /// The partial derivative by each input.
    pub input_slopes: Vec<f64>,
}

impl Gradient {
    /// The gradient of `objective`, a scalar node with a sign, at the point of `bounds`.
    pub fn compute(
        bounds: &mut CircuitBounds,
        backward: &mut BackwardPass,
        objective: (NodeId, f64),
        budget: &Budget,
    ) -> Result<Self, AbortReason> {
        let circuit = bounds.circuit;
        let mut gradient = Self {
            flip_gains: vec![0.0; circuit.choices.len()],
            input_slopes: vec![0.0; circuit.input_ranges.len()],
        };
        backward.bound_number(bounds, objective, budget, |bounds, id, adjoint| {
            match &circuit.nodes[id].operation {
                Operation::Input(start) => {
                    gradient.input_slopes[*start..][..adjoint.len()].copy_from_slice(adjoint)
                }
                Operation::Choice(_) | Operation::And(_) => {
                    let is_true = bounds.get_truth(Literal::from_node(id)) == Some(true);
                    gradient.add_flip_gain(bounds, id, if is_true { -adjoint[0] } else { adjoint[0] });
                }
                Operation::Aggregate(aggregate) => gradient.add_match_gains(bounds, id, aggregate, adjoint),
                _ => {}
            }
        })?;
        Ok(gradient)
    }

    /// Credits `gain` to `node` if it is a choice, or else to the choices among its conjuncts.
    fn add_flip_gain(&mut self, bounds: &CircuitBounds, node: NodeId, gain: f64) {
        let nodes = &bounds.circuit.nodes;
        for id in nodes[node].iter_conjuncts().map(|conjunct| conjunct.node).chain([node]) {
            if let Operation::Choice(choice) = nodes[id].operation {
                self.flip_gains[choice] += gain;
            }
        }
    }

    fn add_match_gains(
        &mut self,
        bounds: &CircuitBounds,
        id: NodeId,
        aggregate: &Aggregate,
        adjoint: &[f64],
    ) {
        let messages = &bounds.circuit.nodes[id].operands;
        let get_value =
            |node: NodeId, coordinate: usize| bounds.get_ranges(node)[coordinate].to_approximate_f64();
        let is_present = |index: usize| bounds.get_truth(aggregate.matches[index].presence) == Some(true);
        let present_indices: Vec<_> = (0..messages.len()).filter(|&index| is_present(index)).collect();
        let count: f64 =
            present_indices.iter().map(|&index| aggregate.matches[index].multiplicity as f64).sum();
        for (index, potential) in aggregate.matches.iter().enumerate() {
            if potential.presence == Literal::TRUE {
                continue;
            }
            let sign = if is_present(index) { -1.0 } else { 1.0 };
            let compute_flipped_value = |coordinate: usize| {
                let (current, message) = (get_value(id, coordinate), get_value(messages[index], coordinate));
                match aggregate.operator {
                    _ if count + sign == 0.0 => 0.0,
                    _ if count == 0.0 => message,
                    AggregateOp::Sum => current + sign * message,
                    AggregateOp::Mean => (count * current + sign * message) / (count + sign),
                    AggregateOp::Max if sign > 0.0 || message < current => current.max(message),
                    AggregateOp::Max => {
                        let others = present_indices.iter().filter(|&&other| other != index);
                        others.map(|&other| get_value(messages[other], coordinate)).fold(f64::MIN, f64::max)
                    }
                }
            };
            let changes = (0..adjoint.len())
                .map(|coordinate| compute_flipped_value(coordinate) - get_value(id, coordinate));
            let gain = changes.zip(adjoint).map(|(change, weight)| change * weight).sum();
            self.add_flip_gain(bounds, potential.presence.node, gain);
        }
    }
}
