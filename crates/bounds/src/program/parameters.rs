//! The tensors that training changes, and the terms that depend on them.

use std::sync::Arc;

use dhncheck_core::number::Tensor;
use dhncheck_core::term::{Term, TermGraph};
use rustc_hash::FxHashMap;

/// The trainable tensors of one term graph. The default has none.
#[derive(Clone, Default)]
pub struct TrainableTensors {
    indices: FxHashMap<Arc<Tensor>, usize>,
    dependence_cache: FxHashMap<Term, bool>,
}

impl TrainableTensors {
    /// Takes each trainable tensor with its index among the model's parameters.
    pub fn new(tensors: impl IntoIterator<Item = (Arc<Tensor>, usize)>) -> Self {
        Self { indices: tensors.into_iter().collect(), dependence_cache: FxHashMap::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.indices.is_empty()
    }

    pub fn find_index(&self, tensor: &Arc<Tensor>) -> Option<usize> {
        self.indices.get(tensor).copied()
    }

    /// Whether `term` depends on a trainable tensor.
    pub fn is_read_by(&mut self, graph: &TermGraph, term: Term) -> bool {
        if self.is_empty() {
            return false;
        }
        if let Some(&is_read) = self.dependence_cache.get(&term) {
            return is_read;
        }
        let is_read = graph.get_tensor(term).is_some_and(|tensor| self.find_index(tensor).is_some())
            || graph.get_children(term).into_iter().any(|child| self.is_read_by(graph, child));
        self.dependence_cache.insert(term, is_read);
        is_read
    }
}
