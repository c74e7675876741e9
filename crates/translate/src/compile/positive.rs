//! Inclusion-exclusion: the matches of a pattern with `!=` and negated facts, as a signed sum over positive patterns.

use std::collections::BTreeMap;

use dhncheck_core::error::Result;
use dhncheck_core::limits;
use dhncheck_core::number::Rational;
use dhncheck_core::term::{Pattern, TermGraph};

/// A linear combination of match counts: the weight of each pattern.
pub type WeightedCounts = BTreeMap<Pattern, Rational>;

/// Rewrites `counts` as an equal linear combination over canonical, positive patterns.
pub fn expand_to_positive_patterns(
    graph: &mut TermGraph,
    counts: impl IntoIterator<Item = (Pattern, Rational)>,
) -> Result<WeightedCounts> {
    let mut worklist: Vec<_> = counts.into_iter().collect();
    loop {
        // Merging after each step limits the terms to partitions of the variables, which are far fewer than the subsets
        // of `!=` atoms.
        let mut merged = WeightedCounts::new();
        for (pattern, weight) in worklist.drain(..) {
            if let Some(pattern) = graph.canonicalise_pattern(pattern) {
                *merged.entry(pattern).or_default() += weight;
            }
        }
        merged.retain(|_, weight| !weight.is_zero());
        limits::check_limit(
            merged.len(),
            limits::MAX_EXCLUSION_PATTERNS,
            "patterns in an inclusion-exclusion",
        )?;
        if merged.keys().all(Pattern::is_positive) {
            return Ok(merged);
        }
        for (mut pattern, weight) in merged {
            if let Some(index) = pattern.atoms.iter().position(|atom| !atom.is_fact()) {
                let mut complement = pattern.clone();
                complement.atoms[index].predicate = pattern.atoms.remove(index).predicate.negated();
                worklist.push((complement, -weight.clone()));
            }
            worklist.push((pattern, weight));
        }
    }
}
