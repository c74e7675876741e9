//! Conversion of a binder's condition to a disjunction of patterns, called its cases.

use std::ops::Range;

use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::term::{Atom, AtomPredicate, Formula, Pattern, TermGraph, Variable};

use super::condition::{BinderDomain, CompoundKind, Condition, Var};

/// How the binder combines its cases.
#[derive(Clone, Copy, PartialEq)]
pub enum SplitMode {
    /// One match suffices, so cases may overlap and may include the variables of nested binders.
    Exists,
    /// The result is the maximum over all matches, so cases may overlap.
    Max,
    /// Each tuple must be counted once, so cases must be disjoint.
    Disjoint,
}

pub struct CaseSplitter<'a> {
    graph: &'a mut TermGraph,
    mode: SplitMode,
    /// Maps each bound source variable to its pattern variable, innermost last. Any other variable maps to the root.
    bindings: Vec<(Var, Variable)>,
    step_count: usize,
    /// Whether a `count >= k` was expanded into `k > 1` pairwise distinct copies of its bound variables.
    pub has_expanded_count: bool,
}

impl<'a> CaseSplitter<'a> {
    pub fn new(graph: &'a mut TermGraph, mode: SplitMode) -> Self {
        Self { graph, mode, bindings: Vec::new(), step_count: 0, has_expanded_count: false }
    }

    /// Returns patterns that match `copies` pairwise distinct tuples of `domain`. The first tuple is variables 1, 2,
    /// ...
    pub fn split_domain(&mut self, domain: &BinderDomain, copies: usize) -> Result<Vec<Pattern>> {
        self.add_copies(Pattern::new(1, Vec::new()), domain, copies, &mut Vec::new())
    }

    fn resolve_variable(&self, source: Option<Var>) -> Variable {
        self.bindings
            .iter()
            .rfind(|(bound_variable, _)| Some(*bound_variable) == source)
            .map_or(0, |&(_, variable)| variable)
    }

    /// Applies `step` to each of `patterns`, and concatenates the results.
    fn flat_map_patterns(
        &mut self,
        patterns: Vec<Pattern>,
        mut step: impl FnMut(&mut Self, Pattern) -> Result<Vec<Pattern>>,
    ) -> Result<Vec<Pattern>> {
        let mut results = Vec::new();
        for pattern in patterns {
            results.extend(step(self, pattern)?);
            limits::check_limit(results.len(), limits::MAX_CASES, "cases under one binder")?;
        }
        Ok(results)
    }

    /// Extends `pattern` with tuples of `domain` until it has `copies` of them. Each differs from those in
    /// `previous_copies`.
    fn add_copies(
        &mut self,
        mut pattern: Pattern,
        domain: &BinderDomain,
        copies: usize,
        previous_copies: &mut Vec<Range<Variable>>,
    ) -> Result<Vec<Pattern>> {
        if previous_copies.len() == copies {
            return Ok(vec![pattern]);
        }
        self.has_expanded_count |= copies > 1;
        let new_variables = pattern.variable_count()..pattern.variable_count() + domain.bound_variables.len();
        limits::check_limit(new_variables.end, limits::MAX_PATTERN_VARIABLES, "variables in one pattern")?;
        pattern.guards.resize(new_variables.end, Formula::TRUE);
        pattern.factors.resize(new_variables.end, None);

        let outer_binding_count = self.bindings.len();
        self.bindings.extend(domain.bound_variables.iter().copied().zip(new_variables.clone()));
        let mut patterns = self.conjoin(pattern, &domain.condition)?;
        self.bindings.truncate(outer_binding_count);

        for previous in previous_copies.iter() {
            patterns = self.flat_map_patterns(patterns, |this, pattern| {
                let add_inequality =
                    |(a, b)| this.with_atom(pattern.clone(), Atom::new(AtomPredicate::NotEqual, [a, b]));
                Ok(previous.clone().zip(new_variables.clone()).filter_map(add_inequality).collect())
            })?;
        }
        previous_copies.push(new_variables);
        let patterns = self.flat_map_patterns(patterns, |this, pattern| {
            this.add_copies(pattern, domain, copies, previous_copies)
        });
        previous_copies.pop();
        patterns
    }

    fn with_atom(&self, mut pattern: Pattern, atom: Atom) -> Option<Pattern> {
        let atom = atom.rename_variables(self.graph.schema(), |variable| variable);
        let contradicted =
            pattern.atoms.contains(&Atom { predicate: atom.predicate.negated(), ..atom.clone() });
        pattern.atoms.push(atom);
        (!contradicted).then_some(pattern)
    }

    /// Returns the cases of the conjunction of `pattern` and `condition`.
    fn conjoin(&mut self, mut pattern: Pattern, condition: &Condition) -> Result<Vec<Pattern>> {
        self.step_count += 1;
        limits::check_limit(self.step_count / 50, limits::MAX_CASES, "cases under one binder")?;
        let (compound, is_positive) = match condition {
            Condition::Compound(compound, is_positive) => (compound, *is_positive),
            &Condition::Unary(variable, guard) => {
                let variable = self.resolve_variable(variable);
                self.graph.attach_to_variable(&mut pattern, variable, guard, None);
                return Ok(if pattern.guards[variable] == Formula::FALSE { vec![] } else { vec![pattern] });
            }
        };
        match &compound.kind {
            CompoundKind::Atom(predicate, arguments) => {
                let variables = arguments.iter().map(|&argument| self.resolve_variable(Some(argument)));
                let atom = Atom::new(if is_positive { *predicate } else { predicate.negated() }, variables);
                Ok(self.with_atom(pattern, atom).into_iter().collect())
            }
            CompoundKind::And(conjuncts) if is_positive => {
                conjuncts.iter().try_fold(vec![pattern], |cases, conjunct| self.conjoin_all(cases, conjunct))
            }
            CompoundKind::And(conjuncts) => {
                let mut remaining = vec![pattern];
                let mut cases = Vec::new();
                for conjunct in conjuncts {
                    cases.extend(self.conjoin_all(remaining.clone(), &!conjunct.clone())?);
                    if self.mode == SplitMode::Disjoint {
                        remaining = self.conjoin_all(remaining, conjunct)?;
                    }
                }
                Ok(cases)
            }
            CompoundKind::AtLeast(copies, domain) if is_positive && self.mode == SplitMode::Exists => {
                self.add_copies(pattern, domain, *copies, &mut Vec::new())
            }
            CompoundKind::AtLeast(_, domain) => Err(build_non_unary_binder_error(domain)),
        }
    }

    fn conjoin_all(&mut self, patterns: Vec<Pattern>, condition: &Condition) -> Result<Vec<Pattern>> {
        self.flat_map_patterns(patterns, |this, pattern| this.conjoin(pattern, condition))
    }
}

/// Builds the error for a binder with several free variables, where the unary rule allows only one.
pub fn build_non_unary_binder_error(domain: &BinderDomain) -> Error {
    Error::new(ErrorKind::UnaryRule, "this binder has more than one free variable")
        .with_span(domain.span.clone())
        .with_help(
            "only an `exists` or a `count ... >= k` may, and only unnegated inside another of these two \
         (`forall v where w { b }` reads as `not exists v { w and not b }`)",
        )
}
