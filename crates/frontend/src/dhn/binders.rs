//! Lowering `exists`, `forall`, `count`, `ratio` and the aggregates.

use std::rc::Rc;

use dashu_int::IBig;
use dhncheck_core::error::{Result, SourceSpan};
use dhncheck_core::term::{AggregateOp, ConstructFlags, Formula, Pattern, Vector};
use dhncheck_grammar::ast::{Binder, Binding, ExprId};
use itertools::Itertools;

use super::arithmetic::find_common_variable;
use super::cases::{CaseSplitter, SplitMode, build_non_unary_binder_error};
use super::condition::{BinderDomain, CompoundKind, Condition, Var};
use super::lower::Lowering;
use super::lowered_expr::{Factor, LoweredExpr, Summand};

impl Lowering<'_> {
    pub(super) fn lower_binder(&mut self, binding: &Binding, span: SourceSpan) -> Result<LoweredExpr> {
        self.check_data_access_allowed()?;
        let outer_local_count = self.frame.locals.len();
        let lowered = self.lower_binder_in_scope(binding, span);
        self.frame.locals.truncate(outer_local_count);
        lowered
    }

    fn lower_binder_in_scope(&mut self, binding: &Binding, span: SourceSpan) -> Result<LoweredExpr> {
        let (bound_variables, type_constraints) = self.bind_typed_variables(&binding.variables)?;
        let condition = binding.condition.map_or(Ok(Condition::TRUE), |id| self.lower_condition(id))?;
        let condition = Condition::and(self.graph, [type_constraints, condition]);
        let domain = BinderDomain { bound_variables, condition, span };
        let (variable, vector) = match binding.binder {
            Binder::Exists => {
                let witnesses =
                    self.lower_condition(binding.body).map(|body| self.restrict_domain(&domain, body))?;
                return self.build_at_least(&witnesses, IBig::ONE).map(LoweredExpr::Boolean);
            }
            Binder::Forall => {
                let counterexamples =
                    self.lower_condition(binding.body).map(|body| self.restrict_domain(&domain, !body))?;
                return Ok(LoweredExpr::Boolean(!self.build_at_least(&counterexamples, IBig::ONE)?));
            }
            Binder::Count => {
                let counted =
                    self.lower_condition(binding.body).map(|body| self.restrict_domain(&domain, body))?;
                if counted.free_variables().len() > 1 || counted.condition.has_binder() {
                    return Ok(LoweredExpr::Count(counted));
                }
                self.build_count(&counted)?
            }
            Binder::Ratio => {
                self.lower_condition(binding.body).and_then(|body| self.build_ratio(&domain, body))?
            }
            Binder::Sum => self.lower_sum_or_mean(AggregateOp::Sum, &domain, binding.body)?,
            Binder::Mean => self.lower_sum_or_mean(AggregateOp::Mean, &domain, binding.body)?,
            Binder::Max => self
                .lower_product(binding.body)
                .and_then(|body| self.build_aggregate(AggregateOp::Max, &domain, &body))?,
            Binder::Min => {
                let mut body = self.lower_product(binding.body)?;
                body[0].1 = self.graph.negate(body[0].1);
                let (variable, maximum) = self.build_aggregate(AggregateOp::Max, &domain, &body)?;
                (variable, self.graph.negate(maximum))
            }
        };
        Ok(LoweredExpr::from_vector(variable, vector))
    }

    /// The tuples of `domain` that also satisfy `restriction`.
    fn restrict_domain(&mut self, domain: &BinderDomain, restriction: Condition) -> Rc<BinderDomain> {
        let condition = Condition::and(self.graph, [domain.condition.clone(), restriction]);
        Rc::new(BinderDomain {
            bound_variables: domain.bound_variables.clone(),
            condition,
            span: domain.span.clone(),
        })
    }

    /// The condition that `domain` has at least `min_count` tuples.
    pub(super) fn build_at_least(&mut self, domain: &Rc<BinderDomain>, min_count: IBig) -> Result<Condition> {
        if min_count <= IBig::ZERO {
            return Ok(Condition::TRUE);
        }
        let free_variables = domain.free_variables();
        let copies = usize::try_from(min_count).unwrap_or(usize::MAX);
        if free_variables.len() > 1 {
            return Ok(Condition::from_compound(
                free_variables,
                CompoundKind::AtLeast(copies, Rc::clone(domain)),
            ));
        }
        let mut splitter = CaseSplitter::new(self.graph, SplitMode::Exists);
        let cases = splitter.split_domain(domain, copies)?;
        let has_expanded_count = splitter.has_expanded_count;
        let mut disjuncts = Vec::new();
        for case in cases {
            let disjunct = self.graph.exists(case);
            self.graph.set_source_span(disjunct, &domain.span);
            if has_expanded_count && disjunct.without_negation() != Formula::TRUE {
                self.graph.add_constructs(disjunct, ConstructFlags::NESTED_COUNT);
            }
            disjuncts.push(disjunct);
        }
        Ok(Condition::Unary(free_variables.first().copied(), self.graph.or(disjuncts)))
    }

    pub(super) fn build_count(&mut self, domain: &BinderDomain) -> Result<Factor> {
        self.build_aggregate(AggregateOp::Sum, domain, &[])
    }

    fn build_ratio(&mut self, domain: &BinderDomain, body: Condition) -> Result<Factor> {
        if let Condition::Unary(variable, formula) = body {
            let indicator = self.graph.indicator(formula);
            return self.build_aggregate(AggregateOp::Mean, domain, &[(variable, indicator)]);
        }
        self.build_masked_mean(domain, body, &[])
    }

    /// The mean over `domain` of `body`, taken as zero where `condition` is false. Those tuples still count in the
    /// denominator.
    fn build_masked_mean(
        &mut self,
        domain: &BinderDomain,
        condition: Condition,
        body: &[Factor],
    ) -> Result<Factor> {
        let (selected, masked) =
            (self.restrict_domain(domain, condition.clone()), self.restrict_domain(domain, !condition));
        let zero = self.graph.indicator(Formula::FALSE);
        let cases = [
            self.build_cases(AggregateOp::Mean, &selected, body)?,
            self.build_cases(AggregateOp::Mean, &masked, &[(None, zero)])?,
        ]
        .concat();
        Ok((
            find_free_variable(&selected, body)?,
            self.aggregate_cases(AggregateOp::Mean, self.get_broadcast_width(body), cases, &selected),
        ))
    }

    /// Lowers a `sum` or `mean` by linearity: one aggregate per summand of `body`.
    fn lower_sum_or_mean(
        &mut self,
        operator: AggregateOp,
        domain: &BinderDomain,
        body: ExprId,
    ) -> Result<Factor> {
        let mut aggregates = Vec::new();
        for Summand { factors, condition } in self.lower_summands(body)? {
            aggregates.push(match condition {
                None => self.build_aggregate(operator, domain, &factors)?,
                Some(condition) if operator == AggregateOp::Mean => {
                    self.build_masked_mean(domain, condition, &factors)?
                }
                Some(condition) => {
                    let selected = self.restrict_domain(domain, condition);
                    self.build_aggregate(operator, &selected, &factors)?
                }
            });
        }
        let variable = find_common_variable(&aggregates).map_err(|_| build_non_unary_binder_error(domain))?;
        let total =
            aggregates[1..].iter().fold(aggregates[0].1, |sum, aggregate| self.graph.add(sum, aggregate.1));
        Ok((variable, self.mark_aggregate(total)))
    }

    fn build_aggregate(
        &mut self,
        operator: AggregateOp,
        domain: &BinderDomain,
        body: &[Factor],
    ) -> Result<Factor> {
        let variable = find_free_variable(domain, body)?;
        let cases = self.build_cases(operator, domain, body)?;
        Ok((variable, self.aggregate_cases(operator, self.get_broadcast_width(body), cases, domain)))
    }

    fn aggregate_cases(
        &mut self,
        operator: AggregateOp,
        width: usize,
        cases: Vec<Pattern>,
        domain: &BinderDomain,
    ) -> Vector {
        let vector = self.graph.aggregate(operator, width, cases);
        self.graph.set_source_span(vector, &domain.span);
        if !domain.condition.has_negated_atom() {
            self.graph.clear_negation_flags(vector);
        }
        vector
    }

    fn build_cases(
        &mut self,
        operator: AggregateOp,
        domain: &BinderDomain,
        body: &[Factor],
    ) -> Result<Vec<Pattern>> {
        let mode = if operator == AggregateOp::Max { SplitMode::Max } else { SplitMode::Disjoint };
        let mut cases = CaseSplitter::new(self.graph, mode).split_domain(domain, 1)?;
        for case in &mut cases {
            for &(variable, factor) in body {
                let pattern_variable = domain
                    .bound_variables
                    .iter()
                    .position(|&bound| Some(bound) == variable)
                    .map_or(0, |index| index + 1);
                self.graph.attach_to_variable(case, pattern_variable, Formula::TRUE, Some(factor));
            }
        }
        Ok(cases)
    }
}

/// The free variable of the aggregate of `body` over `domain`, if any. Fails if there is more than one.
fn find_free_variable(domain: &BinderDomain, body: &[Factor]) -> Result<Option<Var>> {
    let in_body = body
        .iter()
        .filter_map(|factor| factor.0)
        .filter(|variable| !domain.bound_variables.contains(variable));
    domain
        .free_variables()
        .into_iter()
        .chain(in_body)
        .unique()
        .at_most_one()
        .map_err(|_| build_non_unary_binder_error(domain))
}
