//! Patterns: conjunctions of atoms, with a guard and a factor for each variable.

use petgraph::algo::dijkstra;
use petgraph::graph::{NodeIndex, UnGraph};
use smallvec::SmallVec;

use super::{Formula, Term, Vector};
use crate::data::{ElementId, Fact, Relation, Schema};

/// A variable of a pattern. Variable 0 is the root: the value at which the term is evaluated.
pub type Variable = usize;

/// The predicate of an atom, with its polarity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AtomPredicate {
    /// The arguments form a fact of the relation.
    Fact(Relation),
    /// The arguments do not form a fact of the relation.
    NegatedFact(Relation),
    /// The two arguments are not equal.
    NotEqual,
    /// The two arguments are equal. The constructors of `TermGraph` merge such variables, so no node contains this.
    Equal,
}

impl AtomPredicate {
    /// Returns the predicate with the opposite polarity.
    #[must_use]
    pub fn negated(self) -> Self {
        match self {
            Self::Fact(relation) => Self::NegatedFact(relation),
            Self::NegatedFact(relation) => Self::Fact(relation),
            Self::NotEqual => Self::Equal,
            Self::Equal => Self::NotEqual,
        }
    }

    /// The relation, or `None` for equality and inequality.
    pub fn relation(self) -> Option<Relation> {
        match self {
            Self::Fact(relation) | Self::NegatedFact(relation) => Some(relation),
            Self::NotEqual | Self::Equal => None,
        }
    }
}

/// A predicate applied to variables.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Atom {
    /// The predicate.
    pub predicate: AtomPredicate,
    /// Its arguments.
    pub variables: SmallVec<Variable, 3>,
}

impl Atom {
    /// The atom `predicate(variables)`.
    pub fn new(predicate: AtomPredicate, variables: impl IntoIterator<Item = Variable>) -> Self {
        Self { predicate, variables: variables.into_iter().collect() }
    }

    /// Whether it is a positive relational atom.
    pub fn is_fact(&self) -> bool {
        matches!(self.predicate, AtomPredicate::Fact(_))
    }

    /// Returns the negation of the atom.
    #[must_use]
    pub fn negated(&self) -> Self {
        Self { predicate: self.predicate.negated(), variables: self.variables.clone() }
    }

    /// Returns the fact obtained by substituting `values` for the variables, if [`Self::is_fact`].
    pub fn instantiate_fact(&self, values: &[ElementId]) -> Option<Fact> {
        let AtomPredicate::Fact(relation) = self.predicate else { return None };
        Some(Fact::new(relation, self.variables.iter().map(|&variable| values[variable])))
    }

    /// Its highest variable. A search that assigns variables in order can check the atom once this one is assigned.
    pub fn max_variable(&self) -> Variable {
        self.variables.iter().copied().max().unwrap_or(0)
    }

    /// Whether all its arguments are one variable.
    pub fn is_diagonal(&self) -> bool {
        self.variables.iter().all(|&variable| variable == self.variables[0])
    }

    /// Maps each variable through `image`, and sorts the arguments if the predicate is symmetric.
    #[must_use]
    pub fn rename_variables(&self, schema: &Schema, image: impl Fn(Variable) -> Variable) -> Self {
        let mut atom = Self::new(self.predicate, self.variables.iter().map(|&variable| image(variable)));
        if self.predicate.relation().is_none_or(|relation| schema[relation].symmetric) {
            atom.variables.sort_unstable();
        }
        atom
    }
}

/// A conjunctive pattern. A match assigns a value to each variable so that all atoms and guards hold. Different
/// variables may have the same value.
///
/// A pattern in a `TermGraph` is canonical: its atoms are sorted, each has at least two distinct variables, and each
/// variable shares a fact with an earlier one wherever some order allows that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pattern {
    /// The constraints between variables.
    pub atoms: Vec<Atom>,
    /// For each variable, the formula that its value must satisfy.
    pub guards: Vec<Formula>,
    /// For each variable, its factor in the product that a match contributes to an aggregate.
    pub factors: Vec<Option<Vector>>,
}

impl Pattern {
    /// A pattern of `size` variables, the root included, with neither guards nor factors.
    pub fn new(size: usize, atoms: Vec<Atom>) -> Self {
        Self { atoms, guards: vec![Formula::TRUE; size], factors: vec![None; size] }
    }

    /// The number of variables, the root included.
    pub fn variable_count(&self) -> usize {
        self.guards.len()
    }

    /// Returns a pattern with the same atoms, and no guards or factors.
    #[must_use]
    pub fn to_shape(&self) -> Self {
        Self::new(self.variable_count(), self.atoms.clone())
    }

    /// Returns a pattern with the same matches, and no factors.
    #[must_use]
    pub fn without_factors(&self) -> Self {
        Self { guards: self.guards.clone(), ..self.to_shape() }
    }

    /// Whether any variable has a factor.
    pub fn has_factors(&self) -> bool {
        self.factors.iter().any(Option::is_some)
    }

    /// Whether every atom is a positive relational atom, so that homomorphisms preserve its matches.
    pub fn is_positive(&self) -> bool {
        self.atoms.iter().all(Atom::is_fact)
    }

