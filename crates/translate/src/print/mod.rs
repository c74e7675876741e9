//! Prints terms as a self-contained `.dhn` file, with exact constants.
//!
//! A shared or long term gets a `let` binding, so the output is linear in the size of the term graph.

mod binders;
mod cases;
mod naming;
mod terms;

use std::fmt::Write;

use dhncheck_core::data::{Relation, Schema};
use dhncheck_core::query::Assumption;
use dhncheck_core::term::{Formula, Term, TermGraph};
use dhncheck_grammar::ast::Binder;
use dhncheck_grammar::printer::{
    NameGenerator, PrintedExpr, format_accept, format_assume, format_const, format_let, format_schema,
};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::cases::make_printable;

/// The variable at which a term is evaluated, and the first variable that no enclosing binder uses.
#[derive(Clone, Copy)]
struct VariableScope {
    subject: usize,
    next_unused: usize,
}

const ROOT_SCOPE: VariableScope = VariableScope { subject: 0, next_unused: 1 };

struct Printer<'a> {
    graph: &'a mut TermGraph,
    names: NameGenerator<'a>,
    terms_to_name: FxHashSet<Term>,
    /// The name of each term whose `let` has been written. A formula is keyed with the polarity that its name denotes.
    term_names: FxHashMap<Term, String>,
    /// The name of each constant, by its value.
    constant_names: FxHashMap<PrintedExpr, String>,
    text: String,
    mentions_root: bool,
}

/// Returns the names of the relations and features in `schema`.
pub fn collect_declared_names(schema: &Schema) -> Vec<String> {
    let features = schema.features().map(|feature| schema[feature].name().to_owned());
    schema.relations().map(|relation| schema[relation].name.clone()).chain(features).collect()
}

/// Returns a file with the declarations, the `assumptions` and, if `accept` is given, an `accept` item for its formula
/// and target entity.
pub fn format_file(
    graph: &mut TermGraph,
    assumptions: &[Assumption],
    accept: Option<(Formula, Option<Relation>)>,
) -> String {
    let assumed =
        assumptions.iter().map(|assumption| make_printable(graph, assumption.formula)).unique().collect_vec();
    let accept = accept.map(|(formula, entity)| {
        // The head of the item already restricts the root to `entity`.
        let entity_label = entity.map(|entity| graph.label(entity));
        let rest = graph
            .and(graph.collect_conjuncts(formula).into_iter().filter(|&part| Some(part) != entity_label));
        (make_printable(graph, if entity.is_some() { rest } else { formula }), entity)
    });
    let reserved_names = collect_declared_names(graph.schema());
    let mut printer = Printer {
        terms_to_name: naming::select_terms_to_name(
            graph,
            assumed.iter().copied().chain(accept.map(|accept| accept.0)),
        ),
        text: format_schema(graph.schema()),
        graph,
        names: NameGenerator(&reserved_names),
        term_names: FxHashMap::default(),
        constant_names: FxHashMap::default(),
        mentions_root: false,
    };
    let root = printer.names.make_variable_name(0);
    for formula in assumed {
        printer.mentions_root = false;
        let mut body = printer.print_formula(formula, ROOT_SCOPE);
        if printer.mentions_root {
            body = PrintedExpr::bind(Binder::Forall, &[&root], body);
        }
        printer.write_line(&format_assume(&body));
    }
    if let Some((formula, entity)) = accept {
        let body = printer.print_formula_inline(formula, ROOT_SCOPE);
        let entity_name = entity.map(|entity| printer.graph.schema()[entity].name.as_str());
        let item = format_accept(&root, entity_name, &body);
        printer.write_line(&item);
    }
    printer.text
}

impl Printer<'_> {
    fn write_line(&mut self, line: &str) {
        let _ = writeln!(self.text, "{line}");
    }

    fn print_variable(&mut self, index: usize) -> String {
        self.mentions_root |= index == 0;
        self.names.make_variable_name(index)
    }

    fn print_call(&mut self, name: &str, scope: VariableScope) -> PrintedExpr {
        PrintedExpr::call_on_variables(name, &[self.print_variable(scope.subject)])
    }

    /// Prints a reference to the `let` of `term`, writing the definition on first use.
    fn print_named_term(&mut self, term: Term, scope: VariableScope) -> PrintedExpr {
        if !self.term_names.contains_key(&term) {
            let mentioned_root = self.mentions_root;
            let (prefix, body) = match term {
                Term::Formula(formula) => ("f", self.print_formula_inline(formula, ROOT_SCOPE)),
                Term::Vector(vector) => ("n", self.print_vector_inline(vector, ROOT_SCOPE)),
            };
            self.mentions_root = mentioned_root;
            let name = format!("{}{}", self.names.make_fresh_name(prefix), self.term_names.len() + 1);
            self.write_line(&format_let(&name, &[self.names.make_variable_name(0)], &body));
            self.term_names.insert(term, name);
        }
        self.print_call(&self.term_names[&term].clone(), scope)
    }

    /// Prints a reference to the `const` with `value`, writing the definition on first use.
    fn intern_constant(&mut self, value: PrintedExpr) -> PrintedExpr {
        if let Some(name) = self.constant_names.get(&value) {
            return PrintedExpr::name(name);
        }
        let name = format!("{}{}", self.names.make_fresh_name("c"), self.constant_names.len() + 1);
        self.write_line(&format_const(&name, &value));
        let reference = PrintedExpr::name(&name);
        self.constant_names.insert(value, name);
        reference
    }
}
