//! The branch-and-bound driver of one level. Builds its abstraction by splitting the widest box first.

use std::collections::BinaryHeap;

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::number::Enclosure;
use dhncheck_core::term::TermGraph;
use itertools::Itertools;

use super::abstraction::NetworkAbstraction;
use super::bit_set::build_set;
use super::bound_propagation::AbstractEvaluator;
use super::consistency::ConsistencyPropagator;
use super::leaf_solver::LeafSolver;
use super::level::Level;
use super::messages::{AggregateInputs, MessageBounds};
use super::node_type::{NodeType, ParentKey};
use super::pattern_group::CandidateEncoding;
use super::state::{SearchState, TICKS_PER_STATE};

/// If the number of (root, candidate) pairs is at most this, each pair is checked against the assumptions.
const MAX_PRUNING_PAIRS: usize = 4_000;

pub struct LayerSearch<'a, N> {
    pub abstractions: &'a NetworkAbstraction<'a, N>,
    level: &'a Level,
    pub candidates: Vec<CandidateEncoding>,
    /// The state before branching of each root that `enumerate_types` has processed.
    pub initial_states: Vec<SearchState>,
    consistency: ConsistencyPropagator,
    aggregate_inputs: Vec<AggregateInputs<N>>,
    /// The parent key of the root for which `aggregate_inputs` were computed.
    inputs_key: ParentKey,
}

impl<'a, N: Enclosure> LayerSearch<'a, N> {
    /// Creates the search for `level`, which must be the first level that is not yet in `abstractions`.
    pub fn new(
        abstractions: &'a NetworkAbstraction<'a, N>,
        graph: &TermGraph,
        level: &'a Level,
    ) -> Result<Self, AbortReason> {
        let build_encoding = |(index, group)| {
            if level.uses_group(index) {
                CandidateEncoding::new(group, abstractions.last().type_count)
            } else {
                Ok(CandidateEncoding::default())
            }
        };
        let candidates = abstractions.plan.groups.iter().enumerate().map(build_encoding).try_collect()?;
        Ok(Self {
            abstractions,
            level,
            candidates,
            consistency: ConsistencyPropagator::new(graph, abstractions),
            initial_states: Vec::new(),
            aggregate_inputs: Vec::new(),
            inputs_key: (0, None),
        })
    }

    /// Computes the message bounds at `root` and returns its initial state, or `None` if no node has that type.
    pub fn initialise_root(
        &mut self,
        graph: &mut TermGraph,
        leaf_solver: &mut LeafSolver,
        root: usize,
    ) -> Result<Option<SearchState>, AbortReason> {
        leaf_solver.context.budget.charge(TICKS_PER_STATE)?;
        let Some(mut initial_state) =
            self.consistency.build_initial_state(self.abstractions, &self.candidates, root)
        else {
            return Ok(None);
        };
        if !self.prune_by_assumptions(graph, leaf_solver, root, &mut initial_state)? {
            return Ok(None);
        }
        self.compute_message_bounds(root)?;
        Ok(Some(initial_state))
    }

    /// Propagates the constraints of `state`. Returns false on a conflict.
    pub fn propagate(&self, graph: &TermGraph, state: &mut SearchState) -> bool {
        state.propagate_feature_bounds(graph) && self.consistency.propagate(state)
    }

