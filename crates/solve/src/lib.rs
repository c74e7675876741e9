//! Decision procedures for the four questions.
//!
//! Each question reduces to one satisfiability `problem`: does some database in scope have a value that satisfies a
//! goal? After the preprocessing `passes`, each `engine` runs in a `portfolio`. It returns a `witness`, which only a successful replay can
//! construct, a proof that none exists, or no result. `question` converts that into an [`Answer`].

mod answer;
mod batch_replay;
mod cardinality;
mod chase;
mod classify;
mod counting;
mod data_scope;
mod decisive;
mod declarations;
mod degrees;
mod engine;
mod enumeration;
mod features;
mod finder;
mod ground;
mod instances;
mod locality;
mod named_witness;
mod network;
mod options;
mod passes;
mod portfolio;
mod problem;
mod propagation;
mod question;
mod root_factor;
pub mod sat;
mod search;
mod shrink;
mod simplify;
mod smt;
mod unknown;
mod witness;

pub use answer::{Answer, ClassifierOutput, Example, Vacuity, Verdict};
pub use cardinality::Cardinalities;
pub use classify::{Classification, Decidability, classify_data_scope};
pub use data_scope::{
    DataMatches, create_perturbation_problem, create_search_limits, extract_shrunk_witness,
    find_data_matches, find_witness_in_data, find_witness_near_data,
};
pub use engine::{EngineKind, EngineStatistics, PartialResult};
pub use finder::sample_witness_mutations;
pub use named_witness::{NamedEdits, NamedWitness};
pub use network::tabulate_as_logic;
pub use options::Options;
pub use propagation::{ProofTrace, TraceStep, TrainableGoal, estimate_max_score, trace_propagation_proof};
pub use question::{classify_question, decide, decide_after};
pub use search::{SearchOutcome, WitnessSearch, search_witness};
pub use simplify::{IntervalAnalysis, simplify_formulas};
pub use unknown::{EngineFailure, UnknownReason};
