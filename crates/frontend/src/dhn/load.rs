//! Loading a file: its items in order, and the files that it imports.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dhncheck_core::data::{Relation, Weights};
use dhncheck_core::error::{Error, ErrorKind, Result, Source, SourceSpan};
use dhncheck_core::limits;
use dhncheck_core::query::{Assumption, Classifier, ClassifierOrigin};
use dhncheck_core::stack::run_with_large_stack;
use dhncheck_core::term::TermGraph;
use dhncheck_grammar::ast::{Item, Span, Tree};
use dhncheck_grammar::parse::parse;
use rustc_hash::FxHashMap;

use super::lower::{AcceptItem, Lowering};
use super::markers::Markers;
use super::model_file::ModelFile;
use super::scope::{Definition, FileId, Scope, Symbol, Template};
use crate::sql::{Catalogue, is_sql};

/// The per-file state other than the symbol table.
pub(super) struct FileState {
    is_loaded: bool,
    pub accept: Option<AcceptItem>,
    pub untrained_parameter: Option<SourceSpan>,
    pub model: ModelFile,
    pub weights: Option<Arc<Weights>>,
    /// The file that each `import` names.
    pub imports: Vec<FileId>,
    /// The total number of tensor entries in the parameters loaded so far.
    pub parameter_entry_count: usize,
}

/// An in-memory model that overrides the file on disk whose path key is `key`.
struct FileOverlay {
    key: PathBuf,
    source: Arc<Source>,
    weights: Arc<Weights>,
}

/// A process-wide unique id of a loader.
struct LoaderId(u64);

impl Default for LoaderId {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self(NEXT_ID.fetch_add(1, Ordering::Relaxed))
    }
}

/// Loads files into one graph, merging their declarations and collecting their assumptions.
#[derive(Default)]
pub struct Loader {
    id: LoaderId,
    pub graph: TermGraph,
    pub assumptions: Vec<Assumption>,
    pub(super) scopes: Vec<Scope>,
    /// The first set of entities that a file declared, and the span of that declaration.
    pub(super) entities: Option<(Vec<Relation>, SourceSpan)>,
    pub(super) file_states: Vec<FileState>,
    file_ids_by_path: FxHashMap<PathBuf, FileId>,
    import_depth: usize,
    /// The `.dhn` and weights files that were read from the disk.
    files_read: Vec<PathBuf>,
    overlay: Option<Arc<FileOverlay>>,
    /// If set, it is updated with the path, text and weights of every loaded file.
    pub digest: Option<blake3::Hasher>,
    /// The tables that `.sql` files have created.
    pub catalogue: Catalogue,
    /// If set, markers prevent the algebraic simplification of arithmetic.
    pub(super) markers: Option<Markers>,
}

impl Loader {
    /// Loads a file unless it is loaded already.
    pub fn load(&mut self, path: &Path) -> Result<FileId> {
        if path.extension().is_some_and(|extension| extension == "safetensors" || extension == "facts") {
            return Err(Error::new(
                ErrorKind::Syntax,
                format!("expected a `.dhn` file, but got {}", path.display()),
            )
            .with_help(
                "weights are named by a `weights` line in a `.dhn` file, and data comes after the model",
            ));
        }
        let key = compute_path_key(path);
        match self.file_ids_by_path.get(&key) {
            Some(&file) if self.file_states[file].is_loaded => return Ok(file),
            Some(_) => {
                return Err(Error::new(
                    ErrorKind::Name,
                    format!("{} imports itself, directly or through other files", path.display()),
                )
                .with_help("move what the files share into a third file"));
            }
            None => {}
        }
        self.file_ids_by_path.insert(key.clone(), self.scopes.len());
        let loaded = match self.overlay.clone().filter(|overlay| overlay.key == key) {
            Some(overlay) => self.load_source(&overlay.source, Some(Arc::clone(&overlay.weights))),
            None => {
                self.files_read.push(key.clone());
                Source::read(path).and_then(|source| self.load_source(&source, None))
            }
        };
        loaded.inspect_err(|_| _ = self.file_ids_by_path.remove(&key))
    }

    /// Loads `text` as if it were the file at `path`, and returns its classifier.
    pub fn load_text(&mut self, path: impl AsRef<Path>, text: &str) -> Result<Classifier> {
        let source = Source::new(path.as_ref(), text);
        let file = run_with_large_stack(|| self.load_source(&source, None))?;
        self.get_classifier(file, &source.path)
    }

    /// Whether this loader created `classifier`.
    pub fn owns(&self, classifier: &Classifier) -> bool {
        classifier.origin.workspace_id == self.id.0
    }

