//! The search state: the constraints that a branch puts on one node's neighbourhood, and the decisions that split
//! it.

use std::rc::Rc;

use dhncheck_core::data::{Feature, Relation};
use dhncheck_core::number::Interval;
use dhncheck_core::term::{Formula, FormulaNode, TermGraph};
use itertools::Itertools;

use super::bit_set::BitSet;
use super::fractions::{FractionRefinement, FractionTree};
use super::input_split::{InputSplit, extract_input_split};

/// The cost of propagating and bounding one search state.
pub const TICKS_PER_STATE: u64 = 300;

/// The constraints on the tuples of one pattern group.
#[derive(Clone, Default, PartialEq)]
pub struct MatchConstraints {
    /// The candidates that a tuple may be an instance of.
    pub allowed: BitSet,
    /// Pairs of a candidate set and a count. If `is_counted`, the sets are disjoint and each contains exactly that
    /// many tuples. Otherwise each contains at least one.
    pub buckets: Vec<(BitSet, u64)>,
    pub is_counted: bool,
    /// Bounds on the fraction of the tuples in each candidate subset. Used only if not `is_counted`.
    pub fraction_tree: Option<Rc<FractionTree>>,
}

impl MatchConstraints {
    /// Removes the candidates that are not in `retained`. Returns false if a bucket becomes empty.
    pub fn restrict(&mut self, retained: &BitSet) -> bool {
        self.allowed.intersect_with(retained);
        self.buckets.iter_mut().for_each(|(bucket, _)| bucket.intersect_with(retained));
        self.buckets.iter().all(|(bucket, _)| !bucket.is_clear())
    }

    /// Whether the constraints imply that some tuple is in `set`.
    pub fn has_tuple_in(&self, set: &BitSet) -> bool {
        self.buckets.iter().any(|(bucket, _)| bucket.is_subset(set))
    }

    /// Requires a tuple in `set`, for an uncounted group. Returns false if `set` has no allowed candidate.
    pub fn require_tuple_in(&mut self, mut set: BitSet) -> bool {
        set.intersect_with(&self.allowed);
        let is_feasible = !set.is_clear();
        if !self.has_tuple_in(&set) {
            self.buckets.retain(|(bucket, _)| !set.is_subset(bucket));
            self.buckets.push((set, 1));
        }
        is_feasible
    }

    /// Returns the minimum and maximum number of tuples in `set`, for a counted group.
    pub fn count_bounds(&self, set: &BitSet) -> (u64, u64) {
        let total = |predicate: &dyn Fn(&BitSet) -> bool| {
            self.buckets.iter().filter(|(set, _)| predicate(set)).map(|(_, count)| count).sum()
        };
        (total(&|bucket| bucket.is_subset(set)), total(&|bucket| !bucket.is_disjoint(set)))
    }

    /// Returns the index of the bucket with the largest count among those with candidates both inside and outside
    /// `set`, for a counted group.
    fn find_overlapping_bucket(&self, set: &BitSet) -> Option<usize> {
        let overlapping = self
            .buckets
            .iter()
            .enumerate()
            .filter(|(_, (bucket, _))| !bucket.is_subset(set) && !bucket.is_disjoint(set));
        overlapping.max_by_key(|(_, (_, count))| *count).map(|(index, _)| index)
    }

    /// Returns constraints implied by each of `alternatives`, all of which were derived from `initial` by
    /// branching.
    fn join(alternatives: &[&Self], initial: &Self) -> Self {
        if alternatives.iter().all_equal() {
            return alternatives[0].clone();
        }
        let mut joined = initial.clone();
        let mut allowed = alternatives[0].allowed.clone();
        alternatives.iter().for_each(|other| allowed.union_with(&other.allowed));
        if joined.is_counted {
            allowed.insert(allowed.len() - 1);
        }
        joined.restrict(&allowed);
        for (bucket, _) in alternatives[0].buckets.iter().filter(|_| !initial.is_counted) {
            if alternatives.iter().all(|other| other.has_tuple_in(bucket)) {
                joined.require_tuple_in(bucket.clone());
            }
        }
        joined
    }

