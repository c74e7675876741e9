//! Weakens formulas, so that a comparison within its margin of a tie may have either result.

use dhncheck_core::term::{Formula, FormulaNode, Pattern, Term, TermGraph, Vector};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::error::CheckError;
use crate::exact::Exact;

pub struct Weakener {
    pub graph: TermGraph,
    /// For each unsigned comparison with a rounding error, its number and its finite margin.
    thresholds: FxHashMap<Formula, (Vector, Exact)>,
    cache: FxHashMap<Formula, Formula>,
}

impl Weakener {
    pub fn new(graph: TermGraph, thresholds: FxHashMap<Formula, (Vector, Exact)>) -> Self {
        Self { graph, thresholds, cache: FxHashMap::default() }
    }

    /// A formula that is true wherever `formula` is true under some rounding.
    pub fn weaken_formula(&mut self, formula: Formula) -> Result<Formula, CheckError> {
        if let Some(&cached) = self.cache.get(&formula) {
            return Ok(cached);
        }
        // Every node is monotone in its parts, so they have the polarity of the node.
        let polarity = !formula.is_negated();
        let node = match self.graph.get_formula_node(formula).clone() {
            FormulaNode::True | FormulaNode::Label(_) => formula.without_negation(),
            FormulaNode::And(parts) => {
                let parts = self.weaken_parts(&parts, polarity)?;
                self.graph.and(parts)
            }
            FormulaNode::Exists(pattern) => {
                let pattern = self.weaken_pattern(&pattern, polarity)?;
                self.graph.exists(pattern)
            }
            FormulaNode::Positive(_) if let Some((count, min_count)) = self.graph.as_at_least(formula) => {
                let cases = self.graph.get_patterns(count.into()).to_vec();
                let cases: Vec<_> =
                    cases.iter().map(|case| self.weaken_pattern(case, polarity)).try_collect()?;
                let count = self.graph.count(&cases);
                self.graph.at_least(count, min_count)
            }
            FormulaNode::Positive(number) => self.weaken_comparison(formula, number)?,
        };
        self.cache.insert(formula, node.with_polarity(polarity));
        Ok(node.with_polarity(polarity))
    }

    /// The unsigned node that replaces `comparison`, whose operand is `operand`.
    fn weaken_comparison(&mut self, comparison: Formula, operand: Vector) -> Result<Formula, CheckError> {
        let is_rounded =
            |term: &Term| matches!(term, Term::Formula(inner) if self.thresholds.contains_key(inner));
        if self.graph.collect_subterms([operand.into()]).iter().any(is_rounded) {
            return Err(CheckError::Unsupported(
                "arithmetic reads the result of a comparison that float32 rounds",
            ));
        }
        let Some((number, margin)) = self.thresholds.get(&comparison.without_negation()) else {
            return Ok(comparison.without_negation());
        };
        let margin = margin.to_rational().expect("a margin is finite");
        let threshold = self.graph.constant_scalar(if comparison.is_negated() { margin } else { -margin });
        Ok(self.graph.greater_than(*number, threshold))
    }

    /// Each part as some rounding makes it true, or with `polarity` false as every rounding does.
    fn weaken_parts(&mut self, parts: &[Formula], polarity: bool) -> Result<Vec<Formula>, CheckError> {
        parts
            .iter()
            .map(|part| Ok(self.weaken_formula(part.with_polarity(polarity))?.with_polarity(polarity)))
            .collect()
    }

    fn weaken_pattern(&mut self, pattern: &Pattern, polarity: bool) -> Result<Pattern, CheckError> {
        Ok(Pattern { guards: self.weaken_parts(&pattern.guards, polarity)?, ..pattern.clone() })
    }
}
