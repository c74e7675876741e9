//! The question as the user asked it, and its answer in exact arithmetic.

use std::time::Instant;

use dhncheck_core::error::Result;
use dhncheck_core::query::Question;
use dhncheck_core::term::{Formula, TermGraph};
use dhncheck_frontend::dhn::Loader;
use dhncheck_solve::{
    self as solve, Answer, Cardinalities, Options, PartialResult, UnknownReason, Verdict, WitnessSearch,
};

pub(crate) struct Query<'a> {
    pub loader: &'a Loader,
    pub question: Question<'a>,
    pub options: &'a Options,
    pub started: Instant,
}

impl Query<'_> {
    /// The options, with `share` of the time that is left.
    pub fn allocate_time(&self, share: f64) -> Options {
        self.options.with_remaining_timeout(self.started).with_timeout_share(share)
    }

    /// The limits on match counts in the scope. They refer to terms that this adds to `graph`.
    pub fn collect_cardinalities(&self, graph: &mut TermGraph) -> Cardinalities {
        let bounds = self.options.compute_implied_bounds(self.loader.graph.schema());
        Cardinalities::from_assumptions(graph, &self.loader.assumptions, bounds)
    }

    pub fn list_assumptions(&self) -> Vec<Formula> {
        self.loader.assumptions.iter().map(|assumption| assumption.formula).collect()
    }

    /// The answer in exact arithmetic. The goal of the `earlier` search must follow from the exact goal.
    pub fn decide_exactly(&self, earlier: Option<&WitnessSearch>) -> Result<Answer> {
        let graph = &self.loader.graph;
        let assumptions = &self.loader.assumptions;
        solve::decide_after(earlier, graph, assumptions, self.question, &self.allocate_time(1.0))
    }
}

/// The `exact` answer, or `Unknown` in place of a `Holds` that `obstacle` keeps from covering float32.
pub(crate) fn withhold_holds(exact: Answer, obstacle: &str) -> Answer {
    let exact_reason = match &exact.verdict {
        Verdict::Fails => return exact,
        Verdict::Holds => None,
        Verdict::Unknown(reason) => Some(Box::new(reason.clone())),
    };
    Answer {
        holds_only_exactly: exact.verdict == Verdict::Holds,
        verdict: Verdict::Unknown(UnknownReason::Float32 { obstacle: obstacle.into(), exact_reason }),
        engine: None,
        example: None,
        // The partial result of the exact search is not valid for float32.
        partial_result: PartialResult::default(),
        vacuity: None,
        ..exact
    }
}
