//! The depth-first search for a free model: type selection and bag expansion, which call each other recursively.

use std::cmp::Reverse;
use std::sync::Arc;

use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::term::{Formula, TermGraph, Variable};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::bags::{BagClause, BagClauses, ChoiceSolver, PositionedRequirement};
use super::model::{Children, Model, Node, NodeId};
use super::node_cache::SlotSet;
use super::requirement::{Conflict, Requirement};
use super::rules::Rules;
use super::types::{TypeSolver, ValueType};
use crate::declarations::build_entity_constraint;
use crate::sat::Sat;

/// Depths that are congruent modulo this number share a SAT solver.
const MAX_SOLVER_COUNT: usize = 128;
/// The maximum number of lemmas learnt from one type before another type is selected.
const MAX_LEMMAS_PER_TYPE: usize = 8;
/// The maximum recursion depth of `build_node`, limited by the stack size.
const MAX_MODEL_DEPTH: usize = 300_000;

/// The search state. Learnt clauses persist across calls to [`Chase::find_model`].
pub struct Chase {
    budget: Budget,
    rules: Rules,
    global_assumption: Formula,
    /// An additional constraint on the root of each tree.
    root_constraint: Formula,
    /// One solver per depth if the depths are independent (see `select_solver`), otherwise a single one.
    type_solvers: Vec<TypeSolver>,
    /// The current truth assignment to the global `exists` formulas, as signed formulas.
    global_assignment: Vec<Formula>,
    nodes: Vec<Node>,
    /// For each sorted set of requirements, the node that satisfies it or is being built for it.
    nodes_by_requirements: FxHashMap<Vec<Requirement>, NodeId>,
    /// The number of failures of each obligation. Obligations with more failures are expanded first.
    failure_counts: FxHashMap<Formula, u32>,
}

impl Chase {
    pub fn new(
        graph: &mut TermGraph,
        global_assumptions: &[Formula],
        root_constraint: Formula,
        budget: &Budget,
    ) -> Self {
        let one_entity = build_entity_constraint(graph);
        let global_assumptions = graph.and(global_assumptions.iter().copied().chain([one_entity]));
        Self {
            budget: budget.clone(),
            rules: Rules::default(),
            global_assumption: global_assumptions,
            root_constraint,
            type_solvers: Vec::new(),
            global_assignment: Vec::new(),
            nodes: Vec::new(),
            nodes_by_requirements: FxHashMap::default(),
            failure_counts: FxHashMap::default(),
        }
    }

    /// Returns a free model whose first root satisfies all `goals`, or an unsat core as indices into `goals`.
    pub fn find_model(
        &mut self,
        graph: &mut TermGraph,
        goals: &[Formula],
    ) -> Result<Result<Model, Vec<usize>>, AbortReason> {
        self.global_assumption = self.rules.add_formula(graph, self.global_assumption, &self.budget)?;
        self.root_constraint = self.rules.add_formula(graph, self.root_constraint, &self.budget)?;
        let goals: Vec<_> =
            goals.iter().map(|&goal| self.rules.add_formula(graph, goal, &self.budget)).try_collect()?;

        let mut global_solver = Sat::new(&self.budget);
        let globals =
            self.rules.globals.iter().map(|(&global, _)| (global, global_solver.new_var())).collect_vec();
        let mut unsat_core = Vec::new();
        while global_solver.solve(&[])? {
            self.global_assignment = globals
                .iter()
                .map(|&(global, literal)| global.with_polarity(global_solver.get_value(literal)))
                .collect();
            let conflict = match self.build_forest(graph, &goals)? {
                Ok(model) => return Ok(Ok(model)),
                Err(conflict) => conflict,
            };
            let conflicting = self
                .global_assignment
                .iter()
                .zip(&globals)
                .filter(|(assigned, _)| conflict.contains(assigned));
            global_solver.add_clause(
                conflicting
                    .map(|(assigned, &(_, literal))| if assigned.is_negated() { literal } else { !literal }),
            );
            unsat_core.extend(goals.iter().positions(|goal| conflict.contains(goal)));
        }
        Ok(Err(unsat_core.into_iter().sorted_unstable().dedup().collect()))
    }

