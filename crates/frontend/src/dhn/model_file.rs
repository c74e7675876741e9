//! The parameters of a model file, and the rewriting of its source to use new weights.

use std::path::Path;
use std::sync::Arc;

use dhncheck_core::error::{Error, Result, Source};
use dhncheck_core::files::{canonicalise_parent, compute_relative_path, parent_directory};
use dhncheck_core::number::Tensor;
use dhncheck_grammar::ast::{Item, Span, Tree};
use dhncheck_grammar::printer::{PathLiteral, format_weights};

use super::markers::WeightPrecision;

/// A tensor that a file declares.
#[derive(Clone)]
pub struct Parameter {
    pub tensor: Arc<Tensor>,
    pub shape: Vec<usize>,
    pub init: WeightInit,
    pub precision: WeightPrecision,
    /// Whether a `buffer` item declares it.
    pub is_buffer: bool,
}

/// How training initialises a parameter.
#[derive(Clone, Copy, PartialEq)]
pub enum WeightInit {
    /// From the weights file.
    Stored,
    Constant(f64),
    /// Uniformly at random in `[-bound, bound]`, for the given bound.
    Uniform(f64),
}

impl WeightInit {
    /// The default initialisation of `torch.nn.Linear`.
    pub(super) fn from_fan_in(fan_in: usize) -> Self {
        Self::Uniform((fan_in as f64).sqrt().recip())
    }
}

/// The information needed to rewrite a model file for another path and weights file.
#[derive(Clone)]
pub struct ModelFile {
    pub parameters: Vec<Parameter>,
    pub source: Arc<Source>,
    import_spans: Vec<Span>,
    /// The span of the weights path, or an empty span at the insertion point for a `weights` item.
    weights_span: Span,
}

impl ModelFile {
    pub(super) fn new(tree: &Tree, items: &[(Item, Span)]) -> Self {
        let imports = items
            .iter()
            .filter_map(|(item, _)| if let Item::Import { path, .. } = item { Some(*path) } else { None });
        let weights_path = items
            .iter()
            .find_map(|(item, _)| if let Item::Weights(path) = item { Some(*path) } else { None });
        let first_item_offset = items
            .iter()
            .find(|(item, _)| !matches!(item, Item::Import { .. }))
            .map_or(0, |(_, span)| span.start as usize);
        // Comments directly above the first item belong to it, so the insertion point precedes them.
        let preceding_lines = tree.source.text[..first_item_offset].split_inclusive('\n').rev();
        let start = first_item_offset
            - preceding_lines.take_while(|line| line.starts_with('#')).map(str::len).sum::<usize>();
        Self {
            parameters: Vec::new(),
            source: Arc::clone(&tree.source),
            import_spans: imports.collect(),
            weights_span: weights_path.unwrap_or(Span { start: start as u32, end: start as u32 }),
        }
    }

    pub(super) fn has_float32_weights(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.precision == WeightPrecision::Single)
    }

    /// Returns the source text adjusted for saving at `path`: imports are made relative to `path`, and the `weights`
    /// item names `weights_path`, in the same directory.
    pub fn rewrite_source(&self, path: &Path, weights_path: PathLiteral) -> Result<String> {
        let weights_edit = if self.weights_span.start == self.weights_span.end {
            format_weights(weights_path) + "\n"
        } else {
            weights_path.to_string()
        };
        let mut text = self.source.text.clone();
        let mut edits = vec![(self.weights_span, weights_edit)];
        let (old_path, new_path) = (canonicalise_parent(&self.source.path)?, canonicalise_parent(path)?);
        for &span in self.import_spans.iter().filter(|_| old_path.parent() != new_path.parent()) {
            let imported = parent_directory(&old_path).join(text[span.byte_range()].trim_matches('"'));
            let relative_path = compute_relative_path(path, &imported)?;
            edits.push((span, build_path_literal(&relative_path.to_string_lossy())?.to_string()));
        }
        edits.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
        for (span, edit) in edits {
            text.replace_range(span.byte_range(), &edit);
        }
        Ok(text)
    }
}

fn build_path_literal(path: &str) -> Result<PathLiteral<'_>> {
    PathLiteral::new(path)
        .ok_or_else(|| Error::io("name", Path::new(path), &"a path in a `.dhn` file cannot hold a quote"))
}
