//! Proofs that no value meets the goal of a question under any rounding.

use std::time::{Duration, Instant};

use dhncheck_core::error::Result;
use dhncheck_core::query::Question;
use dhncheck_core::term::{Formula, TermGraph};
use dhncheck_solve::{
    Answer, Cardinalities, Options, PartialResult, SearchOutcome, Verdict, WitnessSearch, search_witness,
};
use itertools::Itertools;

use super::analysis::{Analysis, ErrorBounds, MinDeviations};
use super::counterexample::find_float32_counterexample;
use super::deviation::{bound_deviations, list_layer_norms};
use super::models::RoundedModels;
use super::query::{Query, withhold_holds};
use super::rounding::UnboundedReason;
use super::weaken::{Weakener, remove_markers};

/// Where the scope leaves a sum or a mean unbounded, a proof covers 2 to the power of at least this many matches.
const MIN_MATCH_EXPONENT: u32 = 8;
/// That number of matches.
pub const MIN_COVERED_MATCHES: u64 = 1 << MIN_MATCH_EXPONENT;
/// The error analysis gives no bound for a sum of more terms than 2 to this power.
const MAX_MATCH_EXPONENT: u32 = 19;
/// The share of the time limit for the first search. The rest is left for the question in exact arithmetic.
const FIRST_SEARCH_SHARE: f64 = 0.85;
/// A proof for more matches gets this multiple of the time of the first proof, and at least `MIN_EXTENSION_TIMEOUT`.
const EXTENSION_TIME_FACTOR: u32 = 2;
const MIN_EXTENSION_TIMEOUT: Duration = Duration::from_millis(100);

/// How the goal is weakened. The default is the quickest to decide, and each field makes the goal stronger.
#[derive(Default)]
struct Refinements {
    /// Whether databases with more matches than the limit are left out. If not, they get the same error bounds.
    restricts_matches: bool,
    /// Whether a comparison that both classifiers read has one truth value at each value.
    is_deterministic: bool,
    min_deviations: MinDeviations,
}

struct Attempt {
    search: WitnessSearch,
    errors: ErrorBounds,
    goal: Formula,
}

struct Prover<'a> {
    query: &'a Query<'a>,
    models: &'a mut RoundedModels,
    cardinalities: Cardinalities,
    refinements: Refinements,
}

/// The answer to a question other than `Nonempty`.
pub(super) fn prove_for_all_roundings(query: &Query, models: &mut RoundedModels) -> Result<Answer> {
    let cardinalities = query.collect_cardinalities(&mut models.graph);
    let mut prover = Prover { query, models, cardinalities, refinements: Refinements::default() };
    let mut exact = None;
    // The deviation bounds for `layer_norm` need extra proofs, so they are skipped unless the exact verdict is `Holds`.
    if !list_layer_norms(prover.models).is_empty() {
        let answer = query.decide_exactly(None)?;
        if answer.verdict != Verdict::Holds {
            return Ok(answer);
        }
        if let Ok(errors) = prover.bound_errors(MIN_MATCH_EXPONENT) {
            prover.refinements.min_deviations =
                bound_deviations(query, prover.models, &errors, answer.elapsed);
        }
        exact = Some(answer);
    }
    let started = Instant::now();
    let first = prover.run_attempt(MIN_MATCH_EXPONENT, &query.allocate_time(FIRST_SEARCH_SHARE));
    let proof_time = started.elapsed();
    // The weakened goal follows from the exact one on the whole scope, so its proof is also the exact proof.
    let exact =
        exact.map_or_else(|| query.decide_exactly(first.as_ref().ok().map(|first| &first.search)), Ok)?;
    let first = match first {
        Ok(first) => first,
        Err(unbounded) => return Ok(withhold_holds(exact, &unbounded.format_message())),
    };
    match (&exact.verdict, &first.search.outcome) {
        (Verdict::Fails, _) => Ok(exact),
        (_, SearchOutcome::Unsat(_)) => Ok(prover.extend_proof(exact, first.errors, proof_time)),
        (Verdict::Unknown(_), SearchOutcome::Unknown(_)) => Ok(Answer {
            partial_result: first.search.partial_result,
            float32_error: Some(first.errors.get_largest()),
            ..exact
        }),
        _ => prover.resolve_near_tie(exact, first),
    }
}

