//! The counting engine: sums, means, counts and ratios over one-edge patterns, at any degree.
//!
//! A satisfiable formula of that fragment has a finite tree model. At each value, the number of children in each class
//! is an integer variable (`child_classes`), every aggregate is linear in those variables (`encoder`), and Z3 solves
//! the constraints. Each class that a solution uses is then solved recursively one level down, given its edge and the
//! parent's formulas; if it is unsatisfiable, a lemma excludes it. Counts stay symbolic, so the cost does not depend on
//! the number of neighbours.
//!
//! Soundness of `Unsat`: each constraint and lemma holds at every value, with any one neighbour as its parent.
//! This includes larger patterns, whose counts are variables related by `count_constraints`, and non-linear aggregates,
//! which are variables within their bounds; with those, a solution may fail its replay. The last level is assumed to
//! have no children only if all patterns are edges and all assumptions are universal: a witness can then be unfolded
//! into a tree and truncated at that depth.

mod child_classes;
mod count_constraints;
mod encoder;
mod level;
mod subtree;

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::data::Facts;
use dhncheck_core::limits;
use dhncheck_core::term::{Formula, TermGraph};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use self::child_classes::ChildLiteral;
use self::level::{Level, Solution};
use self::subtree::{Precondition, SubtreeResult, Tree};
use super::declarations::encode_declarations;
use super::engine::{Engine, EngineContext, EngineKind, ProblemClass, ProblemProfile, SolveResult};
use super::locality::is_universal;
use super::simplify::ValueSetBuilder;
use super::witness::Witness;

/// Each level has its own solver. Deeper questions are left to the other engines.
const MAX_LEVEL_COUNT: usize = 64;
/// A message with more possible values than this is only bounded by an interval.
const MAX_MESSAGE_VALUE_COUNT: usize = 5_000;

pub(crate) struct CountingEngine;

impl Engine for CountingEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Counting
    }

    fn is_applicable(&self, profile: &ProblemProfile) -> bool {
        profile.has_counting
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        match profile.class {
            // It is the only complete engine for counts of unbounded degree.
            ProblemClass::Counting => 24,
            ProblemClass::BoundedDegree => 2,
            _ => 1,
        }
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        let problem = context.problem;
        let mut graph = problem.graph.clone();
        let active_domain = problem.build_active_domain_constraint(&mut graph);
        let goal = graph.and([problem.goal, active_domain]);
        let global_assumptions = [
            problem.global_assumptions.clone(),
            encode_declarations(&mut graph, &problem.collect_relations()),
        ]
        .concat();
        let mut search = TreeSearch {
            context,
            levels: build_levels(context, &mut graph, goal, &global_assumptions)?,
            cache: FxHashMap::default(),
        };
        Ok(match search.solve_cached(&graph, 0, vec![Precondition::Node(goal)])? {
            SubtreeResult::Tree(tree) => {
                check_size("values in the witness", tree.size as usize, limits::MAX_WITNESS_SIZE)?;
                let mut facts = Facts::default();
                tree.append_facts(&graph, &mut facts);
                Witness::replay(problem, facts, context.budget)?
                    .map_or(SolveResult::Unknown, SolveResult::Sat)
            }
            SubtreeResult::Conflict(_) => SolveResult::Unsat,
            SubtreeResult::Unknown => SolveResult::Unknown,
        })
    }
}

/// Builds one level per distance from the root. Each also encodes the guards that the adjacent levels read.
fn build_levels(
    context: EngineContext,
    graph: &mut TermGraph,
    goal: Formula,
    global_assumptions: &[Formula],
) -> Result<Vec<Level>, AbortReason> {
    let split = TermGraph::create_split_rewriter().rewrite_formula(graph, goal);
    let depth = graph.get_properties(split).binder_depth as usize;
    check_size("levels of nested binders", depth + 1, MAX_LEVEL_COUNT)?;
    let mut value_sets = ValueSetBuilder::new(Default::default(), MAX_MESSAGE_VALUE_COUNT, context.budget);
    let mut levels = (0..=depth).map(|distance| Level::new(distance > 0)).collect_vec();
    let mut worklist =
        (0..=depth).cartesian_product(global_assumptions.iter().copied()).chain([(0, goal)]).collect_vec();
    while let Some((distance, formula)) = worklist.pop() {
        context.budget.check()?;
        for guard in levels[distance].add_formula(graph, &mut value_sets, formula) {
            worklist.extend(
                (distance.saturating_sub(1)..=depth.min(distance + 1)).map(|adjacent| (adjacent, guard)),
            );
        }
    }
    let is_tree = levels.iter().all(Level::has_only_edges)
        && global_assumptions.iter().all(|&formula| is_universal(graph, formula));
    let links = levels.iter().flat_map(|level| level.collect_links(graph)).sorted().dedup().collect_vec();
    for (distance, level) in levels.iter_mut().enumerate() {
        let degree = context
            .problem
            .bounds
            .get_effective_max_degree()
            .map(|degree| degree.saturating_sub(usize::from(distance > 0)));
        level.finalise_encoding(
            graph,
            global_assumptions,
            &links,
            if is_tree && distance == depth { Some(0) } else { degree },
        );
    }
    Ok(levels)
}

struct TreeSearch<'a> {
    context: EngineContext<'a>,
    levels: Vec<Level>,
    cache: FxHashMap<(usize, Vec<Precondition>), SubtreeResult>,
}

impl TreeSearch<'_> {
    fn solve_cached(
        &mut self,
        graph: &TermGraph,
        distance: usize,
        preconditions: Vec<Precondition>,
    ) -> Result<SubtreeResult, AbortReason> {
        let key = (distance, preconditions);
        if !self.cache.contains_key(&key) {
            let result = self.solve_subtree(graph, distance, &key.1)?;
            self.cache.insert(key.clone(), result);
        }
        Ok(self.cache[&key].clone())
    }

    fn solve_subtree(
        &mut self,
        graph: &TermGraph,
        distance: usize,
        preconditions: &[Precondition],
    ) -> Result<SubtreeResult, AbortReason> {
        let parent_guards = self.levels.get(distance + 1).map(Level::list_parent_guards).unwrap_or_default();
        'solutions: loop {
            let Solution { labels, formulas, child_classes } = match self.levels[distance].solve_value(
                graph,
                preconditions,
                &parent_guards,
                self.context.budget,
            )? {
                Ok(solution) => solution,
                Err(failure) => return Ok(failure),
            };
            let mut children = Vec::new();
            for (literals, count) in child_classes {
                let child_preconditions = literals
                    .iter()
                    .map(Precondition::from)
                    .chain(formulas.iter().map(|&formula| Precondition::Parent(formula)));
                let child = match self.levels.get(distance + 1) {
                    Some(_) => self.solve_cached(graph, distance + 1, child_preconditions.collect())?,
                    None => SubtreeResult::Tree(Tree::new(Vec::new(), Vec::new())),
                };
                match child {
                    SubtreeResult::Tree(tree) => children.push((
                        literals.iter().filter_map(ChildLiteral::as_link).cloned().collect(),
                        count,
                        tree,
                    )),
                    SubtreeResult::Conflict(conflict) => {
                        self.levels[distance].add_child_conflict(&conflict);
                        continue 'solutions;
                    }
                    SubtreeResult::Unknown => return Ok(SubtreeResult::Unknown),
                }
            }
            return Ok(SubtreeResult::Tree(Tree::new(labels, children)));
        }
    }
}
