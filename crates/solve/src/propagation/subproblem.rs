//! One node of branch and bound: tighten its ranges, bound its objective, add cuts, and choose a split.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use dhncheck_bounds::tree::recording::Split;
use dhncheck_bounds::tree::{DualSolution, Objective, ParameterCache, Parameters, Tree};
use dhncheck_core::budget::{AbortReason, Budget};
use itertools::Itertools;

use super::branching::{Analysis, analyse_gaps, apply_branch};
use super::cuts::{NestedSearch, add_cut, choose_cut_site};

/// The number of gradient ascent steps on the objective, warm-started from the parent's parameters.
const OBJECTIVE_ITERATION_COUNT: usize = 10;
/// Replaces `OBJECTIVE_ITERATION_COUNT` if the relaxation gaps sum to less than the distance to the cutoff.
const LONG_ITERATION_COUNT: usize = 60;
/// The number of gradient ascent steps for each tightened range.
const RANGE_ITERATION_COUNT: usize = 8;
/// A subproblem tightens the ranges of this many operands.
const TIGHTENED_OPERAND_COUNT: usize = 40;
/// Intervals are propagated after this many range endpoints, so that later batches use the tightened ranges.
const TARGETS_PER_PROPAGATION: usize = 32;
/// A cut is tried once the gap in one site's subtree exceeds this fraction of the gap at singleton sites.
const CUT_GAP_RATIO: f64 = 0.5;
/// A subproblem that can be split adds at most this many cuts.
const MAX_CUTS_PER_SUBPROBLEM: usize = 3;

#[derive(Clone)]
struct State {
    tree: Tree,
    objective_parameters: Parameters,
    target_parameters: ParameterCache,
}

#[derive(Clone)]
pub struct Subproblem {
    parent: Arc<State>,
    /// The split of the parent, and whether this is its upper branch.
    branch: Option<(Split, bool)>,
    pub lower_bound: f64,
}

/// The subproblem with the lowest bound is the greatest.
impl Ord for Subproblem {
    fn cmp(&self, other: &Self) -> Ordering {
        other.lower_bound.total_cmp(&self.lower_bound)
    }
}

impl PartialOrd for Subproblem {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Subproblem {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Subproblem {}

pub enum Outcome {
    Closed,
    Branched([Subproblem; 2]),
    /// The subproblem is open with this lower bound, and has no candidate split.
    Unsplittable(f64),
}

impl Subproblem {
    pub fn new(tree: Tree) -> Self {
        let state = State {
            tree,
            objective_parameters: Parameters::default(),
            target_parameters: ParameterCache::default(),
        };
        Self { parent: Arc::new(state), branch: None, lower_bound: f64::NEG_INFINITY }
    }

    pub fn with_lower_bound(self, lower_bound: f64) -> Self {
        Self { lower_bound, ..self }
    }

    /// Bounds `objective`. Returns `Outcome::Closed` if it exceeds `cutoff` at every node of the subproblem.
    pub fn compute_bound(
        &self,
        objective: &Objective,
        cutoff: f64,
        search: &impl NestedSearch,
        budget: &Budget,
    ) -> Result<Outcome, AbortReason> {
        let mut state = State::clone(&self.parent);
        let mut lower_bound = self.lower_bound;
        if let Some((split, is_upper)) = self.branch {
            apply_branch(&mut state.tree, split, is_upper);
        }
        let mut iteration_count = OBJECTIVE_ITERATION_COUNT;
        for round in 0.. {
            budget.charge(state.tree.estimate_pass_ticks() * iteration_count as u64)?;
            if state.tree.is_empty() {
                break;
            }
            let dual = state.tree.solve_dual(objective, &mut state.objective_parameters, iteration_count);
            state.tree.record_bound(objective, &state.objective_parameters, dual.lower_bound, cutoff);
            lower_bound = lower_bound.max(dual.lower_bound);
            if lower_bound > cutoff {
                break;
            }
            let analysis = analyse_gaps(&state.tree, &dual);
            if round == 0 {
                // If the gaps do not explain the shortfall, the multipliers may not have converged.
                if analysis.gaps.iter().sum::<f64>() < cutoff - lower_bound {
                    iteration_count = LONG_ITERATION_COUNT;
                }
                state.tighten_operands(analysis.operands, budget)?;
                continue;
            }
            let may_cut = round <= MAX_CUTS_PER_SUBPROBLEM || analysis.splits.is_empty();
            if may_cut && state.try_cut(&dual, &analysis, cutoff, search, budget) {
                continue;
            }
            let Some(&(_, split)) = analysis.splits.iter().max_by(|left, right| left.0.total_cmp(&right.0))
            else {
                return Ok(Outcome::Unsplittable(lower_bound));
            };
            let parent = Arc::new(state);
            let create_child =
                |is_upper| Self { parent: Arc::clone(&parent), branch: Some((split, is_upper)), lower_bound };
            return Ok(Outcome::Branched([false, true].map(create_child)));
        }
        Ok(Outcome::Closed)
    }
}

impl State {
    /// Tightens the most sensitive of `operands`, in bottom-up order of their sites.
    fn tighten_operands(
        &mut self,
        operands: Vec<(f64, usize, usize)>,
        budget: &Budget,
    ) -> Result<(), AbortReason> {
        let most_sensitive = operands
            .into_iter()
            .k_largest_by(TIGHTENED_OPERAND_COUNT, |left, right| left.0.total_cmp(&right.0));
        let ordered =
            most_sensitive.map(|(_, site, coordinate)| (Reverse(site), coordinate)).sorted_unstable();
        for (Reverse(site), site_operands) in &ordered.chunk_by(|&(site, _)| site) {
            let targets = self.tree.list_targets(site, site_operands.map(|(_, coordinate)| coordinate));
            for batch in targets.chunks(TARGETS_PER_PROPAGATION) {
                self.tree.tighten_targets(
                    batch,
                    &mut self.target_parameters,
                    RANGE_ITERATION_COUNT,
                    budget,
                )?;
            }
        }
        Ok(())
    }

    /// Adds a cut if its estimated gain exceeds the `CUT_GAP_RATIO` threshold. Returns whether the cut raises the bound.
    fn try_cut(
        &mut self,
        dual: &DualSolution,
        analysis: &Analysis,
        cutoff: f64,
        search: &impl NestedSearch,
        budget: &Budget,
    ) -> bool {
        let singleton_gaps =
            analysis.gaps.iter().enumerate().filter(|&(site, _)| self.tree.is_singleton(site));
        let min_gap = if analysis.splits.is_empty() {
            0.0
        } else {
            CUT_GAP_RATIO * singleton_gaps.map(|(_, gap)| gap).sum::<f64>()
        };
        let site = choose_cut_site(&self.tree, dual, &analysis.gaps).filter(|&(gap, _)| gap > min_gap);
        let is_added = site.is_some_and(|(_, site)| {
            add_cut(&mut self.tree, dual, site, cutoff - dual.lower_bound, search, budget)
        });
        if is_added {
            // The cut has the direction of the coefficients, so this multiplier cancels them.
            self.objective_parameters.set_last_multiplier(&self.tree, 1.0);
        }
        is_added
    }
}
