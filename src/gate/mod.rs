//! The CI gate: runs checks in parallel, each with its own timeout and all within a total timeout.

mod cache;
mod certificates;
mod scope_check;
mod select;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use dhncheck_core::query::Classifier;
use dhncheck_solve::{Answer, Options, Verdict};

pub use self::cache::Cache;
use self::cache::CacheSlot;
use self::certificates::{StoredCertificate, write_certificate};
pub use self::scope_check::find_scope_violations;
pub(crate) use self::scope_check::{compare_with_scopes, compute_schema_key};
pub use self::select::select_checks;
use crate::budget::run_with_timeout;
use crate::check::{Check, Kind};
use crate::error::{Error, ErrorKind, Result};
use crate::report::{Entry, Report, Summary};
pub use crate::shard::Shard;
use crate::workspace::Workspace;

/// The configuration of a gate run.
#[derive(Clone, Debug)]
pub struct Gate {
    /// The number of cores to use.
    pub jobs: usize,
    /// The wall-clock timeout of all checks together.
    pub total_timeout: Option<Duration>,
    /// The cache of answers and witnesses; `None` disables caching.
    pub cache: Option<Cache>,
}

impl Gate {
    /// Runs `checks` in parallel. Calls `on_result` with each entry as soon as it and all earlier entries are complete.
    pub fn run(&self, checks: &[Check], mut on_result: impl FnMut(&Entry)) -> Summary {
        let started = Instant::now();
        let next_index = AtomicUsize::new(0);
        let mut entries = Vec::new();
        let worker_count = self.jobs.clamp(1, checks.len().max(1));
        // At least two engines per check, so that the last checks use the cores that finished checks have released.
        let engine_count = (self.jobs / worker_count).max(2).min(self.jobs);
        let (sender, receiver) = mpsc::channel();
        std::thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, worker_count) {
                let indices = std::iter::repeat_with(|| next_index.fetch_add(1, Ordering::Relaxed));
                scope.spawn(move || {
                    for index in indices.take_while(|&index| index < checks.len()) {
                        let _ = sender.send((index, self.run_check(&checks[index], engine_count, started)));
                    }
                });
            }
            let mut reorder_buffer = BTreeMap::new();
            for (index, entry) in receiver {
                reorder_buffer.insert(index, entry);
                while let Some(entry) = reorder_buffer.remove(&entries.len()) {
                    on_result(&entry);
                    entries.push(entry);
                }
            }
        });
        self.cache.iter().for_each(Cache::evict_expired);
        Summary::new(entries, started.elapsed())
    }

    fn run_check(&self, check: &Check, engine_count: usize, started: Instant) -> Entry {
        let remaining_time =
            self.total_timeout.map_or(Duration::MAX, |total| total.saturating_sub(started.elapsed()));
        let timeout = check.options.timeout.min(remaining_time);
        let bounds = check.options.bounds;
        let check_started = Instant::now();
        let options =
            Options { timeout, jobs: check.options.jobs.min(engine_count), ..check.options.clone() };
        let (owned_check, cache) = (check.clone(), self.cache.clone());
        let cancellation = &check.options.cancellation;
        let outcome = match cancellation.check() {
            Err(reason) => Err(format!("{reason} before its turn")),
            Ok(()) if remaining_time.is_zero() => Err("the total time ran out before its turn".into()),
            Ok(()) => {
                let task = move || decide_with_cache(&owned_check, options, cache.as_ref());
                run_with_timeout(timeout, cancellation, task).map_err(|error| error.to_string())
            }
        };
        let entry = match outcome {
            Ok(Ok(entry)) => entry,
            Ok(Err(error)) => Entry::new(&check.name, Report::from_error(&error, bounds)),
            Err(reason) => {
                Entry::new(&check.name, Report::from_abort(&reason, bounds, check_started.elapsed()))
            }
        };
        Entry { source: check.span.as_ref().map(Into::into), ..entry }
    }
}

