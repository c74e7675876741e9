//! Builds the layer abstractions bottom up: enumerates each level's types, and clusters them if they exceed the limits.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::number::Enclosure;
use dhncheck_core::term::TermGraph;

use super::abstraction::{LayerAbstraction, NetworkAbstraction};
use super::clustering::TypeClustering;
use super::layer_search::LayerSearch;
use super::leaf_solver::LeafSolver;
use super::node_type::NodeType;
use super::plan::{AbstractionLimits, LevelPlan};
use super::state::SearchState;

/// If the number of (root, candidate) pairs is at most this, each type of the last abstraction is its own search
/// root.
const MAX_FLAT_PAIRS: usize = 4_000_000;

impl<'a, N: Enclosure> NetworkAbstraction<'a, N> {
    /// Builds the abstractions of the first `level_count` levels.
    pub fn build(
        graph: &mut TermGraph,
        plan: &'a LevelPlan,
        level_count: usize,
        limits: AbstractionLimits,
        leaf_solver: &mut LeafSolver,
    ) -> Result<Self, AbortReason> {
        let unconstrained = LayerAbstraction::new(
            None,
            Vec::new(),
            vec![NodeType { parent: 0, entity: None, state: SearchState::default(), outputs: [].into() }],
            true,
        );
        let mut abstractions = Self { plan, layers: vec![unconstrained] };
        for (index, level) in plan.levels[..level_count].iter().enumerate() {
            let mut layer_search = LayerSearch::new(&abstractions, graph, level)?;
            let (types, is_fully_split) =
                layer_search.enumerate_types(graph, leaf_solver, limits.max_types)?;
            let max_types = plan.max_type_count(index + 1, limits);
            let type_count = types.len();
            let mut abstraction =
                LayerAbstraction::new(Some(level), layer_search.candidates, types, is_fully_split);
            let is_flat = is_fully_split
                && type_count <= max_types
                && type_count.saturating_mul(plan.max_candidate_count(index + 1, type_count))
                    <= MAX_FLAT_PAIRS;
            let has_sibling_classes = index + 1 == plan.top_index() && plan.fused_top.is_some() && !is_flat;
            if type_count > max_types || has_sibling_classes {
                let mut clustering =
                    TypeClustering::new(std::mem::take(&mut abstraction.types), layer_search.initial_states);
                clustering.split_clusters(|_| true, max_types);
                abstraction.apply_clustering(clustering, has_sibling_classes);
            }
            abstractions.layers.push(abstraction);
        }
        Ok(abstractions)
    }
}
