//! Finds and checks the evidence of a certificate, in the arithmetic that a question calls for.

use std::time::Instant;

use dhncheck_certify::{find_proof, find_propagation_proof};
use dhncheck_checker::claim::Claim;
use dhncheck_checker::float32::{Margins, WrittenClassifiers};
use dhncheck_checker::proof::Evidence;
use dhncheck_checker::propagation::{Problem, check_proof};
use dhncheck_checker::read::StatementBuilder;
use dhncheck_checker::{CheckError, check_evidence};
use dhncheck_core::query::Question;
use dhncheck_float32::{MIN_COVERED_MATCHES, RoundedModels, is_required, lower_rounded_models};
use dhncheck_solve::{Example, Options};
use itertools::Itertools;

use super::error::CertificateError;
use crate::budget::Budget;
use crate::term::ConstructFlags;
use crate::workspace::Workspace;

/// The fraction of the remaining time for one run of the `propagation` engine with branch and bound.
const SEARCH_TIME_FRACTION: f64 = 0.4;
/// The same for a run without it.
const SINGLE_PASS_TIME_FRACTION: f64 = 0.1;

/// What an earlier answer says about how a claim can be proved.
#[derive(Clone, Copy)]
pub struct ProofHints {
    pub is_proved_by_propagation: bool,
    /// The number of matches up to which the answer covers float32.
    pub float32_max_matches: Option<u64>,
}

/// A claim about the files of a workspace, with the limits on the work.
pub struct ClaimContext<'a> {
    pub workspace: &'a Workspace,
    pub claim: Claim<'a>,
    pub options: &'a Options,
    pub deadline: Instant,
}

