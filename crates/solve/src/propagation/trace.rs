//! The record of a proof, from which `dhncheck_certify` writes a certificate.

use std::sync::Arc;

use dhncheck_bounds::tree::recording::Recording;
use dhncheck_bounds::tree::{Class, NodeBounds, Site, Tree};
use dhncheck_core::term::{Formula, TermGraph, Vector};

use super::logic::{Cube, CubeSolver};

pub struct ProofTrace {
    /// An extension of the graph of the problem.
    pub graph: TermGraph,
    pub classes: Vec<Class>,
    pub steps: Vec<TraceStep>,
}

pub enum TraceStep {
    /// The class at this index holds the nodes that satisfy `conditions`.
    Define {
        class: usize,
        conditions: Vec<Formula>,
        messages: Vec<Vector>,
        max_match_counts: Vec<Option<u64>>,
    },
    /// The ranges of features or a one-hot group rule out the conjunction of these formulas.
    Contradiction(Vec<Formula>),
    /// A tree with these sites was narrowed. Site 0 has the class that it was unfolded from.
    Refine { sites: Arc<[Site]>, recording: Recording },
}

/// Collects the steps of a trace. The default is disabled.
#[derive(Default)]
pub(super) struct Tracer {
    steps: Option<Vec<TraceStep>>,
}

impl Tracer {
    /// Creates an enabled tracer, which also takes the contradictions that `solver` finds.
    pub fn new(solver: &mut CubeSolver) -> Self {
        solver.contradictions = Some(Vec::new());
        Self { steps: Some(Vec::new()) }
    }

    /// Records the class of `cube`, before its `bounds` are propagated.
    pub fn record_class(
        &mut self,
        solver: &mut CubeSolver,
        class: usize,
        cube: &Cube,
        messages: &[Vector],
        bounds: &NodeBounds,
    ) {
        self.record_contradictions(solver);
        let Some(steps) = &mut self.steps else { return };
        steps.push(TraceStep::Define {
            class,
            conditions: [&cube.literals[..], &cube.conditions].concat(),
            messages: messages.to_vec(),
            max_match_counts: bounds.match_counts.iter().map(|count| count.max).collect(),
        });
    }

    /// Unfolds `class` to a tree whose changes are recorded.
    pub fn unfold_class(&mut self, classes: &[Class], class: usize) -> Tree {
        let mut tree = Tree::unfold(classes, class);
        if let Some(steps) = &mut self.steps {
            steps.push(TraceStep::Refine {
                sites: Arc::clone(&tree.sites),
                recording: tree.start_recording(),
            });
        }
        tree
    }

    pub fn into_steps(mut self, solver: &mut CubeSolver) -> Vec<TraceStep> {
        self.record_contradictions(solver);
        self.steps.unwrap_or_default()
    }

    fn record_contradictions(&mut self, solver: &mut CubeSolver) {
        if let (Some(steps), Some(contradictions)) = (&mut self.steps, &mut solver.contradictions) {
            steps.extend(contradictions.drain(..).map(TraceStep::Contradiction));
        }
    }
}
