//! Removes values and facts from a witness of a problem without arithmetic, with no replay per removal.
//!
//! Removals only delete matches, so on this database the problem is a Boolean circuit whose inputs are the values and
//! the facts. The caller replays the result, so no verdict depends on this module.

use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::data::{Database, ElementId, Fact, Facts, Relation, Tuple};
use dhncheck_core::term::{AtomPredicate, ConstructFlags, Formula, FormulaNode, Pattern, TermGraph};
use dhncheck_eval::evaluator::{find_candidates, is_atom_satisfied};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::circuit::{Circuit, Wire};
use crate::problem::Problem;

/// A circuit of this many connections takes about half a gigabyte.
const MAX_CONNECTION_COUNT: usize = 20_000_000;

/// The remaining facts, and `Ok` if pruning ran until no value or fact could be removed.
type PruneResult = (Facts, Result<(), AbortReason>);

/// Returns the smallest sub-database of `facts` found, or `None` if `problem` has arithmetic or the circuit is too
/// large.
pub(super) fn prune_facts(
    problem: &Problem,
    facts: &Facts,
    budget: &Budget,
) -> Result<Option<PruneResult>, AbortReason> {
    let graph = &problem.graph;
    let schema = problem.graph.schema();
    if problem.uses_constructs(ConstructFlags::ARITHMETIC | ConstructFlags::MEAN) {
        return Ok(None);
    }
    let database = Database::new(schema, facts);
    let mut builder = CircuitBuilder::new(graph, &database, facts, budget);
    let output = match builder.encode_problem(problem) {
        Err(AbortReason::SizeLimit { .. } | AbortReason::Unsupported(_)) => return Ok(None),
        output => output?,
    };
    let CircuitBuilder { mut circuit, value_inputs, fact_inputs, facts_by_value, .. } = builder;
    let is_removable = |index: &usize| !schema[facts.list[*index].relation].is_entity;
    let mut run_pass = || {
        let mut has_removed = false;
        circuit.clear_critical_flags();
        for (&value, fact_indices) in value_inputs.iter().zip(&facts_by_value).skip(1) {
            budget.tick()?;
            let removed = fact_indices
                .iter()
                .map(|&index| fact_inputs[index as usize])
                .filter(|&input| circuit.is_true(input));
            let removed = removed.chain([value]).collect_vec();
            has_removed |= circuit.is_true(value) && circuit.try_disable_inputs(removed, output);
        }
        for input in (0..fact_inputs.len()).rev().filter(is_removable).map(|index| fact_inputs[index]) {
            budget.tick()?;
            has_removed |= circuit.is_true(input) && circuit.try_disable_inputs([input], output);
        }
        Ok(has_removed)
    };
    let status = std::iter::repeat_with(&mut run_pass)
        .find(|has_removed| *has_removed != Ok(true))
        .transpose()
        .map(drop);
    let list = facts
        .list
        .iter()
        .zip(fact_inputs)
        .filter(|(_, input)| circuit.is_true(*input))
        .map(|(fact, _)| fact.clone());
    let remaining =
        Facts { size: facts.size, list: list.collect(), feature_table: facts.feature_table.clone() };
    Ok(Some((remaining.restrict_to(|value| circuit.is_true(value_inputs[value as usize])), status)))
}

struct CircuitBuilder<'a> {
    graph: &'a TermGraph,
    database: &'a Database,
    facts: &'a Facts,
    budget: &'a Budget,
    circuit: Circuit,
    /// The input wire of each value, and of each fact.
    value_inputs: Vec<Wire>,
    fact_inputs: Vec<Wire>,
    /// For each value, the indices of its facts in the sorted `facts.list`.
    facts_by_value: Vec<Vec<u32>>,
    cache: Vec<FxHashMap<Formula, Wire>>,
    /// The operands of the gates under construction, the innermost last.
    operand_stack: Vec<Wire>,
}

