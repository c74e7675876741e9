//! Explains one verdict as an indented list of the matches that determine it.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{ElementId, Fact, NamedDatabase};
use dhncheck_core::query::Classifier;
use dhncheck_core::term::{Atom, AtomPredicate, FormulaNode, Pattern, Term, TermGraph, VectorNode};
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::evaluator::FilteredEvaluator;

/// The maximum number of matches printed per binder.
const MAX_SHOWN_MATCHES: usize = 4;
/// Counting the matches of a case stops at this number.
const MAX_COUNTED_MATCHES: usize = 100_000;
/// Longer explanations are truncated.
const MAX_LINE_COUNT: usize = 200;

/// The lines that state the verdict of `classifier` on `element` and explain it.
pub fn explain_verdict(
    graph: &TermGraph,
    data: &NamedDatabase,
    classifier: &Classifier,
    element: ElementId,
) -> Result<Vec<String>, AbortReason> {
    let budget = Budget::unlimited();
    let evaluator = FilteredEvaluator::new(graph, &data.database, &budget);
    let mut explainer =
        Explainer { graph, data, evaluator, lines: Vec::new(), explained: FxHashSet::default() };
    let verdict =
        if explainer.evaluator.evaluate_formula(classifier.accept, element)? { "accepts" } else { "rejects" };
    let score =
        classifier.score.map(|score| explainer.evaluator.evaluate_approximate(score, element)).transpose()?;
    let score = score.map(|score| format!(", score {score:.6}")).unwrap_or_default();
    explainer
        .push_line(0, &format!("{} {verdict} {}{score}", classifier.name, &data.names[element as usize]));
    explainer.explain_term(classifier.accept.into(), element, 1)?;
    if explainer.lines.len() > MAX_LINE_COUNT {
        explainer.lines.truncate(MAX_LINE_COUNT);
        explainer.lines.push("...".into());
    }
    Ok(explainer.lines)
}

struct Explainer<'a> {
    graph: &'a TermGraph,
    data: &'a NamedDatabase,
    evaluator: FilteredEvaluator<'a>,
    lines: Vec<String>,
    /// The (term, element) pairs already explained, which are not repeated.
    explained: FxHashSet<(Term, ElementId)>,
}

