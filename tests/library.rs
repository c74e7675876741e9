//! The guarantees of the Rust API: workspaces, cancellation, reproducibility, statistics and typed reasons.

use std::assert_matches;
use std::time::Duration;

use dhncheck::{
    AbortReason, Answer, Bounds, CancellationToken, Check, EngineFailure, EngineKind, ErrorKind, Options,
    Question, UnknownReason, Verdict, Workspace,
};
use itertools::Itertools;
use rayon::prelude::*;
use strum::VariantArray;

use crate::cli::ENDLESS_ORDER;
use crate::command::build_tick_options;
use crate::prover_soundness::read_questions;

const EDGE_CLASSIFIER: &str = "relation E(a, b) accept(x) = exists y { E(x, y) }";

fn decide_text(text: &str, options: &Options) -> Answer {
    let mut workspace = Workspace::new();
    let classifier = workspace.load_text("model.dhn", text).unwrap();
    workspace.decide(Question::Empty(&classifier), options).unwrap()
}

#[test]
fn classifier_of_another_workspace_is_refused() {
    let mut workspaces = [Workspace::new(), Workspace::new()];
    let [foreign, _] =
        workspaces.each_mut().map(|workspace| workspace.load_text("a.dhn", EDGE_CLASSIFIER).unwrap());
    let error = workspaces[1].decide(Question::Empty(&foreign), &Options::default()).unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Name, "a.dhn was loaded by another workspace"));
}

#[test]
fn cancellation_stops_one_query_and_no_other() {
    // Every model of this classifier is infinite, so no engine decides it.
    let text = ENDLESS_ORDER;
    let cancellation = CancellationToken::new();
    let options = Options {
        cancellation: cancellation.clone(),
        timeout: Duration::from_secs(600),
        ..Options::default()
    };
    std::thread::scope(|scope| {
        let query = scope.spawn(|| decide_text(text, &options));
        assert_eq!(decide_text(EDGE_CLASSIFIER, &Options::default()).verdict, Verdict::Fails);
        cancellation.cancel();
        assert_matches!(
            query.join().unwrap().verdict,
            Verdict::Unknown(UnknownReason::BudgetExpired { reason: AbortReason::Cancelled, .. })
        );
        assert_eq!(decide_text(EDGE_CLASSIFIER, &Options::default()).verdict, Verdict::Fails);
    });
}

#[test]
fn answer_under_a_tick_limit_is_reproducible() {
    let engines = EngineKind::VARIANTS.iter().copied().map(Some).chain([None]);
    let cases = read_questions().into_iter().step_by(7).cartesian_product(engines).collect_vec();
    let is_decided = |((check, _), engine): ((Check, bool), _)| {
        let options =
            Options { engine, bounds: check.options.bounds, seed: 5, ..build_tick_options(200_000) };
        let check = Check { options, ..check };
        let [first, second] = [(); 2].map(|()| {
            let answer = check.run(&mut Workspace::new()).unwrap();
            let facts = answer.example.map(|example| example.database.facts());
            (answer.verdict, answer.engine, facts, answer.partial_result)
        });
        assert_eq!(first, second, "{engine:?} on {}", check.name);
        !matches!(first.0, Verdict::Unknown(_))
    };
    let decided_count = cases.into_par_iter().map(is_decided).filter(|&is_decided| is_decided).count();
    assert!(decided_count >= 50, "only {decided_count} cases were decided");
}

#[test]
fn statistics_list_the_work_of_the_deciding_engine() {
    let options = Options { engine: Some(EngineKind::Enumeration), ..Options::default() };
    let answer = decide_text("relation E(a, b) accept(x) = exists y { E(x, y) and x != y }", &options);
    let [statistics] = &answer.statistics[..] else { panic!("expected one engine: {:?}", answer.statistics) };
    assert_eq!((statistics.engine, statistics.counters["sizes"]), (EngineKind::Enumeration, 2));
    assert!(statistics.tick_count > 0);
}

#[test]
fn size_limit_carries_the_size_and_the_limit() {
    let bounds = Bounds { max_degree: Some(5_000), ..Bounds::default() };
    let options = Options { engine: Some(EngineKind::Ball), bounds, ..Options::default() };
    let Verdict::Unknown(reason) = decide_text(EDGE_CLASSIFIER, &options).verdict else {
        panic!("expected unknown")
    };
    let expected = AbortReason::SizeLimit { quantity: "values in the ball", size: 5_001, limit: 2_000 };
    assert_eq!(reason.get_failures(), [EngineFailure::Aborted(EngineKind::Ball, expected)]);
    assert!(reason.to_string().ends_with("it needs at least 5001 values in the ball, and the limit is 2000"));
}
