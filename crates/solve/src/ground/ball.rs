//! The ball engine: a complete procedure for connected questions under a degree bound.
//!
//! A goal of radius `r` depends only on the values within distance `r` of the root. Restricting a witness to those
//! preserves the goal, degrees, declarations and universal assumptions, so it suffices to search one ball. Any other
//! connected assumption still holds at each value whose neighbourhood of the assumption's radius lies in the ball. Its
//! other instances, and disconnected assumptions, are dropped.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::term::{Formula, TermGraph};

use super::{Layout, solve_layout};
use crate::engine::{Engine, EngineContext, EngineKind, ProblemClass, ProblemProfile, SolveResult};
use crate::locality::is_universal;
use crate::simplify::simplify_problem;

/// How far the radius may grow beyond the goal's, so that non-universal assumptions apply at more slots.
const EXTRA_RADIUS: usize = 3;

pub(crate) struct BallEngine;

impl Engine for BallEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Ball
    }

    fn is_applicable(&self, profile: &ProblemProfile) -> bool {
        profile.has_bounded_ball
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        // On a trained model it learns the arithmetic one database at a time, which is slow.
        if profile.class == ProblemClass::BoundedDegree { 8 } else { 1 }
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        let (mut graph, goal, global_assumptions) = simplify_problem(context.problem, context.budget)?;
        solve_ball(context, &mut graph, goal, &global_assumptions)
    }
}

/// Decides `goal`, which must imply the goal of `context.problem`. `global_assumptions` must be equivalent to that
/// problem's, element by element.
pub fn solve_ball(
    context: EngineContext,
    graph: &mut TermGraph,
    goal: Formula,
    global_assumptions: &[Formula],
) -> Result<SolveResult, AbortReason> {
    let bounds = context.problem.bounds;
    let (Some(degree), Some(radius)) = (bounds.get_effective_max_degree(), graph.get_properties(goal).radius)
    else {
        return Ok(SolveResult::Unknown);
    };
    // Under `--active-domain`, the root must keep at least one fact.
    let radius = (radius as usize).max(bounds.active_domain.into());
    // Each assumption, with the minimum distance from the boundary of the ball at which it is asserted.
    let margin = |(&formula, &original): (&Formula, &Formula)| match graph.get_properties(formula).radius {
        _ if is_universal(&context.problem.graph, original) => Some((formula, 0)),
        radius => Some((formula, radius? as usize)),
    };
    let assumed: Vec<_> =
        global_assumptions.iter().zip(&context.problem.global_assumptions).filter_map(margin).collect();
    let extra = if assumed.iter().any(|&(_, margin)| margin > 0) { EXTRA_RADIUS } else { 0 };
    for radius in radius..=radius + extra {
        let layout = Layout::for_ball(degree, radius)?;
        let instances = itertools::iproduct!(&assumed, layout.slot_range())
            .filter(|&(&(_, margin), slot)| layout.get_layer(slot) + margin <= radius)
            .map(|(&(formula, _), slot)| (formula, slot));
        match solve_layout(context, graph, &layout, [(goal, 0)].into_iter().chain(instances))? {
            SolveResult::Unknown => {}
            result => return Ok(result),
        }
    }
    Ok(SolveResult::Unknown)
}

/// The maximum number of values within `radius` of a value, or `None` if that exceeds `MAX_SLOT_COUNT`.
pub fn compute_ball_size(degree: usize, radius: usize) -> Option<usize> {
    Layout::for_ball(degree, radius).ok().map(|layout| layout.slot_range().len())
}
