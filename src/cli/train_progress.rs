//! The progress of the `train` command, on standard error.

use dhncheck::report::Outcome;
use dhncheck::train::{MarginReport, Progress, Round};
use indicatif::ProgressBar;
use itertools::Itertools;

use super::terminal;

pub struct TrainingProgress {
    /// The epochs of unconstrained training.
    progress_bar: ProgressBar,
}

impl TrainingProgress {
    pub fn new(epochs: usize) -> Self {
        Self {
            progress_bar: terminal::create_progress_bar(
                epochs,
                "{bar:30} epoch {pos}/{len}  {msg}  {eta} left",
            ),
        }
    }

    pub fn show(&self, event: Progress) {
        let line = match event {
            Progress::Unconstrained(epoch) => {
                let validation_text =
                    epoch.valid_loss.map_or_default(|loss| format!(", validation {loss:.4}"));
                self.progress_bar.set_message(format!("loss {:.4}{validation_text}", epoch.train_loss));
                self.progress_bar.set_position(epoch.number as u64);
                return;
            }
            Progress::Certified(epoch, reports) => {
                let margins = reports.iter().map(format_margins).join("; ");
                format!("step {}: loss {:.4}; {margins}", epoch.number, epoch.train_loss)
            }
            Progress::Checked(round) => format!("round {}: {}", round.number, format_verdict_counts(round)),
        };
        self.progress_bar.finish_and_clear();
        if !terminal::is_quiet() {
            terminal::print_to_stderr(format_args!("{line}"));
        }
    }
}

fn format_margins(MarginReport { name, bound, attack }: &MarginReport) -> String {
    let attack_text = attack.map_or_default(|margin| format!(", attack {margin:.3}"));
    format!("{name}: bound {bound:.3}{attack_text}")
}

fn format_verdict_counts(round: &Round) -> String {
    let verdicts =
        round.answers.iter().map(|answer| Outcome::from(&answer.verdict)).sorted().dedup_with_count();
    verdicts.map(|(count, verdict)| format!("{count} {verdict}")).join(", ")
}
