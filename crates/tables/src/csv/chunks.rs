//! Splitting a CSV stream into chunks of whole rows.

use std::io::Read;

use dhncheck_core::error::{Error, Result};

use super::header::Header;
use super::quotes::QuoteValidator;
use crate::request::Layout;

/// The approximate length of a chunk.
const CHUNK_BYTES: usize = 1 << 18;

/// Whole rows, whose quotes are validated.
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    /// The line of the file on which it starts.
    pub first_line: usize,
    pub starts_with_header: bool,
}

pub(super) struct ChunkReader<'a, R> {
    /// `None` once it is exhausted.
    input: Option<R>,
    /// Bytes that are read but not returned. They start at the start of a row.
    pending: Vec<u8>,
    next_line: usize,
    is_at_header: bool,
    header: &'a Header,
    layout: &'a Layout,
}

impl<'a, R: Read> ChunkReader<'a, R> {
    /// Starts at the header of the file that consists of `prefix` and then `input`.
    pub fn new(mut prefix: Vec<u8>, input: R, header: &'a Header, layout: &'a Layout) -> Self {
        let next_line = header.dialect.count_lines(&prefix[..header.offset]) + 1;
        prefix.drain(..header.offset);
        Self { input: Some(input), pending: prefix, next_line, is_at_header: true, header, layout }
    }

    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        let dialect = self.header.dialect;
        let mut read_length = CHUNK_BYTES / 2;
        while let Some(input) = &mut self.input {
            // Doubling keeps the time linear in the length of a row.
            read_length *= 2;
            self.pending.reserve(read_length + 1);
            let byte_count = input.take(read_length as u64).read_to_end(&mut self.pending);
            if byte_count.map_err(|cause| Error::io("read", &self.layout.path, &cause))? < read_length {
                self.input = None;
                self.pending.push(dialect.terminator);
            }
            let Some(last_terminator) = memchr::memrchr(dialect.terminator, &self.pending) else { continue };
            let validator = QuoteValidator {
                header: self.header,
                layout: self.layout,
                first_line: self.next_line,
                is_end_of_file: self.input.is_none(),
            };
            let length = validator.find_complete_rows(&mut self.pending[..=last_terminator])?;
            if length > 0 {
                let rest = self.pending.split_off(length);
                let bytes = std::mem::replace(&mut self.pending, rest);
                let first_line = self.next_line;
                self.next_line += dialect.count_lines(&bytes);
                let starts_with_header = std::mem::take(&mut self.is_at_header);
                return Ok(Some(Chunk { bytes, first_line, starts_with_header }));
            }
        }
        Ok(None)
    }
}

impl<R: Read> Iterator for ChunkReader<'_, R> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_chunk().transpose()
    }
}
