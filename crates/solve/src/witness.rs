//! Witnesses. A `Witness` can only be constructed by a replay, which checks the goal and the scope.

use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::data::{Database, ElementId, Facts};
use dhncheck_core::limits;
use dhncheck_core::term::ConstructFlags;
use dhncheck_eval::evaluator::{Evaluator, FilteredEvaluator};

use super::batch_replay;
use super::problem::Problem;

/// A database in scope whose value 0 satisfies the goal.
#[derive(Clone, Debug)]
pub struct Witness(Facts);

impl Witness {
    /// Returns `facts` as a witness, or `None` if they are not one. Comparisons are decided with enclosures, falling
    /// back to rationals.
    pub fn replay(problem: &Problem, facts: Facts, budget: &Budget) -> Result<Option<Self>, AbortReason> {
        Self::replay_from(problem, facts, 0, budget)
    }

    /// Like `replay`, but checks the assumptions starting at `first_value`, where a violation is most likely.
    pub fn replay_from(
        problem: &Problem,
        facts: Facts,
        first_value: ElementId,
        budget: &Budget,
    ) -> Result<Option<Self>, AbortReason> {
        Self::replay_with_options(problem, facts, first_value, budget, false)
    }

    /// Replays the witness again, in rationals wherever those are exact. Skipped if the problem has no comparison.
    pub fn replay_exactly(self, problem: &Problem, budget: &Budget) -> Result<Option<Self>, AbortReason> {
        if !problem.uses_constructs(ConstructFlags::COMPARISON) {
            debug_assert!(
                self.satisfies_unsplit_goal(problem, budget) != Ok(false),
                "the witness satisfies `split_goal` but not `goal`"
            );
            return Ok(Some(self));
        }
        Self::replay_with_options(problem, self.0, 0, budget, true)
    }

    fn satisfies_unsplit_goal(
        &self,
        Problem { graph, goal, .. }: &Problem,
        budget: &Budget,
    ) -> Result<bool, AbortReason> {
        FilteredEvaluator::new(graph, &Database::new(graph.schema(), &self.0), budget)
            .evaluate_formula(*goal, 0)
    }

    pub fn facts(&self) -> &Facts {
        &self.0
    }

    /// Whether the goal also holds in `f32` arithmetic; `None` if that evaluation was aborted.
    pub fn replay_in_float32(&self, problem: &Problem, budget: &Budget) -> Option<bool> {
        let Problem { graph, split_goal, .. } = problem;
        if !graph.uses_any(*split_goal, ConstructFlags::ARITHMETIC) {
            return Some(true);
        }
        Evaluator::<f32>::new(graph, &Database::new(graph.schema(), &self.0), budget)
            .evaluate_formula(*split_goal, 0)
            .ok()
    }

    fn replay_with_options(
        problem: &Problem,
        mut facts: Facts,
        first_value: ElementId,
        budget: &Budget,
        use_rationals: bool,
    ) -> Result<Option<Self>, AbortReason> {
        check_size("values in the witness", facts.size, limits::MAX_WITNESS_SIZE)?;
        if facts.size == 0 || problem.bounds.max_size.is_some_and(|max_size| facts.size > max_size) {
            return Ok(None);
        }
        let graph = &problem.graph;
        let schema = problem.graph.schema();
        let database = Database::new(schema, &facts);
        let mut evaluator = if use_rationals { FilteredEvaluator::new_exact } else { FilteredEvaluator::new }(
            graph, &database, budget,
        );
        let mut satisfies_formulas = || {
            let goal = problem.split_goal;
            let batch_result =
                batch_replay::evaluate_formula(graph, &database, goal, (!use_rationals).then_some(budget));
            if !batch_result.map_or_else(|| evaluator.evaluate_formula(goal, 0), Ok)? {
                return Ok(false);
            }
            let values = database.values().map(|offset| (first_value + offset) % facts.size as ElementId);
            for (value, &formula) in itertools::iproduct!(values, &problem.split_global_assumptions) {
                if !evaluator.evaluate_formula(formula, value)? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        match satisfies_formulas() {
            Ok(true) if satisfies_declarations(problem, &facts, &database) => {
                facts.normalise(schema);
                facts.feature_table = database.feature_table().clone();
                Ok(Some(Self(facts)))
            }
            Ok(_) | Err(AbortReason::InsufficientPrecision) => Ok(None),
            Err(reason) => Err(reason),
        }
    }
}

/// Whether `facts` satisfy the declarations, the assumptions and all bounds except `max_size`.
pub(super) fn is_in_scope(problem: &Problem, facts: &Facts, budget: &Budget) -> Result<bool, AbortReason> {
    let database = Database::new(problem.graph.schema(), facts);
    if !satisfies_declarations(problem, facts, &database) {
        return Ok(false);
    }
    let mut evaluator = FilteredEvaluator::new(&problem.graph, &database, budget);
    let assumed = itertools::iproduct!(database.values().rev(), &problem.split_global_assumptions);
    assumed
        .map(|(value, &formula)| evaluator.evaluate_formula(formula, value))
        .find(|holds| *holds != Ok(true))
        .unwrap_or(Ok(true))
}

/// Whether the database satisfies the declarations, the degree bound and `--active-domain`.
pub(super) fn satisfies_declarations(problem: &Problem, facts: &Facts, database: &Database) -> bool {
    let schema = problem.graph.schema();
    database.find_violation(schema).is_none()
        && problem.bounds.max_degree.is_none_or(|max_degree| {
            facts.size <= max_degree + 1 || database.compute_max_degree(schema) <= max_degree
        })
        && (!problem.bounds.active_domain || !facts.compute_active_domain().contains(&false))
}
