//! Checks an example database by evaluating each predicate and form directly from its definition.

use dhncheck_core::budget::Budget;
use dhncheck_core::data::Relation;
use dhncheck_core::limits::MAX_WITNESS_SIZE;
use dhncheck_core::term::{AggregateOp, Atom, AtomPredicate};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::error::{CheckError, require};
use super::exact::Exact;
use super::statement::{BinderId, Case, FormId, Literal, Predicate, Statement, Symbol, SymbolId};

struct ExampleEvaluator<'a> {
    statement: &'a Statement,
    budget: &'a Budget,
    facts: FxHashSet<(Relation, Vec<usize>)>,
    /// For each element, its closed neighbourhood: itself and the elements that share a fact with it.
    neighbourhoods: Vec<Vec<usize>>,
    predicate_cache: FxHashMap<(usize, usize), bool>,
    symbol_cache: FxHashMap<(SymbolId, usize), Exact>,
}

/// Checks that the database with `size` elements and `listed_facts` is in scope, and that its element 0 satisfies the
/// goal.
pub fn check_example(
    statement: &Statement,
    size: usize,
    listed_facts: &[(usize, Vec<usize>)],
    budget: &Budget,
) -> Result<(), CheckError> {
    let Statement { schema, bounds, .. } = statement;
    let max_size = bounds.max_size.unwrap_or(MAX_WITNESS_SIZE).min(MAX_WITNESS_SIZE);
    require((1..=max_size).contains(&size), "the example's `size` is 0 or exceeds the size limit")?;
    let mut facts = FxHashSet::default();
    let mut neighbourhoods = (0..size).map(|element| vec![element]).collect_vec();
    for (relation, row) in listed_facts {
        let is_well_formed = |&relation: &Relation| {
            row.len() == schema[relation].arity() && row.iter().all(|&element| element < size)
        };
        let relation =
            schema.relations().nth(*relation).filter(is_well_formed).ok_or(CheckError::Invalid(
                "a fact of the example has an invalid relation index, arity or element index",
            ))?;
        if schema[relation].symmetric {
            facts.insert((relation, vec![row[1], row[0]]));
        }
        facts.insert((relation, row.clone()));
        row.iter().for_each(|&element| neighbourhoods[element].extend(row));
    }
    let mut keys = FxHashSet::default();
    for (relation, row) in &facts {
        let declaration = &schema[*relation];
        let is_typed = |(entity, element): (Option<Relation>, &usize)| {
            entity.is_none_or(|e| facts.contains(&(e, vec![*element])))
        };
        let is_unique = |key: &Vec<usize>| {
            keys.insert((*relation, key.clone(), key.iter().map(|&column| row[column]).collect_vec()))
        };
        let satisfies_schema = declaration.columns.iter().map(|column| column.entity).zip(row).all(is_typed)
            && !(declaration.irreflexive && row[0] == row[1])
            && declaration.keys.iter().unique().all(is_unique);
        require(satisfies_schema, "the example violates a column type, a key or `irreflexive`")?;
    }
    let neighbourhoods =
        neighbourhoods.into_iter().map(|values| values.into_iter().unique().collect_vec()).collect_vec();
    let is_within_degree_bound = bounds
        .max_degree
        .is_none_or(|max_degree| neighbourhoods.iter().all(|values| values.len() - 1 <= max_degree));
    require(is_within_degree_bound, "the example's degree exceeds `max_degree`")?;

    let mut evaluator = ExampleEvaluator {
        statement,
        budget,
        facts,
        neighbourhoods,
        predicate_cache: FxHashMap::default(),
        symbol_cache: FxHashMap::default(),
    };
    for (lemma, element) in statement.lemmas.iter().cartesian_product(0..size) {
        require(
            !evaluator.satisfies_all(lemma, element)?,
            "a value of the example violates the entity declarations or `active_domain`",
        )?;
    }
    require(evaluator.satisfies_all(&statement.assumptions, 0)?, "the example violates an assumption")?;
    require(evaluator.satisfies(statement.goal, 0)?, "element 0 of the example does not satisfy the goal")
}

