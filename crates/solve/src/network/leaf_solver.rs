//! Solves open leaves with the logic engines, and stores their refutations as nogoods.

use std::rc::Rc;

use dhncheck_core::budget::AbortReason;
use dhncheck_core::term::{Formula, TermGraph, Vector};
use fastrand::Rng;
use rustc_hash::FxHashSet;

use super::bit_set::BitSet;
use super::state::{Decision, SearchState};
use crate::chase::Chase;
use crate::engine::{EngineContext, SolveResult};
use crate::ground;

/// The tick limit of one solver call in `minimise_nogood` is this plus twice the ticks of the original refutation.
const BASE_MINIMISATION_TICKS: u64 = 50_000;

const INITIAL_BRANCH_LIMIT: u64 = 4_000;

/// A conjunction of decisions that no node satisfies; if `root` is `Some`, no node of that type.
struct Nogood {
    root: Option<usize>,
    decisions: Vec<Decision>,
    /// An extra conjunct (group, set, n): the pattern group has at least n tuples in the set.
    min_count: Option<(usize, Rc<BitSet>, u64)>,
}

/// A leaf of the top-level search, as formulas.
pub struct SearchLeaf<'b> {
    pub root: usize,
    pub trail: &'b [Decision],
    /// One formula per decision in `trail`, followed by the formula of the type `root`.
    pub formulas: &'b [Formula],
    /// Builds the term that counts a pattern group's tuples in a candidate set.
    pub build_count_term: &'b dyn Fn(&mut TermGraph, usize, &BitSet) -> Vector,
    pub is_counted: bool,
    /// Whether refinement cannot tighten this leaf.
    pub is_exact: bool,
}

pub struct LeafSolver<'a> {
    pub context: EngineContext<'a>,
    pub rng: Rng,
    /// The remaining ticks for SAT calls on leaves of an inexact abstraction. When it is zero those calls return
    /// `Unknown`, which triggers refinement.
    pub remaining_leaf_ticks: u64,
    /// The number of branches that one root may visit before a clustered abstraction is refined.
    pub branch_limit: u64,
    /// The formulas of the root types at which the goal is proved false.
    pub closed_roots: FxHashSet<Formula>,
    global_assumptions: Vec<Formula>,
    chase: Chase,
    nogoods: Vec<Nogood>,
}

impl<'a> LeafSolver<'a> {
    pub fn new(context: EngineContext<'a>, graph: &mut TermGraph, global_assumptions: Vec<Formula>) -> Self {
        let active_domain = context.problem.build_active_domain_constraint(graph);
        let chase = Chase::new(graph, &global_assumptions, active_domain, context.budget);
        let rng = Rng::with_seed(context.seed);
        let closed_roots = FxHashSet::default();
        Self {
            context,
            rng,
            remaining_leaf_ticks: 0,
            branch_limit: INITIAL_BRANCH_LIMIT,
            closed_roots,
            global_assumptions,
            chase,
            nogoods: Vec::new(),
        }
    }

    pub fn has_assumptions(&self) -> bool {
        !self.global_assumptions.is_empty()
    }

    /// Whether the chase proves that no node in scope satisfies all `formulas`.
    pub fn refutes_formulas(
        &mut self,
        graph: &mut TermGraph,
        formulas: &[Formula],
    ) -> Result<bool, AbortReason> {
        Ok((self.has_assumptions() || !graph.schema().entities().is_empty())
            && self.chase.find_model(graph, formulas)?.is_err())
    }

    pub fn is_refuted(&self, root: usize, state: &SearchState) -> bool {
        let has_count = |(group, set, min_count): &(usize, Rc<BitSet>, u64)| {
            state.groups[*group].count_bounds(set).0 >= *min_count
        };
        let mut relevant =
            self.nogoods.iter().rev().filter(|nogood| nogood.root.is_none_or(|node_type| node_type == root));
        relevant.any(|nogood| {
            nogood.min_count.iter().all(has_count)
                && nogood.decisions.iter().rev().all(|decision| state.implies(decision))
        })
    }

    /// Clears the nogoods, whose type indices are valid for one abstraction only.
    pub fn clear_nogoods(&mut self) {
        self.nogoods.clear();
    }

    /// Searches for a witness in `leaf`, or for a proof that no database satisfies it.
    pub fn solve_leaf(
        &mut self,
        graph: &mut TermGraph,
        leaf: SearchLeaf,
    ) -> Result<SolveResult, AbortReason> {
        let start_tick = self.context.budget.get_tick_count();
        let tick_limit = (!leaf.is_exact).then_some(self.remaining_leaf_ticks);
        self.context.increment_counter("leaves");
        let result = self.run_engines(graph, leaf, tick_limit);
        if let Some(tick_limit) = tick_limit {
            let used_ticks = self.context.budget.get_tick_count() - start_tick;
            self.remaining_leaf_ticks = tick_limit.saturating_sub(used_ticks);
        }
        result
    }

