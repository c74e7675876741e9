//! Schema information and pattern parsing for generators of `.dhn` text.

use std::path::{Path, PathBuf};

use dhncheck_core::data::{Relation, Schema};
use dhncheck_core::error::{Error, ErrorKind, Result, Source, SourceSpan};
use dhncheck_core::stack::run_with_large_stack;
use dhncheck_grammar::ast::{Expr, ExprId, Item, Tree};
use dhncheck_grammar::parse::parse;

use super::Loader;

/// The declarations and names that importing a file provides.
pub struct Outline {
    pub schema: Schema,
    /// The names of its relations and definitions.
    pub names: Vec<String>,
    /// The file and its transitive imports.
    pub files: Vec<PathBuf>,
}

/// A relational atom of a user-supplied pattern.
pub struct ParsedAtom {
    pub relation: Relation,
    pub variables: Vec<String>,
    pub span: SourceSpan,
}

impl Outline {
    pub fn read(path: &Path) -> Result<Self> {
        let mut loader = Loader::default();
        let file = run_with_large_stack(|| loader.load(path))?;
        Ok(Self {
            schema: loader.graph.schema().clone(),
            names: loader.scopes[file].names.keys().cloned().collect(),
            files: loader.scopes.iter().map(|scope| scope.tree.source.path.clone()).collect(),
        })
    }

    /// Parses `text` as atoms joined by `and`. Diagnostics show `origin` as the file name.
    pub fn parse_conjunction(&self, origin: &str, text: &str) -> Result<Vec<ParsedAtom>> {
        // The grammar's start symbol is a list of items, so `text` is wrapped in an `assume`. The keyword is on a
        // separate line so that diagnostics do not quote it.
        let source = Source::new(origin, &format!("assume\n{text}"));
        let (tree, items) = parse(&source)?;
        match items[..] {
            [(Item::Assume(body), _)] => match tree.expr(body) {
                &Expr::And(conjuncts) => tree
                    .operands(conjuncts)
                    .iter()
                    .map(|&conjunct| self.parse_atom(&tree, conjunct))
                    .collect(),
                _ => Ok(vec![self.parse_atom(&tree, body)?]),
            },
            _ => Err(build_expected_fact_error().with_span(tree.to_source_span(items[items.len() - 1].1))),
        }
    }

    fn parse_atom(&self, tree: &Tree, id: ExprId) -> Result<ParsedAtom> {
        let span = tree.to_source_span(tree.span(id));
        let Expr::Call(name, arguments) = tree.expr(id) else {
            return Err(build_expected_fact_error().with_span(span));
        };
        let arguments = tree.operands(*arguments);
        let text = tree.text(*name);
        let unknown_relation_error =
            || tree.build_error(ErrorKind::Name, format!("the schema has no relation `{text}`"), *name);
        let relation = self.schema.find_relation(text).ok_or_else(unknown_relation_error)?;
        let arity = self.schema[relation].arity();
        if arguments.len() != arity {
            let message = format!("the arity of `{text}` is {arity}, not {}", arguments.len());
            return Err(Error::new(ErrorKind::Shape, message).with_span(span));
        }
        let parse_variable = |&argument: &ExprId| match tree.expr(argument) {
            Expr::Name(name) => Ok(tree.text(*name).to_owned()),
            _ => Err(tree.build_error(ErrorKind::Shape, "expected a variable", tree.span(argument))),
        };
        Ok(ParsedAtom {
            relation,
            variables: arguments.iter().map(parse_variable).collect::<Result<_>>()?,
            span,
        })
    }
}

fn build_expected_fact_error() -> Error {
    Error::new(ErrorKind::Syntax, "expected a fact").with_help("a pattern looks like `E(x, y) and E(y, z)`")
}
