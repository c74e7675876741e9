//! Generation of identifiers that do not collide with those of an imported schema.

use dhncheck_core::error::{Error, ErrorKind, Result};

const VARIABLE_NAMES: [&str; 6] = ["x", "y", "z", "u", "v", "w"];

/// Generates names that avoid the wrapped list: the names that importing the schema defines.
pub struct NameGenerator<'a>(pub &'a [String]);

impl NameGenerator<'_> {
    /// Appends underscores to `stem` until no defined name equals it, with or without a numeric or dotted suffix.
    pub fn make_fresh_name(&self, stem: &str) -> String {
        let mut stem = stem.to_owned();
        let is_suffix = |rest: &str| rest.starts_with('.') || rest.chars().all(|c| c.is_ascii_digit());
        while self.0.iter().any(|name| name.strip_prefix(&stem).is_some_and(is_suffix)) {
            stem.push('_');
        }
        stem
    }

    /// The names of the pattern variables `indices`.
    pub fn make_variable_names(&self, indices: impl IntoIterator<Item = usize>) -> Vec<String> {
        indices.into_iter().map(|index| self.make_variable_name(index)).collect()
    }

    /// The name of pattern variable `index`. It must be fresh, or it would shadow a relation.
    pub fn make_variable_name(&self, index: usize) -> String {
        VARIABLE_NAMES.get(index).map_or_else(
            || format!("{}{index}", self.make_fresh_name("y")),
            |name| self.make_fresh_name(name),
        )
    }

    /// Fails if the schema shadows the built-in `function`, since a built-in has no qualified name.
    pub fn require_built_in(&self, function: &str) -> Result<()> {
        if self.0.iter().any(|name| name == function) {
            let message = format!("the schema defines `{function}`, which hides the built-in function");
            return Err(Error::new(ErrorKind::Name, message).with_help("rename it in the schema"));
        }
        Ok(())
    }
}
