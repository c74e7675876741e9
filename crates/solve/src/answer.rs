//! The answer to a question, and its example database.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, ElementId, Fact, Facts, NamedDatabase, Schema};
use dhncheck_core::query::Classifier;
use dhncheck_core::term::{ConstructFlags, TermGraph};
use dhncheck_eval::evaluator::FilteredEvaluator;
use itertools::Itertools;

use super::batch_replay;
use super::classify::Classification;
use super::data_scope::DataMatches;
use super::decisive::find_decisive_facts;
use super::engine::{EngineKind, EngineStatistics, PartialResult};
use super::named_witness::{NamedEdits, NamedWitness};
use super::problem::Problem;
use super::unknown::UnknownReason;
use super::witness::Witness;

/// Whether the answer to a question is yes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Yes: proved for the whole scope, or for `nonempty` shown by an example.
    Holds,
    /// No: shown by an example, or for `nonempty` proved for the whole scope.
    Fails,
    /// Undecided, with the reason.
    Unknown(UnknownReason),
}

/// The verdict on a question, with its evidence and diagnostics.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The verdict.
    pub verdict: Verdict,
    /// The class of the question within its scope.
    pub class: Classification,
    /// The engine that decided it; `None` if the verdict is unknown or came from [`super::Options::witness_hint`].
    pub engine: Option<EngineKind>,
    /// The witness that decides it, if there is one.
    pub example: Option<Example>,
    /// With [`super::Options::hint_data`], or a data scope with all its roots: the real values that are witnesses.
    pub data_matches: Option<DataMatches>,
    /// The sizes and degrees that are proved to have no witness.
    pub partial_result: PartialResult,
    /// With a proof, why it is or may be vacuous.
    pub vacuity: Option<Vacuity>,
    /// The work of each engine in the search that gave the verdict.
    pub statistics: Vec<EngineStatistics>,
    /// Whether inference in float32 was part of the question.
    pub checks_float32: bool,
    /// Whether the verdict would be `Holds` in exact arithmetic, and is not because of float32.
    pub holds_only_exactly: bool,
    /// With `checks_float32`, the largest rounding error of any comparison, if it has a bound.
    pub float32_error: Option<f64>,
    /// If the scope leaves a sum or a mean unbounded, the number of its matches up to which float32 is covered.
    pub float32_max_matches: Option<u64>,
    /// The wall-clock time taken.
    pub elapsed: Duration,
}

/// Why a proof may say less than its question suggests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Vacuity {
    /// The proof is vacuous, for this reason.
    Proved(String),
    /// The proof may be vacuous: this search for an example ended without a result.
    Suspected(String),
}

impl fmt::Display for Vacuity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proved(reason) => write!(f, "{reason}, so this holds vacuously"),
            Self::Suspected(reason) => write!(f, "{reason}, so this may hold vacuously"),
        }
    }
}

/// A witness: a database in scope that decides a question at its root. It has been replayed, in exact arithmetic unless
/// `float32_only` is set.
#[derive(Clone, Debug)]
pub struct Example {
    /// The database; its root is value 0.
    pub database: NamedDatabase,
    /// The output of each classifier of the question at the root.
    pub root_outputs: Vec<ClassifierOutput>,
    /// The facts of the match that decides the question at the root; none if there are over 200 values.
    pub decisive_facts: Vec<Fact>,
    /// The maximum degree of `database`.
    pub degree: usize,
    /// Whether shrinking ran until no value and no fact could be removed.
    pub minimal: bool,
    /// Whether inference in `f32` gives the same verdicts at the root as exact arithmetic; `None` on timeout.
    pub float32_agrees: Option<bool>,
    /// Whether it decides the question only in float32. `root_outputs` then has the results of that inference.
    pub float32_only: bool,
    /// If it comes from given data, how it differs from that. `database` is then a part of the edited data, with its
    /// names: in a data scope, the part that the classifiers read at the root.
    pub edits: Option<NamedEdits>,
}

/// One classifier's decision and score at the root of an example.
#[derive(Clone, Debug)]
pub struct ClassifierOutput {
    /// The classifier's name.
    pub name: String,
    /// Whether it accepts the root.
    pub accepts: bool,
    /// Its score at the root, if it has one.
    pub score: Option<f64>,
}

