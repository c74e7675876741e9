//! The error for SQL that has no translation.

use dhncheck_core::error::{Error, ErrorKind, SourceSpan};

/// Builds the error for a `construct` that is valid SQL but has no translation.
pub(super) fn build_unsupported_error(construct: &str, span: &SourceSpan) -> Error {
    Error::new(ErrorKind::Syntax, format!("{construct} is not supported")).with_span(span.clone())
}
