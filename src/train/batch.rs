//! Training batches: the labels of one database, with the evaluation plan that computes their scores.

use dhncheck_eval::plan::{BatchEvaluator, Plan, RowIndex};
use indexmap::IndexSet;
use itertools::Itertools;

use super::model::Model;
use crate::data::{Database, ElementId, Facts, Label, Split};
use crate::error::{Error, ErrorKind, Result};
use crate::term::TermGraph;

/// A small database with some of its values labelled.
pub(super) struct TrainingExample {
    pub facts: Facts,
    pub labels: Vec<Label>,
}

impl TrainingExample {
    /// `verdicts` has one entry per value of `facts`; `None` leaves that value unlabelled.
    pub fn new(facts: Facts, verdicts: Vec<Option<bool>>, split: Split) -> Self {
        let label = |(value, verdict): (ElementId, Option<bool>)| {
            Some(Label { value, positive: verdict?, split: Some(split) })
        };
        Self { facts, labels: (0..).zip(verdicts).filter_map(label).collect() }
    }
}

/// The label of one row of a plan's output.
#[derive(Clone, Copy)]
pub(super) struct RowLabel {
    pub row: usize,
    pub positive: bool,
    pub split: Split,
}

/// The evaluation plan of one database, restricted to its labelled rows.
pub(super) struct TrainingBatch {
    pub plan: Plan,
    pub targets: Vec<RowLabel>,
    /// For each tensor of `plan`, its index among the model's parameters, if it is one.
    pub parameter_indices: Vec<Option<usize>>,
    /// For each tensor of `plan`, whether training updates it.
    pub is_trainable: Vec<bool>,
}

impl TrainingBatch {
    pub fn new(graph: &TermGraph, model: &Model, database: &Database, labels: &[Label]) -> Result<Self> {
        let (plan, classes) = BatchEvaluator::new(graph, database)
            .build_plan(model.score)
            .map_err(|reason| Error::new(ErrorKind::Limit, format!("cannot train on this data: {reason}")))?;
        // Sorting the rows by value improves the memory locality of the rows that they read.
        let rows: IndexSet<_> =
            labels.iter().map(|label| classes.get_row(label.value)).sorted_unstable().collect();
        let target = |&Label { value, positive, split }: &Label| RowLabel {
            row: rows.get_index_of(&classes.get_row(value)).unwrap_or_default(),
            positive,
            split: split.unwrap_or(Split::Train),
        };
        let plan = plan.restrict_to_rows(&rows.iter().copied().collect_vec());
        let parameter_indices =
            plan.tensors.iter().map(|tensor| model.find_parameter_index(tensor)).collect();
        let is_trainable = plan.tensors.iter().map(|tensor| model.is_trainable(tensor)).collect();
        Ok(Self { plan, targets: labels.iter().map(target).collect(), parameter_indices, is_trainable })
    }

    /// Returns the batch of `targets` alone, which must be among this batch's.
    pub fn select_targets(&self, targets: &[RowLabel]) -> Self {
        let rows: IndexSet<_> =
            targets.iter().map(|target| target.row as RowIndex).sorted_unstable().collect();
        let renumber = |&target: &RowLabel| RowLabel {
            row: rows.get_index_of(&(target.row as RowIndex)).unwrap_or_default(),
            ..target
        };
        Self {
            plan: self.plan.clone().restrict_to_rows(&rows.iter().copied().collect_vec()),
            targets: targets.iter().map(renumber).collect(),
            parameter_indices: self.parameter_indices.clone(),
            is_trainable: self.is_trainable.clone(),
        }
    }

    /// Builds one batch for the disjoint union of `examples`, or one per example if the model is not connected.
    pub fn from_examples(
        graph: &TermGraph,
        model: &Model,
        examples: &[TrainingExample],
    ) -> Result<Vec<Self>> {
        let examples_per_batch = if graph.is_connected(model.score) { examples.len().max(1) } else { 1 };
        let build_batch = |examples: &[TrainingExample]| {
            let union = Facts::disjoint_union(examples.iter().map(|example| &example.facts));
            let mut offset = 0;
            let mut union_labels = Vec::new();
            for TrainingExample { facts, labels } in examples {
                union_labels
                    .extend(labels.iter().map(|label| Label { value: offset + label.value, ..*label }));
                offset += facts.size as ElementId;
            }
            let database = Database::new(graph.schema(), &union);
            union_labels.retain(|label| model.classifier.applies_to(&database, label.value));
            (!union_labels.is_empty()).then(|| Self::new(graph, model, &database, &union_labels))
        };
        examples.chunks(examples_per_batch).filter_map(build_batch).collect()
    }
}
