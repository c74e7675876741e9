//! The gate's on-disk cache: definite answers keyed by the hash of their inputs, and witnesses keyed by check name.
//!
//! An entry that cannot be read, or whose checksum does not match its key, is a cache miss. A failed write only costs
//! time in the next run, so it is logged as a warning.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use dhncheck_solve::{Example, Options};
use serde::{Deserialize, Serialize};

use crate::budget::CancellationToken;
use crate::check::Check;
use crate::data::{Facts, NamedDatabase};
use crate::error::{Error, Result, Source};
use crate::files::write_atomically;
use crate::report::{Entry, Outcome, Report, to_json};
use crate::workspace::Workspace;

/// An entry that has not been read or written for this long is evicted.
const MAX_IDLE_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A directory of cached answers and witnesses. It is created on the first write.
#[derive(Clone, Debug)]
pub struct Cache {
    directory: PathBuf,
}

/// A handle to the cache entry of one loaded check.
pub(super) struct CacheSlot<'a> {
    cache: &'a Cache,
    check: &'a Check,
    workspace: &'a Workspace,
    key: blake3::Hash,
}

/// The JSON payload on the second line of an entry. The first line is its checksum.
#[derive(Serialize, Deserialize)]
struct Stored {
    report: Report,
    /// The `.facts` file of the witness.
    facts: Option<String>,
}

impl Cache {
    /// Creates a cache in `directory`.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into() }
    }

    fn get_answers_directory(&self) -> PathBuf {
        self.directory.join("answers")
    }

    /// `loaded_options` are those of `check`, with its data read.
    pub(super) fn get_slot<'a>(
        &'a self,
        check: &'a Check,
        workspace: &'a Workspace,
        loaded_options: &Options,
    ) -> CacheSlot<'a> {
        let Check {
            kind,
            files,
            assume,
            schema,
            allow_vacuous,
            data,
            robustness,
            options,
            name: _,
            span: _,
            certificate: _,
        } = check;
        // `jobs` is excluded from the key: it differs between machines that share a cache, and cannot change a verdict.
        let options = Options { jobs: 0, cancellation: CancellationToken::new(), ..options.clone() };
        let tool_version = (env!("DHNCHECK_SOURCE_HASH"), z3::full_version());
        let mut hasher = workspace.loader.digest.clone().expect("the gate hashes what it loads");
        hasher.update(
            format!(
                "{:?}",
                (tool_version, kind, files, assume, schema, allow_vacuous, data, robustness, options)
            )
            .as_bytes(),
        );
        let scope_data = loaded_options.data_scope.as_ref().map(|scope| &scope.data);
        for data in scope_data.into_iter().chain(&loaded_options.hint_data) {
            hasher.update(data.to_text(workspace.schema()).as_bytes());
        }
        CacheSlot { cache: self, check, workspace, key: hasher.finalize() }
    }

    pub(super) fn evict_expired(&self) {
        for entry in fs::read_dir(self.get_answers_directory()).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|file| file.modified()).map(|time| time.elapsed());
            let is_answer = blake3::Hash::from_hex(entry.file_name().as_encoded_bytes()).is_ok();
            if is_answer && matches!(age, Ok(Ok(age)) if age > MAX_IDLE_AGE) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn write(&self, path: &Path, text: &str) -> Result<()> {
        let directory = path.parent().unwrap_or(&self.directory);
        if !directory.is_dir() {
            fs::create_dir_all(directory).map_err(|cause| Error::io("make the folder", directory, &cause))?;
            write_atomically(&directory.join(".gitignore"), b"*\n")?;
        }
        write_atomically(path, text.as_bytes())
    }

    /// Writes `text` to `path`. On failure, logs a warning and returns `false`.
    fn write_or_warn(&self, path: &Path, text: &str) -> bool {
        self.write(path, text).inspect_err(|error| log::warn!("{}", error.message())).is_ok()
    }
}

impl CacheSlot<'_> {
    fn get_answer_path(&self) -> PathBuf {
        self.cache.get_answers_directory().join(self.key.to_string())
    }

    fn get_witness_path(&self) -> PathBuf {
        self.cache.directory.join("witnesses").join(self.check.build_file_stem() + ".facts")
    }

    fn compute_checksum(&self, stored: &str) -> String {
        blake3::keyed_hash(self.key.as_bytes(), stored.as_bytes()).to_string()
    }

    /// Reads the cached answer for the same inputs, and refreshes its modification time.
    pub fn load_entry(&self) -> Option<Entry> {
        let text = fs::read_to_string(self.get_answer_path()).ok()?;
        let (_, stored) =
            text.split_once('\n').filter(|(checksum, stored)| *checksum == self.compute_checksum(stored))?;
        let _ = File::open(self.get_answer_path()).and_then(|file| file.set_modified(SystemTime::now()));
        Some(Entry { cached: true, ..self.restore_entry(serde_json::from_str(stored).ok()?) })
    }

    /// Reads the check's most recent witness, if it is still valid for the schema.
    pub fn load_witness(&self) -> Option<Facts> {
        let source = Source::read(&self.get_witness_path()).ok()?;
        Some(NamedDatabase::parse(&source, self.workspace.schema()).ok()?.facts())
    }

    /// Stores the witness. Also stores `report`, unless a longer timeout could change it.
    pub fn store_entry(&self, report: Report, example: Option<&Example>) -> Entry {
        let facts = example.map(|example| example.database.to_text(self.workspace.schema()));
        let stored = Stored { report, facts };
        let Report { verdict, possibly_vacuous, .. } = stored.report;
        let has_undecided_values =
            stored.report.robustness.as_ref().is_some_and(|robustness| robustness.counts.unknown > 0);
        if verdict != Outcome::Unknown
            && !has_undecided_values
            && possibly_vacuous != Some(true)
            && !self.check.options.cancellation.is_cancelled()
        {
            let json = to_json(&stored);
            self.cache
                .write_or_warn(&self.get_answer_path(), &format!("{}\n{json}", self.compute_checksum(&json)));
        }
        self.restore_entry(stored)
    }

    fn restore_entry(&self, Stored { report, facts }: Stored) -> Entry {
        let file = self.get_witness_path();
        let ensure_written = |text: &String| {
            fs::read(&file).is_ok_and(|contents| contents == text.as_bytes())
                || self.cache.write_or_warn(&file, text)
        };
        let witness_file = facts.filter(ensure_written).map(|_| file.display().to_string());
        Entry { witness_file, ..Entry::new(&self.check.name, report) }
    }
}
