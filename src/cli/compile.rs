//! The `compile` command.

use std::path::PathBuf;

use clap::Args;
use dhncheck::AggregateOp;
use dhncheck::{Result, Workspace};
use dhncheck_core::files::require_writable;

use super::choices::parse_choice;
use super::destination::require_absent;
use super::output;
use super::status::Status;

#[derive(Args)]
pub struct CompileArguments {
    /// A .dhn file of logic
    formula: PathBuf,
    /// The only aggregate that the network uses
    #[arg(long = "agg", value_name = "NAME", value_parser = parse_choice::<AggregateOp>())]
    aggregate: AggregateOp,
    /// For `mean`: be equivalent only up to degree B, and use no comparison, so that `train` can fine-tune it
    #[arg(long, value_name = "B")]
    max_degree: Option<u32>,
    /// Write FILE with `linear` items, and its safetensors file, instead of constants on standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace FILE if it exists
    #[arg(long, requires = "output")]
    force: bool,
}

pub fn run(arguments: &CompileArguments) -> Result<Status> {
    if let Some(path) = &arguments.output {
        if !arguments.force {
            require_absent(path)?;
        }
        require_writable(path)?;
    }
    let mut workspace = Workspace::new();
    let classifier = workspace.load(&arguments.formula)?;
    let compiled = workspace.compile(
        &classifier,
        arguments.aggregate,
        arguments.max_degree.map(|limit| limit as usize),
    )?;
    let Some(path) = &arguments.output else {
        return output::print(compiled.to_text()?).map(|()| Status::Success);
    };
    compiled.build_files(path)?.write()?;
    if !compiled.is_trainable() {
        log::info!(
            "the network holds comparisons, so `train` cannot fine-tune it; \
             under `--max-degree`, a connected formula needs none"
        );
    }
    Ok(Status::Success)
}
