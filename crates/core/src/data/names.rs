//! The names of a database's values.

use std::fmt::{Display, Write};
use std::ops::Index;

use super::ElementId;

/// The name of each value, stored contiguously in one string.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    text: String,
    end_offsets: Vec<usize>,
    prefixes: Vec<String>,
}

impl Names {
    /// The number of values.
    pub fn len(&self) -> usize {
        self.end_offsets.len()
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.end_offsets.is_empty()
    }

    /// Every name, in the order of the values.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.len()).map(|value| &self[value])
    }

    /// Returns the value named `name`, by linear search.
    pub fn find(&self, name: &str) -> Option<ElementId> {
        self.iter().position(|candidate| candidate == name).map(|value| value as ElementId)
    }

    /// Appends `name`, and returns the id of its value.
    pub fn push(&mut self, name: impl Display) -> ElementId {
        write!(self.text, "{name}").expect("writing to memory cannot fail");
        self.end_offsets.push(self.text.len());
        self.len() as ElementId - 1
    }

    /// The name prefix of each entity that was read from tables, such as `Customer:`.
    pub fn prefixes(&self) -> &[String] {
        &self.prefixes
    }

    /// Splits the name of `value` into its entity prefix, which may be empty, and its id.
    pub fn split_prefix(&self, value: usize) -> (&str, &str) {
        let name = &self[value];
        name.split_at(self.prefixes.iter().find(|&prefix| name.starts_with(prefix)).map_or(0, String::len))
    }

    pub(super) fn add_prefix(&mut self, prefix: String) {
        self.prefixes.push(prefix);
    }

    /// Returns the name of `value` as bytes, avoiding the memory reads of the character boundary check in string
    /// slicing.
    #[inline]
    pub fn get_bytes(&self, value: usize) -> &[u8] {
        &self.text.as_bytes()[self.get_start_offset(value)..self.end_offsets[value]]
    }

    #[inline]
    fn get_start_offset(&self, value: usize) -> usize {
        value.checked_sub(1).map_or(0, |previous| self.end_offsets[previous])
    }
}

impl Index<usize> for Names {
    type Output = str;

    #[inline]
    fn index(&self, value: usize) -> &str {
        &self.text[self.get_start_offset(value)..self.end_offsets[value]]
    }
}

impl<T: Display> FromIterator<T> for Names {
    fn from_iter<I: IntoIterator<Item = T>>(list: I) -> Self {
        let mut names = Self::default();
        for name in list {
            names.push(name);
        }
        names
    }
}
