//! Samples databases near a witness, for training and for fitting a formula.

use dhncheck_core::budget::Budget;
use dhncheck_core::data::Facts;
use dhncheck_core::query::{Assumption, Bounds, Question};
use dhncheck_core::term::{Formula, TermGraph};
use itertools::Itertools;

use super::compressed_database::CompressedDatabase;
use super::mutator::Mutator;
use crate::problem::Problem;
use crate::witness::Witness;

/// The number of mutations tried for each pair of samples.
const MUTATIONS_PER_SAMPLE: usize = 20;

/// Returns `witness` and up to `count` databases in scope: other witnesses on a random walk from it, and non-witnesses
/// that are one mutation away from those.
pub fn sample_witness_mutations(
    graph: &TermGraph,
    assumptions: &[Assumption],
    question: Question,
    bounds: Bounds,
    witness: Facts,
    count: usize,
    seed: u64,
) -> Vec<Facts> {
    let mut graph = graph.clone();
    let assumed = assumptions.iter().map(|assumption| assumption.formula).collect_vec();
    let goal = question.build_goal(&mut graph);
    let [problem, scope] =
        [goal, Formula::TRUE].map(|goal| Problem::new(graph.clone(), goal, &assumed, bounds));
    let is_witness = |problem: &Problem, facts: &Facts| {
        matches!(Witness::replay(problem, facts.clone(), &Budget::unlimited()), Ok(Some(_)))
    };
    let mut mutator = Mutator::new(&problem, seed);
    let max_size = 2 * witness.size + 8;
    let mut samples = vec![witness.clone()];
    let mut current = witness;
    for _ in 0..count / 2 {
        let mut non_witness = None;
        for _ in 0..MUTATIONS_PER_SAMPLE {
            let mut next = CompressedDatabase { facts: current.clone(), multiplicities: Vec::new() };
            mutator.mutate_database(&mut next);
            if next.facts.size <= max_size && is_witness(&problem, &next.facts) {
                current = next.facts;
            } else if non_witness.is_none() && is_witness(&scope, &next.facts) {
                non_witness = Some(next.facts);
            }
        }
        samples.extend(non_witness.into_iter().chain([current.clone()]));
    }
    samples
}
