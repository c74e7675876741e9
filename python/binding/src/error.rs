//! The conversion of errors to `dhncheck.DhncheckError`.

use std::fmt::Display;

use pyo3::PyErr;

pyo3::import_exception!(dhncheck._errors, DhncheckError);

/// Creates a `DhncheckError` with the text of `error`, less the prefix with which the command prints it.
pub fn convert_error(error: impl Display) -> PyErr {
    let text = error.to_string();
    DhncheckError::new_err(text.strip_prefix("error: ").unwrap_or(&text).to_owned())
}
