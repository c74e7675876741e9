//! The `train` command.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use dhncheck::data::{DatabaseGenerator, Notice, read_labels};
use dhncheck::sql::is_sql;
use dhncheck::train::{ClassWeight, Progress, RepairLimits, Trainer, TrainingSettings};
use dhncheck::{Check, Error, ErrorKind, Kind, Manifest, Result};
use dhncheck_core::files::{has_extension, require_writable};
use itertools::Itertools;

use super::arguments::{ArithmeticOptions, ScopeOptions, SearchOptions, parse_seconds};
use super::cancellation::CANCELLATION;
use super::destination::{Format, validate_output};
use super::output;
use super::status::Status;
use super::thread_pool::init_thread_pool;
use super::train_progress::TrainingProgress;
use super::train_report::TrainingReport;

/// The default number of random databases that the rule labels if there is no data.
const DEFAULT_RANDOM_DATABASE_COUNT: usize = 300;

#[derive(Args)]
pub struct TrainArguments {
    /// A .dhn file with parameters; if it has weights, training starts from them
    architecture: PathBuf,
    /// A .facts file, a directory of CSV or Parquet files, or a SQLite file [default: random databases]
    data: Option<PathBuf>,
    /// A CSV file with the columns value, label and optionally split
    #[arg(long, value_name = "FILE", requires = "data")]
    labels: Option<PathBuf>,
    /// A .dhn file whose verdicts are the labels, wherever --labels does not apply
    #[arg(long, value_name = "FILE")]
    rule: Option<PathBuf>,
    /// Also train on N random databases, labelled by the rule [default: 300 without DATA]
    #[arg(long = "random", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    random_database_count: Option<u32>,
    /// The .dhn file to write; its weights are written to the same directory
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace FILE even if `train` did not write it, or it was edited since
    #[arg(long)]
    force: bool,
    /// Steps of Adam, each on all training labels, or in certified training on a minibatch
    #[arg(long, value_name = "N", default_value_t = TrainingSettings::default().epochs)]
    epochs: usize,
    /// Adam's step size [default: 0.001; in certified training 0.0025]
    #[arg(long, value_name = "R", value_parser = parse_positive)]
    learning_rate: Option<f32>,
    /// L2 penalty on the weights [default: none]
    #[arg(long, value_name = "D", value_parser = parse_positive)]
    weight_decay: Option<f32>,
    /// Loss weight of a positive label: a number, or `balanced`
    #[arg(long, value_name = "W", default_value = "1", value_parser = parse_class_weight)]
    class_weight: ClassWeight,
    #[command(flatten)]
    search: SearchOptions,
    /// End by printing one JSON object
    #[arg(long)]
    json: bool,
    /// Train until this is proved: a manifest, a .dhn file to be equivalent to, or a question such as `subsumes
    /// rule.dhn model.dhn`
    #[arg(long, value_name = "PROPERTY", num_args = 1..=3, help_heading = "Until proved")]
    until_proved: Vec<PathBuf>,
    /// Maximum number of rounds of training between two runs of the checks
    #[arg(
        long,
        value_name = "N",
        default_value_t = 100,
        requires = "until_proved",
        help_heading = "Until proved"
    )]
    rounds: usize,
    /// Wall-clock timeout for all rounds together
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = parse_seconds, requires = "until_proved", help_heading = "Until proved")]
    timeout: Duration,
    #[command(flatten, next_help_heading = "Until proved")]
    arithmetic: ArithmeticOptions,
    #[command(flatten)]
    scope: ScopeOptions,
}

fn parse_positive(text: &str) -> Result<f32, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f32| number.is_normal() && *number > 0.0)
        .ok_or("expected a number above 0")
}

fn parse_class_weight(text: &str) -> Result<ClassWeight, &'static str> {
    match text {
        "balanced" => Ok(ClassWeight::Balanced),
        _ => parse_positive(text)
            .map(ClassWeight::Positive)
            .map_err(|_| "expected `balanced` or a number above 0"),
    }
}

/// Parses the first of several values of `--until-proved`.
fn parse_question_kind(name: &Path) -> Result<Kind> {
    let kinds = [Kind::Empty, Kind::Nonempty, Kind::Subsumes, Kind::Equivalent];
    kinds.into_iter().find(|kind| name.as_os_str() == kind.to_string().as_str()).ok_or_else(|| {
        build_usage_error(
            &format!("unknown question `{}` in `--until-proved`", name.display()),
            "give it one file, or a question such as `subsumes A B`; DATA comes before it",
        )
    })
}

fn build_usage_error(message: &str, help: &str) -> Error {
    Error::new(ErrorKind::Syntax, message).with_help(help)
}

impl TrainArguments {
    /// Returns the file that the model must be equivalent to, if `--until-proved` is a single `.dhn` or `.sql` file.
    fn get_equivalence_target(&self) -> Option<&Path> {
        let path = self.until_proved.iter().exactly_one().ok()?;
        (is_sql(path) || has_extension(path, &["dhn"])).then_some(path)
    }

