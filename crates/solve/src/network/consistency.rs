//! Consistency propagation between a root and its candidates.
//!
//! A tuple of one shape contains a tuple of every shape that has a homomorphism into it, rooted at any of its
//! nodes: the root is a neighbour of its neighbour, and a triangle contains edges. Each type records the candidates
//! that it allows one level down. A candidate is retained only if each of its types allows the tuples that it
//! induces at that variable.

use dhncheck_core::data::Relation;
use dhncheck_core::number::Enclosure;
use dhncheck_core::term::{TermGraph, Variable};
use itertools::Itertools;

use super::abstraction::{LayerAbstraction, NetworkAbstraction};
use super::bit_set::{BitSet, build_set};
use super::count_bounds::propagate_count_bounds;
use super::messages::CandidateTuple;
use super::node_type::ParentKey;
use super::pattern_group::{CandidateEncoding, find_homomorphisms};
use super::projection::Projection;
use super::state::{MatchConstraints, SearchState};

/// A homomorphism from the shape `from` to the shape `to`. Each is a pair (group index, shape index).
struct Embedding {
    from: (usize, usize),
    to: (usize, usize),
    map: Vec<Variable>,
}

pub struct ConsistencyPropagator {
    embeddings: Vec<Embedding>,
    /// For each group and shape, the (variable, entity) pairs that the column types require, possibly repeated.
    entity_constraints: Vec<Vec<Vec<(Variable, Relation)>>>,
    /// The cache key of `consistent_candidates` and `lower_level_projections`, which depend on nothing else.
    parent_key: Option<ParentKey>,
    /// For each group, the candidates whose non-root types allow the tuple.
    consistent_candidates: Vec<BitSet>,
    /// Projections onto the previous level. The identity of each group comes first.
    lower_level_projections: Vec<Projection>,
    /// Projections within this level, at the current root.
    same_level_projections: Vec<Projection>,
    /// For each group, the pairs of variables that are always bound to different nodes.
    distinct_pairs: Vec<Vec<[Variable; 2]>>,
}

impl ConsistencyPropagator {
    pub fn new<N>(graph: &TermGraph, abstractions: &NetworkAbstraction<N>) -> Self {
        let groups = abstractions.plan.groups.iter().enumerate();
        let shapes = groups.flat_map(|(group_index, group)| {
            group
                .shapes
                .iter()
                .enumerate()
                .map(move |(shape_index, shape)| ((group_index, shape_index), shape))
        });
        let embeddings = shapes.clone().cartesian_product(shapes.collect_vec()).flat_map(
            |((from, from_shape), (to, to_shape))| {
                find_homomorphisms(graph, from_shape, to_shape).into_iter().map(move |map| Embedding {
                    from,
                    to,
                    map,
                })
            },
        );
        Self {
            embeddings: embeddings.collect(),
            entity_constraints: abstractions
                .plan
                .groups
                .iter()
                .map(|group| group.collect_entity_constraints(graph.schema()))
                .collect(),
            parent_key: None,
            consistent_candidates: Vec::new(),
            lower_level_projections: Vec::new(),
            same_level_projections: Vec::new(),
            distinct_pairs: abstractions
                .plan
                .groups
                .iter()
                .map(|group| group.find_distinct_pairs(graph))
                .collect(),
        }
    }

