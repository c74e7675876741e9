//! The entry point of the library: loads files, and decides questions about them.

use std::path::{Path, PathBuf};
use std::time::Instant;

use dhncheck_core::query::{Assumption, Bounds, Classifier, Question};
use dhncheck_eval::evaluation::{Evaluation, Precision, evaluate_classifier};
use dhncheck_eval::explain::explain_verdict;
use dhncheck_frontend::dhn::{Loader, ModelFile};
use dhncheck_solve::{self as solve, Answer, Classification, EngineKind, Options, Verdict};

use crate::budget::AbortReason;
use crate::data::{NamedDatabase, Notice, Schema};
use crate::data_validation::{require_current_schema, require_in_scope};
use crate::error::{Error, ErrorKind, Result, Source, SourceSpan};
use crate::files::has_extension;
use crate::hint::decide_with_data;
use crate::sql::{self, Dialect};
use crate::stack::run_with_large_stack;
use crate::term::TermGraph;
use crate::vacuity::check_vacuity;

/// A set of loaded files. Their declarations are merged, and all their assumptions apply to every question.
///
/// After a load error, discard the workspace: it may contain part of the invalid file.
#[derive(Default)]
pub struct Workspace {
    pub(crate) loader: Loader,
}

impl Workspace {
    /// Creates an empty workspace.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads a `.sql` file, or a `.dhn` file with its imports and weights, and returns its classifier.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<Classifier> {
        self.load_model(path.as_ref()).map(|(classifier, _)| classifier)
    }

    /// Like [`Self::load`], but also returns the parameters that the file declares.
    pub(crate) fn load_model(&mut self, path: &Path) -> Result<(Classifier, ModelFile)> {
        let file = run_with_large_stack(|| self.loader.load(path))?;
        Ok((self.loader.get_classifier(file, path)?, self.loader.get_model_file(file).clone()))
    }

    /// Loads `text` as if it were the `.dhn` file at `path`, and returns its classifier.
    pub fn load_text(&mut self, path: impl AsRef<Path>, text: &str) -> Result<Classifier> {
        self.loader.load_text(path, text)
    }

    /// Loads a `.dhn` file for its declarations and assumptions alone.
    pub fn assume(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        run_with_large_stack(|| self.loader.load(path)).map(drop)
    }

    /// Loads `paths` with SQL queries last, so that they can use the tables of the other files. Does nothing if no path
    /// is SQL. Call it before [`Self::load`].
    pub fn preload<'a>(&mut self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let (mut queries, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| sql::is_sql(path));
        if queries.is_empty() {
            return Ok(());
        }
        run_with_large_stack(|| {
            queries.sort_by_cached_key(|path| !dhncheck_frontend::sql::creates_tables(path))
        });
        others.into_iter().chain(queries).try_for_each(|path| self.assume(path))
    }

    /// Loads the classifiers in `files` and the assumptions in `assume`. Returns the classifiers in the order of
    /// `files`.
    pub fn load_all(&mut self, files: &[PathBuf], assume: &[PathBuf]) -> Result<Vec<Classifier>> {
        self.preload(files.iter().chain(assume))?;
        let classifiers = files.iter().map(|file| self.load(file)).collect::<Result<_>>()?;
        assume.iter().try_for_each(|file| self.assume(file))?;
        Ok(classifiers)
    }

    /// Returns a SQL query that computes `value`, `accept` and `score` for each value, as [`Self::evaluate`] does.
    pub fn to_sql(&self, classifier: &Classifier, dialect: Dialect) -> Result<String> {
        self.require_usable(&[classifier])?;
        run_with_large_stack(|| dhncheck_translate::sql::to_sql(self.graph(), classifier, dialect))
    }

    /// Returns `data` as a SQLite script, with a table for each relation and feature.
    pub fn to_inserts(&self, data: &NamedDatabase) -> String {
        dhncheck_translate::sql::to_inserts(data, self.schema(), &self.loader.catalogue)
    }

    /// Whether the `.dhn`, `.sql` or weights file at `path` has been read.
    pub fn has_read(&self, path: &Path) -> bool {
        self.loader.has_read(path)
    }

    /// The term graph of all loaded files. It is not part of the stable API.
    #[doc(hidden)]
    pub fn graph(&self) -> &TermGraph {
        &self.loader.graph
    }

    /// The merged declarations.
    pub fn schema(&self) -> &Schema {
        self.graph().schema()
    }

    /// The assumptions of every file loaded.
    pub fn assumptions(&self) -> &[Assumption] {
        &self.loader.assumptions
    }

    /// Returns the fragment of `question`, and whether its class is decidable within `bounds`.
    ///
    /// # Panics
    ///
    /// If another workspace loaded one of the classifiers.
    pub fn classify(&self, question: Question, bounds: Bounds) -> Classification {
        let is_loaded_here = |classifier| self.loader.owns(classifier);
        assert!(
            question.classifiers().into_iter().all(is_loaded_here),
            "a classifier was loaded by another workspace"
        );
        run_with_large_stack(|| solve::classify_question(self.graph(), self.assumptions(), question, bounds))
    }

    /// Decides `question` over all databases in scope. An unknown verdict carries its reason.
    ///
    /// Fails if a classifier has no weights, or if the scope is empty.
    pub fn decide(&self, question: Question, options: &Options) -> Result<Answer> {
        self.require_answerable(&question.classifiers(), options)?;
        run_with_large_stack(|| {
            let started = Instant::now();
            let mut answer = decide_with_data(&self.loader, question, options)?;
            if answer.verdict == Verdict::Holds && answer.example.is_none() {
                let vacuity = check_vacuity(
                    &self.loader,
                    question,
                    &options.with_remaining_timeout(started),
                    answer.elapsed,
                );
                answer.vacuity = vacuity.or(answer.vacuity);
                answer.elapsed = started.elapsed();
            }
            Ok(answer)
        })
    }

    pub(crate) fn require_answerable(&self, classifiers: &[&Classifier], options: &Options) -> Result<()> {
        self.require_usable(classifiers)?;
        if options.bounds.max_size == Some(0) {
            return Err(Error::new(ErrorKind::Contradiction, "`max_size` is 0; expected at least 1"));
        }
        if options.float32 && options.exact {
            return Err(Error::new(ErrorKind::Shape, "the options `float32` and `exact` exclude each other"));
        }
        options.hint_data.iter().try_for_each(|data| require_current_schema(data, self.schema()))?;
        let Some(scope) = &options.data_scope else { return Ok(()) };
        if let Some(engine) = options.engine.filter(|&engine| engine != EngineKind::Perturbation) {
            return Err(Error::new(
                ErrorKind::Shape,
                format!("the `{engine}` engine does not support the option `data`"),
            )
            .with_help("leave out `engine`"));
        }
        require_current_schema(&scope.data, self.schema())?;
        run_with_large_stack(|| {
            require_in_scope(self.graph(), self.assumptions(), &scope.data, options.bounds)
        })
    }

    /// Reads a `.facts` file, a directory of CSV or Parquet files, or a SQLite file, which must meet the declarations.
    /// Also returns notices about the rows of tables that were merged or dropped.
    pub fn read_data(&self, path: impl AsRef<Path>) -> Result<(NamedDatabase, Vec<Notice>)> {
        let path = path.as_ref();
        if path.is_dir() || path.is_file() && !has_extension(path, &["facts", "txt"]) {
            return dhncheck_tables::read_tables(path, self.schema());
        }
        Ok((NamedDatabase::parse(&Source::read(path)?, self.schema())?, Vec::new()))
    }

    /// Returns the facts and matches that determine the verdict of `classifier` on the value `name`, as indented lines.
    pub fn explain(&self, classifier: &Classifier, data: &NamedDatabase, name: &str) -> Result<Vec<String>> {
        self.require_usable(&[classifier])?;
        let value = data.names.find(name).ok_or_else(|| {
            Error::new(ErrorKind::Data, format!("the database has no value `{name}`"))
                .with_help(format!("its first value is `{}`", &data.names[0]))
        })?;
        run_with_large_stack(|| explain_verdict(self.graph(), data, classifier, value))
            .map_err(|reason| build_evaluation_error(name, &reason))
    }

    /// Evaluates `classifier` at each value of `data`, in the order of `data.names`.
    pub fn evaluate(
        &self,
        classifier: &Classifier,
        data: &NamedDatabase,
        precision: Precision,
    ) -> Result<Vec<Evaluation>> {
        self.require_usable(&[classifier])?;
        run_with_large_stack(|| evaluate_classifier(self.graph(), &data.database, classifier, precision))
            .map_err(|(value, reason)| build_evaluation_error(&data.names[value as usize], &reason))
    }

    /// Fails unless this workspace loaded each of `classifiers`, and they and the assumptions have all their weights.
    pub(crate) fn require_usable(&self, classifiers: &[&Classifier]) -> Result<()> {
        if let Some(foreign) = classifiers.iter().find(|classifier| !self.loader.owns(classifier)) {
            return Err(Error::new(
                ErrorKind::Name,
                format!("{} was loaded by another workspace", foreign.name),
            )
            .with_help("load all files of a question into one `Workspace`"));
        }
        let untrained_in_assumptions =
            self.assumptions().iter().map(|assumption| &assumption.untrained_parameter);
        let missing: Option<&SourceSpan> = classifiers
            .iter()
            .map(|classifier| &classifier.untrained_parameter)
            .chain(untrained_in_assumptions)
            .flatten()
            .next();
        missing.map_or(Ok(()), |span| {
            Err(Error::new(ErrorKind::Weights, "this parameter has no weights")
                .with_span(span.clone())
                .with_help("fit it with `dhncheck train`, or add a line such as `weights \"model.safetensors\"` to its file"))
        })
    }
}

pub(crate) fn build_evaluation_error(name: &str, reason: &AbortReason) -> Error {
    Error::new(ErrorKind::Limit, format!("cannot evaluate `{name}`: {reason}"))
}
