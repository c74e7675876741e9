//! The wrapper around the SAT solver, batsat.

use std::cell::Cell;

use batsat::{Callbacks, ClauseKind, SolverInterface, SolverOpts, lbool};
use dhncheck_core::budget::{AbortReason, Budget, check_size};

/// A variable or its negation.
pub type Lit = batsat::Lit;

const TICKS_PER_DECISION: u64 = 4;
const TICKS_PER_CONFLICT: u64 = 500;

struct SolverCallbacks {
    budget: Budget,
    /// Latches budget expiry: the solver polls `stop` again after stopping, and would restart if it then returned
    /// false.
    is_expired: Cell<bool>,
    /// The number of decisions left in the current `solve_limited` call.
    remaining_decisions: Cell<u64>,
    /// Every learnt clause, if proof logging is enabled.
    learnt_clauses: Option<Vec<Vec<Lit>>>,
}

impl SolverCallbacks {
    fn charge_budget(&self, tick_count: u64) {
        self.is_expired.update(|is_expired| is_expired || self.budget.charge(tick_count).is_err());
    }
}

impl Callbacks for SolverCallbacks {
    fn on_new_clause(&mut self, clause: &[Lit], _: ClauseKind) {
        self.charge_budget(TICKS_PER_CONFLICT);
        if let Some(learnt_clauses) = &mut self.learnt_clauses {
            learnt_clauses.push(clause.to_vec());
        }
    }

    fn stop(&self) -> bool {
        self.charge_budget(TICKS_PER_DECISION);
        self.remaining_decisions.update(|remaining| remaining.saturating_sub(1));
        self.is_expired.get() || self.remaining_decisions.get() == 0
    }
}

/// An incremental SAT solver that aborts when its budget expires.
pub struct Sat {
    solver: batsat::Solver<SolverCallbacks>,
    budget: Budget,
    true_literal: Lit,
    clause_buffer: Vec<Lit>,
    literal_count: usize,
    /// The literals added since the budget was last charged for them.
    uncharged_literal_count: Cell<usize>,
}

/// The limit on the total number of literals in one solver's clauses, which corresponds to a few hundred megabytes.
const MAX_LITERAL_COUNT: usize = 40_000_000;

impl Sat {
    pub fn new(budget: &Budget) -> Self {
        // Geometric restarts help on counting problems, and have no measurable cost on others.
        let options = SolverOpts { luby_restart: false, restart_inc: 1.5, ..SolverOpts::default() };
        let mut solver = batsat::Solver::new(
            options,
            SolverCallbacks {
                budget: budget.clone(),
                is_expired: Cell::new(false),
                remaining_decisions: Cell::new(0),
                learnt_clauses: None,
            },
        );
        let true_literal = Lit::new(solver.new_var_default(), true);
        solver.add_clause_reuse(&mut vec![true_literal]);
        Self {
            solver,
            budget: budget.clone(),
            true_literal,
            clause_buffer: Vec::new(),
            literal_count: 0,
            uncharged_literal_count: Cell::new(0),
        }
    }

    /// A solver that logs its learnt clauses, which form the proof of a refutation.
    pub fn with_proof_logging(budget: &Budget) -> Self {
        let mut sat = Self::new(budget);
        sat.solver.cb_mut().learnt_clauses = Some(Vec::new());
        sat
    }

    pub fn learnt_clauses(&self) -> &[Vec<Lit>] {
        self.solver.cb().learnt_clauses.as_deref().unwrap_or_default()
    }

    /// The constant literal with truth value `value`.
    pub fn get_constant(&self, value: bool) -> Lit {
        if value { self.true_literal } else { !self.true_literal }
    }

    /// A new variable, which the solver first tries as false.
    pub fn new_var(&mut self) -> Lit {
        Lit::new(self.solver.new_var_default(), true)
    }

    /// A new variable that the solver assigns `preferred` whenever it branches on it.
    pub fn new_var_with_polarity(&mut self, preferred: bool) -> Lit {
        Lit::new(self.solver.new_var(lbool::new(preferred), true), true)
    }

    pub fn add_clause(&mut self, clause: impl IntoIterator<Item = Lit>) {
        self.clause_buffer.clear();
        self.clause_buffer.extend(clause);
        self.literal_count += self.clause_buffer.len() + 2;
        *self.uncharged_literal_count.get_mut() += self.clause_buffer.len();
        self.solver.add_clause_reuse(&mut self.clause_buffer);
    }

    /// Fails if the clauses exceed `MAX_LITERAL_COUNT` or the budget has expired.
    pub fn check_size_limit(&self) -> Result<(), AbortReason> {
        check_size("literals in one SAT problem", self.literal_count, MAX_LITERAL_COUNT)?;
        self.budget.charge(self.uncharged_literal_count.take() as u64 + 1)
    }

    /// Whether the clauses are satisfiable under `assumptions`.
    pub fn solve(&mut self, assumptions: &[Lit]) -> Result<bool, AbortReason> {
        loop {
            if let Some(answer) = self.solve_limited(assumptions, u64::MAX)? {
                return Ok(answer);
            }
        }
    }

    /// Like `solve`, but returns `None` after `extra_decisions` more decisions than there are variables.
    pub fn solve_limited(
        &mut self,
        assumptions: &[Lit],
        extra_decisions: u64,
    ) -> Result<Option<bool>, AbortReason> {
        self.solver
            .cb()
            .remaining_decisions
            .set(extra_decisions.saturating_add(self.solver.num_vars().into()));
        match self.solver.solve_limited(assumptions) {
            answer if answer == lbool::UNDEF => self.budget.check().map(|()| None),
            answer => Ok(Some(answer == lbool::TRUE)),
        }
    }

    /// The literal's value in the last model. A variable newer than that model is false.
    pub fn get_value(&self, literal: Lit) -> bool {
        (self.solver.get_model().get(literal.var().idx() as usize) == Some(&lbool::TRUE)) == literal.sign()
    }

    /// Whether `assumption` is in the unsat core of the last call.
    pub fn is_in_unsat_core(&self, assumption: Lit) -> bool {
        self.solver.unsat_core_contains_lit(!assumption)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn solve_aborts_at_tick_limit() {
        let mut sat = Sat::new(&Budget::unlimited().with_tick_limit(10_000));
        let pigeons = (0..15).map(|_| (0..14).map(|_| sat.new_var()).collect_vec()).collect_vec();
        for holes in &pigeons {
            sat.add_clause(holes.iter().copied());
        }
        for [first, second] in pigeons.iter().array_combinations() {
            for (&a, &b) in first.iter().zip(second) {
                sat.add_clause([!a, !b]);
            }
        }
        assert_eq!(sat.solve(&[]), Err(AbortReason::TickLimit));
    }
}
