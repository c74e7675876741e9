//! One question about files, as the command line or a manifest states it.

use std::fmt;
use std::path::PathBuf;
use std::time::Instant;

use dhncheck_core::query::{Classifier, Question};
use dhncheck_solve::{Answer, Options, Vacuity, Verdict};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::data_options::DataOptions;
use crate::error::{Error, ErrorKind, Result, SourceSpan};
use crate::robustness::{Robustness, RobustnessOptions};
use crate::workspace::Workspace;

/// Which question is asked. It displays as the name of its command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// See [`Question::Empty`].
    Empty,
    /// See [`Question::Nonempty`].
    Nonempty,
    /// See [`Question::Subsumes`].
    Subsumes,
    /// See [`Question::Equivalent`].
    Equivalent,
    /// See [`Workspace::check_robustness`]. It has no [`Question`], and no single [`Answer`].
    Robust,
}

impl Kind {
    /// Builds the question of this kind about `classifiers`. Fails if their number is wrong for the kind.
    pub fn build_question(self, classifiers: &[Classifier]) -> Result<Question<'_>> {
        match (self, classifiers) {
            (Self::Empty, [classifier]) => Ok(Question::Empty(classifier)),
            (Self::Nonempty, [classifier]) => Ok(Question::Nonempty(classifier)),
            (Self::Subsumes, [first, second]) => Ok(Question::Subsumes(first, second)),
            (Self::Equivalent, [first, second]) => Ok(Question::Equivalent(first, second)),
            (Self::Robust, _) => Err(Error::new(
                ErrorKind::Shape,
                "`robust` has a verdict for each value, and no single answer",
            )),
            _ => Err(Error::new(
                ErrorKind::Shape,
                format!("wrong number of files for `{self}`: found {}", classifiers.len()),
            )),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// What the gate does with the certificate of a check. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct CertificatePolicy {
    /// The certificate file.
    pub path: PathBuf,
    /// Whether the gate writes the file if the check holds, unless the file already confirms that.
    pub is_written: bool,
    /// Whether the check passes only if the file confirms it. That is also so with `is_written`.
    pub is_required: bool,
}

/// A question, with its files and options.
#[derive(Clone, Debug)]
pub struct Check {
    /// The name shown in reports.
    pub name: String,
    /// The source span of the check in a manifest; `None` if it is not from a manifest.
    pub span: Option<SourceSpan>,
    /// The kind of question.
    pub kind: Kind,
    /// The paths of the one or two classifiers.
    pub files: Vec<PathBuf>,
    /// Files of further declarations and assumptions.
    pub assume: Vec<PathBuf>,
    /// If given, only this file, those in `assume` and their imports may declare or assume anything.
    pub schema: Option<PathBuf>,
    /// Whether a vacuous proof passes the gate.
    pub allow_vacuous: bool,
    /// What the gate does with its certificate.
    pub certificate: CertificatePolicy,
    /// The data that restricts the scope, or serves as a hint.
    pub data: DataOptions,
    /// The options that only [`Kind::Robust`] reads.
    pub robustness: RobustnessOptions,
    /// The solver options. The timeout includes loading.
    pub options: Options,
}

impl Check {
    /// Creates a check with no `schema`, named after the equivalent command line.
    pub fn new(kind: Kind, files: Vec<PathBuf>, assume: Vec<PathBuf>, options: Options) -> Self {
        let name = format!("{kind} {}", files.iter().map(|file| file.display()).join(" "));
        Self {
            name,
            span: None,
            kind,
            files,
            assume,
            schema: None,
            allow_vacuous: false,
            certificate: CertificatePolicy::default(),
            data: DataOptions::default(),
            robustness: RobustnessOptions::default(),
            options,
        }
    }

    /// Loads the files and decides the question.
    ///
    /// Assumptions already loaded into `workspace` also restrict the scope, so use a new workspace for each check.
    pub fn run(&self, workspace: &mut Workspace) -> Result<Answer> {
        let started = Instant::now();
        let classifiers = self.load(workspace)?;
        let options = workspace.load_data_options(&self.data, self.options.clone())?;
        self.decide(workspace, &classifiers, &options.with_remaining_timeout(started))
    }

