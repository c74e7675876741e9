//! The record of the passes, splits and cuts that narrow a tree, from which a certificate is written.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::node::LinearConstraint;
use super::objective::{Objective, Target};

/// The steps on one branch. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Recording(Arc<Mutex<Vec<RecordedStep>>>);

#[derive(Debug)]
pub enum RecordedStep {
    /// Passes that each tightened one endpoint, all at one site and from the same ranges.
    Tighten(Vec<(Target, Vec<RecordedParameter>)>),
    /// A pass that bounded `objective`. It closes the branch if `lower_bound` exceeds `cutoff`.
    Bound { objective: Objective, parameters: Vec<RecordedParameter>, lower_bound: f64, cutoff: f64 },
    /// The last step of a branch. `branches` has the lower branch first.
    Split { split: Split, branches: [Recording; 2] },
    /// `cut` was added at `site`.
    Cut { site: usize, cut: Arc<LinearConstraint>, search: CutRecording },
}

/// The nested search that justifies a cut.
#[derive(Debug)]
pub struct CutRecording {
    /// For each site of the subtree, the site of the enclosing tree.
    pub outer_sites: Vec<usize>,
    /// The constraint under which it searched, which is implied by the negation of the cut.
    pub negation: Arc<LinearConstraint>,
    pub recording: Recording,
}

/// A case distinction at a singleton site.
#[derive(Clone, Copy, Debug)]
pub enum Split {
    /// The coordinate is at most `point`, or at least `point`.
    Coordinate { site: usize, coordinate: usize, point: f64 },
    /// The group has no match, or it has one.
    Presence { site: usize, group: usize },
}

/// A parameter of a pass that the defaults of CROWN do not determine.
#[derive(Debug)]
pub struct RecordedParameter {
    pub site: usize,
    /// The output of the relaxation or of the `max`, or the first coordinate of the constraint.
    pub coordinate: usize,
    pub role: ParameterRole,
    pub value: f32,
}

#[derive(Debug)]
pub enum ParameterRole {
    Slope {
        is_upper: bool,
        operand: usize,
    },
    /// The fraction of a `max` coefficient that goes to the requirement with this index.
    Share(usize),
    Multiplier(Arc<LinearConstraint>),
}

impl Recording {
    pub fn lock_steps(&self) -> MutexGuard<'_, Vec<RecordedStep>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
