//! Messages about input that was read without an error.

use std::fmt::{self, Display};

use log::Level;

/// A message about the rows of a table that were dropped or merged, or about its ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// [`Level::Warn`] if rows were dropped or the data may be wrong, and otherwise [`Level::Info`].
    pub level: Level,
    /// One line of text.
    pub message: String,
}

impl Notice {
    /// Writes the message to the log, at its level.
    pub fn log(&self) {
        log::log!(self.level, "{self}");
    }

    /// Reports `row_count` duplicate rows of `table`, unless it is 0.
    pub(super) fn for_merged_rows(table: impl Display, row_count: usize) -> Option<Self> {
        Self::for_rows(Level::Info, table, row_count, "repeated, and merged")
    }

    /// Reports `row_count` rows of `table` that were dropped, unless it is 0. `reason` is a noun phrase.
    pub(super) fn for_dropped_rows(table: impl Display, row_count: usize, reason: &str) -> Option<Self> {
        Self::for_rows(Level::Warn, table, row_count, &format!("with {reason}, and dropped"))
    }

    fn for_rows(level: Level, table: impl Display, row_count: usize, outcome: &str) -> Option<Self> {
        let plural = if row_count == 1 { "" } else { "s" };
        (row_count > 0)
            .then(|| Self { level, message: format!("{table}: {row_count} row{plural} {outcome}") })
    }
}

impl Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
