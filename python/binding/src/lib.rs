//! The extension module `dhncheck._native`. `python/dhncheck/_native.pyi` has its Python signatures.

mod check;
mod error;
mod files;
mod penalty;
mod task;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::time::Duration;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::check::Check;
    #[pymodule_export]
    use crate::files::{evaluate_model, read_parameters, read_schema};
    #[pymodule_export]
    use crate::penalty::{PenaltySchedule, PropertyBounds};

    /// How long the exit of the interpreter waits for cancelled engines.
    const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

    #[pymodule_init]
    fn register_exit_handler(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let handler = wrap_pyfunction!(wait_for_engines, module)?;
        module.py().import("atexit")?.call_method1("register", (handler,)).map(drop)
    }

    /// A query returns without joining its engines, and Z3's static destructors must not run while one is inside Z3.
    #[pyfunction]
    fn wait_for_engines(py: Python<'_>) {
        py.detach(|| dhncheck_core::stack::wait_for_detached_threads(EXIT_TIMEOUT));
    }

    /// Runs the `dhncheck` command and ends the process. `arguments` starts with the name of the program.
    #[pyfunction]
    fn run_command_line(py: Python<'_>, arguments: Vec<OsString>) {
        py.detach(|| -> () { dhncheck::cli::run_and_exit(&arguments) });
    }
}
