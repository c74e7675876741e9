//! Builds a skeleton by a randomised chase.
//!
//! The chase does not backtrack. A conflict ends the attempt, and the next attempt makes new random choices.

use std::collections::VecDeque;
use std::rc::Rc;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{ElementId, Fact, Tuple};
use dhncheck_core::term::{Formula, FormulaNode, Pattern, Term, VectorNode};
use fastrand::Rng;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::fanouts::Fanouts;
use super::skeleton::Skeleton;
use crate::propagation::logic::{Cube, CubeSolver, list_neighbour_formulas, list_required_matches};
use crate::propagation::preprocess::Preprocessed;

/// Optional neighbours are added up to this many values, and required ones up to twice as many.
const MAX_VALUE_COUNT: usize = 400;
/// The number of cubes that are enumerated when one is chosen for a value.
const MAX_CUBE_CHOICES: usize = 64;

/// Runs the chase. Returns `None` on a conflict.
pub fn build_skeleton(
    problem: &mut Preprocessed,
    solver: &mut CubeSolver,
    fanouts: &mut Fanouts,
    rng: &mut Rng,
    budget: &Budget,
) -> Result<Option<Skeleton>, AbortReason> {
    let goal = problem.goal;
    let roots = [problem.goal.into()].into_iter().chain(problem.score.map(Term::from)).collect_vec();
    let horizon = problem.graph.merge_properties(roots.iter().copied()).binder_depth;
    let mut chase = Chase {
        problem,
        solver,
        rng,
        budget,
        horizon,
        skeleton: Skeleton::default(),
        pending: VecDeque::new(),
    };
    let Some(cube) = chase.choose_cube(&[goal])? else { return Ok(None) };
    chase.add_value(cube, 0);
    let is_built = chase.propagate_pending()? && chase.add_optional_matches(roots, fanouts)?;
    Ok(is_built.then_some(chase.skeleton))
}

struct Chase<'a> {
    problem: &'a mut Preprocessed,
    solver: &'a mut CubeSolver,
    rng: &'a mut Rng,
    budget: &'a Budget,
    /// The goal does not depend on values beyond this distance from the root, so existing values are reused there.
    horizon: u32,
    skeleton: Skeleton,
    /// The values whose `exists` and `forall` are to be checked.
    pending: VecDeque<ElementId>,
}

