//! Checks a proof by bound propagation.
//!
//! A proof defines classes of nodes by formulas. `define` confirms which classes cover the neighbours of each, and how
//! many neighbours there are. `intervals` and `backward` compute ranges for each class, with the splits and slopes
//! that `refine` reads from the proof. An empty class gives a lemma, and the lemmas must refute the goal of the
//! `problem`. A proof contains no range and no bound, other than those of cuts, which are checked too.

mod backward;
mod class;
mod define;
pub mod format;
mod intervals;
mod network;
mod parameters;
mod problem;
mod refine;
mod relaxation;
mod terms;

use std::rc::Rc;

use dhncheck_core::budget::Budget;

use self::class::Class;
use self::define::{ClassBuilder, DefinedClass};
use self::format::{ClassStep, PropagationProof};
use self::network::Network;
pub use self::problem::Problem;
use self::refine::Refinement;
use self::terms::TermTable;
use crate::error::{CheckError, require};
use crate::logic::NodeLogic;

/// Checks that no node in scope satisfies the goal of `problem`, which must have been built with `proof.float32`.
pub fn check_proof(problem: &Problem, proof: &PropagationProof, budget: &Budget) -> Result<(), CheckError> {
    let mut graph = problem.graph.clone();
    let terms = TermTable::new(&mut graph, &problem.hashes, &proof.terms)?;
    let network = Network::new(&graph, &problem.hashes, terms.iter_terms(), budget)?;
    let mut logic = NodeLogic::new(graph, problem.goal, &problem.assumptions, problem.bounds, budget);
    let mut classes: Vec<DefinedClass> = Vec::new();
    for step in &proof.steps {
        budget.check()?;
        let changed_index = match step {
            ClassStep::Define(definition) => {
                let mut builder = ClassBuilder {
                    logic: &mut logic,
                    network: &network,
                    terms: &terms,
                    earlier_classes: &classes,
                };
                let class = builder.define_class(definition)?;
                classes.push(class);
                classes.len() - 1
            }
            &ClassStep::Refine(index, ref steps) => {
                require(index < classes.len(), "a step refines an undefined class")?;
                let mut class = Class::clone(&classes[index].bounds);
                for (child_index, child) in class.groups.iter_mut().flat_map(|group| &mut group.children) {
                    *child = Rc::clone(&classes[*child_index].bounds);
                }
                class.propagate_intervals(&network);
                classes[index].bounds =
                    Rc::new(Refinement::new(&network, &terms, class, budget).apply_steps(steps)?);
                index
            }
        };
        if classes[changed_index].bounds.is_empty {
            logic.add_lemma(&classes[changed_index].conditions);
        }
    }
    require(logic.is_refuted(&[problem.goal])?, "the empty classes do not cover the goal")
}
