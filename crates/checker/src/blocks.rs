//! Propagates constraints on the tuple counts of sets of cells to a count range per block. A block is a maximal set
//! of cells that no constraint distinguishes.

use itertools::Itertools;

use super::cells::{CellSet, Cells};
use super::count_range::CountRange;

/// Each propagation round is sound, so this limit affects only the tightness of the ranges.
const MAX_PROPAGATION_ROUNDS: usize = 8;

pub struct Block {
    pub cells: CellSet,
    /// The index of `cells` in [`Cells::interned_sets`].
    pub set_id: usize,
    pub count: CountRange,
}

/// Disjoint blocks that together contain all tuples of an element.
pub struct Blocks {
    pub list: Vec<Block>,
    /// Lists of block indices, each with the range of its total tuple count.
    pub unions: Vec<(Vec<usize>, CountRange)>,
}

impl Blocks {
    /// Partitions the `allowed` cells into blocks. Returns `None` if `constraints` are inconsistent.
    pub fn new(cells: &Cells, mut allowed: CellSet, constraints: &[(&CellSet, CountRange)]) -> Option<Self> {
        for (constrained_cells, count) in constraints {
            if count.max == 0 {
                allowed.difference_with(constrained_cells);
            }
        }
        let mut sets = vec![allowed];
        for (constrained_cells, _) in constraints {
            for index in 0..sets.len() {
                if !sets[index].is_subset(constrained_cells) && !sets[index].is_disjoint(constrained_cells) {
                    sets.push(&sets[index] & constrained_cells);
                    sets[index].difference_with(constrained_cells);
                }
            }
        }
        let collect_unions = |sets: &[CellSet]| {
            let find_overlapping = |constrained_cells| {
                sets.iter().positions(|set| !set.is_disjoint(constrained_cells)).collect_vec()
            };
            constraints
                .iter()
                .map(|&(constrained_cells, count)| (find_overlapping(constrained_cells), count))
                .collect_vec()
        };
        let counts = propagate_count_constraints(sets.len(), &collect_unions(&sets))?;
        let (sets, counts): (Vec<_>, Vec<_>) =
            sets.into_iter().zip(counts).filter(|(_, count)| count.max > 0).unzip();
        let unions = collect_unions(&sets);
        let create_block = |(set, count): (CellSet, _)| {
            let set_id = cells.interned_sets.borrow_mut().insert_full(set.clone()).0;
            Block { cells: set, set_id, count }
        };
        Some(Self { list: sets.into_iter().zip(counts).map(create_block).collect(), unions })
    }

    /// A range whose minimum is a lower bound on the number of tuples in `certain`, and whose maximum is `multiplier`
    /// times an upper bound on the number in `possible`.
    pub fn bound_tuple_count(&self, certain: &CellSet, possible: &CellSet, multiplier: u64) -> CountRange {
        let is_certain = self.list.iter().map(|block| block.cells.is_subset(certain)).collect_vec();
        let is_possible = self.list.iter().map(|block| !block.cells.is_disjoint(possible)).collect_vec();
        let sum_counts = |is_selected: &[bool]| {
            CountRange::sum_all(
                self.list
                    .iter()
                    .zip(is_selected)
                    .filter(|(_, is_selected)| **is_selected)
                    .map(|(block, _)| block.count),
            )
        };
        let mut count = CountRange::new(sum_counts(&is_certain).min, sum_counts(&is_possible).max);
        for (blocks, union_count) in &self.unions {
            if blocks.iter().all(|&block| is_certain[block]) {
                count.min = count.min.max(union_count.min);
            }
            if is_possible.iter().positions(|&is_possible| is_possible).all(|block| blocks.contains(&block)) {
                count.max = count.max.min(union_count.max);
            }
        }
        CountRange { max: count.max.saturating_mul(multiplier), ..count }
    }
}

/// Bounds propagation on the sum constraints `unions`: a block's count lies within the union's total minus the counts
/// of its other members. Returns one range per block, or `None` if the constraints are inconsistent.
fn propagate_count_constraints(
    block_count: usize,
    unions: &[(Vec<usize>, CountRange)],
) -> Option<Vec<CountRange>> {
    let mut counts = vec![CountRange::UNBOUNDED; block_count];
    for _ in 0..MAX_PROPAGATION_ROUNDS {
        let previous_counts = counts.clone();
        for (members, union_count) in unions {
            let member_total = CountRange::sum_all(members.iter().map(|&block| counts[block]));
            if member_total.min > union_count.max || member_total.max < union_count.min {
                return None;
            }
            for &block in members {
                let other_total = CountRange::sum_all(
                    members.iter().filter(|&&other| other != block).map(|&other| counts[other]),
                );
                let block_range = &mut counts[block];
                block_range.min = block_range.min.max(union_count.min.saturating_sub(other_total.max));
                if union_count.max != u64::MAX {
                    block_range.max = block_range.max.min(union_count.max.saturating_sub(other_total.min));
                }
            }
        }
        if counts == previous_counts {
            break;
        }
    }
    counts.iter().all(|count| count.min <= count.max).then_some(counts)
}