    /// Splits the bucket that contains `subset` into `subset`, with `count` tuples, and the remainder.
    fn split_bucket(&mut self, subset: &BitSet, count: u64) {
        let index = self
            .buckets
            .iter()
            .position(|(bucket, _)| subset.is_subset(bucket))
            .expect("`subset` is contained in one bucket");
        let (mut remainder, total) = self.buckets.swap_remove(index);
        remainder.difference_with(subset);
        for (set, count) in [(subset.clone(), count), (remainder, total - count)] {
            match count {
                0 => self.allowed.difference_with(&set),
                _ => self.buckets.push((set, count)),
            }
        }
    }
}

/// One branching decision.
#[derive(Clone, PartialEq)]
pub enum Decision {
    Atom(Formula),
    Input(InputSplit),
    /// Whether the uncounted pattern group `group` has a tuple in `set`.
    Presence {
        group: usize,
        set: Rc<BitSet>,
        present: bool,
    },
    /// The number of tuples of the counted pattern group `group` in `set`, which is a subset of one bucket.
    Count {
        group: usize,
        set: Rc<BitSet>,
        count: u64,
    },
    /// A refinement of the fraction tree of the uncounted pattern group `group`.
    Fraction {
        group: usize,
        step: Rc<FractionRefinement>,
    },
}

#[derive(Clone, Default)]
pub struct SearchState {
    /// The assigned atoms as signed literals, including those of lower levels.
    pub atoms: Vec<Formula>,
    /// The range constraints on the node's feature coordinates, including those of lower levels.
    pub input_splits: Vec<InputSplit>,
    pub groups: Vec<MatchConstraints>,
    /// The decisions of this level.
    pub trail: Vec<Decision>,
}

impl SearchState {
    /// Returns a state, with an empty trail, that is implied by each of `states`. All of them must have been
    /// derived from `initial` by branching.
    pub fn join(states: &[&Self], initial: &Self) -> Self {
        let atoms = states[0]
            .atoms
            .iter()
            .copied()
            .filter(|atom| states.iter().all(|state| state.atoms.contains(atom)));
        let join_group = |group: usize| {
            MatchConstraints::join(
                &Vec::from_iter(states.iter().map(|state| &state.groups[group])),
                &initial.groups[group],
            )
        };
        Self {
            atoms: atoms.collect(),
            input_splits: InputSplit::join(&states.iter().map(|state| &state.input_splits[..]).collect_vec()),
            groups: (0..states[0].groups.len()).map(join_group).collect(),
            trail: Vec::new(),
        }
    }

    pub fn is_counted(&self) -> bool {
        self.groups.iter().any(|matches| matches.is_counted)
    }

    /// Returns the node's entity, if an assigned atom determines it.
    pub fn find_entity(&self, graph: &TermGraph) -> Option<Relation> {
        self.atoms.iter().filter(|atom| !atom.is_negated()).find_map(|&atom| {
            match *graph.get_formula_node(atom) {
                FormulaNode::Label(relation) if graph.schema()[relation].is_entity => Some(relation),
                _ => None,
            }
        })
    }

    /// Whether the node belongs to `entity`, or `None` if its entity is unassigned.
    pub fn has_entity(&self, graph: &TermGraph, entity: Relation) -> Option<bool> {
        self.find_entity(graph).map(|assigned| assigned == entity)
    }

    /// Returns the truth value assigned to the atom `formula`, if any.
    pub fn get_atom_value(&self, formula: Formula) -> Option<bool> {
        self.atoms
            .iter()
            .find(|atom| atom.without_negation() == formula.without_negation())
            .map(|&atom| atom == formula)
    }

