//! The solver for the values at one distance from the root.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::Relation;
use dhncheck_core::limits;
use dhncheck_core::term::{Atom, AtomPredicate, Formula, FormulaNode, Pattern, TermGraph};
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::child_classes::{ChildLiteral, ChildPartition};
use super::encoder::{EncodedTerms, Encoder};
use super::subtree::{Precondition, SubtreeResult};
use crate::simplify::ValueSetBuilder;
use crate::smt::{BoolExpr, LinearExpr, Model, Outcome, SmtSolver};

/// The tick limit for minimising the number of children, which only makes the witness smaller.
const MINIMISATION_TICKS: u64 = 400_000;

/// The tick limit of the first Z3 call on a problem with products of variables.
const INITIAL_NONLINEAR_TICKS: u64 = 100_000;
/// The calls with a fixed factor get this many times the ticks of a non-linear call, whose work Z3 undercounts.
const LINEAR_TICK_FACTOR: u64 = 8;

pub struct Level {
    smt: SmtSolver,
    terms: EncodedTerms,
    has_parent: bool,
    /// For each one-edge pattern, the number of children that match it.
    edges: Vec<(Pattern, LinearExpr)>,
    /// For each unsigned guard, whether the parent satisfies it.
    parent_guards: IndexMap<Formula, BoolExpr, FxBuildHasher>,
    /// Whether each fact holds between the parent, as variable 0, and the value.
    parent_links: IndexMap<Atom, BoolExpr, FxBuildHasher>,
    /// The length of the prefix of `terms.counts` that has been related to the children or to other counts.
    constrained_pattern_count: usize,
    child_count: LinearExpr,
    child_classes: ChildPartition,
}

/// The part of one value's solution that the next level needs.
pub struct Solution {
    pub labels: Vec<Relation>,
    /// The signed formulas of this value that its children read.
    pub formulas: Vec<Formula>,
    /// The literals and the size of each non-empty class of children.
    pub child_classes: Vec<(Vec<ChildLiteral>, u64)>,
}

fn to_positive_atom(atom: &Atom) -> Atom {
    Atom { predicate: atom.predicate.relation().map_or(atom.predicate, AtomPredicate::Fact), ..atom.clone() }
}

impl Level {
    pub fn new(has_parent: bool) -> Self {
        Self {
            smt: SmtSolver::new(),
            terms: Default::default(),
            has_parent,
            edges: Default::default(),
            parent_guards: Default::default(),
            parent_links: Default::default(),
            constrained_pattern_count: 0,
            child_count: LinearExpr::fresh_integer(),
            child_classes: Default::default(),
        }
    }

    /// Encodes `formula` for this level's values. Returns the guards that its new patterns read at adjacent values.
    pub fn add_formula(
        &mut self,
        graph: &mut TermGraph,
        value_sets: &mut ValueSetBuilder,
        formula: Formula,
    ) -> Vec<Formula> {
        let mut encoder = Encoder { graph, value_sets, smt: &self.smt, terms: &mut self.terms };
        encoder.encode_formula(formula);
        let mut guards = Vec::new();
        while let Some((pattern, count)) = encoder
            .terms
            .counts
            .get_index(self.constrained_pattern_count)
            .map(|(p, n)| (p.clone(), n.clone()))
        {
            self.constrained_pattern_count += 1;
            if !pattern.is_binary_edge() {
                encoder.add_count_constraints(self.constrained_pattern_count - 1);
                continue;
            }
            // The count is the sum of the matching children, the value itself through self-loops, and the parent.
            let mut looped = pattern.clone();
            looped.atoms.push(Atom::new(AtomPredicate::Equal, [0, 1]));
            let looped = encoder.graph.exists(looped);
            let children = LinearExpr::fresh_integer();
            let one = LinearExpr::from_u64(1);
            let mut total = children.clone().add_expr(&one.mask_by(&encoder.encode_formula(looped)));
            let guard = pattern.guards[1];
            if self.has_parent {
                let mut link = |atom: &Atom| {
                    let seen_from_parent = to_positive_atom(
                        &atom.rename_variables(encoder.graph.schema(), |variable| 1 - variable),
                    );
                    self.parent_links
                        .entry(seen_from_parent)
                        .or_insert_with(BoolExpr::fresh_variable)
                        .with_sign(atom.is_fact())
                };
                let links = pattern
                    .atoms
                    .iter()
                    .filter(|atom| atom.predicate != AtomPredicate::NotEqual)
                    .map(&mut link)
                    .collect_vec();
                let guarded = self
                    .parent_guards
                    .entry(guard.without_negation())
                    .or_insert_with(BoolExpr::fresh_variable)
                    .with_sign(!guard.is_negated());
                total = total.add_expr(&one.mask_by(&BoolExpr::all(links.into_iter().chain([guarded]))));
            }
            self.smt.assert(&count.equal_to(&total));
            self.edges.push((pattern, children));
            guards.push(guard);
        }
        guards
    }