    /// Builds the projections of the embeddings that fix the root. `map_type` maps a type in `from` to a type in
    /// `onto`.
    fn build_projections(
        &self,
        from: &[CandidateEncoding],
        onto: &[CandidateEncoding],
        root: usize,
        map_type: impl Fn(usize) -> usize,
    ) -> Vec<Projection> {
        let is_usable = |embedding: &&Embedding| {
            embedding.map[0] == 0
                && from[embedding.to.0].len > 0
                && onto.get(embedding.from.0).is_some_and(|encoding| encoding.len > 0)
        };
        let embeddings_by_key = self.embeddings.iter().filter(is_usable).into_group_map_by(|embedding| {
            (!embedding.is_identity(), embedding.to.0, embedding.from.0, &embedding.map)
        });
        let build_projection = |((_, group, target, map), embeddings): (
            (bool, usize, usize, &Vec<Variable>),
            Vec<&Embedding>,
        )| {
            let compute_image = |candidate| {
                let (shape, types) = from[group].decode(candidate, root);
                let embedding = embeddings.iter().find(|embedding| embedding.to.1 == shape)?;
                let mapped_types = map[1..].iter().map(|&variable| map_type(types[variable]));
                // A root that is a sibling class does not occur in any candidate.
                mapped_types
                    .clone()
                    .all(|node_type| node_type < onto[target].type_count)
                    .then(|| onto[target].encode(embedding.from.1, mapped_types) as u32)
            };
            let mut images = (0..from[group].tuple_count).map(compute_image).collect_vec();
            images.resize(from[group].len, None);
            Projection {
                from: group,
                onto: target,
                map: map.clone(),
                variable_count: from[group].variable_count + 1,
                images,
            }
        };
        embeddings_by_key.into_iter().sorted_by_key(|(key, _)| *key).map(build_projection).collect()
    }