impl Prover<'_> {
    fn bound_errors(&self, match_exponent: u32) -> Result<ErrorBounds, UnboundedReason> {
        let Self { models, cardinalities, refinements, .. } = self;
        Analysis::for_scope(models, cardinalities, 1 << match_exponent, &refinements.min_deviations)
            .bound_errors()
    }

    fn run_attempt(&mut self, match_exponent: u32, options: &Options) -> Result<Attempt, UnboundedReason> {
        let errors = self.bound_errors(match_exponent)?;
        Ok(self.search_near_ties(errors, match_exponent, options))
    }

    fn search_near_ties(&mut self, errors: ErrorBounds, match_exponent: u32, options: &Options) -> Attempt {
        let goal = self.build_goal(&errors);
        let mut assumptions = self.query.list_assumptions();
        if self.refinements.restricts_matches {
            assumptions.extend(self.build_match_limits(&errors, 1 << match_exponent));
        }
        Attempt { search: search_witness(&self.models.graph, &assumptions, goal, options), errors, goal }
    }

    /// The values that may refute the question under some rounding.
    fn build_goal(&mut self, errors: &ErrorBounds) -> Formula {
        let RoundedModels { graph, markers, classifiers, .. } = &mut *self.models;
        let question = self.query.question.with_classifiers(classifiers);
        let is_deterministic = self.refinements.is_deterministic;
        let weaken = |graph: &mut TermGraph, formula| {
            let weakened = if is_deterministic {
                formula
            } else {
                Weakener::new(markers, errors).weaken(graph, formula)
            };
            remove_markers(markers, errors).rewrite_formula(graph, weakened)
        };
        // With `float32`, each file is a separate inference run, and two runs of one network may round differently.
        let build_difference = |graph: &mut TermGraph, accepted: Formula, rejected: Formula| {
            let conjuncts = [weaken(graph, accepted), weaken(graph, !rejected)];
            graph.and(conjuncts)
        };
        match question {
            Question::Subsumes(wider, narrower) if self.query.options.float32 => {
                build_difference(graph, narrower.accept, wider.accept)
            }
            Question::Equivalent(a, b) if self.query.options.float32 => {
                let differences = [(a, b), (b, a)].map(|(a, b)| build_difference(graph, a.accept, b.accept));
                graph.or(differences)
            }
            _ => {
                let goal = question.build_goal(graph);
                weaken(graph, goal)
            }
        }
    }

    /// Formulas that are true of every value if no unbounded pattern has more than `limit` matches.
    fn build_match_limits(&mut self, errors: &ErrorBounds, limit: u64) -> Vec<Formula> {
        let mut limits = Vec::new();
        for pattern in &errors.unbounded_patterns {
            let count = self.models.graph.count(std::slice::from_ref(pattern));
            let exceeds_limit = self.models.graph.at_least(count, (limit + 1).into());
            // The matches of a pattern with a rounded guard are not those of its exact form.
            if self.models.list_rounded_comparisons(exceeds_limit).is_empty() {
                let RoundedModels { graph, markers, .. } = &mut *self.models;
                limits.push(remove_markers(markers, errors).rewrite_formula(graph, !exceeds_limit));
            }
        }
        limits
    }

    /// Continues after the `first` search failed to prove a question whose `exact` answer is not `Fails`.
    fn resolve_near_tie(mut self, exact: Answer, first: Attempt) -> Result<Answer> {
        if let SearchOutcome::Sat(_, engine) = first.search.outcome
            && let Some(example) =
                find_float32_counterexample(self.query, self.models, first.goal, &first.search)?
        {
            return Ok(Answer {
                verdict: Verdict::Fails,
                holds_only_exactly: exact.verdict == Verdict::Holds,
                engine,
                example: Some(example),
                partial_result: PartialResult::default(),
                vacuity: None,
                float32_error: Some(first.errors.get_largest()),
                ..exact
            });
        }
        let mut last = first;
        if exact.verdict == Verdict::Holds && self.enable_refinements(&last.errors) {
            let started = Instant::now();
            let options = Options { witness_hint: None, ..self.query.allocate_time(1.0) };
            last = self.run_attempt(MIN_MATCH_EXPONENT, &options).unwrap_or(last);
            if let SearchOutcome::Unsat(_) = last.search.outcome {
                return Ok(self.extend_proof(exact, last.errors, started.elapsed()));
            }
        }
        Ok(withhold_holds(
            Answer { float32_error: Some(last.errors.get_largest()), ..exact },
            &last.describe_failure(),
        ))
    }

    /// Turns on the other refinements that apply, and returns whether there is one.
    fn enable_refinements(&mut self, errors: &ErrorBounds) -> bool {
        let models = &*self.models;
        let comparisons = models
            .classifiers
            .iter()
            .flat_map(|classifier| models.list_rounded_comparisons(classifier.accept));
        let is_deterministic = !self.query.options.float32 && !comparisons.collect_vec().iter().all_unique();
        self.refinements.is_deterministic = is_deterministic;
        self.refinements.restricts_matches = !errors.unbounded_patterns.is_empty();
        is_deterministic || self.refinements.restricts_matches
    }

    /// Adds to the `proved` answer the largest power of two of matches for which a binary search finds a proof too.
    fn extend_proof(&mut self, proved: Answer, mut errors: ErrorBounds, proof_time: Duration) -> Answer {
        if errors.unbounded_patterns.is_empty() {
            return Answer { float32_error: Some(errors.get_largest()), ..proved };
        }
        let timeout = MIN_EXTENSION_TIMEOUT.max(proof_time * EXTENSION_TIME_FACTOR);
        let mut proved_exponent = MIN_MATCH_EXPONENT;
        let mut failed_exponent = MAX_MATCH_EXPONENT + 1;
        while proved_exponent + 1 < failed_exponent {
            let exponent = proved_exponent.midpoint(failed_exponent);
            let options = self.query.allocate_time(0.25).for_optional_search(timeout);
            match self.prove_with_match_exponent(&errors, exponent, &options) {
                Some(larger_errors) => {
                    proved_exponent = exponent;
                    errors = larger_errors;
                }
                None => failed_exponent = exponent,
            }
        }
        Answer {
            float32_error: Some(errors.get_largest()),
            float32_max_matches: Some(1 << proved_exponent),
            ..proved
        }
    }

    /// The error bounds for `match_exponent`, if the question is proved with them as it is with `proved_errors`.
    fn prove_with_match_exponent(
        &mut self,
        proved_errors: &ErrorBounds,
        match_exponent: u32,
        options: &Options,
    ) -> Option<ErrorBounds> {
        let errors = self.bound_errors(match_exponent).ok()?;
        if errors == *proved_errors && !self.refinements.restricts_matches {
            return Some(errors);
        }
        let Attempt { search, errors, .. } = self.search_near_ties(errors, match_exponent, options);
        matches!(search.outcome, SearchOutcome::Unsat(_)).then_some(errors)
    }
}

impl Attempt {
    fn describe_failure(&self) -> String {
        let error = self.errors.get_largest();
        let condition = if self.errors.unbounded_patterns.is_empty() {
            String::new()
        } else {
            format!(" with {} matches in a sum or a mean", 1 << MIN_MATCH_EXPONENT)
        };
        match &self.search.outcome {
            SearchOutcome::Unknown(reason) => {
                format!("no proof was found for the float32 error of {error:.1e}{condition}: {reason}")
            }
            _ => format!(
                "some value has a comparison within {error:.1e} of a tie, which float32 may round the wrong way{condition}"
            ),
        }
    }
}
