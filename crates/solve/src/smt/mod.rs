//! The only interface to Z3: Boolean expressions, exact linear expressions, and predicates over an uninterpreted
//! sort.

mod bool_expr;
mod linear_expr;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::number::{Rational, parse_decimal};
use itertools::Itertools;
use z3::ast::Bool;
use z3::{Params, SatResult, Solver};

pub use self::bool_expr::{BoolExpr, Element, Predicate};
pub use self::linear_expr::LinearExpr;

/// Z3 cannot yield its CPU permit, so it runs in slices whose resource limit (`rlimit`) starts at this and doubles.
/// A watchdog interrupts any slice but the first when the budget expires.
/// Timeouts are not used, because the timers of Z3 4.8.12 can hang when several threads use them.
const INITIAL_RESOURCE_LIMIT: u32 = 100_000;

const TICKS_PER_RESOURCE_UNIT: u64 = 2;
/// The charge for a call that ends within its first slice, whose exact use of resources is slow to query.
const TICKS_PER_CALL: u64 = 10_000;

/// A satisfying assignment.
pub struct Model(z3::Model);

impl Model {
    pub fn evaluate_bool(&self, formula: &BoolExpr) -> bool {
        self.0.eval(&formula.0, true).and_then(|value| value.as_bool()) == Some(true)
    }

    /// Returns the value of `number`, or `None` if it is irrational.
    pub fn evaluate_rational(&self, number: &LinearExpr) -> Option<Rational> {
        let (term, scale) = number.clear_denominators();
        // The bindings return only fractions that fit in 64 bits, so parse the text, such as `(- (/ 1.0 3.0))`.
        let text = self.0.eval(&term, true)?.to_string();
        let tokens =
            text.split(|c: char| c.is_whitespace() || "()-/".contains(c)).filter(|token| !token.is_empty());
        let magnitude =
            tokens.map(parse_decimal).reduce(|numerator, denominator| Some(numerator? / denominator?))??;
        Some(scale * if text.contains('-') { -magnitude } else { magnitude })
    }

    /// Returns the value of `count`, or `u64::MAX` if it does not fit.
    pub fn evaluate_count(&self, count: &LinearExpr) -> u64 {
        self.0
            .eval(&count.clear_denominators().0, true)
            .and_then(|value| value.as_int()?.as_u64())
            .unwrap_or(u64::MAX)
    }
}

pub enum Outcome {
    Satisfied(Model),
    /// Holds the unsat core, as indices into the assumptions.
    Refuted(Vec<usize>),
    /// Z3 returned `unknown`, as it may on non-linear arithmetic and quantifiers.
    Unknown,
}

/// An incremental solver. Its terms are valid only on the thread that created them.
pub struct SmtSolver {
    solver: Solver,
    /// The current `rlimit` parameter, if it has been set.
    resource_limit: Cell<Option<u32>>,
    /// If the resource limit is reached while Z3 4.8.12 internalises new assertions, it can permanently lose some
    /// of them.
    was_interrupted: Cell<bool>,
}

impl SmtSolver {
    pub fn new() -> Self {
        Self { solver: Solver::new(), resource_limit: Cell::new(None), was_interrupted: Cell::new(false) }
    }

    pub fn assert(&self, formula: &BoolExpr) {
        self.solver.assert(&formula.0);
    }

    /// Returns a fresh variable that is asserted equivalent to `formula`, for use as an assumption.
    pub fn define_literal(&self, formula: &BoolExpr) -> BoolExpr {
        let literal = BoolExpr::fresh_variable();
        self.assert(&literal.iff(formula));
        literal
    }