    /// Loads the files into `workspace`, and returns the classifiers in the order of `files`.
    pub fn load(&self, workspace: &mut Workspace) -> Result<Vec<Classifier>> {
        workspace.preload(self.schema.iter().chain(&self.files).chain(&self.assume))?;
        self.schema.iter().try_for_each(|file| workspace.assume(file))?;
        let classifiers = self.files.iter().map(|file| workspace.load(file)).collect::<Result<_>>()?;
        self.assume.iter().try_for_each(|file| workspace.assume(file))?;
        self.schema.iter().try_for_each(|schema| self.require_only_schema(workspace, schema))?;
        log::debug!(
            "loaded {}: {} terms",
            self.name,
            workspace.graph().get_node_counts().0 + workspace.graph().get_node_counts().1
        );
        Ok(classifiers)
    }

    /// Decides the question about the loaded `classifiers`. For a manifest check that holds, fails if a classifier's
    /// own declarations or assumptions restrict the scope.
    pub(crate) fn decide(
        &self,
        workspace: &Workspace,
        classifiers: &[Classifier],
        options: &Options,
    ) -> Result<Answer> {
        let answer = workspace.decide(self.kind.build_question(classifiers)?, options)?;
        if self.span.is_some() && answer.verdict == Verdict::Holds {
            self.require_shared_constraints(workspace, classifiers, &[])?;
        }
        Ok(answer)
    }

    /// Like [`Self::decide`], for [`Kind::Robust`]. Calls `on_progress` with the numbers of decided and of all values.
    pub(crate) fn decide_robustness(
        &self,
        workspace: &Workspace,
        classifiers: &[Classifier],
        options: &Options,
        on_progress: &(dyn Fn(usize, usize) + Sync),
    ) -> Result<Robustness> {
        let [classifier] = classifiers else {
            return Err(Error::new(
                ErrorKind::Shape,
                format!("`robust` takes one file; found {}", classifiers.len()),
            ));
        };
        if self.span.is_some() {
            self.require_shared_constraints(workspace, classifiers, &[])?;
        }
        workspace.check_robustness(classifier, &self.robustness, options, on_progress)
    }

    /// Like [`Self::run`], for [`Kind::Robust`]. Calls `on_progress` with the numbers of decided and of all values.
    pub fn run_robustness(
        &self,
        workspace: &mut Workspace,
        on_progress: &(dyn Fn(usize, usize) + Sync),
    ) -> Result<Robustness> {
        let started = Instant::now();
        let classifiers = self.load(workspace)?;
        let options = workspace.load_data_options(&self.data, self.options.clone())?;
        self.decide_robustness(workspace, &classifiers, &options.with_remaining_timeout(started), on_progress)
    }

    /// Points `error` at the check in its manifest, if it has one.
    pub(crate) fn attach_span(&self, error: Error) -> Error {
        self.span.iter().fold(error, |error, span| error.with_span(span.clone()))
    }

    /// A file name without an extension, from the name of the check. Its hash suffix distinguishes names that differ
    /// only in punctuation.
    pub(crate) fn build_file_stem(&self) -> String {
        let words = self.name.split(|character: char| !character.is_ascii_alphanumeric());
        let slug = words.filter(|word| !word.is_empty()).join("-");
        format!("{slug:.60}-{:.8}", blake3::hash(self.name.as_bytes()).to_hex())
    }

    /// Returns the reason why `answer` is vacuous, or `None` if it is not or `allow_vacuous` is set.
    pub fn find_unintended_vacuity<'a>(&self, answer: &'a Answer) -> Option<&'a str> {
        match &answer.vacuity {
            Some(Vacuity::Proved(reason)) if !self.allow_vacuous => Some(reason),
            _ => None,
        }
    }
}
