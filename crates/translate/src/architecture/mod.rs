//! Generates an untrained network for a schema, as editable `.dhn` source.

mod hyperparameters;
mod patterns;
mod write;

use std::path::Path;

use dhncheck_core::error::{Error, Result};
use dhncheck_core::files::compute_relative_path;
use dhncheck_frontend::dhn::outline::Outline;
use dhncheck_grammar::printer::PathLiteral;

pub use self::hyperparameters::{Architecture, PatternFamily, Preset};
use self::patterns::Pattern;

impl Architecture {
    /// Returns `.dhn` source that imports `schema`. The import path is relative to the file `output`, or to the current
    /// directory if `output` is `None`.
    pub fn generate_source(&self, schema: &Path, output: Option<&Path>) -> Result<String> {
        self.check_sizes()?;
        let outline = Outline::read(schema)?;
        let import = match output {
            Some(output) => {
                reject_schema_overwrite(&outline, output)?;
                compute_relative_path(output, schema)?
            }
            None => schema.to_owned(),
        };
        let import = import.to_str().and_then(PathLiteral::new).ok_or_else(|| {
            Error::io("import", schema, &"a path in a `.dhn` file is UTF-8, with no `\"` or line break")
        })?;
        write::write_source(self, &outline, import, &self.collect_patterns(&outline)?)
    }

    fn collect_patterns(&self, outline: &Outline) -> Result<Vec<Pattern>> {
        let mut selected = match self.family {
            None => Vec::new(),
            Some(PatternFamily::Edges) => patterns::enumerate_edges(&outline.schema),
            Some(PatternFamily::UpTo(max_variables)) => {
                patterns::enumerate_connected(&outline.schema, max_variables)?
            }
        };
        for text in &self.patterns {
            selected.push(patterns::parse_pattern(outline, text)?);
        }
        Ok(selected)
    }
}

fn reject_schema_overwrite(outline: &Outline, output: &Path) -> Result<()> {
    let Ok(target) = output.canonicalize() else { return Ok(()) };
    if outline.files.iter().any(|file| file.canonicalize().is_ok_and(|file| file == target)) {
        return Err(Error::io("write", output, &"it is part of the schema"));
    }
    Ok(())
}
