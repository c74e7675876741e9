//! Decomposition of patterns at their cut variables.
//!
//! `exists` and sums of products distribute over subpatterns that share only one variable. After splitting, each such
//! binder has a pattern with no cut variable, or ranges over all values with no atom. A tree pattern becomes nested
//! single-edge binders. A max also distributes, but a factor may be negative, so each subpattern contributes both its
//! maximum and its minimum product.

use itertools::Itertools;

use super::{
    AggregateOp, ConstructFlags, Formula, FormulaNode, Pattern, Rewriter, Term, TermGraph, Variable, Vector,
    VectorNode,
};

impl TermGraph {
    /// Returns a rewriter that splits every `exists` and every sum.
    pub fn create_split_rewriter() -> Rewriter<impl FnMut(&mut Self, Term, Term) -> Term> {
        Rewriter::new(|graph: &mut Self, _, term| graph.split_node(term))
            .with_construct_filter(ConstructFlags::LARGE_PATTERN)
    }

    /// Splits every `exists` in `formula`, and leaves its sums unchanged.
    pub fn split_all_exists(&mut self, formula: Formula) -> Formula {
        let rule = |graph: &mut Self, _, term| match term {
            Term::Formula(_) => graph.split_node(term),
            Term::Vector(_) => term,
        };
        Rewriter::new(rule)
            .with_construct_filter(ConstructFlags::LARGE_PATTERN)
            .rewrite_formula(self, formula)
    }

    /// Splits `term` if it is an `exists` or a sum, without recursing into its subterms.
    pub fn split_node(&mut self, term: Term) -> Term {
        if !self.get_patterns(term).iter().any(Pattern::has_cut_variable) {
            return term;
        }
        match term {
            Term::Formula(formula) => {
                let FormulaNode::Exists(pattern) = self.get_formula_node(formula) else { return term };
                Term::Formula(self.split_exists(Pattern::clone(pattern)).with_polarity(!formula.is_negated()))
            }
            Term::Vector(vector) => match self.get_vector_node(vector).clone() {
                VectorNode::Aggregate(sum) if sum.operator == AggregateOp::Sum => {
                    let parts = sum.cases.iter().map(|case| self.split_sum(case.clone())).collect_vec();
                    let total = parts.into_iter().reduce(|a, b| self.add(a, b)).unwrap_or(vector);
                    self.broadcast(total, sum.width).into()
                }
                _ => term,
            },
        }
    }

    /// Builds `exists` over `pattern`, split at its cut variables.
    pub fn split_exists(&mut self, pattern: Pattern) -> Formula {
        let Some(mut pattern) = self.canonicalise_pattern(pattern) else { return Formula::FALSE };
        while let Some((cut_variable, subpattern)) = self.detach_pendant(&mut pattern) {
            let matched = self.split_exists(subpattern);
            self.attach_to_variable(&mut pattern, cut_variable, matched, None);
        }
        self.exists(pattern)
    }

    /// Builds the sum over `pattern`, split at its cut variables, with the root's guard and factor moved outside the
    /// sum.
    pub fn split_sum(&mut self, mut pattern: Pattern) -> Vector {
        while let Some((cut_variable, subpattern)) = self.detach_pendant(&mut pattern) {
            let sum = self.split_sum(subpattern);
            self.attach_to_variable(&mut pattern, cut_variable, Formula::TRUE, Some(sum));
        }
        let root_indicator = self.indicator(std::mem::replace(&mut pattern.guards[0], Formula::TRUE));
        let root_factor =
            pattern.factors[0].take().map_or(root_indicator, |factor| self.multiply(root_indicator, factor));
        if pattern.variable_count() == 1 {
            return root_factor;
        }
        let width = pattern.factors.iter().flatten().map(|&factor| self.width(factor)).max().unwrap_or(1);
        let sum = self.aggregate(AggregateOp::Sum, width, vec![pattern]);
        self.multiply(root_factor, sum)
    }

