//! Finding the tensors of a model file that training must not change.

use std::sync::Arc;

use dhncheck_core::number::Tensor;
use dhncheck_core::term::{ConstructFlags, Term, TermGraph, Vector, VectorNode};
use rustc_hash::FxHashSet;

use super::model_file::{ModelFile, WeightInit};

impl ModelFile {
    /// Returns the buffers, the statistics of each `batch_norm`, and the stored vectors that standardise an input of
    /// `score`.
    pub fn collect_frozen_tensors(&self, graph: &TermGraph, score: Vector) -> Vec<Arc<Tensor>> {
        let mut constants = graph.batch_norm_statistics.clone();
        if self.may_have_undeclared_buffers() {
            constants.extend(collect_standardisation_constants(graph, score));
        }
        let subterms = graph.collect_subterms(constants.into_iter().map(Term::from));
        let buffers = self.parameters.iter().filter(|parameter| parameter.is_buffer);
        let buffers = buffers.map(|parameter| &parameter.tensor);
        subterms.into_iter().filter_map(|term| graph.get_tensor(term)).chain(buffers).cloned().collect()
    }

    /// Whether this is a trained network with no `buffer` item, as is every file exported before that item existed.
    fn may_have_undeclared_buffers(&self) -> bool {
        self.parameters.iter().all(|parameter| parameter.init == WeightInit::Stored && !parameter.is_buffer)
            && self.parameters.iter().any(|parameter| parameter.shape.len() == 2)
    }
}

/// Returns the constants `shift` and `scale` of each `(input + shift) * scale` in `score` whose `input` depends on no
/// parameter. A matrix or an aggregate may take the place of the scaling. An activation may not, because `shift` is then
/// a learned threshold.
fn collect_standardisation_constants(graph: &TermGraph, score: Vector) -> Vec<Vector> {
    let mut parameter_free_terms = FxHashSet::default();
    let mut constants = Vec::new();
    for term in graph.collect_subterms([score.into()]) {
        let children = graph.get_children(term);
        let is_parameter = graph.get_tensor(term).is_some_and(|tensor| tensor.name().is_some());
        if !is_parameter && children.iter().all(|child| parameter_free_terms.contains(child)) {
            parameter_free_terms.insert(term);
            continue;
        }
        let find_shift = |shifted: Vector| match *graph.get_vector_node(shifted) {
            VectorNode::Add(a, b) => split_constant_operand(graph, a, b)
                .filter(|&(input, _)| parameter_free_terms.contains(&Term::from(input)))
                .map(|(_, shift)| shift),
            _ => None,
        };
        match term.as_vector().map(|vector| graph.get_vector_node(vector)) {
            Some(&VectorNode::Multiply(a, b)) => {
                if let Some((shifted, scale)) = split_constant_operand(graph, a, b)
                    && let Some(shift) = find_shift(shifted)
                {
                    constants.extend([shift, scale]);
                }
            }
            Some(VectorNode::Linear(..) | VectorNode::Aggregate(_)) => {
                constants.extend(children.iter().filter_map(|child| find_shift(child.as_vector()?)));
            }
            _ => {}
        }
    }
    constants
}

/// If exactly one of `a` and `b` depends on the database, returns it and then the other, provided that the other is
/// computed without a matrix.
fn split_constant_operand(graph: &TermGraph, a: Vector, b: Vector) -> Option<(Vector, Vector)> {
    let (variable, constant) = match [a, b].map(|operand| graph.uses_any(operand, ConstructFlags::DATA)) {
        [true, false] => (a, b),
        [false, true] => (b, a),
        _ => return None,
    };
    let is_matrix_product = |term: Term| {
        term.as_vector().is_some_and(|vector| matches!(graph.get_vector_node(vector), VectorNode::Linear(..)))
    };
    let has_matrix = graph.collect_subterms([constant.into()]).into_iter().any(is_matrix_product);
    (!has_matrix).then_some((variable, constant))
}
