//! Why a certificate was not generated or not verified.

use std::fmt;

use dhncheck_checker::CheckError;

/// Why generating or verifying a certificate failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CertificateError {
    /// The certificate is for other classifiers, declarations, assumptions or bounds.
    FingerprintMismatch,
    /// The checker rejected the proof, for the given reason.
    InvalidProof(&'static str),
    /// Generation or verification stopped before a result, for the given reason.
    Incomplete(String),
}

impl From<CheckError> for CertificateError {
    fn from(error: CheckError) -> Self {
        match error {
            CheckError::Invalid(reason) => Self::InvalidProof(reason),
            CheckError::Unsupported(reason) => Self::Incomplete(reason.into()),
            CheckError::Aborted(reason) => Self::Incomplete(reason.to_string()),
        }
    }
}

impl fmt::Display for CertificateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FingerprintMismatch => "it was made for another model, rule, schema, assumption or bound",
            Self::InvalidProof(reason) => reason,
            Self::Incomplete(reason) => reason,
        })
    }
}

impl std::error::Error for CertificateError {}
