//! SAT-based search over databases of increasing size.

use dhncheck_core::budget::AbortReason;

use crate::engine::{
    Engine, EngineContext, EngineKind, PartialResult, ProblemClass, ProblemProfile, SolveResult,
};
use crate::ground::solve_up_to_size;
use crate::locality::bound_witness_size;
use crate::simplify::simplify_problem;

pub(crate) struct SatFinderEngine;

impl Engine for SatFinderEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Finder
    }

    fn is_applicable(&self, _: &ProblemProfile) -> bool {
        true
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        match profile.class {
            // Under a size bound it is complete.
            _ if profile.problem.bounds.max_size.is_some() => 8,
            ProblemClass::WideModel | ProblemClass::NarrowModel => 1,
            _ => 4,
        }
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        let last_size =
            context.problem.bounds.max_size.into_iter().chain(bound_witness_size(context.problem)).min();
        let mut size = 1;
        loop {
            context.increment_counter("sizes");
            // Arithmetic that is intractable in general can have few possible values on small databases.
            let mut bounded_problem = context.problem.clone();
            bounded_problem.bounds.max_size = Some(size);
            let (mut graph, goal, global_assumptions) = simplify_problem(&bounded_problem, context.budget)?;
            match solve_up_to_size(context, &mut graph, size, goal, &global_assumptions)? {
                SolveResult::Unsat if last_size != Some(size) => {}
                result => return Ok(result),
            }
            context.record_progress(PartialResult { max_size: Some(size), ..PartialResult::default() });
            size = (size + 1 + size / 5).min(last_size.unwrap_or(usize::MAX));
        }
    }
}
