//! Counterexample-guided synthesis (CEGIS) of a short formula that is equivalent to a classifier.
//!
//! The classifier labels the elements of small databases (`samples`). Short formulas over its patterns are enumerated
//! up to observational equivalence on those elements (`pool`), and a few are combined to fit the labels (`cover`). The
//! engines then prove the candidate equivalent or return a counterexample, which is added to the samples together with
//! mutations of it.
//!
//! Soundness: a formula is reported as proved only after `equivalent` holds. The samples only guide the search.

mod cover;
mod pool;
mod samples;
mod thresholds;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::DatabaseGenerator;
use dhncheck_core::error::Result;
use dhncheck_core::query::{Assumption, Classifier, Question};
use dhncheck_core::term::{Formula, TermGraph};
use dhncheck_solve::{Options, Verdict, decide, sample_witness_mutations};
use fastrand::Rng;

use self::cover::Cover;
use self::pool::FormulaPool;
use self::samples::Samples;
use super::language::LogicFragment;

const INITIAL_DATABASE_COUNT: usize = 150;
const MAX_DATABASE_SIZE: usize = 9;
/// The number of mutated databases added with each counterexample.
const MUTATIONS_PER_COUNTEREXAMPLE: usize = 24;
const MAX_ROUNDS: u64 = 200;
/// The maximum number of guards per layer in the first pool, and in the larger pool that is tried if the first has no
/// cheap cover.
const GUARD_LIMITS: [usize; 2] = [150, 3_000];
/// A candidate of at most this cost is verified without trying the larger pool.
const EARLY_EXIT_COST: usize = 5;
/// A candidate that costs more than this is discarded as overfitted.
const MAX_CANDIDATE_COST: usize = 400;

/// The result of the search.
pub enum SynthesisResult {
    /// This formula is equivalent to the classifier.
    Proved(Formula),
    /// No candidate was proved. Holds the first refuted candidate, if any, which is correct on every random sample.
    Unproved(Option<Formula>),
}

/// Searches for a formula in `language` that is equivalent to `classifier`.
pub fn synthesise_formula(
    graph: &mut TermGraph,
    assumptions: &[Assumption],
    classifier: &Classifier,
    language: LogicFragment,
    options: &Options,
) -> Result<SynthesisResult> {
    let deadline = options.compute_deadline();
    let bounds = options.bounds;
    let budget = options.create_budget(deadline);
    let mut rng = Rng::with_seed(options.seed);
    let max_size = Some(bounds.max_size.unwrap_or(usize::MAX).min(MAX_DATABASE_SIZE));
    let generator = DatabaseGenerator { max_degree: bounds.max_degree, max_size };
    let mut new_databases: Vec<_> =
        (0..INITIAL_DATABASE_COUNT).map(|_| generator.generate_database(graph.schema(), &mut rng)).collect();
    new_databases.retain(|facts| !bounds.active_domain || !facts.compute_active_domain().contains(&false));
    let mut samples = Samples::new(graph, classifier.accept, language);
    let mut refuted = Vec::new();
    for round in 0..MAX_ROUNDS {
        let added = new_databases
            .iter()
            .try_for_each(|facts| samples.add_database(graph, assumptions, facts, &budget));
        let Ok(Some(accept)) = added.and_then(|()| find_candidate(graph, &samples, language, &budget)) else {
            break;
        };
        if refuted.contains(&accept) {
            break;
        }
        let candidate = Classifier { accept, score: None, ..classifier.clone() };
        let question = Question::Equivalent(classifier, &candidate);
        let answer =
            decide(graph, assumptions, question, &options.with_timeout_capped(options.timeout, deadline))?;
        if answer.verdict == Verdict::Holds {
            return Ok(SynthesisResult::Proved(accept));
        }
        let Some(example) = answer.example else { break };
        let witness = example.database.facts();
        let seed = options.seed.wrapping_add(round);
        new_databases = sample_witness_mutations(
            graph,
            assumptions,
            question,
            bounds,
            witness,
            MUTATIONS_PER_COUNTEREXAMPLE,
            seed,
        );
        new_databases.dedup();
        refuted.push(accept);
    }
    Ok(SynthesisResult::Unproved(refuted.first().copied()))
}

/// Returns the cheapest formula found that agrees with the classifier on `samples`.
fn find_candidate(
    graph: &mut TermGraph,
    samples: &Samples,
    language: LogicFragment,
    budget: &Budget,
) -> Result<Option<Formula>, AbortReason> {
    let mut best: Option<(usize, Formula)> = None;
    for max_guards in GUARD_LIMITS {
        let pool = FormulaPool::new(samples, language, max_guards, budget)?;
        if let Some(cover) = Cover::find_exact(
            &pool,
            &samples.accepted,
            best.map_or(MAX_CANDIDATE_COST, |(cost, _)| cost),
            budget,
        )? {
            best = Some((cover.compute_cost(&pool), cover.to_formula(&pool, graph)));
        }
        if !pool.is_truncated || best.is_some_and(|(cost, _)| cost <= EARLY_EXIT_COST) {
            break;
        }
    }
    Ok(best.map(|(_, formula)| formula))
}
