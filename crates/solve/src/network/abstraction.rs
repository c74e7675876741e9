//! Layer abstractions: the partition of all nodes into types after each level.

use std::cell::RefCell;
use std::ops::Range;

use dhncheck_core::number::Enclosure;
use dhncheck_core::term::{Formula, Term};
use rustc_hash::FxHashMap;

use super::abstract_value::AbstractOutputs;
use super::bit_set::BitSet;
use super::clustering::TypeClustering;
use super::level::Level;
use super::node_type::{NodeType, RequiredCandidates};
use super::pattern_group::CandidateEncoding;
use super::plan::{AbstractionLimits, LevelPlan};

/// The partition of all nodes into types after one level.
pub struct LayerAbstraction<'a, N> {
    level: Option<&'a Level>,
    /// The candidate numbering of each pattern group in the types' states. Empty for a group that the level does
    /// not use.
    pub candidates: Vec<CandidateEncoding>,
    pub types: Vec<NodeType<N>>,
    /// The number of types that candidates refer to. Each later entry of `types` is a sibling class: the union of
    /// all types with one `ParentKey`.
    pub type_count: usize,
    /// `Some` if `types` are merged clusters.
    pub clustering: Option<TypeClustering<N>>,
    /// Whether branching continued until no type could be split.
    is_fully_split: bool,
    /// Caches the formula for each set of types.
    pub formula_cache: RefCell<FxHashMap<BitSet, Formula>>,
}

impl<'a, N: Enclosure> LayerAbstraction<'a, N> {
    pub fn new(
        level: Option<&'a Level>,
        candidates: Vec<CandidateEncoding>,
        types: Vec<NodeType<N>>,
        is_fully_split: bool,
    ) -> Self {
        Self {
            level,
            candidates,
            type_count: types.len(),
            types,
            clustering: None,
            is_fully_split,
            formula_cache: RefCell::default(),
        }
    }

    /// Returns the types before clustering. Types with the same parent are contiguous.
    pub fn unmerged_types(&self) -> &[NodeType<N>] {
        self.clustering.as_ref().map_or(&self.types, |clustering| &clustering.types)
    }

    /// Returns the indices in `unmerged_types` of the members of `node_type`.
    pub fn member_indices<'r>(&'r self, node_type: &'r usize) -> &'r [usize] {
        self.clustering
            .as_ref()
            .map_or(std::slice::from_ref(node_type), |clustering| &clustering.clusters[*node_type])
    }

    /// Replaces `self.types` with one merged type per cluster of `clustering`. If `add_sibling_classes` is true,
    /// also appends one merged type per `ParentKey`, to serve as a search root.
    pub fn apply_clustering(&mut self, mut clustering: TypeClustering<N>, add_sibling_classes: bool) {
        self.type_count = clustering.clusters.len();
        if add_sibling_classes {
            clustering.add_sibling_classes();
        }
        self.types =
            (0..clustering.clusters.len()).map(|cluster| clustering.merge_cluster(cluster)).collect();
        self.clustering = Some(clustering);
        self.formula_cache = RefCell::default();
    }

    /// Whether some cluster has more than one member.
    pub fn is_merged(&self) -> bool {
        self.type_count < self.unmerged_types().len()
    }

    /// Returns the index of the level output `term` in `NodeType::outputs`.
    pub fn output_index(&self, term: impl Into<Term>) -> usize {
        self.level
            .and_then(|level| level.outputs.get_index_of(&term.into()))
            .expect("`term` is an output of the level")
    }

    pub fn get_truth_value(&self, node_type: usize, formula: Formula) -> bool {
        let holds = formula.without_negation() == Formula::TRUE
            || self.types[node_type].outputs[self.output_index(formula)]
                .as_bool()
                .expect("a candidate type assigns each output formula");
        holds != formula.is_negated()
    }

    /// Returns the output bounds of the members of `node_type` that allow `required`, or `None` if no member does.
    pub fn get_restricted_outputs(
        &self,
        node_type: usize,
        required: RequiredCandidates,
    ) -> Option<AbstractOutputs<N>> {
        match &self.clustering {
            Some(clustering) if clustering.clusters[node_type].len() > 1 => {
                clustering.get_restricted_outputs(node_type, required)
            }
            _ => self.types[node_type]
                .allows_candidates(&required)
                .then(|| self.types[node_type].outputs.clone()),
        }
    }
}

/// The abstractions built so far. `layers[0]` has one unconstrained type, and `layers[i + 1]` abstracts level `i`.
pub struct NetworkAbstraction<'a, N> {
    pub plan: &'a LevelPlan,
    pub layers: Vec<LayerAbstraction<'a, N>>,
}

impl<'a, N: Enclosure> NetworkAbstraction<'a, N> {
    /// Returns the abstraction that the next level reads.
    pub fn last(&self) -> &LayerAbstraction<'a, N> {
        &self.layers[self.layers.len() - 1]
    }

    pub fn is_exact(&self) -> bool {
        self.layers.iter().all(|abstraction| abstraction.is_fully_split && !abstraction.is_merged())
    }

    /// Whether refinement cannot tighten a branch that allows only `types` of the last abstraction.
    pub fn is_exact_on(&self, types: &[usize]) -> bool {
        let (last, earlier) = self.layers.split_last().expect("`layers` is not empty");
        let is_singleton = |node_type: &usize| last.member_indices(node_type).len() == 1;
        // A root that is a cluster has only the hull of its members' bounds, unless the fused top level recomputes
        // them.
        let has_exact_roots = self.root_types().start > 0 || !last.is_merged();
        last.is_fully_split
            && has_exact_roots
            && types.iter().all(is_singleton)
            && earlier.iter().all(|abstraction| abstraction.is_fully_split && !abstraction.is_merged())
    }

    /// Splits some of `clusters` in the last abstraction. Returns false if none can be split, or if the candidate
    /// count already exceeds 64 times `limits.max_candidates`.
    pub fn split_clusters(&mut self, clusters: &[usize], limits: AbstractionLimits) -> bool {
        let plan = self.plan;
        let has_sibling_classes = self.root_types().start > 0;
        let last_index = self.layers.len() - 1;
        let old_count = self.last().type_count;
        let abstraction = &mut self.layers[last_index];
        let is_within_limit = plan.max_candidate_count(last_index, old_count) <= 64 * limits.max_candidates;
        let Some(mut clustering) = abstraction.clustering.take_if(|_| is_within_limit) else { return false };
        clustering.clusters.truncate(old_count);
        clustering.split_clusters(|cluster| clusters.contains(&cluster), old_count + old_count.div_ceil(6));
        abstraction.apply_clustering(clustering, has_sibling_classes);
        abstraction.type_count > old_count
    }

    /// Returns the indices of the types in the last abstraction that are the next level's search roots.
    pub fn root_types(&self) -> Range<usize> {
        let LayerAbstraction { type_count, types, .. } = self.last();
        if *type_count < types.len() { *type_count..types.len() } else { 0..*type_count }
    }

    /// Returns the fused top level if the roots are sibling classes, and otherwise the plain top level.
    pub fn top_level(&self) -> &'a Level {
        self.plan
            .fused_top
            .as_ref()
            .filter(|_| self.root_types().start > 0)
            .unwrap_or(&self.plan.levels[self.plan.top_index()])
    }
}