    /// Builds one tree for `goals`, and one for each global `exists` that is assigned true and occurs positively.
    fn build_forest(
        &mut self,
        graph: &TermGraph,
        goals: &[Formula],
    ) -> Result<Result<Model, Conflict>, AbortReason> {
        self.nodes.clear();
        self.nodes_by_requirements.clear();
        self.clear_node_caches();
        let true_globals = self
            .global_assignment
            .iter()
            .filter(|assigned| !assigned.is_negated() && self.rules.contains_formula(**assigned));
        let global_roots =
            true_globals.map(|&assigned| (Some(assigned), vec![self.rules.globals[&assigned]])).collect_vec();
        let mut roots = Vec::new();
        for (global_formula, root_goals) in [(None, goals.to_vec())].into_iter().chain(global_roots) {
            let requirements =
                root_goals.into_iter().chain([self.root_constraint]).map(Requirement::from).collect();
            match self.build_node(graph, requirements, 0)? {
                Ok(root) => roots.push(root),
                Err(mut conflict) => {
                    if let Some(global_formula) = global_formula {
                        conflict.retain(|formula| self.global_assignment.contains(formula));
                        conflict.push(global_formula);
                    }
                    return Ok(Err(conflict));
                }
            }
        }
        Ok(Ok(Model { nodes: std::mem::take(&mut self.nodes), roots }))
    }

    /// Returns a node that satisfies `requirements`, or a conflict among them and `global_assignment`.
    fn build_node(
        &mut self,
        graph: &TermGraph,
        mut requirements: Vec<Requirement>,
        depth: usize,
    ) -> Result<Result<NodeId, Conflict>, AbortReason> {
        requirements.retain(|requirement| requirement.formula != Formula::TRUE);
        requirements.sort_unstable();
        requirements.dedup();
        if let Some(&node) = self.nodes_by_requirements.get(&requirements) {
            self.nodes[node].is_reused = true;
            return Ok(Ok(node));
        }
        check_size("values on one path of the model", depth, MAX_MODEL_DEPTH)?;
        let node = self.nodes.len();
        self.nodes.push(Node::default());
        self.nodes_by_requirements.insert(requirements.clone(), node);

        let solver_index = self.select_solver(depth);
        loop {
            self.budget.tick()?;
            let types = &mut self.type_solvers[solver_index];
            let mut node_type = match types.select_type(
                graph,
                &self.rules,
                self.global_assumption,
                &self.global_assignment,
                &requirements,
            )? {
                Ok(node_type) => node_type,
                Err(conflict) => {
                    self.remove_failed_node(node, &requirements);
                    return Ok(Err(conflict));
                }
            };
            if self.expand_obligations(graph, node, &mut node_type, depth)? {
                self.nodes[node].labels = std::mem::take(&mut node_type.labels);
                let TypeSolver { node_cache: cache, gates, .. } = &mut self.type_solvers[solver_index];
                cache.insert_node(gates, node, node_type.leaves, node_type.obligations.is_empty());
                return Ok(Ok(node));
            }
        }
    }

    /// Attaches a bag to `node` for each obligation of `node_type`. Returns false if a bag is unsatisfiable, after
    /// adding its conflict to the solver for `depth`.
    fn expand_obligations(
        &mut self,
        graph: &TermGraph,
        node: NodeId,
        node_type: &mut ValueType,
        depth: usize,
    ) -> Result<bool, AbortReason> {
        let modal_depth = |formula| graph.get_properties(formula).binder_depth;
        if node_type.obligations.len() > 1 {
            let failures = |formula| self.failure_counts.get(&formula).copied().unwrap_or(0);
            node_type.obligations.sort_by_cached_key(|&(bag, formula)| {
                (bag, Reverse(failures(formula)), modal_depth(formula))
            });
        }
        let solver_index = self.select_solver(depth);
        let mut bags = Vec::new();
        let mut failure_count = 0;
        for same_bag in node_type.obligations.chunk_by(|a, b| a.0 == b.0) {
            let bag = &self.rules.bags[same_bag[0].0];
            let mut clauses = BagClauses::new(bag, node_type);
            let shape = Arc::clone(&bag.shape);
            for &obligation in same_bag {
                match self.expand_bag(graph, obligation, &mut clauses, depth)? {
                    Ok(children) => bags.push((Arc::clone(&shape), children)),
                    Err(conflict) => {
                        self.type_solvers[solver_index].add_conflict(&conflict);
                        *self.failure_counts.entry(obligation.1).or_default() += 1;
                        failure_count += 1;
                        // Expanding more obligations to collect lemmas is worthwhile only if their children are leaves.
                        let mut modal_formulas = node_type
                            .forbidden
                            .iter()
                            .chain(node_type.obligations.iter().map(|pair| &pair.1));
                        if failure_count == MAX_LEMMAS_PER_TYPE
                            || !conflict.contains(&obligation.1)
                            || failure_count == 1 && modal_formulas.any(|&formula| modal_depth(formula) > 1)
                        {
                            return Ok(false);
                        }
                    }
                }
            }
        }
        // One child may satisfy several obligations.
        bags.sort_by(|a, b| a.1.cmp(&b.1));
        bags.dedup_by(|a, b| a.1 == b.1 && Arc::ptr_eq(&a.0, &b.0));
        self.nodes[node].bags = bags;
        Ok(failure_count == 0)
    }