impl<'a> CircuitBuilder<'a> {
    fn new(graph: &'a TermGraph, database: &'a Database, facts: &'a Facts, budget: &'a Budget) -> Self {
        let mut circuit = Circuit::new();
        let mut facts_by_value = vec![Vec::new(); facts.size];
        for (index, fact) in (0..).zip(&facts.list) {
            for &value in &fact.values {
                let fact_indices: &mut Vec<u32> = &mut facts_by_value[value as usize];
                fact_indices.extend((fact_indices.last() != Some(&index)).then_some(index));
            }
        }
        let [value_inputs, fact_inputs] =
            [facts.size, facts.list.len()].map(|count| (0..count).map(|_| circuit.add_input()).collect());
        let cache = vec![FxHashMap::default(); facts.size];
        Self {
            graph,
            database,
            facts,
            budget,
            circuit,
            value_inputs,
            fact_inputs,
            facts_by_value,
            cache,
            operand_stack: Vec::new(),
        }
    }

    /// Encodes the goal at the root, and the scope at each remaining value.
    fn encode_problem(&mut self, problem: &Problem) -> Result<Wire, AbortReason> {
        let mut conjuncts = vec![self.encode_formula(problem.split_goal, 0)?];
        for value in self.database.values() {
            let mut required: Vec<_> = problem
                .split_global_assumptions
                .iter()
                .map(|&f| self.encode_formula(f, value))
                .try_collect()?;
            if problem.bounds.active_domain {
                let fact_indices = self.facts_by_value[value as usize]
                    .iter()
                    .map(|&index| self.fact_inputs[index as usize])
                    .collect_vec();
                required.push(self.circuit.add_threshold_gate(1, &fact_indices));
            }
            let violated = !self.encode_conjunction(required, |_, wire| Ok(wire))?;
            conjuncts.push(
                !self
                    .encode_conjunction([self.value_inputs[value as usize], violated], |_, wire| Ok(wire))?,
            );
        }
        self.encode_conjunction(conjuncts, |_, wire| Ok(wire))
    }

