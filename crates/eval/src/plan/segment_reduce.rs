//! The forward kernel of [`SegmentReduce`](super::SegmentReduce). It processes a few columns at a time, so that the
//! accumulators stay in registers.

use std::array::from_fn;
use std::ops::Range;

use dhncheck_core::number::Number;
use smallvec::SmallVec;

use super::MatchTable;

/// Calls `function::<_, LANES>(arguments.., offset)` on chunks of 32, 8 or 1 columns that together cover `0..width`.
#[macro_export]
macro_rules! for_each_column_chunk {
    ($width:expr, $function:ident($($argument:expr),*)) => {{
        let mut offset = 0;
        while offset < $width {
            offset += match $width - offset {
                32.. => { $function::<_, 32>($($argument,)* offset); 32 }
                8.. => { $function::<_, 8>($($argument,)* offset); 8 }
                _ => { $function::<_, 1>($($argument,)* offset); 1 }
            };
        }
    }};
}

/// The match table of a case, and the matrices of its factors.
pub struct CaseOperands<'a, N> {
    pub match_table: &'a MatchTable,
    pub factors: SmallVec<&'a [N], 4>,
    pub width: usize,
}

impl<'a, N: Number> CaseOperands<'a, N> {
    /// The `LANES` columns of `row` of `matrix` that start at `offset`.
    #[inline(always)]
    pub fn get_lanes<const LANES: usize>(&self, matrix: &'a [N], row: u32, offset: usize) -> &'a [N; LANES] {
        matrix[row as usize * self.width + offset..].first_chunk().expect("the columns are within the row")
    }

    /// The `LANES` columns, starting at `offset`, of the product of the factor rows that `record` lists.
    #[inline(always)]
    pub fn compute_product<const LANES: usize>(&self, record: &[u32], offset: usize) -> [N; LANES] {
        let mut factors = self.factors.iter().zip(record);
        let Some((first, &row)) = factors.next() else { return from_fn(|_| N::from_u64(1)) };
        let mut product = self.get_lanes::<LANES>(first, row, offset).clone();
        for (matrix, &row) in factors {
            let next = self.get_lanes::<LANES>(matrix, row, offset);
            for lane in 0..LANES {
                product[lane] = product[lane].mul_number(&next[lane]);
            }
        }
        product
    }
}

/// Writes to `output` the `rows` of the maximum over `sources` if `is_max`, and otherwise of their sum.
#[inline(always)]
pub(super) fn reduce_rows<N: Number>(
    sources: &[CaseOperands<N>],
    is_max: bool,
    rows: Range<usize>,
    output: &mut [N],
) {
    let width = output.len() / rows.len();
    for (row, output) in rows.zip(output.chunks_exact_mut(width)) {
        for CaseOperands { match_table, factors, .. } in sources {
            factors
                .iter()
                .enumerate()
                .for_each(|(factor, matrix)| match_table.prefetch(row + 2, factor, matrix, width));
        }
        if is_max {
            for_each_column_chunk!(width, reduce_max(sources, row, output));
        } else {
            for_each_column_chunk!(width, reduce_sum(sources, row, output));
        }
    }
}

#[inline(always)]
fn reduce_sum<N: Number, const LANES: usize>(
    sources: &[CaseOperands<N>],
    row: usize,
    output: &mut [N],
    offset: usize,
) {
    let mut total: [N; LANES] = from_fn(|_| N::from_u64(0));
    for source in sources {
        for record in source.match_table.iter_records(row) {
            let product = source.compute_product::<LANES>(record, offset);
            let multiplicity = N::from_u64(record[record.len() - 1].into());
            for lane in 0..LANES {
                total[lane] = total[lane].add_number(&product[lane].mul_number(&multiplicity));
            }
        }
    }
    output[offset..offset + LANES].clone_from_slice(&total);
}

#[inline(always)]
fn reduce_max<N: Number, const LANES: usize>(
    sources: &[CaseOperands<N>],
    row: usize,
    output: &mut [N],
    offset: usize,
) {
    let mut maximum: [N; LANES] = from_fn(|_| N::from_u64(0));
    let mut is_first = true;
    for source in sources {
        for record in source.match_table.iter_records(row) {
            let product = source.compute_product::<LANES>(record, offset);
            if std::mem::take(&mut is_first) {
                maximum = product;
                continue;
            }
            for lane in 0..LANES {
                maximum[lane] = maximum[lane].max_number(&product[lane]);
            }
        }
    }
    output[offset..offset + LANES].clone_from_slice(&maximum);
}