    /// Returns patterns with the same overall maximum product as `pattern`, each with one pendant subpattern replaced
    /// by an aggregate.
    pub fn split_max(&mut self, mut pattern: Pattern, width: usize) -> Vec<Pattern> {
        let is_global = pattern.variable_count() == 2 && pattern.atoms.is_empty();
        let detached = if is_global {
            self.detach_variables(&mut pattern, 0, &[1])
        } else {
            self.detach_pendant(&mut pattern)
        };
        let Some((cut_variable, subpattern)) = detached else { return vec![pattern] };
        let matched = self.exists(subpattern.clone());
        let extrema = self.build_extrema(subpattern, width, pattern.has_factors());
        let attach_extremum = |extremum| {
            let mut remainder = pattern.clone();
            self.attach_to_variable(&mut remainder, cut_variable, matched, extremum);
            remainder
        };
        extrema.into_iter().map(attach_extremum).collect()
    }

    /// Builds the maximum product of `pattern` and, if `include_minimum` is true, the minimum product. Returns `[None]`
    /// if `pattern` has no factor.
    pub fn build_extrema(
        &mut self,
        pattern: Pattern,
        width: usize,
        include_minimum: bool,
    ) -> Vec<Option<Vector>> {
        let Some(variable) = pattern.factors.iter().position(Option::is_some) else { return vec![None] };
        let mut negated = pattern.clone();
        negated.factors[variable] = negated.factors[variable].map(|factor| self.negate(factor));
        let mut extrema = vec![Some(self.aggregate(AggregateOp::Max, width, vec![pattern]))];
        if include_minimum {
            let negated = self.aggregate(AggregateOp::Max, width, vec![negated]);
            extrema.push(Some(self.negate(negated)));
        }
        extrema
    }

    /// Removes a pendant subpattern from `pattern`. Returns its cut variable, and the subpattern rooted at that
    /// variable.
    fn detach_pendant(&self, pattern: &mut Pattern) -> Option<(Variable, Pattern)> {
        let (cut_variable, pendant_variables) = find_pendant_component(pattern)?;
        self.detach_variables(pattern, cut_variable, &pendant_variables)
    }

    /// Removes `pendant_variables` from `pattern`. Returns the new index of `cut_variable`, and the removed subpattern.
    fn detach_variables(
        &self,
        pattern: &mut Pattern,
        cut_variable: Variable,
        pendant_variables: &[Variable],
    ) -> Option<(Variable, Pattern)> {
        let mut subpattern =
            pattern.extract_subpattern(&self.schema, &[&[cut_variable], pendant_variables].concat());
        (subpattern.guards[0], subpattern.factors[0]) = (Formula::TRUE, None);
        let remaining_variables = (0..pattern.variable_count())
            .filter(|variable| !pendant_variables.contains(variable))
            .collect_vec();
        *pattern = pattern.extract_subpattern(&self.schema, &remaining_variables);
        Some((remaining_variables.iter().position(|&variable| variable == cut_variable)?, subpattern))
    }
}

impl Pattern {
    /// Whether it has a cut variable.
    pub fn has_cut_variable(&self) -> bool {
        find_pendant_component(self).is_some()
    }
}

/// Returns a cut variable and a pendant component: a proper subset of the bound variables that is connected to the
/// other variables only through the cut variable.
fn find_pendant_component(pattern: &Pattern) -> Option<(Variable, Vec<Variable>)> {
    if pattern.variable_count() <= 2 {
        return None;
    }
    (0..pattern.variable_count()).find_map(|cut_variable| {
        let mut components = pattern.find_components(|variable| variable != cut_variable);
        // A disconnected component counts as pendant at the root. The root is tried first, so none remains for other
        // variables.
        components
            .retain(|component| !component.contains(&0) && component.len() + 1 < pattern.variable_count());
        components.pop().map(|component| (cut_variable, component))
    })
}