    /// Encodes the conjunction of `encode(item)` over `items`. Short-circuits at a constant false wire.
    fn encode_conjunction<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut encode: impl FnMut(&mut Self, T) -> Result<Wire, AbortReason>,
    ) -> Result<Wire, AbortReason> {
        let start = self.operand_stack.len();
        let mut is_satisfiable = true;
        for item in items {
            match encode(self, item)? {
                Wire::TRUE => {}
                Wire::FALSE => {
                    is_satisfiable = false;
                    break;
                }
                part => self.operand_stack.push(part),
            }
        }
        Ok(self.pop_threshold_gate(
            start,
            if is_satisfiable { self.operand_stack.len() - start } else { usize::MAX },
        ))
    }

    /// Pops the operands from index `start` on, and returns the gate that at least `threshold` of them are true.
    fn pop_threshold_gate(&mut self, start: usize, threshold: usize) -> Wire {
        let gate = self.circuit.add_threshold_gate(threshold, &self.operand_stack[start..]);
        self.operand_stack.truncate(start);
        gate
    }

    fn get_fact_input(&self, relation: Relation, values: Tuple) -> Wire {
        let fact = Fact { relation, values }.canonicalise_direction(self.graph.schema());
        let fact_indices = fact
            .values
            .iter()
            .map(|&value| &self.facts_by_value[value as usize])
            .min_by_key(|fact_indices| fact_indices.len());
        let fact_indices = fact_indices.expect("a fact has a value");
        let found = fact_indices.binary_search_by(|&index| self.facts.list[index as usize].cmp(&fact));
        found.map_or(Wire::FALSE, |position| self.fact_inputs[fact_indices[position] as usize])
    }

    fn encode_formula(&mut self, formula: Formula, element: ElementId) -> Result<Wire, AbortReason> {
        let graph = self.graph;
        let node = formula.without_negation();
        let element = match graph.get_formula_node(node) {
            FormulaNode::True => return Ok(Wire::TRUE.with_sign(node == formula)),
            &FormulaNode::Label(relation) if !self.database.has_label(relation, element) => {
                return Ok(Wire::FALSE.with_sign(node == formula));
            }
            FormulaNode::Exists(pattern) if pattern.ignores_root() => 0,
            _ => element,
        };
        if let Some(wire) = self.cache[element as usize].get(&node) {
            return Ok(wire.with_sign(node == formula));
        }
        let wire = match graph.get_formula_node(node) {
            FormulaNode::True => Wire::TRUE,
            &FormulaNode::Label(relation) => self.get_fact_input(
                relation,
                std::iter::repeat_n(element, graph.schema()[relation].arity()).collect(),
            ),
            FormulaNode::And(parts) => {
                self.encode_conjunction(parts.iter(), |this, &part| this.encode_formula(part, element))?
            }
            FormulaNode::Exists(pattern) => self.encode_count(std::slice::from_ref(pattern), 1, element)?,
            FormulaNode::Positive(_) => {
                let (count, threshold) = graph
                    .as_at_least(node)
                    .ok_or(AbortReason::Unsupported("arithmetic other than a count"))?;
                self.encode_count(
                    graph.get_patterns(count.into()),
                    threshold.try_into().unwrap_or(usize::MAX),
                    element,
                )?
            }
        };
        self.cache[element as usize].insert(node, wire);
        Ok(wire.with_sign(node == formula))
    }

    fn encode_count(
        &mut self,
        cases: &[Pattern],
        threshold: usize,
        element: ElementId,
    ) -> Result<Wire, AbortReason> {
        let start = self.operand_stack.len();
        cases.iter().try_for_each(|case| self.add_matches(case, &mut Tuple::from([element])))?;
        Ok(self.pop_threshold_gate(start, threshold))
    }

    /// Pushes an operand for each extension of `tuple` that has the facts of `pattern`.
    fn add_matches(&mut self, pattern: &Pattern, tuple: &mut Tuple) -> Result<(), AbortReason> {
        self.budget.tick()?;
        check_size(
            "connections in the circuit",
            self.circuit.connection_count() + self.operand_stack.len(),
            MAX_CONNECTION_COUNT,
        )?;
        if tuple.len() < pattern.variable_count() {
            for value in find_candidates(self.database, pattern, tuple).1 {
                tuple.push(value);
                let mut fixed = pattern
                    .iter_atoms_ending_at(tuple.len() - 1)
                    .filter(|atom| !matches!(atom.predicate, AtomPredicate::NegatedFact(_)));
                if fixed.all(|atom| is_atom_satisfied(self.database, atom, tuple)) {
                    self.add_matches(pattern, tuple)?;
                }
                tuple.pop();
            }
            return Ok(());
        }
        let variable_count = pattern.variable_count();
        let atom_count = pattern.atoms.len();
        // The conjuncts are indexed in this order: one per guard, one per atom, and one per variable.
        let matched = self.encode_conjunction(0..2 * variable_count + atom_count, |this, part| match part
            .checked_sub(variable_count)
        {
            None => this.encode_formula(pattern.guards[part], tuple[part]),
            Some(index) if let Some(atom) = pattern.atoms.get(index) => {
                let fact = |relation| {
                    this.get_fact_input(relation, atom.variables.iter().map(|&v| tuple[v]).collect())
                };
                Ok(atom
                    .predicate
                    .relation()
                    .map_or(Wire::TRUE, |relation| fact(relation).with_sign(atom.is_fact())))
            }
            // Removing a value also removes its facts, so only a variable in no fact needs its value's input.
            Some(index) => {
                let variable = index - atom_count;
                let is_in_fact = variable == 0
                    || pattern.atoms.iter().any(|a| a.is_fact() && a.variables.contains(&variable));
                Ok(if is_in_fact { Wire::TRUE } else { this.value_inputs[tuple[variable] as usize] })
            }
        })?;
        self.operand_stack.extend((matched != Wire::FALSE).then_some(matched));
        Ok(())
    }
}
