//! Terminal handling: verbosity, colour, progress bars and signals.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anstream::{AutoStream, ColorChoice};
use anstyle::AnsiColor;
use clap::Args;
use dhncheck::Error;
use dhncheck::report::Outcome;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use log::{Level, LevelFilter};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use super::cancellation::CANCELLATION;

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Print only verdicts, warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose", display_order = 1000)]
    quiet: bool,
    /// Also log each engine's progress to standard error
    #[arg(short, long, global = true, display_order = 1001)]
    verbose: bool,
    /// When to use colour; `auto` respects NO_COLOR
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto", display_order = 1002)]
    color: clap::ColorChoice,
}

impl OutputOptions {
    pub fn init_logging(&self) {
        match self.color {
            clap::ColorChoice::Auto => {}
            clap::ColorChoice::Always => ColorChoice::Always.write_global(),
            clap::ColorChoice::Never => ColorChoice::Never.write_global(),
        }
        let level = match self {
            Self { quiet: true, .. } => LevelFilter::Warn,
            Self { verbose: true, .. } => LevelFilter::Debug,
            _ => LevelFilter::Info,
        };
        let started = Instant::now();
        let format_prefix = move |level| match level {
            Level::Error | Level::Warn => "warning: ".into(),
            Level::Info => "note: ".into(),
            Level::Debug | Level::Trace => format!("[{:.4}] ", started.elapsed().as_secs_f64()),
        };
        env_logger::Builder::new()
            .filter_module("dhncheck", level)
            .format(move |out, record| writeln!(out, "{}{}", format_prefix(record.level()), record.args()))
            .init();
    }
}

pub fn is_quiet() -> bool {
    log::max_level() < LevelFilter::Info
}

pub fn is_verbose() -> bool {
    log::max_level() > LevelFilter::Info
}

/// Colours the first occurrence of `verdict` in `text`, if colour is enabled for standard output.
pub fn colour_verdict(verdict: Outcome, text: &str) -> String {
    let colour = match verdict {
        Outcome::Holds => AnsiColor::Green,
        Outcome::Unknown => AnsiColor::Yellow,
        Outcome::Fails | Outcome::Error => AnsiColor::Red,
    };
    if AutoStream::choice(&std::io::stdout()) == ColorChoice::Never {
        return text.into();
    }
    let word = verdict.to_string();
    let style = colour.on_default().bold();
    text.replacen(&word, &format!("{style}{word}{style:#}"), 1)
}

/// Writes `line` to standard error, ignoring write errors.
pub fn print_to_stderr(line: std::fmt::Arguments) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub fn print_error(error: &Error) {
    print_to_stderr(format_args!("{error:#}"));
}

/// Creates a progress bar on standard error, hidden unless that is a terminal. It is cleared on drop.
pub fn create_progress_bar(length: usize, template: &str) -> ProgressBar {
    if is_quiet() || is_verbose() || !std::io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(length as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// Runs `work` while a spinner shows the elapsed time and `timeout`. It does not enforce `timeout`.
pub fn run_with_spinner<T>(timeout: Duration, work: impl FnOnce() -> T) -> T {
    let _bar = create_progress_bar(
        0,
        &format!("{{spinner}} {{elapsed}} of at most {timeout:?}; Ctrl-C prints what is known"),
    );
    work()
}

/// Handlers for SIGINT and SIGTERM. The first signal interrupts the work, and the second terminates the process.
pub struct SignalHandlers(Arc<AtomicUsize>);

impl SignalHandlers {
    pub fn install() -> Self {
        let caught = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            // If registration fails, the signal keeps its default action.
            let _ = flag::register_conditional_default(signal, CANCELLATION.get_flag())
                .and_then(|_| flag::register_usize(signal, Arc::clone(&caught), signal as usize))
                .and_then(|_| flag::register(signal, CANCELLATION.get_flag()));
        }
        Self(caught)
    }

    /// Re-raises the caught signal, if any, with its default action, so that an enclosing shell loop stops too.
    pub fn reraise_signal(self) {
        if let signal @ 1.. = self.0.load(Ordering::SeqCst) {
            let _ = low_level::emulate_default_handler(signal as i32);
        }
    }
}
