//! Counterexample-guided training: labels a counterexample and its mutations, and trains on them.
//!
//! The synthetic labels only guide training; no verdict depends on them.

use std::time::Instant;

use dhncheck_solve::sample_witness_mutations;
use itertools::Itertools;

use super::Trainer;
use super::batch::{TrainingBatch, TrainingExample};
use super::fit::{BatchRunner, are_finite};
use super::loaded_check::{LoadedCheck, substitute_model_output};
use super::property_penalty::PropertyPenalty;
use super::synthetic_data::{compute_verdicts, sample_databases};
use crate::data::{Database, DatabaseGenerator, Fact, Facts, Split};
use crate::error::Result;
use crate::stack::run_with_large_stack;
use crate::term::TermGraph;

/// The number of random in-scope databases that are added with the first counterexample of a check.
const BACKGROUND_DATABASE_COUNT: usize = 200;
/// The maximum number of mutations that are added with each counterexample.
const MAX_MUTATION_COUNT: usize = 40;
/// A round ends early once every counterexample label is classified correctly with at least this margin.
const TARGET_MARGIN: f32 = 2.0;

impl Trainer {
    /// Returns labelled examples for `witness` and its mutations, and for random databases if `with_background` is
    /// true. Returns an empty vector if the goal at the root has the same truth value for both model outputs.
    pub(super) fn build_training_examples(
        &mut self,
        loaded_check: &LoadedCheck,
        witness: Facts,
        with_background: bool,
    ) -> Result<Vec<TrainingExample>> {
        let LoadedCheck { check, workspace, classifiers, model: Some(model), .. } = loaded_check else {
            return Ok(Vec::new());
        };
        let (question, bounds) = (check.kind.build_question(classifiers)?, check.options.bounds);
        let mut graph = workspace.graph().clone();
        let goal = question.build_goal(&mut graph);
        let [if_rejected, if_accepted] =
            [false, true].map(|accepts| substitute_model_output(&mut graph, goal, model, accepts));
        let compute_required_labels = |facts: &Facts| {
            let database = Database::new(graph.schema(), facts);
            let goal_values = compute_verdicts(&graph, &database, if_rejected)
                .into_iter()
                .zip(compute_verdicts(&graph, &database, if_accepted));
            goal_values
                .map(|(if_rejected, if_accepted)| if_rejected.filter(|_| if_rejected != if_accepted))
                .collect_vec()
        };
        if compute_required_labels(&witness)[0].is_none() {
            return Ok(Vec::new());
        }
        let mut databases = sample_witness_mutations(
            workspace.graph(),
            workspace.assumptions(),
            question,
            bounds,
            witness,
            MAX_MUTATION_COUNT,
            self.rng.u64(..),
        );
        if with_background {
            let generator = DatabaseGenerator { max_degree: bounds.max_degree, max_size: bounds.max_size };
            databases.extend(
                sample_databases(workspace, generator, BACKGROUND_DATABASE_COUNT, &mut self.rng)
                    .unwrap_or_default(),
            );
        }
        // With no data and no rule, the initial model labels the values whose output the property does not determine.
        let keeps_verdicts = self.batches.is_empty() && self.model.classifier.untrained_parameter.is_none();
        let labeller = self.rule.as_ref().or(keeps_verdicts.then_some(&self.model.classifier));
        let example = |facts: Facts| {
            let mut labels = compute_required_labels(&facts);
            let model_facts = self.convert_to_model_schema(&facts, &graph);
            if let Some(labeller) = labeller {
                let default_label = compute_verdicts(
                    self.workspace.graph(),
                    &Database::new(self.workspace.schema(), &model_facts),
                    labeller.accept,
                );
                labels
                    .iter_mut()
                    .zip(default_label)
                    .for_each(|(label, default_label)| *label = label.or(default_label));
            }
            TrainingExample::new(model_facts, labels, Split::Train)
        };
        Ok(databases.into_iter().map(example).collect())
    }

    /// Converts `facts` from the schema of `graph` to the model's, dropping the relations and features that it lacks.
    fn convert_to_model_schema(&self, facts: &Facts, graph: &TermGraph) -> Facts {
        let convert_fact = |fact: &Fact| {
            let (declared, schema) = (&graph.schema()[fact.relation], self.workspace.schema());
            let relation = schema
                .find_relation(&declared.name)
                .filter(|&relation| schema[relation].arity() == declared.arity())?;
            Some(Fact { relation, values: fact.values.clone() })
        };
        let mut converted = Facts {
            list: facts.list.iter().filter_map(convert_fact).collect(),
            ..Facts::with_size(facts.size)
        };
        for (feature, value, row) in facts.feature_table.iter() {
            let schema = self.workspace.schema();
            let model_feature = schema
                .find_feature(graph.schema()[feature].name())
                .filter(|&model_feature| schema[model_feature].width() == row.len());
            model_feature
                .into_iter()
                .for_each(|model_feature| converted.feature_table.set(model_feature, value, row));
        }
        converted
    }

    /// Trains on `examples` and the original data, with equal total weight, until `examples` reach `TARGET_MARGIN` or
    /// the epochs end. Returns `false`, and leaves the weights unchanged, if they overflow.
    /// A `penalty` keeps the properties that its bounds already prove.
    pub(super) fn train_on_examples(
        &mut self,
        examples: &[TrainingExample],
        mut penalty: Option<&mut PropertyPenalty>,
        deadline: Instant,
    ) -> Result<bool> {
        let batches = run_with_large_stack(|| {
            TrainingBatch::from_examples(self.workspace.graph(), &self.model, examples)
        })?;
        let mut runners =
            [&batches, &self.batches].map(|batches| BatchRunner::new(batches, self.settings.class_weight));
        let mut weights = self.model.weights.clone();
        for _ in (0..self.settings.epochs)
            .take_while(|_| self.settings.cancellation.check_deadline(deadline).is_ok())
        {
            runners.iter_mut().for_each(|runner| runner.forward(&weights));
            if runners[0]
                .iter_scores(Split::Train)
                .all(|(score, positive)| TARGET_MARGIN <= if positive { score } else { -score })
            {
                break;
            }
            let mut gradients = vec![Vec::new(); weights.len()];
            runners.iter_mut().for_each(|runner| runner.accumulate_gradients(&mut gradients));
            if let Some(penalty) = &mut penalty {
                penalty.evaluate(&weights)?.add_gradients_to(&mut gradients);
            }
            self.adam.step(&mut weights, &gradients);
        }
        let is_finite = are_finite(&weights);
        if is_finite {
            self.model.weights = weights;
        }
        Ok(is_finite)
    }
}
