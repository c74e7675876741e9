//! Refutes literals by SAT with model-based instantiation. Each model yields the missing instances, until the clauses
//! are unsatisfiable or no instance is missing.

use dhncheck_checker::CheckError;
use dhncheck_checker::circuit::SatLiteral;
use dhncheck_checker::domain::ResolvedFact;
use dhncheck_checker::ground::Grounder;
use dhncheck_checker::proof::{DomainKind, Instance, Refutation, Step};
use dhncheck_checker::statement::{Case, Literal, Predicate, Statement};
use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::term::{Atom, AtomPredicate};
use dhncheck_solve::sat::{Lit, Sat};
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::prover::Prover;

/// The maximum number of Skolem constants in the first attempt.
const FIRST_SKOLEM_CONSTANT_LIMIT: usize = 60;
/// The maximum number of Skolem constants in the last attempt.
const LAST_SKOLEM_CONSTANT_LIMIT: usize = 20_000;
/// The maximum number of matches per case and element that are instantiated after each model.
const MATCHES_PER_ROUND: usize = 64;
/// How far a ball may exceed the radius of the literals if there are assumptions, which may need the larger ball.
const EXTRA_RADIUS: usize = 2;

impl Prover<'_> {
    /// Tries to prove and add the lemma that no element satisfies `literals`, or an unsat core of them. Returns
    /// whether it succeeded. Unless `is_thorough`, it makes only the first, cheapest attempt.
    pub(super) fn try_refute(&mut self, literals: &[Literal], is_thorough: bool) -> Result<bool, CheckError> {
        let (statement, budget) = (&self.kernel.statement, self.kernel.budget);
        let mut attempts = vec![(DomainKind::Named, FIRST_SKOLEM_CONSTANT_LIMIT)];
        if is_thorough {
            let mut cache = FxHashMap::default();
            let min_radius = literals
                .iter()
                .map(|&literal| compute_radius(statement, literal, &mut cache))
                .max()
                .unwrap_or(0);
            let radii =
                min_radius..=min_radius + if statement.assumptions.is_empty() { 0 } else { EXTRA_RADIUS };
            if statement.bounds.max_size.is_some() {
                attempts.push((DomainKind::Whole, usize::MAX));
            }
            if statement.get_degree_bound().is_some() {
                attempts.extend(radii.map(|radius| (DomainKind::Ball(radius), usize::MAX)));
            }
            attempts.push((DomainKind::Named, LAST_SKOLEM_CONSTANT_LIMIT));
        }
        for (domain_kind, max_element_count) in attempts {
            let attempt = |literals: &[Literal]| match RefutationSearch::new(
                statement,
                domain_kind,
                &self.asserted_lemmas,
                budget,
            ) {
                Ok(search) => search.find_refutation(literals, max_element_count),
                Err(error) => Err(error),
            };
            let (core, refutation) = match attempt(literals) {
                Ok(None) | Err(CheckError::Aborted(AbortReason::SizeLimit { .. })) => continue,
                // Variable indices depend on the refuted literals, so a smaller core needs its own refutation.
                Ok(Some((core, _)))
                    if core.len() < literals.len()
                        && let Ok(Some((_, core_refutation))) = attempt(&core) =>
                {
                    (core, core_refutation)
                }
                Ok(Some((_, refutation))) => (literals.to_vec(), refutation),
                Err(error) => return Err(error),
            };
            return self.record_step(Step::Refuted(core, refutation)).map(|()| true);
        }
        Ok(false)
    }
}

/// The maximum distance along facts at which the logical part of `literal` reads. `cache` is keyed by predicate index.
fn compute_radius(statement: &Statement, literal: Literal, cache: &mut FxHashMap<usize, usize>) -> usize {
    if let Some(&radius) = cache.get(&literal.predicate_index()) {
        return radius;
    }
    let subpredicates = match statement.get_predicate(literal) {
        Predicate::And(parts) => parts.iter().map(|&part| (0, part)).collect(),
        Predicate::AtLeast(_, binder) => {
            let guards = |case: &Case| {
                statement.shapes[case.shape]
                    .compute_root_distances()
                    .into_iter()
                    .map(Option::unwrap_or_default)
                    .zip(case.guards.clone())
            };
            statement.binders[*binder].iter().flat_map(guards).collect()
        }
        Predicate::Label(_) | Predicate::Positive(_) => Vec::new(),
    };
    let radius = subpredicates
        .into_iter()
        .map(|(distance, part)| distance as usize + compute_radius(statement, part, cache))
        .max()
        .unwrap_or(0);
    cache.insert(literal.predicate_index(), radius);
    radius
}

