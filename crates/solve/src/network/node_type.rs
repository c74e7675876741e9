//! Node types: the elements of a layer abstraction.

use dhncheck_core::data::Relation;
use dhncheck_core::number::Enclosure;
use smallvec::SmallVec;

use super::abstract_value::{AbstractOutputs, AbstractValue};
use super::state::SearchState;

/// The (pattern group, candidate) pairs that a type must allow.
pub type RequiredCandidates = SmallVec<(usize, usize), 4>;

/// The parent and entity of a type. Consistency with adjacent nodes depends only on these.
pub type ParentKey = (usize, Option<Relation>);

/// An abstract node type. The types of an abstraction are disjoint, and cover every node of every database in
/// scope.
pub struct NodeType<N> {
    /// The index of its type in the previous abstraction.
    pub parent: usize,
    /// `Some` if the schema has entities.
    pub entity: Option<Relation>,
    pub state: SearchState,
    pub outputs: AbstractOutputs<N>,
}

impl<N: Enclosure> NodeType<N> {
    pub fn parent_key(&self) -> ParentKey {
        (self.parent, self.entity)
    }

    pub fn iter_numbers(&self) -> impl Iterator<Item = &N> {
        self.outputs
            .iter()
            .flat_map(|value| if let AbstractValue::Box(numbers) = value { &numbers[..] } else { &[] })
    }

    pub fn iter_truth_values(&self) -> impl Iterator<Item = Option<bool>> {
        self.outputs
            .iter()
            .filter_map(|value| if let AbstractValue::Bool(truth) = value { Some(*truth) } else { None })
    }

    pub fn allows_candidates(&self, required: &RequiredCandidates) -> bool {
        required.iter().all(|&(group, candidate)| self.state.groups[group].allowed.contains(candidate))
    }
}
