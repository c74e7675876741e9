//! Relating the checks of `--until-proved` to the model in training.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Trainer;
use super::loaded_check::LoadedCheck;
use crate::check::Check;
use crate::data::NamedDatabase;
use crate::error::{Error, ErrorKind, Result};
use crate::gate::compare_with_scopes;

impl Trainer {
    /// Fails if the model cannot be written to `output`, if one of the `checks` does not load, or if none reads the
    /// model.
    pub fn validate_output(&self, output: &Path, checks: &[Check]) -> Result<()> {
        if checks.is_empty() {
            self.build_files(output).map(drop)
        } else {
            self.resolve_model_path(checks, output).map(drop)
        }
    }

    /// Returns one warning per violation of a check's scope by `data`, which was read from `data_path`.
    pub fn compare_with_scopes(
        &self,
        (data, data_path): (&NamedDatabase, &Path),
        checks: &[Check],
        output: &Path,
    ) -> Result<Vec<String>> {
        let model_path = self.resolve_model_path(checks, output)?;
        let loaded_checks: Vec<_> =
            checks.iter().map(|check| LoadedCheck::new(check, &self.model, &model_path)).try_collect()?;
        let model_checks = loaded_checks.into_iter().filter(|loaded_check| loaded_check.model.is_some());
        Ok(compare_with_scopes(
            &self.workspace,
            (data, data_path),
            model_checks.map(|loaded_check| (loaded_check.check, Ok(loaded_check.workspace))),
        ))
    }

    /// Returns the path by which `checks` refer to the model: `output`, or else the architecture's path.
    pub(super) fn resolve_model_path(&self, checks: &[Check], output: &Path) -> Result<PathBuf> {
        let files = self.build_files(output)?;
        for model_path in [output, &self.model.file.source.path] {
            let loaded_checks: Vec<_> =
                checks.iter().map(|check| LoadedCheck::new(check, &self.model, model_path)).try_collect()?;
            loaded_checks
                .iter()
                .try_for_each(|loaded_check| files.require_not_input(&loaded_check.workspace))?;
            if loaded_checks.iter().any(|loaded_check| loaded_check.model.is_some()) {
                return Ok(model_path.to_owned());
            }
        }
        let message = format!("no check is about {} or {}", output.display(), self.model.classifier.name);
        Err(Error::new(ErrorKind::Name, message).with_help("name the output in the checks, as the model"))
    }
}
