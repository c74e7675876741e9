//! Conversion of the SQL parser's line and column locations to source spans.

use std::sync::Arc;

use dhncheck_core::error::{Source, SourceSpan};
use itertools::Itertools;
use sqlparser::ast::Spanned;
use sqlparser::tokenizer::{Location, Span};

pub(super) struct SourceMap {
    pub source: Arc<Source>,
    /// The byte offset of each character.
    character_offsets: Vec<usize>,
    /// The character index at which each line starts.
    line_starts: Vec<usize>,
    /// The spans of the comma-separated items in top-level parentheses. Set by `parse`.
    pub item_spans: Vec<Span>,
    /// The span of the query's first token: the fallback for nodes to which the parser gives no span.
    pub query_start: Span,
}

impl SourceMap {
    pub fn new(source: &Arc<Source>) -> Self {
        let line_starts = source.text.chars().positions(|character| character == '\n').map(|end| end + 1);
        let character_offsets = source.text.char_indices().map(|(byte, _)| byte).collect();
        Self {
            source: Arc::clone(source),
            character_offsets,
            line_starts: [0].into_iter().chain(line_starts).collect(),
            item_spans: Vec::new(),
            query_start: Span::empty(),
        }
    }

    pub fn locate_node(&self, node: &impl Spanned) -> SourceSpan {
        self.convert_span(node.span())
    }

    /// The full span of a column or constraint in `CREATE TABLE`. The parser's span omits its keywords.
    pub fn locate_table_item(&self, node: &impl Spanned) -> SourceSpan {
        let node_span = node.span();
        let item = self.item_spans.get(self.item_spans.partition_point(|item| item.end <= node_span.start));
        self.convert_span(item.copied().filter(|item| item.start <= node_span.start).unwrap_or(node_span))
    }

    pub fn convert_span(&self, span: Span) -> SourceSpan {
        let span = if span == Span::empty() { self.query_start } else { span };
        let start = self.get_byte_offset(span.start);
        self.source.create_span(start..self.get_byte_offset(span.end).max(start))
    }

    fn get_byte_offset(&self, Location { line, column }: Location) -> usize {
        let start = self.line_starts.get((line as usize).saturating_sub(1));
        let byte =
            start.and_then(|start| self.character_offsets.get(start + (column as usize).saturating_sub(1)));
        byte.copied().unwrap_or(self.source.text.len())
    }
}