    pub fn create_evaluator<'b>(
        &'b self,
        graph: &'b TermGraph,
        root: usize,
        state: &'b SearchState,
    ) -> AbstractEvaluator<'b, N> {
        let Self { abstractions, level, aggregate_inputs, .. } = self;
        let cache = vec![None; level.steps.len()];
        let sensitivities = vec![Vec::new(); level.steps.len()];
        let inherited = &abstractions.last().types[root].outputs;
        AbstractEvaluator {
            graph,
            plan: abstractions.plan,
            level,
            inherited,
            aggregate_inputs,
            state,
            cache,
            sensitivities,
            zonotopes: vec![None; level.steps.len()],
            generator_count: 0,
        }
    }

    /// Returns the level's types, approximately `max_types` at most, and whether none of them can be split further.
    /// Each type assigns every output formula.
    pub fn enumerate_types(
        &mut self,
        graph: &mut TermGraph,
        leaf_solver: &mut LeafSolver,
        max_types: usize,
    ) -> Result<(Vec<NodeType<N>>, bool), AbortReason> {
        let mut types = Vec::new();
        let mut is_fully_split = true;
        let root_count = self.abstractions.last().type_count;
        for root in 0..root_count {
            let initial_state = self.initialise_root(graph, leaf_solver, root)?;
            self.initial_states.push(initial_state.clone().unwrap_or_default());
            let Some(initial_state) = initial_state else { continue };
            // A root may exceed an equal share of `max_types`, since most roots need less.
            let quota = types.len()
                + (max_types.saturating_sub(types.len()) / (root_count - root).div_ceil(2))
                    .max(max_types / root_count / 2);
            let mut unevaluated = vec![initial_state];
            let mut heap = BinaryHeap::new();
            let mut splittable = Vec::new();
            loop {
                for mut state in unevaluated.drain(..) {
                    leaf_solver.context.budget.charge(TICKS_PER_STATE)?;
                    if !self.propagate(graph, &mut state)
                        || self.level.binders.is_empty()
                            && leaf_solver.refutes_formulas(graph, &state.atoms)?
                    {
                        continue;
                    }
                    let mut evaluator = self.create_evaluator(graph, root, &state);
                    let outputs =
                        self.level.outputs.iter().map(|&term| evaluator.evaluate_term(term)).collect_vec();
                    let (priority, split) = evaluator.select_type_split(&outputs);
                    let node_type = NodeType {
                        parent: root,
                        entity: state.find_entity(graph),
                        state,
                        outputs: outputs.into(),
                    };
                    match split {
                        Some(decisions) => {
                            heap.push((priority.to_bits(), splittable.len()));
                            splittable.push(Some((node_type, decisions)));
                        }
                        None if priority == f64::INFINITY && self.abstractions.is_exact() => {
                            return Err(AbortReason::InsufficientPrecision);
                        }
                        None if priority == f64::INFINITY => {
                            // The clusters of the layer below are too coarse to decide a Boolean output.
                            return Err(AbortReason::SizeLimit {
                                quantity: "node types in one layer",
                                size: max_types + 1,
                                limit: max_types,
                            });
                        }
                        None => types.push(node_type),
                    }
                }
                let Some((priority, index)) = heap.pop() else { break };
                let Some((node_type, decisions)) = splittable[index].take() else { continue };
                check_size("node types in one layer", types.len() + heap.len(), 4 * max_types)?;
                if types.len() + heap.len() < quota || priority == f64::INFINITY.to_bits() {
                    unevaluated.extend(
                        decisions.into_iter().filter_map(|decision| node_type.state.with_decision(decision)),
                    );
                } else {
                    is_fully_split = false;
                    types.push(node_type);
                }
            }
        }
        Ok((types, is_fully_split))
    }

    /// Removes the candidates that the assumptions forbid. Returns false on a conflict. Runs only at level 1, from
    /// which higher levels inherit the result.
    fn prune_by_assumptions(
        &self,
        graph: &mut TermGraph,
        leaf_solver: &mut LeafSolver,
        root: usize,
        state: &mut SearchState,
    ) -> Result<bool, AbortReason> {
        let input_layer = self.abstractions.layers.len() - 1;
        let type_count = self.abstractions.last().type_count;
        for (group, &candidates) in self.candidates.iter().enumerate() {
            if input_layer != 1
                || !leaf_solver.has_assumptions()
                || type_count * candidates.tuple_count > MAX_PRUNING_PAIRS
            {
                continue;
            }
            let mut retained = state.groups[group].allowed.clone();
            for candidate in
                state.groups[group].allowed.ones().filter(|&candidate| candidate < candidates.tuple_count)
            {
                let singleton = build_set(candidates.len, |other| other == candidate);
                let patterns =
                    self.abstractions.build_patterns(graph, input_layer, group, candidates, &singleton);
                let formulas = [
                    graph.exists_any(patterns),
                    self.abstractions.build_type_formula(graph, input_layer, root),
                ];
                retained.set(candidate, !leaf_solver.refutes_formulas(graph, &formulas)?);
            }
            if !state.groups[group].restrict(&retained) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Computes each binder's message bounds at `root`. Those that do not depend on the root's type are reused from
    /// the previous root.
    fn compute_message_bounds(&mut self, root: usize) -> Result<(), AbortReason> {
        let plan = self.abstractions.plan;
        let abstraction = self.abstractions.last();
        let is_sibling = std::mem::replace(&mut self.inputs_key, abstraction.types[root].parent_key())
            == abstraction.types[root].parent_key();
        let mut previous_inputs = std::mem::take(&mut self.aggregate_inputs).into_iter();
        for binder in &self.level.binders {
            let groups = match previous_inputs.next() {
                Some(inputs) if (is_sibling || !abstraction.is_merged()) && !binder.reads_root() => {
                    inputs.groups
                }
                _ => {
                    let compute_messages = |group| {
                        let tuples = self.consistency.iter_tuples(
                            abstraction,
                            (group, self.candidates[group]),
                            root,
                            abstraction.is_merged(),
                        );
                        MessageBounds::from_group(
                            plan,
                            binder,
                            (group, self.candidates[group]),
                            abstraction,
                            tuples,
                        )
                    };
                    let groups = binder.cases.iter().map(|case| case.group).unique();
                    groups.map(|group| Ok((group, compute_messages(group)?))).try_collect()?
                }
            };
            self.aggregate_inputs.push(AggregateInputs {
                groups,
                self_loops: MessageBounds::from_self_loops(binder, abstraction, root),
            });
        }
        Ok(())
    }
}