    fn run_engines(
        &mut self,
        graph: &mut TermGraph,
        leaf: SearchLeaf,
        tick_limit: Option<u64>,
    ) -> Result<SolveResult, AbortReason> {
        if !leaf.is_counted
            && let result @ (SolveResult::Sat(_) | SolveResult::Unsat) =
                self.run_chase(graph, &leaf, tick_limit)?
        {
            return Ok(result);
        }
        let start_tick = self.context.budget.get_tick_count();
        match self.run_grounder(graph, leaf.formulas, tick_limit)? {
            SolveResult::Unsat => {
                let used_ticks = self.context.budget.get_tick_count() - start_tick;
                self.minimise_nogood(graph, &leaf, 2 * used_ticks + BASE_MINIMISATION_TICKS)
            }
            other => Ok(other),
        }
    }

    fn run_chase(
        &mut self,
        graph: &mut TermGraph,
        &SearchLeaf { root, trail, formulas, .. }: &SearchLeaf,
        tick_limit: Option<u64>,
    ) -> Result<SolveResult, AbortReason> {
        let EngineContext { problem, budget, .. } = self.context;
        let outcome = match tick_limit {
            None => self.chase.find_model(graph, formulas),
            // An interrupted chase cannot be reused, so a call with a tick limit gets its own.
            Some(tick_limit) => {
                let active_domain = problem.build_active_domain_constraint(graph);
                Chase::new(
                    graph,
                    &self.global_assumptions,
                    active_domain,
                    &budget.with_tick_limit(tick_limit),
                )
                .find_model(graph, formulas)
            }
        };
        match outcome {
            Err(reason) if tick_limit.is_none() => Err(reason),
            Err(_) => budget.check().map(|()| SolveResult::Unknown),
            Ok(Ok(model)) => {
                Ok(model.find_witness(problem, budget)?.map_or(SolveResult::Unknown, SolveResult::Sat))
            }
            Ok(Err(unsat_core)) => {
                let decisions = unsat_core.iter().filter_map(|&index| trail.get(index).cloned()).collect();
                self.nogoods.push(Nogood {
                    root: unsat_core.contains(&trail.len()).then_some(root),
                    decisions,
                    min_count: None,
                });
                Ok(SolveResult::Unsat)
            }
        }
    }

    fn run_grounder(
        &self,
        graph: &mut TermGraph,
        formulas: &[Formula],
        tick_limit: Option<u64>,
    ) -> Result<SolveResult, AbortReason> {
        let budget = &tick_limit.map_or_else(
            || self.context.budget.clone(),
            |tick_limit| self.context.budget.with_tick_limit(tick_limit),
        );
        let context = EngineContext { budget, ..self.context };
        let conjunction = graph.and(formulas.iter().copied());
        let outcome = match context.problem.bounds.max_size {
            Some(size) => {
                ground::solve_up_to_size(context, graph, size, conjunction, &self.global_assumptions)
            }
            None => ground::solve_ball(context, graph, conjunction, &self.global_assumptions),
        };
        match outcome {
            Err(_) if tick_limit.is_some() => self.context.budget.check().map(|()| SolveResult::Unknown),
            outcome => outcome,
        }
    }

    /// Learns a nogood from a `leaf` that the grounder refuted. Removes trailing decisions while the remainder is
    /// still refuted, and then tries to generalise a final `count = n` to `count >= n`.
    fn minimise_nogood(
        &mut self,
        graph: &mut TermGraph,
        &SearchLeaf { root, mut trail, formulas, build_count_term, .. }: &SearchLeaf,
        tick_limit: u64,
    ) -> Result<SolveResult, AbortReason> {
        let root_formula = formulas[trail.len()];
        let mut min_count = None;
        while let Some((last, prefix)) = trail.split_last() {
            let solve_prefix = |graph: &mut TermGraph, extra_conjunct| {
                self.run_grounder(
                    graph,
                    &[&formulas[..prefix.len()], &[root_formula, extra_conjunct]].concat(),
                    Some(tick_limit),
                )
            };
            let mut generalisations = vec![(Formula::TRUE, None)];
            if let Decision::Count { group, set, count: exact_count } = last {
                let matches = build_count_term(graph, *group, set);
                // Smaller counts have already been searched.
                if *exact_count > 0 {
                    let at_least = graph.at_least(matches, (*exact_count).into());
                    generalisations.push((at_least, Some((*group, Rc::clone(set), *exact_count))));
                }
            }
            let mut refuted = None;
            for (extra_conjunct, count_constraint) in generalisations {
                match solve_prefix(graph, extra_conjunct)? {
                    SolveResult::Sat(witness) => return Ok(SolveResult::Sat(witness)),
                    SolveResult::Unsat => {
                        refuted = Some(count_constraint);
                        break;
                    }
                    SolveResult::Unknown => {}
                }
            }
            let Some(count_constraint) = refuted else { break };
            (trail, min_count) = (prefix, count_constraint);
            if min_count.is_some() {
                break;
            }
        }
        self.nogoods.push(Nogood { root: Some(root), decisions: trail.to_vec(), min_count });
        Ok(SolveResult::Unsat)
    }
}
