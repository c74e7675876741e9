//! The intermediate representation of formulas, which may have several free variables.
//!
//! A subformula with at most one free variable is converted to a core formula immediately, so only the structure that
//! relates several variables is ever split into cases.

use std::rc::Rc;

use dhncheck_core::error::SourceSpan;
use dhncheck_core::term::{AtomPredicate, Formula, TermGraph};
use itertools::Itertools;
use smallvec::SmallVec;

/// A source variable. Each lowering of a binder allocates fresh ones, which prevents variable capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(pub u32);

pub type Vars = SmallVec<Var, 4>;

#[derive(Clone)]
pub enum Condition {
    /// A core formula and its free variable, if it has one.
    Unary(Option<Var>, Formula),
    /// A formula with two or more free variables, and its polarity: `false` negates it.
    Compound(Rc<Compound>, bool),
}

pub struct Compound {
    pub free_variables: Vars,
    /// Whether it contains a [`CompoundKind::AtLeast`].
    pub has_binder: bool,
    has_positive_atom: bool,
    has_negated_atom: bool,
    pub kind: CompoundKind,
}

pub enum CompoundKind {
    Atom(AtomPredicate, Vars),
    And(Vec<Condition>),
    /// The domain has at least this many tuples. `exists` is the case 1.
    AtLeast(usize, Rc<BinderDomain>),
}

/// The tuples that a binder ranges over.
pub struct BinderDomain {
    pub bound_variables: Vars,
    pub condition: Condition,
    pub span: SourceSpan,
}

impl BinderDomain {
    pub fn free_variables(&self) -> Vars {
        self.condition
            .free_variables()
            .iter()
            .copied()
            .filter(|variable| !self.bound_variables.contains(variable))
            .collect()
    }
}

impl std::ops::Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Unary(variable, formula) => Self::Unary(variable, !formula),
            Self::Compound(compound, is_positive) => Self::Compound(compound, !is_positive),
        }
    }
}

impl Condition {
    pub const TRUE: Self = Self::Unary(None, Formula::TRUE);

    pub fn from_compound(free_variables: Vars, kind: CompoundKind) -> Self {
        let (has_binder, has_positive_atom, has_negated_atom) = match &kind {
            CompoundKind::Atom(..) => (false, true, false),
            CompoundKind::AtLeast(..) => (true, true, true),
            CompoundKind::And(parts) => (
                parts.iter().any(Self::has_binder),
                parts.iter().any(Self::has_positive_atom),
                parts.iter().any(Self::has_negated_atom),
            ),
        };
        let compound = Compound { free_variables, has_binder, has_positive_atom, has_negated_atom, kind };
        Self::Compound(Rc::new(compound), true)
    }

    /// Whether it contains a positive atom over several variables.
    fn has_positive_atom(&self) -> bool {
        match self {
            Self::Unary(..) => false,
            Self::Compound(compound, true) => compound.has_positive_atom,
            Self::Compound(compound, false) => compound.has_negated_atom,
        }
    }

    /// Whether it contains a negated atom over several variables.
    pub fn has_negated_atom(&self) -> bool {
        match self {
            Self::Unary(..) => false,
            Self::Compound(compound, true) => compound.has_negated_atom,
            Self::Compound(compound, false) => compound.has_positive_atom,
        }
    }

    pub fn free_variables(&self) -> &[Var] {
        match self {
            Self::Unary(variable, _) => variable.as_slice(),
            Self::Compound(compound, _) => &compound.free_variables,
        }
    }

    pub fn has_binder(&self) -> bool {
        matches!(self, Self::Compound(compound, _) if compound.has_binder)
    }

    /// A relational atom or an equality over `arguments`.
    pub fn from_atom(graph: &mut TermGraph, predicate: AtomPredicate, arguments: Vars) -> Self {
        if arguments.iter().all_equal() {
            return Self::Unary(
                Some(arguments[0]),
                predicate.relation().map_or(Formula::TRUE, |relation| graph.label(relation)),
            );
        }
        let free = arguments.iter().copied().sorted().dedup().collect();
        Self::from_compound(free, CompoundKind::Atom(predicate, arguments))
    }

    pub fn and(graph: &mut TermGraph, conjuncts: impl IntoIterator<Item = Self>) -> Self {
        let mut unary = SmallVec::<_, 8>::new();
        let mut compound = Vec::new();
        let mut partition = |conjunct: &Self| match *conjunct {
            Self::Unary(variable, formula) => unary.push((variable, formula)),
            _ => compound.push(conjunct.clone()),
        };
        for conjunct in conjuncts {
            match &conjunct {
                Self::Compound(inner, true) if let CompoundKind::And(inner) = &inner.kind => {
                    inner.iter().for_each(&mut partition)
                }
                _ => partition(&conjunct),
            }
        }
        let mut variables = unary
            .iter()
            .filter_map(|conjunct| conjunct.0)
            .chain(compound.iter().flat_map(Self::free_variables).copied());
        if variables.clone().all_equal() {
            return Self::Unary(variables.next(), graph.and(unary.iter().map(|conjunct| conjunct.1)));
        }
        let free: Vars = variables.sorted_unstable().dedup().collect();
        unary.sort_unstable();
        for group in unary.chunk_by(|a, b| a.0 == b.0) {
            compound.push(Self::Unary(group[0].0, graph.and(group.iter().map(|conjunct| conjunct.1))));
        }
        Self::from_compound(free, CompoundKind::And(compound))
    }

    pub fn or(graph: &mut TermGraph, disjuncts: impl IntoIterator<Item = Self>) -> Self {
        !Self::and(graph, disjuncts.into_iter().map(|disjunct| !disjunct))
    }

    pub fn iff(graph: &mut TermGraph, a: Self, b: Self) -> Self {
        let (only_a, only_b) = (Self::and(graph, [a.clone(), !b.clone()]), Self::and(graph, [!a, b]));
        Self::and(graph, [!only_a, !only_b])
    }
}
