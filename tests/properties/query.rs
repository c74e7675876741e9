//! Runs several engines on one emptiness question, and validates their answers.

use dhncheck::{
    Bounds, Certificate, CertificateError, Classifier, EngineKind, ErrorKind, Options, Question, Verdict,
    Workspace,
};
use dhncheck_core::term::ConstructFlags;

use super::schema::{TestDatabase, TestSchema};
use crate::command::{build_tick_options, get_repository_path};

/// Each engine alone, and then the portfolio.
pub const SOLVERS: [Option<EngineKind>; 10] = [
    Some(EngineKind::Propagation),
    Some(EngineKind::Chase),
    Some(EngineKind::Network),
    Some(EngineKind::Ball),
    Some(EngineKind::Counting),
    Some(EngineKind::Instances),
    Some(EngineKind::Finder),
    Some(EngineKind::Degrees),
    Some(EngineKind::Enumeration),
    None,
];
/// The tick limit of a solver that may return `Unknown`.
const SHORT_TICK_LIMIT: u64 = 60_000;
/// The tick limit of a solver that must reach a verdict.
const LONG_TICK_LIMIT: u64 = 1_000_000_000;
/// The reference evaluator is too slow on witnesses with more nodes, so only dhncheck's replay validates those.
const MAX_REFERENCE_SIZE: usize = 7;

/// Asks whether the classifier in `text` accepts a node of some database within `bounds`.
pub struct EmptinessQuery {
    pub seed: u64,
    pub schema: TestSchema,
    pub text: String,
    pub bounds: Bounds,
}

/// The accumulated results for one question and its equivalent variants.
#[derive(Default)]
pub struct SolverResults {
    pub prover_names: Vec<String>,
    pub has_witness: bool,
}

impl SolverResults {
    /// Whether the classifier was proved empty. Returns an error if it also has a witness.
    pub fn check_consistency(&self) -> Result<bool, String> {
        match self.prover_names[..] {
            [_, ..] if self.has_witness => Err(format!("{:?} proved a false claim", self.prover_names)),
            ref prover_names => Ok(!prover_names.is_empty()),
        }
    }
}

/// Returns `None` if certificate generation was incomplete, and an error if the checker rejected the new certificate.
fn validate_certificate_result(
    outcome: Result<Certificate, CertificateError>,
) -> Result<Option<Certificate>, String> {
    match outcome {
        Err(CertificateError::Incomplete(_)) => Ok(None),
        outcome => outcome.map(Some).map_err(|error| format!("a new certificate was rejected: {error}")),
    }
}

impl EmptinessQuery {
    pub fn load(&self) -> Result<(Workspace, Classifier), String> {
        let mut workspace = Workspace::new();
        let classifier = workspace.load_text(get_repository_path("tests/properties/query.dhn"), &self.text);
        Ok((workspace, classifier.map_err(|error| error.to_string())?))
    }

    pub fn build_options(&self) -> Options {
        Options { bounds: self.bounds, seed: self.seed, exact: true, ..build_tick_options(SHORT_TICK_LIMIT) }
    }

    /// A certificate of emptiness, if one is found within `SHORT_TICK_LIMIT`.
    pub fn make_certificate(&self) -> Result<Option<Certificate>, String> {
        let (workspace, classifier) = self.load()?;
        validate_certificate_result(Certificate::generate(
            &workspace,
            Question::Empty(&classifier),
            None,
            &self.build_options(),
        ))
    }

    /// Runs `solvers`, and records their verdicts in `results`. Those in `complete` must reach a verdict; the others
    /// get `SHORT_TICK_LIMIT`. `is_accepted` is the reference evaluator, which validates each witness.
    pub fn run(
        &self,
        solvers: &[Option<EngineKind>],
        complete: &[Option<EngineKind>],
        is_accepted: impl Fn(&TestDatabase) -> bool,
        results: &mut SolverResults,
    ) -> Result<(), String> {
        let (workspace, classifier) = self.load()?;
        let is_witness = |database: &TestDatabase| {
            self.schema.is_in_scope(database, self.bounds)
                && (database.size > MAX_REFERENCE_SIZE || is_accepted(database))
        };
        // With arithmetic, shrinking also keeps the facts that float32 replay needs, so minimality is checked only for
        // logic.
        let is_logic =
            !workspace.graph().uses_any(classifier.accept, ConstructFlags::ARITHMETIC | ConstructFlags::MEAN);
        for &engine in solvers {
            let max_ticks = Some(if complete.contains(&engine) { LONG_TICK_LIMIT } else { SHORT_TICK_LIMIT });
            let options = Options { max_ticks, engine, ..self.build_options() };
            let answer = match workspace.decide(Question::Empty(&classifier), &options) {
                Err(error) if error.kind() == ErrorKind::Contradiction => None,
                answer => Some(answer.map_err(|error| error.to_string())?),
            };
            match answer.map(|answer| (answer.verdict, answer.example)) {
                Some((Verdict::Unknown(reason), _))
                    if complete.contains(&engine) || reason.is_internal_error() =>
                {
                    return Err(format!("{engine:?}: {reason}"));
                }
                Some((Verdict::Unknown(_), _)) => {}
                Some((_, Some(example))) => {
                    let database = self.schema.convert_witness(&example.database, workspace.schema());
                    if !is_witness(&database) {
                        return Err(format!("{engine:?} gave a false witness: {database:?}"));
                    }
                    if example.minimal
                        && is_logic
                        && database.size <= MAX_REFERENCE_SIZE
                        && self.schema.list_subdatabases(&database).iter().any(is_witness)
                    {
                        return Err(format!("{engine:?} wrongly called a witness minimal: {database:?}"));
                    }
                    validate_certificate_result(Certificate::generate(
                        &workspace,
                        Question::Nonempty(&classifier),
                        Some(&example),
                        &options,
                    ))?;
                    results.has_witness = true;
                }
                _ => results
                    .prover_names
                    .push(engine.map_or("the portfolio".into(), |engine| engine.to_string())),
            }
        }
        Ok(())
    }
}
