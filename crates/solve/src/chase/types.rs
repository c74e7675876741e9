//! Type selection for one value: a SAT model, reduced to the literals that justify the requirements.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::Relation;
use dhncheck_core::term::{Formula, TermGraph};
use rustc_hash::FxHashSet;

use super::gates::{GateEncoder, GateId, GateKind};
use super::node_cache::SatisfiableNodeCache;
use super::pigeonhole::violates_hall_condition;
use super::requirement::{Conflict, Requirement};
use super::rules::Rules;

/// After this many SAT decisions without a result, the pigeonhole refutation is tried.
const PIGEONHOLE_DECISION_THRESHOLD: u64 = 2_000;

/// A partial assignment for one value. All other formulas are unconstrained.
#[derive(Default)]
pub struct ValueType {
    pub labels: Vec<Relation>,
    /// Each formula that needs a bag, as (bag index, formula).
    pub obligations: Vec<(usize, Formula)>,
    /// The `exists` formulas that must have no match.
    pub forbidden: Vec<Formula>,
    /// The parent premises of its bags that the model must make false.
    pub refuted_premises: FxHashSet<Formula>,
    /// The formulas that the model must make true, other than conjunctions and disjunctions.
    pub leaves: Vec<GateId>,
}

/// Selects the types of the values at one depth.
pub struct TypeSolver {
    pub gates: GateEncoder,
    pub node_cache: SatisfiableNodeCache,
    /// The binary clauses that have been asserted for every value.
    asserted: FxHashSet<[Formula; 2]>,
    /// For each bag, the gates of the negations of its `parent_premises`.
    negated_premises: Vec<Vec<GateId>>,
    /// For each gate, the `type_count` of the last type that justified it.
    last_justified_in: Vec<u64>,
    type_count: u64,
}

impl TypeSolver {
    pub fn new(budget: &Budget) -> Self {
        Self {
            gates: GateEncoder::new(budget),
            node_cache: SatisfiableNodeCache::default(),
            asserted: FxHashSet::default(),
            negated_premises: Vec::new(),
            last_justified_in: Vec::new(),
            type_count: 0,
        }
    }

    /// Adds the clause that no value satisfies all formulas of `conflict`.
    pub fn add_conflict(&mut self, conflict: &[Formula]) {
        let clause: Vec<_> = conflict.iter().map(|&formula| self.gates.get_variable(!formula)).collect();
        self.gates.sat.add_clause(clause);
    }

    /// Encodes the global constraints and the bag premises that have been added to `rules` since the last call.
    fn sync_with_rules(&mut self, graph: &TermGraph, rules: &Rules, global_assumption: Formula) {
        let gates = &mut self.gates;
        self.negated_premises.resize(rules.bags.len(), Vec::new());
        for (negated_premises, bag) in self.negated_premises.iter_mut().zip(rules.bags.values()) {
            for &premise in &bag.parent_premises[negated_premises.len()..] {
                // A true premise needs no justification, while a false one does.
                gates.prefer_polarity(premise);
                let negation = gates.intern_gate(graph, rules, !premise);
                gates.encode_gate(rules, negation);
                negated_premises.push(negation);
            }
        }
        let negated_globals = rules.globals.iter().filter(|(global, _)| rules.contains_formula(!**global));
        let negated_bodies = negated_globals.map(|(&global, &inner)| (global, !inner));
        for (global_exists, constraint) in
            [(Formula::FALSE, global_assumption)].into_iter().chain(negated_bodies)
        {
            if self.asserted.insert([global_exists, constraint]) {
                let constraint = gates.intern_gate(graph, rules, constraint);
                let clause = [gates.get_variable(global_exists), gates.encode_gate(rules, constraint)];
                gates.sat.add_clause(clause);
            }
        }
    }

