//! The removable items of a database (values or facts), and their equivalence under automorphisms.

use std::ops::Range;

use dhncheck_core::data::{ElementId, Fact, Facts, Tuple};
use indexmap::IndexSet;
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxBuildHasher;

/// If colour refinement has not converged after this many rounds, the witness is treated as asymmetric.
const MAX_REFINEMENT_ROUNDS: usize = 12;

/// The kind of item to remove. The root, value 0, is never removed.
#[derive(Clone, Copy)]
pub enum ItemKind {
    Values,
    Facts,
}

impl ItemKind {
    pub fn index_range(self, facts: &Facts) -> Range<usize> {
        match self {
            Self::Values => 1..facts.size,
            Self::Facts => 0..facts.list.len(),
        }
    }

    /// Returns `facts` without the items for which `is_removed` is true, and a value near the first removed item.
    pub fn remove_where(self, facts: &Facts, is_removed: impl Fn(usize) -> bool) -> (Facts, ElementId) {
        let first = self.index_range(facts).find(|&item| is_removed(item)).unwrap_or_default();
        let (remaining, nearby_value) = match self {
            Self::Values => (facts.restrict_to(|value| !is_removed(value as usize)), first as ElementId),
            Self::Facts => {
                let remaining = facts.list.iter().enumerate().filter(|(item, _)| !is_removed(*item));
                (
                    Facts {
                        size: facts.size,
                        list: remaining.map(|(_, fact)| fact.clone()).collect(),
                        feature_table: facts.feature_table.clone(),
                    },
                    facts.list[first].values[0],
                )
            }
        };
        (remaining, nearby_value.saturating_sub(1))
    }

    /// Returns a key for each item. Removing either of two items with the same key gives isomorphic databases.
    pub fn compute_orbit_keys(self, facts: &Facts) -> Vec<usize> {
        let classes = compute_orbits(facts).unwrap_or_else(|| (0..facts.size).collect());
        match self {
            Self::Values => classes,
            Self::Facts => assign_ids(facts.list.iter().map(|fact| map_to_classes(fact, &classes))),
        }
    }
}

fn map_to_classes(fact: &Fact, classes: &[usize]) -> Fact {
    Fact::new(fact.relation, fact.values.iter().map(|&value| classes[value as usize] as ElementId))
}

/// Returns the automorphism orbit of each value if `facts` form a shallow forest, and otherwise `None`. Most large
/// witnesses are such forests, on which colour refinement computes exactly the orbits.
fn compute_orbits(facts: &Facts) -> Option<Vec<usize>> {
    let mut trees = UnionFind::new(facts.size);
    let pairs =
        facts.list.iter().flat_map(|fact| fact.values.iter().copied().sorted().dedup().array_combinations());
    if !pairs.unique().all(|[a, b]| trees.union(a, b)) {
        return None;
    }
    let mut classes =
        assign_ids((0..facts.size).map(|value| {
            (value == 0, facts.feature_table.iter_value_rows(value as ElementId).collect_vec())
        }));
    for _ in 0..MAX_REFINEMENT_ROUNDS {
        let mut signatures = vec![Vec::new(); facts.size];
        for (fact, &value) in
            facts.list.iter().flat_map(|fact| fact.values.iter().map(move |value| (fact, value)))
        {
            let column_mask =
                fact.values.iter().map(|&other| ElementId::from(other == value)).collect::<Tuple>();
            signatures[value as usize].push((map_to_classes(fact, &classes), column_mask));
        }
        for signature in &mut signatures {
            signature.sort_unstable();
        }
        let refined = assign_ids(classes.iter().zip(signatures));
        if std::mem::replace(&mut classes, refined) == classes {
            return Some(classes);
        }
    }
    None
}

/// Assigns dense ids to `items`, with equal ids for equal items.
fn assign_ids<T: std::hash::Hash + Eq>(items: impl Iterator<Item = T>) -> Vec<usize> {
    let mut seen = IndexSet::<_, FxBuildHasher>::default();
    items.map(|item| seen.insert_full(item).0).collect()
}
