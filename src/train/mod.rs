//! Training: fits the parameters of a `.dhn` file to labels, and optionally continues until properties are proved.
//!
//! Training runs the evaluation plan in `f32`; `dhncheck_train` has the backward pass. `fit` is the plain training loop.
//! `until_proved` chooses between `certified` training, which has the bounds of the properties in its loss, and training on
//! `counterexamples`.

mod batch;
mod certified;
mod checks;
mod conflicts;
mod counterexamples;
mod fit;
mod loaded_check;
mod minibatch;
mod model;
mod progress;
mod property_bounds;
mod property_penalty;
mod repair_result;
mod synthetic_data;
mod until_proved;

use std::path::{Path, PathBuf};

use dhncheck_core::query::Classifier;
use dhncheck_eval::evaluation::Precision;
use dhncheck_train::adam::Adam;
use fastrand::Rng;
use itertools::Itertools;

use self::batch::{TrainingBatch, TrainingExample};
use self::model::Model;
use self::synthetic_data::sample_databases;
use crate::budget::CancellationToken;
use crate::data::{Database, DatabaseGenerator, Label, NamedDatabase, Split};
use crate::error::{Error, ErrorKind, Result};
pub use crate::model_files::SerialisedModel;
use crate::stack::run_with_large_stack;
use crate::workspace::Workspace;
pub use dhncheck_train::metrics::Metrics;
pub use dhncheck_train::penalty::PenaltySchedule;
pub use fit::FitResult;
pub use progress::{Epoch, MarginReport, Progress, Round};
pub use property_bounds::{Margin, PropertyBounds};
pub use repair_result::{Method, RepairLimits, RepairResult, StopReason};

const DEFAULT_LEARNING_RATE: f32 = 0.001;

/// The loss weight of a positive label. A negative label has weight 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClassWeight {
    /// The weight that gives both classes the same total weight.
    Balanced,
    /// A fixed weight.
    Positive(f32),
}

/// The hyperparameters of training.
#[derive(Clone, Debug)]
pub struct TrainingSettings {
    /// The number of steps: each on all training labels, or in certified training on a minibatch.
    pub epochs: usize,
    /// Adam's step size. The default is 0.001, and 0.0025 on minibatches.
    pub learning_rate: Option<f32>,
    /// The L2 penalty: `weight_decay * weight` is added to each gradient, as in PyTorch's Adam.
    pub weight_decay: f32,
    /// The weight of the positive class in the loss.
    pub class_weight: ClassWeight,
    /// The seed of the weight initialisation, the splits and the random databases.
    pub seed: u64,
    /// Cancelling this token ends training with the best weights so far.
    pub cancellation: CancellationToken,
}

impl Default for TrainingSettings {
    fn default() -> Self {
        Self {
            epochs: 1000,
            learning_rate: None,
            weight_decay: 0.0,
            class_weight: ClassWeight::Positive(1.0),
            seed: 0,
            cancellation: CancellationToken::new(),
        }
    }
}

/// A model with its training data and optimiser state.
pub struct Trainer {
    workspace: Workspace,
    model: Model,
    rule: Option<Classifier>,
    batches: Vec<TrainingBatch>,
    settings: TrainingSettings,
    adam: Adam,
    rng: Rng,
}

impl Trainer {
    /// Loads `architecture`, starting from its weights if it has any. Only the parameters that this file declares are
    /// trained. `rule` is a classifier that labels data, and the `assume` files constrain the random databases.
    pub fn new(
        architecture: &Path,
        rule: Option<&Path>,
        assume: &[PathBuf],
        settings: TrainingSettings,
    ) -> Result<Self> {
        let mut workspace = Workspace::new();
        let mut rng = Rng::with_seed(settings.seed);
        let model = Model::load(&mut workspace, architecture, &mut rng.fork())?;
        let rule = workspace.load_all(rule.map(Path::to_owned).as_slice(), assume)?.pop();
        workspace.require_usable(&rule.iter().collect_vec())?;
        let adam = Adam::new(
            settings.learning_rate.unwrap_or(DEFAULT_LEARNING_RATE),
            settings.weight_decay,
            &model.weights,
        );
        Ok(Self { workspace, model, rule, batches: Vec::new(), settings, adam, rng })
    }

