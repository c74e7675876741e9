//! Bottom-up enumeration of short formulas, layer by layer. Of the formulas that agree on all samples, only the
//! cheapest is kept.
//!
//! The cost of a formula is its number of labels and binders. An *atom* is a label or a binder. A *guard* is a Boolean
//! combination of atoms, which a binder of the next layer applies to one of its variables.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::term::{Formula, TermGraph};
use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::samples::Samples;
use super::thresholds::Threshold;
use crate::language::LogicFragment;

/// The maximum total cost of the guards under one binder.
const MAX_GUARD_COST: usize = 5;

/// An entry of the pool, or its negation.
#[derive(Clone, Copy, PartialEq)]
pub struct Literal {
    pub entry: usize,
    pub is_positive: bool,
}

impl Literal {
    const TRUE: Self = Self { entry: 0, is_positive: true };

    pub fn both_polarities(entry: usize) -> [Self; 2] {
        [true, false].map(|is_positive| Self { entry, is_positive })
    }
}

enum Definition {
    Formula(Formula),
    And([Literal; 2]),
    Binder { shape: usize, guards: Vec<Literal>, threshold: Threshold },
}

pub struct PoolEntry {
    /// The samples that satisfy the formula.
    pub satisfying_samples: FixedBitSet,
    pub cost: usize,
    definition: Definition,
}

pub struct FormulaPool<'a> {
    samples: &'a Samples,
    pub entries: Vec<PoolEntry>,
    /// The indices of the entries that are atoms.
    pub atom_indices: Vec<usize>,
    /// Whether the enumeration reached its limit, so that a larger limit may give more entries.
    pub is_truncated: bool,
}

/// The truth vectors over the samples seen so far, up to complement.
struct SignatureSet(FxHashSet<FixedBitSet>);

impl SignatureSet {
    /// Starts with the signature of the constant formulas, so that those are never added.
    fn new(size: usize) -> Self {
        Self([FixedBitSet::with_capacity(size)].into_iter().collect())
    }

    /// Inserts `signature`. Returns true if neither it nor its complement was present.
    fn insert(&mut self, signature: &FixedBitSet) -> bool {
        let mut key = signature.clone();
        if key.contains(0) {
            key.toggle_range(..);
        }
        self.0.insert(key)
    }
}

impl<'a> FormulaPool<'a> {
    /// Enumerates atoms up to the binder depth of the classifier, with about `max_guards` guards per layer.
    pub fn new(
        samples: &'a Samples,
        language: LogicFragment,
        max_guards: usize,
        budget: &Budget,
    ) -> Result<Self, AbortReason> {
        let mut pool = Self { samples, entries: Vec::new(), atom_indices: Vec::new(), is_truncated: false };
        let mut seen = SignatureSet::new(samples.sample_count());
        let mut all_samples = FixedBitSet::with_capacity(samples.sample_count());
        all_samples.insert_range(..);
        pool.add_entry(all_samples, 0, Definition::Formula(Formula::TRUE));
        for (label, signature) in samples.labels.iter().filter(|(_, signature)| seen.insert(signature)) {
            let entry = pool.add_entry(signature.clone(), 1, Definition::Formula(*label));
            pool.atom_indices.push(entry);
        }
        for _ in 0..samples.depth {
            let guards = pool.enumerate_guards(max_guards, budget)?;
            pool.add_binders(&guards, language, 2 * max_guards, &mut seen, budget)?;
        }
        Ok(pool)
    }

    fn add_entry(&mut self, signature: FixedBitSet, cost: usize, definition: Definition) -> usize {
        self.entries.push(PoolEntry { satisfying_samples: signature, cost, definition });
        self.entries.len() - 1
    }

    /// Removes from `set` the samples that do not satisfy `literal`.
    pub fn retain_satisfying(&self, set: &mut FixedBitSet, literal: Literal) {
        let signature = &self.entries[literal.entry].satisfying_samples;
        if literal.is_positive { set.intersect_with(signature) } else { set.difference_with(signature) }
    }

    /// Returns up to `max_guards` of the cheapest guards, each in both polarities, indexed by cost.
    fn enumerate_guards(
        &mut self,
        max_guards: usize,
        budget: &Budget,
    ) -> Result<Vec<Vec<Literal>>, AbortReason> {
        let mut by_cost = vec![vec![Literal::TRUE]];
        let mut seen = SignatureSet::new(self.samples.sample_count());
        let mut count = 0;
        for cost in 1..=MAX_GUARD_COST {
            let atoms = self.atom_indices.iter().copied().filter(|&atom| self.entries[atom].cost == cost);
            let atoms = atoms.filter(|&atom| seen.insert(&self.entries[atom].satisfying_samples));
            let mut level = atoms.take(max_guards - count).collect_vec();
            let pairs = (1..=cost / 2)
                .flat_map(|left_cost| itertools::iproduct!(&by_cost[left_cost], &by_cost[cost - left_cost]));
            for (&a, &b) in pairs {
                if count + level.len() >= max_guards {
                    break;
                }
                budget.tick()?;
                let mut signature = self.entries[0].satisfying_samples.clone();
                [a, b].into_iter().for_each(|literal| self.retain_satisfying(&mut signature, literal));
                if seen.insert(&signature) {
                    level.push(self.add_entry(signature, cost, Definition::And([a, b])));
                }
            }
            count += level.len();
            by_cost.push(level.into_iter().flat_map(Literal::both_polarities).collect());
        }
        self.is_truncated |= count >= max_guards;
        Ok(by_cost)
    }

