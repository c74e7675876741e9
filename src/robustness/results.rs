//! The options and the results of a robustness check.

use std::sync::Arc;
use std::time::Duration;

use dhncheck_solve::{Classification, Example, Verdict};

use crate::data::{ElementId, NamedDatabase};
use crate::shard::Shard;

/// The options of [`crate::Workspace::check_robustness`].
#[derive(Clone, Debug, PartialEq)]
pub struct RobustnessOptions {
    /// The share of the values that must be robust for the overall verdict to be `holds`. The default is 1.
    pub min_share: f64,
    /// Whether to decide the smaller budgets too, for [`ValueRobustness::radius`] and [`Robustness::curve`].
    pub computes_radii: bool,
    /// The part of the values to decide.
    pub shard: Option<Shard>,
}

impl Default for RobustnessOptions {
    fn default() -> Self {
        Self { min_share: 1.0, computes_radii: false, shard: None }
    }
}

impl RobustnessOptions {
    /// Returns `share` if it is from 0 to 1, and otherwise an error message.
    pub fn validate_share(share: f64) -> Result<f64, &'static str> {
        (0.0..=1.0).contains(&share).then_some(share).ok_or("expected a share from 0 to 1")
    }
}

/// The result for one value.
#[derive(Clone, Debug)]
pub struct ValueRobustness {
    /// Its id in the data.
    pub value: ElementId,
    /// Whether the classifier accepts it in the data.
    pub accepts: bool,
    /// Whether that is so on every database in scope.
    pub verdict: Verdict,
    /// With `computes_radii`, the largest number of edits that is proved safe; `None` if not even 0 is.
    pub radius: Option<usize>,
}

/// The results for all values.
#[derive(Clone, Debug)]
pub struct Robustness {
    /// The data that the ids refer to.
    pub data: Arc<NamedDatabase>,
    /// The values that the classifier applies to, or those that the scope selects.
    pub values: Vec<ValueRobustness>,
    /// With `computes_radii`, each budget with the number of values that are proved robust for it. A budget is a number
    /// of edits or, if the scope has none, a fraction of its noise.
    pub curve: Vec<(f64, usize)>,
    /// A witness for a value that needs the fewest edits.
    pub example: Option<Example>,
    /// The class of the question.
    pub class: Classification,
    /// Whether inference in float32 was part of the question.
    pub checks_float32: bool,
    /// With `checks_float32`, the largest rounding error of any comparison, if it has a bound.
    pub float32_error: Option<f64>,
    /// The wall-clock time taken.
    pub elapsed: Duration,
}
