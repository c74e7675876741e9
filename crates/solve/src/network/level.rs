//! One level of a plan: the terms that it evaluates, and the step for each.

use dhncheck_core::data::Feature;
use dhncheck_core::term::{AggregateOp, Formula, Pattern, Term, TermGraph, VectorNode};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

/// How a level obtains the value of a term.
#[derive(Clone, Copy)]
pub enum EvaluationStep {
    /// From the output at this index of the root's type in the previous abstraction.
    Inherited(usize),
    /// By branching on it as an opaque atom, which only the logic engines interpret.
    Atom,
    /// From the matches of the binder at this index.
    Binder(usize),
    /// From the search state's range for this feature.
    Feature(Feature),
    /// From its operands.
    Computed,
}

/// An aggregate, or a formula that requires a minimum number of matches.
pub struct Binder {
    pub operator: AggregateOp,
    pub width: usize,
    /// For a formula, the minimum match count that makes it true.
    pub min_count: Option<u64>,
    pub cases: Vec<BinderCase>,
}

impl Binder {
    pub fn reads_root(&self) -> bool {
        self.cases.iter().any(|case| case.pattern.iter_terms_at(0).next().is_some())
    }
}

pub struct BinderCase {
    pub pattern: Pattern,
    pub group: usize,
    /// The condition under which the root matches the pattern by a self-loop, which the neighbour group excludes.
    pub self_loop_condition: Formula,
}

#[derive(Default)]
pub struct Level {
    /// The terms that the next level reads. Each type has an abstract value for each of them.
    pub outputs: IndexSet<Term, FxBuildHasher>,
    /// In topological order: each term follows its operands.
    pub steps: IndexMap<Term, EvaluationStep, FxBuildHasher>,
    pub binders: Vec<Binder>,
    /// For each step, the maximum number of matrix products on a path to it within the level, and whether it needs
    /// a zonotope.
    matrix_depths: Vec<(usize, bool)>,
}

impl Level {
    /// Whether interval bounds would be loose at `step`, because it combines the outputs of earlier matrix
    /// products.
    pub fn needs_zonotope(&self, step: usize) -> bool {
        self.matrix_depths[step].1
    }

    pub fn add_step(&mut self, graph: &TermGraph, term: Term, step: EvaluationStep) {
        let node = term
            .as_vector()
            .filter(|_| matches!(step, EvaluationStep::Computed))
            .map(|vector| (graph.get_vector_node(vector), graph.width(vector)));
        let operands = if node.is_some() { graph.get_operands(term) } else { Default::default() };
        let operand_depths = operands
            .iter()
            .filter_map(|operand| Some(self.matrix_depths[self.steps.get_index_of(operand)?].0));
        let is_matrix = matches!(node, Some((VectorNode::Linear(..), _)));
        let matrix_depth = operand_depths.max().unwrap_or(0) + usize::from(is_matrix);
        let is_combination = matches!(node, Some((VectorNode::Linear(..) | VectorNode::Add(..), 2..)));
        self.matrix_depths.push((matrix_depth, is_combination && matrix_depth > 1));
        self.steps.insert(term, step);
    }

    pub fn uses_group(&self, group: usize) -> bool {
        self.binders.iter().flat_map(|binder| &binder.cases).any(|case| case.group == group)
    }
}
