//! Decides a question: builds the problem, runs the portfolio and post-processes the result.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use dhncheck_core::budget::Budget;
use dhncheck_core::data::{Database, Facts};
use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::query::{Assumption, Bounds, Question};
use dhncheck_core::term::{ConstructFlags, Formula, TermGraph};
use dhncheck_perturb::DataScope;
use itertools::Itertools;

use super::classify::{classify_data_scope, classify_problem};
use super::data_scope::{DataSearch, DataSearchOutcome, extract_shrunk_witness};
use super::engine::{EngineContext, EngineKind, PartialResult, SolveResult};
use super::locality::is_local;
use super::named_witness::NamedWitness;
use super::passes::solve_problem;
use super::portfolio::{PortfolioOutcome, PortfolioResult};
use super::problem::Problem;
use super::search::{SearchOutcome, WitnessSearch};
use super::shrink::shrink_witness;
use super::unknown::UnknownReason;
use super::witness::Witness;
use super::{Answer, Classification, Example, Options, Vacuity, Verdict, degrees};

/// The timeout for shrinking a witness, and for finding a database in scope after a proof.
const POSTPROCESS_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeouts for finding the lowest degree with a witness.
const TRAINED_DEGREE_SEARCH_TIMEOUT: Duration = Duration::from_millis(500);
const HAND_WRITTEN_DEGREE_SEARCH_TIMEOUT: Duration = Duration::from_millis(50);
/// How long after the deadline the final replay of a witness may run.
const REPLAY_GRACE_PERIOD: Duration = Duration::from_millis(400);

fn get_verdict(question: Question, has_witness: bool) -> Verdict {
    if has_witness == matches!(question, Question::Nonempty(_)) { Verdict::Holds } else { Verdict::Fails }
}

fn build_problem(
    graph: &TermGraph,
    assumptions: &[Assumption],
    question: Question,
    bounds: Bounds,
) -> (Problem, Classification) {
    let mut graph = graph.clone();
    let goal = question.build_goal(&mut graph);
    let origins =
        assumptions.iter().map(|a| (graph.build_global_assumptions(a.formula), &a.span)).collect_vec();
    let problem = Problem::new(graph, goal, &assumptions.iter().map(|a| a.formula).collect_vec(), bounds);
    let class = classify_problem(&problem, |formula| {
        origins.iter().find(|(formulas, _)| formulas.contains(&formula)).map(|o| o.1.clone())
    });
    (problem, class)
}

pub fn classify_question(
    graph: &TermGraph,
    assumptions: &[Assumption],
    question: Question,
    bounds: Bounds,
) -> Classification {
    build_problem(graph, assumptions, question, bounds).1
}

pub fn decide(
    graph: &TermGraph,
    assumptions: &[Assumption],
    question: Question,
    options: &Options,
) -> Result<Answer> {
    decide_after(None, graph, assumptions, question, options)
}

/// Decides `question`, given the result of an `earlier` search in the same scope, whose goal its own goal implies.
pub fn decide_after(
    earlier: Option<&WitnessSearch>,
    graph: &TermGraph,
    assumptions: &[Assumption],
    question: Question,
    options: &Options,
) -> Result<Answer> {
    if let Some(scope) = &options.data_scope {
        return Ok(decide_in_data_scope(earlier, graph, assumptions, question, (scope, options)));
    }
    let started = Instant::now();
    let deadline = options.compute_deadline();
    let (problem, class) = build_problem(graph, assumptions, question, options.bounds);

    let partial_result =
        Arc::new(Mutex::new(earlier.map(|search| search.partial_result).unwrap_or_default()));
    let context = QuestionContext {
        problem: Arc::new(problem.with_merged_modalities()),
        options,
        deadline,
        partial_result,
    };
    let mut answer = create_refuted_answer(question, class);
    if let Some(named) = &options.named_witness_hint
        && context.replay_hint(&named.database.facts()).is_some()
    {
        attach_named_witness(&mut answer, graph, question, NamedWitness::clone(named), deadline);
        return Ok(Answer { elapsed: started.elapsed(), ..answer });
    }
    let mut witness = options.witness_hint.as_ref().and_then(|facts| context.replay_hint(facts));
    if witness.is_none() {
        let reused = earlier.and_then(|search| context.reuse_search(search));
        let result = reused
            .unwrap_or_else(|| solve_problem(&context.problem, options, deadline, &context.partial_result));
        answer.statistics = result.statistics;
        match result.outcome {
            PortfolioOutcome::Sat(engine, found) => {
                answer.engine = Some(engine);
                witness = Some(found);
            }
            PortfolioOutcome::Unsat(engine) => {
                answer.engine = Some(engine);
                if !context.check_scope_satisfiable(assumptions)? {
                    answer.vacuity = Some(Vacuity::Suspected("no database in scope was found".into()));
                }
            }
            PortfolioOutcome::Unknown(reason) => answer.verdict = Verdict::Unknown(reason),
        }
    }
    if let Some(witness) = witness {
        match context.minimise_witness(witness, question, answer.engine.is_some()) {
            Ok(example) => {
                answer.verdict = get_verdict(question, true);
                answer.example = Some(example);
            }
            Err(reason) => {
                answer.verdict = Verdict::Unknown(reason);
                answer.engine = None;
            }
        }
    }
    answer.partial_result = *context.partial_result.lock().unwrap_or_else(PoisonError::into_inner);
    answer.elapsed = started.elapsed();
    Ok(answer)
}

