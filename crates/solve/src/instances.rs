//! Quantifier instantiation: encodes the problem in first-order logic and asks Z3 for a refutation.
//!
//! Z3 Skolemises each `exists` (Skolem terms may be equal) and instantiates each `forall` and key on those terms. Every
//! axiom holds in every database in scope, so a refutation is a proof, even for infinite databases. Arithmetic and
//! large counts are uninterpreted predicates. Unlike the chase, it encodes keys, `!=` and negated facts.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::Relation;
use dhncheck_core::term::{AtomPredicate, Formula, FormulaNode, Pattern, TermGraph};
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::declarations::encode_declarations;
use super::engine::{Engine, EngineContext, EngineKind, ProblemClass, ProblemProfile, SolveResult};
use super::simplify::simplify_problem;
use super::smt::{BoolExpr, Element, Outcome, Predicate, SmtSolver};

/// A count threshold above this is not expanded into distinct tuples.
const MAX_EXPANDED_COUNT: usize = 6;

pub(crate) struct InstantiationEngine;

impl Engine for InstantiationEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Instances
    }

    fn is_applicable(&self, profile: &ProblemProfile) -> bool {
        profile.has_counting && !profile.problem.has_trained_weights()
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        if profile.class == ProblemClass::Counting { 4 } else { 1 }
    }

    fn can_find_witness(&self) -> bool {
        false
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        let (mut graph, goal, global_assumptions) = simplify_problem(context.problem, context.budget)?;
        let relations = context.problem.collect_relations();
        let declared = encode_declarations(&mut graph, &relations);
        let active_domain = context.problem.build_active_domain_constraint(&mut graph);
        let mut theory = Theory { graph: &graph, smt: SmtSolver::new(), defined: FxHashSet::default() };
        for &relation in &relations {
            theory.assert_relation_axioms(relation);
        }
        let root = Element::fresh_variable();
        let bound_element = Element::fresh_variable();
        for formula in global_assumptions.into_iter().chain(declared) {
            context.budget.check()?;
            let axiom =
                theory.encode_formula(formula, &bound_element).for_all(std::slice::from_ref(&bound_element));
            theory.smt.assert(&axiom);
        }
        let root_constraint =
            BoolExpr::all([theory.encode_formula(goal, &root), theory.encode_formula(active_domain, &root)]);
        theory.smt.assert(&root_constraint);
        Ok(match theory.smt.check(&[], context.budget)? {
            Outcome::Refuted(_) => SolveResult::Unsat,
            Outcome::Satisfied(_) | Outcome::Unknown => SolveResult::Unknown,
        })
    }
}

struct Theory<'a> {
    graph: &'a TermGraph,
    smt: SmtSolver,
    /// The signed formulas whose predicate has a defining axiom.
    defined: FxHashSet<Formula>,
}

fn new_elements(count: usize) -> Vec<Element> {
    std::iter::repeat_with(Element::fresh_variable).take(count).collect()
}

fn build_equalities<'a>(pairs: impl Iterator<Item = (&'a Element, &'a Element)>) -> BoolExpr {
    BoolExpr::all(pairs.map(|(a, b)| a.equal_to(b)))
}

