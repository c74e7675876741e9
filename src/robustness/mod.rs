//! Robustness: for each value of a database, whether its verdict is the same on every database in a data scope.

mod checker;
mod results;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use dhncheck_core::query::Classifier;
use dhncheck_eval::evaluation::evaluate_formula_at;
use dhncheck_perturb::{DataScope, Perturbation, RootGoal};
use dhncheck_solve::{Options, classify_data_scope};
use itertools::Itertools;

use self::checker::{RobustnessChecker, ValueProgress};
pub use self::results::{Robustness, RobustnessOptions, ValueRobustness};
use crate::error::{Error, ErrorKind, Result};
use crate::number::Rational;
use crate::shard::Shard;
use crate::stack::run_with_large_stack;
use crate::workspace::{Workspace, build_evaluation_error};

/// The share of the timeout for the searches. The rest is for the example and the output.
const SEARCH_TIME_SHARE: f64 = 0.96;
/// The limit on `max_edits` if radii are computed.
const MAX_RADIUS: usize = 1_000;
/// Without edits, the budgets of the curve are this many equal fractions of the noise.
const NOISE_STEP_COUNT: usize = 4;

impl Workspace {
    /// Decides for each value whether `classifier` gives it the same verdict on every database in `options.data_scope`
    /// that has it. Calls `on_progress` with the numbers of decided and of all values.
    pub fn check_robustness(
        &self,
        classifier: &Classifier,
        robustness_options: &RobustnessOptions,
        options: &Options,
        on_progress: &(dyn Fn(usize, usize) + Sync),
    ) -> Result<Robustness> {
        let started = Instant::now();
        self.require_answerable(&[classifier], options)?;
        let scope = options
            .data_scope
            .as_ref()
            .ok_or_else(|| Error::new(ErrorKind::Shape, "`robust` needs the option `data`"))?;
        let smaller_budgets =
            if robustness_options.computes_radii { list_smaller_budgets(scope)? } else { Vec::new() };
        let targets = self.list_robustness_targets(classifier, scope, robustness_options.shard)?;
        run_with_large_stack(|| {
            let search_options = options.with_timeout_share(SEARCH_TIME_SHARE);
            let checker = RobustnessChecker::new(self, classifier, scope, &search_options, started);
            let decided_count = AtomicUsize::new(0);
            let count_decided =
                || on_progress(decided_count.fetch_add(1, Ordering::Relaxed) + 1, targets.len());
            let time_share = if smaller_budgets.is_empty() { 1.0 } else { 0.5 };
            let outcomes = checker.decide_targets(&scope.perturbation, &targets, time_share, &count_decided);
            let mut values = targets
                .iter()
                .zip(outcomes)
                .map(|(&target, outcome)| ValueProgress::new(target, outcome))
                .collect_vec();
            let curve = checker.decide_smaller_budgets(&smaller_budgets, &mut values);
            let has_radii = robustness_options.computes_radii;
            Ok(Robustness {
                data: Arc::clone(&scope.data),
                example: checker.build_example(&values, &options.with_remaining_timeout(started)),
                values: values
                    .into_iter()
                    .map(|value| value.finish(has_radii.then_some(&scope.perturbation)))
                    .collect(),
                curve: if has_radii { curve } else { Vec::new() },
                class: classify_data_scope(self.graph(), classifier.accept, &checker.assumptions, scope),
                checks_float32: checker.rounding.is_some(),
                float32_error: checker
                    .rounding
                    .as_ref()
                    .and_then(|rounding| Some(rounding.as_ref().ok()?.get_max_error())),
                elapsed: started.elapsed(),
            })
        })
    }

    /// Each value, with the goal that its verdict changes: goal 0 is rejection, and goal 1 acceptance.
    fn list_robustness_targets(
        &self,
        classifier: &Classifier,
        scope: &DataScope,
        shard: Option<Shard>,
    ) -> Result<Vec<RootGoal>> {
        let database = &scope.data.database;
        let list_applicable =
            || database.values().filter(|&value| classifier.applies_to(database, value)).collect();
        let mut roots = scope.roots.clone().unwrap_or_else(list_applicable);
        if roots.is_empty() {
            return Err(Error::new(
                ErrorKind::Data,
                format!("the data has no value that {} applies to", classifier.name),
            ));
        }
        if let Some(shard) = shard {
            roots = shard.select_items(roots, "values")?;
        }
        let verdicts = run_with_large_stack(|| {
            evaluate_formula_at(self.graph(), database, classifier.accept, &roots)
        })
        .map_err(|(value, reason)| build_evaluation_error(&scope.data.names[value as usize], &reason))?;
        Ok(roots
            .into_iter()
            .zip(verdicts)
            .map(|(root, accepts)| RootGoal { root, goal_index: usize::from(!accepts) })
            .collect())
    }
}

/// The perturbations below that of `scope`, in ascending order, each with its budget.
fn list_smaller_budgets(scope: &DataScope) -> Result<Vec<(f64, Perturbation)>> {
    let full = &scope.perturbation;
    if !full.has_edits() {
        let scale_noise = |step: usize| {
            let factor = Rational::from(step) / Rational::from(NOISE_STEP_COUNT);
            let noise =
                full.noise.iter().map(|(feature, noise)| (*feature, noise.scale_by(&factor))).collect();
            (step as f64 / NOISE_STEP_COUNT as f64, Perturbation { noise, ..full.clone() })
        };
        return Ok((0..NOISE_STEP_COUNT).map(scale_noise).collect());
    }
    if full.max_edits > MAX_RADIUS {
        let help = format!("set `edits` to at most {MAX_RADIUS}");
        return Err(
            Error::new(ErrorKind::Limit, "`radius` needs a limit on the number of edits").with_help(help)
        );
    }
    Ok((0..full.max_edits)
        .map(|max_edits| (max_edits as f64, Perturbation { max_edits, ..full.clone() }))
        .collect())
}