    pub fn has_only_edges(&self) -> bool {
        self.terms.is_exact()
    }

    /// The atoms of its one-edge patterns, without negation and in both directions.
    pub fn collect_links(&self, graph: &TermGraph) -> Vec<Atom> {
        let facts = self
            .edges
            .iter()
            .flat_map(|(pattern, _)| &pattern.atoms)
            .filter(|atom| atom.predicate != AtomPredicate::NotEqual);
        facts
            .flat_map(|atom| {
                [
                    to_positive_atom(atom),
                    to_positive_atom(&atom.rename_variables(graph.schema(), |variable| 1 - variable)),
                ]
            })
            .collect()
    }

    /// The formulas that this level reads at its parent.
    pub fn list_parent_guards(&self) -> Vec<Formula> {
        self.parent_guards.keys().copied().collect()
    }

    /// Asserts `global_assumptions` and partitions the children. Call it after the last `add_formula`.
    pub fn finalise_encoding(
        &mut self,
        graph: &TermGraph,
        global_assumptions: &[Formula],
        links: &[Atom],
        max_children: Option<usize>,
    ) {
        for &formula in global_assumptions {
            self.smt.assert(&self.terms.get_encoded(formula));
        }
        if let Some(max_count) = max_children {
            self.smt.assert(&self.child_count.less_or_equal(&LinearExpr::from_u64(max_count as u64)));
        }
        self.child_classes =
            ChildPartition::new(graph, &self.smt, &self.child_count, self.edges.clone(), links);
    }

    fn encode_precondition(&self, preconditions: &Precondition) -> Option<BoolExpr> {
        Some(match preconditions {
            Precondition::Node(formula) => self.terms.get_encoded(*formula),
            Precondition::Parent(formula) => {
                self.parent_guards[&formula.without_negation()].with_sign(!formula.is_negated())
            }
            Precondition::Link(atom) => {
                self.parent_links.get(&to_positive_atom(atom))?.with_sign(atom.is_fact())
            }
        })
    }

    /// Solves one value under `preconditions`, with few children and every non-empty class fully decided.
    pub fn solve_value(
        &mut self,
        graph: &TermGraph,
        preconditions: &[Precondition],
        parent_guards: &[Formula],
        budget: &Budget,
    ) -> Result<Result<Solution, SubtreeResult>, AbortReason> {
        let (preconditions, assumptions): (Vec<_>, Vec<_>) = preconditions
            .iter()
            .filter_map(|precondition| Some((precondition, self.encode_precondition(precondition)?)))
            .unzip();
        let model = loop {
            let model = match self.check_satisfiable(&assumptions, budget)? {
                Outcome::Satisfied(model) => model,
                Outcome::Refuted(core) => {
                    return Ok(Err(SubtreeResult::Conflict(
                        core.iter().map(|&i| preconditions[i].clone()).collect(),
                    )));
                }
                Outcome::Unknown => return Ok(Err(SubtreeResult::Unknown)),
            };
            if !self.child_classes.refine_used_classes(graph, &self.smt, &model) {
                let model = self.minimise_child_count(model, &assumptions, budget)?;
                if !self.child_classes.refine_used_classes(graph, &self.smt, &model) {
                    break model;
                }
            }
        };
        let label = |formula: Formula| match graph.get_formula_node(formula) {
            FormulaNode::Label(relation) if model.evaluate_bool(&self.terms.get_encoded(formula)) => {
                Some(*relation)
            }
            _ => None,
        };
        let child_classes = self
            .child_classes
            .classes
            .iter()
            .map(|class| (class.literals.clone(), model.evaluate_count(&class.count)));
        Ok(Ok(Solution {
            labels: self.terms.iter_formulas().filter_map(label).collect(),
            formulas: parent_guards
                .iter()
                .map(|&formula| formula.with_polarity(model.evaluate_bool(&self.terms.get_encoded(formula))))
                .collect(),
            child_classes: child_classes.filter(|&(_, count)| count > 0).collect(),
        }))
    }

