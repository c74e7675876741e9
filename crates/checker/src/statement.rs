//! A question in the checker's intermediate representation: unary predicates on elements, and numbers as linear
//! forms over symbols.
//!
//! The `Debug` output of these types is part of the certificate format. Read `fingerprint.rs` before changing them.

use std::collections::BTreeMap;
use std::ops::Not;

use dhncheck_core::data::{Relation, Schema};
use dhncheck_core::query::Bounds;
use dhncheck_core::term::{AggregateOp, Pattern, Variable};
use serde::{Deserialize, Serialize};

use super::exact::Exact;
use super::range::Range;

/// A predicate or its negation, encoded as `2 * predicate_index + is_negated`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Literal(usize);

impl Literal {
    /// Predicate 0 is the empty conjunction.
    pub const TRUE: Self = Self(0);

    /// The literal of the label `relation`. The labels follow predicate 0, in schema order.
    pub fn from_label(relation: Relation) -> Self {
        Self(2 * (1 + relation.index()))
    }

    pub fn predicate_index(self) -> usize {
        self.0 / 2
    }

    pub fn is_negated(self) -> bool {
        self.0 % 2 == 1
    }

    pub fn with_polarity(self, is_positive: bool) -> Self {
        if is_positive { self } else { !self }
    }
}

impl Not for Literal {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// Indices into the lists of a [`Statement`].
pub type FormId = usize;
pub type SymbolId = usize;
pub type BinderId = usize;

/// A unary predicate on elements.
#[derive(Clone)]
pub enum Predicate {
    /// The conjunction of the literals.
    And(Vec<Literal>),
    /// The fact `R(x, ..., x)`.
    Label(Relation),
    /// The binder has at least this many matches. The threshold is never 0.
    AtLeast(u64, BinderId),
    /// The form is greater than zero.
    Positive(FormId),
}

/// One pattern of a binder. A tuple counts once for each case that it matches.
#[derive(Clone, Debug)]
pub struct Case {
    pub shape: usize,
    pub guards: Vec<Literal>,
    /// The message of a match is the product of these factors. Each `FormId` is that of coordinate 0; the other
    /// coordinates have consecutive ids.
    pub factors: Vec<(Variable, FormId)>,
}

/// An affine form: `constant` plus weighted symbols, sorted by symbol id.
#[derive(Clone, Debug)]
pub struct Form {
    pub constant: Exact,
    pub terms: Vec<(SymbolId, Exact)>,
}

impl Form {
    /// The linear combination of `parts`, each a factor and a form.
    pub fn combine<'a>(parts: impl IntoIterator<Item = (Exact, &'a Self)>) -> Self {
        let mut constant = Exact::ZERO;
        let mut terms = BTreeMap::new();
        for (factor, form) in parts {
            constant = constant + &factor * &form.constant;
            form.add_terms_to(&mut terms, &factor);
        }
        Self { constant, terms: terms.into_iter().filter(|term| !term.1.is_zero()).collect() }
    }

    pub fn add_terms_to(&self, terms: &mut BTreeMap<SymbolId, Exact>, factor: &Exact) {
        for (symbol, weight) in &self.terms {
            let sum = terms.entry(*symbol).or_insert(Exact::ZERO);
            *sum = std::mem::replace(sum, Exact::ZERO) + factor * weight;
        }
    }
}

/// A non-linear numeric function of an element. It reads only symbols with smaller ids.
#[derive(Clone)]
pub enum Symbol {
    Indicator(Literal),
    /// An activation applied to a form.
    Activation(PiecewiseLinear, FormId),
    Product(FormId, FormId),
    /// One coordinate of an aggregate over a binder's matches.
    Aggregate(AggregateOp, BinderId, usize),
    /// A feature or an irrational function, abstracted to this range.
    Opaque(Range),
}

/// A piecewise-linear activation.
#[derive(Clone, Debug)]
pub enum PiecewiseLinear {
    Leaky(Exact),
    Clamp(Exact, Exact),
}

impl PiecewiseLinear {
    pub fn apply(&self, x: &Exact) -> Exact {
        match self {
            Self::Leaky(slope) if x.is_negative() => x * slope,
            Self::Leaky(_) => x.clone(),
            Self::Clamp(low, high) => x.max(low).min(high).clone(),
        }
    }

    /// The breakpoints strictly inside `range`, followed by its two endpoints. The activation is linear between
    /// numerically adjacent points of this list.
    pub fn collect_breakpoints(&self, range: &Range) -> Vec<Exact> {
        let mut breakpoints = match self {
            Self::Leaky(_) => vec![Exact::ZERO],
            Self::Clamp(low, high) => vec![low.clone(), high.clone()],
        };
        breakpoints.retain(|breakpoint| range.low < *breakpoint && *breakpoint < range.high);
        breakpoints.extend([range.low.clone(), range.high.clone()]);
        breakpoints
    }
}

/// The decision problem: does some database in scope have an element that satisfies `goal`?
#[derive(Clone)]
pub struct Statement {
    pub schema: Schema,
    pub bounds: Bounds,
    pub predicates: Vec<Predicate>,
    pub binders: Vec<Vec<Case>>,
    /// Patterns with atoms only.
    pub shapes: Vec<Pattern>,
    pub forms: Vec<Form>,
    pub symbols: Vec<Symbol>,
    pub goal: Literal,
    /// The assumptions. Each has the same truth value at every element.
    pub assumptions: Vec<Literal>,
    /// Conjunctions of literals that no element in scope satisfies. The initial lemmas encode the entity declarations
    /// and `--active-domain`.
    pub lemmas: Vec<Vec<Literal>>,
}

impl Statement {
    pub fn get_predicate(&self, literal: Literal) -> &Predicate {
        &self.predicates[literal.predicate_index()]
    }

    pub fn define_predicate(&mut self, predicate: Predicate) -> Literal {
        self.predicates.push(predicate);
        self.get_last_predicate_literal()
    }

    pub fn get_last_predicate_literal(&self) -> Literal {
        Literal(2 * (self.predicates.len() - 1))
    }

    /// The maximum number of other elements that an element shares facts with, if the scope limits imply one.
    pub fn get_degree_bound(&self) -> Option<usize> {
        self.bounds.max_degree.into_iter().chain(self.bounds.max_size.map(|size| size - 1)).min()
    }
}
