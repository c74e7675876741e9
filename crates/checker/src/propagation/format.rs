//! The evidence of a proof by bound propagation. `docs/certificates.md` describes it for users.
//!
//! Every type here is serialised. Renaming a field or a variant invalidates stored certificates.

use serde::{Deserialize, Serialize};

use crate::float32::Margins;

/// An index into [`PropagationProof::terms`].
pub type TermIndex = usize;
/// The number of classes that are defined before a class.
pub type ClassIndex = usize;

/// A formula, and whether it is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SignedTerm(pub TermIndex, pub bool);

/// A term and the index of one of its coordinates.
///
/// Coordinate 0 of a formula is its truth value. Coordinate 1 of a conjunction is 1 minus its number of false parts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TermCoordinate(pub TermIndex, pub usize);

/// A path from a class to a class of its neighbours. Each element is the index of a group, and an index into the
/// concatenation of that group's `any` and the classes of its requirements.
pub type SitePath = Vec<(usize, usize)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PropagationProof {
    /// If present, the proof also covers inference in float32.
    pub float32: Option<Margins>,
    pub terms: Vec<TermDefinition>,
    pub steps: Vec<ClassStep>,
}

/// A term of the question, or a new formula over earlier terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum TermDefinition {
    /// The subterm of the question with this structural hash.
    Hash(String),
    /// The label of the relation with this name.
    Label(String),
    And(Vec<SignedTerm>),
    /// The pattern with these atoms, and with one guard for each variable, has a match.
    Exists {
        atoms: Vec<AtomDefinition>,
        guards: Vec<SignedTerm>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AtomDefinition {
    /// The name of a relation, or `None` for equality.
    pub relation: Option<String>,
    pub is_true: bool,
    pub variables: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ClassStep {
    /// Adds a class.
    Define(ClassDefinition),
    /// Narrows the ranges of a class, from the current ranges of the classes of its neighbours.
    Refine(ClassIndex, Vec<BoundStep>),
}

/// The nodes, of any database in scope, that satisfy all `conditions`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClassDefinition {
    pub conditions: Vec<SignedTerm>,
    /// The vectors that the class has ranges for, besides the subterms of its conditions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<TermIndex>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupDefinition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub simplices: Vec<SimplexDefinition>,
}

/// Binders with one operator over the same matches, and the classes of those matches.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupDefinition {
    pub binders: Vec<TermIndex>,
    /// Whether there is at most one match, which makes every operator a sum.
    pub is_unique: bool,
    /// Each match lies in one of these.
    pub any: Vec<ClassIndex>,
    /// For each `(n, classes)`, at least `n` different matches lie in `classes`. Under `max`, a requirement applies
    /// only if there is a match.
    pub required: Vec<(u64, Vec<ClassIndex>)>,
}

/// Labels of which at most one is true.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SimplexDefinition {
    pub labels: Vec<TermIndex>,
    /// Whether one of them must be true.
    pub is_exhaustive: bool,
}

/// One step in the refinement of a class. Branches are stored in pre-order.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum BoundStep {
    /// Tightens endpoints of ranges at a site that represents one node, each by one backward pass.
    Tighten(SitePath, Vec<(TermCoordinate, Side, PassParameters)>),
    /// Shows that the branch has no node, by a backward pass that gives zero a positive lower bound.
    Refute(PassParameters),
    /// Starts the branch in which the coordinate is at most the number. The other branch follows its `Close`.
    SplitRange(SitePath, TermCoordinate, f64),
    /// Starts the branch in which the group with this index has no match. The other branch follows its `Close`.
    SplitPresence(SitePath, usize),
    /// Starts a branch about one node of `site` at which the sum of `terms` is at most `bound`. After its `Close`,
    /// that sum is at least `bound` at every node of `site`. In both, `id` names the inequality.
    Cut { id: usize, site: SitePath, terms: Vec<(TermCoordinate, f64)>, bound: f64 },
    /// Ends a branch that has been shown to have no node.
    Close,
}

/// The lower or the upper endpoint of a range, or side of a relaxation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Lower,
    Upper,
}

/// The parameters of a backward pass that differ from their defaults.
pub type PassParameters = Vec<(SitePath, ParameterKind, Vec<(TermCoordinate, f32)>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ParameterKind {
    /// The slope of a relaxation in its operand 0 or 1. The operands of a product are sorted by structural hash.
    Slope(Side, usize),
    /// The fraction, of what remains of a positive coefficient of a `max`, that goes to the requirement with this index.
    Share(usize),
    /// The Lagrange multiplier of an endpoint of a range.
    RangeMultiplier(Side),
    /// The Lagrange multiplier of the inequality with this id. Its coordinate is any one of the inequality.
    CutMultiplier(usize),
}
