//! CSV files. They are streamed in chunks of whole rows, which are parsed in parallel.

mod chunks;
mod dialect;
mod header;
mod quotes;
mod rows;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use dhncheck_core::error::{Error, Result, decode_text};
use flate2::read::MultiGzDecoder;
use itertools::Itertools;
use rayon::prelude::*;

use self::chunks::ChunkReader;
use self::header::Header;
use self::rows::RowParser;
use super::batch::BatchSink;
use super::part_file::{Compression, PartFile};
use super::request::ColumnRequest;

/// The length of the prefix of a file in which the header is searched for.
const HEADER_SEARCH_BYTES: u64 = 1 << 20;

fn open_text(path: &Path, compression: Compression) -> io::Result<impl Read> {
    let file = File::open(path)?;
    let bytes: Box<dyn Read> = match compression {
        Compression::None => Box::new(file),
        Compression::Gzip => Box::new(MultiGzDecoder::new(file)),
        Compression::Zstd => Box::new(zstd::Decoder::new(file)?),
    };
    Ok(decode_text(bytes))
}

pub(super) fn read_file(
    file: &PartFile,
    compression: Compression,
    request: &ColumnRequest,
    sink: &mut BatchSink,
) -> Result<()> {
    let to_error = |cause| Error::io("read", &file.path, &cause);
    let mut input = open_text(&file.path, compression).map_err(to_error)?;
    let mut prefix = Vec::new();
    input.by_ref().take(HEADER_SEARCH_BYTES).read_to_end(&mut prefix).map_err(to_error)?;
    if prefix.is_empty() && file.may_be_empty {
        return Ok(());
    }
    let header = Header::find(file, &prefix, request)?;
    let parser = RowParser::new(file, &header, request)?;
    let mut chunks = ChunkReader::new(prefix, input, &header, &parser.layout);
    let mut last_row = None;
    loop {
        let window: Vec<_> = chunks.by_ref().take(4 * rayon::current_num_threads()).try_collect()?;
        if window.is_empty() {
            return last_row.map_or(Ok(()), |row| parser.check_last_row(&row));
        }
        for parsed in window.into_par_iter().map(|chunk| parser.parse_chunk(&chunk)).collect::<Vec<_>>() {
            parsed.batches.into_iter().try_for_each(&mut *sink)?;
            last_row = parsed.last_row?.or(last_row);
        }
    }
}