impl Chase<'_> {
    /// Returns a random cube that implies `formulas` and the assumptions.
    fn choose_cube(&mut self, formulas: &[Formula]) -> Result<Option<Rc<Cube>>, AbortReason> {
        let graph = &mut self.problem.graph;
        let mut formulas = formulas.to_vec();
        loop {
            let cubes = self.solver.list_cubes(graph, &formulas, &[], MAX_CUBE_CHOICES)?;
            let Some(cube) = self.rng.choice(cubes.iter()) else { return Ok(None) };
            let clauses = cube
                .conditions
                .iter()
                .copied()
                .filter(|&condition| matches!(graph.get_formula_node(condition), FormulaNode::And(_)));
            formulas = cube.literals.iter().copied().chain(clauses).collect();
            if formulas.len() == cube.literals.len() {
                return Ok(Some(Rc::clone(cube)));
            }
        }
    }

    fn add_value(&mut self, cube: Rc<Cube>, distance: u32) -> ElementId {
        let value = self.skeleton.cubes.len() as ElementId;
        self.skeleton.cubes.push(Rc::clone(&cube));
        self.skeleton.neighbours.push(Vec::new());
        self.skeleton.distances.push(distance);
        self.set_cube(value, cube);
        value
    }

    fn set_cube(&mut self, value: ElementId, cube: Rc<Cube>) {
        let graph = &self.problem.graph;
        for &literal in cube.literals.iter().filter(|literal| !literal.is_negated()) {
            if let FormulaNode::Label(relation) = *graph.get_formula_node(literal)
                && graph.schema()[relation].arity() > 1
            {
                self.skeleton.facts.insert(Fact::label(graph.schema(), relation, value));
            }
        }
        self.skeleton.cubes[value as usize] = cube;
        self.pending.push_back(value);
    }

    /// Adds the facts of `pattern` on `tuple`.
    fn add_facts(&mut self, pattern: &Pattern, tuple: &[ElementId]) {
        for fact in pattern.atoms.iter().filter_map(|atom| atom.instantiate_fact(tuple)) {
            for (&value, &other) in fact.values.iter().cartesian_product(&fact.values) {
                let neighbours = &mut self.skeleton.neighbours[value as usize];
                if value != other && !neighbours.contains(&other) {
                    neighbours.push(other);
                }
            }
            self.skeleton.facts.insert(fact.canonicalise_direction(self.problem.graph.schema()));
        }
    }

    fn evaluate_formula(&self, value: ElementId, formula: Formula) -> Option<bool> {
        self.skeleton.cubes[value as usize].evaluate_formula(&self.problem.graph, formula)
    }

    /// Strengthens the cube of `value` so that `formula` is true. Returns whether that is possible.
    fn require_formula(&mut self, value: ElementId, formula: Formula) -> Result<bool, AbortReason> {
        if let Some(truth) = self.evaluate_formula(value, formula) {
            return Ok(truth);
        }
        let formulas = [&self.skeleton.cubes[value as usize].literals[..], &[formula]].concat();
        Ok(self.choose_cube(&formulas)?.map(|cube| self.set_cube(value, cube)).is_some())
    }

    /// Makes the `exists` and `forall` of all pending values true. Returns false at a conflict.
    fn propagate_pending(&mut self) -> Result<bool, AbortReason> {
        while let Some(value) = self.pending.pop_front() {
            self.budget.check()?;
            let cube = Rc::clone(&self.skeleton.cubes[value as usize]);
            for (pattern, count) in list_required_matches(&self.problem.graph, &cube) {
                while (self.count_matches(&pattern, value) as u64) < count {
                    if !self.add_required_match(&pattern, value)? {
                        return Ok(false);
                    }
                }
            }
            for &literal in cube.literals.iter().filter(|literal| literal.is_negated()) {
                let FormulaNode::Exists(pattern) = self.problem.graph.get_formula_node(literal).clone()
                else {
                    continue;
                };
                for tuple in self.skeleton.list_matches(self.problem.graph.schema(), &pattern, value) {
                    if !self.falsify_guard(&pattern, &tuple)? {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    fn falsify_guard(&mut self, pattern: &Pattern, tuple: &[ElementId]) -> Result<bool, AbortReason> {
        let mut is_false = tuple
            .iter()
            .zip(&pattern.guards)
            .any(|(&value, &guard)| self.evaluate_formula(value, guard) == Some(false));
        for (&value, &guard) in tuple.iter().zip(&pattern.guards).rev() {
            is_false = is_false || self.require_formula(value, !guard)?;
        }
        Ok(is_false)
    }

    fn count_matches(&self, pattern: &Pattern, root: ElementId) -> usize {
        let tuples = self.skeleton.list_matches(self.problem.graph.schema(), pattern, root);
        tuples
            .iter()
            .filter(|tuple| self.skeleton.satisfies_guards(&self.problem.graph, pattern, tuple))
            .count()
    }

    fn add_required_match(&mut self, pattern: &Pattern, root: ElementId) -> Result<bool, AbortReason> {
        let prefers_new_values = self.skeleton.distances[root as usize] < self.horizon;
        Ok(prefers_new_values && self.add_new_match(pattern, root)?
            || self.complete_match(pattern, root)?
            || self.link_existing_value(pattern, root)?
            || !prefers_new_values && self.add_new_match(pattern, root)?)
    }

    /// Makes the guards true on a tuple that already satisfies the atoms.
    fn complete_match(&mut self, pattern: &Pattern, root: ElementId) -> Result<bool, AbortReason> {
        for tuple in self.skeleton.list_matches(self.problem.graph.schema(), pattern, root) {
            let mut is_completed = !self.skeleton.satisfies_guards(&self.problem.graph, pattern, &tuple);
            for (&value, &guard) in tuple.iter().zip(&pattern.guards) {
                is_completed = is_completed && self.require_formula(value, guard)?;
            }
            if is_completed {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Adds a match of a one-edge pattern that ends at an existing value.
    fn link_existing_value(&mut self, pattern: &Pattern, root: ElementId) -> Result<bool, AbortReason> {
        let graph = &mut self.problem.graph;
        let cube = &self.skeleton.cubes[root as usize];
        let Some(formulas) = list_neighbour_formulas(graph, cube, pattern).filter(|_| pattern.is_edge())
        else {
            return Ok(false);
        };
        let formula = graph.and(formulas[1].iter().copied());
        let reversed = pattern.extract_subpattern(graph.schema(), &[1, 0]);
        // The most recently added values have the least influence on the root.
        for value in (0..self.skeleton.cubes.len() as ElementId).rev().filter(|&value| value != root) {
            if self.evaluate_formula(value, formula) == Some(true)
                && !self.skeleton.neighbours[root as usize].contains(&value)
                && self.has_capacity(pattern, root)
                && self.has_capacity(&reversed, value)
            {
                self.add_facts(pattern, &[root, value]);
                self.pending.push_back(value);
                return Ok(self.skeleton.satisfies_guards(&self.problem.graph, pattern, &[root, value]));
            }
        }
        Ok(false)
    }

    /// Whether keys, cardinalities and the degree bound allow one more match at `root`.
    fn has_capacity(&self, pattern: &Pattern, root: ElementId) -> bool {
        let Preprocessed { graph, cardinalities, .. } = &*self.problem;
        let new_neighbour_count =
            (1..pattern.variable_count()).filter(|&variable| pattern.are_adjacent(0, variable)).count();
        let degree = self.skeleton.neighbours[root as usize].len() + new_neighbour_count;
        let shape = pattern.to_shape();
        let match_count = || self.skeleton.list_matches(graph.schema(), &shape, root).len() as u64;
        cardinalities.bounds.max_degree.is_none_or(|max_degree| degree <= max_degree)
            && cardinalities
                .get_max_match_count(graph, &shape)
                .is_none_or(|max_count| match_count() < max_count)
    }

    /// Adds a match whose variables are all new values. Returns whether that is possible.
    fn add_new_match(&mut self, pattern: &Pattern, root: ElementId) -> Result<bool, AbortReason> {
        let max_size =
            self.problem.cardinalities.bounds.max_size.unwrap_or(usize::MAX).min(2 * MAX_VALUE_COUNT);
        let is_within_size_limit = pattern.variable_count() > 1
            && self.skeleton.cubes.len() + pattern.variable_count() - 1 <= max_size;
        let cube = Rc::clone(&self.skeleton.cubes[root as usize]);
        let formulas = list_neighbour_formulas(&mut self.problem.graph, &cube, pattern);
        let Some(formulas) = formulas.filter(|_| is_within_size_limit && self.has_capacity(pattern, root))
        else {
            return Ok(false);
        };
        let cubes: Option<Vec<_>> = formulas[1..]
            .iter()
            .map(|formulas| self.choose_cube(formulas))
            .try_collect::<_, Vec<_>, _>()?
            .into_iter()
            .collect();
        let root_formula = self.problem.graph.and(formulas[0].iter().copied());
        let (Some(cubes), true) = (cubes, self.require_formula(root, root_formula)?) else {
            return Ok(false);
        };
        let distance = self.skeleton.distances[root as usize] + 1;
        let tuple: Tuple =
            [root].into_iter().chain(cubes.into_iter().map(|cube| self.add_value(cube, distance))).collect();
        self.add_facts(pattern, &tuple);
        Ok(true)
    }

    /// Adds matches, breadth first, up to the fanout of each pattern aggregated in `roots`. Returns false at a conflict.
    fn add_optional_matches(&mut self, roots: Vec<Term>, fanouts: &mut Fanouts) -> Result<bool, AbortReason> {
        let mut queue = VecDeque::from([(0, roots)]);
        let mut visited = FxHashSet::default();
        while let Some((value, terms)) = queue.pop_front() {
            for term in self.problem.graph.collect_local_subterms(terms) {
                for pattern in self.problem.graph.get_patterns(term).to_vec() {
                    if !visited.insert((value, pattern.clone())) {
                        continue;
                    }
                    let distance = self.skeleton.distances[value as usize];
                    let fanout =
                        match term.as_vector().map(|vector| self.problem.graph.get_vector_node(vector)) {
                            Some(VectorNode::Aggregate(aggregate)) => fanouts.choose_fanout(
                                distance,
                                &pattern.without_factors(),
                                aggregate.operator,
                                self.rng,
                            ),
                            _ => 0,
                        };
                    for _ in self.count_matches(&pattern, value)..fanout {
                        if self.skeleton.cubes.len() >= MAX_VALUE_COUNT
                            || !self.add_new_match(&pattern, value)?
                        {
                            break;
                        }
                    }
                    if !self.propagate_pending()? {
                        return Ok(false);
                    }
                    for tuple in self.skeleton.list_matches(self.problem.graph.schema(), &pattern, value) {
                        let dependencies = tuple
                            .iter()
                            .enumerate()
                            .map(|(variable, &value)| (value, pattern.iter_terms_at(variable).collect_vec()));
                        queue.extend(dependencies.filter(|(_, terms)| {
                            self.problem.graph.merge_properties(terms.iter().copied()).binder_depth > 0
                        }));
                    }
                }
            }
        }
        Ok(true)
    }
}
