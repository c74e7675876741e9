//! Clustering of node types, as in a k-d tree. A cluster acts as one type, with the hull of its members' boxes.
//!
//! The next level then has fewer candidates, and bounds a product from the boxes of its factors. The members of a
//! cluster have the same parent and truth values, so guards and consistency propagation still apply to it.

use std::cell::RefCell;
use std::collections::BinaryHeap;
use std::rc::Rc;

use dhncheck_core::number::{Enclosure, Number};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::abstract_value::{AbstractOutputs, AbstractValue};
use super::node_type::{NodeType, RequiredCandidates};
use super::state::SearchState;

type RestrictedOutputCache<N> = FxHashMap<(usize, RequiredCandidates), Option<AbstractOutputs<N>>>;

/// The unmerged types of an abstraction, and their partition into clusters.
pub struct TypeClustering<N> {
    pub types: Vec<NodeType<N>>,
    /// The members of each cluster, as indices into `types`.
    pub clusters: Vec<Vec<usize>>,
    /// The state of each parent before branching.
    initial_states: Vec<SearchState>,
    restricted_output_cache: RefCell<RestrictedOutputCache<N>>,
}

impl<N: Enclosure> TypeClustering<N> {
    /// Creates the coarsest clustering: one cluster per parent key and assignment of truth values.
    pub fn new(types: Vec<NodeType<N>>, initial_states: Vec<SearchState>) -> Self {
        let clusters_by_key = (0..types.len()).into_group_map_by(|&node_type| {
            (types[node_type].parent_key(), types[node_type].iter_truth_values().collect_vec())
        });
        Self {
            types,
            clusters: clusters_by_key.into_values().sorted().collect(),
            initial_states,
            restricted_output_cache: RefCell::default(),
        }
    }

    /// Bisects the cluster with the largest spread along its widest axis, until there are `max_clusters` clusters.
    /// Only clusters whose index satisfies `is_selected`, and their descendants, are split.
    pub fn split_clusters(&mut self, is_selected: impl Fn(usize) -> bool, max_clusters: usize) {
        let centres = self
            .types
            .iter()
            .map(|node_type| node_type.iter_numbers().map(Number::to_approximate_f64).collect_vec())
            .collect_vec();
        let build_heap_entry = |cluster: Vec<usize>| {
            let range = |axis: usize| {
                cluster.iter().map(|&node_type| centres[node_type][axis]).minmax().into_option()
            };
            let ranges =
                (0..centres[cluster[0]].len()).filter_map(|axis| Some((axis, range(axis)?))).collect_vec();
            let spread: f64 = ranges.iter().map(|(_, (low, high))| high - low).sum();
            let split_plane = ranges.into_iter().max_by(|(_, a), (_, b)| (a.1 - a.0).total_cmp(&(b.1 - b.0)));
            // Non-negative floats have the same order as their bit patterns.
            (
                spread.abs().to_bits(),
                split_plane.map(|(axis, (low, high))| (axis, low.midpoint(high).to_bits())),
                cluster,
            )
        };
        let mut heap = BinaryHeap::new();
        let mut clusters = Vec::new();
        for (index, cluster) in self.clusters.drain(..).enumerate() {
            if is_selected(index) { heap.push(build_heap_entry(cluster)) } else { clusters.push(cluster) }
        }
        while let Some((_, split_plane, cluster)) = heap.pop() {
            let split_plane = split_plane.filter(|_| heap.len() + clusters.len() + 1 < max_clusters);
            let is_above = |&node_type: &usize| {
                split_plane.is_some_and(|(axis, middle)| centres[node_type][axis] > f64::from_bits(middle))
            };
            match cluster.into_iter().partition::<Vec<_>, _>(is_above) {
                (unsplit, other_side) | (other_side, unsplit) if other_side.is_empty() => {
                    clusters.push(unsplit)
                }
                (above, below) => heap.extend([above, below].map(build_heap_entry)),
            }
        }
        clusters.sort_unstable();
        self.clusters = clusters;
        self.restricted_output_cache = RefCell::default();
    }

    /// Appends one cluster per `ParentKey`, containing all types with that key.
    pub fn add_sibling_classes(&mut self) {
        let sibling_classes =
            (0..self.types.len()).into_group_map_by(|&node_type| self.types[node_type].parent_key());
        self.clusters.extend(sibling_classes.into_values().sorted());
    }

    /// Returns a type that over-approximates every member of `cluster`.
    pub fn merge_cluster(&self, cluster: usize) -> NodeType<N> {
        let members = || self.clusters[cluster].iter().map(|&node_type| &self.types[node_type]);
        let (parent, entity) = self.types[self.clusters[cluster][0]].parent_key();
        let state = SearchState::join(
            &members().map(|node_type| &node_type.state).collect_vec(),
            &self.initial_states[parent],
        );
        let outputs = compute_output_hull(members());
        NodeType { parent, entity, state, outputs: outputs.expect("each cluster has a member") }
    }

    /// Returns the hull of the outputs of the members of `cluster` that allow `required`, or `None` if no member
    /// does.
    pub fn get_restricted_outputs(
        &self,
        cluster: usize,
        required: RequiredCandidates,
    ) -> Option<AbstractOutputs<N>> {
        let mut cache = self.restricted_output_cache.borrow_mut();
        let members = self.clusters[cluster].iter().map(|&node_type| &self.types[node_type]);
        cache
            .entry((cluster, required))
            .or_insert_with_key(|(_, required)| {
                compute_output_hull(members.filter(|node_type| node_type.allows_candidates(required)))
            })
            .clone()
    }
}

fn compute_output_hull<'a, N: Enclosure>(
    mut types: impl Iterator<Item = &'a NodeType<N>>,
) -> Option<AbstractOutputs<N>> {
    let mut outputs = types.next()?.outputs.to_vec();
    for node_type in types {
        for pair in outputs.iter_mut().zip(node_type.outputs.iter()) {
            match pair {
                (AbstractValue::Box(hull), AbstractValue::Box(next)) => {
                    Rc::make_mut(hull)
                        .iter_mut()
                        .zip(next.iter())
                        .for_each(|(hull, next)| *hull = hull.hull(next));
                }
                (hull, next) => {
                    *hull = AbstractValue::Bool(hull.as_bool().filter(|_| hull.as_bool() == next.as_bool()))
                }
            }
        }
    }
    Some(outputs.into())
}
