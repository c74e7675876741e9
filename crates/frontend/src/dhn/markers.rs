//! Lowering as written, for the float32 analysis.
//!
//! The constructors of the term graph simplify by identities of the rationals, which rounding does not respect. They
//! never fold a named constant. So this mode of lowering names every constant that takes part in arithmetic, and
//! multiplies every compared number by a named 1 of its own. These constants are the *markers*. No marker changes an
//! exact value, and replacing each by its literal gives the simplified terms again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use dhncheck_core::number::Tensor;
use dhncheck_core::term::{Formula, Term, TermGraph, Vector};
use rustc_hash::{FxHashMap, FxHashSet};

/// The width of the floats in which a parameter is stored. A greater variant implies more rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WeightPrecision {
    Double,
    /// 32 bits or fewer.
    Single,
}

/// The markers, comparisons and folded constants that lowering as written records.
#[derive(Default)]
pub struct Markers {
    /// For each marker, the literal of the same value.
    pub literals: FxHashMap<Vector, Vector>,
    /// For each comparison that a model computes, the number that it compares with zero.
    pub comparisons: FxHashMap<Formula, Vector>,
    /// The tensors that lowering computed exactly from other constants, such as the reciprocal of a divisor.
    pub folded_tensors: FxHashSet<Arc<Tensor>>,
    /// The constant expressions, other than literals, from which it computed them.
    pub folded_operands: Vec<Vector>,
    /// The parameters, and the folded tensors that come from parameters.
    pub parameters: FxHashMap<Arc<Tensor>, WeightPrecision>,
    /// Whether there is a `max(a, b)` or `min(a, b)`, whose term rounds more than the operation does.
    pub has_pointwise_extremum: bool,
    /// A hash of the source text up to the current comparison. Two copies of one file have the same comparisons.
    pub(super) source_hash: u64,
}

impl Markers {
    /// The precision of the parameters that `terms` read; `Single` if they differ.
    pub fn get_weight_precision(
        &self,
        graph: &TermGraph,
        terms: impl IntoIterator<Item = Term>,
    ) -> Option<WeightPrecision> {
        let tensors = graph.collect_subterms(terms).into_iter().filter_map(|term| graph.get_tensor(term));
        tensors.filter_map(|tensor| self.parameters.get(tensor).copied()).max()
    }

    pub(super) fn extend_source_hash(&mut self, part: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (self.source_hash, part).hash(&mut hasher);
        self.source_hash = hasher.finish();
    }

    pub(super) fn add_marker(&mut self, graph: &mut TermGraph, tensor: Arc<Tensor>) -> Vector {
        let literal = graph.constant_vector(tensor.to_rationals());
        let marker = graph.constant(tensor);
        self.literals.insert(marker, literal);
        marker
    }

    /// Names `tensor`, which was computed from the operands from index `first_operand` on.
    pub(super) fn add_folded_tensor(
        &mut self,
        graph: &TermGraph,
        tensor: Tensor,
        first_operand: usize,
    ) -> Arc<Tensor> {
        let operands = &self.folded_operands[first_operand..];
        let tensor = Arc::new(tensor.with_name(format!("folded from {operands:?}")));
        if let Some(precision) =
            self.get_weight_precision(graph, operands.iter().map(|&operand| operand.into()))
        {
            self.parameters.insert(Arc::clone(&tensor), precision);
        }
        self.folded_tensors.insert(Arc::clone(&tensor));
        tensor
    }
}
