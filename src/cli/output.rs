//! Writing to standard output.

use std::borrow::Cow;
use std::io::{ErrorKind, Write};
use std::path::Path;

use dhncheck::{Error, Result};

/// Writes `text` to standard output and flushes it. A broken pipe is not an error.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Error::io("write", Path::new("the output"), &cause))
        }
        _ => Ok(()),
    }
}

/// Prefixes `name` with `'` if a spreadsheet would interpret it as a formula (CSV injection).
pub fn escape_spreadsheet_formula(name: &str) -> Cow<'_, str> {
    let is_formula = name.starts_with(['=', '+', '-', '@', '\t', '\r']) && name.parse::<i128>().is_err();
    if is_formula { format!("'{name}").into() } else { name.into() }
}