/// The answer if the goal of `question` has no witness, before any details are known.
fn create_refuted_answer(question: Question, class: Classification) -> Answer {
    Answer {
        verdict: get_verdict(question, false),
        class,
        engine: None,
        example: None,
        data_matches: None,
        partial_result: PartialResult::default(),
        vacuity: None,
        statistics: Vec::new(),
        checks_float32: false,
        holds_only_exactly: false,
        float32_error: None,
        float32_max_matches: None,
        elapsed: Duration::ZERO,
    }
}

fn attach_named_witness(
    answer: &mut Answer,
    graph: &TermGraph,
    question: Question,
    witness: NamedWitness,
    deadline: Instant,
) {
    let budget = Budget::from_deadline(deadline + REPLAY_GRACE_PERIOD);
    match Example::from_named_witness(graph, witness, &question.classifiers(), &budget) {
        Ok(example) => {
            answer.verdict = get_verdict(question, true);
            answer.engine = Some(EngineKind::Perturbation);
            answer.example = Some(example);
        }
        Err(reason) => answer.verdict = Verdict::Unknown(UnknownReason::ReplayAborted(reason)),
    }
}

fn decide_in_data_scope(
    earlier: Option<&WitnessSearch>,
    graph: &TermGraph,
    assumptions: &[Assumption],
    question: Question,
    (scope, options): (&DataScope, &Options),
) -> Answer {
    let started = Instant::now();
    let deadline = options.compute_deadline();
    let mut graph = graph.clone();
    let goal = question.build_goal(&mut graph);
    let assumptions = assumptions.iter().map(|assumption| assumption.formula).collect_vec();
    let mut answer = create_refuted_answer(question, classify_data_scope(&graph, goal, &assumptions, scope));
    if earlier.is_some_and(|search| matches!(search.outcome, SearchOutcome::Unsat(_))) {
        return Answer { engine: Some(EngineKind::Perturbation), ..answer };
    }
    let DataSearch { problem, outcome } = DataSearch::run(&graph, &assumptions, goal, scope, options);
    match outcome {
        DataSearchOutcome::Unsat => answer.engine = Some(EngineKind::Perturbation),
        DataSearchOutcome::Unknown(reason) => answer.verdict = Verdict::Unknown(reason),
        DataSearchOutcome::Sat(witness) => {
            let options = options.with_remaining_timeout(started);
            let named =
                extract_shrunk_witness(&graph, (&problem, scope), witness, &question.classifiers(), &options);
            attach_named_witness(&mut answer, &graph, question, named, deadline);
        }
    }
    Answer { elapsed: started.elapsed(), ..answer }
}

/// The state shared by the steps before and after the portfolio run.
struct QuestionContext<'a> {
    problem: Arc<Problem>,
    options: &'a Options,
    deadline: Instant,
    partial_result: Arc<Mutex<PartialResult>>,
}

