//! Runs each engine alone, and the certificate prover, on `tests/questions`. In the portfolio, an early witness would
//! mask a false proof.

use std::fs;

use dhncheck::{Bounds, Certificate, CertificateError, Check, EngineKind, Kind, Options, Verdict, Workspace};
use itertools::Itertools;
use rayon::prelude::*;
use strum::VariantArray;

use crate::command::{build_tick_options, get_repository_path, is_internal_error};

const ENGINE_TICK_LIMIT: u64 = 150_000;
const CERTIFICATE_TICK_LIMIT: u64 = 300_000;
/// The minimum numbers of runs that must reach a verdict, so that exhausted budgets cannot pass a test.
const MIN_WITNESS_COUNT: usize = 200;
const MIN_CERTIFICATE_COUNT: usize = 28;

/// Parses a `row` of `cases.tsv`. Returns its check, and whether that has a witness.
fn parse_question(row: &str) -> Option<(Check, bool)> {
    let [_, question, expected, ..] = row.split('\t').collect_array::<5>()?;
    let (command, options) = question.split_once(" --").unwrap_or((question, ""));
    let path = |file| get_repository_path("tests/questions").join(file);
    let values =
        |name| options.split(" --").filter_map(move |option| option.strip_prefix(name)).map(str::trim);
    let bound = |name| values(name).next().map(|limit| limit.parse().unwrap());
    let bounds = Bounds {
        max_degree: bound("max-degree"),
        max_size: bound("max-size"),
        active_domain: values("active-domain").count() > 0,
    };
    let (subcommand, files) = command.split_once(' ')?;
    let kind = [Kind::Subsumes, Kind::Equivalent]
        .into_iter()
        .find(|kind| kind.to_string() == subcommand)
        .unwrap_or(Kind::Empty);
    let options = Options { bounds, ..build_tick_options(CERTIFICATE_TICK_LIMIT) };
    let check =
        Check::new(kind, files.split(' ').map(path).collect(), values("assume").map(path).collect(), options);
    Some((check, (expected == "holds") == (subcommand == "nonempty")))
}

pub fn read_questions() -> Vec<(Check, bool)> {
    let table = fs::read_to_string(get_repository_path("tests/questions/cases.tsv")).unwrap();
    table.lines().skip(1).map(|row| parse_question(row).expect("the row is well formed")).collect()
}

#[test]
fn no_engine_proves_unsat_for_a_question_with_a_witness() {
    let questions = read_questions().into_iter().filter(|(_, has_witness)| *has_witness).collect_vec();
    assert!(questions.len() > 20);
    let mut decided_count = 0;
    for ((check, _), &engine) in questions.into_iter().cartesian_product(EngineKind::VARIANTS) {
        let options = Options { engine: Some(engine), max_ticks: Some(ENGINE_TICK_LIMIT), ..check.options };
        let check = Check { options, ..check };
        let verdict = check.run(&mut Workspace::new()).unwrap().verdict;
        assert_ne!(verdict, Verdict::Holds, "{engine} on {}", check.name);
        assert!(!is_internal_error(&verdict), "{engine} on {}: {verdict:?}", check.name);
        decided_count += usize::from(verdict == Verdict::Fails);
    }
    println!("{decided_count} runs found a witness");
    assert!(decided_count >= MIN_WITNESS_COUNT, "only {decided_count} runs found a witness");
}

#[test]
fn no_unsat_certificate_is_made_for_a_question_with_a_witness() {
    let is_proved = |(check, has_witness): &&(Check, bool)| {
        let mut workspace = Workspace::new();
        let classifiers = check.load(&mut workspace).unwrap();
        let result = Certificate::generate(
            &workspace,
            check.kind.build_question(&classifiers).unwrap(),
            None,
            &check.options,
        );
        assert!(
            matches!(result, Err(CertificateError::Incomplete(_))) || result.is_ok() && !has_witness,
            "{}: {result:?}",
            check.name
        );
        result.is_ok()
    };
    let proved_count = read_questions().par_iter().filter(is_proved).count();
    println!("{proved_count} questions got a certificate");
    assert!(proved_count >= MIN_CERTIFICATE_COUNT, "only {proved_count} questions got a certificate");
}
