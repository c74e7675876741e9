//! Checks a propositional proof with varisat.

use std::io::{self, Write};

use dhncheck_core::budget::Budget;
use itertools::Itertools;
use varisat::{ExtendFormula, Lit, ProofFormat, Solver};

use super::circuit::{Circuit, SatLiteral};
use super::error::{CheckError, require};

/// A proof sink that fails once the budget is exhausted, which is the only way to interrupt varisat. Without it, an
/// invalid learnt clause could cause an unbounded search.
pub struct DeadlineWriter<'a>(pub &'a Budget);

impl Write for DeadlineWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.check().map(|()| bytes.len()).map_err(|_| io::ErrorKind::TimedOut.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Checks that each clause in `learnt`, and finally the empty clause, is implied by `circuit` and the earlier
/// clauses.
pub fn check_unsat_proof(
    circuit: &Circuit,
    learnt: &[Vec<SatLiteral>],
    budget: &Budget,
) -> Result<(), CheckError> {
    let is_declared =
        |literal: &SatLiteral| (1..=circuit.variable_count as u32).contains(&literal.unsigned_abs());
    require(learnt.iter().flatten().all(is_declared), "a clause has an unknown variable")?;
    let to_literals = |clause: &[SatLiteral], sign: SatLiteral| {
        clause.iter().map(|&literal| Lit::from_dimacs((sign * literal) as isize)).collect_vec()
    };
    let mut solver = Solver::new();
    solver.write_proof(DeadlineWriter(budget), ProofFormat::Varisat);
    circuit.clauses.iter().for_each(|clause| solver.add_clause(&to_literals(clause, 1)));
    for clause in learnt.iter().chain([&Vec::new()]) {
        solver.assume(&to_literals(clause, -1));
        let is_implied = matches!(solver.solve(), Ok(false));
        budget.check()?;
        require(is_implied, "a clause does not follow from those before it")?;
        solver.add_clause(&to_literals(clause, 1));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use dhncheck_core::budget::AbortReason;

    fn build_pigeonhole_circuit(pigeon_count: usize, hole_count: usize) -> Circuit {
        let mut circuit = Circuit::new();
        let variables = (0..pigeon_count)
            .map(|_| (0..hole_count).map(|_| circuit.new_variable()).collect_vec())
            .collect_vec();
        circuit.clauses.extend(variables.clone());
        for [first, second] in variables.iter().array_combinations() {
            circuit.clauses.extend(first.iter().zip(second).map(|(a, b)| vec![-a, -b]));
        }
        circuit
    }

    #[test]
    fn rejects_unimplied_clauses_and_stops_at_the_deadline() {
        assert_eq!(
            check_unsat_proof(&build_pigeonhole_circuit(3, 2), &[vec![2]], &Budget::unlimited()),
            Ok(())
        );
        assert!(matches!(
            check_unsat_proof(&build_pigeonhole_circuit(2, 2), &[vec![2], vec![-2]], &Budget::unlimited()),
            Err(CheckError::Invalid(_))
        ));
        let short_budget = Budget::from_deadline(Instant::now() + Duration::from_millis(20));
        assert_eq!(
            check_unsat_proof(&build_pigeonhole_circuit(20, 19), &[], &short_budget),
            Err(AbortReason::Timeout.into())
        );
    }
}
