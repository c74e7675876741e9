//! The contents of a certificate. `docs/certificates.md` describes the format for users.
//!
//! Every type here is serialised. Renaming a field or a variant invalidates stored certificates.

use dhncheck_core::term::Variable;
use serde::{Deserialize, Serialize};

use super::circuit::SatLiteral;
use super::propagation::format::PropagationProof;
use super::statement::{BinderId, Literal};

/// The evidence that a question holds. Serialised: do not rename its variants or fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Evidence {
    /// A database in scope whose element 0 satisfies the goal. Each fact is a relation index and a tuple.
    Example { size: usize, facts: Vec<(usize, Vec<usize>)> },
    /// Steps that derive the lemma that no element satisfies the goal.
    Proof { placements: Vec<Placement>, steps: Vec<Step> },
    /// The node classes, splits and slopes of a proof by bound propagation.
    Propagation(PropagationProof),
}

/// Assigns one shape of the statement to a group of shapes whose matches are counted together. Serialised: do not
/// rename its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    pub group: usize,
    /// Maps each variable of the shape to a variable of the group.
    pub order: Vec<Variable>,
}

/// One proof step. It appends to one list of the kernel, and may refer only to earlier entries. Serialised: do not
/// rename its variants.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    /// Adds a table whose rows are the open leaves of the tree. Each row adds a predicate: the conjunction of its path.
    Table(Vec<Node>),
    /// Replaces the cells for all later steps. The list gives a table index for each group.
    Cells(Vec<usize>),
    /// Adds a binder whose matches are the tuples in the cells with these indices.
    Binder(Vec<usize>),
    /// Adds the predicate that the binder has at least this many matches.
    AtLeast(u64, BinderId),
    /// Adds the lemma that no element satisfies all the literals. The proof is a branching tree with no open leaf.
    Bounded(Vec<Literal>, Vec<Node>),
    /// Adds the lemma that no element satisfies all the literals. The proof is a propositional refutation.
    Refuted(Vec<Literal>, Refutation),
}

/// A node of a branching tree. Trees are stored in pre-order, with the branch in which the split literal is true
/// first. Serialised: do not rename its variants.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Node {
    Split(Literal),
    /// The count constraints on the path are inconsistent.
    Impossible,
    /// The bounds refute this literal of the path.
    False(Literal),
    /// The path implies every literal of the lemma with this index.
    Lemma(usize),
    Open,
}

/// A clause set that holds in any database whose element 0 satisfies the refuted literals, and a proof that it is
/// unsatisfiable. Serialised: do not rename its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refutation {
    #[serde(rename = "world")]
    pub domain_kind: DomainKind,
    /// The indices of the lemmas that are asserted at every element.
    pub lemmas: Vec<usize>,
    pub instances: Vec<Instance>,
    /// Learnt clauses, each implied by the clauses before it.
    pub learnt: Vec<Vec<SatLiteral>>,
}

/// The elements over which a refutation is grounded. Serialised: do not rename its variants.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DomainKind {
    /// Element 0 and the Skolem constants that instances introduce. Two constants may denote the same element.
    Named,
    /// The elements within this distance of element 0. Requires a degree bound.
    Ball(usize),
    /// All elements. Requires a size bound.
    Whole,
}

/// A quantifier instantiation of a [`Predicate::AtLeast`](super::statement::Predicate::AtLeast). Serialised: do not
/// rename its variants.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Instance {
    /// Skolemisation: if the predicate holds at this element, fresh constants form a match.
    Witness(Literal, usize),
    /// If this tuple matches the binder's case with this index, the predicate that a match exists holds at its first
    /// element.
    Match(Literal, usize, Vec<usize>),
}
