//! The symbol table of a file.

use std::sync::Arc;

use dhncheck_core::data::{Feature, Relation, Schema};
use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::number::Tensor;
use dhncheck_core::term::{Term, Vector};
use dhncheck_grammar::ast::{ExprId, Span, Tree};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// An index into `Loader::scopes`.
pub type FileId = usize;

#[derive(Clone)]
pub enum Definition {
    Relation(Relation),
    Feature(Feature),
    /// A non-matrix `const` or `param`, or a `let` without parameters. A formula keeps its polarity.
    Constant(Term),
    Matrix(Arc<Tensor>),
    Linear {
        weight: Arc<Tensor>,
        bias: Option<Vector>,
    },
    /// A `let` with one parameter, lowered once. `closed` is true if the body does not use the parameter.
    Unary {
        term: Term,
        closed: bool,
    },
    /// A `let` with several parameters, expanded at each call.
    Macro(Arc<Template>),
    /// An `fn`, expanded once per distinct argument.
    Function(Arc<Template>),
}

/// An unlowered definition body, expanded at its call sites.
pub struct Template {
    pub file: FileId,
    /// The number of names that `file` defines before this definition. Only those are in scope, which rules out
    /// recursion.
    pub visible_name_count: usize,
    pub parameters: Vec<Span>,
    pub body: ExprId,
}

/// A definition and its `origin` (file and byte offset). Importing the same origin twice is not a redefinition.
#[derive(Clone)]
pub struct Symbol {
    pub definition: Definition,
    pub origin: (FileId, u32),
}

/// The syntax tree of a file, and its symbols in definition order.
pub struct Scope {
    pub tree: Tree,
    pub names: IndexMap<String, Symbol, FxBuildHasher>,
}

impl Scope {
    pub fn define(&mut self, name: String, entry: Symbol, span: Span) -> Result<()> {
        let Some(existing) = self.names.get(&name) else {
            self.names.insert(name, entry);
            return Ok(());
        };
        match (&existing.definition, &entry.definition) {
            (Definition::Relation(a), Definition::Relation(b)) if a == b => Ok(()),
            (Definition::Feature(a), Definition::Feature(b)) if a == b => Ok(()),
            _ if existing.origin == entry.origin => Ok(()),
            _ => Err(self
                .tree
                .build_error(ErrorKind::Name, format!("`{name}` is defined twice"), span)
                .with_help("rename one of them, or import with a prefix: `import \"file.dhn\" as other`")),
        }
    }

    /// Looks up `name` among the first `visible_name_count` symbols.
    pub fn find(&self, name: &str, visible_name_count: usize) -> Option<&Definition> {
        self.names
            .get_full(name)
            .filter(|(index, ..)| *index < visible_name_count)
            .map(|(.., entry)| &entry.definition)
    }

    /// Resolves the type annotation `name` to an entity.
    pub fn resolve_entity(&self, name: Span, visible_name_count: usize, schema: &Schema) -> Result<Relation> {
        match self.find(self.tree.text(name), visible_name_count) {
            Some(&Definition::Relation(relation)) if schema[relation].is_entity => Ok(relation),
            Some(_) => Err(self
                .tree
                .build_error(ErrorKind::Name, "a type must be an entity", name)
                .with_help("declare it with `entity`")),
            None => Err(self.build_undefined_name_error(name, std::iter::empty())),
        }
    }

    /// Builds the error for the undefined `name`. It suggests the closest symbol or `extra_candidates` entry by edit
    /// distance.
    pub fn build_undefined_name_error<'a>(
        &'a self,
        name: Span,
        extra_candidates: impl Iterator<Item = &'a str>,
    ) -> Error {
        let text = self.tree.text(name);
        let compute_distance =
            |candidate: &str| strsim::osa_distance(&candidate.to_lowercase(), &text.to_lowercase());
        let candidates = self
            .names
            .keys()
            .map(String::as_str)
            .chain(extra_candidates)
            .filter(|&candidate| candidate != text);
        let nearest = candidates
            .filter(|candidate| compute_distance(candidate) <= text.chars().count() / 3)
            .min_by_key(|candidate| compute_distance(candidate));
        self.tree.build_error(ErrorKind::Name, format!("`{text}` is not defined"), name).with_help(match nearest {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => {
                "declare, define or import a name before it is used (so there is no recursion), and bind each variable"
                    .into()
            }
        })
    }
}
