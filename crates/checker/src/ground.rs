//! Grounds predicates at the elements of a finite domain to clauses.
//!
//! Soundness: take any database in scope, and assign each SAT variable the truth value of its fact or predicate in that
//! whole database. That assignment satisfies every clause generated here. An empty slot is treated as an extra
//! element that occurs in no fact, and in no match except as the root.

use dhncheck_core::budget::{AbortReason, Budget};
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::circuit::{SatLiteral, TRUE, constant_literal};
use super::domain::GroundingDomain;
use super::error::{CheckError, require};
use super::proof::{DomainKind, Instance, Refutation};
use super::sat::check_unsat_proof;
use super::statement::{BinderId, Case, Literal, Predicate, Statement};

pub struct Grounder<'a> {
    statement: &'a Statement,
    budget: &'a Budget,
    lemmas: &'a [usize],
    pub domain: GroundingDomain,
    /// The SAT literal of each (literal, element) pair for which the clauses `literal -> definition` have been added.
    pub encoded_literals: IndexMap<(Literal, usize), SatLiteral, FxBuildHasher>,
}

impl<'a> Grounder<'a> {
    pub fn new(
        statement: &'a Statement,
        domain_kind: DomainKind,
        lemmas: &'a [usize],
        budget: &'a Budget,
    ) -> Result<Self, CheckError> {
        let domain = GroundingDomain::new(statement, domain_kind)?;
        let mut grounder = Self { statement, budget, lemmas, domain, encoded_literals: IndexMap::default() };
        (0..grounder.domain.presence_literals.len())
            .try_for_each(|element| grounder.assert_lemmas(element))?;
        for &assumption in &statement.assumptions {
            let sat_literal = grounder.encode_literal(assumption, 0)?;
            grounder.add_clause([sat_literal]);
        }
        Ok(grounder)
    }

    fn add_clause(&mut self, clause: impl IntoIterator<Item = SatLiteral>) {
        self.domain.circuit.add_clause(clause);
    }

    fn assert_lemmas(&mut self, element: usize) -> Result<(), AbortReason> {
        for &lemma in self.lemmas {
            let negated_literals =
                self.statement.lemmas[lemma].iter().map(|&literal| self.encode_literal(!literal, element));
            let negated_literals: Vec<_> = negated_literals.try_collect()?;
            self.add_clause(negated_literals.into_iter().chain([-self.domain.presence_literals[element]]));
        }
        Ok(())
    }

    /// The element under which `literal` is cached: 0 if its truth value is the same at all elements, otherwise
    /// `element`.
    pub fn get_canonical_element(&self, literal: Literal, element: usize) -> usize {
        let Predicate::AtLeast(_, binder) = *self.statement.get_predicate(literal) else { return element };
        let is_global =
            |case: &Case| case.guards[0] == Literal::TRUE && self.statement.shapes[case.shape].ignores_root();
        if self.statement.binders[binder].iter().all(is_global) { 0 } else { element }
    }

    pub fn encode_literal(&mut self, literal: Literal, element: usize) -> Result<SatLiteral, AbortReason> {
        let statement = self.statement;
        let element = self.get_canonical_element(literal, element);
        let is_positive = !literal.is_negated();
        if let Some(&cached) = self.encoded_literals.get(&(literal, element)) {
            return Ok(cached);
        }
        self.budget.tick()?;
        self.domain.circuit.check_size_limit(0)?;
        let sat_literal = match *statement.get_predicate(literal) {
            _ if literal.predicate_index() == 0 => constant_literal(is_positive),
            Predicate::Label(relation) => {
                let row = vec![element; statement.schema[relation].arity()];
                constant_literal(is_positive)
                    * self.domain.encode_fact(&statement.schema, Some(relation), row)
            }
            _ => self
                .encoded_literals
                .get(&(!literal, element))
                .map_or_else(|| self.domain.circuit.new_variable(), |other| -other),
        };
        self.encoded_literals.insert((literal, element), sat_literal);
        match *statement.get_predicate(literal) {
            Predicate::And(ref parts) => {
                let parts: Vec<_> = parts
                    .iter()
                    .map(|part| self.encode_literal(part.with_polarity(is_positive), element))
                    .try_collect()?;
                if is_positive {
                    for part in parts {
                        self.add_clause([-sat_literal, part]);
                    }
                } else {
                    self.add_clause(parts.into_iter().chain([-sat_literal]));
                }
            }
            Predicate::AtLeast(min_count, binder) => {
                self.encode_count_predicate(sat_literal, is_positive, (min_count, binder), element)?
            }
            Predicate::Label(_) | Predicate::Positive(_) => {}
        }
        Ok(sat_literal)
    }

    /// Adds the clauses by which `sat_literal` implies that `binder` has at least `min_count` matches at `element`,
    /// or fewer if not `is_positive`. An upper bound on the matches in the database also holds among the slots. A
    /// lower bound holds among the slots only if they contain all matches.
    fn encode_count_predicate(
        &mut self,
        sat_literal: SatLiteral,
        is_positive: bool,
        (min_count, binder): (u64, BinderId),
        element: usize,
    ) -> Result<(), AbortReason> {
        let cases = &self.statement.binders[binder];
        let is_within_domain =
            |case: &Case| self.domain.contains_all_matches(&self.statement.shapes[case.shape], element);
        // The absence of any match is instantiated lazily by `Instance::Match`, since few instances are needed.
        if self.domain.kind == DomainKind::Named
            || if is_positive { !cases.iter().all(is_within_domain) } else { min_count == 1 }
        {
            return Ok(());
        }
        let mut matches = Vec::new();
        for case in cases {
            for values in self.enumerate_candidate_tuples(case, element)? {
                if min_count > 1 {
                    self.encode_match(case, &values, !is_positive)?;
                }
                let conjuncts = self.encode_match(case, &values, is_positive)?;
                matches.push(self.domain.circuit.encode_and(conjuncts));
            }
        }
        if min_count == 1 {
            self.add_clause(matches.into_iter().chain([-sat_literal]));
        } else {
            let reaches_threshold = self
                .domain
                .circuit
                .encode_at_least(matches, usize::try_from(min_count).unwrap_or(usize::MAX))?;
            self.add_clause([-sat_literal, constant_literal(is_positive) * reaches_threshold]);
        }
        Ok(())
    }

