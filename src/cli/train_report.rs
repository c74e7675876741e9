//! The report of the `train` command. `docs/training.md` lists its JSON fields.

use std::path::PathBuf;

use dhncheck::report::format::{format_count, format_field};
use dhncheck::report::{self, VERSION};
use dhncheck::train::{FitResult, Method, Metrics, RepairResult, StopReason};
use dhncheck::{Answer, Check, Verdict};
use itertools::Itertools;
use serde_json::{Value, json};

use super::cancellation::CANCELLATION;
use super::status::Status;

pub struct TrainingReport {
    pub fit: Option<FitResult>,
    /// The metrics of each split, in the order of [`SPLIT_NAMES`].
    pub metrics: [Metrics; 3],
    pub checks: Vec<Check>,
    pub repair: Option<RepairResult>,
    /// Where the training data is outside the scope of a check, or contradicts it.
    pub warnings: Vec<String>,
    pub model_path: PathBuf,
    pub weights_path: PathBuf,
}

const SPLIT_NAMES: [&str; 3] = ["train", "valid", "test"];

/// Returns the JSON identifier and the human-readable message of `stop_reason`. `unproved_check` is the name of the
/// first check that does not hold.
fn describe_stop_reason(stop_reason: StopReason, unproved_check: &str) -> (&'static str, String) {
    let (identifier, message) = match stop_reason {
        StopReason::Proved => ("proved", "proved: every property holds"),
        StopReason::Vacuous => ("vacuous", "not proved: a property holds only vacuously"),
        StopReason::MaxRounds => ("rounds", "not proved: the rounds are used up"),
        StopReason::Timeout if CANCELLATION.is_cancelled() => ("time", "not proved: the run was interrupted"),
        StopReason::Timeout => ("time", "not proved: time ran out"),
        StopReason::NoCounterexample => (
            "stuck",
            &*format!(
                "training stopped: check `{unproved_check}` is unknown, or its counterexample does not depend on \
                 the model's output, so there are no new training examples"
            ),
        ),
        StopReason::Diverged => {
            ("diverged", "not proved: the weights overflowed; try a lower --learning-rate")
        }
    };
    (identifier, message.to_owned())
}

/// Lists the notes on the verdict of `answer`: the reason for `unknown`, the float32 limit and any vacuity warning.
fn list_notes(answer: &Answer) -> Vec<String> {
    let reason = if let Verdict::Unknown(reason) = &answer.verdict { Some(reason.to_string()) } else { None };
    let limit = answer.float32_max_matches.map(report::text::describe_float32_limit);
    let vacuity = answer.vacuity.as_ref().map(|vacuity| format!("warning: {vacuity}"));
    [reason, limit, vacuity].into_iter().flatten().collect()
}

fn format_metrics(Metrics { labels, errors, f1, auroc }: Metrics) -> String {
    let [f1, auroc] = [f1, auroc].map(|metric| metric.map_or("-".into(), |metric| format!("{metric:.3}")));
    format!("F1 {f1}, AUROC {auroc}, {} in {}", format_count(errors, "error"), format_count(labels, "label"))
}

fn list_json_metrics(Metrics { labels, errors, f1, auroc }: Metrics) -> [(&'static str, Value); 4] {
    [("f1", json!(f1)), ("auroc", json!(auroc)), ("labels", json!(labels)), ("errors", json!(errors))]
}

impl TrainingReport {
    fn iter_answers(&self) -> impl Iterator<Item = (&Check, &Answer)> {
        self.checks.iter().zip(self.repair.iter().flat_map(|repair| &repair.last_round.answers))
    }

    /// Returns the name of the first check that does not hold, or an empty string if all hold.
    fn find_unproved_check(&self) -> &str {
        let unproved = self.iter_answers().find(|(_, answer)| answer.verdict != Verdict::Holds);
        unproved.map_or("", |(check, _)| check.name.as_str())
    }

    pub fn get_status(&self) -> Status {
        if self.repair.as_ref().is_some_and(|repair| repair.stop_reason == StopReason::Vacuous) {
            return Status::Unknown;
        }
        self.iter_answers()
            .map(|(_, answer)| report::Outcome::from(&answer.verdict))
            .max()
            .map_or(Status::Success, Status::from)
    }

    pub fn to_text(&self) -> String {
        let mut lines = Vec::new();
        if let Some(RepairResult { stop_reason, last_round, method, .. }) = &self.repair {
            let (_, stop_message) = describe_stop_reason(*stop_reason, self.find_unproved_check());
            lines.push(format!("{stop_message}, after {}", format_count(last_round.number, "round")));
            for (check, answer) in self.iter_answers() {
                lines.push(format_field(&report::Outcome::from(&answer.verdict).to_string(), &check.name));
                lines.extend(list_notes(answer).iter().map(|note| format_field("", note)));
            }
            lines.extend(self.warnings.iter().map(|warning| format_field("warning", warning)));
            lines.push(String::new());
            lines.push(format_field("method", method.to_string()));
        }
        if let Some(FitResult { epochs, best, epoch_time }) = self.fit {
            let epoch_milliseconds = epoch_time.as_secs_f64() * 1000.0;
            lines.push(format_field(
                "epochs",
                format!("{epochs}, {epoch_milliseconds:.1} ms each; the best was {}", best.number),
            ));
        }
        for (index, split) in
            SPLIT_NAMES.into_iter().enumerate().filter(|&(index, _)| self.metrics[index].labels > 0)
        {
            lines.push(format_field(split, format_metrics(self.metrics[index])));
            if let Some(repair) = self.repair.as_ref().filter(|repair| repair.method != Method::Unconstrained)
            {
                let baseline = format_metrics(repair.unconstrained_metrics[index]);
                lines.push(format_field("", format!("{baseline} without the properties")));
            }
        }
        lines.push(format_field(
            "written",
            format!("{}, {}", self.model_path.display(), self.weights_path.display()),
        ));
        lines.join("\n") + "\n"
    }

    pub fn to_json(&self) -> String {
        let mut object = json!({
            "version": VERSION,
            "model": self.model_path.to_string_lossy(),
            "weights": self.weights_path.to_string_lossy(),
            "epochs": self.fit.map_or(0, |fit| fit.epochs),
            "best_epoch": self.fit.map(|fit| fit.best.number),
            "seconds_per_epoch": self.fit.map(|fit| fit.epoch_time.as_secs_f64()),
        });
        for (split, metrics) in SPLIT_NAMES.into_iter().zip(self.metrics) {
            for (name, metric) in list_json_metrics(metrics) {
                object[format!("{split}_{name}")] = metric;
            }
        }
        if let Some(RepairResult { stop_reason, last_round, method, unconstrained_metrics, .. }) =
            &self.repair
        {
            let (stop_identifier, _) = describe_stop_reason(*stop_reason, self.find_unproved_check());
            let checks = self.iter_answers().map(|(check, answer)| {
                json!({"name": check.name, "verdict": report::Outcome::from(&answer.verdict), "notes": list_notes(answer)})
            });
            let split_to_json = |(split, &metrics): (&str, _)| {
                (split.to_owned(), Value::from_iter(list_json_metrics(metrics)))
            };
            let unconstrained =
                Value::from_iter(SPLIT_NAMES.into_iter().zip(unconstrained_metrics).map(split_to_json));
            object["until_proved"] = json!({
                "method": method.to_string(),
                "unconstrained": unconstrained,
                "ending": stop_identifier,
                "rounds": last_round.number,
                "checks": checks.collect_vec(),
                "warnings": self.warnings,
            });
        }
        format!("{object}\n")
    }
}