    fn build_checks(&self) -> Result<Vec<Check>> {
        let (kind, files) = match (&self.until_proved[..], self.get_equivalence_target()) {
            ([], _) => return Ok(Vec::new()),
            (_, Some(target)) => (Kind::Equivalent, vec![self.output.clone(), target.to_owned()]),
            ([manifest], _) => {
                let with_arithmetic =
                    |check: Check| Check { options: self.arithmetic.apply_to(check.options), ..check };
                let (data_checks, checks): (Vec<_>, Vec<_>) =
                    Manifest::read(manifest)?.checks.into_iter().partition(|check| check.data.data.is_some());
                if checks.is_empty() {
                    return Err(Error::new(
                        ErrorKind::Shape,
                        "every check has the key `data`, which training does not support",
                    ));
                }
                for check in data_checks {
                    log::warn!(
                        "`{}` has the key `data`, so training neither enforces nor decides it",
                        check.name
                    );
                }
                return Ok(checks.into_iter().map(with_arithmetic).collect());
            }
            ([kind, files @ ..], _) => (parse_question_kind(kind)?, files.to_vec()),
        };
        let options = self.arithmetic.apply_to(self.scope.build_options(self.timeout, self.search));
        Ok(vec![Check::new(kind, files, self.scope.assume.clone(), options)])
    }

    /// Returns the output path of an interrupted run. It differs from `output`, which may hold a better model.
    fn get_interrupted_output(&self) -> PathBuf {
        self.output.with_extension("interrupted.dhn")
    }

    fn validate_outputs(&self) -> Result<()> {
        let validate = |path: &Path| {
            if self.force { require_writable(path) } else { validate_output(path, Format::Model) }
        };
        validate(&self.output).and_then(|()| validate(&self.get_interrupted_output()))
    }

    /// Adds the training data to `trainer`. Returns warnings about data that is outside the scope of one of the `checks`,
    /// or contradicts it.
    fn add_examples(&self, trainer: &mut Trainer, has_rule: bool, checks: &[Check]) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        let log_notices = |notices: Vec<Notice>| notices.iter().for_each(Notice::log);
        if !has_rule && self.labels.is_none() && (self.data.is_some() || self.until_proved.is_empty()) {
            return Err(build_usage_error(
                "there are no labels",
                "give `--labels FILE` with the data, or `--rule RULE.dhn`",
            ));
        }
        if let Some(path) = &self.data {
            let (data, notices) = trainer.workspace().read_data(path)?;
            log_notices(notices);
            if !checks.is_empty() {
                warnings = trainer.compare_with_scopes((&data, path), checks, &self.output)?;
            }
            match self.labels.as_deref().map(|labels| read_labels(labels, &data)).transpose()? {
                Some((labels, notices)) => {
                    log_notices(notices);
                    if !checks.is_empty() {
                        warnings.extend(trainer.find_contradicting_labels(
                            (&data, path),
                            &labels,
                            checks,
                            &self.output,
                        )?);
                    }
                    trainer.add_labelled_data(&data, labels)?;
                }
                None => trainer.add_rule_labelled_data(&data)?,
            }
        }
        let random_database_count = self
            .random_database_count
            .map(|count| count as usize)
            .or((has_rule && self.data.is_none()).then_some(DEFAULT_RANDOM_DATABASE_COUNT));
        let generator = DatabaseGenerator {
            max_degree: self.scope.to_bounds().max_degree,
            max_size: self.scope.to_bounds().max_size,
        };
        if let Some(count) = random_database_count {
            trainer.add_random_data(generator, count)?;
        }
        Ok(warnings)
    }
}

pub fn run(arguments: &TrainArguments) -> Result<Status> {
    let &TrainArguments {
        epochs,
        learning_rate,
        class_weight,
        search: SearchOptions { jobs, seed },
        ref output,
        ..
    } = arguments;
    init_thread_pool(jobs);
    let checks = arguments.build_checks()?;
    let rule = arguments.rule.as_deref().or(arguments.get_equivalence_target());
    let settings = TrainingSettings {
        epochs,
        learning_rate,
        weight_decay: arguments.weight_decay.unwrap_or(0.0),
        class_weight,
        seed,
        cancellation: CANCELLATION.clone(),
    };
    let mut trainer = Trainer::new(&arguments.architecture, rule, &arguments.scope.assume, settings)?;
    // Validates the output path and the checks first, so that errors are reported before a long training run.
    trainer.validate_output(output, &checks)?;
    arguments.validate_outputs()?;
    if !checks.is_empty() {
        trainer.require_consistent_checks(&checks, output)?;
    }
    let warnings = arguments.add_examples(&mut trainer, rule.is_some(), &checks)?;
    warnings.iter().for_each(|warning| log::warn!("{warning}"));

    let (fit, repair) = if checks.is_empty() {
        let progress = TrainingProgress::new(epochs);
        (Some(trainer.fit(|epoch| progress.show(Progress::Unconstrained(epoch)))?), None)
    } else {
        let limits = RepairLimits { max_rounds: arguments.rounds, timeout: arguments.timeout };
        let progress = TrainingProgress::new(epochs);
        let repair =
            trainer.train_until_proved(&checks, output, limits, &mut |event| progress.show(event))?;
        (repair.fit, Some(repair))
    };
    if let Some(fit) =
        fit.filter(|fit| repair.is_none() && fit.epochs < epochs && !CANCELLATION.is_cancelled())
    {
        log::warn!("the loss overflowed after epoch {}; try a lower --learning-rate", fit.epochs);
    }

    let files = trainer.build_files(&if CANCELLATION.is_cancelled() {
        arguments.get_interrupted_output()
    } else {
        output.clone()
    })?;
    files.write()?;
    let outcome = TrainingReport {
        fit,
        metrics: trainer.compute_metrics(),
        checks,
        repair,
        warnings,
        model_path: files.path,
        weights_path: files.weights_path,
    };
    output::print(if arguments.json { outcome.to_json() } else { outcome.to_text() })?;
    let reason =
        CANCELLATION.check().err().inspect(|reason| log::warn!("training was interrupted: {reason}"));
    Ok(reason.map_or(outcome.get_status(), |_| Status::Unknown))
}