impl ClaimContext<'_> {
    fn create_budget(&self) -> Budget {
        self.options.create_budget(self.deadline)
    }

    fn is_nonempty_question(&self) -> bool {
        matches!(self.claim.question, Question::Nonempty(_))
    }

    /// Returns checked evidence that `example` is a database in scope whose root is accepted.
    pub fn translate_example(&self, example: &Example) -> Result<Evidence, CertificateError> {
        let (facts, schema) = (example.database.facts(), self.workspace.schema());
        self.claim.with_canonical_numbering(|claim| {
            let rows = facts.list.iter().map(|fact| {
                let relation = claim.graph.schema().find_relation(&schema[fact.relation].name);
                let values = fact.values.iter().map(|&value| value as usize).collect();
                (relation.expect("renumbering keeps every relation").index(), values)
            });
            let evidence = Evidence::Example { size: facts.size, facts: rows.collect() };
            self.check_numbered_evidence(claim, &evidence).map(|()| evidence)
        })
    }

    /// Returns a checked proof: that of the `propagation` engine if there is one, and otherwise one from a second search.
    pub fn find_proof(&self, hints: ProofHints) -> Result<Evidence, CertificateError> {
        let uses_any = |constructs| {
            self.claim
                .question
                .classifiers()
                .iter()
                .any(|classifier| self.claim.graph.uses_any(classifier.accept, constructs))
        };
        if self.options.float32 || hints.is_proved_by_propagation || uses_any(ConstructFlags::ARITHMETIC) {
            // The second search knows only the range of a feature.
            let may_search = hints.is_proved_by_propagation || uses_any(ConstructFlags::NUMERIC_FEATURE);
            match self.find_propagation_proof(hints, may_search || self.options.float32) {
                Err(error) if !self.options.float32 => {
                    log::debug!("no certificate from bound propagation: {error}")
                }
                result => return result,
            }
        }
        self.claim.with_canonical_numbering(|claim| {
            let budget = self.create_budget();
            let evidence =
                find_proof(&StatementBuilder::new(claim, &budget).map_err(CheckError::from)?, &budget)?;
            self.check_numbered_evidence(claim, &evidence).map(|()| evidence)
        })
    }

    /// Tries float32 with as many matches as the answer covers, then with the fewest, and last exact arithmetic.
    fn find_propagation_proof(
        &self,
        hints: ProofHints,
        may_search: bool,
    ) -> Result<Evidence, CertificateError> {
        let run_engine = |float32: Option<(&WrittenClassifiers, &Margins)>| {
            let fraction = if may_search { SEARCH_TIME_FRACTION } else { SINGLE_PASS_TIME_FRACTION };
            let budget = self.create_budget().with_fraction(fraction);
            Ok(Evidence::Propagation(find_propagation_proof(self.claim, float32, may_search, &budget)?))
        };
        if is_required(&self.workspace.loader, self.claim.question, self.options) {
            let result = self.lower_as_written(self.options.float32).and_then(|written| {
                let prove_with_limit = |max_matches| -> Result<Evidence, CertificateError> {
                    let margins = written.propose_margins(self.claim, max_matches, &self.create_budget())?;
                    run_engine(Some((&written, &margins)))
                };
                match hints.float32_max_matches.filter(|&max_matches| max_matches > MIN_COVERED_MATCHES) {
                    Some(max_matches) => {
                        prove_with_limit(max_matches).or_else(|_| prove_with_limit(MIN_COVERED_MATCHES))
                    }
                    None => prove_with_limit(MIN_COVERED_MATCHES),
                }
            });
            match result {
                Err(error) if !self.options.float32 => log::debug!("no certificate for float32: {error}"),
                result => return result,
            }
        }
        run_engine(None)
    }

    /// Lowers the classifiers for float32: those with float32 weights, or with `all_arithmetic` every one.
    fn lower_as_written(&self, all_arithmetic: bool) -> Result<WrittenClassifiers, CertificateError> {
        let options = Options { float32: all_arithmetic, ..Options::default() };
        let RoundedModels { graph, markers, classifiers, rounded_comparisons, .. } =
            lower_rounded_models(&self.workspace.loader, self.claim.question, &options)
                .map_err(|error| CertificateError::Incomplete(error.message().into()))?;
        let comparisons = rounded_comparisons
            .iter()
            .map(|comparison| (*comparison, markers.comparisons[comparison]))
            .collect();
        Ok(WrittenClassifiers {
            graph,
            classifiers,
            all_arithmetic,
            comparisons,
            folded_tensors: markers.folded_tensors,
            folded_operands: markers.folded_operands.into_iter().unique().collect(),
        })
    }

    /// Checks `evidence` of format version 2, which refers to the canonical numbering of terms, or to none.
    pub fn check_evidence(&self, evidence: &Evidence) -> Result<(), CertificateError> {
        let Evidence::Propagation(proof) = evidence else {
            return self
                .claim
                .with_canonical_numbering(|claim| self.check_numbered_evidence(claim, evidence));
        };
        let written = proof
            .float32
            .as_ref()
            .map(|margins| self.lower_as_written(margins.all_arithmetic))
            .transpose()?;
        let budget = self.create_budget();
        let problem = Problem::new(self.claim, written.as_ref().zip(proof.float32.as_ref()), &budget)?;
        Ok(check_proof(&problem, proof, &budget)?)
    }

    /// Checks `evidence` of format version 1, which refers to the front end's numbering, as `fingerprint` does.
    pub fn check_version_1_evidence(
        &self,
        fingerprint: &str,
        evidence: &Evidence,
    ) -> Result<(), CertificateError> {
        let budget = self.create_budget();
        let statement = StatementBuilder::new(self.claim, &budget).map_err(CheckError::from)?.statement;
        if statement.fingerprint() != fingerprint {
            return Err(CertificateError::FingerprintMismatch);
        }
        Ok(check_evidence(statement, self.is_nonempty_question(), evidence, &budget)?)
    }

    fn check_numbered_evidence(&self, claim: Claim, evidence: &Evidence) -> Result<(), CertificateError> {
        let budget = self.create_budget();
        let statement = StatementBuilder::new(claim, &budget).map_err(CheckError::from)?.statement;
        Ok(check_evidence(statement, self.is_nonempty_question(), evidence, &budget)?)
    }
}
