//! Backpropagation: the gradient of a plan's result with respect to its tensors.
//!
//! Stages are processed from last to first. Within a stage, each block of rows is backpropagated through the nodes;
//! then `scatter` propagates the gradients of the reductions to earlier stages. The summation order does not depend
//! on the number of threads, so results are reproducible from a seed.

use std::ops::Range;

use dhncheck_bounds::rules::activation::scale_by_slopes;
use dhncheck_core::number::{Float, MatrixView};
use dhncheck_eval::evaluator::layer_norm;
use dhncheck_eval::plan::{
    BLOCK_ROWS, BlockBuffer, ForwardPass, Node, NodeId, Operation, Plan, split_into_blocks,
};
use itertools::Either::Right;
use itertools::izip;
use multiversion::multiversion;
use rayon::prelude::*;

use super::scatter::scatter_gradients;

/// The gradients of a stage's blocks are accumulated in at most this many partial sums.
const MAX_PARTIAL_SUMS: usize = 16;

/// The gradient of each tensor of a plan. Empty if it is zero or the tensor is not trained.
pub type Gradient<F> = Vec<Vec<F>>;

pub struct BackwardPass<F> {
    /// For each tensor, whether to compute its gradient.
    is_trained: Vec<bool>,
    /// For each node, whether it depends on a trained tensor.
    requires_gradient: Vec<bool>,
    /// For each node, whether the backward pass reads its forward values.
    retained_nodes: Vec<bool>,
    /// For each stage, the gradient of each node that requires one and is a reduction or is read by a later stage.
    matrices: Vec<Vec<Vec<F>>>,
}

impl<F: Float> BackwardPass<F> {
    pub fn new(plan: &Plan, is_trained: Vec<bool>) -> Self {
        let mut requires_gradient = Vec::new();
        for Node { operation, .. } in &plan.nodes {
            requires_gradient.push(
                operation.tensors().any(|tensor| is_trained[tensor])
                    || operation.inputs().iter().any(|&input| requires_gradient[input]),
            );
        }
        let allocate_matrix = |&id: &NodeId| {
            let node = &plan.nodes[id];
            let crosses_stages =
                node.last_reader_stage.is_some() || matches!(node.operation, Operation::SegmentReduce(_));
            let is_retained = requires_gradient[id] && crosses_stages || id == plan.output();
            vec![F::zero(); if is_retained { plan.row_count(id) * node.width } else { 0 }]
        };
        let matrices =
            plan.stages.iter().map(|stage| stage.nodes.iter().map(allocate_matrix).collect()).collect();
        let mut retained_nodes = vec![false; requires_gradient.len()];
        for (id, node) in plan.nodes.iter().enumerate() {
            let required_nodes = match node.operation {
                _ if !requires_gradient[id] => Vec::new(),
                Operation::SegmentReduce(ref reduction) => {
                    node.operation.inputs().into_iter().chain(reduction.is_max.then_some(id)).collect()
                }
                Operation::Dense { input, activation: Some(_), .. } => vec![id, input],
                Operation::Dense { input, activation: None, .. } => vec![input],
                Operation::Multiply(a, b) => requires_gradient[a]
                    .then_some(b)
                    .into_iter()
                    .chain(requires_gradient[b].then_some(a))
                    .collect(),
                Operation::DivideByCount(_, input)
                | Operation::Activate(_, input)
                | Operation::LayerNorm(input, _) => {
                    vec![input]
                }
                Operation::Constant(_)
                | Operation::Feature(..)
                | Operation::Concat(_)
                | Operation::Gather(..)
                | Operation::Add(..) => Vec::new(),
            };
            required_nodes.into_iter().for_each(|node| retained_nodes[node] = true);
        }
        Self { is_trained, requires_gradient, retained_nodes, matrices }
    }

    /// For each node, whether the forward pass must retain its matrix.
    pub fn retained_nodes(&self) -> &[bool] {
        &self.retained_nodes
    }