impl Theory<'_> {
    fn encode_fact<'e>(&self, relation: Relation, row: impl IntoIterator<Item = &'e Element>) -> BoolExpr {
        Predicate::new(format!("R{}", relation.index()), self.graph.schema()[relation].arity()).apply(row)
    }

    fn assert_relation_axioms(&self, relation: Relation) {
        let declaration = &self.graph.schema()[relation];
        let row = new_elements(declaration.arity());
        let other = new_elements(declaration.arity());
        let fact = self.encode_fact(relation, &row);
        if declaration.symmetric {
            self.smt.assert(&fact.implies(&self.encode_fact(relation, row.iter().rev())).for_all(&row));
        }
        if declaration.irreflexive {
            self.smt.assert(&(!&self.encode_fact(relation, [&row[0], &row[0]])).for_all(&row[..1]));
        }
        for key in declaration.proper_keys() {
            let same_key_row = (0..row.len())
                .map(|column| if key.contains(&column) { &row[column] } else { &other[column] });
            let both = BoolExpr::all([fact.clone(), self.encode_fact(relation, same_key_row.clone())]);
            self.smt.assert(
                &both
                    .implies(&build_equalities(row.iter().zip(same_key_row)))
                    .for_all(&[&row[..], &other].concat()),
            );
        }
    }

    /// Returns a Z3 formula that implies `formula` at `element`.
    fn encode_formula(&mut self, formula: Formula, element: &Element) -> BoolExpr {
        let holds = !formula.is_negated();
        let predicate = match self.graph.get_formula_node(formula) {
            FormulaNode::True => return BoolExpr::constant(holds),
            &FormulaNode::Label(relation) => {
                return self
                    .encode_fact(relation, vec![element; self.graph.schema()[relation].arity()])
                    .with_sign(holds);
            }
            _ => Predicate::new(format!("F{}", formula.index()), 1),
        };
        if self.defined.insert(formula) {
            let bound_element = Element::fresh_variable();
            let axiom = predicate
                .apply([&bound_element])
                .with_sign(holds)
                .implies(&self.encode_definition(formula, &bound_element));
            self.smt.assert(&axiom.for_all(&[bound_element]));
        }
        predicate.apply([element]).with_sign(holds)
    }

    fn encode_definition(&mut self, formula: Formula, root: &Element) -> BoolExpr {
        let graph = self.graph;
        let holds = !formula.is_negated();
        match (graph.get_formula_node(formula), graph.as_at_least(formula)) {
            (FormulaNode::And(parts), _) => {
                let parts = parts
                    .iter()
                    .map(|part| self.encode_formula(part.with_polarity(holds), root))
                    .collect_vec();
                if holds { BoolExpr::all(parts) } else { BoolExpr::any(parts) }
            }
            (FormulaNode::Exists(pattern), _) => self.encode_min_matches(pattern, 1, root, holds),
            (_, Some((count, threshold))) => {
                match (graph.get_patterns(count.into()), usize::try_from(threshold)) {
                    ([pattern], Ok(threshold @ ..=MAX_EXPANDED_COUNT)) => {
                        self.encode_min_matches(pattern, threshold, root, holds)
                    }
                    (cases, _) if holds => BoolExpr::any(
                        cases.iter().map(|case| self.encode_min_matches(case, 1, root, true)).collect_vec(),
                    ),
                    _ => BoolExpr::constant(true),
                }
            }
            _ => BoolExpr::constant(true),
        }
    }

    /// Encodes that `pattern` has at least `min_count` distinct matches at `root`, or the negation if `holds` is false.
    fn encode_min_matches(
        &mut self,
        pattern: &Pattern,
        min_count: usize,
        root: &Element,
        holds: bool,
    ) -> BoolExpr {
        let tuples = (0..min_count).map(|_| new_elements(pattern.variable_count() - 1)).collect_vec();
        let mut parts = tuples
            .iter()
            .array_combinations()
            .map(|[a, b]| !&build_equalities(a.iter().zip(b)))
            .collect_vec();
        for tuple in &tuples {
            let values = [root].into_iter().chain(tuple).collect_vec();
            parts.extend(pattern.atoms.iter().map(|atom| {
                let row = atom.variables.iter().map(|&variable| values[variable]).collect_vec();
                let encoded_atom = atom.predicate.relation().map_or_else(
                    || row[0].equal_to(row[1]),
                    |relation| self.encode_fact(relation, row.clone()),
                );
                encoded_atom
                    .with_sign(matches!(atom.predicate, AtomPredicate::Fact(_) | AtomPredicate::Equal))
            }));
            let guards = pattern.guards.iter().zip(values);
            parts.extend(
                guards
                    .map(|(guard, value)| {
                        self.encode_formula(guard.with_polarity(holds), value).with_sign(holds)
                    })
                    .collect_vec(),
            );
        }
        BoolExpr::all(parts).exists(&tuples.concat()).with_sign(holds)
    }
}
