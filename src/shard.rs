//! Round-robin partitions of work among several machines.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::error::{Error, ErrorKind, Result};

/// One part of a round-robin partition of checks or values. Its text form is `number/count`, such as `2/5`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 1 to `count`.
    number: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split('/').map(|part| part.trim().parse().ok()).collect_tuple();
        match parts {
            Some((Some(number @ 1..), Some(count))) if number <= count => Ok(Self { number, count }),
            _ => Err("expected I/N with I from 1 to N, such as 2/4"),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

impl Shard {
    /// Returns its part of `items`. Fails if that is empty, because a run of nothing would pass. `noun` is the plural
    /// name of the items.
    pub(crate) fn select_items<T>(self, items: Vec<T>, noun: &str) -> Result<Vec<T>> {
        if self.number > items.len() {
            return Err(Error::new(ErrorKind::Name, format!("shard {self} has no {noun}"))
                .with_help(format!("use at most as many shards as there are {noun}, {}", items.len())));
        }
        Ok(items.into_iter().skip(self.number - 1).step_by(self.count).collect())
    }
}
