//! Depth-first branch and bound on the goal at the top level.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::Facts;
use dhncheck_core::number::Enclosure;
use dhncheck_core::term::{Formula, TermGraph};
use itertools::Itertools;

use super::abstraction::NetworkAbstraction;
use super::layer_search::LayerSearch;
use super::leaf_solver::{LeafSolver, SearchLeaf};
use super::state::{SearchState, TICKS_PER_STATE};
use super::witness_sampling::WitnessSampler;
use crate::engine::{PartialResult, SolveResult};
use crate::witness::Witness;

/// The number of databases sampled for a leaf before it is passed to the logic engines.
const SAMPLES_PER_LEAF: usize = 3;

/// The result of one search.
pub enum SearchResult {
    Unsat,
    Sat(Witness),
    /// The goal is true in some leaf that the logic engines can neither satisfy nor refute.
    Unknown,
    /// Some branch cannot be decided, split or refuted, or the branch limit was exceeded. Holds the types of the
    /// last abstraction that the branch allows.
    NeedsRefinement(Vec<usize>),
}

/// Searches for `goal` at each root type that is not already in `leaf_solver.closed_roots`.
pub fn search_roots<N: Enclosure>(
    abstractions: &NetworkAbstraction<N>,
    graph: &mut TermGraph,
    goal: Formula,
    leaf_solver: &mut LeafSolver,
) -> Result<SearchResult, AbortReason> {
    let mut layer_search = LayerSearch::new(abstractions, graph, abstractions.top_level())?;
    let roots = abstractions.root_types();
    let mut result = SearchResult::Unsat;
    leaf_solver.clear_nogoods();
    for (root_index, root) in roots.clone().enumerate() {
        // An inexact abstraction is searched again after refinement, so closed roots are cached by their formula.
        let root_formula = (!abstractions.is_exact())
            .then(|| abstractions.build_type_formula(graph, abstractions.layers.len() - 1, root));
        if root_formula.is_some_and(|root_formula| leaf_solver.closed_roots.contains(&root_formula)) {
            continue;
        }
        let context = leaf_solver.context;
        let is_unsat_so_far = matches!(result, SearchResult::Unsat);
        let report_progress = |fraction: f64| {
            let percent = (100.0 * (root_index as f64 + fraction) / roots.len() as f64) as u8;
            context.record_progress(PartialResult {
                percent_closed: is_unsat_so_far.then_some(percent.min(99)),
                ..PartialResult::default()
            });
        };
        match layer_search.search_root(graph, leaf_solver, (root, goal), report_progress)? {
            SearchResult::Unsat => leaf_solver.closed_roots.extend(root_formula),
            // Another root may still have a witness.
            SearchResult::Unknown => result = SearchResult::Unknown,
            other => return Ok(other),
        }
    }
    Ok(result)
}

impl<N: Enclosure> LayerSearch<'_, N> {
    /// Searches for `goal` at the type `root`. Calls `report_progress` with the fraction of branches that are
    /// closed.
    fn search_root(
        &mut self,
        graph: &mut TermGraph,
        leaf_solver: &mut LeafSolver,
        (root, goal): (usize, Formula),
        report_progress: impl Fn(f64),
    ) -> Result<SearchResult, AbortReason> {
        let mut stack =
            Vec::from_iter(self.initialise_root(graph, leaf_solver, root)?.map(|start| (start, 1.0)));
        let mut result = SearchResult::Unsat;
        let mut closed_fraction = 0.0;
        let mut branch_count = 0u64;
        let may_refine = self.abstractions.last().is_merged();
        while let Some((mut state, mut fraction)) = stack.pop() {
            leaf_solver.context.increment_counter("branches");
            leaf_solver.context.budget.charge(TICKS_PER_STATE)?;
            branch_count += 1;
            if may_refine && branch_count > leaf_solver.branch_limit {
                leaf_solver.branch_limit += leaf_solver.branch_limit / 4;
                return Ok(SearchResult::NeedsRefinement(self.collect_allowed_types(&state)));
            }
            if self.propagate(graph, &mut state) && !leaf_solver.is_refuted(root, &state) {
                let mut evaluator = self.create_evaluator(graph, root, &state);
                let truth = evaluator.evaluate_formula(goal);
                if let Some(decisions) = evaluator.select_split(goal.into()) {
                    let child_fraction = fraction / decisions.len() as f64;
                    for child in
                        decisions.into_iter().rev().filter_map(|decision| state.with_decision(decision))
                    {
                        stack.push((child, child_fraction));
                        fraction -= child_fraction;
                    }
                } else if truth != Some(false) {
                    let types = self.collect_allowed_types(&state);
                    let is_exact =
                        !self.abstractions.plan.is_continuous && self.abstractions.is_exact_on(&types);
                    match self.solve_leaf(graph, leaf_solver, (root, &state), is_exact)? {
                        SolveResult::Unsat => {}
                        SolveResult::Sat(witness) => return Ok(SearchResult::Sat(witness)),
                        SolveResult::Unknown if !is_exact => {
                            return Ok(SearchResult::NeedsRefinement(types));
                        }
                        SolveResult::Unknown if truth.is_none() => {
                            return Err(AbortReason::InsufficientPrecision);
                        }
                        SolveResult::Unknown => (result, fraction) = (SearchResult::Unknown, 0.0),
                    }
                }
            }
            closed_fraction += fraction;
            report_progress(closed_fraction);
        }
        Ok(result)
    }

    /// Searches for a witness in the leaf `state`, or for a proof that no database satisfies it.
    fn solve_leaf(
        &self,
        graph: &mut TermGraph,
        leaf_solver: &mut LeafSolver,
        (root, state): (usize, &SearchState),
        is_exact: bool,
    ) -> Result<SolveResult, AbortReason> {
        let abstractions = self.abstractions;
        let context = leaf_solver.context;
        for _ in 0..SAMPLES_PER_LEAF {
            let sample =
                WitnessSampler { graph, abstractions, rng: &mut leaf_solver.rng, facts: Facts::default() }
                    .sample_database(&self.candidates, state);
            if let Some(witness) = sample
                .map(|facts| Witness::replay(context.problem, facts, context.budget))
                .transpose()?
                .flatten()
            {
                return Ok(SolveResult::Sat(witness));
            }
        }
        let input_layer = abstractions.layers.len() - 1;
        let decisions = state.trail.iter().map(|decision| {
            abstractions.build_decision_formula(graph, input_layer, &self.candidates, decision)
        });
        let mut formulas = decisions.collect_vec();
        formulas.push(abstractions.build_type_formula(graph, input_layer, root));
        let build_count_term = |graph: &mut TermGraph, group: usize, set: &_| {
            let patterns =
                abstractions.build_patterns(graph, input_layer, group, self.candidates[group], set);
            graph.count(&patterns)
        };
        leaf_solver.solve_leaf(
            graph,
            SearchLeaf {
                root,
                trail: &state.trail,
                formulas: &formulas,
                build_count_term: &build_count_term,
                is_counted: state.is_counted(),
                is_exact,
            },
        )
    }

    /// Returns the types that occur at a bound variable of a candidate that `state` allows.
    fn collect_allowed_types(&self, state: &SearchState) -> Vec<usize> {
        let types = state.groups.iter().zip(&self.candidates).flat_map(|(matches, candidates)| {
            let tuples = matches.allowed.ones().filter(|&candidate| candidate < candidates.tuple_count);
            tuples.flat_map(|candidate| candidates.decode(candidate, 0).1.into_iter().skip(1))
        });
        types.unique().collect()
    }
}