/// Loads and decides `check`. The files are loaded even on a cache hit, so that the key hashes exactly the bytes that
/// are checked. The cache holds the answer of the engines alone, and a certificate is verified in every run.
fn decide_with_cache(check: &Check, mut options: Options, cache: Option<&Cache>) -> Result<Entry> {
    let started = Instant::now();
    let mut workspace = Workspace::new();
    workspace.loader.digest = cache.map(|_| blake3::Hasher::new());
    let classifiers = check.load(&mut workspace)?;
    options = workspace.load_data_options(&check.data, options)?;
    let slot = cache.map(|cache| cache.get_slot(check, &workspace, &options));
    if check.data.data.is_some() {
        return decide_in_data_scope(
            check,
            (&workspace, &classifiers),
            &options.with_remaining_timeout(started),
            slot,
        );
    }
    let question = check.kind.build_question(&classifiers)?;
    let stored =
        StoredCertificate::verify(check, &workspace, question, &options.with_remaining_timeout(started));
    if let Some(entry) =
        slot.as_ref().filter(|_| !stored.needs_writing(check)).and_then(|slot| slot.load_entry())
    {
        return Ok(Entry { report: stored.confirm_report(check, entry.report)?, ..entry });
    }
    options.witness_hint = slot.as_ref().and_then(|slot| slot.load_witness());
    let answer = check.decide(&workspace, &classifiers, &options.with_remaining_timeout(started))?;
    require_not_vacuous(check, &answer)?;
    let mut report = Report::new(check, &workspace, &answer);
    report.seconds = started.elapsed().as_secs_f64();
    let entry = match slot {
        Some(slot) => slot.store_entry(report, answer.example.as_ref()),
        None => Entry::new(&check.name, report),
    };
    let report = if stored.needs_writing(check) && answer.verdict == Verdict::Holds {
        write_certificate(
            check,
            (&workspace, question),
            &answer,
            entry.report,
            &options.with_remaining_timeout(started),
        )?
    } else {
        stored.confirm_report(check, entry.report)?
    };
    Ok(Entry { report: Report { seconds: started.elapsed().as_secs_f64(), ..report }, ..entry })
}

/// Decides a `check` that has the key `data`. It has no certificate, and an earlier witness is of no use to it.
fn decide_in_data_scope(
    check: &Check,
    (workspace, classifiers): (&Workspace, &[Classifier]),
    options: &Options,
    slot: Option<CacheSlot>,
) -> Result<Entry> {
    if check.certificate.is_required {
        let error =
            Error::new(ErrorKind::Certificate, "a certificate is required, but a check with `data` has none");
        return Err(check.attach_span(error.with_help("require certificates only of the other checks")));
    }
    if let Some(entry) = slot.as_ref().and_then(CacheSlot::load_entry) {
        return Ok(entry);
    }
    let (mut report, example) = if check.kind == Kind::Robust {
        let robustness = check.decide_robustness(workspace, classifiers, options, &|_, _| {})?;
        (Report::from_robustness(check, workspace, &robustness), robustness.example)
    } else {
        let answer = check.decide(workspace, classifiers, options)?;
        require_not_vacuous(check, &answer)?;
        (Report::new(check, workspace, &answer), answer.example)
    };
    report.robustness.iter_mut().for_each(|robustness| robustness.values.clear());
    Ok(match slot {
        Some(slot) => slot.store_entry(report, example.as_ref()),
        None => Entry::new(&check.name, report),
    })
}

fn require_not_vacuous(check: &Check, answer: &Answer) -> Result<()> {
    let Some(reason) = check.find_unintended_vacuity(answer) else { return Ok(()) };
    let error = Error::new(ErrorKind::Contradiction, format!("the check holds only vacuously: {reason}"))
        .with_help("if that is intended, add `allow-vacuous = true` to the check");
    Err(check.attach_span(error))
}
