//! Evaluates a whole database at once: one plan, executed over any number type.
//!
//! A [`Plan`] is a computation graph of matrices for one term on one database. It depends on the facts but not on the
//! weights, so training builds it once. It is built in four steps:
//!
//! 1. `factorise` rewrites each aggregate so that only edges and cyclic cores need to be enumerated.
//! 2. `lower` translates terms to nodes, and groups the nodes into stages.
//! 3. `matcher` enumerates the matches of each [`SegmentReduce`], and `merge` assigns one row to the elements that a
//!    stage cannot distinguish.
//! 4. `restrict` drops the rows that the requested results do not depend on.
//!
//! `forward` executes it, with `segment_reduce` for aggregates and `rounding_error` for error bounds.
//! [`BatchEvaluator`] combines these to compute exact verdicts.

mod batch;
mod factorise;
mod forward;
mod hubs;
mod lower;
mod match_table;
mod matcher;
mod merge;
mod restrict;
mod rounding_error;
mod segment_reduce;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use dhncheck_core::data::{Feature, FeatureTable};
use dhncheck_core::number::{Constant, Tensor};
use dhncheck_core::term::Activation;
use smallvec::SmallVec;

pub use batch::BatchEvaluator;
pub use forward::{BLOCK_ROWS, BlockBuffer, ForwardPass, split_into_blocks};
pub use match_table::{MatchTable, RowIndex};
pub use segment_reduce::CaseOperands;

/// An index into [`Plan::nodes`].
pub type NodeId = usize;
/// An index into [`Plan::tensors`].
pub(crate) type TensorId = usize;

#[derive(Clone, Default)]
pub struct Plan {
    /// In topological order. The last node is the output.
    pub nodes: Vec<Node>,
    pub stages: Vec<Stage>,
    pub tensors: Vec<Arc<Tensor>>,
}

/// Nodes that have the same rows, and are computed together, a block of rows at a time.
#[derive(Clone, Default)]
pub struct Stage {
    pub row_count: usize,
    pub nodes: Vec<NodeId>,
}

/// A matrix with a row for each row of its stage.
#[derive(Clone)]
pub struct Node {
    pub operation: Operation,
    pub width: usize,
    pub stage: usize,
    /// Its index in [`Stage::nodes`].
    pub slot: usize,
    /// The index of the last later stage that reads it, if any.
    pub last_reader_stage: Option<usize>,
}

/// `SegmentReduce` reads arbitrary rows of earlier stages. Every other operation reads the same row of its own stage.
#[derive(Clone)]
pub enum Operation {
    Constant(TensorId),
    SegmentReduce(SegmentReduce),
    /// Each row's single record names the element whose feature values it takes. A row with no record is zero.
    Feature(Feature, FeatureTable, MatchTable),
    /// A sum divided by a count, or zero where the count is zero.
    DivideByCount(NodeId, NodeId),
    Concat(Vec<NodeId>),
    Gather(NodeId, Arc<[usize]>),
    /// A fused matrix product, bias and activation. The sign of the activation's output determines its derivative, so
    /// the backward pass does not need the pre-activation.
    Dense {
        input: NodeId,
        matrix: TensorId,
        bias: Option<TensorId>,
        activation: Option<Arc<Activation>>,
    },
    Add(NodeId, NodeId),
    Multiply(NodeId, NodeId),
    Activate(Arc<Activation>, NodeId),
    LayerNorm(NodeId, Arc<Constant>),
}

/// For each row, the sum or the maximum of the products of gathered rows; zero if there are none.
#[derive(Clone)]
pub struct SegmentReduce {
    pub is_max: bool,
    pub cases: Vec<ReductionCase>,
}

/// The factors of one pattern, and the factor rows that its matches select.
#[derive(Clone)]
pub struct ReductionCase {
    pub factors: Vec<NodeId>,
    pub match_table: MatchTable,
}

impl Operation {
    /// The nodes that the operation reads.
    pub fn inputs(&self) -> SmallVec<NodeId, 4> {
        match self {
            Self::Constant(_) | Self::Feature(..) => SmallVec::new(),
            Self::SegmentReduce(reduction) => {
                reduction.cases.iter().flat_map(|case| &case.factors).copied().collect()
            }
            Self::Concat(parts) => parts[..].into(),
            Self::DivideByCount(a, b) | Self::Add(a, b) | Self::Multiply(a, b) => SmallVec::from([*a, *b]),
            Self::Gather(input, _)
            | Self::Dense { input, .. }
            | Self::Activate(_, input)
            | Self::LayerNorm(input, _) => SmallVec::from([*input]),
        }
    }

    /// The tensors that the operation reads.
    pub fn tensors(&self) -> impl Iterator<Item = TensorId> + use<> {
        match *self {
            Self::Constant(tensor) => [Some(tensor), None],
            Self::Dense { matrix, bias, .. } => [Some(matrix), bias],
            _ => [None, None],
        }
        .into_iter()
        .flatten()
    }
}

impl Node {
    /// The match tables that distinguish the node's rows. Empty unless the node reads the database.
    fn match_tables_mut(&mut self) -> Vec<&mut MatchTable> {
        match &mut self.operation {
            Operation::Feature(.., table) => vec![table],
            Operation::SegmentReduce(reduction) => {
                reduction.cases.iter_mut().map(|case| &mut case.match_table).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The node's cases if it is a `SegmentReduce`, otherwise an empty slice.
    fn cases_mut(&mut self) -> &mut [ReductionCase] {
        if let Operation::SegmentReduce(reduction) = &mut self.operation {
            &mut reduction.cases
        } else {
            &mut []
        }
    }
}

impl Plan {
    /// The node that holds the result.
    pub fn output(&self) -> NodeId {
        self.nodes.len() - 1
    }

    /// The number of rows of `node`.
    pub fn row_count(&self, node: NodeId) -> usize {
        self.stages[self.nodes[node].stage].row_count
    }
}