    /// Returns nodes for the new values of the bag of `obligation`, or a conflict among the parent's formulas.
    fn expand_bag(
        &mut self,
        graph: &TermGraph,
        (bag, obligation): (usize, Formula),
        bag_clauses: &mut BagClauses,
        depth: usize,
    ) -> Result<Result<Children, Conflict>, AbortReason> {
        let guards =
            graph.get_patterns(obligation.into()).first().map_or(&[][..], |pattern| &pattern.guards[1..]);
        // A conflict that does not depend on the guards refutes every copy of the bag.
        let unguarded = self.rules.bags[bag].unguarded;
        let Some(unit_requirements) = &bag_clauses.unit_requirements else {
            if let Some(empty_clause) =
                bag_clauses.clauses.iter().find(|bag_clause| bag_clause.disjuncts.is_empty())
            {
                return Ok(Err(empty_clause.reasons.iter().copied().chain([unguarded]).collect()));
            }
            let guard_clauses =
                (1..).zip(guards).map(|(position, &guard)| BagClause::unit(position, guard)).collect_vec();
            let result = self.expand_bag_with_sat(
                graph,
                &guard_clauses.iter().chain(&bag_clauses.clauses).collect_vec(),
                guards.len(),
                depth,
            )?;
            return Ok(result.map_err(|reasons| reasons.into_iter().chain([obligation]).collect()));
        };
        let mut children = Children::new();
        for ((position, shared), &guard) in (1..).zip(unit_requirements).zip(guards) {
            let candidates = if position == 1 { &mut bag_clauses.cache_candidates } else { &mut (0, None) };
            let found = match self.find_cached_node(graph, shared, candidates, guard.into(), depth + 1) {
                Some(node) => Ok(node),
                None => self.build_node(
                    graph,
                    itertools::merge(shared.iter().copied(), [guard.into()]).collect(),
                    depth + 1,
                )?,
            };
            match found {
                Ok(child) => children.push(child),
                Err(mut conflict) => {
                    let cause = if conflict.contains(&guard) { obligation } else { unguarded };
                    conflict.retain(|&formula| formula != guard);
                    return Ok(Err(bag_clauses
                        .explain_requirements(position, conflict)
                        .into_iter()
                        .chain([cause])
                        .collect()));
                }
            }
        }
        Ok(Ok(children))
    }

    /// Builds a node for each new value, or returns the position and conflict of the first that fails.
    fn build_children(
        &mut self,
        graph: &TermGraph,
        requirements: &FxHashSet<PositionedRequirement>,
        child_count: usize,
        depth: usize,
    ) -> Result<Result<Children, (Variable, Conflict)>, AbortReason> {
        let mut children = Children::new();
        for position in 1..=child_count {
            let at_position = requirements
                .iter()
                .filter(|positioned| positioned.0 == position)
                .map(|positioned| positioned.1)
                .collect();
            match self.build_node(graph, at_position, depth + 1)? {
                Ok(child) => children.push(child),
                Err(conflict) => return Ok(Err((position, conflict))),
            }
        }
        Ok(Ok(children))
    }

