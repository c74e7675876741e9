//! A `.dhn` file and its weights file, as written by `train` and `compile`.
//!
//! The name of a weights file contains a hash of its contents, so new weights never overwrite old ones, and a copy of a
//! `.dhn` file keeps referring to the same weights.

use std::path::{Path, PathBuf};

use dhncheck_grammar::printer::PathLiteral;

use crate::error::{Error, Result};
use crate::files::{append_checksum, has_extension, write_files_atomically};
use crate::workspace::Workspace;

/// The number of hexadecimal hash digits in the name of a weights file.
const HASH_LENGTH: usize = 12;

/// A serialised model and its weights, not yet written.
pub struct SerialisedModel {
    /// The path of the `.dhn` file.
    pub path: PathBuf,
    /// The contents of the `.dhn` file.
    pub text: String,
    /// The path of the safetensors file.
    pub weights_path: PathBuf,
    /// The contents of the safetensors file.
    pub weights: Vec<u8>,
}

impl SerialisedModel {
    /// `build_text` takes the name of the weights file and returns the text of the `.dhn` file at `path`.
    pub(crate) fn new(
        path: &Path,
        weights: Vec<u8>,
        build_text: impl FnOnce(PathLiteral) -> Result<String>,
    ) -> Result<Self> {
        if !has_extension(path, &["dhn"]) {
            return Err(Error::io("write", path, &"it is not a `.dhn` file")
                .with_help("give it a name that ends in `.dhn`"));
        }
        let weights_path =
            path.with_extension(format!("{:.HASH_LENGTH$}.safetensors", blake3::hash(&weights).to_hex()));
        let weights_name = weights_path.file_name().unwrap_or_default().to_string_lossy();
        let weights_literal = PathLiteral::new(&weights_name)
            .ok_or_else(|| Error::io("write", path, &"a path in a `.dhn` file cannot hold a quote"))?;
        let text = append_checksum(&build_text(weights_literal)?, "#");
        Ok(Self { path: path.to_owned(), text, weights_path, weights })
    }

    /// Writes both files, or neither. Fails if `weights_path` exists with different contents.
    pub fn write(&self) -> Result<()> {
        let model = (self.path.as_path(), self.text.as_bytes());
        match std::fs::read(&self.weights_path) {
            Ok(existing) if existing == self.weights => write_files_atomically(&[model]),
            Ok(_) => Err(Error::io("write", &self.weights_path, &"it exists, with other contents")),
            Err(_) => write_files_atomically(&[(&self.weights_path, &self.weights), model]),
        }
    }

    pub(crate) fn require_not_input(&self, workspace: &Workspace) -> Result<()> {
        if workspace.has_read(&self.path) {
            return Err(Error::io("write", &self.path, &"it is one of the inputs")
                .with_help("choose another name for the output"));
        }
        Ok(())
    }
}
