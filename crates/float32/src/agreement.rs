//! Whether inference in float32 gives the verdicts of exact arithmetic at the root of an example.

use std::time::{Duration, Instant};

use dhncheck_core::budget::Budget;
use dhncheck_core::query::{Classifier, Question};
use dhncheck_core::term::{ConstructFlags, TermGraph};
use dhncheck_eval::evaluator::Evaluator;
use dhncheck_frontend::dhn::Loader;
use dhncheck_solve::{Example, Options};

/// The replay gets this much time even if the time limit of the question is used up.
const MIN_REPLAY_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_REPLAY_TIMEOUT: Duration = Duration::from_secs(10);

/// Replays `classifiers`, which have markers, on `example`; `None` if that did not finish.
pub(super) fn check_agreement(
    graph: &TermGraph,
    classifiers: &[Classifier],
    example: &Example,
    timeout: Duration,
) -> Option<bool> {
    let mut graph = graph.clone();
    let mut splitter = TermGraph::create_split_rewriter();
    let accepts: Vec<_> = classifiers
        .iter()
        .map(|classifier| splitter.rewrite_formula(&mut graph, classifier.accept))
        .collect();
    let budget =
        Budget::from_deadline(Instant::now() + timeout.clamp(MIN_REPLAY_TIMEOUT, MAX_REPLAY_TIMEOUT));
    let mut evaluator = Evaluator::<f32>::new(&graph, &example.database.database, &budget);
    for (accept, exact_output) in accepts.into_iter().zip(&example.root_outputs) {
        if graph.uses_any(accept, ConstructFlags::ARITHMETIC)
            && evaluator.evaluate_formula(accept, 0).ok()? != exact_output.accepts
        {
            return Some(false);
        }
    }
    Some(true)
}

/// Sets `float32_agrees` for the example of a `question` that was decided in exact arithmetic. The engines replay the
/// simplified terms, which may round less than those that are written.
pub(super) fn update_agreement(
    loader: &Loader,
    question: Question,
    example: &mut Example,
    options: &Options,
) {
    let classifiers = question.classifiers();
    if classifiers.iter().any(|classifier| loader.has_comparison(classifier)) {
        let marked = loader.lower_as_written(&classifiers, |_| true);
        example.float32_agrees = marked
            .ok()
            .and_then(|marked| check_agreement(&marked.graph, &marked.classifiers, example, options.timeout));
    }
}
