//! The terms at one node, as straight-line code over a flat array of coordinates.
//!
//! The sources of a program are its inputs (labels and features) and the outputs of its groups (aggregates). Each step
//! computes a range of coordinates from coordinates with lower indices. Formulas are numbers that are 0 or 1.

mod affine;
mod compile;
mod operation;
mod parameters;

use std::ops::Range;
use std::sync::Arc;

use dhncheck_core::data::{Feature, Relation};
use dhncheck_core::term::{AggregateOp, Formula, Pattern, Variable, Vector};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use self::affine::Affine;
pub use self::compile::Compiler;
pub use self::operation::Operation;
pub use self::parameters::TrainableTensors;
use crate::matrix::Matrix;

/// An input of a node, read from the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Input {
    Label(Relation),
    /// One coordinate of a feature.
    Feature(Feature, usize),
}

/// What a program computes for the group that aggregates it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Messages {
    /// These vectors, at the node that a match assigns to this variable.
    AtVariable(Variable, Vec<Vector>),
    /// Products of factors at several variables. The program's node is the match itself, and it has one
    /// [`Source::Member`] group for each of those variables.
    Products(Vec<Vec<Option<Vector>>>),
}

/// The matches of one pattern, and what each contributes to a group.
#[derive(Clone, Debug)]
pub struct Case {
    /// It has no factors.
    pub pattern: Pattern,
    pub messages: Messages,
}

/// What a group ranges over.
#[derive(Clone, Debug)]
pub enum Source {
    Matches(Vec<Case>),
    /// In a program of [`Messages::Products`]: the one node at this variable, with the factors that are read there.
    Member(Variable, Vec<Vector>),
}

/// All aggregates with one operator over the same matches. They are bounded together, since they share their
/// neighbours.
#[derive(Clone, Debug)]
pub struct Group {
    pub operator: AggregateOp,
    pub source: Source,
    /// The coordinate that receives each element of [`Program::messages`] of the neighbours' programs.
    pub outputs: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub operation: Operation,
    pub outputs: Range<usize>,
    /// The index of the relaxation of its first output. An affine step has none.
    pub first_relaxation: usize,
}

impl Step {
    /// The operands of its output at `offset`, if the step is not affine. A unary step gives its operand twice.
    #[inline(always)]
    pub fn get_operands(&self, offset: usize) -> Option<[usize; 2]> {
        match self.operation {
            Operation::Affine(_) => None,
            Operation::Activation(_, operand) | Operation::Positive(operand) | Operation::Ball(operand) => {
                Some([operand + offset; 2])
            }
            Operation::Product(left, right) => Some([left + offset, right + offset]),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub coordinate_count: usize,
    pub relaxation_count: usize,
    /// The coordinate of each input.
    pub inputs: IndexMap<Input, usize, FxBuildHasher>,
    pub groups: Vec<Group>,
    pub steps: Vec<Step>,
    /// The coordinates of all messages, concatenated.
    pub messages: Vec<usize>,
    /// The coordinate of the truth value of each compiled formula. The keys have no negation.
    pub truth_values: IndexMap<Formula, usize, FxBuildHasher>,
    /// The first coordinate of each vector that is stored.
    pub vectors: FxHashMap<Vector, usize>,
    /// The first coordinate of each vector that is the output of a non-linear step or of a group.
    pub operator_outputs: FxHashMap<Vector, usize>,
    /// An upper bound on the number of terms in any sum of a backward pass through the steps.
    pub term_count: usize,
}

impl Program {
    /// Returns this program with each trainable tensor replaced by its element of `parameters`.
    #[must_use]
    pub fn with_parameters(&self, parameters: &[Arc<Matrix>]) -> Self {
        let mut program = self.clone();
        for step in &mut program.steps {
            if let Operation::Affine(affine) = &mut step.operation {
                affine.set_parameters(parameters);
            }
        }
        program
    }
}
