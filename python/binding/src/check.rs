//! A question with its options, and deciding it.

use std::fmt::Display;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Instant;

use dhncheck::memory::{MemoryMonitor, parse_size};
use dhncheck::report::{Report, to_json};
use dhncheck::{CancellationToken, EngineKind, Kind, Options, RobustnessOptions, Workspace};
use dhncheck_core::budget::run_with_timeout;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::Deserialize;
use serde::de::value::{self, StrDeserializer};
use strum::VariantArray;

use crate::error::convert_error;
use crate::task::{run_cancellable_task, run_fork_safe};

#[pyclass(frozen, module = "dhncheck._native")]
pub struct Check {
    pub check: dhncheck::Check,
    /// The number of bytes by which the resident memory may grow during a run.
    memory_limit: Option<u64>,
}

#[pymethods]
impl Check {
    #[new]
    fn new(question: &str, files: Vec<PathBuf>, options: &Bound<'_, PyDict>) -> PyResult<Self> {
        let kind = Kind::deserialize(StrDeserializer::<value::Error>::new(question))
            .map_err(|cause| convert_error(format!("invalid `question`: {cause}")))?;
        let check = dhncheck::Check::new(kind, files, Vec::new(), Options::default());
        let mut this = Self { check, memory_limit: None };
        for (name, value) in options {
            this.set_option(&name.to_string(), &value).map_err(|cause| {
                convert_error(format!("invalid value {value:?} for `{name}`: {}", cause.value(value.py())))
            })?;
        }
        Ok(this)
    }

    /// Decides the question, and returns its JSON report.
    fn run(&self, py: Python<'_>) -> PyResult<String> {
        let started = Instant::now();
        let cancellation = CancellationToken::new();
        let mut check = self.check.clone();
        check.options.cancellation = cancellation.clone();
        let options = check.options.clone();
        let decide = move || {
            let mut workspace = Workspace::new();
            if check.kind == Kind::Robust {
                let robustness = check.run_robustness(&mut workspace, &|_, _| {})?;
                return Ok(Report::from_robustness(&check, &workspace, &robustness));
            }
            let answer = check.run(&mut workspace)?;
            Ok(Report::new(&check, &workspace, &answer))
        };
        let task = move || {
            run_with_timeout(options.timeout, &options.cancellation, || run_fork_safe(decide))
                .unwrap_or_else(|reason| Ok(Report::from_abort(reason, options.bounds, started.elapsed())))
        };
        // A growth limit needs the initial size. The default limit is read at the first poll, which most queries precede.
        let mut monitor = self.memory_limit.and_then(MemoryMonitor::with_growth_limit);
        let poll_memory = || {
            monitor = monitor.take().or_else(|| MemoryMonitor::new(None));
            if monitor.as_mut().is_some_and(MemoryMonitor::is_exceeded) {
                cancellation.cancel_for_memory();
            }
        };
        let report: dhncheck::Result<Report> = run_cancellable_task(py, &cancellation, poll_memory, task)?;
        Ok(to_json(&Report { seconds: started.elapsed().as_secs_f64(), ..report.map_err(convert_error)? }))
    }
}

impl Check {
    fn set_option(&mut self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let dhncheck::Check { options, data, robustness, .. } = &mut self.check;
        match name {
            "hint" => data.hint = Some(value.extract()?),
            "data" => data.data = Some(value.extract()?),
            "at" => data.at = value.extract()?,
            "edits" => data.edits = Some(value.extract()?),
            "edits_per_value" => data.edits_per_value = Some(value.extract()?),
            "insert" => data.insert = value.extract()?,
            "delete" => data.delete = value.extract()?,
            "noise" => data.noise = value.extract()?,
            "at_least" => {
                robustness.min_share =
                    RobustnessOptions::validate_share(value.extract()?).map_err(convert_error)?
            }
            "radius" => robustness.computes_radii = value.extract()?,
            "shard" => robustness.shard = Some(value.to_string().parse().map_err(convert_error)?),
            "max_degree" => options.bounds.max_degree = Some(value.extract::<u32>()? as usize),
            "max_size" => options.bounds.max_size = Some(value.extract::<NonZeroU32>()?.get() as usize),
            "active_domain" => options.bounds.active_domain = value.extract()?,
            "assume" => self.check.assume = value.extract()?,
            "exact" => options.exact = value.extract()?,
            "float32" => options.float32 = value.extract()?,
            "timeout" => options.timeout = Options::parse_timeout(value.extract()?).map_err(convert_error)?,
            "max_ticks" => options.max_ticks = Some(value.extract()?),
            "engine" => options.engine = Some(parse_engine(value)?),
            "jobs" => options.jobs = value.extract::<NonZeroUsize>()?.get(),
            "seed" => options.seed = value.extract()?,
            "memory" => {
                self.memory_limit = Some(parse_size(&value.to_string()).map_err(convert_error)?.as_u64())
            }
            _ => return Err(convert_error("there is no such option")),
        }
        Ok(())
    }
}

fn parse_engine(name: impl Display) -> PyResult<EngineKind> {
    name.to_string().parse().map_err(|_| {
        let names: Vec<&str> = EngineKind::VARIANTS.iter().map(|&engine| engine.into()).collect();
        convert_error(format!("expected one of {}", names.join(", ")))
    })
}