    /// Iterates over the candidates of `group` at `root`. If `check_consistency` is true, yields only those whose
    /// non-root types allow the tuple.
    pub fn iter_tuples<'b, N: Enclosure>(
        &'b self,
        abstraction: &'b LayerAbstraction<N>,
        (group, candidates): (usize, CandidateEncoding),
        root: usize,
        check_consistency: bool,
    ) -> impl Iterator<Item = CandidateTuple<N>> + 'b {
        let is_recorded = |embedding: &&Embedding| {
            abstraction.candidates.get(embedding.from.0).is_some_and(|encoding| encoding.len > 0)
        };
        let non_root_embeddings = self
            .embeddings
            .iter()
            .filter(|embedding| check_consistency && embedding.to.0 == group && embedding.map[0] != 0)
            .filter(is_recorded)
            .collect_vec();
        (0..candidates.tuple_count).filter_map(move |candidate| {
            let (shape, types) = candidates.decode(candidate, root);
            let violates_entity = |&(variable, entity): &(Variable, Relation)| {
                (check_consistency || variable > 0)
                    && abstraction.types[types[variable]].entity.is_some_and(|assigned| assigned != entity)
            };
            if self.entity_constraints[group][shape].iter().any(violates_entity) {
                return None;
            }
            let get_required_candidate = |embedding: &&Embedding| {
                let parents =
                    embedding.map[1..].iter().map(|&variable| abstraction.types[types[variable]].parent);
                (embedding.from.0, abstraction.candidates[embedding.from.0].encode(embedding.from.1, parents))
            };
            let get_outputs = |(variable, &node_type): (usize, &usize)| match variable {
                0 => Some(abstraction.types[root].outputs.clone()),
                _ => abstraction.get_restricted_outputs(
                    node_type,
                    non_root_embeddings
                        .iter()
                        .filter(|embedding| embedding.to.1 == shape && embedding.map[0] == variable)
                        .map(get_required_candidate)
                        .collect(),
                ),
            };
            Some(CandidateTuple {
                candidate,
                shape,
                outputs: types.iter().enumerate().map(get_outputs).collect::<Option<_>>()?,
            })
        })
    }

    /// Returns the state of `root` before branching, or `None` if its type has no extension to this level.
    pub fn build_initial_state<N: Enclosure>(
        &mut self,
        abstractions: &NetworkAbstraction<N>,
        candidates: &[CandidateEncoding],
        root: usize,
    ) -> Option<SearchState> {
        let abstraction = abstractions.last();
        let node_type = &abstraction.types[root];
        if self.parent_key.replace(node_type.parent_key()) != Some(node_type.parent_key()) {
            let consistent = |(group, &encoding): (usize, &CandidateEncoding)| {
                let mut consistent = build_set(encoding.len, |candidate| candidate >= encoding.tuple_count);
                consistent.extend(
                    self.iter_tuples(abstraction, (group, encoding), root, true).map(|tuple| tuple.candidate),
                );
                consistent
            };
            self.consistent_candidates = candidates.iter().enumerate().map(consistent).collect();
            self.lower_level_projections =
                self.build_projections(candidates, &abstraction.candidates, root, |node_type| {
                    abstraction.types[node_type].parent
                });
        }
        if self.embeddings.iter().any(|embedding| embedding.map[0] == 0 && !embedding.is_identity()) {
            self.same_level_projections =
                self.build_projections(candidates, candidates, root, |node_type| node_type);
        }
        let mut state = SearchState {
            atoms: node_type.state.atoms.clone(),
            input_splits: node_type.state.input_splits.clone(),
            ..SearchState::default()
        };
        for (group, consistent) in self.consistent_candidates.iter().enumerate() {
            let max_count = abstractions.plan.groups[group].max_count;
            let mut projections =
                self.lower_level_projections.iter().filter(|projection| projection.from == group).peekable();
            let identity = projections.next_if(|projection| projection.onto == group);
            let mut matches = match identity {
                Some(identity) => lift_constraints(&node_type.state.groups[group], identity),
                None => {
                    let buckets = max_count
                        .filter(|&slot_count| slot_count > 0 && !consistent.is_empty())
                        .map(|slot_count| (consistent.clone(), slot_count));
                    let allowed = if max_count == Some(0) {
                        BitSet::with_capacity(consistent.len())
                    } else {
                        consistent.clone()
                    };
                    MatchConstraints {
                        allowed,
                        buckets: buckets.into_iter().collect(),
                        is_counted: max_count.is_some(),
                        fraction_tree: None,
                    }
                }
            };
            let mut retained = consistent.clone();
            projections.for_each(|projection| {
                retained.intersect_with(
                    &projection.compute_preimage(&node_type.state.groups[projection.onto].allowed),
                )
            });
            matches.restrict(&retained).then_some(())?;
            state.groups.push(matches);
        }
        Some(state)
    }

    /// Propagates excluded and required candidates between the groups of `state`. Returns false on a conflict.
    pub fn propagate(&self, state: &mut SearchState) -> bool {
        for projection in &self.same_level_projections {
            let [from, onto] = [projection.from, projection.onto].map(|group| &state.groups[group].allowed);
            let mut retained = from.clone();
            from.ones()
                .filter(|&candidate| !projection.is_in_preimage(candidate, onto))
                .for_each(|candidate| retained.remove(candidate));
            if !state.groups[projection.from].restrict(&retained) {
                return false;
            }
        }
        let onto_uncounted =
            self.same_level_projections.iter().filter(|projection| !state.groups[projection.onto].is_counted);
        for projection in onto_uncounted.collect_vec() {
            for (bucket, _) in state.groups[projection.from].buckets.clone() {
                let onto = &mut state.groups[projection.onto];
                if projection
                    .compute_image(bucket.ones(), onto.allowed.len())
                    .is_some_and(|image| !onto.require_tuple_in(image))
                {
                    return false;
                }
            }
        }
        propagate_count_bounds(&self.same_level_projections, &self.distinct_pairs, state)
    }
}

impl Embedding {
    fn is_identity(&self) -> bool {
        self.from == self.to && self.map.iter().copied().eq(0..self.map.len())
    }
}

/// Restates `lower`, a group's constraints at the previous level, over this level's candidates.
fn lift_constraints(lower: &MatchConstraints, identity: &Projection) -> MatchConstraints {
    let lifted = |set: &BitSet| {
        let mut lifted = identity.compute_preimage(set);
        if lower.is_counted {
            lifted.set(lifted.len() - 1, set.contains(set.len() - 1));
        }
        lifted
    };
    let buckets = lower.buckets.iter().map(|(bucket, count)| (lifted(bucket), *count)).collect();
    MatchConstraints {
        allowed: lifted(&lower.allowed),
        buckets,
        is_counted: lower.is_counted,
        fraction_tree: None,
    }
}