    /// Adds a binder for each shape and threshold, with the `max_assignments` cheapest assignments of guards.
    fn add_binders(
        &mut self,
        by_cost: &[Vec<Literal>],
        language: LogicFragment,
        max_assignments: usize,
        seen: &mut SignatureSet,
        budget: &Budget,
    ) -> Result<(), AbortReason> {
        let shapes = &self.samples.shapes;
        let thresholds = shapes.iter().map(|shape| Threshold::enumerate(shape, language)).collect_vec();
        let mut remaining = vec![max_assignments; shapes.len()];
        for (cost, shape) in (0..=MAX_GUARD_COST).cartesian_product(0..shapes.len()) {
            let assignments = enumerate_guard_assignments(
                by_cost,
                shapes[shape].pattern.variable_count() - 1,
                cost,
                remaining[shape],
            );
            remaining[shape] -= assignments.len();
            for guards in assignments {
                budget.check()?;
                let match_counts = self.count_guarded_matches(shape, &guards);
                for &threshold in &thresholds[shape] {
                    let mut signature = FixedBitSet::with_capacity(match_counts.len());
                    let counts = match_counts.iter().zip(&shapes[shape].match_counts);
                    signature.extend(counts.positions(|(&count, &total)| threshold.is_met(count, total)));
                    if seen.insert(&signature) {
                        let definition = Definition::Binder { shape, guards: guards.clone(), threshold };
                        let entry = self.add_entry(signature, cost + 1, definition);
                        self.atom_indices.push(entry);
                    }
                }
            }
        }
        self.is_truncated |= remaining.contains(&0);
        Ok(())
    }

    /// Returns, for each sample, the number of matches of `shape` that satisfy `guards`.
    fn count_guarded_matches(&self, shape: usize, guards: &[Literal]) -> Vec<u32> {
        let mut match_counts = vec![0; self.samples.sample_count()];
        let satisfies_guard = |(guard, &value): (&Literal, &u32)| {
            self.entries[guard.entry].satisfying_samples.contains(value as usize) == guard.is_positive
        };
        for tuple in self.samples.shapes[shape].flat_tuples.chunks_exact(guards.len() + 1) {
            match_counts[tuple[0] as usize] += u32::from(guards.iter().zip(&tuple[1..]).all(satisfies_guard));
        }
        match_counts
    }

    pub fn build_formula(&self, graph: &mut TermGraph, literal: Literal) -> Formula {
        let mut build_all = |literals: &[Literal]| {
            literals.iter().map(|&operand| self.build_formula(graph, operand)).collect_vec()
        };
        let formula = match &self.entries[literal.entry].definition {
            Definition::Formula(formula) => *formula,
            Definition::And(parts) => {
                let parts = build_all(parts);
                graph.and(parts)
            }
            Definition::Binder { shape, guards, threshold } => {
                let guards = build_all(guards);
                threshold.build_formula(graph, self.samples.shapes[*shape].pattern.clone(), &guards)
            }
        };
        formula.with_polarity(literal.is_positive)
    }
}

/// Returns up to `max_assignments` assignments of one guard to each of `variable_count` variables, with total cost
/// `cost`.
fn enumerate_guard_assignments(
    by_cost: &[Vec<Literal>],
    variable_count: usize,
    cost: usize,
    max_assignments: usize,
) -> Vec<Vec<Literal>> {
    if variable_count == 0 || max_assignments == 0 {
        return if cost == 0 && max_assignments > 0 { vec![Vec::new()] } else { Vec::new() };
    }
    let mut assignments = Vec::new();
    for last_cost in (0..=cost).filter(|&last_cost| !by_cost[last_cost].is_empty()) {
        let remaining = max_assignments - assignments.len();
        let prefixes = enumerate_guard_assignments(by_cost, variable_count - 1, cost - last_cost, remaining);
        let extensions = prefixes.iter().cartesian_product(&by_cost[last_cost]);
        assignments
            .extend(extensions.take(remaining).map(|(prefix, &guard)| [&prefix[..], &[guard]].concat()));
    }
    assignments
}
