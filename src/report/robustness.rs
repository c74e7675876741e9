//! The report of a robustness check.

use dhncheck_solve::Verdict;
use itertools::Itertools;

use super::{Counts, CurvePoint, Outcome, Report, RobustnessReport, ValueReport};
use crate::check::Check;
use crate::robustness::{Robustness, ValueRobustness};
use crate::workspace::Workspace;

impl Report {
    /// Builds the report of `robustness`, the result of running `check` in `workspace`.
    pub fn from_robustness(check: &Check, workspace: &Workspace, robustness: &Robustness) -> Self {
        let verdict_counts =
            robustness.values.iter().counts_by(|value| Outcome::from(&value.verdict) as usize);
        let [holds, fails, unknown] = [Outcome::Holds, Outcome::Fails, Outcome::Unknown]
            .map(|verdict| verdict_counts.get(&(verdict as usize)).copied().unwrap_or(0));
        let counts = Counts { holds, fails, unknown };
        let at_least = check.robustness.min_share;
        let suffices = |count: usize| count as f64 / counts.compute_total() as f64 >= at_least;
        let verdict = match (suffices(holds), suffices(holds + unknown)) {
            (true, _) => Outcome::Holds,
            (false, true) => Outcome::Unknown,
            (false, false) => Outcome::Fails,
        };
        let convert_value = |value: &ValueRobustness| ValueReport {
            value: robustness.data.names[value.value as usize].to_owned(),
            accept: value.accepts,
            verdict: Outcome::from(&value.verdict).to_string(),
            radius: value.radius,
        };
        let requirement =
            if at_least < 1.0 { format!("; a share of {at_least} is required") } else { String::new() };
        let mut report = Self {
            verdict,
            summary: format!(
                "{verdict}: the verdict of {} is robust at {holds} of {} values, can change at {fails}, and is undecided at {unknown}{requirement}",
                check.files[0].display(),
                counts.compute_total(),
            ),
            engine: Some("perturbation".into()),
            float32_error: robustness.float32_error,
            reason: describe_unknown_values(robustness),
            robustness: Some(RobustnessReport {
                counts,
                at_least,
                curve: robustness.curve.iter().map(|&(budget, holds)| CurvePoint { budget, holds }).collect(),
                values: robustness.values.iter().map(convert_value).collect(),
            }),
            ..Self::from_classification(check, workspace, &robustness.class, robustness.elapsed)
        };
        report.float32 = robustness.checks_float32.then_some(true).or(report.float32);
        robustness.example.iter().for_each(|example| report.set_witness(example, workspace));
        report
    }
}

/// Each reason for which values are undecided, with their number.
fn describe_unknown_values(robustness: &Robustness) -> Option<String> {
    let reasons = robustness.values.iter().filter_map(|value| match &value.verdict {
        Verdict::Unknown(reason) => Some(reason.to_string()),
        _ => None,
    });
    let descriptions =
        reasons.sorted().dedup_with_count().map(|(count, reason)| format!("at {count}: {reason}"));
    descriptions.reduce(|joined, description| format!("{joined}; {description}"))
}
