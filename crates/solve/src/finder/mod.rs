//! The finder engine: searches for witnesses in any scope, and decides questions under `--max-size`.
//!
//! It has two concurrent workers: local search, which suits trained networks, and SAT over increasing sizes, which
//! suits tight logical constraints. Only the SAT worker can prove `Unsat`, and only once it has reached the user's
//! size bound or one derived from cardinalities.

mod annealing;
mod compressed_database;
mod distance;
mod feature_sampler;
mod mutator;
mod neighbours;
mod sat_search;

pub(crate) use annealing::AnnealingEngine;
pub use neighbours::sample_witness_mutations;
pub(crate) use sat_search::SatFinderEngine;
