//! Queries on the graph of imports.

use std::path::PathBuf;

use dhncheck_core::query::Classifier;
use itertools::Itertools;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{DfsPostOrder, Walker};

use super::load::Loader;
use super::scope::FileId;

impl Loader {
    /// `file` and all that it imports, each after its own imports.
    pub(super) fn list_dependencies(&self, file: FileId) -> Vec<FileId> {
        self.walk_imports(file, |_| true)
    }

    /// The classifiers of the files that the file of `classifier` imports, directly or not.
    pub fn list_imported_classifiers(&self, classifier: &Classifier) -> Vec<Classifier> {
        let files = self
            .list_dependencies(classifier.origin.file_index)
            .into_iter()
            .filter(|&file| file != classifier.origin.file_index);
        files.filter_map(|file| self.get_classifier(file, &self.get_tree(file).source.path).ok()).collect()
    }

    /// The files that serve as a schema of `classifiers`. Such a file is no model file, and at least two model files
    /// import it other than through a model file, among them each that imports no model file.
    pub fn list_shared_schemas(&self, classifiers: &[Classifier]) -> Vec<PathBuf> {
        let dependencies =
            classifiers.iter().flat_map(|classifier| self.list_dependencies(classifier.origin.file_index));
        let (models, mut schemas): (Vec<_>, Vec<_>) =
            dependencies.unique().partition(|&file| self.is_model_file(file));
        let mut model_imports = Vec::new();
        for model in models {
            let imports = self.walk_imports(model, |file| !self.is_model_file(file));
            if imports.len() == self.list_dependencies(model).len() {
                schemas.retain(|schema| imports.contains(schema));
            }
            model_imports.extend(imports);
        }
        let importer_counts = model_imports.into_iter().counts();
        schemas.retain(|schema| importer_counts.get(schema).is_some_and(|&count| count >= 2));
        schemas.into_iter().map(|file| self.get_tree(file).source.path.clone()).collect()
    }

    /// Whether `file` has an `accept` or a parameter.
    pub(super) fn is_model_file(&self, file: FileId) -> bool {
        self.file_states[file].accept.is_some() || !self.file_states[file].model.parameters.is_empty()
    }

    /// Whether the file of `classifier` is that of `other`, or imports it.
    pub fn depends_on(&self, classifier: &Classifier, other: &Classifier) -> bool {
        self.list_dependencies(classifier.origin.file_index).contains(&other.origin.file_index)
    }

    /// Whether the file of `classifier`, or one that it imports, compares anything.
    pub fn has_comparison(&self, classifier: &Classifier) -> bool {
        self.list_dependencies(classifier.origin.file_index)
            .into_iter()
            .any(|file| self.get_tree(file).has_comparison())
    }

    /// `root` and the files that it reaches through imports of files for which `is_followed` is true, in post-order.
    fn walk_imports(&self, root: FileId, is_followed: impl Fn(FileId) -> bool) -> Vec<FileId> {
        let files = self.file_states.iter().enumerate();
        let edges = files
            .flat_map(|(file, file_state)| file_state.imports.iter().map(move |&imported| (file, imported)));
        let mut imports = DiGraph::<(), (), usize>::default();
        for _ in &self.file_states {
            imports.add_node(());
        }
        imports.extend_with_edges(edges.filter(|&(_, imported)| is_followed(imported)));
        DfsPostOrder::new(&imports, NodeIndex::new(root)).iter(&imports).map(NodeIndex::index).collect()
    }
}
