//! Differentiable bounds on properties, for a training loop in Python.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use dhncheck::{Manifest, train};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};

use crate::check::Check;
use crate::task::run_task;

/// The value of a margin, and its gradient for each parameter as native-endian `f32`s. An empty gradient is zero.
type Margin<'py> = (f64, Vec<Bound<'py, PyByteArray>>);

#[derive(FromPyObject)]
enum Checks<'py> {
    Manifest(PathBuf),
    List(Vec<PyRef<'py, Check>>),
}

#[pyclass(frozen, module = "dhncheck._native")]
pub struct PropertyBounds {
    #[pyo3(get)]
    parameter_names: Vec<String>,
    #[pyo3(get)]
    check_names: Vec<String>,
    /// Shared with a task, which outlives an interrupted call.
    bounds: Arc<Mutex<train::PropertyBounds>>,
}

#[pymethods]
impl PropertyBounds {
    #[new]
    fn new(py: Python<'_>, model_path: PathBuf, checks: Checks<'_>) -> PyResult<Self> {
        let checks = match checks {
            Checks::Manifest(path) => run_task(py, || Manifest::read(path))?.checks,
            Checks::List(checks) => {
                checks.iter().map(|check| trust_model_declarations(&check.check, &model_path)).collect()
            }
        };
        let bounds = run_task(py, move || train::PropertyBounds::new(&model_path, &checks))?;
        Ok(Self {
            parameter_names: bounds.parameter_names(),
            check_names: bounds.check_names(),
            bounds: Arc::new(Mutex::new(bounds)),
        })
    }

    /// Returns the margin of each check. `weights` has the native-endian `f32` entries of each of `parameter_names`.
    fn compute_margins<'py>(
        &self,
        py: Python<'py>,
        weights: Vec<Bound<'py, PyBytes>>,
    ) -> PyResult<Vec<Margin<'py>>> {
        let weights: Vec<_> = weights.iter().map(|bytes| decode_floats(bytes.as_bytes())).collect();
        let bounds = Arc::clone(&self.bounds);
        let margins =
            run_task(py, move || bounds.lock().expect("no earlier call panicked").compute_margins(&weights))?;
        let convert_margin = |margin: &train::Margin| {
            let gradients =
                margin.gradients.iter().map(|gradient| PyByteArray::new(py, &encode_floats(gradient)));
            (margin.value, gradients.collect())
        };
        Ok(margins.iter().map(convert_margin).collect())
    }
}

#[pyclass(module = "dhncheck._native")]
pub struct PenaltySchedule(train::PenaltySchedule);

#[pymethods]
impl PenaltySchedule {
    #[new]
    fn new(check_count: usize) -> Self {
        Self(train::PenaltySchedule::new(check_count))
    }

    /// Returns the penalty of check `index`, and its derivative with respect to `margin`.
    fn compute_penalty(&self, index: usize, margin: f64) -> (f64, f64) {
        self.0.compute_penalty(index, margin)
    }

    fn update(&mut self, index: usize, margin: f64) {
        self.0.update(index, margin);
    }
}

/// Returns `check` with the declarations of the model in its scope, as they are for a question. Only a manifest must
/// name its schema.
fn trust_model_declarations(check: &dhncheck::Check, model_path: &Path) -> dhncheck::Check {
    let mut check = check.clone();
    check.assume.extend(check.files.iter().find(|file| *file == model_path).cloned());
    check
}

fn decode_floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect()
}

fn encode_floats(floats: &[f32]) -> Vec<u8> {
    floats.iter().flat_map(|float| float.to_ne_bytes()).collect()
}
