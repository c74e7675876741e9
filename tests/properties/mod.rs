//! Seeded property tests on random formulas and networks. Each engine is compared with a reference evaluator and with
//! the other engines.
//!
//! A failure prints its seed and its input; a `TestCase` is shrunk first.
//! `DHNCHECK_SEEDS=500..9000 cargo test properties` runs other seeds.

mod case;
mod data_scope;
mod dense;
mod differential;
mod engines;
mod false_claims;
pub mod forged_certificates;
mod fuzz;
mod generate;
mod modal;
mod numbers;
mod query;
mod readers;
mod reference;
mod schema;
mod sql_export;
mod sql_import;
mod translations;

use std::ops::Range;

/// The range in `DHNCHECK_SEEDS`, or `0..count` if that is not set.
fn get_seeds(count: u64) -> Range<u64> {
    std::env::var("DHNCHECK_SEEDS").map_or(0..count, |range| {
        let (from, to) = range.split_once("..").expect("DHNCHECK_SEEDS looks like 0..100");
        from.parse().unwrap()..to.parse().unwrap()
    })
}
