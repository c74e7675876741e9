//! Plaisted-Greenbaum encoding of the formulas that one solver uses, with dense ids.

use dhncheck_core::budget::Budget;
use dhncheck_core::data::Relation;
use dhncheck_core::term::{Formula, FormulaNode, TermGraph};
use rustc_hash::{FxHashMap, FxHashSet};

use super::rules::Rules;
use crate::sat::{Lit, Sat};

/// A disjunction of at most this many parts is inlined into the clauses of its parent, and needs no variable.
const MAX_INLINED_DISJUNCTS: usize = 8;

/// The index of a signed formula in `GateEncoder::gates`.
pub type GateId = u32;

pub struct Gate {
    pub formula: Formula,
    pub kind: GateKind,
    /// For a disjunction, the operands in order of estimated cost. For a leaf, its consequences.
    pub parts: Box<[GateId]>,
    /// A literal that implies the formula's constraints on this value. Created on demand.
    literal: Option<Lit>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum GateKind {
    And,
    Or,
    /// A label, and the index of the bag of its self-loop if the relation has several columns.
    Label(Relation, Option<usize>),

    NegatedLabel,
    /// An `exists` that needs the bag with this index.
    Obligation(usize),
    /// An `exists` that must have no match.
    NegatedExists,
    /// A formula outside HML, treated as a free variable.
    Opaque,
}

/// A SAT solver with variables for formulas. Each formula is defined only in the polarities in which it is used.
pub struct GateEncoder {
    pub sat: Sat,
    pub gates: Vec<Gate>,
    ids: FxHashMap<Formula, GateId>,
    variables: FxHashMap<Formula, Lit>,
}

impl GateEncoder {
    pub fn new(budget: &Budget) -> Self {
        let sat = Sat::new(budget);
        let variables = [(Formula::TRUE, sat.get_constant(true))].into_iter().collect();
        Self { sat, gates: Vec::new(), ids: FxHashMap::default(), variables }
    }

    /// Returns the literal of `formula` without adding its defining clauses.
    pub fn get_variable(&mut self, formula: Formula) -> Lit {
        let variable =
            *self.variables.entry(formula.without_negation()).or_insert_with(|| self.sat.new_var());
        if formula.is_negated() { !variable } else { variable }
    }

    /// If `formula` has no variable yet, creates one whose preferred polarity makes `formula` true.
    pub fn prefer_polarity(&mut self, formula: Formula) {
        self.variables
            .entry(formula.without_negation())
            .or_insert_with(|| self.sat.new_var_with_polarity(!formula.is_negated()));
    }

    /// The id of `formula`, if it has been interned.
    pub fn find_gate(&self, formula: Formula) -> Option<GateId> {
        self.ids.get(&formula).copied()
    }

    /// Returns the id of `formula`, interning it and its parts if needed.
    pub fn intern_gate(&mut self, graph: &TermGraph, rules: &Rules, formula: Formula) -> GateId {
        if let Some(existing) = self.find_gate(formula) {
            return existing;
        }
        let id = self.gates.len() as GateId;
        let is_positive = !formula.is_negated();
        self.ids.insert(formula, id);
        self.gates.push(Gate { formula, kind: GateKind::Opaque, parts: Box::new([]), literal: None });
        let kind = match (graph.get_formula_node(formula), is_positive) {
            (FormulaNode::True | FormulaNode::And(_), true) => GateKind::And,
            (FormulaNode::True | FormulaNode::And(_), false) => GateKind::Or,
            (&FormulaNode::Label(relation), true) => GateKind::Label(relation, rules.get_bag_index(formula)),
            (FormulaNode::Label(_), false) => GateKind::NegatedLabel,
            (FormulaNode::Exists(pattern), false) if pattern.is_edge() || pattern.variable_count() > 2 => {
                GateKind::NegatedExists
            }
            _ => rules.get_bag_index(formula).map_or(GateKind::Opaque, GateKind::Obligation),
        };
        let mut parts: Vec<_> = match graph.get_formula_node(formula) {
            FormulaNode::And(parts) => parts.iter().map(|part| part.with_polarity(is_positive)).collect(),
            _ => rules.consequences.get(&formula).copied().into_iter().collect(),
        };
        if kind == GateKind::Or {
            parts.sort_by_key(|&part| estimate_cost(graph, part));
        }
        self.gates[id as usize].kind = kind;
        self.gates[id as usize].parts =
            parts.into_iter().map(|part| self.intern_gate(graph, rules, part)).collect();
        id
    }

