//! Certificates from the `propagation` engine: it proves the checker's form of a claim, and its trace is translated.

mod classes;
mod steps;
mod terms;

use dhncheck_checker::CheckError;
use dhncheck_checker::claim::Claim;
use dhncheck_checker::float32::{Margins, WrittenClassifiers};
use dhncheck_checker::propagation::format::PropagationProof;
use dhncheck_checker::propagation::{Problem, check_proof};
use dhncheck_core::budget::Budget;
use dhncheck_solve::trace_propagation_proof;

/// Returns a proof of `claim` that the checker has accepted. With `float32`, it covers those margins.
///
/// Unless it `may_search`, the engine uses one backward pass for each range, and no branch and bound.
pub fn find_propagation_proof(
    claim: Claim,
    float32: Option<(&WrittenClassifiers, &Margins)>,
    may_search: bool,
    budget: &Budget,
) -> Result<PropagationProof, CheckError> {
    let problem = Problem::new(claim, float32, budget)?;
    let Problem { graph, goal, assumptions, bounds, hashes } = &problem;
    let trace = trace_propagation_proof(graph.clone(), *goal, assumptions, *bounds, may_search, budget)?
        .ok_or(CheckError::Unsupported("bound propagation found no proof"))?;
    let (terms, steps) = classes::translate_trace(trace, hashes)?;
    let proof = PropagationProof { float32: float32.map(|(_, margins)| margins.clone()), terms, steps };
    check_proof(&problem, &proof, budget).map_err(|error| match error {
        // The engine has rules that the checker lacks, such as the relaxations of smooth activations.
        CheckError::Invalid(reason) => {
            log::debug!("the checker did not accept the trace of the propagation engine: {reason}");
            CheckError::Unsupported("the checker's rules do not reproduce the proof by bound propagation")
        }
        error => error,
    })?;
    Ok(proof)
}
