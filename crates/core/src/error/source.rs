//! Source files and spans within them.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// A source file, retained so that diagnostics can quote it.
#[derive(Debug)]
pub struct Source {
    /// The path as the user, or an `import`, wrote it.
    pub path: PathBuf,
    /// The contents, without a byte order mark.
    pub text: String,
    /// For generated text, the file that it was translated from. Spans map back to that file.
    original: Option<Arc<Source>>,
}

impl Source {
    /// Creates a source from in-memory `text`. Imports and weights are resolved relative to the directory of `path`.
    pub fn new(path: impl Into<PathBuf>, text: &str) -> Arc<Self> {
        Self::from_decoded_text(path.into(), text.trim_start_matches('\u{feff}').to_owned())
    }

    /// Creates a source from `text` whose byte order mark is already removed.
    pub(super) fn from_decoded_text(path: PathBuf, text: String) -> Arc<Self> {
        Arc::new(Self { path, text, original: None })
    }

    /// Wraps `.dhn` `text` that was generated from this file. Each section of `text` must follow a marker from
    /// [`SourceSpan::format_marker`].
    pub fn create_translation(self: &Arc<Self>, text: String) -> Arc<Self> {
        Arc::new(Self { path: self.path.clone(), text, original: Some(Arc::clone(self)) })
    }

    /// Returns the span of the range `bytes`. In a translation, returns the original span from the preceding marker.
    pub fn create_span(self: &Arc<Self>, bytes: Range<usize>) -> SourceSpan {
        let Some(original) = &self.original else { return SourceSpan { source: Arc::clone(self), bytes } };
        let original_range = self.text[..bytes.start].rsplit_once("\n#").and_then(|(_, marker)| {
            let (start, end) = marker.lines().next()?.split_once("..")?;
            Some(start.parse().ok()?..end.parse().ok()?)
        });
        original.create_span(original_range.unwrap_or(0..0))
    }
}

/// A byte range in a source file. It displays as `path:line:column`.
#[derive(Clone)]
pub struct SourceSpan {
    source: Arc<Source>,
    bytes: Range<usize>,
}

impl SourceSpan {
    /// The path of the source file.
    pub fn path(&self) -> &Path {
        &self.source.path
    }

    /// The source text in the span.
    pub fn text(&self) -> &str {
        &self.source.text[self.bytes.clone()]
    }

    /// Returns the 1-based line and column of the start of the span.
    pub fn compute_line_and_column(&self) -> (usize, usize) {
        let before = &self.source.text[..self.bytes.start];
        let line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }

    /// Formats a `.dhn` comment that maps the text after it in a [`Source::create_translation`] to this span.
    pub fn format_marker(&self) -> String {
        format!("\n#{:?}\n", self.bytes)
    }

    /// Renders `note` with the source line, underlining this span.
    pub fn render_note(&self, note: &str) -> String {
        Renderer::plain().render(&[Level::NOTE.secondary_title(note).element(self.to_snippet())])
    }

    pub(super) fn to_snippet(&self) -> Snippet<'_, annotate_snippets::Annotation<'_>> {
        Snippet::source(&self.source.text)
            .path(self.source.path.to_string_lossy())
            .annotation(AnnotationKind::Primary.span(self.bytes.clone()))
    }
}

impl fmt::Display for SourceSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (line, column) = self.compute_line_and_column();
        write!(f, "{}:{line}:{column}", self.path().display())
    }
}

impl fmt::Debug for SourceSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
