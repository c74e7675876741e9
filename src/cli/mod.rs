//! The command line: the only part that prints or exits. It is in the library so that the Python wheel can run it.

mod arguments;
mod bounds;
mod cancellation;
mod check;
mod choices;
mod commands;
mod compile;
mod destination;
mod diff;
mod eval;
mod help;
mod info;
mod init;
mod memory;
mod new;
mod output;
mod question;
mod report_files;
mod robust;
mod status;
mod terminal;
mod thread_pool;
mod train;
mod train_progress;
mod train_report;
mod translate;
mod verify;

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};

use clap::{CommandFactory, Parser};
use dhncheck::{Error, ErrorKind, Kind, Result};

use self::commands::{Arguments, Command};
use self::status::Status;
use self::terminal::SignalHandlers;

/// Runs the command and ends the process. `command_line` starts with the name of the program.
pub fn run_and_exit(command_line: &[OsString]) -> ! {
    run(command_line).exit()
}

fn run(command_line: &[OsString]) -> Status {
    let Arguments { command, output_options, memory } = Arguments::try_parse_from(command_line)
        .unwrap_or_else(|error| {
            if error.use_stderr() {
                report_files::invalidate_named_reports(command_line);
            }
            error.exit()
        });
    output_options.init_logging();
    // These commands have no partial result, so Ctrl-C terminates them immediately.
    let has_partial_result = !matches!(
        command,
        Command::New(_)
            | Command::Init(_)
            | Command::Info(_)
            | Command::Eval(_)
            | Command::Translate(_)
            | Command::Compile(_)
    );
    let signals = has_partial_result.then(SignalHandlers::install);
    memory::spawn_monitor(memory, has_partial_result);
    // A dependency may panic on a corrupt file. That is reported as an input error, so the panic is only logged.
    std::panic::set_hook(Box::new(|panic| log::debug!("{panic}")));
    let status = match catch_unwind(AssertUnwindSafe(|| run_command(command))) {
        Ok(outcome) => outcome.inspect_err(terminal::print_error).unwrap_or(Status::BadInput),
        Err(_) => {
            let error = Error::new(ErrorKind::Limit, "an internal error occurred");
            terminal::print_error(&error.with_help("please report it, with what `--verbose` prints"));
            Status::InternalError
        }
    };
    if let Some(handlers) = signals {
        handlers.reraise_signal();
    }
    status
}

fn run_command(command: Command) -> Result<Status> {
    match command {
        Command::Empty { model, options } => question::run(Kind::Empty, vec![model], &options),
        Command::Nonempty { model, options } => question::run(Kind::Nonempty, vec![model], &options),
        Command::Subsumes { a, b, options } => question::run(Kind::Subsumes, vec![a, b], &options),
        Command::Equivalent { a, b, options } => question::run(Kind::Equivalent, vec![a, b], &options),
        Command::Robust(arguments) => robust::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Verify(arguments) => verify::run(arguments),
        Command::Init(arguments) => init::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Bounds(arguments) => bounds::run(&arguments),
        Command::New(arguments) => new::run(&arguments),
        Command::Info(arguments) => info::run(&arguments),
        Command::Eval(arguments) => eval::run(&arguments),
        Command::Translate(arguments) => translate::run(&arguments),
        Command::Train(arguments) => train::run(&arguments),
        Command::Compile(arguments) => compile::run(&arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "dhncheck", &mut script);
            output::print(script).map(|()| Status::Success)
        }
    }
}
