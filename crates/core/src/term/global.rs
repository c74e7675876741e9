//! Converts closed formulas to assumptions about every value.

use itertools::Itertools;

use super::{Formula, FormulaNode, TermGraph};

impl TermGraph {
    /// Returns formulas that all hold at every value if and only if `formula` does. `forall x { f }` gives `f`.
    pub fn build_global_assumptions(&mut self, formula: Formula) -> Vec<Formula> {
        let mut assumptions = Vec::new();
        for part in self.collect_conjuncts(formula) {
            match self.get_formula_node(part).clone() {
                FormulaNode::Exists(pattern)
                    if part.is_negated() && pattern.atoms.iter().all(|atom| !atom.variables.contains(&0)) =>
                {
                    // The pattern ignores the root, so this is equivalent to: no value is variable 1 of a match.
                    let bound_variables = (1..pattern.variable_count()).collect_vec();
                    let rooted = self.exists(pattern.extract_subpattern(self.schema(), &bound_variables));
                    if let Some(span) = self.get_source_span(part.into()).cloned() {
                        self.set_source_span(rooted, &span);
                    }
                    assumptions.extend(self.build_global_assumptions(!rooted));
                }
                _ => assumptions.push(part),
            }
        }
        assumptions
    }
}
