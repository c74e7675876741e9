//! A check that is loaded with the current weights of the model in training.
//!
//! It loads exactly the bytes that would be written, so a proof applies to the saved model.

use std::path::Path;

use dhncheck_bounds::program::TrainableTensors;
use dhncheck_core::data::Weights;
use dhncheck_core::query::Classifier;
use dhncheck_solve::TrainableGoal;
use itertools::Itertools;

use super::model::Model;
use crate::budget::Budget;
use crate::check::{Check, Kind};
use crate::error::{Error, ErrorKind, Result};
use crate::number::Rational;
use crate::stack::run_with_large_stack;
use crate::term::{Formula, Rewriter, Term, TermGraph};
use crate::workspace::Workspace;

const ATTACK_TICK_LIMIT: u64 = 1_000_000;

pub(super) struct LoadedCheck<'a> {
    pub check: &'a Check,
    pub workspace: Workspace,
    pub classifiers: Vec<Classifier>,
    /// The model in this workspace, if the check reads it.
    pub model: Option<Classifier>,
    pub trainable_tensors: TrainableTensors,
}

impl<'a> LoadedCheck<'a> {
    /// Loads `check` with the weights of `model` overlaid on `model_path`.
    pub fn new(check: &'a Check, model: &Model, model_path: &Path) -> Result<Self> {
        if check.data.data.is_some() {
            let message =
                format!("the check `{}` has the option `data`, which training does not support", check.name);
            return Err(Error::new(ErrorKind::Shape, message));
        }
        let mut workspace = Workspace::new();
        let files = model.build_files(model_path)?;
        workspace.loader.set_overlay(
            model_path,
            &files.text,
            Weights::decode(&files.weights_path, files.weights)?,
        );
        let classifiers = check.load(&mut workspace)?;
        if !workspace.loader.has_loaded(model_path) {
            return Ok(Self {
                check,
                workspace,
                classifiers,
                model: None,
                trainable_tensors: TrainableTensors::default(),
            });
        }
        let (loaded_model, file) = workspace.load_model(model_path)?;
        let rules = check
            .files
            .iter()
            .zip(&classifiers)
            .filter(|(_, rule)| !workspace.loader.depends_on(rule, &loaded_model));
        let rule_files = rules.map(|(file, _)| file.clone()).collect_vec();
        check.require_shared_constraints(&workspace, &classifiers, &rule_files)?;
        let tensors = file.parameters.into_iter().map(|parameter| parameter.tensor).zip(0..);
        let trainable_tensors = TrainableTensors::new(
            tensors
                .filter(|&(_, index): &(_, usize)| model.is_trainable(&model.file.parameters[index].tensor)),
        );
        Ok(Self { check, workspace, classifiers, model: Some(loaded_model), trainable_tensors })
    }

    /// Returns a copy of the graph, and in it the formula that is true exactly at a counterexample. Returns `None` if the
    /// check has no counterexamples that depend on the model.
    pub fn build_goal(&self) -> Result<Option<(TermGraph, Formula)>> {
        if self.model.is_none() || self.check.kind == Kind::Nonempty {
            return Ok(None);
        }
        let mut graph = self.workspace.graph().clone();
        let goal = self.check.kind.build_question(&self.classifiers)?.build_goal(&mut graph);
        Ok(Some((graph, goal)))
    }

    /// Like [`Self::build_goal`], for the `propagation` engine.
    pub fn build_trainable_goal(&self) -> Result<Option<TrainableGoal>> {
        let assumptions = self.workspace.assumptions();
        Ok(self.build_goal()?.map(|(graph, goal)| {
            TrainableGoal::new(
                graph,
                assumptions,
                goal,
                self.check.options.bounds,
                self.trainable_tensors.clone(),
            )
        }))
    }
}

/// The smallest margin that a short attack on `check` finds, with the current weights of `model`.
pub(super) fn find_attack_margin(check: &Check, model: &Model, model_path: &Path) -> Result<Option<f64>> {
    let loaded_check = LoadedCheck::new(check, model, model_path)?;
    run_with_large_stack(|| {
        let budget = Budget::unlimited().with_tick_limit(ATTACK_TICK_LIMIT);
        Ok(loaded_check
            .build_trainable_goal()?
            .and_then(|goal| goal.find_attack_margin(check.options.seed, &budget)))
    })
}

/// Returns `goal` with the model's verdict replaced by the constant `accepts`, and its score by a constant of that sign
/// and large magnitude.
pub(super) fn substitute_model_output(
    graph: &mut TermGraph,
    goal: Formula,
    model: &Classifier,
    accepts: bool,
) -> Formula {
    let constant_score = Rational::from(if accepts { 1_000_000 } else { -1_000_000 });
    let rule = |graph: &mut TermGraph, original: Term, rebuilt| match original {
        Term::Vector(score) if Some(score) == model.score => {
            graph.constant_scalar(constant_score.clone()).into()
        }
        // If the model has a target entity, its verdict is rebuilt from the substituted score and the entity test.
        _ if original == model.accept.into() && model.entity.is_none() => {
            Term::Formula(Formula::TRUE.with_polarity(accepts != model.accept.is_negated()))
        }
        _ => rebuilt,
    };
    Rewriter::new(rule).rewrite_formula(graph, goal)
}
