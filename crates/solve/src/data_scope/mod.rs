//! Questions in a data scope, which the `perturbation` engine alone decides, and the use of data as a hint.

mod feature_solver;
mod hint;
mod search;

pub use self::hint::{DataMatches, find_data_matches, find_witness_in_data, find_witness_near_data};
pub(crate) use self::search::{DataSearch, DataSearchOutcome};
pub use self::search::{create_perturbation_problem, create_search_limits, extract_shrunk_witness};