    /// Returns a type that satisfies `requirements` under `global_assignment`, or an unsat core of the two.
    pub fn select_type(
        &mut self,
        graph: &TermGraph,
        rules: &Rules,
        global_assumption: Formula,
        global_assignment: &[Formula],
        requirements: &[Requirement],
    ) -> Result<Result<ValueType, Conflict>, AbortReason> {
        self.sync_with_rules(graph, rules, global_assumption);
        let gates = &mut self.gates;
        let mut worklist = Vec::with_capacity(2 * requirements.len());
        let mut assumptions: Vec<_> =
            global_assignment.iter().map(|&assigned| gates.get_variable(assigned)).collect();
        assumptions.extend(requirements.iter().map(|&Requirement { formula, needs_support }| {
            if !needs_support {
                return gates.get_variable(formula);
            }
            let gate = gates.intern_gate(graph, rules, formula);
            worklist.push(gate);
            gates.encode_gate(rules, gate)
        }));
        let is_satisfiable = match gates.sat.solve_limited(&assumptions, PIGEONHOLE_DECISION_THRESHOLD)? {
            Some(answer) => answer,
            None if violates_hall_condition(&gates.collect_clauses(&worklist)) => {
                return Ok(Err(requirements.iter().map(|requirement| requirement.formula).collect()));
            }
            None => gates.sat.solve(&assumptions)?,
        };
        if !is_satisfiable {
            let assumed = global_assignment
                .iter()
                .copied()
                .chain(requirements.iter().map(|requirement| requirement.formula));
            let failed = assumed.zip(assumptions).filter(|&(_, literal)| gates.sat.is_in_unsat_core(literal));
            return Ok(Err(failed.map(|(formula, _)| formula).collect()));
        }
        let negated_bodies = global_assignment
            .iter()
            .filter(|&&assigned| assigned.is_negated() && rules.contains_formula(assigned));
        let asserted = negated_bodies.map(|&assigned| !rules.globals[&!assigned]).chain([global_assumption]);
        worklist.extend(asserted.map(|formula| gates.intern_gate(graph, rules, formula)));
        Ok(Ok(self.justify_gates(worklist)))
    }

    /// Extracts the part of the last SAT model that makes the gates in `worklist` true.
    fn justify_gates(&mut self, mut worklist: Vec<GateId>) -> ValueType {
        self.type_count += 1;
        self.last_justified_in.resize(self.gates.gates.len(), 0);
        let gates = &self.gates;
        let mut value_type = ValueType::default();
        // Disjunctions are deferred until `worklist` is empty, when one of their parts is often already justified.
        let mut disjunctions = Vec::new();
        let mut bags_seen = Vec::new();
        loop {
            let Some(id) = worklist.pop() else {
                let Some(parts): Option<&[GateId]> = disjunctions.pop() else { return value_type };
                if parts.iter().all(|&part| self.last_justified_in[part as usize] != self.type_count) {
                    worklist.extend(parts.iter().find(|&&part| gates.is_true(part)));
                }
                continue;
            };
            if std::mem::replace(&mut self.last_justified_in[id as usize], self.type_count) == self.type_count
            {
                continue;
            }
            let gate = &gates.gates[id as usize];
            let mut bag = None;
            match gate.kind {
                GateKind::Or => {
                    disjunctions.push(&gate.parts);
                    continue;
                }
                GateKind::And | GateKind::NegatedLabel | GateKind::Opaque => {}
                GateKind::NegatedExists => value_type.forbidden.push(!gate.formula),
                GateKind::Obligation(bag_index) => bag = Some(bag_index),
                GateKind::Label(relation, bag_index) => {
                    value_type.labels.push(relation);
                    bag = bag_index;
                }
            }
            worklist.extend(&gate.parts);
            value_type.leaves.extend((gate.kind != GateKind::And).then_some(id));
            value_type.obligations.extend(bag.map(|bag| (bag, gate.formula)));
            if let Some(bag) = bag.filter(|bag| !bags_seen.contains(bag)) {
                bags_seen.push(bag);
                for &negation in
                    self.negated_premises[bag].iter().filter(|&&negation| gates.is_true(negation))
                {
                    value_type.refuted_premises.insert(!gates.gates[negation as usize].formula);
                    worklist.push(negation);
                }
            }
        }
    }
}