    /// Makes later loads of `path` use `text` and `weights` instead of reading from disk.
    pub fn set_overlay(&mut self, path: &Path, text: &str, weights: Weights) {
        self.overlay = Some(Arc::new(FileOverlay {
            key: compute_path_key(path),
            source: Source::new(path, text),
            weights: Arc::new(weights),
        }));
    }

    /// Whether the `.dhn` file at `path` is loaded, from disk or from the overlay.
    pub fn has_loaded(&self, path: &Path) -> bool {
        self.file_ids_by_path.contains_key(&compute_path_key(path))
    }

    /// Whether the `.dhn` or weights file was read from the disk.
    pub fn has_read(&self, path: &Path) -> bool {
        self.files_read.contains(&compute_path_key(path))
    }

    pub fn get_model_file(&self, file: FileId) -> &ModelFile {
        &self.file_states[file].model
    }

    /// Loads `source`. If given, `weights` overrides its `weights` item. After an error, the declarations and
    /// assumptions processed so far stay loaded.
    pub fn load_source(&mut self, source: &Arc<Source>, weights: Option<Arc<Weights>>) -> Result<FileId> {
        let translated = is_sql(&source.path).then(|| self.catalogue.translate(source, &self.graph.schema));
        let (tree, items) = parse(translated.transpose()?.as_ref().unwrap_or(source))?;
        let declared_weights = if weights.is_none() { open_weights(&tree, &items)? } else { None };
        self.files_read.extend(declared_weights.iter().map(|weights| compute_path_key(weights.path())));
        let weights = weights.or(declared_weights.map(Arc::new));
        if let Some(digest) = &mut self.digest {
            let path = source.path.as_os_str().as_encoded_bytes();
            let weight_bytes = weights.as_deref().map(Weights::bytes);
            for part in [path, source.text.as_bytes(), weight_bytes.unwrap_or_default()] {
                digest.update(&part.len().to_le_bytes()).update(part);
            }
        }
        let file = self.add_file(tree, &items, weights);
        for (item, span) in &items {
            self.load_item(file, item, *span)
                .map_err(|error| error.with_span(self.get_tree(file).to_source_span(*span)))?;
        }
        self.check_entities(file, &items)?;
        self.catalogue.revalidate(&source.path, &mut self.graph.schema)?;
        self.file_states[file].is_loaded = true;
        Ok(file)
    }

    /// Registers a file with an empty symbol table.
    pub(super) fn add_file(
        &mut self,
        tree: Tree,
        items: &[(Item, Span)],
        weights: Option<Arc<Weights>>,
    ) -> FileId {
        self.file_states.push(FileState {
            is_loaded: false,
            accept: None,
            untrained_parameter: None,
            model: ModelFile::new(&tree, items),
            weights,
            imports: Vec::new(),
            parameter_entry_count: 0,
        });
        self.scopes.push(Scope { tree, names: Default::default() });
        self.scopes.len() - 1
    }

    /// Returns the classifier that the `accept` item of `file` defines, labelled with `name`.
    pub fn get_classifier(&self, file: FileId, name: &Path) -> Result<Classifier> {
        let missing = if is_sql(name) { "a SELECT" } else { "a line `accept(x) = ...`" };
        let name = name.display().to_string();
        let FileState { accept, untrained_parameter, .. } = &self.file_states[file];
        let Some(AcceptItem { formula: accept, score, entity, .. }) = *accept else {
            return Err(Error::new(ErrorKind::Name, format!("{name} defines no classifier")).with_help(
                format!("add {missing}; a file of declarations and assumptions goes after `--assume`"),
            ));
        };
        let origin = ClassifierOrigin { workspace_id: self.id.0, file_index: file };
        Ok(Classifier {
            name,
            accept,
            score,
            entity,
            untrained_parameter: untrained_parameter.clone(),
            origin,
        })
    }

    pub(super) fn get_tree(&self, file: FileId) -> &Tree {
        &self.scopes[file].tree
    }

    pub(super) fn define(&mut self, file: FileId, name: Span, definition: Definition) -> Result<()> {
        let text = self.get_tree(file).text(name).to_owned();
        self.scopes[file].define(text, Symbol { definition, origin: (file, name.start) }, name)
    }