impl Example {
    pub(super) fn new(
        problem: &Problem,
        witness: &Witness,
        minimal: bool,
        classifiers: &[&Classifier],
        budget: &Budget,
    ) -> Result<Self, AbortReason> {
        let schema = problem.graph.schema();
        let database =
            assign_value_names(Database::new(schema, &renumber_breadth_first(witness.facts(), schema)));
        let example = Self::evaluate_root(&problem.graph, database, classifiers, true, budget)?;
        Ok(Self { minimal, float32_agrees: witness.replay_in_float32(problem, budget), ..example })
    }

    /// Builds the example for a replayed `witness` of a question about `classifiers`.
    #[doc(hidden)]
    pub fn from_named_witness(
        graph: &TermGraph,
        witness: NamedWitness,
        classifiers: &[&Classifier],
        budget: &Budget,
    ) -> Result<Self, AbortReason> {
        let NamedWitness { database, edits, is_minimal } = witness;
        let example = Self::evaluate_root(graph, database, classifiers, false, budget)?;
        Ok(Self { minimal: is_minimal, edits: Some(edits), ..example })
    }

    /// Evaluates `classifiers` at value 0. If `is_goal_known`, a single classifier is known to accept it.
    fn evaluate_root(
        graph: &TermGraph,
        named_database: NamedDatabase,
        classifiers: &[&Classifier],
        is_goal_known: bool,
        budget: &Budget,
    ) -> Result<Self, AbortReason> {
        let mut graph = graph.clone();
        let mut splitter = TermGraph::create_split_rewriter();
        let mut split = |classifier: &&Classifier| {
            (
                splitter.rewrite_formula(&mut graph, classifier.accept),
                classifier.score.map(|score| splitter.rewrite_vector(&mut graph, score)),
            )
        };
        let terms = classifiers.iter().map(&mut split).collect_vec();
        let database = &named_database.database;
        let mut evaluator = FilteredEvaluator::new(&graph, database, budget);
        let mut root_outputs = Vec::new();
        for (classifier, &(accept, score)) in classifiers.iter().zip(&terms) {
            let (accepts, score) = match score
                .and_then(|score| batch_replay::evaluate_classifier(&graph, database, accept, score))
            {
                Some((accepts, score)) => (accepts, Some(score)),
                None => (
                    is_goal_known && classifiers.len() == 1 || evaluator.evaluate_formula(accept, 0)?,
                    score.map(|score| evaluator.evaluate_approximate(score, 0)).transpose()?,
                ),
            };
            root_outputs.push(ClassifierOutput { name: classifier.name.clone(), accepts, score });
        }
        let decisive_facts = find_decisive_facts(&graph, &database.facts(), &mut evaluator, &terms, budget)
            .unwrap_or_default();
        let uses_arithmetic =
            terms.iter().any(|&(accept, _)| graph.uses_any(accept, ConstructFlags::ARITHMETIC));
        Ok(Self {
            root_outputs,
            decisive_facts,
            degree: database.compute_max_degree(graph.schema()),
            minimal: false,
            float32_agrees: (!uses_arithmetic).then_some(true),
            float32_only: false,
            edits: None,
            database: named_database,
        })
    }

    /// Builds the example for `facts` that refute the question only under float32 inference, whose results are
    /// `root_outputs`.
    pub fn from_float32_replay(
        schema: &Schema,
        facts: &Facts,
        root_outputs: Vec<ClassifierOutput>,
        minimal: bool,
    ) -> Self {
        let database = Database::new(schema, facts);
        Self {
            root_outputs,
            decisive_facts: Vec::new(),
            degree: database.compute_max_degree(schema),
            minimal,
            float32_agrees: Some(false),
            float32_only: true,
            edits: None,
            database: assign_value_names(database),
        }
    }
}

/// Names the values `a` to `z`, or `v0` and so on if there are more. The root is value 0.
fn assign_value_names(database: Database) -> NamedDatabase {
    let size = database.size();
    let name = |value| if size <= 26 { char::from(b'a' + value as u8).into() } else { format!("v{value}") };
    NamedDatabase { names: (0..size).map(name).collect(), database, root: Some(0) }
}

/// Returns `facts` with the values renumbered in breadth-first order from the root.
fn renumber_breadth_first(facts: &Facts, schema: &Schema) -> Facts {
    let database = Database::new(schema, facts);
    let mut new_ids = vec![None; facts.size];
    let mut unused_ids = 0..;
    for start in database.values() {
        let mut queue = VecDeque::from([start]);
        while let Some(value) = queue.pop_front() {
            if new_ids[value as usize].is_none() {
                new_ids[value as usize] = unused_ids.next();
                queue.extend(database.collect_neighbours(schema, value));
            }
        }
    }
    facts.map_values(facts.size, |value: ElementId| new_ids[value as usize])
}
