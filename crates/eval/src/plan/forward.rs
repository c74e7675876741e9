//! Executes a plan: each stage in parallel, in blocks of rows that fit in the CPU cache.

use std::ops::Range;

use dhncheck_core::number::{INITIAL_PRECISION_BITS, Interval, Number, Rounded};
use itertools::Either::{self, Left, Right};
use itertools::{Itertools, izip};
use multiversion::multiversion;
use rayon::prelude::*;

use super::rounding_error::{ErrorAnalysis, ErrorInputs, RoundingErrorBound};
use super::segment_reduce::{CaseOperands, reduce_rows};
use super::{NodeId, Operation, Plan, ReductionCase};
use crate::evaluator::layer_norm;

/// The number of rows that pass through all nodes of a stage together.
pub const BLOCK_ROWS: usize = 128;

/// One block of a node: a slice of its matrix if that is retained, otherwise a temporary buffer that is initially
/// empty.
pub type BlockBuffer<'a, T> = Either<&'a mut [T], Vec<T>>;

/// Splits the `matrices` of a stage with `row_count` rows into blocks. The result is indexed by block, then by
/// matrix.
pub fn split_into_blocks<T>(matrices: &mut [Vec<T>], row_count: usize) -> Vec<Vec<BlockBuffer<'_, T>>> {
    let mut parts = Vec::from_iter(matrices.iter_mut().map(|matrix| {
        let width = matrix.len().checked_div(row_count).unwrap_or(0);
        matrix.chunks_mut(BLOCK_ROWS * width.max(1))
    }));
    let mut take_next_block =
        |_| parts.iter_mut().map(|part| part.next().map_or(Right(Vec::new()), Left)).collect();
    (0..row_count.div_ceil(BLOCK_ROWS)).map(&mut take_next_block).collect()
}

/// A plan with the values of its tensors and nodes.
pub struct ForwardPass<'p, N> {
    pub plan: &'p Plan,
    /// The entries of each tensor. Float types read them on every pass, so training updates them in place.
    pub tensor_entries: Vec<Vec<N>>,
    /// For each stage, the matrix of each retained node.
    matrices: Vec<Vec<Vec<N>>>,
    /// The rounding error bound of each row, indexed like `matrices`. Empty without `error_analysis`.
    error_bounds: Vec<Vec<Vec<RoundingErrorBound>>>,
    error_analysis: Option<ErrorAnalysis>,
    precision_bits: usize,
}

impl<N: Rounded> ForwardPass<'_, N> {
    /// For each row of the result of `plan`, which must have width 1, an interval that contains its exact value.
    pub(super) fn compute_enclosures(plan: &Plan) -> Vec<Interval> {
        let mut pass = ForwardPass::<N> {
            error_analysis: Some(ErrorAnalysis::new::<N>(plan)),
            ..ForwardPass::new(plan)
        };
        pass.forward(&[]);
        let rows = pass.get_matrix(plan.output()).iter().zip(pass.get_error_bounds(plan.output()));
        rows.map(|(centre, error_bound)| error_bound.to_enclosure(centre)).collect()
    }
}

impl<'p, N: Number> ForwardPass<'p, N> {
    pub fn new(plan: &'p Plan) -> Self {
        let entries = plan
            .tensors
            .iter()
            .map(|tensor| (0..tensor.len()).map(|i| N::from_tensor_entry(tensor, i)).collect());
        Self {
            plan,
            tensor_entries: entries.collect(),
            matrices: plan.stages.iter().map(|stage| vec![Vec::new(); stage.nodes.len()]).collect(),
            error_bounds: plan.stages.iter().map(|stage| vec![Vec::new(); stage.nodes.len()]).collect(),
            error_analysis: None,
            precision_bits: INITIAL_PRECISION_BITS,
        }
    }

    pub(super) fn with_precision_bits(self, precision_bits: usize) -> Self {
        Self { precision_bits, ..self }
    }

    /// Runs the plan, and returns the matrix of its output node.
    pub fn compute_result(mut self) -> Vec<N> {
        self.forward(&[]);
        self.get_matrix(self.plan.output()).to_vec()
    }

