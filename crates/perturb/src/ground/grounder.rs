//! The state of grounding.

use dhncheck_core::budget::Budget;
use dhncheck_core::data::ElementId;
use dhncheck_core::term::{Formula, Vector};
use dhncheck_eval::evaluator::FilteredEvaluator;
use rustc_hash::FxHashMap;

use super::builder::CircuitBuilder;
use crate::circuit::{Circuit, LinearMap, Literal, NodeId};
use crate::problem::Problem;

/// Builds one circuit. Each term is grounded at most once at each value.
pub struct Grounder<'a> {
    pub(super) problem: &'a Problem,
    pub(super) budget: &'a Budget,
    pub(super) builder: CircuitBuilder<'a>,
    pub(super) formula_cache: FxHashMap<(Formula, ElementId), Literal>,
    pub(super) vector_cache: FxHashMap<(Vector, ElementId), NodeId>,
    pub(super) matrix_cache: FxHashMap<Vector, LinearMap>,
    /// Decides the comparisons of constants that intervals do not. Created on first use.
    pub(super) tie_evaluator: Option<FilteredEvaluator<'a>>,
}

impl<'a> Grounder<'a> {
    pub fn new(problem: &'a Problem, budget: &'a Budget) -> Self {
        Self {
            problem,
            budget,
            builder: CircuitBuilder::new(&problem.domain),
            formula_cache: FxHashMap::default(),
            vector_cache: FxHashMap::default(),
            matrix_cache: FxHashMap::default(),
            tie_evaluator: None,
        }
    }

    /// A measure of the memory of the circuit so far, in coordinates.
    pub fn get_size(&self) -> usize {
        self.builder.size
    }

    /// Returns the circuit of `outputs`, which are renumbered.
    pub fn finish(self, outputs: &mut [Literal]) -> Circuit {
        let mut circuit = self.builder.circuit;
        circuit.remove_unused_nodes(outputs);
        circuit
    }
}
