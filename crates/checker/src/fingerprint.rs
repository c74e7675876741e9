//! The hash that ties a certificate to its question.
//!
//! Certificates store the hash of a statement's `Debug` text, so that text is part of format version 1 and must stay
//! the same byte for byte. Where a Rust name differs from the name in the text, this file writes the text by hand.
//!
//! The rest is derived, so renaming or reordering a field or a variant of these types, or renaming one of the structs,
//! needs a hand-written formatter here too: `Literal`, `Case`, `Form`, `PiecewiseLinear` and `Range`; and from
//! `dhncheck_core`, `Bounds`, `Column`, `Relation`, `Formula` and `AggregateOp`. `Exact` formats its private fields in
//! `exact.rs`.

use std::fmt::{self, Debug, Formatter};

use dhncheck_core::term::{Atom, AtomPredicate, Pattern};
use itertools::Itertools;

use super::statement::{Predicate, Statement, Symbol};

impl Statement {
    /// Returns a hash of every field of the statement, in hexadecimal.
    pub fn fingerprint(&self) -> String {
        let Self { schema, bounds, predicates, binders, shapes, forms, symbols, goal, assumptions, lemmas } =
            self;
        let declarations = schema
            .relations()
            .map(|relation| &schema[relation])
            .map(|declaration| {
                (
                    &declaration.name,
                    &declaration.columns,
                    declaration.symmetric,
                    declaration.irreflexive,
                    &declaration.keys,
                )
            })
            .collect_vec();
        let shapes = shapes.iter().map(format_pattern).collect_vec();
        let contents =
            (declarations, bounds, predicates, binders, shapes, forms, symbols, goal, assumptions, lemmas);
        blake3::hash(format!("{contents:?}").as_bytes()).to_string()
    }
}

impl Debug for Predicate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::And(literals) => write!(f, "All({literals:?})"),
            Self::Label(relation) => write!(f, "Label({relation:?})"),
            Self::AtLeast(min_count, binder) => write!(f, "AtLeast({min_count}, {binder})"),
            Self::Positive(form) => write!(f, "Positive({form})"),
        }
    }
}

impl Debug for Symbol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Indicator(literal) => write!(f, "Indicator({literal:?})"),
            Self::Activation(activation, input) => write!(f, "Bent({activation:?}, {input})"),
            Self::Product(left, right) => write!(f, "Product({left}, {right})"),
            Self::Aggregate(operator, binder, coordinate) => {
                write!(f, "Aggregate({operator:?}, {binder}, {coordinate})")
            }
            Self::Opaque(range) => write!(f, "Within({range:?})"),
        }
    }
}

fn format_pattern(Pattern { atoms, guards, factors }: &Pattern) -> impl Debug {
    let atoms = atoms.iter().map(format_atom).collect_vec();
    fmt::from_fn(move |f| {
        write!(f, "Pattern {{ atoms: {atoms:?}, guards: {guards:?}, factors: {factors:?} }}")
    })
}

fn format_atom(Atom { predicate, variables }: &Atom) -> impl Debug {
    let predicate = match predicate {
        AtomPredicate::Fact(relation) => format!("Fact({relation:?})"),
        AtomPredicate::NegatedFact(relation) => format!("NoFact({relation:?})"),
        AtomPredicate::NotEqual => "Different".to_owned(),
        AtomPredicate::Equal => "Same".to_owned(),
    };
    fmt::from_fn(move |f| write!(f, "Atom {{ link: {predicate}, variables: {variables:?} }}"))
}