impl<'a> ExampleEvaluator<'a> {
    fn satisfies_all(&mut self, literals: &[Literal], element: usize) -> Result<bool, CheckError> {
        for &literal in literals {
            if !self.satisfies(literal, element)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn satisfies(&mut self, literal: Literal, element: usize) -> Result<bool, CheckError> {
        let statement = self.statement;
        let key = (literal.predicate_index(), element);
        if !self.predicate_cache.contains_key(&key) {
            let truth = match *statement.get_predicate(literal) {
                Predicate::And(ref parts) => self.satisfies_all(parts, element)?,
                Predicate::Label(relation) => {
                    self.facts.contains(&(relation, vec![element; statement.schema[relation].arity()]))
                }
                Predicate::AtLeast(min_count, binder) => {
                    self.find_matches(binder, element, min_count)?.len() as u64 >= min_count
                }
                Predicate::Positive(form) => self.evaluate_form(form, element)?.is_positive(),
            };
            self.predicate_cache.insert(key, truth);
        }
        Ok(self.predicate_cache[&key] != literal.is_negated())
    }

    /// Up to `max_count` matches of `binder` rooted at `element`.
    fn find_matches(
        &mut self,
        binder: BinderId,
        element: usize,
        max_count: u64,
    ) -> Result<Vec<(&'a Case, Vec<usize>)>, CheckError> {
        let mut matches = Vec::new();
        let mut pending =
            self.statement.binders[binder].iter().map(|case| (case, vec![element])).collect_vec();
        while let Some((case, values)) = pending.pop().filter(|_| (matches.len() as u64) < max_count) {
            self.budget.tick()?;
            let shape = &self.statement.shapes[case.shape];
            let last = values.len() - 1;
            if !shape.iter_atoms_ending_at(last).all(|atom| self.satisfies_atom(atom, &values))
                || !self.satisfies(case.guards[last], values[last])?
            {
                continue;
            }
            if values.len() == shape.variable_count() {
                matches.push((case, values));
                continue;
            }
            let candidates = match (0..=last).find(|&anchor| shape.are_adjacent(anchor, last + 1)) {
                Some(anchor) => self.neighbourhoods[values[anchor]].clone(),
                None => (0..self.neighbourhoods.len()).collect(),
            };
            pending.extend(candidates.into_iter().map(|value| (case, [&values[..], &[value]].concat())));
        }
        Ok(matches)
    }

    fn satisfies_atom(&self, atom: &Atom, values: &[usize]) -> bool {
        let row = atom.variables.iter().map(|&variable| values[variable]).collect_vec();
        match atom.predicate {
            AtomPredicate::Fact(relation) => self.facts.contains(&(relation, row)),
            AtomPredicate::NegatedFact(relation) => !self.facts.contains(&(relation, row)),
            AtomPredicate::Equal => row[0] == row[1],
            AtomPredicate::NotEqual => row[0] != row[1],
        }
    }

    fn evaluate_form(&mut self, form: FormId, element: usize) -> Result<Exact, CheckError> {
        let form = &self.statement.forms[form];
        form.terms.iter().try_fold(form.constant.clone(), |sum, (symbol, weight)| {
            Ok(sum + weight * &self.evaluate_symbol(*symbol, element)?)
        })
    }

    fn evaluate_symbol(&mut self, symbol: SymbolId, element: usize) -> Result<Exact, CheckError> {
        if let Some(cached) = self.symbol_cache.get(&(symbol, element)) {
            return Ok(cached.clone());
        }
        let number = match self.statement.symbols[symbol] {
            Symbol::Indicator(literal) => Exact::from_integer(u8::from(self.satisfies(literal, element)?)),
            Symbol::Activation(ref activation, input) => {
                activation.apply(&self.evaluate_form(input, element)?)
            }
            Symbol::Product(a, b) => &self.evaluate_form(a, element)? * &self.evaluate_form(b, element)?,
            Symbol::Aggregate(operator, binder, coordinate) => {
                let mut messages = Vec::new();
                for (case, values) in self.find_matches(binder, element, u64::MAX)? {
                    let factors = case
                        .factors
                        .iter()
                        .map(|&(variable, form)| self.evaluate_form(form + coordinate, values[variable]));
                    messages.push(factors.process_results(|factors| {
                        factors.fold(Exact::ONE, |product, factor| &product * &factor)
                    })?);
                }
                let sum: Exact = messages.iter().cloned().sum();
                match operator {
                    AggregateOp::Sum => sum,
                    AggregateOp::Mean => &sum * &Exact::from_fraction(1, messages.len().max(1)),
                    AggregateOp::Max => messages.into_iter().max().unwrap_or(Exact::ZERO),
                }
            }
            Symbol::Opaque(_) => {
                return Err(CheckError::Unsupported(
                    "the checker cannot evaluate features or irrational functions",
                ));
            }
        };
        self.symbol_cache.insert((symbol, element), number.clone());
        Ok(number)
    }
}
