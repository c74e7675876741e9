//! Projections between the candidates of pattern groups, induced by homomorphisms between their shapes.

use dhncheck_core::term::Variable;

use super::bit_set::{BitSet, build_set};

/// Maps each candidate of the group `from` to the candidate of the group `onto` that its tuple contains at the same
/// root.
pub struct Projection {
    pub from: usize,
    pub onto: usize,
    /// For each variable of the image, the corresponding variable of the source tuple.
    pub map: Vec<Variable>,
    /// The number of variables in a source tuple, including the root.
    pub variable_count: usize,
    /// For each source candidate, its image, if it has one.
    pub images: Vec<Option<u32>>,
}

impl Projection {
    /// Returns the candidates whose image is in `set` or undefined.
    pub fn compute_preimage(&self, set: &BitSet) -> BitSet {
        build_set(self.images.len(), |candidate| self.is_in_preimage(candidate, set))
    }

    pub fn is_in_preimage(&self, candidate: usize, set: &BitSet) -> bool {
        self.images[candidate].is_none_or(|image| set.contains(image as usize))
    }

    /// Returns the images of `candidates` as a set of capacity `len`, or `None` if one has no image.
    pub fn compute_image(&self, candidates: impl Iterator<Item = usize>, len: usize) -> Option<BitSet> {
        let mut set = BitSet::with_capacity(len);
        for candidate in candidates {
            set.insert(self.images[candidate]? as usize);
        }
        Some(set)
    }

    /// Whether distinct tuples have distinct images.
    pub fn is_injective(&self) -> bool {
        (0..self.variable_count).all(|variable| self.map.contains(&variable))
    }

    pub fn is_symmetry(&self) -> bool {
        self.from == self.onto && self.is_injective()
    }

    /// Whether the projection is its own inverse and fixes no tuple, so that tuples occur in pairs.
    pub fn is_free_involution(&self, distinct_pairs: &[[Variable; 2]]) -> bool {
        let mappings = || self.map.iter().copied().enumerate();
        mappings().all(|(from, to)| self.map[to] == from)
            && mappings().any(|(from, to)| distinct_pairs.contains(&[from, to]))
    }
}
