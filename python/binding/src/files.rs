//! Reading and evaluating `.dhn` files.

use std::path::PathBuf;

use dhncheck::data::NamedDatabase;
use dhncheck::report::schema_to_json;
use dhncheck::{Error, ErrorKind, Precision, Score, Source, Workspace};
use dhncheck_frontend::dhn::{Loader, Parameter, WeightInit};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::task::run_task;

/// The name, the shape and the native-endian `f64` entries of a tensor.
type StoredTensor<'py> = (String, Vec<usize>, Bound<'py, PyByteArray>);

/// Returns the declarations of the file at `path`, as the `schema` object of `info --json`.
#[pyfunction]
pub fn read_schema(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    run_task(py, move || {
        let mut workspace = Workspace::new();
        workspace.assume(path)?;
        Ok(schema_to_json(workspace.schema()).to_string())
    })
}

/// Returns the name, verdict and score of each value that has a score. `facts` is the text of a `.facts` file.
#[pyfunction]
pub fn evaluate_model(py: Python<'_>, path: PathBuf, facts: String) -> PyResult<Vec<(String, bool, f64)>> {
    run_task(py, move || {
        let mut workspace = Workspace::new();
        let classifier = workspace.load(path)?;
        let data = NamedDatabase::parse(&Source::new("data.facts", &facts), workspace.schema())?;
        let evaluations = workspace.evaluate(&classifier, &data, Precision::Float)?;
        let rows = evaluations.into_iter().enumerate().filter_map(|(index, evaluation)| {
            let Score::Float(score) = evaluation.score? else { return None };
            Some((data.names[index].to_owned(), evaluation.accepts, score))
        });
        Ok(rows.collect())
    })
}

/// Returns the source text of the file at `path`, and the tensors that it declares.
#[pyfunction]
pub fn read_parameters(py: Python<'_>, path: PathBuf) -> PyResult<(String, Vec<StoredTensor<'_>>)> {
    let model = run_task(py, move || {
        let mut loader = Loader::default();
        let file = loader.load(&path)?;
        let model = loader.get_model_file(file).clone();
        if !model.parameters.iter().any(|parameter| parameter.init == WeightInit::Stored) {
            return Err(Error::new(ErrorKind::Weights, format!("{} has no weights", path.display()))
                .with_help("pass a file that `export` or `dhncheck train` wrote"));
        }
        Ok(model)
    })?;
    let convert_parameter = |Parameter { tensor, shape, .. }| {
        let bytes: Vec<u8> = tensor.floats().iter().flat_map(|entry| entry.to_ne_bytes()).collect();
        (tensor.name().unwrap_or_default().to_owned(), shape, PyByteArray::new(py, &bytes))
    };
    Ok((model.source.text.clone(), model.parameters.into_iter().map(convert_parameter).collect()))
}
