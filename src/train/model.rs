//! The model being trained: its source file and its current weights.

use std::path::Path;
use std::sync::Arc;

use dhncheck_core::query::Classifier;
use dhncheck_frontend::dhn::{ModelFile, Parameter, WeightInit};
use fastrand::Rng;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Error, ErrorKind, Result};
use crate::model_files::SerialisedModel;
use crate::number::Tensor;
use crate::term::{Term, TermGraph, Vector};
use crate::workspace::Workspace;
use dhncheck_core::data::Weights;

pub(super) struct Model {
    pub classifier: Classifier,
    pub score: Vector,
    pub file: ModelFile,
    /// The entries of each parameter, in the order of `file.parameters`.
    pub weights: Vec<Vec<f32>>,
    parameter_indices: FxHashMap<String, usize>,
    /// The tensors that training must not change.
    frozen_tensors: Vec<Arc<Tensor>>,
}

impl Model {
    pub fn load(workspace: &mut Workspace, path: &Path, rng: &mut Rng) -> Result<Self> {
        let (classifier, file) = workspace.load_model(path)?;
        let build_error = |reason: &str, help: &str| {
            Error::new(ErrorKind::Weights, format!("cannot train {}: {reason}", classifier.name))
                .with_help(help)
        };
        let help = "end it with a line such as `accept(x) = score(x) > 0`";
        let score = classifier.score.ok_or_else(|| build_error("its `accept` has no score", help))?;
        if let Some(span) =
            classifier.untrained_parameter.as_ref().filter(|span| span.path() != file.source.path)
        {
            return Err(build_error("it imports a parameter with no weights", "train that file first")
                .with_span(span.clone()));
        }
        if let Some(duplicate_name) =
            file.parameters.iter().filter_map(|parameter| parameter.tensor.name()).duplicates().next()
        {
            return Err(build_error(
                &format!("two parameters are stored as `{duplicate_name}`"),
                "rename one of them",
            ));
        }
        let mut initialise = |Parameter { tensor, init, .. }: &Parameter| match *init {
            WeightInit::Stored => tensor.floats().iter().map(|&entry| entry as f32).collect(),
            WeightInit::Constant(entry) => vec![entry as f32; tensor.len()],
            WeightInit::Uniform(bound) => {
                (0..tensor.len()).map(|_| (bound * (2.0 * rng.f64() - 1.0)) as f32).collect()
            }
        };
        let weights: Vec<Vec<f32>> = file.parameters.iter().map(&mut initialise).collect();
        if weights.iter().flatten().any(|entry| !entry.is_finite()) {
            return Err(build_error("a weight is outside the range of float32", "scale the weights down"));
        }
        let parameter_indices = file
            .parameters
            .iter()
            .filter_map(|parameter| parameter.tensor.name())
            .map(str::to_owned)
            .zip(0..)
            .collect();
        let graph = workspace.graph();
        let frozen_tensors = file.collect_frozen_tensors(graph, score);
        let model =
            Self { classifier: classifier.clone(), score, file, weights, parameter_indices, frozen_tensors };
        let dependent = model.collect_dependent_terms(graph);
        if !dependent.contains(&score.into()) {
            return Err(build_error(
                "its score uses no parameter of its own",
                "declare some with `linear` or `param`",
            ));
        }
        if dependent.iter().any(|term| term.as_vector().is_none()) {
            let reason = "its score holds a comparison of trained numbers, which has no gradient";
            return Err(build_error(reason, "use `relu` or `clamp` instead"));
        }
        Ok(model)
    }

    /// Collects the subterms of `score` that depend on a trainable parameter.
    fn collect_dependent_terms(&self, graph: &TermGraph) -> FxHashSet<Term> {
        let mut dependent = FxHashSet::default();
        for term in graph.collect_subterms([self.score.into()]) {
            let is_trainable = graph.get_tensor(term).is_some_and(|tensor| self.is_trainable(tensor));
            if is_trainable || graph.get_children(term).iter().any(|operand| dependent.contains(operand)) {
                dependent.insert(term);
            }
        }
        dependent
    }

    /// Whether training updates `tensor`.
    pub fn is_trainable(&self, tensor: &Arc<Tensor>) -> bool {
        self.find_parameter_index(tensor).is_some() && !self.frozen_tensors.contains(tensor)
    }

    /// Returns the index of `tensor` in `file.parameters`, or `None` if this file does not declare it.
    pub fn find_parameter_index(&self, tensor: &Tensor) -> Option<usize> {
        // The tensors are compared too, because an imported model may use the same parameter names.
        self.parameter_indices
            .get(tensor.name()?)
            .copied()
            .filter(|&index| *self.file.parameters[index].tensor == *tensor)
    }

    pub fn build_files(&self, path: &Path) -> Result<SerialisedModel> {
        let tensors = self.file.parameters.iter().zip(&self.weights);
        let tensors = tensors.map(|(parameter, entries)| {
            (parameter.tensor.name().unwrap_or_default(), &parameter.shape[..], &entries[..])
        });
        SerialisedModel::new(path, Weights::encode(tensors), |weights_name| {
            self.file.rewrite_source(path, weights_name)
        })
    }
}