    /// The gradient of the dot product of the plan's result with `output_gradient`.
    pub fn compute_gradient(&mut self, forward_pass: &ForwardPass<F>, output_gradient: &[F]) -> Gradient<F> {
        let plan = forward_pass.plan;
        let output = &forward_pass.plan.nodes[forward_pass.plan.output()];
        self.matrices[output.stage][output.slot].copy_from_slice(output_gradient);
        let empty_gradient = || vec![Vec::new(); plan.tensors.len()];
        let mut total = empty_gradient();
        for (index, stage) in plan.stages.iter().enumerate().rev() {
            let (earlier_gradients, [stage_gradients, ..]) = self.matrices.split_at_mut(index) else {
                continue;
            };
            let context = BackwardContext {
                forward_pass,
                is_trained: &self.is_trained,
                requires_gradient: &self.requires_gradient,
            };
            let blocks = split_into_blocks(stage_gradients, stage.row_count);
            let blocks_per_sum = blocks.len().div_ceil(MAX_PARTIAL_SUMS).max(2);
            let backpropagate_block = |mut gradient, (block, slots)| {
                let rows = block * BLOCK_ROWS..stage.row_count.min((block + 1) * BLOCK_ROWS);
                backward_block(&context, &stage.nodes, rows, slots, &mut gradient);
                gradient
            };
            let partial_sums: Vec<_> = blocks
                .into_par_iter()
                .enumerate()
                .fold_chunks(blocks_per_sum, empty_gradient, backpropagate_block)
                .collect();
            total.par_iter_mut().enumerate().for_each(|(tensor, total): (usize, &mut Vec<F>)| {
                for part in partial_sums.iter().map(|part| &part[tensor]).filter(|part| !part.is_empty()) {
                    add_in_place(ensure_length(total, part.len()), part);
                }
            });
            scatter_gradients(forward_pass, &stage.nodes, stage_gradients, earlier_gradients);
            stage_gradients.par_iter_mut().for_each(|matrix| matrix.fill(F::zero()));
        }
        total
    }
}

#[inline(always)]
fn ensure_length<F: Float>(gradient: &mut Vec<F>, size: usize) -> &mut [F] {
    gradient.resize(size, F::zero());
    gradient
}

#[inline(always)]
fn add_in_place<F: Float>(total: &mut [F], addend: &[F]) {
    total.iter_mut().zip(addend).for_each(|(total, &addend)| *total += addend);
}

struct BackwardContext<'a, F> {
    forward_pass: &'a ForwardPass<'a, F>,
    is_trained: &'a [bool],
    requires_gradient: &'a [bool],
}

/// The gradient buffers, for one block, of the nodes that precede the current node.
struct BlockInputs<'a, 'b, F> {
    context: &'a BackwardContext<'a, F>,
    rows: Range<usize>,
    slots: &'a mut [BlockBuffer<'b, F>],
}

