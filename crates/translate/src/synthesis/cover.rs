//! Greedy sequential covering: fits a set of samples with a disjunction of cubes (conjunctions of literals).
//!
//! The complement is fitted too, which is shorter if the set is a simple rule minus a few exceptions.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::term::{Formula, TermGraph};
use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::pool::{FormulaPool, Literal};

/// The penalty, in bits of information gain, per unit of a literal's cost.
const BITS_PER_COST: f64 = 3.0;

pub struct Cover {
    cubes: Vec<Vec<Literal>>,
    /// True if `cubes` cover the set itself, false if they cover its complement.
    is_positive: bool,
}

impl Cover {
    /// Searches for a cover of exactly `set` that costs less than `cost_limit`.
    pub fn find_exact(
        pool: &FormulaPool,
        set: &FixedBitSet,
        mut cost_limit: usize,
        budget: &Budget,
    ) -> Result<Option<Self>, AbortReason> {
        let mut complement = set.clone();
        let mut best = None;
        complement.toggle_range(..);
        for (is_positive, positives, negatives) in [(true, set, &complement), (false, &complement, set)] {
            if let Some(cubes) =
                (CoverSearch { pool, positives, negatives, budget }).find_cubes(cost_limit)?
            {
                let cover = Self { cubes, is_positive };
                (cost_limit, best) = (cover.compute_cost(pool), Some(cover));
            }
        }
        Ok(best)
    }

    pub fn compute_cost(&self, pool: &FormulaPool) -> usize {
        compute_total_cost(pool, &self.cubes)
    }

    pub fn to_formula(&self, pool: &FormulaPool, graph: &mut TermGraph) -> Formula {
        let build_cube = |cube: &Vec<Literal>| {
            let parts = cube.iter().map(|&literal| pool.build_formula(graph, literal)).collect_vec();
            graph.and(parts)
        };
        let cubes = self.cubes.iter().map(build_cube).collect_vec();
        graph.or(cubes).with_polarity(self.is_positive)
    }
}

fn compute_total_cost(pool: &FormulaPool, cubes: &[Vec<Literal>]) -> usize {
    cubes.iter().flatten().map(|literal| pool.entries[literal.entry].cost).sum()
}

struct CoverSearch<'a> {
    pool: &'a FormulaPool<'a>,
    positives: &'a FixedBitSet,
    negatives: &'a FixedBitSet,
    budget: &'a Budget,
}

impl CoverSearch<'_> {
    fn find_cubes(&self, cost_limit: usize) -> Result<Option<Vec<Vec<Literal>>>, AbortReason> {
        let mut cubes = Vec::new();
        let mut uncovered = self.positives.clone();
        while !uncovered.is_clear() {
            // Later cubes can make earlier ones redundant, so twice `cost_limit` is allowed until those are removed.
            let Some(cube) = self
                .grow_cube(&uncovered)?
                .filter(|_| compute_total_cost(self.pool, &cubes) < 2 * cost_limit)
            else {
                return Ok(None);
            };
            let cube = self.optimise_cube(cube, &uncovered)?;
            uncovered.difference_with(&self.filter_samples(self.positives, &cube));
            cubes.push(cube);
        }
        for index in (0..cubes.len()).rev() {
            let cube = cubes.remove(index);
            let mut uniquely_covered = self.positives.clone();
            cubes.iter().for_each(|other| {
                uniquely_covered.difference_with(&self.filter_samples(self.positives, other))
            });
            if !uniquely_covered.is_clear() {
                cubes.insert(index, cube);
            }
        }
        Ok((compute_total_cost(self.pool, &cubes) < cost_limit).then_some(cubes))
    }

    /// Returns the samples in `set` that satisfy all `literals`.
    fn filter_samples(&self, set: &FixedBitSet, literals: &[Literal]) -> FixedBitSet {
        let mut set = set.clone();
        literals.iter().for_each(|&literal| self.pool.retain_satisfying(&mut set, literal));
        set
    }

    /// Yields each literal with the number of samples that satisfy it in each of the two `sets`.
    fn count_covered_samples(&self, sets: [&FixedBitSet; 2]) -> impl Iterator<Item = (Literal, [usize; 2])> {
        let sizes = sets.map(|set| set.count_ones(..));
        self.pool.atom_indices.iter().flat_map(move |&atom| {
            let counts = sets.map(|set| set.intersection_count(&self.pool.entries[atom].satisfying_samples));
            Literal::both_polarities(atom)
                .into_iter()
                .zip([counts, [sizes[0] - counts[0], sizes[1] - counts[1]]])
        })
    }

    /// Returns a cube that covers some of `uncovered` and no negative sample. Literals are chosen by information gain.
    fn grow_cube(&self, uncovered: &FixedBitSet) -> Result<Option<Vec<Literal>>, AbortReason> {
        let mut cube = Vec::new();
        loop {
            self.budget.check()?;
            let (positives, negatives) =
                (self.filter_samples(uncovered, &cube), self.filter_samples(self.negatives, &cube));
            let current_counts = [positives.count_ones(..), negatives.count_ones(..)];
            if current_counts[1] == 0 {
                return Ok(Some(cube));
            }
            let log_precision = |[positives, negatives]: [usize; 2]| {
                (positives as f64 / (positives + negatives) as f64).log2()
            };
            // Prefers a literal that raises the precision. There may be none, as for a parity function.
            let score_literal = |(literal, counts): (Literal, [usize; 2])| {
                let penalty = BITS_PER_COST * self.pool.entries[literal.entry].cost as f64;
                let gain = counts[0] as f64 * (log_precision(counts) - log_precision(current_counts));
                let has_no_gain = log_precision(counts) <= log_precision(current_counts);
                (has_no_gain, penalty - gain, literal)
            };
            let candidates = self
                .count_covered_samples([&positives, &negatives])
                .filter(|(_, counts)| counts[0] > 0 && counts[1] < current_counts[1]);
            match candidates.map(score_literal).min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))) {
                Some((_, _, literal)) => cube.push(literal),
                None => return Ok(None),
            }
        }
    }

    /// Removes each redundant literal from `cube`, and replaces each other one with the literal that excludes the same
    /// negatives and covers the most of `uncovered`, at the lowest cost.
    fn optimise_cube(
        &self,
        mut cube: Vec<Literal>,
        uncovered: &FixedBitSet,
    ) -> Result<Vec<Literal>, AbortReason> {
        for _ in 0..2 * cube.len() {
            self.budget.check()?;
            let removed = cube.remove(0);
            let (positives, negatives) =
                (self.filter_samples(uncovered, &cube), self.filter_samples(self.negatives, &cube));
            if !negatives.is_clear() {
                let consistent =
                    self.count_covered_samples([&positives, &negatives]).filter(|(_, counts)| counts[1] == 0);
                let rank = |(literal, counts): &(Literal, [usize; 2])| {
                    (std::cmp::Reverse(counts[0]), self.pool.entries[literal.entry].cost)
                };
                cube.push(consistent.min_by_key(rank).map_or(removed, |best| best.0));
            }
        }
        Ok(cube)
    }
}
