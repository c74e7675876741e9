//! The form of a claim that a proof by bound propagation refutes: no node in scope satisfies a goal.

use dhncheck_core::budget::Budget;
use dhncheck_core::number::Rational;
use dhncheck_core::query::{Bounds, Question};
use dhncheck_core::term::{
    AggregateOp, Formula, FormulaNode, Pattern, Rewriter, Term, TermGraph, Variable, Vector, VectorNode,
};
use itertools::Itertools;

use crate::claim::Claim;
use crate::error::{CheckError, require};
use crate::float32::{Margins, WrittenClassifiers};
use crate::renumber::{RenumberedTerms, renumber_terms};
use crate::structural_hash::StructuralHashes;

/// Its patterns are split at their cut variables, and each sum has one case.
pub struct Problem {
    pub graph: TermGraph,
    pub goal: Formula,
    /// Formulas that are true of every node.
    pub assumptions: Vec<Formula>,
    pub bounds: Bounds,
    /// The hashes of the subterms of the goal and the assumptions, and of the messages of their binders.
    pub hashes: StructuralHashes,
}

impl Problem {
    /// With `float32`, the goal is true wherever some rounding refutes the claim.
    pub fn new(
        claim: Claim,
        float32: Option<(&WrittenClassifiers, &Margins)>,
        budget: &Budget,
    ) -> Result<Self, CheckError> {
        let is_universal = !matches!(claim.question, Question::Nonempty(_));
        require(is_universal, "the kind of evidence does not match the question")?;
        let (mut graph, outcomes) = match float32 {
            Some((written, margins)) => written.build_possible_outcomes(claim, margins, budget)?,
            None => {
                let outcomes = claim.list_accept_formulas().into_iter().map(|accept| [accept, !accept]);
                (claim.graph.clone(), outcomes.collect())
            }
        };
        let goal = build_goal(&mut graph, claim.question, &outcomes);
        let RenumberedTerms { mut graph, roots, assumptions } =
            renumber_terms(&graph, &[goal], claim.assumptions);
        let assumptions =
            assumptions.iter().flat_map(|&formula| graph.build_global_assumptions(formula)).collect_vec();

        let mut splitter = Rewriter::new(|graph: &mut TermGraph, _, term| split_binder(graph, term));
        let goal = splitter.rewrite_formula(&mut graph, roots[0]);
        let assumptions =
            assumptions.iter().map(|&formula| splitter.rewrite_formula(&mut graph, formula)).collect_vec();

        let subterms =
            graph.collect_subterms(assumptions.iter().chain([&goal]).map(|&formula| formula.into()));
        let mut messages = vec![graph.constant_scalar(Rational::ONE)];
        messages.extend(subterms.iter().filter_map(|&term| Some(Binder::new(&mut graph, term)?.message)));
        let hashes =
            StructuralHashes::new(&graph, subterms.into_iter().chain(messages.into_iter().map(Term::from)));
        Ok(Self { graph, goal, assumptions, bounds: claim.bounds, hashes })
    }
}

/// The formula of a counterexample. For each classifier, `outcomes` has the formulas for acceptance and rejection.
fn build_goal(graph: &mut TermGraph, question: Question, outcomes: &[[Formula; 2]]) -> Formula {
    let mut build_difference =
        |accepting: usize| graph.and([outcomes[accepting][0], outcomes[1 - accepting][1]]);
    match question {
        Question::Empty(_) | Question::Nonempty(_) => outcomes[0][0],
        Question::Subsumes(..) => build_difference(1),
        Question::Equivalent(..) => {
            let differences = [0, 1].map(build_difference);
            graph.or(differences)
        }
    }
}

fn split_binder(graph: &mut TermGraph, term: Term) -> Term {
    let term = graph.split_node(term);
    match term.as_vector().map(|vector| graph.get_vector_node(vector).clone()) {
        Some(VectorNode::Aggregate(sum)) if sum.operator == AggregateOp::Sum => {
            let parts =
                sum.cases.iter().map(|case| graph.aggregate(sum.operator, sum.width, vec![case.clone()]));
            parts
                .collect_vec()
                .into_iter()
                .reduce(|left, right| graph.add(left, right))
                .map_or(term, Term::from)
        }
        _ => term,
    }
}

/// An aggregate or an `exists`, as the aggregate of one `message` at one variable of each match.
pub struct Binder {
    pub operator: AggregateOp,
    /// The patterns, without factors, each with the variable at which the message is computed.
    pub cases: Vec<(Pattern, Variable)>,
    pub message: Vector,
}

impl Binder {
    /// Returns `None` if `term` is no binder, has factors at several variables, or has different ones in two cases.
    pub fn new(graph: &mut TermGraph, term: Term) -> Option<Self> {
        let (operator, width) = match term {
            Term::Formula(formula) if let FormulaNode::Exists(_) = graph.get_formula_node(formula) => {
                (AggregateOp::Max, 1)
            }
            Term::Vector(vector) if let VectorNode::Aggregate(aggregate) = graph.get_vector_node(vector) => {
                (aggregate.operator, aggregate.width)
            }
            _ => return None,
        };
        let (mut cases, mut messages) = (Vec::new(), Vec::new());
        for pattern in graph.get_patterns(term).to_vec() {
            let (mut unweighted, last_variable) = (pattern.without_factors(), pattern.variable_count() - 1);
            let factors = pattern
                .factors
                .iter()
                .enumerate()
                .filter_map(|(variable, &factor)| Some((variable, factor?)));
            let (variable, message) = match factors.at_most_one().ok()? {
                Some(factor) => factor,
                // A count over one variable is the sum of the indicator of its guard.
                None if (operator, width, last_variable) == (AggregateOp::Sum, 1, 1) => {
                    (1, graph.indicator(std::mem::replace(&mut unweighted.guards[1], Formula::TRUE)))
                }
                None => (last_variable, graph.constant_vector(vec![Rational::ONE; width])),
            };
            cases.push((unweighted, variable));
            messages.push(message);
        }
        Some(Self { operator, cases, message: messages.into_iter().all_equal_value().ok()? })
    }
}
