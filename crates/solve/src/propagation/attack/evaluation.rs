//! The values and gradients of a circuit. Each lane evaluates it at another point.

use dhncheck_bounds::lanes::{Lanes, Scalar};
use dhncheck_bounds::program::Operation;
use dhncheck_bounds::rules::activation::scale_by_slopes;
use dhncheck_core::number::INITIAL_PRECISION_BITS;
use dhncheck_core::term::AggregateOp;
use multiversion::multiversion;

use super::circuit::{Circuit, Margin, Node};

pub struct Evaluation<'a, F> {
    circuit: &'a Circuit,
    /// For each node, one element for each coordinate.
    values: Vec<Vec<Lanes<F>>>,
    /// The gradients, indexed like `values`. They are zero between backward passes.
    gradients: Vec<Vec<Lanes<F>>>,
}

impl<'a, F: Scalar> Evaluation<'a, F> {
    pub fn new(circuit: &'a Circuit) -> Self {
        let create_zeros =
            || circuit.nodes.iter().map(|node| vec![Lanes::zero(); node.program.coordinate_count]).collect();
        Self { circuit, values: create_zeros(), gradients: create_zeros() }
    }

    /// Evaluates every node at `points`, which has one element for each unknown.
    pub fn evaluate_nodes(&mut self, points: &[Lanes<F>]) {
        (0..self.values.len()).for_each(|index| evaluate_node(self, index, points));
    }

    /// Returns the value of `margin` at the points of the last evaluation.
    pub fn get_margin(&self, margin: &Margin) -> Lanes<F> {
        self.values[margin.node][margin.coordinate] * Lanes::splat(margin.sign)
    }

    /// Returns the gradient of a weighted sum with respect to the unknowns. `weights` has one element per margin,
    /// followed by one for the score.
    pub fn compute_gradients(&mut self, weights: &[Lanes<F>]) -> Vec<Lanes<F>> {
        for (margin, &weight) in self.circuit.margins.iter().chain(&self.circuit.score).zip(weights) {
            self.gradients[margin.node][margin.coordinate] += weight * Lanes::splat(margin.sign);
        }
        let mut gradients = vec![Lanes::zero(); self.circuit.inputs.ranges.len()];
        (0..self.values.len()).rev().for_each(|index| backpropagate_node(self, index, &mut gradients));
        gradients
    }
}

/// Evaluates the node at `index`, after its matches.
#[multiversion(targets("x86_64+avx2+fma"))]
fn evaluate_node<F: Scalar>(evaluation: &mut Evaluation<F>, index: usize, points: &[Lanes<F>]) {
    let nodes = &evaluation.circuit.nodes;
    let Node { program, unknowns, matches } = &evaluation.circuit.nodes[index];
    let (values, earlier_values) =
        evaluation.values[..=index].split_last_mut().expect("the range is not empty");
    for (&coordinate, &unknown) in program.inputs.values().zip(unknowns) {
        values[coordinate] = points[unknown];
    }
    for (group, matches) in program.groups.iter().zip(matches) {
        let weight =
            Lanes::splat(if group.operator == AggregateOp::Mean { 1.0 / matches.len() as f64 } else { 1.0 });
        for (position, &child) in matches.iter().enumerate() {
            for (&output, &message) in group.outputs.iter().zip(&nodes[child].program.messages) {
                let message = earlier_values[child][message] * weight;
                let total = values[output];
                values[output] = match group.operator {
                    _ if position == 0 => message,
                    AggregateOp::Max => (message - total).select_by_sign(message, total),
                    AggregateOp::Sum | AggregateOp::Mean => total + message,
                };
            }
        }
    }
    for step in &program.steps {
        let (operands, outputs) = values.split_at_mut(step.outputs.start);
        let outputs = &mut outputs[..step.outputs.len()];
        if let Operation::Affine(affine) = &step.operation {
            affine.evaluate(operands, outputs);
            continue;
        }
        for (offset, output) in outputs.iter_mut().enumerate() {
            let [left, right] = step.get_operands(offset).expect("the step is not affine");
            *output = operands[left];
            match &step.operation {
                Operation::Activation(activation, _) => {
                    activation.apply_in_place(&mut output.0, INITIAL_PRECISION_BITS)
                }
                Operation::Positive(_) => *output = output.select_by_sign(Lanes::splat(1.0), Lanes::zero()),
                Operation::Product(..) => *output = *output * operands[right],
                Operation::Ball(_) | Operation::Affine(_) => {}
            }
        }
    }
}

/// Passes the gradients of the node at `index` on to its matches and to `unknown_gradients`.
#[multiversion(targets("x86_64+avx2+fma"))]
fn backpropagate_node<F: Scalar>(
    evaluation: &mut Evaluation<F>,
    index: usize,
    unknown_gradients: &mut [Lanes<F>],
) {
    let nodes = &evaluation.circuit.nodes;
    let Node { program, unknowns, matches } = &evaluation.circuit.nodes[index];
    let (gradients, earlier_gradients) =
        evaluation.gradients[..=index].split_last_mut().expect("the range is not empty");
    let values = &evaluation.values[index];
    for step in program.steps.iter().rev() {
        let (operands, outputs) = gradients.split_at_mut(step.outputs.start);
        let outputs = &outputs[..step.outputs.len()];
        if let Operation::Affine(affine) = &step.operation {
            affine.backpropagate(outputs, operands);
            continue;
        }
        for (offset, mut gradient) in outputs.iter().copied().enumerate() {
            let [left, right] = step.get_operands(offset).expect("the step is not affine");
            match &step.operation {
                Operation::Activation(activation, _) => {
                    scale_by_slopes(activation, &mut gradient.0, &values[left].0)
                }
                Operation::Positive(_) => continue,
                Operation::Product(..) => {
                    operands[right] += gradient * values[left];
                    gradient = gradient * values[right];
                }
                Operation::Ball(_) | Operation::Affine(_) => {}
            }
            operands[left] += gradient;
        }
    }
    for (group, matches) in program.groups.iter().zip(matches) {
        let weight =
            Lanes::splat(if group.operator == AggregateOp::Mean { 1.0 / matches.len() as f64 } else { 1.0 });
        for &child in matches {
            for (&output, &message) in group.outputs.iter().zip(&nodes[child].program.messages) {
                let mut gradient = gradients[output] * weight;
                if group.operator == AggregateOp::Max {
                    // A match that ties with another can raise the maximum alone, but cannot lower it.
                    gradient = (values[output] - evaluation.values[child][message])
                        .select_by_sign(Lanes::zero(), gradient);
                    gradients[output] = gradients[output] - gradient.positive_part();
                }
                earlier_gradients[child][message] += gradient;
            }
        }
    }
    for (&coordinate, &unknown) in program.inputs.values().zip(unknowns) {
        unknown_gradients[unknown] += gradients[coordinate];
    }
    Lanes::fill_with_zeros(gradients);
}