impl Explainer<'_> {
    fn push_line(&mut self, depth: usize, text: &str) {
        self.lines.push(format!("{}{text}", "  ".repeat(depth)));
    }

    fn explain_term(&mut self, term: Term, element: ElementId, depth: usize) -> Result<(), AbortReason> {
        if self.lines.len() > MAX_LINE_COUNT || !self.explained.insert((term, element)) {
            return Ok(());
        }
        let graph = self.graph;
        let name = &self.data.names[element as usize];
        let formula = match term {
            Term::Formula(formula) => formula,
            Term::Vector(vector) if let VectorNode::Aggregate(aggregate) = graph.get_vector_node(vector) => {
                let kind = if aggregate.is_count() { "count".into() } else { aggregate.operator.to_string() };
                return self.explain_binder(term, &kind, element, depth);
            }
            Term::Vector(vector) if let &VectorNode::Feature(feature) = graph.get_vector_node(vector) => {
                self.push_line(depth, &self.data.format_feature(feature, element, graph.schema()));
                return Ok(());
            }
            Term::Vector(_) => {
                return graph
                    .get_operands(term)
                    .into_iter()
                    .try_for_each(|operand| self.explain_term(operand, element, depth));
            }
        };
        let holds = self.evaluator.evaluate_formula(formula, element)?;
        match graph.get_formula_node(formula) {
            FormulaNode::True => {}
            &FormulaNode::Label(relation) => {
                let fact =
                    self.data.format_fact(&Fact::label(graph.schema(), relation, element), graph.schema());
                self.push_line(depth, &format!("{}{fact}", if holds { "" } else { "not " }));
            }
            FormulaNode::And(parts) => {
                for &part in self.evaluator.find_deciding_conjuncts(parts, holds, element) {
                    self.explain_term(part.into(), element, depth)?;
                }
            }
            FormulaNode::Exists(_) => self.explain_binder(term, "pattern", element, depth)?,
            FormulaNode::Positive(number) if graph.is_arithmetic_comparison(formula) => {
                let margin = self.evaluator.evaluate_approximate(*number, element)?.abs();
                self.push_line(
                    depth,
                    &format!("a comparison at {name}, whose sides are {margin:.6} apart, reads:"),
                );
                self.explain_term((*number).into(), element, depth + 1)?;
            }
            FormulaNode::Positive(count) => self.explain_term((*count).into(), element, depth)?,
        }
        Ok(())
    }

    fn explain_binder(
        &mut self,
        term: Term,
        kind: &str,
        element: ElementId,
        depth: usize,
    ) -> Result<(), AbortReason> {
        let cases = self.graph.get_patterns(term);
        let tuples_by_case: Vec<_> = cases
            .iter()
            .map(|case| self.evaluator.collect_matches(case, element, MAX_COUNTED_MATCHES))
            .try_collect()?;
        let count = tuples_by_case.iter().map(Vec::len).sum();
        let matches = match count {
            0 => "no match".into(),
            1 => "1 match".into(),
            MAX_COUNTED_MATCHES.. => format!("{MAX_COUNTED_MATCHES} matches or more"),
            _ => format!("{count} matches"),
        };
        let location =
            self.graph.get_source_span(term).map(|location| format!(" of {location}")).unwrap_or_default();
        self.push_line(
            depth,
            &format!("the {kind}{location} has {matches} at {}", &self.data.names[element as usize]),
        );
        for (case, tuple) in cases
            .iter()
            .zip(tuples_by_case)
            .flat_map(|(case, tuples)| tuples.into_iter().map(move |tuple| (case, tuple)))
            .take(MAX_SHOWN_MATCHES)
        {
            self.push_line(depth + 1, &self.format_facts(case, &tuple));
            for (variable, &value) in tuple.iter().enumerate() {
                case.iter_terms_at(variable)
                    .try_for_each(|input| self.explain_term(input, value, depth + 2))?;
            }
        }
        if count > MAX_SHOWN_MATCHES {
            self.push_line(depth + 1, "...");
        }
        if count == 0 {
            for case in cases {
                self.explain_near_misses(case, element, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Lists tuples that satisfy the atoms of `case`, each with the first guard that it violates.
    fn explain_near_misses(
        &mut self,
        case: &Pattern,
        element: ElementId,
        depth: usize,
    ) -> Result<(), AbortReason> {
        for tuple in self.evaluator.collect_matches(&case.to_shape(), element, MAX_SHOWN_MATCHES)? {
            self.push_line(depth, &format!("{} is none, because:", self.format_facts(case, &tuple)));
            let mut guards = case.guards.iter().copied().zip(tuple);
            if let Some((guard, value)) =
                guards.find(|&(guard, value)| self.evaluator.evaluate_formula(guard, value) == Ok(false))
            {
                self.explained.remove(&(guard.into(), value));
                self.explain_term(guard.into(), value, depth + 1)?;
            }
        }
        Ok(())
    }

    fn format_facts(&self, pattern: &Pattern, tuple: &[ElementId]) -> String {
        let format_atom = |atom: &Atom| {
            let fact =
                Fact::new(atom.predicate.relation()?, atom.variables.iter().map(|&variable| tuple[variable]));
            let negation_prefix =
                if let AtomPredicate::NegatedFact(_) = atom.predicate { "not " } else { "" };
            Some(format!("{negation_prefix}{}", self.data.format_fact(&fact, self.graph.schema())))
        };
        let facts = pattern.atoms.iter().filter_map(format_atom).join(", ");
        if facts.is_empty() {
            tuple[1..].iter().map(|&element| &self.data.names[element as usize]).join(", ")
        } else {
            facts
        }
    }
}