    /// Returns the guard of the bound variable, if the pattern has one bound variable and no atoms: the global
    /// modality.
    pub fn as_global_exists(&self) -> Option<Formula> {
        (self.variable_count() == 2 && self.atoms.is_empty()).then(|| self.guards[1])
    }

    /// Whether no atom, guard or factor involves the root, so that the matches are the same at every value.
    pub fn ignores_root(&self) -> bool {
        self.iter_terms_at(0).next().is_none() && self.atoms.iter().all(|atom| !atom.variables.contains(&0))
    }

    /// Iterates over the guard, unless it is `TRUE`, and the factor of `variable`.
    pub fn iter_terms_at(&self, variable: Variable) -> impl Iterator<Item = Term> + use<> {
        let guard = Some(self.guards[variable]).filter(|&guard| guard != Formula::TRUE);
        guard.map(Term::from).into_iter().chain(self.factors[variable].map(Term::from))
    }

    /// Iterates over the non-trivial guards and the factors of all variables.
    pub fn iter_terms(&self) -> impl Iterator<Item = Term> {
        (0..self.variable_count()).flat_map(|variable| self.iter_terms_at(variable))
    }

    /// Iterates over the atoms whose highest variable is `variable`.
    pub fn iter_atoms_ending_at(&self, variable: Variable) -> impl Iterator<Item = &Atom> {
        self.atoms.iter().filter(move |atom| atom.max_variable() == variable)
    }

    /// Whether `a` and `b` occur together in a positive relational atom.
    pub fn are_adjacent(&self, a: Variable, b: Variable) -> bool {
        self.atoms
            .iter()
            .any(|atom| atom.is_fact() && atom.variables.contains(&a) && atom.variables.contains(&b))
    }

    /// Whether it has one bound variable, which shares a fact with the root.
    pub fn is_edge(&self) -> bool {
        self.variable_count() == 2 && self.are_adjacent(0, 1)
    }

    /// Whether it is an edge whose relations all have two columns.
    pub fn is_binary_edge(&self) -> bool {
        self.is_edge() && self.atoms.iter().all(|atom| atom.variables.len() == 2)
    }

    /// Returns the relation and the column of the root, if the pattern is a single positive binary atom.
    #[inline]
    pub fn as_single_edge(&self) -> Option<(Relation, usize)> {
        match &self.atoms[..] {
            [Atom { predicate: AtomPredicate::Fact(relation), variables }]
                if self.variable_count() == 2 && variables.len() == 2 =>
            {
                Some((*relation, variables[0]))
            }
            _ => None,
        }
    }

    /// Returns each variable's distance from the root in the Gaifman graph of the positive atoms, or `None` if it is
    /// unreachable.
    pub fn compute_root_distances(&self) -> Vec<Option<u32>> {
        if self.variable_count() == 2 {
            return vec![Some(0), self.are_adjacent(0, 1).then_some(1)];
        }
        let mut gaifman = UnGraph::<(), ()>::default();
        let nodes: Vec<_> = self.guards.iter().map(|_| gaifman.add_node(())).collect();
        for Atom { variables, .. } in self.atoms.iter().filter(|atom| atom.is_fact()) {
            gaifman.extend_with_edges(
                itertools::iproduct!(variables, variables).map(|(&a, &b)| (nodes[a], nodes[b])),
            );
        }
        let distances = dijkstra(&gaifman, NodeIndex::new(0), None, |_| 1);
        nodes.iter().map(|node| distances.get(node).copied()).collect()
    }

    /// Returns the subpattern induced by `variables`, renumbered in that order, so that the first becomes the root.
    #[must_use]
    pub fn extract_subpattern(&self, schema: &Schema, variables: &[Variable]) -> Self {
        let new_index = |variable| variables.iter().position(|&other| other == variable);
        let induced_atoms =
            self.atoms.iter().filter(|atom| atom.variables.iter().all(|&v| new_index(v).is_some()));
        let mut atoms: Vec<_> =
            induced_atoms.map(|atom| atom.rename_variables(schema, |v| new_index(v).unwrap_or(0))).collect();
        atoms.sort_unstable();
        Self {
            atoms,
            guards: variables.iter().map(|&variable| self.guards[variable]).collect(),
            factors: variables.iter().map(|&variable| self.factors[variable]).collect(),
        }
    }

    /// Returns the connected components, under all atoms, of the variables that satisfy `is_included`.
    pub fn find_components(&self, is_included: impl Fn(Variable) -> bool) -> Vec<Vec<Variable>> {
        let mut sets = petgraph::unionfind::UnionFind::new(self.variable_count());
        for atom in &self.atoms {
            let mut included = atom.variables.iter().copied().filter(|&variable| is_included(variable));
            let Some(first) = included.next() else { continue };
            for other in included {
                sets.union(first, other);
            }
        }
        let mut components = vec![Vec::new(); self.variable_count()];
        (0..self.variable_count())
            .filter(|&v| is_included(v))
            .for_each(|variable| components[sets.find(variable)].push(variable));
        components.retain(|component| !component.is_empty());
        components
    }
}