    /// The workspace of the loaded files, whose schema is used to read data.
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// Adds `labels` on `data`. Labels with no split are stratified by class: 10% validation, 10% test, 80% training.
    pub fn add_labelled_data(&mut self, data: &NamedDatabase, mut labels: Vec<Label>) -> Result<()> {
        let model = &self.model.classifier;
        if let Some(label) = labels.iter().find(|label| !model.applies_to(&data.database, label.value)) {
            let message = format!(
                "`{}` has a label, but {} applies to another entity",
                &data.names[label.value as usize], model.name
            );
            return Err(Error::new(ErrorKind::Data, message)
                .with_help("remove the label, or the type in `accept(x: ...)`"));
        }
        self.rng.shuffle(&mut labels);
        let mut class_counts = [0, 0];
        for label in &mut labels {
            let index = &mut class_counts[usize::from(label.positive)];
            label.split.get_or_insert(assign_split(*index));
            *index += 1;
        }
        self.batches.push(run_with_large_stack(|| {
            TrainingBatch::new(self.workspace.graph(), &self.model, &data.database, &labels)
        })?);
        Ok(())
    }

    /// Adds every value of `data` that the model applies to, labelled by the rule.
    pub fn add_rule_labelled_data(&mut self, data: &NamedDatabase) -> Result<()> {
        let verdicts = self.workspace.evaluate(self.require_rule()?, data, Precision::Float)?;
        let labels = (0..).zip(verdicts).map(|(value, evaluation)| Label {
            value,
            positive: evaluation.accepts,
            split: None,
        });
        let applicable_labels =
            labels.filter(|label| self.model.classifier.applies_to(&data.database, label.value));
        self.add_labelled_data(data, applicable_labels.collect())
    }

    /// Adds up to `count` random databases that satisfy the declarations and assumptions, labelled by the rule. All
    /// labels of one database are in the same split.
    pub fn add_random_data(&mut self, generator: DatabaseGenerator, count: usize) -> Result<()> {
        self.add_random_data_with_labeller(generator, count, &self.require_rule()?.clone())
    }

    fn add_random_data_with_labeller(
        &mut self,
        generator: DatabaseGenerator,
        count: usize,
        labeller: &Classifier,
    ) -> Result<()> {
        let workspace = &self.workspace;
        let mut rng = self.rng.fork();
        let batches = run_with_large_stack(|| {
            let label = |(index, facts)| {
                let database = Database::new(workspace.schema(), &facts);
                let verdicts =
                    synthetic_data::compute_verdicts(workspace.graph(), &database, labeller.accept);
                TrainingExample::new(facts, verdicts, assign_split(index))
            };
            let examples =
                sample_databases(workspace, generator, count, &mut rng)?.into_iter().enumerate().map(label);
            TrainingBatch::from_examples(workspace.graph(), &self.model, &examples.collect_vec())
        });
        self.batches.extend(batches?);
        Ok(())
    }

    /// Whether any training data has been added.
    pub fn has_examples(&self) -> bool {
        !self.batches.is_empty()
    }

    fn require_rule(&self) -> Result<&Classifier> {
        self.rule
            .as_ref()
            .ok_or_else(|| Error::new(ErrorKind::Data, "there is no rule to label the data with"))
    }

    /// Serialises the current model as a `.dhn` file at `path` and a weights file in the same directory, without
    /// writing them. Fails if `path` is one of the input files.
    pub fn build_files(&self, path: &Path) -> Result<SerialisedModel> {
        let files = self.model.build_files(path)?;
        files.require_not_input(&self.workspace)?;
        Ok(files)
    }
}

fn assign_split(index: usize) -> Split {
    match index % 10 {
        4 => Split::Valid,
        9 => Split::Test,
        _ => Split::Train,
    }
}
