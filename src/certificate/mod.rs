//! Certificates: generation, verification and the file format.

mod error;
mod evidence;

use std::fmt;
use std::path::{Path, PathBuf};

use dhncheck_checker::claim::Claim;
use dhncheck_checker::proof::Evidence;
use dhncheck_core::query::{Bounds, Question};
use dhncheck_solve::{Answer, EngineKind, Example, Options};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::error::CertificateError;
use self::evidence::{ClaimContext, ProofHints};
use crate::check::{Check, Kind};
use crate::error::{Error, ErrorKind, Result, Source};
use crate::files::{compute_relative_path, write_atomically};
use crate::stack::run_with_large_stack;
use crate::workspace::Workspace;

/// The latest version of the certificate file format.
const FORMAT_VERSION: u32 = 2;
/// The prefix of a fingerprint since version 2. One without it is a hash of terms as the front end numbers them.
const STRUCTURAL_PREFIX: &str = "structural:";

/// The inference in float32 that a certificate covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Float32Coverage {
    /// Whether it covers all arithmetic, as [`Options::float32`] asks, and not only models with float32 weights.
    pub all_arithmetic: bool,
    /// The number of matches that it covers in each sum or mean that the scope leaves unbounded, if there is one.
    pub max_matches: Option<u64>,
    /// An upper bound on the rounding error of each comparison.
    pub max_error: f64,
}

/// Evidence that a question holds, which a small checker confirms without the engines.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    fingerprint: String,
    evidence: Evidence,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct CertificateFile {
    dhncheck_certificate: u32,
    /// The BLAKE3 hash of `content` as JSON.
    checksum: String,
    content: Content,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Content {
    made_by: String,
    question: Kind,
    /// Relative paths are resolved against the certificate's directory.
    files: Vec<PathBuf>,
    assume: Vec<PathBuf>,
    bounds: Bounds,
    certificate: Certificate,
}

impl Content {
    fn compute_checksum(&self) -> serde_json::Result<String> {
        serde_json::to_vec(self).map(|bytes| blake3::hash(&bytes).to_string())
    }
}

/// Returns the target of `path` if it is a symbolic link, and otherwise `path`.
fn resolve_symlink(path: &Path) -> PathBuf {
    path.is_symlink().then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| path.to_owned())
}

/// Calls `action` with the claim of `question`, on a large stack.
fn with_claim<T: Send>(
    workspace: &Workspace,
    question: Question,
    options: &Options,
    action: impl FnOnce(ClaimContext) -> Result<T, CertificateError> + Send,
) -> Result<T, CertificateError> {
    let to_certificate_error = |error: Error| CertificateError::Incomplete(error.message().into());
    if options.data_scope.is_some() {
        return Err(CertificateError::Incomplete(
            "a question with the option `data` has no certificate".into(),
        ));
    }
    workspace.require_answerable(&question.classifiers(), options).map_err(to_certificate_error)?;
    let assumptions = workspace.assumptions().iter().map(|assumption| assumption.formula).collect_vec();
    let claim =
        Claim { graph: workspace.graph(), question, assumptions: &assumptions, bounds: options.bounds };
    let deadline = options.compute_deadline();
    run_with_large_stack(|| action(ClaimContext { workspace, claim, options, deadline }))
}

fn format_fingerprint(claim: Claim) -> String {
    format!("{STRUCTURAL_PREFIX}{}", claim.compute_structural_fingerprint())
}

impl Certificate {
    /// Proves `question` within the bounds and timeout of `options`, and verifies the proof. For
    /// [`Question::Nonempty`], the evidence is `example`, the witness of its answer.
    ///
    /// Unless `options.float32` is set, the certificate may cover only exact arithmetic; see
    /// [`Self::get_float32_coverage`].
    pub fn generate(
        workspace: &Workspace,
        question: Question,
        example: Option<&Example>,
        options: &Options,
    ) -> Result<Self, CertificateError> {
        let is_proved_by_propagation = options.engine == Some(EngineKind::Propagation);
        let hints = ProofHints { is_proved_by_propagation, float32_max_matches: None };
        Self::generate_with_hints(workspace, question, example, hints, options)
    }

    /// Like [`Self::generate`], but follows the engine and the float32 coverage of `answer`, whose verdict is `Holds`.
    pub fn generate_for_answer(
        workspace: &Workspace,
        question: Question,
        answer: &Answer,
        options: &Options,
    ) -> Result<Self, CertificateError> {
        let is_proved_by_propagation = answer.engine == Some(EngineKind::Propagation);
        let hints = ProofHints { is_proved_by_propagation, float32_max_matches: answer.float32_max_matches };
        Self::generate_with_hints(workspace, question, answer.example.as_ref(), hints, options)
    }

    fn generate_with_hints(
        workspace: &Workspace,
        question: Question,
        example: Option<&Example>,
        hints: ProofHints,
        options: &Options,
    ) -> Result<Self, CertificateError> {
        with_claim(workspace, question, options, |context| {
            let evidence = match example {
                Some(_) if options.float32 => {
                    return Err(CertificateError::Incomplete(
                        "a certificate of `nonempty` does not cover float32".into(),
                    ));
                }
                Some(example) => context.translate_example(example)?,
                None => context.find_proof(hints)?,
            };
            Ok(Self { fingerprint: format_fingerprint(context.claim), evidence })
        })
    }

