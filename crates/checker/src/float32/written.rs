//! The input of the float32 analysis.

use std::sync::Arc;

use dhncheck_core::number::Tensor;
use dhncheck_core::query::Classifier;
use dhncheck_core::term::{Formula, TermGraph, Vector};
use rustc_hash::{FxHashMap, FxHashSet};

/// The classifiers of a claim as they are written, from the front end.
pub struct WrittenClassifiers {
    /// An extension of the graph of the claim.
    pub graph: TermGraph,
    pub classifiers: Vec<Classifier>,
    /// Whether all their arithmetic is computed in float32, and not only that of models with float32 weights.
    pub all_arithmetic: bool,
    /// For each unsigned comparison that is computed in float32, the number that it compares with zero.
    pub comparisons: FxHashMap<Formula, Vector>,
    /// The tensors that lowering computed exactly from other constants.
    pub folded_tensors: FxHashSet<Arc<Tensor>>,
    /// The constant expressions from which it computed them.
    pub folded_operands: Vec<Vector>,
}
