//! The float32 margin of a proof. `docs/float32.md` defines the inference that it covers.
//!
//! `analysis` bounds the rounding error of each comparison, by the rules of `rounding`, in exact arithmetic. A
//! certificate only proposes margins. Each comparison needs one that is at least its error, and `weaken` moves its
//! threshold by that margin.

mod analysis;
mod rounding;
mod weaken;
mod written;

use dhncheck_core::budget::Budget;
use dhncheck_core::query::Classifier;
use dhncheck_core::term::{Formula, TermGraph};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::analysis::ErrorAnalysis;
use self::weaken::Weakener;
pub use self::written::WrittenClassifiers;
use super::claim::Claim;
use super::error::CheckError;
use super::exact::Exact;
use super::logic::NodeLogic;

/// A proposed margin is this multiple of its error, so that it survives small changes to the analysis.
const MARGIN_SLACK: f64 = 1.000_1;

/// The float32 part of a proof. Serialised: do not rename its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Margins {
    /// See [`WrittenClassifiers::all_arithmetic`].
    pub all_arithmetic: bool,
    /// The number of matches that is covered in each sum or mean that the scope leaves unbounded. It is `None` only if
    /// there is no such aggregate.
    pub max_matches: Option<u64>,
    /// Each comparison that has a rounding error uses the smallest of these that is at least that error.
    pub margins: Vec<f32>,
}

impl WrittenClassifiers {
    /// Margins for the rounding errors with up to `max_matches` matches in each unbounded sum or mean.
    pub fn propose_margins(
        &self,
        claim: Claim,
        max_matches: u64,
        budget: &Budget,
    ) -> Result<Margins, CheckError> {
        let mut analysis = self.create_analysis(claim, Some(max_matches), budget);
        let errors = analysis.bound_comparison_errors()?;
        let margins =
            errors.values().map(|error| ((error.to_approximate_f64() * MARGIN_SLACK) as f32).next_up());
        Ok(Margins {
            all_arithmetic: self.all_arithmetic,
            max_matches: analysis.uses_default_limit.then_some(max_matches),
            margins: margins.sorted_by(f32::total_cmp).dedup().collect(),
        })
    }

    /// Returns `graph` extended, and for each classifier two formulas: one that is true wherever some rounding
    /// accepts, and one that is true wherever some rounding rejects.
    pub(crate) fn build_possible_outcomes(
        &self,
        claim: Claim,
        margins: &Margins,
        budget: &Budget,
    ) -> Result<(TermGraph, Vec<[Formula; 2]>), CheckError> {
        let errors = self.create_analysis(claim, margins.max_matches, budget).bound_comparison_errors()?;
        let mut thresholds = FxHashMap::default();
        for (comparison, error) in errors {
            let is_sufficient = |margin: &Exact| *margin >= error;
            let margin =
                margins.margins.iter().copied().filter_map(Exact::from_float).filter(is_sufficient).min();
            let margin =
                margin.ok_or(CheckError::Invalid("a rounding error exceeds every float32 margin"))?;
            thresholds.insert(comparison, (self.comparisons[&comparison], margin));
        }
        let mut weakener = Weakener::new(self.graph.clone(), thresholds);
        let mut outcomes = Vec::new();
        for &Classifier { accept, .. } in &self.classifiers {
            outcomes.push([weakener.weaken_formula(accept)?, weakener.weaken_formula(!accept)?]);
        }
        Ok((weakener.graph, outcomes))
    }

    fn create_analysis<'a>(
        &'a self,
        claim: Claim,
        default_limit: Option<u64>,
        budget: &'a Budget,
    ) -> ErrorAnalysis<'a> {
        let mut graph = self.graph.clone();
        let assumptions = claim
            .assumptions
            .iter()
            .flat_map(|&formula| graph.build_global_assumptions(formula))
            .collect_vec();
        let logic = NodeLogic::new(graph, Formula::TRUE, &assumptions, claim.bounds, budget);
        ErrorAnalysis::new(self, logic, default_limit, budget)
    }
}
