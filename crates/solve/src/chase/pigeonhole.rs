//! Pigeonhole refutation, for clause sets on which resolution needs exponentially many steps.
//!
//! Pairwise disjoint clauses each need a distinct true literal, and a group of mutually exclusive literals has at most
//! one true member. So each of those clauses needs its own group. If the bipartite graph of clauses and groups has no
//! matching that covers the clauses, they are unsatisfiable. Clauses and groups are selected greedily, which can only
//! miss a refutation.

use std::hash::Hash;
use std::ops::Not;

use indexmap::IndexMap;
use petgraph::algo::maximum_matching;
use petgraph::graph::UnGraph;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

/// Whether the pigeonhole argument shows that `clauses` are unsatisfiable.
pub fn violates_hall_condition<L: Copy + Eq + Hash + Not<Output = L>>(clauses: &[Vec<L>]) -> bool {
    let (mut exclusions, mut mutex_literals) = (FxHashSet::default(), FxHashMap::<L, Vec<L>>::default());
    for clause in clauses {
        if let [a, b] = clause[..] {
            exclusions.extend([(!a, !b), (!b, !a)]);
            mutex_literals.entry(!a).or_default().push(!b);
            mutex_literals.entry(!b).or_default().push(!a);
        }
    }
    // One node per selected clause, followed by one per at-most-one group.
    let (mut graph, mut clause_of) =
        (UnGraph::<(), ()>::default(), IndexMap::<L, _, FxBuildHasher>::default());
    for clause in clauses.iter().filter(|clause| clause.len() > 2) {
        if clause
            .iter()
            .all(|literal| mutex_literals.contains_key(literal) && !clause_of.contains_key(literal))
        {
            let node = graph.add_node(());
            clause_of.extend(clause.iter().map(|&literal| (literal, node)));
        }
    }
    let clause_count = graph.node_count();
    let mut grouped = FxHashSet::default();
    for (&first, clause_node) in &clause_of {
        if !grouped.insert(first) {
            continue;
        }
        let mut group = vec![first];
        // Grouping two literals of the same clause does not strengthen the bound.
        for &candidate in mutex_literals[&first]
            .iter()
            .filter(|candidate| clause_of.get(*candidate).is_some_and(|other| other != clause_node))
        {
            if group.iter().all(|&member| exclusions.contains(&(member, candidate)))
                && grouped.insert(candidate)
            {
                group.push(candidate);
            }
        }
        let node = graph.add_node(());
        graph.extend_with_edges(group.iter().map(|member| (clause_of[member], node)));
    }
    maximum_matching(&graph).len() < clause_count
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// Variable `n` is the literal `n`, and `!n` is its negation.
    fn is_satisfiable(clauses: &[Vec<i32>], variables: i32) -> bool {
        let holds = |model: u32, literal: i32| (model >> literal.max(!literal) & 1 == 1) == (literal >= 0);
        (0..1 << variables)
            .any(|model| clauses.iter().all(|clause| clause.iter().any(|&literal| holds(model, literal))))
    }

    #[test]
    fn hall_violation_implies_unsatisfiable() {
        let refuted = (0..400).filter(|&seed| {
            // Four clauses of three literals each, with some exclusions missing, some literals shared, and random extra
            // exclusions.
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut clauses = (0..4).map(|choice| (3 * choice..3 * choice + 3).collect_vec()).collect_vec();
            clauses[0][0] = if rng.u8(..4) == 0 { rng.i32(-12..12) } else { 0 };
            for [a, b] in (0..12).array_combinations() {
                clauses.extend((rng.u8(..40) < if a % 3 == b % 3 { 39 } else { 1 }).then(|| vec![!a, !b]));
            }
            rng.shuffle(&mut clauses);
            let is_refuted = violates_hall_condition(&clauses);
            assert!(!is_refuted || !is_satisfiable(&clauses, 12), "seed {seed}: {clauses:?}");
            is_refuted
        });
        assert!(refuted.count() > 50);
    }
}