impl<'a, F: Float> BlockInputs<'a, '_, F> {
    fn get_width(&self, node: NodeId) -> usize {
        self.context.forward_pass.plan.nodes[node].width
    }

    /// The block's rows of `node` from the forward pass.
    fn get_forward_values(&self, node: NodeId) -> &'a [F] {
        &self.context.forward_pass.get_matrix(node)
            [self.rows.start * self.get_width(node)..self.rows.end * self.get_width(node)]
    }

    /// The accumulated gradient of `node`. Empty if it requires none.
    fn get_gradient_mut(&mut self, node: NodeId) -> &mut [F] {
        let size = self.rows.len() * self.get_width(node);
        let slot = &mut self.slots[self.context.forward_pass.plan.nodes[node].slot];
        if slot.is_empty() && self.context.requires_gradient[node] {
            *slot = Right(vec![F::zero(); size]);
        }
        slot
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn backward_block<F: Float>(
    context: &BackwardContext<F>,
    nodes: &[NodeId],
    rows: Range<usize>,
    mut slots: Vec<BlockBuffer<F>>,
    tensors: &mut Gradient<F>,
) {
    for &node in nodes.iter().rev() {
        let mut node_gradient = slots.pop().expect("each node has a slot");
        if context.requires_gradient[node] && !node_gradient.is_empty() {
            backpropagate_node(
                node,
                &mut node_gradient,
                BlockInputs { context, rows: rows.clone(), slots: &mut slots },
                tensors,
            );
        }
    }
}

/// Propagates `node_gradient`, the gradient of `node`, to the node's inputs and tensors.
#[inline(always)]
fn backpropagate_node<F: Float>(
    node: NodeId,
    node_gradient: &mut [F],
    mut inputs: BlockInputs<F>,
    tensors: &mut Gradient<F>,
) {
    let BackwardContext { forward_pass, is_trained, requires_gradient } = inputs.context;
    let width = inputs.get_width(node);
    match forward_pass.plan.nodes[node].operation {
        Operation::Constant(tensor) => {
            add_in_place(ensure_length(&mut tensors[tensor], width), node_gradient)
        }
        Operation::SegmentReduce(_) | Operation::Feature(..) => {}
        Operation::DivideByCount(sum, count) => {
            let counts = inputs.get_forward_values(count);
            for (sum, node_gradient, count) in izip!(
                inputs.get_gradient_mut(sum).chunks_exact_mut(width),
                node_gradient.chunks_exact(width),
                counts
            ) {
                sum.iter_mut()
                    .zip(node_gradient)
                    .for_each(|(sum, node_gradient)| *sum += node_gradient.div_count_or_zero(count));
            }
        }
        Operation::Concat(ref parts) => {
            let mut start = 0;
            for &part in parts {
                let size = inputs.get_width(part);
                for (part, node_gradient) in inputs
                    .get_gradient_mut(part)
                    .chunks_exact_mut(size)
                    .zip(node_gradient.chunks_exact(width))
                {
                    add_in_place(part, &node_gradient[start..]);
                }
                start += size;
            }
        }
        Operation::Gather(input, ref indices) => {
            let size = inputs.get_width(input);
            for (input_row, node_gradient) in
                inputs.get_gradient_mut(input).chunks_exact_mut(size).zip(node_gradient.chunks_exact(width))
            {
                indices
                    .iter()
                    .zip(node_gradient)
                    .for_each(|(&index, &node_gradient)| input_row[index] += node_gradient);
            }
        }
        Operation::Dense { input, matrix, bias, ref activation } => {
            if let Some(activation) = activation {
                scale_by_slopes(activation, node_gradient, inputs.get_forward_values(node));
            }
            if let Some(bias) = bias.filter(|&bias| is_trained[bias]) {
                let bias = ensure_length(&mut tensors[bias], width);
                node_gradient.chunks_exact(width).for_each(|row| add_in_place(bias, row));
            }
            let node_gradient = MatrixView::new(node_gradient, width);
            let columns = inputs.get_width(input);
            if is_trained[matrix] {
                let gradient = ensure_length(&mut tensors[matrix], width * columns);
                node_gradient.transposed().multiply(
                    MatrixView::new(inputs.get_forward_values(input), columns),
                    gradient,
                    true,
                );
            }
            if requires_gradient[input] {
                node_gradient.multiply(
                    MatrixView::new(&forward_pass.tensor_entries[matrix], columns),
                    inputs.get_gradient_mut(input),
                    true,
                );
            }
        }
        Operation::Add(a, b) => {
            [a, b].into_iter().for_each(|input| add_in_place(inputs.get_gradient_mut(input), node_gradient))
        }
        Operation::Multiply(a, b) => {
            for (input, other) in [(a, b), (b, a)].into_iter().filter(|&(input, _)| requires_gradient[input])
            {
                let other = inputs.get_forward_values(other);
                izip!(inputs.get_gradient_mut(input), &*node_gradient, other)
                    .for_each(|(input, &node_gradient, &other)| *input += node_gradient * other);
            }
        }
        Operation::Activate(ref activation, input) => {
            scale_by_slopes(activation, node_gradient, inputs.get_forward_values(input));
            add_in_place(inputs.get_gradient_mut(input), node_gradient);
        }
        Operation::LayerNorm(input, ref epsilon) => {
            let mut normalised = inputs.get_forward_values(input).to_vec();
            let epsilon = F::from_constant(epsilon);
            let gradients = inputs.get_gradient_mut(input).chunks_exact_mut(width);
            for (input, node_gradient, normalised) in
                izip!(gradients, node_gradient.chunks_exact(width), normalised.chunks_exact_mut(width))
            {
                let scale = layer_norm(normalised, &epsilon, 0);
                let sums = node_gradient
                    .iter()
                    .zip(&*normalised)
                    .fold([F::zero(); 2], |[a, b], (&node_gradient, &y)| {
                        [a + node_gradient, b + node_gradient * y]
                    });
                let [mean, projection] = sums.map(|sum| sum.div_integer(width as u64));
                izip!(input, node_gradient, normalised).for_each(|(input, &node_gradient, y)| {
                    *input += scale * (node_gradient - mean - *y * projection)
                });
            }
        }
    }
}
