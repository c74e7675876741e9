//! Propagates the gradients of a stage's `SegmentReduce` nodes to their factors.
//!
//! Each thread owns a range of rows of one factor's gradient, and scans all records that could add to them.

use std::hint::select_unpredictable;

use dhncheck_core::number::Float;
use dhncheck_eval::for_each_column_chunk;
use dhncheck_eval::plan::{BLOCK_ROWS, CaseOperands, ForwardPass, NodeId, Operation, SegmentReduce};
use itertools::Itertools;
use multiversion::multiversion;
use rayon::prelude::*;

/// One occurrence of a factor in a reduction.
struct FactorUse<'a, F> {
    source: CaseOperands<'a, F>,
    /// The factor's index in the case.
    factor_index: usize,
    /// The gradient of the reduction's output.
    gradient: &'a [F],
    /// For a max: the index of this case, and the argmax of each output entry.
    argmaxes: Option<(u32, &'a [Argmax])>,
}

/// A case index in the high 32 bits, and the index of a record within its row in the low 32 bits.
type Argmax = u64;

/// Consecutive rows of a factor's gradient.
struct GradientChunk<'a, F> {
    first_row: usize,
    entries: &'a mut [F],
}

/// `stage_gradients` holds the gradients of `nodes`, which form one stage. Adds to `earlier_gradients`, those of the
/// stages before it.
pub(super) fn scatter_gradients<F: Float>(
    forward_pass: &ForwardPass<F>,
    nodes: &[NodeId],
    stage_gradients: &[Vec<F>],
    earlier_gradients: &mut [Vec<Vec<F>>],
) {
    let plan = forward_pass.plan;
    let reductions =
        nodes.iter().zip(stage_gradients).filter_map(|(&node, gradient)| match &plan.nodes[node].operation {
            Operation::SegmentReduce(reduction) if !gradient.is_empty() => Some((node, reduction, gradient)),
            _ => None,
        });
    let reductions = reductions.collect_vec();
    let argmaxes: Vec<_> = reductions
        .par_iter()
        .map(|&(node, reduction, _)| {
            reduction.is_max.then(|| compute_argmaxes(forward_pass, node, reduction))
        })
        .collect();
    let mut uses = rustc_hash::FxHashMap::<_, Vec<_>>::default();
    for (&(node, reduction, gradient), argmaxes) in reductions.iter().zip(&argmaxes) {
        for (index, case) in reduction.cases.iter().enumerate() {
            for (factor_index, factor) in case.factors.iter().map(|&factor| &plan.nodes[factor]).enumerate() {
                let source = forward_pass.get_case_operands(case, plan.nodes[node].width);
                let argmaxes = argmaxes.as_deref().map(|argmaxes| (index as u32, argmaxes));
                uses.entry((factor.stage, factor.slot)).or_default().push(FactorUse {
                    source,
                    factor_index,
                    gradient,
                    argmaxes,
                });
            }
        }
    }
    let chunks_per_factor = rayon::current_num_threads().div_ceil(uses.len().max(1));
    let mut tasks = Vec::new();
    for (stage, matrices) in earlier_gradients.iter_mut().enumerate() {
        for (slot, matrix) in matrices.iter_mut().enumerate() {
            let Some(uses) = uses.get(&(stage, slot)) else { continue };
            let rows = plan.stages[stage].row_count.div_ceil(chunks_per_factor).max(BLOCK_ROWS);
            let parts = matrix.chunks_mut(rows * uses[0].source.width).enumerate();
            tasks.extend(parts.map(|(chunk_index, entries)| {
                (uses, GradientChunk { first_row: chunk_index * rows, entries })
            }));
        }
    }
    tasks
        .into_par_iter()
        .with_max_len(1)
        .for_each(|(uses, mut target)| accumulate_gradients(uses, &mut target));
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn accumulate_gradients<F: Float>(uses: &[FactorUse<F>], target: &mut GradientChunk<F>) {
    for factor_use in uses {
        let width = factor_use.source.width;
        for (row, gradient) in factor_use.gradient.chunks_exact(width).enumerate() {
            match factor_use.argmaxes {
                None => for_each_column_chunk!(width, accumulate_from_sum(factor_use, row, gradient, target)),
                Some((case, argmaxes)) => {
                    accumulate_from_max(factor_use, row, gradient, case, &argmaxes[row * width..], target)
                }
            }
        }
    }
}

#[inline(always)]
fn accumulate_from_sum<F: Float, const LANES: usize>(
    FactorUse { source, factor_index, .. }: &FactorUse<F>,
    row: usize,
    gradient: &[F],
    target: &mut GradientChunk<F>,
    offset: usize,
) {
    let gradient = *gradient[offset..].first_chunk::<LANES>().expect("the columns are within the row");
    for record in source.match_table.iter_records(row) {
        let Some(target_row) = target.get_row_mut(record[*factor_index], source.width) else { continue };
        let multiplicity = F::from_u64(record[record.len() - 1].into());
        let mut contribution = gradient;
        for contribution in &mut contribution {
            *contribution *= multiplicity;
        }
        for (other, (matrix, &row)) in source.factors.iter().zip(record).enumerate() {
            if other != *factor_index {
                let factor = source.get_lanes::<LANES>(matrix, row, offset);
                for lane in 0..LANES {
                    contribution[lane] *= factor[lane];
                }
            }
        }
        let target_row =
            target_row[offset..].first_chunk_mut::<LANES>().expect("the columns are within the row");
        for lane in 0..LANES {
            target_row[lane] += contribution[lane];
        }
    }
}

#[inline(always)]
fn accumulate_from_max<F: Float>(
    FactorUse { source, factor_index, .. }: &FactorUse<F>,
    row: usize,
    gradient: &[F],
    case: u32,
    argmaxes: &[Argmax],
    target: &mut GradientChunk<F>,
) {
    let records = source.match_table.get_row_entries(row);
    let factors = &source.factors[..];
    let width = source.width;
    if records.is_empty() {
        return;
    }
    for (column, (&gradient, &argmax)) in gradient.iter().zip(argmaxes).enumerate() {
        // The branch on the argmax case is unpredictable, so other cases add zero instead of being skipped.
        let (record, mut contribution) =
            select_unpredictable((argmax >> 32) as u32 == case, (argmax as u32, gradient), (0, F::zero()));
        let record = &records[record as usize * (factors.len() + 1)..];
        for (other, (matrix, &row)) in factors.iter().zip(record).enumerate() {
            if other != *factor_index {
                contribution *= matrix[row as usize * width + column];
            }
        }
        if let Some(target_row) = target.get_row_mut(record[*factor_index], width) {
            target_row[column] += contribution;
        }
    }
}

impl<F> GradientChunk<'_, F> {
    #[inline(always)]
    fn get_row_mut(&mut self, row: u32, width: usize) -> Option<&mut [F]> {
        self.entries.get_mut((row as usize).checked_sub(self.first_row)? * width..)?.get_mut(..width)
    }
}

