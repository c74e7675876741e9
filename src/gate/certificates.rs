//! Writes and requires the certificates of checks. Nothing here uses the cache.

use std::fs;
use std::path::Path;

use dhncheck_core::query::Question;
use dhncheck_solve::{Answer, Options};

use crate::certificate::{Certificate, CertificateError};
use crate::check::Check;
use crate::error::{Error, ErrorKind, Result};
use crate::files::parent_directory;
use crate::report::{Outcome, Report};
use crate::workspace::Workspace;

/// The result of verifying the certificate file of a check.
pub enum StoredCertificate {
    /// The check neither writes nor requires one.
    Unused,
    Verified(Certificate),
    /// The file is missing, stale or refused.
    Invalid(Error),
    /// Verification stopped before a result, for this reason.
    Unverified(String),
}

impl StoredCertificate {
    /// Verifies the file of `check` against the check's own files and scope, not those that the file names.
    pub fn verify(check: &Check, workspace: &Workspace, question: Question, options: &Options) -> Self {
        let policy = &check.certificate;
        if !policy.is_written && !policy.is_required {
            return Self::Unused;
        }
        if !policy.path.exists() {
            let message = format!("the required certificate {} is missing", policy.path.display());
            return Self::Invalid(Error::new(ErrorKind::Certificate, message));
        }
        let certificate = match Certificate::read(&policy.path) {
            Ok((certificate, _)) => certificate,
            Err(error) => return Self::Invalid(error),
        };
        match certificate.verify(workspace, question, options) {
            Ok(()) => Self::Verified(certificate),
            Err(CertificateError::Incomplete(reason)) => Self::Unverified(reason),
            Err(error) => Self::Invalid(Certificate::build_rejection_error(&policy.path, &error)),
        }
    }

    /// Whether `check` must generate a certificate if it holds.
    pub fn needs_writing(&self, check: &Check) -> bool {
        check.certificate.is_written && !matches!(self, Self::Verified(_))
    }

    /// Returns `report`, unless it says that `check` holds and the certificate does not confirm that.
    pub fn confirm_report(&self, check: &Check, report: Report) -> Result<Report> {
        match self {
            _ if report.verdict != Outcome::Holds => Ok(report),
            Self::Unused => Ok(report),
            Self::Verified(certificate) => Ok(report.with_certificate_coverage(certificate)),
            Self::Unverified(reason) => {
                Ok(report.with_unverified_certificate(&check.certificate.path, reason))
            }
            Self::Invalid(error) => {
                let error = Error::new(ErrorKind::Certificate, error.message())
                    .with_help("`dhncheck check --write-certificates` writes it");
                Err(check.attach_span(error))
            }
        }
    }
}

/// Generates the certificate of `answer`, which holds, and writes it. Returns the `report` with the outcome of that.
pub fn write_certificate(
    check: &Check,
    (workspace, question): (&Workspace, Question),
    answer: &Answer,
    report: Report,
    options: &Options,
) -> Result<Report> {
    let path = &check.certificate.path;
    require_replaceable(path)?;
    let certificate = match Certificate::generate_for_answer(workspace, question, answer, options) {
        Ok(certificate) => certificate,
        Err(error) => return Ok(report.with_certificate_error(&error)),
    };
    let report = report.with_certificate_coverage(&certificate);
    let directory = parent_directory(path);
    fs::create_dir_all(directory).map_err(|cause| Error::io("create the directory", directory, &cause))?;
    certificate.write(path, check).map(|()| report)
}

/// Fails if `path` contains anything but a certificate.
fn require_replaceable(path: &Path) -> Result<()> {
    let is_certificate = |text: String| text.is_empty() || Certificate::has_file_header(&text);
    if path.exists() && !fs::read_to_string(path).is_ok_and(is_certificate) {
        return Err(Error::io("write", path, &"it exists, and is not a certificate that dhncheck wrote")
            .with_help("choose another `certificate` path, or delete the file"));
    }
    Ok(())
}