impl QuestionContext<'_> {
    /// A deadline for optional work: `timeout` from now, capped at half of the remaining time.
    fn compute_subdeadline(&self, timeout: Duration) -> Instant {
        let now = Instant::now();
        let remaining =
            Options { timeout: self.deadline.saturating_duration_since(now) / 2, ..self.options.clone() };
        now + remaining.for_optional_search(timeout).timeout
    }

    fn create_optional_budget(&self, timeout: Duration) -> Budget {
        self.options.create_budget(self.compute_subdeadline(timeout))
    }

    /// Replays `facts` as a witness, after dropping the facts of relations that this schema does not declare.
    fn replay_hint(&self, facts: &Facts) -> Option<Witness> {
        let mut facts = facts.clone();
        self.problem.remove_auxiliary_facts(&mut facts);
        Witness::replay(&self.problem, facts, &self.create_optional_budget(POSTPROCESS_TIMEOUT)).ok()?
    }

    fn reuse_search(&self, search: &WitnessSearch) -> Option<PortfolioResult> {
        let outcome = match &search.outcome {
            SearchOutcome::Sat(facts, engine) => PortfolioOutcome::Sat((*engine)?, self.replay_hint(facts)?),
            SearchOutcome::Unsat(engine) => PortfolioOutcome::Unsat(*engine),
            SearchOutcome::Unknown(_) => return None,
        };
        Some(PortfolioResult { outcome, statistics: search.statistics.clone() })
    }

    /// Shrinks `witness`, tries to lower its degree if `is_new`, and replays it in rationals.
    fn minimise_witness(
        &self,
        witness: Witness,
        question: Question,
        is_new: bool,
    ) -> Result<Example, UnknownReason> {
        let problem = &*self.problem;
        let (mut shrunk, mut is_minimal) =
            shrink_witness(problem, witness, &self.create_optional_budget(POSTPROCESS_TIMEOUT));
        if is_new && let Some(lower) = self.find_lower_degree_witness(&shrunk) {
            (shrunk, is_minimal) =
                shrink_witness(problem, lower, &self.create_optional_budget(POSTPROCESS_TIMEOUT));
        }
        log::debug!("the witness is shrunk to {} values", shrunk.facts().size);
        // A witness that was found is reported even after cancellation.
        let budget = Budget::from_deadline(self.deadline + REPLAY_GRACE_PERIOD);
        let replayed = shrunk.replay_exactly(problem, &budget).map_err(UnknownReason::ReplayAborted)?;
        let witness = replayed.ok_or(UnknownReason::WitnessRejected)?;
        Example::new(problem, &witness, is_minimal, &question.classifiers(), &budget)
            .map_err(UnknownReason::ReplayAborted)
    }

    /// Searches for a witness of lower degree than `witness`. For a sum or mean model without a degree bound, this
    /// tells the user up to which degree the property holds.
    fn find_lower_degree_witness(&self, witness: &Witness) -> Option<Witness> {
        let problem @ Problem { graph, goal, bounds, .. } = &*self.problem;
        let is_sum_model = graph.uses_any(*goal, ConstructFlags::ARITHMETIC)
            && graph.uses_any(*goal, ConstructFlags::SUM | ConstructFlags::MEAN);
        if !is_sum_model
            || bounds.get_effective_max_degree().is_some()
            || self.options.engine.is_some()
            || !is_local(problem)
        {
            return None;
        }
        let budget = self.create_optional_budget(if problem.has_trained_weights() {
            TRAINED_DEGREE_SEARCH_TIMEOUT
        } else {
            HAND_WRITTEN_DEGREE_SEARCH_TIMEOUT
        });
        let context = EngineContext {
            partial_result: Some(&self.partial_result),
            ..EngineContext::new(problem, &budget, self.options.seed)
        };
        match degrees::search_below_degree(
            context,
            Database::new(graph.schema(), witness.facts()).compute_max_degree(graph.schema()),
        ) {
            Ok(SolveResult::Sat(lower)) => Some(lower),
            _ => None,
        }
    }

    /// Returns whether a database in scope was found. Fails if the scope is proved empty.
    fn check_scope_satisfiable(&self, assumptions: &[Assumption]) -> Result<bool> {
        let scope_problem =
            Problem { goal: Formula::TRUE, split_goal: Formula::TRUE, ..Problem::clone(&self.problem) };
        let deadline =
            self.compute_subdeadline(POSTPROCESS_TIMEOUT).max(Instant::now() + REPLAY_GRACE_PERIOD / 2);
        let mut smallest = Facts::with_size(1);
        if let Some(&entity) = scope_problem.graph.schema().entities().first() {
            smallest.add(entity, [0]);
        }
        if let Ok(Some(_)) = Witness::replay(&scope_problem, smallest, &self.options.create_budget(deadline))
        {
            return Ok(true);
        }
        let options = Options { engine: None, ..self.options.clone() };
        match solve_problem(&Arc::new(scope_problem), &options, deadline, &Arc::default()).outcome {
            PortfolioOutcome::Sat(..) => Ok(true),
            PortfolioOutcome::Unsat(_) => Err(build_contradiction_error(assumptions, self.problem.bounds)),
            PortfolioOutcome::Unknown(_) => Ok(false),
        }
    }
}

fn build_contradiction_error(assumptions: &[Assumption], bounds: Bounds) -> Error {
    let scope_parts =
        if bounds == Bounds::default() { " and assumptions" } else { ", assumptions and bounds" };
    let error =
        Error::new(ErrorKind::Contradiction, format!("no database meets the declarations{scope_parts}"));
    let consequence = "every property would hold vacuously";
    match assumptions {
        [] => error.with_help(format!("{consequence}; loosen the bounds")),
        [.., last] => {
            let spans = assumptions.iter().map(|assumption| &assumption.span).take(10).join(", ");
            error
                .with_span(last.span.clone())
                .with_help(format!("{consequence}; check the assumptions at {spans}"))
        }
    }
}
