//! The `perturbation` engine: decides a goal on a given database and on those that edits and noise reach from it.
//!
//! | Module | Contents |
//! |---|---|
//! | `scope`, `domain`, `edits` | The scope, the changes that it permits, and one set of such changes. |
//! | `ground` | Unfolds the goal at a root into a `circuit`, whose inputs are the changes in the receptive field. |
//! | `bounds` | Intervals and linear bounds on a circuit, under the budget of edits. |
//! | `search` | An attack, and branch and bound, for one root. |
//! | `replay`, `shrink` | Exact evaluation of a candidate, which alone constructs a [`Witness`]; fewer edits. |
//! | `roots` | Many roots: batched bounds, then searches on all cores. |
//!
//! A refutation is sound because every database in scope is an assignment of the circuit's inputs, branching partitions
//! those assignments, and a region is closed only by outward-rounded bounds or by exact evaluation. Declarations and
//! assumptions are added to the circuit only once a candidate violates them, which enlarges the set that is refuted.

mod bounds;
mod circuit;
mod domain;
mod edited_database;
mod edits;
mod ground;
mod problem;
mod region;
mod replay;
mod rewrite;
mod roots;
mod scope;
mod search;
mod shrink;

pub use edited_database::Subdatabase;
pub use edits::EditList;
pub use problem::{FeatureCoordinate, FeatureProblem, FeatureSolver, Problem, RootGoal};
pub use replay::Witness;
pub use roots::{RootOutcome, SearchLimits, decide_roots, rank_by_margin};
pub use scope::{DataScope, Noise, Perturbation};
pub use shrink::shrink_witness;
