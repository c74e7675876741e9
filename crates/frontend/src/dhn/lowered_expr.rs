//! The intermediate representation of an expression, which may have several free variables.

use std::rc::Rc;
use std::sync::Arc;

use dhncheck_core::number::Tensor;
use dhncheck_core::term::{Term, Vector};
use smallvec::SmallVec;

use super::condition::{BinderDomain, Condition, Var};

/// A vector term and its free variable, if it has one.
pub type Factor = (Option<Var>, Vector);

/// The product of `factors` where `condition` holds, and zero elsewhere. Each factor has at most one free variable, and
/// `condition` has several.
#[derive(Clone)]
pub struct Summand {
    pub factors: SmallVec<Factor, 2>,
    pub condition: Option<Condition>,
}

/// The result of lowering one expression.
#[derive(Clone)]
pub enum LoweredExpr {
    Variable(Var),
    Matrix(Arc<Tensor>),
    Boolean(Condition),
    /// A vector, as a product of factors with distinct free variables.
    Product(SmallVec<Factor, 2>),
    /// A sum of products with several free variables. Valid only as the body of `sum` or `mean`.
    Sum(Rc<[Summand]>),
    /// A count that has no core term. It can still become part of a pattern if it is compared with a constant.
    Count(Rc<BinderDomain>),
}

impl LoweredExpr {
    pub fn from_vector(variable: Option<Var>, vector: Vector) -> Self {
        Self::Product(SmallVec::from([(variable, vector)]))
    }

    /// `term` evaluated at `variable`.
    pub fn from_term(term: Term, variable: Option<Var>) -> Self {
        match term {
            Term::Formula(formula) => Self::Boolean(Condition::Unary(variable, formula)),
            Term::Vector(vector) => Self::from_vector(variable, vector),
        }
    }
}
