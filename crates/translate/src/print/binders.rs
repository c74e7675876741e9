//! Prints `exists` and the aggregates.

use dhncheck_core::data::Relation;
use dhncheck_core::number::Rational;
use dhncheck_core::term::{Aggregate, AtomPredicate, Formula, Pattern, Variable};
use dhncheck_grammar::ast::{Binder, Comparison, Operator};
use dhncheck_grammar::printer::{Connective, PrintedExpr};
use itertools::Itertools;

use super::cases::align_cases;
use super::{Printer, VariableScope};

impl VariableScope {
    /// Returns the scope of the guard and the factor of `variable`, for a `pattern` that is printed in this scope.
    fn enter_pattern(self, pattern: &Pattern, variable: Variable) -> Self {
        let subject = if variable == 0 { self.subject } else { self.next_unused + variable - 1 };
        Self { subject, next_unused: self.next_unused + pattern.variable_count() - 1 }
    }
}

impl Printer<'_> {
    pub(super) fn print_fact(&mut self, relation: Relation, variables: &[usize]) -> PrintedExpr {
        let arguments = variables.iter().map(|&variable| self.print_variable(variable)).collect_vec();
        PrintedExpr::call_on_variables(&self.graph.schema()[relation].name, &arguments)
    }

    pub(super) fn print_exists(&mut self, pattern: &Pattern, scope: VariableScope) -> PrintedExpr {
        let variables = self.print_bound_variables(pattern, scope);
        PrintedExpr::bind(Binder::Exists, &variables, self.print_condition(pattern, scope))
    }

    pub(super) fn print_aggregate(&mut self, aggregate: &Aggregate, scope: VariableScope) -> PrintedExpr {
        let cases = align_cases(self.graph, aggregate)
            .expect("`make_printable` splits every aggregate whose cases cannot be aligned");
        let variables = self.print_bound_variables(&cases[0], scope);
        let condition = self.print_disjunction(&cases, scope);
        if aggregate.is_count() {
            return PrintedExpr::bind(Binder::Count, &variables, condition);
        }
        let (binder, body) = if self.graph.is_ratio(aggregate) {
            (Binder::Ratio, self.print_ratio_body(&cases, scope))
        } else {
            (aggregate.operator.into(), self.print_aggregate_body(&cases, aggregate.width, scope))
        };
        PrintedExpr::bind_where(binder, &variables, condition, body)
    }

    fn print_bound_variables(&mut self, pattern: &Pattern, scope: VariableScope) -> Vec<String> {
        (1..pattern.variable_count())
            .map(|variable| self.print_variable(scope.enter_pattern(pattern, variable).subject))
            .collect()
    }

    /// Prints the disjunction of the conditions of `patterns`.
    fn print_disjunction(&mut self, patterns: &[Pattern], scope: VariableScope) -> PrintedExpr {
        let disjuncts = patterns.iter().map(|pattern| self.print_condition(pattern, scope)).collect();
        PrintedExpr::join_wrapped(Connective::Or, disjuncts)
    }

    /// Prints the conjunction of the atoms and guards of `pattern`.
    fn print_condition(&mut self, pattern: &Pattern, scope: VariableScope) -> PrintedExpr {
        let mut parts = Vec::new();
        for atom in &pattern.atoms {
            let variables = atom
                .variables
                .iter()
                .map(|&variable| scope.enter_pattern(pattern, variable).subject)
                .collect_vec();
            parts.push(match atom.predicate.relation() {
                Some(relation) => self.print_fact(relation, &variables).negate_if(!atom.is_fact()),
                None => {
                    let comparison = if atom.predicate == AtomPredicate::Equal {
                        Comparison::Equal
                    } else {
                        Comparison::Unequal
                    };
                    let [left, right] = [variables[0], variables[1]]
                        .map(|variable| PrintedExpr::name(&self.print_variable(variable)));
                    PrintedExpr::compare(left, comparison, right)
                }
            });
        }
        for (variable, &guard) in
            pattern.guards.iter().enumerate().filter(|(_, guard)| **guard != Formula::TRUE)
        {
            parts.push(self.print_formula(guard, scope.enter_pattern(pattern, variable)));
        }
        PrintedExpr::join_wrapped(Connective::And, parts)
    }

    /// Prints the body of a ratio.
    fn print_ratio_body(&mut self, cases: &[Pattern], scope: VariableScope) -> PrintedExpr {
        let disjuncts = match cases.iter().map(|case| &case.factors).all_equal() {
            true => vec![Pattern {
                factors: cases[0].factors.clone(),
                ..Pattern::new(cases[0].variable_count(), Vec::new())
            }],
            false => cases.to_vec(),
        };
        let disjuncts = disjuncts
            .iter()
            .filter_map(|disjunct| self.graph.build_numerator_pattern(disjunct))
            .collect_vec();
        self.print_disjunction(&disjuncts, scope)
    }

    /// Prints the body of an aggregate other than a count or a ratio. If the `cases` have different factors, each
    /// product is multiplied by its case's condition.
    fn print_aggregate_body(&mut self, cases: &[Pattern], width: usize, scope: VariableScope) -> PrintedExpr {
        if cases.iter().map(|case| &case.factors).all_equal() {
            return self.print_factors(&cases[0], width, scope);
        }
        let print_summand = |case| {
            let product = self.print_factors(case, width, scope).parenthesise();
            PrintedExpr::binary(self.print_condition(case, scope), Operator::Multiply, product)
        };
        PrintedExpr::sum(cases.iter().map(print_summand).collect())
    }

    fn print_factors(&mut self, case: &Pattern, width: usize, scope: VariableScope) -> PrintedExpr {
        let print_factor = |(variable, factor): (_, &Option<_>)| {
            Some(self.print_vector((*factor)?, scope.enter_pattern(case, variable)))
        };
        let factors = case.factors.iter().enumerate().filter_map(print_factor).collect_vec();
        if factors.is_empty() {
            self.print_constant(&vec![Rational::ONE; width])
        } else {
            PrintedExpr::product(factors)
        }
    }
}
