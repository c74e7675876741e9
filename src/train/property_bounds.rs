//! The margins by which the `propagation` engine's bounds prove checks, as differentiable functions of the weights.

use std::path::Path;
use std::sync::Arc;

use dhncheck_bounds::matrix::Matrix;
use dhncheck_bounds::tree::DifferentiableBounds;
use fastrand::Rng;
use itertools::Itertools;
use rayon::prelude::*;

use super::loaded_check::LoadedCheck;
use super::model::Model;
use crate::budget::Budget;
use crate::check::Check;
use crate::error::{Error, ErrorKind, Result};
use crate::number::Tensor;
use crate::stack::run_with_large_stack;
use crate::workspace::Workspace;

/// The slope that the gradient assumes for a unit whose lower bound is inactive. With 0, margins can stall at the last bias.
const GRADIENT_LEAK: f64 = 0.15;

/// The margin of one check.
#[derive(Clone, Debug)]
pub struct Margin {
    /// A lower bound on how far the model's score is from violating the check. If it is positive, the check holds in
    /// exact arithmetic.
    pub value: f64,
    /// The gradient of `value` for each parameter. An empty one is zero.
    pub gradients: Vec<Vec<f32>>,
}

pub(super) struct CheckBounds {
    /// Its index among all checks.
    pub check_index: usize,
    pub name: String,
    /// One root for each cube of the goal. The check holds if all their margins are positive.
    bounds: DifferentiableBounds,
    pub cube_count: usize,
}

/// Differentiable bounds on some checks of one model.
pub struct PropertyBounds {
    /// The name and the number of columns of each parameter.
    parameters: Vec<(String, usize)>,
    entry_counts: Vec<usize>,
    pub(super) checks: Vec<CheckBounds>,
}

impl PropertyBounds {
    /// Builds the bounds of `checks` about the model at `model_path`. Fails if one of them has no finite bound.
    pub fn new(model_path: &Path, checks: &[Check]) -> Result<Self> {
        let model = Model::load(&mut Workspace::new(), model_path, &mut Rng::with_seed(0))?;
        let bounds = Self::for_boundable_checks(&model, model_path, checks)?;
        let is_bounded = |index| bounds.checks.iter().any(|check| check.check_index == index);
        match (0..checks.len()).find(|&index| !is_bounded(index)) {
            None => Ok(bounds),
            Some(index) => Err(Error::new(
                ErrorKind::Limit,
                format!("check `{}` has no finite bound on a score of {}", checks[index].name, model_path.display()),
            )
            .with_help("a check must read the model, must not be `nonempty`, and needs a limit on the matches of each `sum`")),
        }
    }

    /// Builds the bounds of those `checks` that have finite ones.
    pub(super) fn for_boundable_checks(model: &Model, model_path: &Path, checks: &[Check]) -> Result<Self> {
        let tensors = model.file.parameters.iter().map(|parameter| &parameter.tensor);
        let mut property_bounds = Self {
            parameters: tensors
                .clone()
                .map(|tensor| (tensor.name().unwrap_or_default().to_owned(), tensor.column_count()))
                .collect(),
            entry_counts: tensors.map(|tensor| tensor.len()).collect(),
            checks: Vec::new(),
        };
        let matrices = property_bounds.build_matrices(&model.weights)?;
        for (check_index, check) in checks.iter().enumerate() {
            let loaded_check = LoadedCheck::new(check, model, model_path)?;
            let built = run_with_large_stack(|| -> Result<_> {
                let Some(goal) = loaded_check.build_trainable_goal()? else { return Ok(None) };
                let budget = check.options.create_budget(check.options.compute_deadline());
                let Ok(mut bounds) = goal.build_bounds(&budget) else { return Ok(None) };
                let margins = bounds.compute_margins(&matrices, &budget).ok();
                let margins =
                    margins.filter(|margins| margins.iter().all(|&margin| margin > f64::NEG_INFINITY));
                Ok(margins.map(|margins| (bounds, margins.len())))
            })?;
            if let Some((bounds, cube_count)) = built {
                property_bounds.checks.push(CheckBounds {
                    check_index,
                    name: check.name.clone(),
                    bounds,
                    cube_count,
                });
            }
        }
        Ok(property_bounds)
    }

    /// The keys of the parameters in the weights file, in the order that [`Self::compute_margins`] takes them.
    pub fn parameter_names(&self) -> Vec<String> {
        self.parameters.iter().map(|(name, _)| name.clone()).collect()
    }

    /// The names of the checks, in the order of their margins.
    pub fn check_names(&self) -> Vec<String> {
        self.checks.iter().map(|check| check.name.clone()).collect()
    }

    /// Returns the margin of each check. `weights` has the entries of each parameter in row-major order.
    pub fn compute_margins(&mut self, weights: &[Vec<f32>]) -> Result<Vec<Margin>> {
        let select_smallest = |_, margins: &[f64]| {
            let smallest = margins.iter().position_min_by(|left, right| left.total_cmp(right));
            (0..margins.len()).map(|index| f64::from(Some(index) == smallest)).collect()
        };
        let results = self.differentiate(weights, select_smallest)?.into_iter();
        Ok(results
            .map(|(margins, gradients)| Margin { value: find_min_margin(&margins), gradients })
            .collect())
    }

    /// For each check, in parallel: the margins of its cubes, and the gradient of their sum with the coefficients that
    /// `select_coefficients` returns for the check's index in `self.checks` and those margins.
    pub(super) fn differentiate(
        &mut self,
        weights: &[Vec<f32>],
        select_coefficients: impl Fn(usize, &[f64]) -> Vec<f64> + Sync,
    ) -> Result<Vec<CubeMargins>> {
        let matrices = self.build_matrices(weights)?;
        let differentiate_check = |(index, check): (usize, &mut CheckBounds)| {
            let margins = check
                .bounds
                .compute_margins(&matrices, &Budget::unlimited())
                .expect("an unlimited budget does not expire");
            let coefficients = select_coefficients(index, &margins);
            (margins, check.bounds.compute_gradients(&coefficients, GRADIENT_LEAK, matrices.len()))
        };
        Ok(self.checks.par_iter_mut().enumerate().map(differentiate_check).collect())
    }

    fn build_matrices(&self, weights: &[Vec<f32>]) -> Result<Vec<Arc<Matrix>>> {
        let build_error = |message: String| Error::new(ErrorKind::Weights, message);
        if weights.len() != self.parameters.len() {
            return Err(build_error(format!(
                "expected {} parameters; found {}",
                self.parameters.len(),
                weights.len()
            )));
        }
        let build_matrix = |(index, entries): (usize, &Vec<f32>)| {
            let (name, column_count) = &self.parameters[index];
            let entry_count = self.entry_counts[index];
            if entries.len() != entry_count || !entries.iter().all(|entry| entry.is_finite()) {
                return Err(build_error(format!(
                    "parameter `{name}` must have {entry_count} finite entries"
                )));
            }
            let tensor = Tensor::from_weights(
                name,
                *column_count,
                entries.iter().map(|&entry| entry.into()).collect(),
            );
            Ok(Arc::new(Matrix::new(Arc::new(tensor), Some(index))))
        };
        weights.par_iter().enumerate().map(build_matrix).collect()
    }
}

/// The margin of each cube of a check, and a gradient for each parameter.
pub(super) type CubeMargins = (Vec<f64>, Vec<Vec<f32>>);

/// The margin of a check whose cubes have `margins`.
pub(super) fn find_min_margin(margins: &[f64]) -> f64 {
    margins.iter().copied().fold(f64::INFINITY, f64::min)
}
