use std::assert_matches;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dhncheck_core::budget::AbortReason;
use dhncheck_core::query::Bounds;
use dhncheck_core::term::{Formula, TermGraph};

use super::run::{PortfolioOutcome, PortfolioRun, WeightedEngine};
use crate::chase::ChaseEngine;
use crate::engine::{Engine, EngineContext, EngineKind, ProblemProfile, SolveResult};
use crate::options::Options;
use crate::problem::Problem;
use crate::unknown::{EngineFailure, UnknownReason};

/// Longer than any test runs.
const LONG_TIMEOUT: Duration = Duration::from_secs(600);

struct MockEngine(fn(EngineContext) -> Result<SolveResult, AbortReason>);

const PANICKING_ENGINE: MockEngine = MockEngine(|_| panic!("injected fault"));
const LOOPING_ENGINE: MockEngine = MockEngine(|context| {
    loop {
        context.budget.tick()?;
    }
});
const BLOCKING_ENGINE: MockEngine = MockEngine(|_| {
    std::thread::sleep(LONG_TIMEOUT);
    Ok(SolveResult::Unsat)
});

impl Engine for MockEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Finder
    }

    fn is_applicable(&self, _: &ProblemProfile) -> bool {
        true
    }

    fn get_weight(&self, _: &ProblemProfile) -> u32 {
        1
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        self.0(context)
    }
}

/// Runs `engines` on the goal `true`. Also returns the problem, which each running engine holds a reference to.
fn run_engines(engines: &[&'static dyn Engine], options: &Options) -> (PortfolioOutcome, Arc<Problem>) {
    let problem = Arc::new(Problem::new(TermGraph::default(), Formula::TRUE, &[], Bounds::default()));
    let engines: Vec<_> = engines.iter().map(|&engine| WeightedEngine { engine, weight: 1 }).collect();
    let deadline = options.compute_deadline();
    let run = PortfolioRun { problem: &problem, options, deadline, partial_result: &Arc::default() };
    (run.run_engines(&engines, None).outcome, problem)
}

fn build_options() -> Options {
    Options { jobs: 1, timeout: LONG_TIMEOUT, ..Options::default() }
}

fn wait_until_engines_end(problem: &Arc<Problem>) {
    let deadline = Instant::now() + LONG_TIMEOUT / 10;
    while Arc::strong_count(problem) > 1 {
        assert!(Instant::now() < deadline, "an engine is still running");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn panicking_engine_gives_no_verdict_and_does_not_stop_others() {
    let PortfolioOutcome::Unknown(reason) = run_engines(&[&PANICKING_ENGINE], &build_options()).0 else {
        panic!("expected an unknown outcome")
    };
    assert_eq!(reason.get_failures(), [EngineFailure::Panicked(EngineKind::Finder)]);
    let (outcome, _) = run_engines(&[&PANICKING_ENGINE, &ChaseEngine], &build_options());
    assert_matches!(outcome, PortfolioOutcome::Sat(EngineKind::Chase, _));
}

#[test]
fn portfolio_returns_at_deadline_despite_blocking_engine() {
    let options = Options { timeout: Duration::from_millis(50), ..build_options() };
    assert_matches!(
        run_engines(&[&BLOCKING_ENGINE], &options).0,
        PortfolioOutcome::Unknown(UnknownReason::BudgetExpired { reason: AbortReason::Timeout, .. })
    );
}

#[test]
fn first_result_stops_the_other_engines() {
    let (outcome, problem) = run_engines(&[&LOOPING_ENGINE, &LOOPING_ENGINE, &ChaseEngine], &build_options());
    assert_matches!(outcome, PortfolioOutcome::Sat(EngineKind::Chase, _));
    wait_until_engines_end(&problem);
}

#[test]
fn tick_limit_stops_every_engine() {
    let options = Options { max_ticks: Some(1_000_000), ..build_options() };
    assert_matches!(
        run_engines(&[&LOOPING_ENGINE, &LOOPING_ENGINE], &options).0,
        PortfolioOutcome::Unknown(UnknownReason::BudgetExpired { reason: AbortReason::TickLimit, .. })
    );
}
