//! Ground circuits: terms unfolded at the values of a receptive field, as functions of choices and noisy inputs.

use std::ops::{Not, Range};
use std::sync::Arc;

use dhncheck_core::data::{ElementId, Feature};
use dhncheck_core::number::{Interval, Tensor};
use dhncheck_core::term::{Activation, AggregateOp};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::edits::Choice;

/// The index of a node. The dependencies of a node have lower indices.
pub type NodeId = usize;
/// The index of a choice in [`Circuit::choices`].
pub type ChoiceId = usize;

/// A node whose one coordinate is 0 or 1, with a sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Literal {
    pub node: NodeId,
    pub is_negated: bool,
}

impl Literal {
    /// Node 0 of every circuit is the constant 1.
    pub const TRUE: Self = Self::from_node(0);
    pub const FALSE: Self = Self { node: 0, is_negated: true };

    pub const fn from_node(node: NodeId) -> Self {
        Self { node, is_negated: false }
    }

    /// Returns `self` if `polarity` is true, and otherwise `!self`.
    pub fn with_polarity(self, polarity: bool) -> Self {
        if polarity { self } else { !self }
    }
}

impl Not for Literal {
    type Output = Self;

    fn not(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }
}

/// How an operand contributes to an affine node.
#[derive(Clone, Debug)]
pub enum LinearMap {
    /// Its coordinates are added to the outputs from this index on.
    Offset(usize),
    /// Output `i` gets the coordinate with the `i`th of these indices.
    Select(Arc<[usize]>),
    /// A matrix, with an upper bound on its largest absolute row sum.
    Matrix(Arc<Tensor>, f64),
}

/// A potential match of an aggregate. Its message is the operand with the same index.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    pub presence: Literal,
    /// The number of matches that it stands for. It exceeds 1 only for the constant matches of a mean.
    pub multiplicity: u64,
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub operator: AggregateOp,
    pub matches: Vec<Match>,
    /// Whether each presence that is not constant is an edit of its own. The budget then limits how many change.
    pub has_one_edit_per_match: bool,
    /// With `has_one_edit_per_match`, a value that occurs in all those edits.
    pub common_value: Option<ElementId>,
}

#[derive(Clone, Debug)]
pub enum Operation {
    /// Enclosures of constant coordinates.
    Constant(Arc<[Interval]>),
    /// 1 if the choice is made, and 0 if not.
    Choice(ChoiceId),
    /// The coordinates of [`Circuit::input_ranges`] from this index on.
    Input(usize),
    /// A bias plus one map of each operand.
    Affine {
        maps: SmallVec<LinearMap, 2>,
        bias: Vec<Interval>,
    },
    Product,
    Activation(Arc<Activation>),
    /// 1 if the operand is above zero, and 0 if not.
    Positive,
    /// The conjunction of the operands, each negated if its flag is set.
    And(SmallVec<bool, 8>),
    Aggregate(Box<Aggregate>),
}

#[derive(Clone, Debug)]
pub struct Node {
    pub operation: Operation,
    pub operands: SmallVec<NodeId, 2>,
    pub width: usize,
    /// Whether it depends on an input.
    pub is_noisy: bool,
}

impl Node {
    /// Iterates over its operands, and the presence nodes of its matches.
    pub fn iter_dependencies(&self) -> impl Iterator<Item = NodeId> {
        let matches = match &self.operation {
            Operation::Aggregate(aggregate) => &aggregate.matches[..],
            _ => &[],
        };
        self.operands.iter().copied().chain(matches.iter().map(|potential| potential.presence.node))
    }

    /// Whether its linear bounds are coordinate-wise slopes and a residual. Sums, means and affine nodes have other rules.
    pub fn has_relaxation(&self) -> bool {
        match &self.operation {
            Operation::Product | Operation::Activation(_) | Operation::Positive | Operation::And(_) => true,
            Operation::Aggregate(aggregate) => aggregate.operator == AggregateOp::Max,
            Operation::Constant(_)
            | Operation::Choice(_)
            | Operation::Input(_)
            | Operation::Affine { .. } => false,
        }
    }

    /// Iterates over the conjuncts of an `And`. Any other node has none.
    pub fn iter_conjuncts(&self) -> impl Iterator<Item = Literal> {
        let flags = if let Operation::And(flags) = &self.operation { &flags[..] } else { &[] };
        self.operands.iter().zip(flags).map(|(&node, &is_negated)| Literal { node, is_negated })
    }
}

/// What restricts a choice, besides the budget.
#[derive(Clone, Debug, Default)]
pub struct ChoiceRules {
    /// The insertions of rows that it implies, directly or not.
    pub required: Vec<ChoiceId>,
    /// The choices that are in one of its groups exclude it. A group is the facts that one key ties to one new row.
    pub exclusive_groups: SmallVec<usize, 1>,
}

/// A feature at one value, whose coordinates are inputs.
#[derive(Clone, Debug)]
pub struct InputRow {
    pub feature: Feature,
    pub value: ElementId,
    /// Its indices in [`Circuit::input_ranges`].
    pub inputs: Range<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Circuit {
    pub nodes: Vec<Node>,
    /// The nodes of the goals, and node 0.
    pub outputs: Vec<NodeId>,
    pub choices: IndexMap<Choice, ChoiceRules, FxBuildHasher>,
    pub input_rows: Vec<InputRow>,
    /// An enclosure of the range of each input.
    pub input_ranges: Vec<Interval>,
}

impl Circuit {
    pub fn get_choice(&self, id: ChoiceId) -> &Choice {
        self.choices.get_index(id).expect("the id is of this circuit").0
    }

    pub fn count_coordinates(&self) -> usize {
        self.nodes.iter().map(|node| node.width).sum()
    }

    /// Removes the nodes that `outputs` do not depend on, and renumbers `outputs`.
    pub fn remove_unused_nodes(&mut self, outputs: &mut [Literal]) {
        let mut is_used = vec![false; self.nodes.len()];
        for literal in outputs.iter().chain([&Literal::TRUE]) {
            is_used[literal.node] = true;
        }
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if is_used[id] {
                node.iter_dependencies().for_each(|dependency| is_used[dependency] = true);
            }
        }
        let mut new_ids = vec![0; self.nodes.len()];
        for (id, mut node) in
            std::mem::take(&mut self.nodes).into_iter().enumerate().filter(|&(id, _)| is_used[id])
        {
            node.operands.iter_mut().for_each(|operand| *operand = new_ids[*operand]);
            if let Operation::Aggregate(aggregate) = &mut node.operation {
                for Match { presence, .. } in &mut aggregate.matches {
                    presence.node = new_ids[presence.node];
                }
            }
            new_ids[id] = self.nodes.len();
            self.nodes.push(node);
        }
        outputs.iter_mut().for_each(|literal| literal.node = new_ids[literal.node]);
        self.outputs = outputs.iter().chain([&Literal::TRUE]).map(|literal| literal.node).collect();
    }
}
