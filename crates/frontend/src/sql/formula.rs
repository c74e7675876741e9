//! First-order formulas over column variables, and their `.dhn` text.
//!
//! The translation allocates one variable per column of each table reference, and joins by equalities. The unary rule
//! counts free variables, so the printer eliminates each bound variable that is equated with another by substitution.

use std::rc::Rc;

use dhncheck_core::error::SourceSpan;
use dhncheck_grammar::ast::{self, Comparison};
use dhncheck_grammar::printer::{Connective, PrintedExpr};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// A variable id. Nested binders never bind the same id.
pub(super) type Variable = usize;

#[derive(Clone)]
pub(super) enum SqlFormula {
    Atom(String, Vec<Variable>),
    Equal(Variable, Variable),
    /// Always true, and omitted from the text. It marks a variable that an equality forces to be non-NULL.
    NotNull(Variable),
    Not(Rc<SqlFormula>),
    And(Vec<SqlFormula>),
    Or(Vec<SqlFormula>),
    Exists(Binder),
    Compare(IntegerTerm, Comparison, IntegerTerm),
}

#[derive(Clone)]
pub(super) enum IntegerTerm {
    /// A literal, which is never negative.
    Constant(i64),
    Count(Binder),
}

#[derive(Clone)]
pub(super) struct Binder {
    pub bound_variables: Vec<Variable>,
    pub body: Rc<SqlFormula>,
    pub span: SourceSpan,
}

impl Binder {
    pub fn new(bound_variables: Vec<Variable>, conjuncts: Vec<SqlFormula>, span: &SourceSpan) -> Self {
        Self { bound_variables, body: Rc::new(SqlFormula::And(conjuncts)), span: span.clone() }
    }
}

impl SqlFormula {
    pub fn exists(bound: Vec<Variable>, conjuncts: Vec<Self>, span: &SourceSpan) -> Self {
        Self::Exists(Binder::new(bound, conjuncts, span))
    }

    pub fn negate_if(self, negated: bool) -> Self {
        if negated { Self::Not(Rc::new(self)) } else { self }
    }

    /// The variables that are non-NULL whenever the formula is true.
    pub fn find_non_null(&self) -> Vec<Variable> {
        match self {
            Self::NotNull(variable) => vec![*variable],
            Self::And(parts) => parts.iter().flat_map(Self::find_non_null).collect(),
            Self::Exists(binder) => binder.body.find_non_null(),
            _ => Vec::new(),
        }
    }

    /// Appends the conjuncts of `self` to `conjuncts`. If `bound` is given, also flattens each `exists` conjunct and
    /// appends its variables to `bound`.
    fn collect_conjuncts<'a>(
        &'a self,
        conjuncts: &mut Vec<&'a Self>,
        bound: &mut Option<&mut Vec<Variable>>,
    ) {
        match (self, &mut *bound) {
            (Self::And(parts), _) => parts.iter().for_each(|part| part.collect_conjuncts(conjuncts, bound)),
            (Self::Exists(binder), Some(variables)) => {
                variables.extend(&binder.bound_variables);
                binder.body.collect_conjuncts(conjuncts, bound);
            }
            (Self::NotNull(_), _) => {}
            _ => conjuncts.push(self),
        }
    }
}

/// Prints formulas as `.dhn` text, with parentheses around every operator.
#[derive(Clone)]
pub(super) struct FormulaPrinter<'a> {
    /// The prefix of variable names. No relation name starts with it.
    prefix: &'a str,
    substitution: FxHashMap<Variable, Variable>,
}

impl<'a> FormulaPrinter<'a> {
    pub fn new(prefix: &'a str) -> Self {
        Self { prefix, substitution: FxHashMap::default() }
    }

    fn resolve(&self, mut variable: Variable) -> Variable {
        while let Some(&other) = self.substitution.get(&variable) {
            variable = other;
        }
        variable
    }

    pub fn format_variable(&self, variable: Variable) -> String {
        format!("{}{}", self.prefix, self.resolve(variable))
    }

    fn format_variables(&self, variables: &[Variable]) -> Vec<String> {
        variables.iter().map(|&variable| self.format_variable(variable)).collect()
    }

    pub fn print_formula(&self, formula: &SqlFormula) -> PrintedExpr {
        match formula {
            SqlFormula::Atom(name, row) => PrintedExpr::call_on_variables(name, &self.format_variables(row)),
            SqlFormula::Equal(a, b) => {
                let [a, b] = [*a, *b].map(|variable| PrintedExpr::name(&self.format_variable(variable)));
                PrintedExpr::compare(a, Comparison::Equal, b).parenthesise()
            }
            SqlFormula::NotNull(_) => PrintedExpr::boolean(true),
            SqlFormula::Not(inner) => self.print_formula(inner).negate().parenthesise(),
            SqlFormula::And(_) => {
                let mut conjuncts = Vec::new();
                formula.collect_conjuncts(&mut conjuncts, &mut None);
                self.print_operands(Connective::And, conjuncts)
            }
            SqlFormula::Or(disjuncts) => self.print_operands(Connective::Or, disjuncts),
            SqlFormula::Exists(binder) => self.print_binder(ast::Binder::Exists, binder),
            SqlFormula::Compare(a, comparison, b) => {
                PrintedExpr::compare(self.print_integer_term(a), *comparison, self.print_integer_term(b))
                    .parenthesise()
            }
        }
    }

    fn print_operands<'f>(
        &self,
        connective: Connective,
        operands: impl IntoIterator<Item = &'f SqlFormula>,
    ) -> PrintedExpr {
        let operands = operands.into_iter().map(|operand| self.print_formula(operand)).collect_vec();
        let is_empty = operands.is_empty();
        let joined = PrintedExpr::join(connective, operands);
        if is_empty { joined } else { joined.parenthesise() }
    }

    fn print_integer_term(&self, term: &IntegerTerm) -> PrintedExpr {
        match term {
            IntegerTerm::Constant(literal) => PrintedExpr::number(literal),
            IntegerTerm::Count(binder) => self.print_binder(ast::Binder::Count, binder),
        }
    }

    /// Prints `binder` under `keyword`. If substitution eliminates all bound variables, returns only the body, a
    /// Boolean that counts as 0 or 1.
    fn print_binder(&self, keyword: ast::Binder, binder: &Binder) -> PrintedExpr {
        let mut inner = self.clone();
        let mut bound = binder.bound_variables.clone();
        let mut conjuncts = Vec::new();
        binder
            .body
            .collect_conjuncts(&mut conjuncts, &mut (keyword == ast::Binder::Exists).then_some(&mut bound));
        conjuncts.retain(|conjunct| {
            let &SqlFormula::Equal(a, b) = *conjunct else { return true };
            let (a, b) = (inner.resolve(a), inner.resolve(b));
            let replaceable = bound.iter().rposition(|&variable| a != b && (variable == a || variable == b));
            if let Some(index) = replaceable {
                let eliminated = bound.remove(index);
                inner.substitution.insert(eliminated, if eliminated == a { b } else { a });
            }
            a != b && replaceable.is_none()
        });
        let body = inner.print_operands(Connective::And, conjuncts);
        if bound.is_empty() {
            return body;
        }
        PrintedExpr::bind(keyword, &inner.format_variables(&bound), body).with_source_marker(&binder.span)
    }
}
