//! Boolean Z3 terms, with quantifiers and predicates over an uninterpreted sort.

use std::ops::Not;

use itertools::Itertools;
use z3::ast::{self, Ast, Bool, Dynamic};
use z3::{FuncDecl, Sort};

/// The quantifier weight: how much an instance's generation exceeds that of its terms. Z3 delays instances of high
/// generation. At 0, the bindings' default, it can follow one infinite chain of Skolem terms and try nothing else.
const QUANTIFIER_WEIGHT: u32 = 1;

/// A Boolean Z3 term.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BoolExpr(pub(super) Bool);

impl Not for &BoolExpr {
    type Output = BoolExpr;

    fn not(self) -> BoolExpr {
        BoolExpr(Bool::not(&self.0))
    }
}

impl BoolExpr {
    pub fn constant(holds: bool) -> Self {
        Self(Bool::from_bool(holds))
    }

    pub fn fresh_variable() -> Self {
        Self(Bool::fresh_const("b"))
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(Bool::and(&parts.into_iter().map(|part| part.0).collect_vec()))
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(Bool::or(&parts.into_iter().map(|part| part.0).collect_vec()))
    }

    pub fn with_sign(&self, holds: bool) -> Self {
        if holds { self.clone() } else { !self }
    }

    pub fn implies(&self, other: &Self) -> Self {
        Self(self.0.implies(&other.0))
    }

    pub fn iff(&self, other: &Self) -> Self {
        Self(self.0.iff(&other.0))
    }

    pub fn for_all(&self, variables: &[Element]) -> Self {
        let bound = variables.iter().map(|variable| &variable.0 as &dyn Ast).collect_vec();
        Self(ast::quantifier_const(true, QUANTIFIER_WEIGHT, "axiom", "witness", &bound, &[], &[], &self.0))
    }

    pub fn exists(&self, variables: &[Element]) -> Self {
        !&(!self).for_all(variables)
    }
}

/// A term of the uninterpreted sort that predicates range over.
#[derive(Clone)]
pub struct Element(Dynamic);

fn domain_sort() -> Sort {
    Sort::uninterpreted("Value".into())
}

impl Element {
    pub fn fresh_variable() -> Self {
        Self(Dynamic::fresh_const("v", &domain_sort()))
    }

    pub fn equal_to(&self, other: &Self) -> BoolExpr {
        BoolExpr(self.0.eq(&other.0))
    }
}

pub struct Predicate(FuncDecl);

impl Predicate {
    /// Declares a predicate. Predicates with the same `name` are identical.
    pub fn new(name: String, arity: usize) -> Self {
        Self(FuncDecl::new(name, &vec![&domain_sort(); arity], &Sort::bool()))
    }

    pub fn apply<'a>(&self, arguments: impl IntoIterator<Item = &'a Element>) -> BoolExpr {
        let applied =
            self.0.apply(&arguments.into_iter().map(|element| &element.0 as &dyn Ast).collect_vec());
        BoolExpr(applied.as_bool().expect("a predicate application has sort Bool"))
    }
}
