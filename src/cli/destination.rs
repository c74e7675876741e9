//! Validating the files that a command will write, before its work starts. No command replaces a file that dhncheck
//! did not write.

use std::path::Path;

use dhncheck::sql::is_sql;
use dhncheck::{Certificate, Error, Result};
use dhncheck_core::files::{has_extension, has_valid_checksum, require_writable};

/// The maximum size of an existing file that is read to test whether dhncheck generated it.
const MAX_OUTPUT_BYTES: u64 = 1 << 30;
/// The extensions of the files that commands read.
const INPUT_EXTENSIONS: [&str; 9] =
    ["dhn", "safetensors", "toml", "sql", "facts", "csv", "parquet", "sqlite", "db"];

/// A kind of file that a command writes.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Model,
    Html,
    Junit,
    Sarif,
    Markdown,
    Certificate,
    Facts,
    Sql,
    Svg,
    Dot,
    Mermaid,
}

impl Format {
    /// Returns the witness format for the extension of `path`.
    pub fn for_witness(path: &Path) -> Result<Self> {
        if has_extension(path, &["png", "pdf", "jpg", "html"]) {
            return Err(Error::io(
                "write",
                path,
                &"its extension is not a witness format; expected `.facts`, `.sql`, `.svg`, `.dot` or `.mmd`",
            )
            .with_help("end the name in `.svg`, or use `--html FILE`"));
        }
        Ok(if is_sql(path) {
            Self::Sql
        } else if has_extension(path, &["svg"]) {
            Self::Svg
        } else if has_extension(path, &["dot", "gv"]) {
            Self::Dot
        } else if has_extension(path, &["mmd", "mermaid"]) {
            Self::Mermaid
        } else {
            Self::Facts
        })
    }

    fn get_extension(self) -> &'static str {
        match self {
            Self::Model => "dhn",
            Self::Html => "html",
            Self::Junit => "xml",
            Self::Sarif => "sarif",
            Self::Markdown => "md",
            Self::Certificate => "json",
            Self::Facts => "facts",
            Self::Sql => "sql",
            Self::Svg => "svg",
            Self::Dot => "dot",
            Self::Mermaid => "mmd",
        }
    }

    /// Whether dhncheck wrote `text` in this format. The formats that people edit have a checksum.
    fn is_generated(self, text: &str) -> bool {
        match self {
            Self::Model | Self::Facts => has_valid_checksum(text, "#"),
            Self::Html => text.starts_with("<!DOCTYPE html>") && text.contains("<footer>dhncheck "),
            Self::Junit => text.contains("<testsuites name=\"dhncheck\" "),
            Self::Sarif => text.contains("\"runs\":[{\"tool\":{\"driver\":{\"name\":\"dhncheck\""),
            Self::Markdown => text.split_once('\n').is_some_and(|(heading, body)| {
                heading.contains(" dhncheck, ") && body.starts_with("\n| Verdict | Check | Scope | Time |\n")
            }),
            Self::Certificate => Certificate::has_file_header(text),
            Self::Sql => has_valid_checksum(text, "--"),
            Self::Svg => text.starts_with("<svg ") && text.contains("<title>A witness with the root "),
            Self::Dot => text.starts_with("digraph witness {\n  rankdir=LR\n  node [fontname=Helvetica"),
            Self::Mermaid => text.starts_with("flowchart LR\n  n0(((\""),
        }
    }
}

/// Fails if `path` is not writable, has an input-file extension, or contains anything but an earlier output in
/// `format`.
pub fn validate_output(path: &Path, format: Format) -> Result<()> {
    let extension = format.get_extension();
    require_no_input_extension(path, path, extension)?;
    // Writes follow symbolic links, so the target's extension is checked too.
    if let Ok(target) = path.canonicalize() {
        require_no_input_extension(path, &target, extension)?;
    }
    if path == "-" {
        return Err(Error::io("write", path, &"for standard output, name /dev/stdout"));
    }
    require_writable(path)?;
    let byte_count =
        path.metadata().ok().filter(|metadata| metadata.is_file()).map_or(0, |metadata| metadata.len());
    let is_generated = || std::fs::read_to_string(path).is_ok_and(|text| format.is_generated(&text));
    if byte_count == 0 || byte_count <= MAX_OUTPUT_BYTES && is_generated() {
        return Ok(());
    }
    let force_hint = if format == Format::Model { ", or add `--force`" } else { "" };
    Err(Error::io("write", path, &"it exists, and is not an unchanged earlier output of dhncheck")
        .with_help(format!("choose another name, or delete the file{force_hint}")))
}

/// Fails if `target`, the file that a write to `path` replaces, has an input-file extension other than `expected`.
fn require_no_input_extension(path: &Path, target: &Path, expected: &str) -> Result<()> {
    match INPUT_EXTENSIONS.into_iter().find(|&extension| has_extension(target, &[extension])) {
        Some(extension) if extension != expected => {
            let cause = format!(
                "output path `{}` has the input-file extension `.{extension}`; expected `.{expected}`",
                target.display()
            );
            Err(Error::io("write", path, &cause))
        }
        _ => Ok(()),
    }
}

/// Fails if `path` exists. Used by commands that overwrite a file only with `--force`.
pub fn require_absent(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(_) => Err(Error::io("write", path, &"it exists").with_help("add `--force` to replace it")),
        Err(_) => Ok(()),
    }
}