    pub(super) fn load_item(&mut self, file: FileId, item: &Item, span: Span) -> Result<()> {
        let visible_name_count = self.scopes[file].names.len();
        let build_template = |parameters: &[Span], body| Template {
            file,
            visible_name_count,
            parameters: parameters.to_vec(),
            body,
        };
        let mut lowering = Lowering::new(&mut self.graph, &self.scopes, file);
        lowering.markers = self.markers.as_mut();
        let (name, definition) = match *item {
            Item::Import { path, alias } => return self.load_import(file, path, alias),
            Item::Entities(ref names) => {
                return names
                    .iter()
                    .try_for_each(|(name, source)| self.declare_entity(file, *name, source.as_ref()));
            }
            Item::Relation { name, ref columns, ref traits, ref source } => {
                return self.declare_relation(file, name, columns, traits, source.as_ref());
            }
            Item::Feature(ref feature) => return self.declare_feature(file, feature),
            Item::Weights(_) => return Ok(()),
            Item::Assume(body) => {
                let formula = lowering.lower_closed_formula(body)?;
                let untrained_parameter = self.file_states[file].untrained_parameter.clone();
                self.assumptions.push(Assumption {
                    formula,
                    span: self.get_tree(file).to_source_span(span),
                    untrained_parameter,
                });
                return Ok(());
            }
            Item::Accept { parameter, body } => {
                if self.file_states[file].accept.replace(lowering.lower_accept(parameter, body)?).is_some() {
                    return Err(Error::new(ErrorKind::Name, "a second `accept`")
                        .with_help("a file defines one classifier"));
                }
                return Ok(());
            }
            Item::Const { name, body } => (name, lowering.lower_const_definition(body)?),
            Item::Fn { name, parameter, body } => {
                (name, lowering.lower_fn_definition(build_template(&[parameter], body))?)
            }
            Item::Let { name, ref parameters, body } => {
                (name, lowering.lower_let_definition(build_template(parameters, body))?)
            }
            Item::Linear { name, inputs, outputs, bias } => {
                (name, self.load_linear(file, name, [inputs, outputs], bias)?)
            }
            Item::Param { name, ref shape, init, is_buffer } => {
                (name, self.load_param(file, name, shape, init, is_buffer)?)
            }
        };
        self.define(file, name, definition)
    }

    fn load_import(&mut self, file: FileId, path: Span, alias: Option<Span>) -> Result<()> {
        limits::check_limit(self.import_depth + 1, limits::MAX_IMPORT_DEPTH, "nested imports")?;
        self.import_depth += 1;
        let imported = self.load(&resolve_relative_path(self.get_tree(file), path));
        self.import_depth -= 1;
        let imported = imported?;
        self.file_states[file].imports.push(imported);
        self.define_imported_names(file, imported, path, alias)
    }

    pub(super) fn define_imported_names(
        &mut self,
        file: FileId,
        imported: FileId,
        path: Span,
        alias: Option<Span>,
    ) -> Result<()> {
        let source_expression_count = self.scopes.iter().map(|scope| scope.tree.expression_count()).sum();
        let name_count = self.scopes[file].names.len() + self.scopes[imported].names.len();
        limits::check_limit(
            name_count.saturating_sub(source_expression_count),
            limits::MAX_NAMES,
            "imported names",
        )?;
        let prefix = alias.map(|alias| self.get_tree(file).text(alias).to_owned());
        for (name, symbol) in self.scopes[imported].names.clone() {
            let name = match (&prefix, &symbol.definition) {
                (None, _) | (_, Definition::Relation(_) | Definition::Feature(_)) => name,
                (Some(prefix), _) => format!("{prefix}.{name}"),
            };
            self.scopes[file].define(name, symbol, path)?;
        }
        if let (Some(prefix), Some(AcceptItem { definition, .. })) =
            (prefix, self.file_states[imported].accept.clone())
        {
            self.scopes[file].define(prefix, Symbol { definition, origin: (imported, u32::MAX) }, path)?;
        }
        if self.file_states[file].untrained_parameter.is_none() {
            self.file_states[file].untrained_parameter =
                self.file_states[imported].untrained_parameter.clone();
        }
        Ok(())
    }
}

/// Normalises `path` so that all paths of one file are equal, whether or not the file exists. Falls back to `path`
/// itself, since a pipe has no canonical path.
fn compute_path_key(path: &Path) -> PathBuf {
    let resolve_parent = || path.file_name().and(dhncheck_core::files::canonicalise_parent(path).ok());
    path.canonicalize().ok().or_else(resolve_parent).unwrap_or_else(|| path.to_owned())
}

/// Resolves the string literal at `path` relative to the directory of the file of `tree`.
fn resolve_relative_path(tree: &Tree, path: Span) -> PathBuf {
    tree.source.path.parent().unwrap_or(Path::new("")).join(tree.text(path))
}

fn open_weights(tree: &Tree, items: &[(Item, Span)]) -> Result<Option<Weights>> {
    let mut paths =
        items.iter().filter_map(|(item, _)| if let Item::Weights(path) = item { Some(*path) } else { None });
    let Some(path) = paths.next() else { return Ok(None) };
    if let Some(second) = paths.next() {
        return Err(tree
            .build_error(ErrorKind::Weights, "a second `weights`", second)
            .with_help("give each weights file a `.dhn` file of its own, and import that"));
    }
    Weights::read(&resolve_relative_path(tree, path))
        .map(Some)
        .map_err(|error| error.with_span(tree.to_source_span(path)))
}
