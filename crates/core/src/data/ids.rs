//! Batches of external ids, which the parser thread sends to the thread that maps them to values.

use std::fmt::{self, Display, Write};
use std::sync::mpsc::sync_channel;
use std::thread;

use crate::error::{Error, ErrorKind, Result};

/// The number of rows per batch, chosen so that a batch fits in the CPU cache.
pub const BATCH_ROWS: usize = 4096;
/// Integer ids below this index an array directly, without hashing.
const SMALL_ID_LIMIT: u32 = 1 << 24;

/// An external id in canonical form: `7` and `"7"` are both [`Id::Small`].
#[derive(Clone, Copy, PartialEq)]
pub enum Id<'a> {
    Small(u32),
    Text(&'a str),
    /// The empty string, in a format that distinguishes it from NULL. `Text("")` is a missing id.
    EmptyString,
}

impl Display for Id<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Small(number) => number.fmt(f),
            Self::Text(text) => f.write_str(text),
            Self::EmptyString => Ok(()),
        }
    }
}

/// Parses `text` as a decimal integer below `SMALL_ID_LIMIT`, with no sign and no leading zero.
#[inline]
pub fn parse_small_id(text: &[u8]) -> Option<u32> {
    if !matches!(text, [b'0'] | [b'1'..=b'9', ..]) || text.len() > SMALL_ID_LIMIT.ilog10() as usize + 1 {
        return None;
    }
    let append_digit =
        |number, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + u32::from(digit - b'0'));
    text.iter().try_fold(0, append_digit).filter(|&number| number < SMALL_ID_LIMIT)
}

#[derive(Clone, Copy)]
enum StoredId {
    Small(u32),
    Text { start: usize, end: usize },
    EmptyString,
}

/// A batch of ids. A missing id is stored as empty text.
pub struct Ids {
    list: Vec<StoredId>,
    text: String,
}

impl Default for Ids {
    fn default() -> Self {
        Self { list: Vec::with_capacity(BATCH_ROWS), text: String::new() }
    }
}

impl Ids {
    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Id<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline]
    pub fn get(&self, index: usize) -> Id<'_> {
        match self.list[index] {
            StoredId::Small(number) => Id::Small(number),
            StoredId::Text { start, end } => Id::Text(&self.text[start..end]),
            StoredId::EmptyString => Id::EmptyString,
        }
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        let start = self.text.len();
        self.list.push(parse_small_id(text.as_bytes()).map_or_else(
            || {
                self.text.push_str(text);
                StoredId::Text { start, end: self.text.len() }
            },
            StoredId::Small,
        ));
    }

    pub fn push_empty_string(&mut self) {
        self.list.push(StoredId::EmptyString);
    }

    #[inline]
    pub fn push_integer(&mut self, integer: i64) {
        if let Ok(small @ ..SMALL_ID_LIMIT) = u32::try_from(integer) {
            return self.list.push(StoredId::Small(small));
        }
        let start = self.text.len();
        write!(self.text, "{integer}").expect("writing to memory cannot fail");
        self.list.push(StoredId::Text { start, end: self.text.len() });
    }
}

/// Runs `parse` on this thread, and passes the batches that it sends to `consume` on another thread, in order.
pub fn run_pipeline<B: Send>(
    parse: impl FnOnce(&mut dyn FnMut(B) -> Result<()>) -> Result<()>,
    consume: impl FnMut(B) -> Result<()> + Send,
) -> Result<()> {
    let (sender, receiver) = sync_channel(16);
    thread::scope(|scope| {
        let consumer = scope.spawn(|| receiver.into_iter().try_for_each(consume));
        // Sending fails only after `consume` has failed, and then the error of `consume` is returned instead.
        let parse_result = parse(&mut |batch| {
            sender.send(batch).map_err(|_| Error::new(ErrorKind::Data, "the consumer thread has stopped"))
        });
        drop(sender);
        consumer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(parse_result)
    })
}