    /// The tuples of slots rooted at `element` for which no atom of `case` is constantly false.
    fn enumerate_candidate_tuples(
        &mut self,
        case: &Case,
        element: usize,
    ) -> Result<Vec<Vec<usize>>, AbortReason> {
        let shape = &self.statement.shapes[case.shape];
        let mut tuples = vec![vec![element]];
        for variable in 1..shape.variable_count() {
            let slot_count = self.domain.presence_literals.len();
            self.domain.circuit.check_size_limit(tuples.len() * slot_count)?;
            self.budget.check()?;
            let extended_tuples = tuples
                .iter()
                .cartesian_product(0..slot_count)
                .map(|(tuple, slot)| [&tuple[..], &[slot]].concat());
            let may_match = |tuple: &Vec<_>| {
                shape
                    .iter_atoms_ending_at(variable)
                    .all(|atom| self.domain.encode_atom(&self.statement.schema, atom, tuple) != -TRUE)
            };
            tuples = extended_tuples.filter(may_match).collect();
        }
        Ok(tuples)
    }

    /// SAT literals whose conjunction is true exactly if `values` match `case`. The guards are encoded only for the
    /// polarity `is_positive`.
    fn encode_match(
        &mut self,
        case: &Case,
        values: &[usize],
        is_positive: bool,
    ) -> Result<Vec<SatLiteral>, AbortReason> {
        let Statement { schema, shapes, .. } = self.statement;
        let mut sat_literals = shapes[case.shape]
            .atoms
            .iter()
            .map(|atom| self.domain.encode_atom(schema, atom, values))
            .collect_vec();
        sat_literals.extend(values[1..].iter().map(|&element| self.domain.presence_literals[element]));
        for (guard, &element) in case.guards.iter().zip(values) {
            sat_literals.push(
                constant_literal(is_positive)
                    * self.encode_literal(guard.with_polarity(is_positive), element)?,
            );
        }
        Ok(sat_literals)
    }

    pub fn instantiate(&mut self, instance: &Instance) -> Result<(), CheckError> {
        let (Instance::Witness(literal, _) | Instance::Match(literal, ..)) = *instance;
        let statement = self.statement;
        let element_count = self.domain.presence_literals.len();
        let (Some(&Predicate::AtLeast(min_count, binder)), false) =
            (statement.predicates.get(literal.predicate_index()), literal.is_negated())
        else {
            return require(false, "an instance's literal is not a positive count predicate");
        };
        match *instance {
            Instance::Witness(_, element) => {
                require(
                    self.domain.kind == DomainKind::Named && element < element_count,
                    "a `witness` instance needs the world `named` and the index of an existing element",
                )?;
                let mut clause = vec![-self.encode_literal(literal, element)?];
                for case in &statement.binders[binder] {
                    let fresh_constants = self.domain.presence_literals.len()
                        ..self.domain.presence_literals.len() + case.guards.len() - 1;
                    self.domain.presence_literals.extend(fresh_constants.clone().map(|_| TRUE));
                    fresh_constants.clone().try_for_each(|element| self.assert_lemmas(element))?;
                    let conjuncts = self.encode_match(
                        case,
                        &[element].into_iter().chain(fresh_constants).collect_vec(),
                        true,
                    )?;
                    clause.push(self.domain.circuit.encode_and(conjuncts));
                }
                self.add_clause(clause);
            }
            Instance::Match(_, case, ref values) => {
                let is_compatible = |case: &&Case| {
                    min_count == 1
                        && case.guards.len() == values.len()
                        && values.iter().all(|&v| v < element_count)
                };
                let case =
                    statement.binders[binder].get(case).filter(is_compatible).ok_or(CheckError::Invalid(
                        "a `match` instance has an invalid case index or tuple, or a threshold other than 1",
                    ))?;
                let conjuncts = self.encode_match(case, values, false)?;
                let no_match = self.encode_literal(!literal, values[0])?;
                self.add_clause(conjuncts.into_iter().chain([no_match]).map(|sat_literal| -sat_literal));
            }
        }
        Ok(())
    }
}

/// Checks that `refutation` proves that no element satisfies all `literals`.
pub fn check_refutation(
    statement: &Statement,
    literals: &[Literal],
    refutation: &Refutation,
    budget: &Budget,
) -> Result<(), CheckError> {
    let Refutation { domain_kind, lemmas, instances, learnt } = refutation;
    require(
        lemmas.iter().all(|&lemma| lemma < statement.lemmas.len()),
        "a refutation refers to an undefined lemma",
    )?;
    let mut grounder = Grounder::new(statement, *domain_kind, lemmas, budget)?;
    for &literal in literals {
        let sat_literal = grounder.encode_literal(literal, 0)?;
        grounder.add_clause([sat_literal]);
    }
    instances.iter().try_for_each(|instance| grounder.instantiate(instance))?;
    check_unsat_proof(&grounder.domain.circuit, learnt, budget)
}
