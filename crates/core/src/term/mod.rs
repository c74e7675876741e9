//! The intermediate representation: a hash-consed DAG of terms, each a function of one database value.
//!
//! Networks and formulas both lower to it, and it is the only input of the engines and evaluators. A term is a
//! [`Formula`] or a [`Vector`]. The constructors on [`TermGraph`] simplify, so equivalent terms often share one node.

mod activation;
mod aggregate;
mod arithmetic;
mod canonical;
mod fragment;
mod global;
mod graph;
mod homomorphism;
mod ids;
mod intern;
mod logic;
mod modalities;
mod node;
mod pattern;
mod properties;
mod ratio;
mod rewrite;
mod smooth;
mod split;
mod store;

pub use activation::Activation;
pub use aggregate::{Aggregate, AggregateOp};
pub use fragment::Fragment;
pub use graph::TermGraph;
pub use ids::{Formula, Term, Vector};
pub use node::{FormulaNode, VectorNode};
pub use pattern::{Atom, AtomPredicate, Pattern, Variable};
pub use properties::{ConstructFlags, TermProperties};
pub use rewrite::Rewriter;
