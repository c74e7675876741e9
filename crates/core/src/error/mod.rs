//! Errors in user input, with the source span that each refers to.

mod decode;
mod source;

use std::fmt;
use std::path::Path;

use annotate_snippets::{Group, Level, Renderer};

pub use self::decode::decode_text;
pub use self::source::{Source, SourceSpan};

/// The result of an operation that reads user input.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// The text does not follow the grammar.
    Syntax,
    /// A name is undefined, defined twice, or refers to the wrong kind of item.
    Name,
    /// Widths or types do not match.
    Shape,
    /// An expression violates the unary rule.
    UnaryRule,
    /// Declarations conflict with each other.
    Schema,
    /// Weights are missing or unusable.
    Weights,
    /// A database violates a declaration.
    Data,
    /// No database satisfies the assumptions and bounds, so every property would hold vacuously.
    Contradiction,
    /// A classifier is outside the fragment that a translation needs.
    Fragment,
    /// A certificate is corrupt, invalid, or for another question.
    Certificate,
    /// The input exceeds a limit in [`crate::limits`].
    Limit,
}

/// An input error. `Display` renders the source line and the help text, if present; `{:#}` adds colour.
#[derive(Clone, Debug)]
pub struct Error(Box<ErrorDetails>);

#[derive(Clone, Debug)]
struct ErrorDetails {
    kind: ErrorKind,
    message: String,
    span: Option<SourceSpan>,
    help: Option<String>,
}

impl Error {
    /// Creates an error without a source span or help text.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(ErrorDetails { kind, message: message.into(), span: None, help: None }))
    }

    /// Creates an I/O error with the message "cannot `verb` `path`: `cause`".
    pub fn io(verb: &str, path: &Path, cause: &dyn fmt::Display) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {verb} {}: {cause}", path.display()))
    }

    /// Sets the source span, unless one is already set: the innermost span is the most precise.
    #[must_use]
    pub fn with_span(mut self, span: SourceSpan) -> Self {
        self.0.span.get_or_insert(span);
        self
    }

    /// Sets the help text, which tells the user how to fix the error.
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// The error category.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The one-line description.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The source span, if the error is in a text file.
    pub fn span(&self) -> Option<&SourceSpan> {
        self.0.span.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = Group::with_title(Level::ERROR.primary_title(self.message()))
            .elements(self.span().map(SourceSpan::to_snippet))
            .elements(self.0.help.as_deref().map(|help| Level::HELP.message(help)));
        let renderer = if f.alternate() { Renderer::styled() } else { Renderer::plain() };
        f.write_str(&renderer.render(&[group]))
    }
}

impl std::error::Error for Error {}