    /// Returns the state after `decision`, or `None` on a conflict.
    pub fn with_decision(&self, decision: Decision) -> Option<Self> {
        let mut next = self.clone();
        let is_feasible = match &decision {
            Decision::Atom(formula) => {
                next.atoms.push(*formula);
                true
            }
            Decision::Input(input_split) => {
                next.add_input_split(*input_split);
                true
            }
            Decision::Presence { group, set, present: true } => {
                next.groups[*group].require_tuple_in(BitSet::clone(set))
            }
            Decision::Presence { group, set, present: false } => {
                let mut complement = BitSet::clone(set);
                complement.toggle_range(..);
                next.groups[*group].restrict(&complement)
            }
            Decision::Count { group, set, count } => {
                next.groups[*group].split_bucket(set, *count);
                true
            }
            Decision::Fraction { group, step } => {
                next.groups[*group].fraction_tree = Some(Rc::clone(&step.tree));
                true
            }
        };
        next.trail.push(decision);
        is_feasible.then_some(next)
    }

    /// Whether every database that satisfies this state satisfies `decision`.
    pub fn implies(&self, decision: &Decision) -> bool {
        match decision {
            Decision::Atom(formula) => self.get_atom_value(*formula) == Some(true),
            Decision::Presence { group, set, present: true } => self.groups[*group].has_tuple_in(set),
            Decision::Presence { group, set, present: false } => self.groups[*group].allowed.is_disjoint(set),
            Decision::Count { group, set, count } => {
                self.groups[*group].count_bounds(set) == (*count, *count)
            }
            Decision::Input(_) | Decision::Fraction { .. } => self.trail.contains(decision),
        }
    }

    /// Returns an exhaustive case split on the tuples of `group` in `set`, or `None` if it would add no constraint.
    /// For a counted group, splits the bucket with index `bucket`, or by default the largest one that `set` partly
    /// overlaps.
    pub fn split_on_set(&self, group: usize, set: &BitSet, bucket: Option<usize>) -> Option<Vec<Decision>> {
        let matches = &self.groups[group];
        if !matches.is_counted {
            let set = Rc::new(set & &matches.allowed);
            let is_undecided = !set.is_clear() && !matches.has_tuple_in(&set);
            return is_undecided.then(|| {
                [false, true]
                    .map(|present| Decision::Presence { group, set: Rc::clone(&set), present })
                    .into()
            });
        }
        let (bucket, total) = &matches.buckets[bucket.or_else(|| matches.find_overlapping_bucket(set))?];
        if bucket.is_subset(set) || bucket.is_disjoint(set) {
            return None;
        }
        // The empty-slot candidate has no formula, so count the side of the split that does not contain it.
        let mut subset = set & bucket;
        if subset.contains(subset.len() - 1) {
            subset.symmetric_difference_with(bucket);
        }
        let set = Rc::new(subset);
        Some((0..=*total).map(|count| Decision::Count { group, set: Rc::clone(&set), count }).collect())
    }

    /// Returns the range of each coordinate of `feature`. A range with `low > high` means that the state is
    /// infeasible.
    pub fn compute_feature_box(&self, graph: &TermGraph, feature: Feature) -> Vec<Interval> {
        let declaration = &graph.schema()[feature];
        let declared_range =
            match declaration.entity().map_or(Some(true), |entity| self.has_entity(graph, entity)) {
                Some(true) => declaration.get_declared_range(),
                Some(false) => Interval::point(0.0),
                None => declaration.get_global_range(),
            };
        let mut ranges = vec![declared_range; declaration.width()];
        for input_split in self.input_splits.iter().filter(|input_split| input_split.feature == feature) {
            ranges[input_split.coordinate] = declared_range.intersect(input_split.range);
        }
        ranges
    }

    /// Adds the input split that each assigned atom implies. Returns false if a feature's range becomes empty.
    pub fn propagate_feature_bounds(&mut self, graph: &TermGraph) -> bool {
        for index in 0..self.atoms.len() {
            if let Some(input_split) = extract_input_split(graph, self.atoms[index]) {
                self.add_input_split(input_split);
            }
        }
        self.input_splits.iter().all(|input_split| {
            self.compute_feature_box(graph, input_split.feature).iter().all(|range| range.low <= range.high)
        })
    }

    pub fn add_input_split(&mut self, input_split: InputSplit) {
        match self.input_splits.iter_mut().find(|existing| existing.has_same_coordinate(&input_split)) {
            Some(existing) => existing.range = existing.range.intersect(input_split.range),
            None => self.input_splits.push(input_split),
        }
    }
}
