//! Bounds on a mean over an unbounded number of matches.
//!
//! Without a degree bound the matches cannot be counted, but the fraction of them in a candidate subset can be
//! bounded. The candidates are bisected recursively, and each inner node of that tree has an interval for the
//! fraction of its tuples in the first child. The mean is then a nested convex combination.

use std::rc::Rc;

use dhncheck_core::number::{Enclosure, Interval, Number};

use super::bit_set::{BitSet, build_set};

/// Fractions are integers over this denominator.
const DENOMINATOR: u64 = 1 << 16;

#[derive(Clone, PartialEq)]
pub struct FractionTree {
    set: BitSet,
    /// For an inner node, the minimum and maximum fraction of tuples in the first child, and the two children.
    children: Option<([u64; 2], [Rc<Self>; 2])>,
}

/// A refined tree, and the constraint that it adds to the previous tree.
#[derive(PartialEq)]
pub struct FractionRefinement {
    pub tree: Rc<FractionTree>,
    pub constraint: Option<FractionConstraint>,
}

/// The constraint that more than `fraction` of the tuples in `sets[1]` are in `sets[0]`, negated unless `is_above`.
#[derive(PartialEq)]
pub struct FractionConstraint {
    pub sets: [BitSet; 2],
    pub fraction: f64,
    pub is_above: bool,
}

impl FractionTree {
    pub fn new_leaf(set: BitSet) -> Self {
        Self { set, children: None }
    }

    /// Bounds the mean. `get_range` returns the hull of the messages of a candidate set. Returns `None` if the tree
    /// has no allowed candidate.
    pub fn bound_mean<N: Enclosure>(&self, get_range: &impl Fn(&BitSet) -> Option<Vec<N>>) -> Option<Vec<N>> {
        let Some((fractions, children)) = &self.children else { return get_range(&self.set) };
        match children.each_ref().map(|child| child.bound_mean(get_range)) {
            [Some(first), Some(second)] => {
                let interpolate = |fraction: u64, a: &N, b: &N| {
                    a.mul_number(&N::from_u64(fraction))
                        .add_number(&b.mul_number(&N::from_u64(DENOMINATOR - fraction)))
                        .div_integer(DENOMINATOR)
                };
                Some(
                    first
                        .iter()
                        .zip(&second)
                        .map(|(a, b)| interpolate(fractions[0], a, b).hull(&interpolate(fractions[1], a, b)))
                        .collect(),
                )
            }
            [first, second] => first.or(second),
        }
    }

    /// Returns the estimated gain and the cases of the exhaustive split that most tightens the mean of one
    /// coordinate. `get_message` returns that coordinate for each allowed candidate.
    pub fn select_split(
        &self,
        get_message: &impl Fn(usize) -> Option<Interval>,
    ) -> Option<(f64, Vec<FractionRefinement>)> {
        let get_range = |set: &BitSet| {
            set.ones().filter_map(get_message).reduce(|a, b| a.hull(&b)).map(|range| vec![range])
        };
        let build_refinement = |fractions, children, constraint| FractionRefinement {
            tree: Rc::new(Self { set: self.set.clone(), children: Some((fractions, children)) }),
            constraint,
        };
        let Some(([min_fraction, max_fraction], children)) = &self.children else {
            let range = get_range(&self.set)?[0];
            let is_above = |candidate| {
                get_message(candidate)
                    .is_some_and(|message| message.to_approximate_f64() > range.to_approximate_f64())
            };
            let above =
                build_set(self.set.len(), |candidate| self.set.contains(candidate) && is_above(candidate));
            let children = [&self.set ^ &above, above].map(|set| Rc::new(Self::new_leaf(set)));
            let is_proper_split = children.iter().all(|child| get_range(&child.set).is_some());
            return is_proper_split
                .then(|| (range.width(), vec![build_refinement([0, DENOMINATOR], children, None)]));
        };
        let split_child = |side: usize| {
            let (gain, steps) = children[side].select_split(get_message)?;
            let replace_child = |step: FractionRefinement| {
                let mut children = children.clone();
                children[side] = step.tree;
                build_refinement([*min_fraction, *max_fraction], children, step.constraint)
            };
            Some((
                gain * [*max_fraction, DENOMINATOR - min_fraction][side] as f64 / DENOMINATOR as f64,
                steps.into_iter().map(replace_child).collect(),
            ))
        };
        let split_fraction = || {
            let first = children[0].bound_mean(&get_range)?[0];
            let second = children[1].bound_mean(&get_range)?[0];
            let midpoint = min_fraction.midpoint(*max_fraction);
            let gap = (first.to_approximate_f64() - second.to_approximate_f64()).abs();
            let step = |(fractions, is_above)| {
                let sets = [children[0].set.clone(), self.set.clone()];
                build_refinement(
                    fractions,
                    children.clone(),
                    Some(FractionConstraint {
                        sets,
                        fraction: midpoint as f64 / DENOMINATOR as f64,
                        is_above,
                    }),
                )
            };
            let steps =
                [([*min_fraction, midpoint], false), ([midpoint, *max_fraction], true)].map(step).into();
            (midpoint > *min_fraction && gap > 0.0)
                .then(|| (gap * (max_fraction - min_fraction) as f64 / DENOMINATOR as f64, steps))
        };
        [split_child(0), split_child(1), split_fraction()]
            .into_iter()
            .flatten()
            .max_by(|a, b| a.0.total_cmp(&b.0))
    }
}
