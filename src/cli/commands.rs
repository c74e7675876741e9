//! The top-level parser and the list of commands.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::arguments::QuestionOptions;
use super::help;
use super::terminal::OutputOptions;

/// Proofs and counterexamples, over all databases, for Deep Homomorphism Networks
#[derive(Parser)]
#[command(version, after_help = help::GENERAL)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Memory limit, such as 4G [default: 80% of the machine's or the container's memory]
    #[arg(long, global = true, value_name = "SIZE", value_parser = dhncheck::memory::parse_size, display_order = 999)]
    pub memory: Option<bytesize::ByteSize>,
    #[command(flatten)]
    pub output_options: OutputOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Does MODEL reject every value of every database?
    #[command(after_help = help::EMPTY)]
    Empty {
        /// A .dhn file: a network, a formula or a mix
        model: PathBuf,
        #[command(flatten)]
        options: QuestionOptions,
    },
    /// Does MODEL accept some value of some database?
    #[command(after_help = help::NONEMPTY)]
    Nonempty {
        /// A .dhn file: a network, a formula or a mix
        model: PathBuf,
        #[command(flatten)]
        options: QuestionOptions,
    },
    /// Does A accept everything that B accepts?
    #[command(after_help = help::SUBSUMES)]
    Subsumes {
        /// The .dhn file that should accept more
        a: PathBuf,
        /// The .dhn file that should accept less
        b: PathBuf,
        #[command(flatten)]
        options: QuestionOptions,
    },
    /// Do A and B accept the same values of every database?
    #[command(after_help = help::EQUIVALENT)]
    Equivalent {
        /// A .dhn file
        a: PathBuf,
        /// Another .dhn file
        b: PathBuf,
        #[command(flatten)]
        options: QuestionOptions,
    },
    /// Does each value of DATA keep its verdict under edits and noise?
    #[command(after_help = help::ROBUST)]
    Robust(super::robust::RobustArguments),
    /// Decide every property in a manifest: the CI gate
    #[command(after_help = help::CHECK)]
    Check(super::check::CheckArguments),
    /// Verify a certificate, with a small checker and none of the engines
    #[command(after_help = help::VERIFY)]
    Verify(super::verify::VerifyArguments),
    /// Write a starter manifest
    #[command(after_help = help::INIT)]
    Init(super::init::InitArguments),
    /// Show small databases on which two versions of a model disagree
    #[command(after_help = help::DIFF)]
    Diff(super::diff::DiffArguments),
    /// Prove bounds on MODEL's score, and find a database near each bound
    #[command(after_help = help::BOUNDS)]
    Bounds(super::bounds::BoundsArguments),
    /// Write an untrained network for a schema
    #[command(after_help = help::NEW)]
    New(super::new::NewArguments),
    /// Describe a classifier and the decidability of its class
    #[command(after_help = help::INFO)]
    Info(super::info::InfoArguments),
    /// Print the verdict and the score for each value of a database, as CSV
    #[command(after_help = help::EVAL)]
    Eval(super::eval::EvalArguments),
    /// Write a classifier in another language
    #[command(after_help = help::TRANSLATE)]
    Translate(super::translate::TranslateArguments),
    /// Fit the parameters of an architecture, and write the model with its weights
    #[command(after_help = help::TRAIN)]
    Train(super::train::TrainArguments),
    /// Write a formula as a network with one aggregate
    #[command(after_help = help::COMPILE)]
    Compile(super::compile::CompileArguments),
    /// Print a script that completes commands and options in a shell
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}