    /// Uses a SAT solver to select a disjunct of each clause, and blocks each selection that a new value cannot
    /// satisfy.
    fn expand_bag_with_sat(
        &mut self,
        graph: &TermGraph,
        bag_clauses: &[&BagClause],
        child_count: usize,
        depth: usize,
    ) -> Result<Result<Children, Conflict>, AbortReason> {
        let mut solver = ChoiceSolver::new(&self.budget);
        for bag_clause in bag_clauses {
            let clause =
                bag_clause.disjuncts.iter().map(|&(position, requirement)| (position, requirement.formula));
            solver.add_clause(clause.chain(bag_clause.reasons.iter().map(|&reason| (0, !reason))));
        }
        let reasons = bag_clauses
            .iter()
            .flat_map(|bag_clause| &bag_clause.reasons)
            .chain(&self.global_assignment)
            .copied()
            .unique()
            .collect_vec();
        let assumptions = reasons.iter().map(|&reason| solver.get_literal(0, reason)).collect_vec();
        while solver.sat.solve(&assumptions)? {
            let mut selected = FxHashSet::default();
            for bag_clause in bag_clauses.iter().sorted_by_key(|bag_clause| bag_clause.disjuncts.len()) {
                if !bag_clause.disjuncts.iter().any(|positioned| selected.contains(positioned)) {
                    let true_disjuncts = bag_clause
                        .disjuncts
                        .iter()
                        .filter(|&&(position, requirement)| solver.is_true(position, requirement.formula));
                    selected
                        .extend(true_disjuncts.min_by_key(|positioned| positioned.1.needs_support).copied());
                }
            }
            match self.build_children(graph, &selected, child_count, depth)? {
                Ok(children) => return Ok(Ok(children)),
                Err((position, conflict)) => {
                    let position_of = |formula| {
                        if solver.has_variable(position, formula) && solver.is_true(position, formula) {
                            position
                        } else {
                            0
                        }
                    };
                    let clause =
                        conflict.into_iter().map(|formula| (position_of(formula), !formula)).collect_vec();
                    solver.add_clause(clause);
                }
            }
        }
        let failed =
            reasons.into_iter().zip(assumptions).filter(|&(_, literal)| solver.sat.is_in_unsat_core(literal));
        Ok(Err(failed.map(|(reason, _)| reason).collect()))
    }

    /// Returns the index in `type_solvers` for values at `depth`, creating the solver if needed.
    fn select_solver(&mut self, depth: usize) -> usize {
        let is_layered = self.global_assumption == Formula::TRUE
            && self.global_assignment.is_empty()
            && !self.rules.depends_on_parent;
        let solver_index = if is_layered { depth % MAX_SOLVER_COUNT } else { 0 };
        if solver_index == self.type_solvers.len() {
            self.type_solvers.push(TypeSolver::new(&self.budget));
        }
        solver_index
    }

    /// Finds a cached node that satisfies `shared` and `extra`. `candidates` memoises the nodes that satisfy `shared`,
    /// with the cache version for which they were computed.
    fn find_cached_node(
        &mut self,
        graph: &TermGraph,
        shared: &[Requirement],
        candidates: &mut (SlotSet, Option<u64>),
        extra: Requirement,
        depth: usize,
    ) -> Option<NodeId> {
        let solver_index = self.select_solver(depth);
        let TypeSolver { node_cache: cache, gates, .. } = &mut self.type_solvers[solver_index];
        if candidates.1 != Some(cache.version()) {
            *candidates = (
                cache.filter_satisfying(graph, &self.rules, gates, cache.occupied_slots(), shared),
                Some(cache.version()),
            );
        }
        let found = cache.filter_satisfying(graph, &self.rules, gates, candidates.0, &[extra]);
        cache.first_node(found)
    }

    fn clear_node_caches(&mut self) {
        for solver in &mut self.type_solvers {
            solver.node_cache.clear();
        }
    }

    /// Removes `node` from the memo table. If a later node reused it, also discards all later nodes.
    fn remove_failed_node(&mut self, node: NodeId, requirements: &[Requirement]) {
        self.nodes_by_requirements.remove(requirements);
        if self.nodes[node].is_reused {
            self.nodes_by_requirements.retain(|_, other| *other < node);
            self.nodes.truncate(node);
            self.clear_node_caches();
        }
    }
}
