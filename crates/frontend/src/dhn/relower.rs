//! Lowering loaded files a second time: as written, or with their models replaced by uninterpreted symbols.
//! It reads nothing from the disk.

use std::hash::Hash;
use std::sync::Arc;

use dhncheck_core::error::Result;
use dhncheck_core::number::Tensor;
use dhncheck_core::query::Classifier;
use dhncheck_core::term::{Formula, FormulaNode, Rewriter, Term, TermGraph};
use dhncheck_grammar::ast::Item;
use dhncheck_grammar::parse::parse;
use rustc_hash::FxHashMap;

use super::load::Loader;
use super::markers::Markers;
use super::scope::{Definition, FileId};

/// Classifiers with the [`Markers`] that keep their arithmetic as it is written.
pub struct MarkedClassifiers {
    /// A copy of the loader's graph, with the new terms added.
    pub graph: TermGraph,
    pub markers: Markers,
    pub classifiers: Vec<Classifier>,
}

impl Loader {
    /// Whether the file of `classifier`, or one that it imports, has a parameter of 32 bits or fewer.
    pub fn has_float32_weights(&self, classifier: &Classifier) -> bool {
        self.list_dependencies(classifier.origin.file_index)
            .into_iter()
            .any(|file| self.file_states[file].model.has_float32_weights())
    }

    /// Whether any loaded file has such a parameter.
    pub fn has_any_float32_weights(&self) -> bool {
        self.file_states.iter().any(|file_state| file_state.model.has_float32_weights())
    }

    /// Lowers those `classifiers` again for which `is_selected` is true, and copies the others.
    pub fn lower_as_written(
        &self,
        classifiers: &[&Classifier],
        is_selected: impl Fn(&Classifier) -> bool,
    ) -> Result<MarkedClassifiers> {
        let mut relowering = Relowering::new(self, Some(Markers::default()));
        let mut marked = Vec::new();
        for &classifier in classifiers {
            if !is_selected(classifier) {
                marked.push(classifier.clone());
                continue;
            }
            for file in self.list_dependencies(classifier.origin.file_index) {
                relowering.lower_file(file)?;
            }
            let (copy, _) = relowering.files[&classifier.origin.file_index];
            let Classifier { accept, score, .. } =
                relowering.loader.get_classifier(copy, classifier.name.as_ref())?;
            marked.push(Classifier { accept, score, ..classifier.clone() });
        }
        let Loader { graph, markers, .. } = relowering.loader;
        Ok(MarkedClassifiers { graph, markers: markers.unwrap_or_default(), classifiers: marked })
    }

    /// The `accept` of `property` for arbitrary models, with the graph that it is in.
    ///
    /// Each truth value that an imported model defines, and each comparison of its numbers, becomes a new label.
    pub fn abstract_models(&self, property: &Classifier) -> Result<(TermGraph, Formula)> {
        let mut relowering = Relowering::new(self, None);
        for file in self.list_dependencies(property.origin.file_index) {
            relowering.lower_file(file)?;
            if file != property.origin.file_index && self.is_model_file(file) {
                relowering.abstract_definitions(file);
            }
        }
        let (copy, _) = relowering.files[&property.origin.file_index];
        let accept = relowering.loader.get_classifier(copy, property.name.as_ref())?.accept;
        let abstract_comparison = |graph: &mut TermGraph, original: Term, rebuilt: Term| {
            let is_model_parameter =
                |term: Term| graph.get_tensor(term).is_some_and(|tensor| tensor.name().is_some());
            match original {
                Term::Formula(formula)
                    if matches!(graph.get_formula_node(formula), FormulaNode::Positive(_))
                        && graph.collect_subterms([original]).into_iter().any(is_model_parameter) =>
                {
                    Term::Formula(graph.declare_label())
                }
                _ => rebuilt,
            }
        };
        let mut graph = relowering.loader.graph;
        let accept = Rewriter::new(abstract_comparison).rewrite_formula(&mut graph, accept);
        Ok((graph, accept))
    }
}

struct Relowering<'a> {
    original: &'a Loader,
    loader: Loader,
    /// For each original file that is lowered: its id in `loader`, and the hash of its source.
    files: FxHashMap<FileId, (FileId, u64)>,
}

impl<'a> Relowering<'a> {
    fn new(original: &'a Loader, markers: Option<Markers>) -> Self {
        let mut loader = Loader::default();
        loader.graph = original.graph.clone();
        loader.markers = markers;
        Self { original, loader, files: FxHashMap::default() }
    }

    /// Replaces each truth value that the lowered `file` defines by a new label, and each vector by a new parameter
    /// times that label, which no constructor simplifies.
    fn abstract_definitions(&mut self, file: FileId) {
        let Loader { graph, scopes, file_states, .. } = &mut self.loader;
        let (copy, _) = self.files[&file];
        let local_symbols = scopes[copy].names.values_mut().filter(|entry| entry.origin.0 == copy);
        let accept_definition = file_states[copy].accept.iter_mut().map(|accept| &mut accept.definition);
        for definition in local_symbols.map(|entry| &mut entry.definition).chain(accept_definition) {
            let Definition::Unary { term, closed } = definition else { continue };
            let label = graph.declare_label();
            *closed = false;
            *term = match *term {
                Term::Formula(_) => Term::Formula(label),
                Term::Vector(vector) => {
                    let width = graph.width(vector);
                    let parameter =
                        graph.constant(Arc::new(Tensor::from_weights("model", width, vec![1.0; width])));
                    let indicator = graph.indicator(label);
                    Term::Vector(graph.multiply(parameter, indicator))
                }
            };
        }
    }

    /// The files that `file` imports must have been lowered.
    fn lower_file(&mut self, file: FileId) -> Result<()> {
        if self.files.contains_key(&file) {
            return Ok(());
        }
        let file_state = &self.original.file_states[file];
        let (tree, items) = parse(&file_state.model.source)?;
        let copy = self.loader.add_file(tree, &items, file_state.weights.clone());
        let mut imported_files = file_state.imports.iter();
        if let Some(markers) = &mut self.loader.markers {
            markers.source_hash = 0;
        }
        for (item, span) in &items {
            match *item {
                // Paths do not enter the hash, and assumptions are exact.
                Item::Weights(_) | Item::Assume(_) => {}
                Item::Import { path, alias } => {
                    let (imported, hash) =
                        self.files[imported_files.next().expect("each import was recorded")];
                    self.extend_source_hash(hash);
                    self.loader.define_imported_names(copy, imported, path, alias)?;
                }
                _ => {
                    self.extend_source_hash(&file_state.model.source.text[span.byte_range()]);
                    self.loader.load_item(copy, item, *span)?;
                }
            }
        }
        let source_hash = self.loader.markers.as_ref().map_or(0, |markers| markers.source_hash);
        self.files.insert(file, (copy, source_hash));
        Ok(())
    }

    fn extend_source_hash(&mut self, part: impl Hash) {
        if let Some(markers) = &mut self.loader.markers {
            markers.extend_source_hash(part);
        }
    }
}
