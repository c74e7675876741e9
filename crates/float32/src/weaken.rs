//! Weakening formulas, so that a comparison within its rounding error of a tie may go either way.

use dhncheck_core::number::Rational;
use dhncheck_core::term::{Formula, FormulaNode, Pattern, Rewriter, Term, TermGraph, Vector};
use dhncheck_frontend::dhn::Markers;
use rustc_hash::FxHashMap;

use super::analysis::ErrorBounds;

/// Moves the threshold of each rounded comparison that only logic reads, in the direction that its polarity allows.
pub struct Weakener<'a> {
    markers: &'a Markers,
    errors: &'a ErrorBounds,
    cache: FxHashMap<Formula, Formula>,
}

impl<'a> Weakener<'a> {
    pub fn new(markers: &'a Markers, errors: &'a ErrorBounds) -> Self {
        Self { markers, errors, cache: FxHashMap::default() }
    }

    /// A formula that is true wherever `formula` is under some rounding, given the truth values of the comparisons that
    /// arithmetic reads. `!weaken(!f)` says that `f` is true under every rounding.
    pub fn weaken(&mut self, graph: &mut TermGraph, formula: Formula) -> Formula {
        if let Some(&cached) = self.cache.get(&formula) {
            return cached;
        }
        // Every node is monotone in its parts, so they have the polarity of the node.
        let polarity = !formula.is_negated();
        let node = match graph.get_formula_node(formula).clone() {
            FormulaNode::True | FormulaNode::Label(_) => formula.without_negation(),
            FormulaNode::And(parts) => {
                let parts = self.weaken_parts(graph, &parts, polarity);
                graph.and(parts)
            }
            FormulaNode::Exists(pattern) => {
                let pattern = self.weaken_pattern(graph, &pattern, polarity);
                graph.exists(pattern)
            }
            FormulaNode::Positive(_) if let Some((count, min_count)) = graph.as_at_least(formula) => {
                let cases = graph.get_patterns(count.into()).to_vec();
                let cases: Vec<_> =
                    cases.iter().map(|case| self.weaken_pattern(graph, case, polarity)).collect();
                let count = graph.count(&cases);
                graph.at_least(count, min_count)
            }
            FormulaNode::Positive(_)
                if let Some(error) = self.errors.get_error(formula.without_negation()) =>
            {
                let number = self.markers.comparisons[&formula.without_negation()];
                build_threshold(graph, number, if polarity { -error } else { error })
            }
            FormulaNode::Positive(_) => formula.without_negation(),
        };
        self.cache.insert(formula, node.with_polarity(polarity));
        node.with_polarity(polarity)
    }

    /// Over-approximates each of `parts` across roundings if `polarity` is true, and otherwise under-approximates it.
    fn weaken_parts(&mut self, graph: &mut TermGraph, parts: &[Formula], polarity: bool) -> Vec<Formula> {
        parts
            .iter()
            .map(|part| self.weaken(graph, part.with_polarity(polarity)).with_polarity(polarity))
            .collect()
    }

    fn weaken_pattern(&mut self, graph: &mut TermGraph, pattern: &Pattern, polarity: bool) -> Pattern {
        Pattern { guards: self.weaken_parts(graph, &pattern.guards, polarity), ..pattern.clone() }
    }
}

/// `number > threshold`, for a finite `threshold`.
pub fn build_threshold(graph: &mut TermGraph, number: Vector, threshold: f64) -> Formula {
    let threshold = graph.constant_scalar(Rational::try_from(threshold).expect("the threshold is finite"));
    graph.greater_than(number, threshold)
}

/// A rewrite that replaces each marker by its literal, which simplifies the terms for the engines.
///
/// A comparison that has a bound in `errors` gets a new label, which gives its truth where it is near a tie. The engines
/// range over all such labels, and so over all roundings.
pub fn remove_markers(
    markers: &Markers,
    errors: &ErrorBounds,
) -> Rewriter<impl FnMut(&mut TermGraph, Term, Term) -> Term> {
    let mut rebuilt_vectors = FxHashMap::default();
    Rewriter::new(move |graph: &mut TermGraph, original, rebuilt| match (original, rebuilt) {
        (Term::Vector(original), Term::Vector(rebuilt)) => {
            let result = markers.literals.get(&original).copied().unwrap_or(rebuilt);
            rebuilt_vectors.insert(original, result);
            result.into()
        }
        (Term::Formula(comparison), _)
            if let Some(error) = errors.get_error(comparison).filter(|&error| error > 0.0) =>
        {
            let number = rebuilt_vectors[&markers.comparisons[&comparison]];
            let [is_certain, is_possible] =
                [error, -error].map(|threshold| build_threshold(graph, number, threshold));
            let rounds_up = graph.declare_label();
            let by_rounding = graph.and([is_possible, rounds_up]);
            Term::Formula(graph.or([is_certain, by_rounding]))
        }
        _ => rebuilt,
    })
}
