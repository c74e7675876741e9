//! Enumerates the cubes of formulas with SAT, under the assumptions, the declarations and the lemmas so far.

use std::rc::Rc;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::term::{Formula, FormulaNode, TermGraph};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Cube;
use crate::declarations::build_entity_constraint;
use crate::sat::{Lit, Sat};

/// A class of neighbours is divided into at most this many cubes.
const MAX_PARTITION_SIZE: usize = 8;

pub type CubeList = Rc<[Rc<Cube>]>;

pub struct CubeSolver {
    /// If present, collects the conjunctions that [`Cube::new`] refutes.
    pub contradictions: Option<Vec<Vec<Formula>>>,
    sat: Sat,
    /// The SAT variable of each encoded formula. The keys have no negation.
    variables: FxHashMap<Formula, Lit>,
    /// Formulas that are true at every node.
    assumptions: Vec<Formula>,
    entities: Vec<Formula>,
    /// The results of [`Self::list_cubes`], by its arguments.
    cube_lists: FxHashMap<([Vec<Formula>; 2], usize), CubeList>,
}

/// The state of one enumeration.
pub struct Enumeration {
    formulas: Vec<Formula>,
    /// Each cube also assigns a truth value to each of these formulas.
    decided_formulas: Vec<Formula>,
    /// The assumption literal that activates the blocking clauses of the cubes enumerated so far.
    selector: Lit,
}

impl CubeSolver {
    pub fn new(graph: &mut TermGraph, assumptions: &[Formula], budget: &Budget) -> Self {
        let entities =
            graph.schema().entities().to_vec().into_iter().map(|entity| graph.label(entity)).collect();
        let mut solver = Self {
            contradictions: None,
            sat: Sat::new(budget),
            variables: FxHashMap::default(),
            assumptions: assumptions.to_vec(),
            entities,
            cube_lists: FxHashMap::default(),
        };
        for formula in assumptions.iter().copied().chain([build_entity_constraint(graph)]) {
            let literal = solver.encode_formula(graph, formula);
            solver.sat.add_clause([literal]);
        }
        solver
    }

    pub fn start_enumeration(&mut self, formulas: &[Formula], decided_formulas: &[Formula]) -> Enumeration {
        Enumeration {
            formulas: formulas.to_vec(),
            decided_formulas: decided_formulas.to_vec(),
            selector: self.sat.new_var(),
        }
    }

    /// Returns the next cube. After `None`, the returned cubes cover every node that satisfies the formulas.
    pub fn find_next_cube(
        &mut self,
        graph: &mut TermGraph,
        enumeration: &Enumeration,
    ) -> Result<Option<Cube>, AbortReason> {
        while self.has_next_cube(graph, enumeration)? {
            let mut formulas = enumeration.formulas.clone();
            formulas.extend(self.entities.iter().filter(|&&entity| self.is_true(entity)));
            formulas.extend(
                enumeration
                    .decided_formulas
                    .iter()
                    .map(|&formula| formula.with_polarity(self.is_true(formula))),
            );
            let literals = self.find_implicant(graph, &formulas);
            let blocking_clause =
                literals.iter().map(|&literal| !self.encode_formula(graph, literal)).collect_vec();
            self.sat.add_clause(blocking_clause.into_iter().chain([!enumeration.selector]));
            if let Some(cube) = self.build_cube(graph, literals, &[])? {
                return Ok(Some(cube));
            }
        }
        Ok(None)
    }

    pub fn has_next_cube(
        &mut self,
        graph: &mut TermGraph,
        enumeration: &Enumeration,
    ) -> Result<bool, AbortReason> {
        enumeration.decided_formulas.iter().for_each(|&formula| _ = self.encode_formula(graph, formula));
        self.solve_formulas(graph, &enumeration.formulas, Some(enumeration.selector))
    }

    /// Records that the conjunction of `literals` is false at every node.
    pub fn add_lemma(&mut self, graph: &mut TermGraph, literals: &[Formula]) {
        let clause = literals.iter().map(|&literal| !self.encode_formula(graph, literal)).collect_vec();
        self.sat.add_clause(clause);
    }

    /// Returns cubes that cover every node that satisfies `formulas`. If possible, they decide `decided_formulas`.
    pub fn partition_into_cubes(
        &mut self,
        graph: &mut TermGraph,
        formulas: &[Formula],
        decided_formulas: &[Formula],
    ) -> Result<CubeList, AbortReason> {
        let cubes = self.list_cubes(graph, formulas, decided_formulas, MAX_PARTITION_SIZE + 1)?;
        if cubes.len() <= MAX_PARTITION_SIZE {
            return Ok(cubes);
        }
        Ok(self.build_cube(graph, Vec::new(), formulas)?.into_iter().map(Rc::new).collect())
    }

    /// Returns the first `max_count` cubes of `formulas`.
    pub fn list_cubes(
        &mut self,
        graph: &mut TermGraph,
        formulas: &[Formula],
        decided_formulas: &[Formula],
        max_count: usize,
    ) -> Result<CubeList, AbortReason> {
        let sort = |list: &[Formula]| list.iter().copied().sorted_unstable().dedup().collect_vec();
        let key = ([formulas, decided_formulas].map(sort), max_count);
        if let Some(cubes) = self.cube_lists.get(&key) {
            return Ok(Rc::clone(cubes));
        }
        let enumeration = self.start_enumeration(formulas, decided_formulas);
        let cubes = std::iter::from_fn(|| self.find_next_cube(graph, &enumeration).transpose());
        let cubes = cubes.take(max_count).map_ok(Rc::new).try_collect()?;
        self.sat.add_clause([!enumeration.selector]);
        Ok(Rc::clone(self.cube_lists.entry(key).or_insert(cubes)))
    }

