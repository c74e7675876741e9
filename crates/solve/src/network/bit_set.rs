//! Sets of candidates or node types, by index.

use fixedbitset::FixedBitSet;

/// A set of candidates of one pattern group, or of types of one abstraction.
pub type BitSet = FixedBitSet;

/// Returns the set of indices below `len` that satisfy `predicate`.
pub fn build_set(len: usize, predicate: impl Fn(usize) -> bool) -> BitSet {
    let block_size = usize::BITS as usize;
    let block = |start: usize| {
        (start..len.min(start + block_size))
            .fold(0, |block, i| block | usize::from(predicate(i)) << (i - start))
    };
    BitSet::with_capacity_and_blocks(len, (0..len).step_by(block_size).map(block))
}