struct RefutationSearch<'a> {
    statement: &'a Statement,
    lemmas: &'a [usize],
    budget: &'a Budget,
    grounder: Grounder<'a>,
    sat: Sat,
    /// The solver's literal for each circuit variable. Index 0 holds variable 1.
    variables: Vec<Lit>,
    instances: IndexSet<Instance, FxBuildHasher>,
}

impl<'a> RefutationSearch<'a> {
    fn new(
        statement: &'a Statement,
        domain_kind: DomainKind,
        lemmas: &'a [usize],
        budget: &'a Budget,
    ) -> Result<Self, CheckError> {
        let (grounder, sat) =
            (Grounder::new(statement, domain_kind, lemmas, budget)?, Sat::with_proof_logging(budget));
        Ok(Self {
            statement,
            lemmas,
            budget,
            grounder,
            variables: vec![sat.get_constant(true)],
            sat,
            instances: IndexSet::default(),
        })
    }

    /// The unsat core of `literals` and their refutation. Returns `None` if a model lacks no instance, or if the
    /// domain exceeds `max_element_count`.
    fn find_refutation(
        mut self,
        literals: &[Literal],
        max_element_count: usize,
    ) -> Result<Option<(Vec<Literal>, Refutation)>, CheckError> {
        let sat_literals: Vec<_> =
            literals.iter().map(|&literal| self.grounder.encode_literal(literal, 0)).try_collect()?;
        while self.solve(&sat_literals)? {
            let missing = self.find_missing_instances()?;
            if missing.is_empty() || self.grounder.domain.presence_literals.len() > max_element_count {
                return Ok(None);
            }
            for instance in missing.into_iter().filter(|instance| self.instances.insert(instance.clone())) {
                self.grounder.instantiate(&instance)?;
            }
        }
        let core = literals
            .iter()
            .zip(sat_literals)
            .filter(|&(_, sat_literal)| self.sat.is_in_unsat_core(self.to_solver_literal(sat_literal)))
            .map(|(&literal, _)| literal)
            .collect();
        let to_dimacs = |lit: &Lit| (lit.var().idx() as SatLiteral + 1) * if lit.sign() { 1 } else { -1 };
        let learnt =
            self.sat.learnt_clauses().iter().map(|clause| clause.iter().map(to_dimacs).collect()).collect();
        let domain_kind = self.grounder.domain.kind;
        let lemmas = self.lemmas.to_vec();
        Ok(Some((
            core,
            Refutation { domain_kind, lemmas, instances: self.instances.into_iter().collect(), learnt },
        )))
    }

    fn to_solver_literal(&self, sat_literal: SatLiteral) -> Lit {
        self.variables[sat_literal.unsigned_abs() as usize - 1] ^ (sat_literal < 0)
    }

    fn is_true_in_model(&self, sat_literal: SatLiteral) -> bool {
        self.sat.get_value(self.to_solver_literal(sat_literal))
    }

    fn solve(&mut self, assumptions: &[SatLiteral]) -> Result<bool, AbortReason> {
        self.variables
            .resize_with(self.grounder.domain.circuit.variable_count as usize, || self.sat.new_var());
        for clause in std::mem::take(&mut self.grounder.domain.circuit.clauses) {
            self.sat.add_clause(
                clause.into_iter().map(|sat_literal| self.to_solver_literal(sat_literal)).collect_vec(),
            );
        }
        self.sat.check_size_limit()?;
        self.sat
            .solve(&assumptions.iter().map(|&sat_literal| self.to_solver_literal(sat_literal)).collect_vec())
    }