/// For each output entry of a max, the last record that attains it.
fn compute_argmaxes<F: Float>(
    forward_pass: &ForwardPass<F>,
    node: NodeId,
    reduction: &SegmentReduce,
) -> Vec<Argmax> {
    let width = forward_pass.plan.nodes[node].width;
    let sources =
        reduction.cases.iter().map(|case| forward_pass.get_case_operands(case, width)).collect_vec();
    let mut argmaxes = vec![Argmax::MAX; forward_pass.get_matrix(node).len()];
    (
        argmaxes.par_chunks_mut(BLOCK_ROWS * width),
        forward_pass.get_matrix(node).par_chunks(BLOCK_ROWS * width),
    )
        .into_par_iter()
        .enumerate()
        .for_each(|(block, (argmaxes, maxima))| {
            find_block_argmaxes(&sources, block * BLOCK_ROWS, maxima, argmaxes)
        });
    argmaxes
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn find_block_argmaxes<F: Float>(
    sources: &[CaseOperands<F>],
    first_row: usize,
    maxima: &[F],
    argmaxes: &mut [Argmax],
) {
    let width = sources[0].width;
    for (row, (maxima, argmaxes)) in
        (first_row..).zip(maxima.chunks_exact(width).zip(argmaxes.chunks_exact_mut(width)))
    {
        for (case, source) in sources.iter().enumerate() {
            for_each_column_chunk!(width, find_case_argmaxes(source, case, row, maxima, argmaxes));
        }
    }
}

#[inline(always)]
fn find_case_argmaxes<F: Float, const LANES: usize>(
    source: &CaseOperands<F>,
    case: usize,
    row: usize,
    maxima: &[F],
    argmaxes: &mut [Argmax],
    offset: usize,
) {
    let maxima = maxima[offset..].first_chunk::<LANES>().expect("the columns are within the row");
    let mut record_indices = [u32::MAX; LANES];
    for (index, record) in source.match_table.iter_records(row).enumerate() {
        let product = source.compute_product::<LANES>(record, offset);
        for lane in 0..LANES {
            record_indices[lane] =
                if product[lane] == maxima[lane] { index as u32 } else { record_indices[lane] };
        }
    }
    for (argmax, record) in argmaxes[offset..].iter_mut().zip(record_indices) {
        *argmax = if record == u32::MAX { *argmax } else { (case as u64) << 32 | u64::from(record) };
    }
}