    /// Solves under `assumptions`, each of which must be a variable or its negation.
    pub fn check(&self, assumptions: &[BoolExpr], budget: &Budget) -> Result<Outcome, AbortReason> {
        let assumptions = assumptions.iter().map(|assumption| assumption.0.clone()).collect_vec();
        for resource_limit in std::iter::successors(Some(INITIAL_RESOURCE_LIMIT), |resource_limit| {
            resource_limit.checked_mul(2)
        }) {
            budget.check()?;
            match self.run_slice(&assumptions, resource_limit, budget)? {
                SatResult::Sat => {
                    let Some(model) = self.solver.get_model() else { break };
                    if !self.has_lost_assertions(&model) {
                        return Ok(Outcome::Satisfied(Model(model)));
                    }
                    self.restart();
                }
                SatResult::Unsat => {
                    let core = self.solver.get_unsat_core();
                    return Ok(Outcome::Refuted(
                        assumptions.iter().positions(|assumption| core.contains(assumption)).collect(),
                    ));
                }
                SatResult::Unknown
                    if self
                        .solver
                        .get_reason_unknown()
                        .is_some_and(|reason| reason.contains("incomplete")) =>
                {
                    break;
                }
                SatResult::Unknown => self.was_interrupted.set(true),
            }
        }
        Ok(Outcome::Unknown)
    }

    /// Runs Z3 up to `resource_limit`, and charges `budget` for the resources that it used.
    fn run_slice(
        &self,
        assumptions: &[Bool],
        resource_limit: u32,
        budget: &Budget,
    ) -> Result<SatResult, AbortReason> {
        self.set_resource_limit(resource_limit);
        let call_solver = || self.solver.check_assumptions(assumptions);
        let result = if resource_limit == INITIAL_RESOURCE_LIMIT {
            call_solver()
        } else {
            let handle = self.solver.get_context().handle();
            let has_interrupted = AtomicBool::new(false);
            let interrupt = || {
                has_interrupted.store(true, Ordering::Relaxed);
                handle.interrupt();
            };
            let result = budget.run_with_watchdog(interrupt, call_solver);
            if has_interrupted.into_inner() {
                // An interrupt that arrives after the result makes Z3 fail to evaluate the model.
                self.was_interrupted.set(true);
                budget.check()?;
            }
            result
        };
        let used_resources = match result {
            SatResult::Unknown => resource_limit,
            SatResult::Sat | SatResult::Unsat => resource_limit - INITIAL_RESOURCE_LIMIT,
        };
        // A result is kept even if the budget is now exhausted. The next call fails instead.
        let _ = budget.charge(TICKS_PER_CALL + u64::from(used_resources) * TICKS_PER_RESOURCE_UNIT);
        Ok(result)
    }

    /// Sets `rlimit` only if it changes, since the bindings validate parameters against a list that Z3 rebuilds
    /// each time.
    fn set_resource_limit(&self, resource_limit: u32) {
        if self.resource_limit.replace(Some(resource_limit)) != Some(resource_limit) {
            let mut parameters = Params::new();
            parameters.set_u32("rlimit", resource_limit);
            // Z3 would otherwise install its own SIGINT handler.
            parameters.set_bool("ctrl_c", false);
            self.solver.set_params(&parameters).expect("Z3 has these parameters");
        }
    }

    /// Whether `model` violates an assertion. Z3 still lists the assertions that it has lost, so they can be
    /// evaluated.
    fn has_lost_assertions(&self, model: &z3::Model) -> bool {
        let is_false =
            |formula: &Bool| model.eval(formula, true).and_then(|value| value.as_bool()) == Some(false);
        self.was_interrupted.get() && self.solver.get_assertions().iter().any(is_false)
    }

    fn restart(&self) {
        let assertions = self.solver.get_assertions();
        self.solver.reset();
        for assertion in &assertions {
            self.solver.assert(assertion);
        }
        self.resource_limit.set(None);
        self.was_interrupted.set(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn model_satisfies_all_assertions_after_resource_limit_interrupt() {
        let smt = SmtSolver::new();
        let budget = Budget::unlimited();
        let constraint =
            |lower_bound| LinearExpr::fresh_integer().greater_than(&LinearExpr::from_u64(lower_bound));
        let constraints = (0..10_000).map(constraint).collect_vec();
        let literals = constraints.iter().map(|constraint| smt.define_literal(constraint)).collect_vec();
        let Ok(Outcome::Satisfied(model)) = smt.check(&literals, &budget) else {
            panic!("expected a satisfying assignment")
        };
        assert!(constraints.iter().all(|constraint| model.evaluate_bool(constraint)));
    }
}