    /// The row-major matrix of `node`, which must be retained.
    #[inline]
    pub fn get_matrix(&self, node: NodeId) -> &[N] {
        &self.matrices[self.plan.nodes[node].stage][self.plan.nodes[node].slot]
    }

    /// The match table of `case` with the matrices of its factors, which have `width` columns.
    pub fn get_case_operands<'a>(&'a self, case: &'a ReductionCase, width: usize) -> CaseOperands<'a, N> {
        let factors = case.factors.iter().map(|&node| self.get_matrix(node)).collect();
        CaseOperands { match_table: &case.match_table, factors, width }
    }

    fn get_error_bounds(&self, node: NodeId) -> &[RoundingErrorBound] {
        &self.error_bounds[self.plan.nodes[node].stage][self.plan.nodes[node].slot]
    }

    /// Computes every node. Retains the matrices of the output node and of the nodes that are true in `retain`.
    pub fn forward(&mut self, retain: &[bool]) {
        let plan = self.plan;
        let is_retained = |node: NodeId| retain.get(node) == Some(&true);
        for (index, stage) in plan.stages.iter().enumerate() {
            let mut matrices = std::mem::take(&mut self.matrices[index]);
            let mut error_bounds = std::mem::take(&mut self.error_bounds[index]);
            for (&id, matrix, error_bound) in izip!(&stage.nodes, &mut matrices, &mut error_bounds) {
                let node = &plan.nodes[id];
                if matrix.is_empty()
                    && (is_retained(id) || node.last_reader_stage.is_some() || id == plan.output())
                {
                    *matrix = vec![N::from_u64(0); stage.row_count * node.width];
                    error_bound.resize(
                        if self.error_analysis.is_some() { stage.row_count } else { 0 },
                        RoundingErrorBound::default(),
                    );
                }
            }
            (
                split_into_blocks(&mut matrices, stage.row_count),
                split_into_blocks(&mut error_bounds, stage.row_count),
            )
                .into_par_iter()
                .enumerate()
                .for_each(|(block, (slots, error_bounds))| {
                    let rows = block * BLOCK_ROWS..stage.row_count.min((block + 1) * BLOCK_ROWS);
                    forward_block(self, &stage.nodes, rows, slots, error_bounds);
                });
            (self.matrices[index], self.error_bounds[index]) = (matrices, error_bounds);
            let inputs = stage.nodes.iter().flat_map(|&node| plan.nodes[node].operation.inputs());
            for node in inputs
                .filter(|&node| !is_retained(node))
                .map(|node| &plan.nodes[node])
                .filter(|node| node.last_reader_stage == Some(index))
            {
                self.matrices[node.stage][node.slot] = Vec::new();
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn forward_block<N: Number>(
    pass: &ForwardPass<N>,
    nodes: &[NodeId],
    rows: Range<usize>,
    mut slots: Vec<BlockBuffer<N>>,
    mut error_bounds: Vec<BlockBuffer<RoundingErrorBound>>,
) {
    let plan = pass.plan;
    for (slot, node) in nodes.iter().map(|&node| &plan.nodes[node]).enumerate() {
        let (earlier, [output, ..]) = slots.split_at_mut(slot) else { unreachable!("each node has a slot") };
        if output.is_empty() {
            *output = Right(vec![N::from_u64(0); rows.len() * node.width]);
        }
        let input = |node: NodeId| &earlier[plan.nodes[node].slot][..];
        compute_node_rows(pass, &node.operation, rows.clone(), input, output);
        if let Some(analysis) = &pass.error_analysis {
            let (earlier_bounds, [error_bound, ..]) = error_bounds.split_at_mut(slot) else {
                unreachable!("each node has a slot")
            };
            if error_bound.is_empty() {
                *error_bound = Right(vec![RoundingErrorBound::default(); rows.len()]);
            }
            let get_earlier_bounds = |node: NodeId| pass.get_error_bounds(node);
            let get_local = |node: NodeId| (input(node), &earlier_bounds[plan.nodes[node].slot][..]);
            analysis.compute_error_bounds(
                node,
                rows.start,
                ErrorInputs { plan, get_earlier_bounds: &get_earlier_bounds, get_local: &get_local },
                output,
                error_bound,
            );
        }
    }
}

/// Computes `rows` of a node. `input` returns the same rows of an earlier node of its stage.
#[inline(always)]
fn compute_node_rows<'a, N: Number>(
    pass: &ForwardPass<N>,
    operation: &Operation,
    rows: Range<usize>,
    input: impl Fn(NodeId) -> &'a [N],
    output: &mut [N],
) {
    let width = output.len() / rows.len();
    let input_rows = |node: NodeId| input(node).chunks_exact(pass.plan.nodes[node].width);
    match operation {
        Operation::Constant(tensor) => output.clone_from_slice(&pass.tensor_entries[*tensor]),
        Operation::SegmentReduce(reduction) => {
            let sources =
                reduction.cases.iter().map(|case| pass.get_case_operands(case, width)).collect_vec();
            reduce_rows(&sources, reduction.is_max, rows, output);
        }
        Operation::Feature(feature, feature_table, table) => {
            for (row, entries) in rows.zip(output.chunks_exact_mut(width)) {
                match table
                    .get_row_entries(row)
                    .first()
                    .and_then(|&element| feature_table.get(*feature, element))
                {
                    Some(feature_row) => entries
                        .iter_mut()
                        .zip(feature_row)
                        .for_each(|(entry, feature_value)| *entry = N::from_feature_value(feature_value)),
                    None => entries.fill(N::from_u64(0)),
                }
            }
        }
        Operation::DivideByCount(sum, count) => {
            for (row, sum, count) in izip!(output.chunks_exact_mut(width), input_rows(*sum), input(*count)) {
                row.iter_mut().zip(sum).for_each(|(mean, sum)| *mean = sum.div_count_or_zero(count));
            }
        }
        Operation::Concat(parts) => {
            let mut parts = parts.iter().map(|&part| input_rows(part)).collect_vec();
            for mut row in output.chunks_exact_mut(width) {
                for part in parts.iter_mut().filter_map(Iterator::next) {
                    let start;
                    (start, row) = row.split_at_mut(part.len());
                    start.clone_from_slice(part);
                }
            }
        }
        Operation::Gather(vector, indices) => {
            for (row, source_row) in output.chunks_exact_mut(width).zip(input_rows(*vector)) {
                row.iter_mut()
                    .zip(indices.iter())
                    .for_each(|(entry, &index)| entry.clone_from(&source_row[index]));
            }
        }
        Operation::Dense { input: vector, matrix, bias, activation } => {
            N::multiply_rows(
                &pass.plan.tensors[*matrix],
                &pass.tensor_entries[*matrix],
                input(*vector),
                output,
            );
            if let Some(bias) = bias {
                for row in output.chunks_exact_mut(width) {
                    row.iter_mut()
                        .zip(&pass.tensor_entries[*bias])
                        .for_each(|(entry, bias)| *entry = entry.add_number(bias));
                }
            }
            if let Some(activation) = activation {
                activation.apply_in_place(output, pass.precision_bits);
            }
        }
        Operation::Add(a, b) => {
            izip!(output, input(*a), input(*b)).for_each(|(sum, a, b)| *sum = a.add_number(b))
        }
        Operation::Multiply(a, b) => {
            izip!(output, input(*a), input(*b)).for_each(|(product, a, b)| *product = a.mul_number(b));
        }
        Operation::Activate(activation, vector) => {
            output.clone_from_slice(input(*vector));
            activation.apply_in_place(output, pass.precision_bits);
        }
        Operation::LayerNorm(vector, epsilon) => {
            output.clone_from_slice(input(*vector));
            let epsilon = N::from_constant(epsilon);
            for row in output.chunks_exact_mut(width) {
                layer_norm(row, &epsilon, pass.precision_bits);
            }
        }
    }
}
