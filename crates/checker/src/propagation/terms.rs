//! Resolves the term table of a proof.

use dhncheck_core::limits::MAX_PATTERN_VARIABLES;
use dhncheck_core::term::{Atom, AtomPredicate, Formula, Pattern, Term, TermGraph};
use itertools::Itertools;

use super::format::{AtomDefinition, SignedTerm, TermDefinition, TermIndex};
use crate::error::{CheckError, require};
use crate::structural_hash::StructuralHashes;

/// A defined formula may nest at most this deeply, which limits the recursion of the checker.
const MAX_DEFINITION_HEIGHT: u32 = 100_000;

const UNKNOWN_RELATION: CheckError = CheckError::Invalid("a term definition names an undeclared relation");

pub struct TermTable {
    /// A formula here may be negated.
    terms: Vec<Term>,
}

impl TermTable {
    /// Adds the formulas that `definitions` introduce to `graph`.
    pub fn new(
        graph: &mut TermGraph,
        hashes: &StructuralHashes,
        definitions: &[TermDefinition],
    ) -> Result<Self, CheckError> {
        let (mut table, terms_by_name) = (Self { terms: Vec::new() }, hashes.build_name_index());
        for definition in definitions {
            let term = match definition {
                TermDefinition::Hash(name) => *terms_by_name
                    .get(name)
                    .ok_or(CheckError::Invalid("a hash names no term of the question"))?,
                TermDefinition::Label(name) => {
                    Term::Formula(graph.label(graph.schema().find_relation(name).ok_or(UNKNOWN_RELATION)?))
                }
                TermDefinition::And(parts) => Term::Formula(graph.and(table.get_formulas(parts)?)),
                TermDefinition::Exists { atoms, guards } => {
                    let is_valid_size = (1..=MAX_PATTERN_VARIABLES).contains(&guards.len());
                    require(is_valid_size, "a defined pattern has no variable or too many")?;
                    let atoms =
                        atoms.iter().map(|atom| resolve_atom(graph, atom, guards.len())).try_collect()?;
                    let pattern =
                        Pattern { guards: table.get_formulas(guards)?, ..Pattern::new(guards.len(), atoms) };
                    Term::Formula(graph.exists(pattern))
                }
            };
            require(
                graph.get_properties(term).height <= MAX_DEFINITION_HEIGHT,
                "a defined formula nests too deeply",
            )?;
            table.terms.push(term);
        }
        Ok(table)
    }

    /// The terms, without their signs.
    pub fn iter_terms(&self) -> impl Iterator<Item = Term> {
        self.terms.iter().map(|&term| if let Term::Formula(formula) = term { formula.into() } else { term })
    }

    /// The vector or the unsigned formula at `index`.
    pub fn get_term(&self, index: TermIndex) -> Result<Term, CheckError> {
        let is_unsigned = |term: &&Term| !matches!(term, Term::Formula(formula) if formula.is_negated());
        self.terms
            .get(index)
            .filter(is_unsigned)
            .copied()
            .ok_or(CheckError::Invalid("a term index is invalid"))
    }

    pub fn get_formulas(&self, signed_terms: &[SignedTerm]) -> Result<Vec<Formula>, CheckError> {
        let get_formula = |&SignedTerm(index, is_true): &SignedTerm| match self.terms.get(index) {
            Some(Term::Formula(formula)) => Ok(formula.with_polarity(is_true)),
            _ => Err(CheckError::Invalid("a term index is not that of a formula")),
        };
        signed_terms.iter().map(get_formula).collect()
    }
}

fn resolve_atom(graph: &TermGraph, atom: &AtomDefinition, variable_count: usize) -> Result<Atom, CheckError> {
    let (predicate, arity) = match &atom.relation {
        Some(name) => {
            let relation = graph.schema().find_relation(name).ok_or(UNKNOWN_RELATION)?;
            (AtomPredicate::Fact(relation), graph.schema()[relation].arity())
        }
        None => (AtomPredicate::Equal, 2),
    };
    let has_valid_arguments =
        atom.variables.len() == arity && atom.variables.iter().all(|&variable| variable < variable_count);
    require(has_valid_arguments, "a defined atom has the wrong arity or an undefined variable")?;
    Ok(Atom::new(if atom.is_true { predicate } else { predicate.negated() }, atom.variables.iter().copied()))
}