    /// Verifies that this certificate proves `question` within `options.bounds`, and in float32 as far as
    /// [`Self::get_float32_coverage`] says. With `options.float32`, that must be all arithmetic.
    pub fn verify(
        &self,
        workspace: &Workspace,
        question: Question,
        options: &Options,
    ) -> Result<(), CertificateError> {
        with_claim(workspace, question, options, |context| {
            if options.float32 && !self.get_float32_coverage().is_some_and(|coverage| coverage.all_arithmetic)
            {
                return Err(CertificateError::InvalidProof("it does not cover all arithmetic in float32"));
            }
            if let Some(coverage) = self.get_float32_coverage() {
                let has_float32_weights = |classifier| workspace.loader.has_float32_weights(classifier);
                if !coverage.all_arithmetic && !question.classifiers().into_iter().any(has_float32_weights) {
                    return Err(CertificateError::InvalidProof(
                        "it claims float32 for weights that are not stored in float32",
                    ));
                }
                if coverage
                    .max_matches
                    .is_some_and(|max_matches| max_matches < dhncheck_float32::MIN_COVERED_MATCHES)
                {
                    return Err(CertificateError::InvalidProof(
                        "its `max_matches` is below the minimum of a float32 proof",
                    ));
                }
            }
            if self.get_format_version() == 1 {
                return context.check_version_1_evidence(&self.fingerprint, &self.evidence);
            }
            if format_fingerprint(context.claim) != self.fingerprint {
                return Err(CertificateError::FingerprintMismatch);
            }
            context.check_evidence(&self.evidence)
        })
    }

    /// The inference in float32 that this certificate covers once it is verified; `None` for exact arithmetic only.
    pub fn get_float32_coverage(&self) -> Option<Float32Coverage> {
        let Evidence::Propagation(proof) = &self.evidence else { return None };
        proof.float32.as_ref().map(|margins| Float32Coverage {
            all_arithmetic: margins.all_arithmetic,
            max_matches: margins.max_matches,
            max_error: margins
                .margins
                .iter()
                .copied()
                .filter(|margin| margin.is_finite())
                .fold(0.0, f32::max)
                .into(),
        })
    }

    /// Computes the hash that identifies `question` in a certificate. It covers the terms, weights, declarations,
    /// assumptions and bounds, and does not depend on the order in which they were loaded.
    pub fn compute_fingerprint(
        workspace: &Workspace,
        question: Question,
        options: &Options,
    ) -> Result<String, CertificateError> {
        with_claim(workspace, question, options, |context| Ok(format_fingerprint(context.claim)))
    }

    fn get_format_version(&self) -> u32 {
        if self.fingerprint.starts_with(STRUCTURAL_PREFIX) { FORMAT_VERSION } else { 1 }
    }

    /// Whether `text` starts as a file from [`Self::write`] does.
    pub fn has_file_header(text: &str) -> bool {
        text.starts_with("{\"dhncheck_certificate\":")
    }

    /// Writes the certificate to `path`, with the question kind, files and bounds of `check`.
    pub fn write(self, path: &Path, check: &Check) -> Result<()> {
        // Symbolic links in the input paths are not resolved, so verification reads their targets at that time.
        let working_directory = compute_relative_path(&resolve_symlink(path), Path::new("."))?;
        let rebase_paths =
            |files: &[PathBuf]| files.iter().map(|file| working_directory.join(file)).collect();
        let content = Content {
            made_by: concat!("dhncheck ", env!("CARGO_PKG_VERSION")).into(),
            question: check.kind,
            files: rebase_paths(&check.files),
            assume: rebase_paths(&check.assume),
            bounds: check.options.bounds,
            certificate: self,
        };
        let file = content.compute_checksum().map(|checksum| CertificateFile {
            dhncheck_certificate: content.certificate.get_format_version(),
            checksum,
            content,
        });
        let text = file
            .and_then(|file| serde_json::to_string(&file))
            .map_err(|cause| Error::io("write", path, &cause))?;
        write_atomically(path, (text + "\n").as_bytes())
    }

    /// Reads a certificate file, and returns it with the check that it names. Fails on a version or checksum mismatch.
    pub fn read(path: &Path) -> Result<(Self, Check)> {
        let build_error = |reason: &dyn fmt::Display| {
            Self::build_rejection_error(path, reason).with_help("`--certificate FILE` writes one")
        };
        let file: CertificateFile =
            serde_json::from_str(&Source::read(path)?.text).map_err(|cause| build_error(&cause))?;
        if !(1..=FORMAT_VERSION).contains(&file.dhncheck_certificate) {
            let reason = format!(
                "its format version is {}; expected 1 to {FORMAT_VERSION}",
                file.dhncheck_certificate
            );
            return Err(build_error(&reason));
        }
        if file.content.compute_checksum().ok() != Some(file.checksum) {
            return Err(build_error(&"it has been altered"));
        }
        let Content { question, files, assume, bounds, certificate, made_by: _ } = file.content;
        let path = resolve_symlink(path);
        let directory = path.parent().unwrap_or(Path::new(""));
        let [files, assume] =
            [files, assume].map(|files| files.iter().map(|file| directory.join(file)).collect());
        Ok((certificate, Check::new(question, files, assume, Options { bounds, ..Options::default() })))
    }

    /// Builds the error that rejects the certificate at `path` for `reason`.
    pub fn build_rejection_error(path: &Path, reason: &dyn fmt::Display) -> Error {
        Error::new(ErrorKind::Certificate, format!("{} is refused: {reason}", path.display()))
    }
}
