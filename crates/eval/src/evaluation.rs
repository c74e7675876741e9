//! Evaluates a classifier at every element of a database.

use std::cmp::Ordering;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, ElementId};
use dhncheck_core::number::Exact;
use dhncheck_core::query::Classifier;
use dhncheck_core::term::{Formula, TermGraph};
use itertools::Itertools;

use crate::evaluator::FilteredEvaluator;
use crate::plan::BatchEvaluator;

/// With more formula nodes per database element than this, per-element evaluation is used instead of a plan.
const MAX_FORMULAS_PER_ELEMENT: usize = 10_000;
/// Some elements are evaluated one by one, and not all by a plan, if the database has this many for each of them.
const MIN_SIZE_PER_LAZY_ELEMENT: usize = 32;

/// How `Workspace::evaluate` represents scores. The verdicts are exact in both cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// As floats, accurate to nine digits. For a trained network, the result of `f64` inference if its sign is
    /// certain.
    Float,
    /// As fractions.
    Exact,
}

/// A classifier's score for one element.
#[derive(Clone, Debug, PartialEq)]
pub enum Score {
    /// Under [`Precision::Float`].
    Float(f64),
    /// Under [`Precision::Exact`].
    Exact(Box<Exact>),
}

/// A classifier's output for one element.
#[derive(Clone, Debug, PartialEq)]
pub struct Evaluation {
    /// Whether the classifier accepts the element.
    pub accepts: bool,
    /// `a - b`, if `accept` is written as `a > b` or `a >= b`.
    pub score: Option<Score>,
}

/// The evaluation at each element, or the first element at which evaluation aborted and the reason.
pub fn evaluate_classifier(
    graph: &TermGraph,
    database: &Database,
    classifier: &Classifier,
    precision: Precision,
) -> Result<Vec<Evaluation>, (ElementId, AbortReason)> {
    // A plan has a fixed cost per formula, which a small database does not amortise.
    if graph.get_node_counts().0 > MAX_FORMULAS_PER_ELEMENT * database.size() {
        return evaluate_per_element(graph, database, classifier, precision);
    }
    // A plan stores its matches and must decide each comparison at every element. The fallback needs neither.
    evaluate_in_batch(graph, database, classifier, precision)
        .or_else(|_| evaluate_per_element(graph, database, classifier, precision))
}

/// The truth of `formula` at each of `elements`, or the first element at which evaluation aborted and the reason.
pub fn evaluate_formula_at(
    graph: &TermGraph,
    database: &Database,
    formula: Formula,
    elements: &[ElementId],
) -> Result<Vec<bool>, (ElementId, AbortReason)> {
    if elements.len() * MIN_SIZE_PER_LAZY_ELEMENT > database.size()
        && let Ok(truths) = BatchEvaluator::new(graph, database).evaluate_formula(formula)
    {
        return Ok(elements.iter().map(|&element| truths[element as usize]).collect());
    }
    let mut graph = graph.clone();
    let split_formula = TermGraph::create_split_rewriter().rewrite_formula(&mut graph, formula);
    let budget = Budget::unlimited();
    let mut evaluator = FilteredEvaluator::new(&graph, database, &budget);
    let evaluate = |&element: &ElementId| {
        evaluator.evaluate_formula(split_formula, element).map_err(|reason| (element, reason))
    };
    elements.iter().map(evaluate).collect()
}

fn evaluate_in_batch(
    graph: &TermGraph,
    database: &Database,
    classifier: &Classifier,
    precision: Precision,
) -> Result<Vec<Evaluation>, AbortReason> {
    let mut batch = BatchEvaluator::new(graph, database);
    let scores = match (classifier.score, precision) {
        (None, _) => vec![None; database.size()],
        (Some(score), Precision::Exact) => {
            batch.evaluate_exact(score)?.into_iter().map(|score| Some(Score::Exact(score.into()))).collect()
        }
        (Some(score), Precision::Float) => {
            let scores = batch.evaluate_approximate(score)?;
            if scores.iter().all(|(_, sign)| sign.is_ne()) {
                let evaluate_from_sign =
                    |((score, sign), element): ((f64, Ordering), ElementId)| Evaluation {
                        accepts: sign.is_gt() && classifier.applies_to(database, element),
                        score: Some(Score::Float(score)),
                    };
                return Ok(scores.into_iter().zip(0..).map(evaluate_from_sign).collect());
            }
            scores.into_iter().map(|(score, _)| Some(Score::Float(score))).collect_vec()
        }
    };
    let accepted = batch.evaluate_formula(classifier.accept)?;
    Ok(scores
        .into_iter()
        .enumerate()
        .map(|(element, score)| Evaluation { accepts: accepted[element], score })
        .collect())
}

fn evaluate_per_element(
    graph: &TermGraph,
    database: &Database,
    classifier: &Classifier,
    precision: Precision,
) -> Result<Vec<Evaluation>, (ElementId, AbortReason)> {
    let (mut graph, mut splitter, budget) =
        (graph.clone(), TermGraph::create_split_rewriter(), Budget::unlimited());
    let accept = splitter.rewrite_formula(&mut graph, classifier.accept);
    let score = classifier.score.map(|score| splitter.rewrite_vector(&mut graph, score));
    let mut evaluator = FilteredEvaluator::new(&graph, database, &budget);
    let mut evaluate = |element| {
        let score = score.map(|score| match precision {
            Precision::Float => evaluator.evaluate_approximate(score, element).map(Score::Float),
            Precision::Exact => {
                evaluator.evaluate_exact(score, element).map(|score| Score::Exact(score.into()))
            }
        });
        Ok(Evaluation { score: score.transpose()?, accepts: evaluator.evaluate_formula(accept, element)? })
    };
    database.values().map(|element| evaluate(element).map_err(|reason| (element, reason))).collect()
}