    /// Returns the literal of `gate`. On first use, adds the clauses by which it implies the gate's parts.
    pub fn encode_gate(&mut self, rules: &Rules, gate: GateId) -> Lit {
        let &Gate { formula, kind, ref parts, literal } = &self.gates[gate as usize];
        if let Some(literal) = literal {
            return literal;
        }
        let parts = parts.clone();
        let literal = self.get_variable(formula);
        self.gates[gate as usize].literal = Some(literal);
        match kind {
            GateKind::Or => self.add_implication(rules, literal, &parts),
            _ => {
                for &part in &parts {
                    match &self.gates[part as usize] {
                        Gate { kind: GateKind::Or, parts, literal: None, .. }
                            if parts.len() <= MAX_INLINED_DISJUNCTS =>
                        {
                            self.add_implication(rules, literal, &parts.clone());
                        }
                        _ => self.add_implication(rules, literal, &[part]),
                    }
                }
            }
        }
        if let GateKind::Obligation(bag) = kind {
            let unguarded = self.get_variable(rules.bags[bag].unguarded);
            self.sat.add_clause([!literal, unguarded]);
        }
        literal
    }

    fn add_implication(&mut self, rules: &Rules, premise: Lit, disjunction: &[GateId]) {
        let clause: smallvec::SmallVec<_, MAX_INLINED_DISJUNCTS> =
            disjunction.iter().map(|&part| self.encode_gate(rules, part)).collect();
        self.sat.add_clause(clause.into_iter().chain([!premise]));
    }

    /// Returns the disjunctions among the conjuncts of `roots`, as lists of formulas.
    pub fn collect_clauses(&self, roots: &[GateId]) -> Vec<Vec<Formula>> {
        let conjuncts =
            self.flatten_gates(roots, GateKind::And).into_iter().filter(|gate| gate.kind == GateKind::Or);
        conjuncts
            .map(|disjunction| {
                self.flatten_gates(&disjunction.parts, GateKind::Or).iter().map(|part| part.formula).collect()
            })
            .collect()
    }

    /// Returns `roots`, with each gate of `kind` recursively replaced by its parts.
    fn flatten_gates(&self, roots: &[GateId], kind: GateKind) -> Vec<&Gate> {
        let mut stack = roots.to_vec();
        let mut seen = FxHashSet::default();
        let mut flattened = Vec::new();
        while let Some(id) = stack.pop() {
            match &self.gates[id as usize] {
                _ if !seen.insert(id) => {}
                gate if gate.kind == kind => stack.extend(&gate.parts),
                gate => flattened.push(gate),
            }
        }
        flattened
    }

    /// Whether the last model makes the gate's literal true.
    pub fn is_true(&self, gate: GateId) -> bool {
        self.gates[gate as usize].literal.is_some_and(|literal| self.sat.get_value(literal))
    }
}

/// A heuristic cost of satisfying `formula`. A negated `exists` is cheap, since it needs no new value.
fn estimate_cost(graph: &TermGraph, formula: Formula) -> impl Ord + use<> {
    let summary = graph.get_properties(formula);
    let is_negated_exists =
        formula.is_negated() && matches!(graph.get_formula_node(formula), FormulaNode::Exists(_));
    (summary.binder_depth, !is_negated_exists, summary.height, !formula.is_negated())
}
