//! Reading text files in UTF-8 or UTF-16.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Error, Result, Source};

/// Wraps `input` in a reader that strips a byte order mark and, if the mark indicates UTF-16, transcodes to UTF-8.
pub fn decode_text(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

impl Source {
    /// Reads a text file.
    pub fn read(path: &Path) -> Result<Arc<Self>> {
        let mut text = String::with_capacity(path.metadata().map_or(0, |file| file.len() as usize));
        File::open(path)
            .and_then(|file| decode_text(file).read_to_string(&mut text))
            .map_err(|cause| Error::io("read", path, &cause))?;
        Ok(Self::from_decoded_text(path.into(), text))
    }
}
