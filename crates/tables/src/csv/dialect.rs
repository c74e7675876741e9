//! The delimiter and the line terminator of a CSV file.

use csv::{Reader, ReaderBuilder, Terminator};

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// LF, or CR in a file without LF. The CR of a CRLF is trimmed as white space.
    pub terminator: u8,
}

impl Dialect {
    pub fn create_reader(self, bytes: &[u8]) -> Reader<&[u8]> {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.delimiter).terminator(Terminator::Any(self.terminator));
        builder.has_headers(false).flexible(true).from_reader(bytes)
    }

    pub fn count_lines(self, bytes: &[u8]) -> usize {
        memchr::memchr_iter(self.terminator, bytes).count()
    }
}
