//! The `new` command.

use std::path::PathBuf;

use clap::Args;
use dhncheck::AggregateOp;
use dhncheck::architecture::{Architecture, PatternFamily, Preset};
use dhncheck::{Error, ErrorKind, Result};
use dhncheck_core::files::write_atomically;

use super::choices::{parse_choice, parse_documented_choice};
use super::destination::require_absent;
use super::output;
use super::status::Status;

#[derive(Args)]
pub struct NewArguments {
    /// A .dhn file that declares the relations
    schema: PathBuf,
    /// Write to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace FILE if it exists
    #[arg(long, requires = "output")]
    force: bool,
    /// The kind of layer
    #[arg(long, value_name = "NAME", default_value = "dhn", value_parser = parse_documented_choice::<Preset>())]
    preset: Preset,
    /// Layers [default: 2]
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
    /// The length of every hidden vector [default: 32]
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    /// The aggregate [default: sum; for sage, mean]
    #[arg(long = "agg", value_name = "NAME", value_parser = parse_choice::<AggregateOp>())]
    aggregate: Option<AggregateOp>,
    /// Each relation in each direction, or all connected patterns of at most N variables
    /// [default: edges, unless there is a --pattern]
    #[arg(long, value_name = "edges|N", value_parser = parse_pattern_family)]
    patterns: Option<PatternFamily>,
    /// A pattern with the root x, such as "E(x, y) and E(y, z)" (may repeat)
    #[arg(long, value_name = "FACTS")]
    pattern: Vec<String>,
    /// Only matches whose variables all differ
    #[arg(long)]
    injective: bool,
    /// Apply layer_norm after each layer but the last
    #[arg(long)]
    layer_norm: bool,
    /// Hidden layers in the MLP of each variable of a pattern; dhn only [default: 1]
    #[arg(long, value_name = "N")]
    factor_hidden: Option<usize>,
    /// Hidden layers in the MLP that ends a layer [default: 1; for sage, 0]
    #[arg(long, value_name = "N")]
    combine_hidden: Option<usize>,
    /// Hidden layers in the MLP that gives the score [default: 1 for dhn, otherwise 0]
    #[arg(long, value_name = "N")]
    output_hidden: Option<usize>,
}

impl NewArguments {
    fn build_architecture(&self) -> Result<Architecture> {
        if self.factor_hidden.is_some() && self.preset != Preset::Dhn {
            return Err(Error::new(ErrorKind::Shape, "`--factor-hidden` needs `--preset dhn`")
                .with_help("the other presets have no per-variable MLP"));
        }
        let defaults = Architecture::new(self.preset);
        Ok(Architecture {
            preset: self.preset,
            depth: self.depth.unwrap_or(defaults.depth),
            width: self.width.unwrap_or(defaults.width),
            aggregate: self.aggregate.unwrap_or(defaults.aggregate),
            family: self.patterns.or(defaults.family.filter(|_| self.pattern.is_empty())),
            patterns: self.pattern.clone(),
            injective: self.injective,
            layer_norm: self.layer_norm,
            factor_hidden: self.factor_hidden.unwrap_or(defaults.factor_hidden),
            combine_hidden: self.combine_hidden.unwrap_or(defaults.combine_hidden),
            output_hidden: self.output_hidden.unwrap_or(defaults.output_hidden),
        })
    }
}

pub fn run(arguments: &NewArguments) -> Result<Status> {
    let text =
        arguments.build_architecture()?.generate_source(&arguments.schema, arguments.output.as_deref())?;
    match &arguments.output {
        None => output::print(text)?,
        Some(path) => {
            if !arguments.force {
                require_absent(path)?;
            }
            write_atomically(path, text.as_bytes())?;
        }
    }
    Ok(Status::Success)
}

fn parse_pattern_family(text: &str) -> Result<PatternFamily, &'static str> {
    match text.parse() {
        Ok(max_variables @ 2..) => Ok(PatternFamily::UpTo(max_variables)),
        _ if text == "edges" => Ok(PatternFamily::Edges),
        _ => Err("expected `edges`, or a number of variables from 2 up; for one pattern, use `--pattern`"),
    }
}