    /// The `Match` instances that the current model violates. If there are none, the missing `Witness` instances of
    /// the count predicates that it makes true.
    fn find_missing_instances(&self) -> Result<Vec<Instance>, AbortReason> {
        let mut neighbourhoods =
            (0..self.grounder.domain.presence_literals.len()).map(|value| vec![value]).collect_vec();
        for ((_, row), _) in
            self.grounder.domain.facts.iter().filter(|(_, fact)| self.is_true_in_model(**fact))
        {
            row.iter().for_each(|&value| neighbourhoods[value].extend(row));
        }
        neighbourhoods
            .iter_mut()
            .for_each(|values| *values = values.iter().copied().sorted_unstable().dedup().collect());
        let mut matches = Vec::new();
        let mut witnesses = Vec::new();
        for (&(literal, element), _) in self
            .grounder
            .encoded_literals
            .iter()
            .filter(|(_, sat_literal)| self.is_true_in_model(**sat_literal))
        {
            match *self.statement.get_predicate(literal) {
                Predicate::AtLeast(1, binder) if literal.is_negated() => {
                    for (case_index, case) in self.statement.binders[binder].iter().enumerate() {
                        let instances = self.find_model_matches(case, element, &neighbourhoods)?.into_iter();
                        matches.extend(instances.map(|values| Instance::Match(!literal, case_index, values)));
                    }
                }
                Predicate::AtLeast(..)
                    if !literal.is_negated() && self.grounder.domain.kind == DomainKind::Named =>
                {
                    witnesses.push(Instance::Witness(literal, element));
                }
                _ => {}
            }
        }
        matches.retain(|instance| !self.instances.contains(instance));
        witnesses.retain(|instance| !self.instances.contains(instance));
        Ok(if matches.is_empty() { witnesses } else { matches })
    }

    /// The tuples rooted at `element` at which the model satisfies the atoms of `case` and falsifies none of its
    /// guards.
    fn find_model_matches(
        &self,
        case: &Case,
        element: usize,
        neighbourhoods: &[Vec<usize>],
    ) -> Result<Vec<Vec<usize>>, AbortReason> {
        let shape = &self.statement.shapes[case.shape];
        let mut pending = vec![vec![element]];
        let mut matches = Vec::new();
        let all_elements = (0..neighbourhoods.len())
            .filter(|&value| self.is_true_in_model(self.grounder.domain.presence_literals[value]));
        while let Some(values) = pending.pop().filter(|_| matches.len() < MATCHES_PER_ROUND) {
            self.budget.tick()?;
            let last = values.len() - 1;
            let guard = case.guards[values.len() - 1];
            let negated_guard = self
                .grounder
                .encoded_literals
                .get(&(!guard, self.grounder.get_canonical_element(guard, values[last])));
            if negated_guard.is_some_and(|&negated_guard| self.is_true_in_model(negated_guard))
                || !shape.iter_atoms_ending_at(last).all(|atom| self.satisfies_atom(atom, &values))
            {
                continue;
            }
            let extend_tuple = |value| [&values[..], &[value]].concat();
            match (0..=last).find(|&anchor| shape.are_adjacent(anchor, last + 1)) {
                _ if values.len() == shape.variable_count() => matches.push(values),
                Some(anchor) => {
                    pending.extend(neighbourhoods[values[anchor]].iter().copied().map(extend_tuple))
                }
                None => pending.extend(all_elements.clone().map(extend_tuple)),
            }
        }
        Ok(matches)
    }

    fn satisfies_atom(&self, atom: &Atom, values: &[usize]) -> bool {
        let domain = &self.grounder.domain;
        let row = atom.variables.iter().map(|&variable| values[variable]).collect();
        let is_true = match domain.resolve_fact(&self.statement.schema, atom.predicate.relation(), row) {
            ResolvedFact::Constant(truth) => truth,
            ResolvedFact::Key(key) => domain.facts.get(&key).is_some_and(|&fact| self.is_true_in_model(fact)),
        };
        is_true == matches!(atom.predicate, AtomPredicate::Fact(_) | AtomPredicate::Equal)
    }
}
