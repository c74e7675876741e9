//! Verdicts that also cover inference in float32. `docs/float32.md` says exactly which inference.
//!
//! The classifiers are lowered again as they are written. `analysis` bounds how far each compared number can be from
//! its exact value, and `weaken` turns a formula into one that is true wherever some rounding makes it true. `proof`
//! shows that no value meets the weakened goal, `counterexample` looks for a database on which float32 alone refutes
//! the question, and `example` answers `nonempty`. `agreement` replays any other witness in float32. `verdicts` serves
//! robustness, which asks about each value separately.

mod agreement;
mod analysis;
mod counterexample;
mod deviation;
mod example;
mod models;
mod operators;
mod proof;
mod query;
mod rounding;
mod verdicts;
mod weaken;

use std::time::Instant;

use dhncheck_core::error::Result;
use dhncheck_core::query::Question;
use dhncheck_frontend::dhn::Loader;
use dhncheck_solve::{Answer, Options};

pub use self::models::{RoundedModels, lower_rounded_models};
pub use self::proof::MIN_COVERED_MATCHES;
use self::query::{Query, withhold_holds};
pub use self::verdicts::{PossibleVerdicts, RootGroup, ScopeRounding};

/// Whether the answer to `question` must cover float32.
pub fn is_required(loader: &Loader, question: Question, options: &Options) -> bool {
    let has_float32_weights = |classifier| loader.has_float32_weights(classifier);
    options.float32 || !options.exact && question.classifiers().into_iter().any(has_float32_weights)
}

/// Decides `question` in the arithmetic that `options` and its weights call for.
pub fn decide(loader: &Loader, question: Question, options: &Options) -> Result<Answer> {
    let query = Query { loader, question, options, started: Instant::now() };
    if is_required(loader, question, options) {
        return decide_for_all_roundings(&query);
    }
    let mut answer = query.decide_exactly(None)?;
    if let Some(example) = &mut answer.example {
        agreement::update_agreement(loader, question, example, &query.allocate_time(1.0));
    }
    Ok(answer)
}

/// Returns `Holds` only if the question holds under every rounding.
fn decide_for_all_roundings(query: &Query) -> Result<Answer> {
    let &Query { loader, question, options, .. } = query;
    let answer = match lower_rounded_models(loader, question, options) {
        Ok(mut models) => {
            let mut answer = match question {
                Question::Nonempty(_) => example::find_float32_example(query, &mut models)?,
                _ => proof::prove_for_all_roundings(query, &mut models)?,
            };
            if let Some(example) = answer.example.as_mut().filter(|example| !example.float32_only) {
                let timeout = query.allocate_time(1.0).timeout;
                example.float32_agrees =
                    agreement::check_agreement(&models.graph, &models.classifiers, example, timeout);
            }
            answer
        }
        Err(error) => {
            let obstacle =
                format!("its arithmetic cannot be analysed for float32 as written: {}", error.message());
            withhold_holds(query.decide_exactly(None)?, &obstacle)
        }
    };
    Ok(Answer { checks_float32: true, elapsed: query.started.elapsed(), ..answer })
}