    /// Returns the cube of `literals` and of all literals that they imply together with `formulas` and the assumptions.
    pub fn build_cube(
        &mut self,
        graph: &mut TermGraph,
        mut literals: Vec<Formula>,
        formulas: &[Formula],
    ) -> Result<Option<Cube>, AbortReason> {
        // A global `forall` also applies to this node.
        let as_global_forall = |literal: &Formula| match graph.get_formula_node(*literal) {
            FormulaNode::Exists(pattern) if literal.is_negated() => {
                pattern.as_global_exists().map(|guard| !guard)
            }
            _ => None,
        };
        let formulas =
            literals.iter().filter_map(as_global_forall).chain(formulas.iter().copied()).collect_vec();
        let other_formulas = [&formulas[..], &self.assumptions].concat();
        if !other_formulas.is_empty() {
            let mut premises = [&literals[..], &formulas].concat();
            if !self.solve_formulas(graph, &premises, None)? {
                return Ok(None);
            }
            // An implied literal is in the justification of every model.
            let entities = self.entities.iter().copied().filter(|&entity| self.is_true(entity));
            let mut candidates =
                self.find_implicant(graph, &other_formulas.iter().copied().chain(entities).collect_vec());
            while let Some(candidate) = candidates.pop() {
                premises.push(!candidate);
                if self.solve_formulas(graph, &premises, None)? {
                    candidates.retain(|&other| self.is_true(other));
                } else {
                    literals.push(candidate);
                }
                premises.pop();
            }
        }
        let cube = Cube::new(graph, literals.clone(), &other_formulas);
        if let (None, Some(contradictions)) = (&cube, &mut self.contradictions) {
            contradictions.push([literals, other_formulas].concat());
        }
        Ok(cube)
    }

    fn solve_formulas(
        &mut self,
        graph: &mut TermGraph,
        formulas: &[Formula],
        selector: Option<Lit>,
    ) -> Result<bool, AbortReason> {
        let literals =
            formulas.iter().map(|&formula| self.encode_formula(graph, formula)).chain(selector).collect_vec();
        self.sat.check_size_limit()?;
        self.sat.solve(&literals)
    }

    /// Returns the value of an encoded formula in the last model.
    fn is_true(&self, formula: Formula) -> bool {
        self.sat.get_value(self.variables[&formula.without_negation()]) != formula.is_negated()
    }

    /// Returns literals of the last model that imply `formulas`. The model must satisfy `formulas`.
    fn find_implicant(&self, graph: &TermGraph, formulas: &[Formula]) -> Vec<Formula> {
        let mut pending = formulas.to_vec();
        let mut visited = FxHashSet::default();
        let mut literals = Vec::new();
        while let Some(formula) = pending.pop() {
            match graph.get_formula_node(formula) {
                _ if !visited.insert(formula) => {}
                FormulaNode::True => {}
                FormulaNode::And(parts) if !formula.is_negated() => pending.extend(parts.iter()),
                FormulaNode::And(parts) => {
                    let true_disjuncts =
                        parts.iter().map(|&part| !part).filter(|&disjunct| self.is_true(disjunct));
                    pending.extend(true_disjuncts.min_by_key(|&disjunct| {
                        (!visited.contains(&disjunct), graph.get_properties(disjunct).height)
                    }));
                }
                _ => literals.push(formula),
            }
        }
        literals
    }

    fn encode_formula(&mut self, graph: &mut TermGraph, formula: Formula) -> Lit {
        let variable = match self.variables.get(&formula.without_negation()) {
            Some(&variable) => variable,
            None => self.define_variable(graph, formula.without_negation()),
        };
        if formula.is_negated() { !variable } else { variable }
    }

    /// Adds the Tseitin clauses of a conjunction, and the column types of an atom.
    fn define_variable(&mut self, graph: &mut TermGraph, node: Formula) -> Lit {
        let variable = if node == Formula::TRUE { self.sat.get_constant(true) } else { self.sat.new_var() };
        self.variables.insert(node, variable);
        let schema = graph.schema();
        let entities = match graph.get_formula_node(node).clone() {
            FormulaNode::And(parts) => {
                let parts = parts.iter().map(|&part| self.encode_formula(graph, part)).collect_vec();
                parts.iter().for_each(|&part| self.sat.add_clause([!variable, part]));
                self.sat.add_clause(parts.iter().map(|&part| !part).chain([variable]));
                Vec::new()
            }
            FormulaNode::Label(label) => (0..schema[label].arity())
                .flat_map(|column| schema.iter_column_types(label, column))
                .collect(),
            FormulaNode::Exists(pattern) => graph.list_column_types(&pattern, 0),
            FormulaNode::True | FormulaNode::Positive(_) => Vec::new(),
        };
        for entity in entities {
            let label = graph.label(entity);
            let has_entity = self.encode_formula(graph, label);
            self.sat.add_clause([!variable, has_entity]);
        }
        variable
    }
}