    /// Z3 is weak at non-linear arithmetic, so calls with doubling tick limits alternate with calls in which one factor is
    /// fixed to 0, 1, 2, ...
    fn check_satisfiable(&self, assumptions: &[BoolExpr], budget: &Budget) -> Result<Outcome, AbortReason> {
        if self.terms.factors.is_empty() {
            return self.smt.check(assumptions, budget);
        }
        let mut assignments = (0..).cartesian_product(&self.terms.factors);
        let mut tick_limit = INITIAL_NONLINEAR_TICKS;
        loop {
            if let Ok(outcome @ (Outcome::Satisfied(_) | Outcome::Refuted(_))) =
                self.smt.check(assumptions, &budget.with_tick_limit(tick_limit))
            {
                return Ok(outcome);
            }
            tick_limit = tick_limit.saturating_mul(2);
            let round_budget = budget.with_tick_limit(tick_limit.saturating_mul(LINEAR_TICK_FACTOR));
            while round_budget.check().is_ok()
                && let Some((value, factor)) = assignments.next()
            {
                let assignment = self.smt.define_literal(&factor.equal_to(&LinearExpr::from_u64(value)));
                let outcome = self.smt.check(
                    &[assumptions, &[assignment]].concat(),
                    &budget.with_tick_limit(INITIAL_NONLINEAR_TICKS),
                );
                if let Ok(outcome @ Outcome::Satisfied(_)) = outcome {
                    return Ok(outcome);
                }
            }
            budget.check()?;
        }
    }

    /// Minimises the number of children by binary search. Stops early if the minimum exceeds the size limit of a
    /// witness.
    fn minimise_child_count(
        &self,
        mut best: Model,
        assumptions: &[BoolExpr],
        budget: &Budget,
    ) -> Result<Model, AbortReason> {
        let mut lower_bound = 0;
        let max_count = limits::MAX_WITNESS_SIZE as u64;
        let short_budget = budget.with_tick_limit(MINIMISATION_TICKS);
        while let best_count = best.evaluate_count(&self.child_count)
            && lower_bound < best_count
            && lower_bound <= max_count
        {
            let bound = if best_count > max_count { max_count } else { lower_bound.midpoint(best_count - 1) };
            let fewer =
                self.smt.define_literal(&self.child_count.less_or_equal(&LinearExpr::from_u64(bound)));
            match self.smt.check(
                &[assumptions, &[fewer]].concat(),
                if best_count > max_count { budget } else { &short_budget },
            ) {
                Ok(Outcome::Satisfied(model)) => best = model,
                Ok(Outcome::Refuted(_)) => lower_bound = bound + 1,
                Ok(Outcome::Unknown) | Err(_) => break,
            }
        }
        budget.check().map(|()| best)
    }

    /// Adds the lemma that a value that satisfies the `Parent` formulas of `conflict` has no child that satisfies the
    /// rest of it.
    pub fn add_child_conflict(&mut self, conflict: &[Precondition]) {
        let parent_formulas = conflict.iter().filter_map(|precondition| {
            if let Precondition::Parent(formula) = precondition {
                Some(self.terms.get_encoded(*formula))
            } else {
                None
            }
        });
        let condition = BoolExpr::all(parent_formulas);
        for class in &self.child_classes.classes {
            let literals = class.literals.iter().map(Precondition::from).collect_vec();
            if conflict.iter().all(|precondition| {
                matches!(precondition, Precondition::Parent(_)) || literals.contains(precondition)
            }) {
                self.smt.assert(&condition.implies(&class.count.equal_to(&LinearExpr::default())));
            }
        }
    }
}
