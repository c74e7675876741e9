//! The elements of a [`DomainKind`], with one SAT variable per fact over them, constrained by the schema and the scope
//! limits.
//!
//! In `DomainKind::Ball` and `DomainKind::Whole`, each slot is empty or holds a distinct element. A ball is filled
//! breadth first: the children of a slot are its neighbours that have no slot yet. Siblings are interchangeable, so
//! symmetry is broken by lex-leader constraints: each layer takes the order that lexicographically maximises the vector
//! of facts up to that layer, and swapping two siblings then cannot give a greater vector.

use std::collections::BTreeMap;

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::data::{Relation, Schema};
use dhncheck_core::term::{Atom, AtomPredicate, Pattern};
use itertools::Itertools;

use super::circuit::{Circuit, SatLiteral, TRUE, constant_literal};
use super::error::{CheckError, require};
use super::proof::DomainKind;
use super::statement::Statement;

const MAX_SLOT_COUNT: usize = 1_000;

/// The position of a slot in the breadth-first tree.
#[derive(Clone, Copy, PartialEq)]
struct SlotPosition {
    depth: usize,
    /// No slot with an index below `parent` shares a fact with this slot.
    parent: usize,
}

/// A relation, or `None` for equality, and a tuple of slots.
pub type FactKey = (Option<Relation>, Vec<usize>);

/// A fact in canonical form.
pub enum ResolvedFact {
    /// The schema and the slot positions determine its truth value.
    Constant(bool),
    /// It needs a SAT variable, which is stored under this key.
    Key(FactKey),
}

pub struct GroundingDomain {
    pub circuit: Circuit,
    pub kind: DomainKind,
    /// For each slot or Skolem constant, the literal that is true if it holds an element.
    pub presence_literals: Vec<SatLiteral>,
    positions: Vec<SlotPosition>,
    /// The variable of each fact. A symmetric fact is stored once, sorted. A relation of `None` denotes equality of
    /// two Skolem constants.
    pub facts: BTreeMap<FactKey, SatLiteral>,
}

impl GroundingDomain {
    pub fn new(statement: &Statement, kind: DomainKind) -> Result<Self, CheckError> {
        let mut positions = vec![SlotPosition { depth: 0, parent: 0 }];
        match (kind, statement.get_degree_bound(), statement.bounds.max_size) {
            (DomainKind::Named, ..) => {}
            (DomainKind::Whole, _, Some(size)) => {
                positions.resize(size.min(MAX_SLOT_COUNT), SlotPosition { depth: 1, parent: 0 })
            }
            (DomainKind::Ball(radius), Some(degree), _) => {
                for parent in 0..MAX_SLOT_COUNT {
                    let Some(&SlotPosition { depth, .. }) =
                        positions.get(parent).filter(|position| position.depth < radius)
                    else {
                        break;
                    };
                    let child_count = (degree - usize::from(parent > 0)).min(MAX_SLOT_COUNT);
                    positions.extend(vec![SlotPosition { depth: depth + 1, parent }; child_count]);
                }
            }
            _ => require(false, "a refutation uses a bound that the question does not have")?,
        }
        check_size("values in the ball", positions.len(), MAX_SLOT_COUNT - 1)?;
        let mut circuit = Circuit::new();
        let presence_literals =
            [TRUE].into_iter().chain(positions[1..].iter().map(|_| circuit.new_variable())).collect();
        let mut domain = Self { circuit, kind, presence_literals, positions, facts: BTreeMap::new() };
        if kind != DomainKind::Named {
            domain.encode_all_facts(statement)?;
            domain.assert_key_constraints(&statement.schema)?;
            domain.assert_degree_bound(statement.get_degree_bound().unwrap_or(MAX_SLOT_COUNT))?;
            domain.circuit.check_size_limit(domain.facts.len().saturating_mul(16))?;
            domain.break_sibling_symmetry(&statement.schema);
        }
        Ok(domain)
    }

    /// Whether every match of `shape` rooted at the slot `root` lies within the slots.
    pub fn contains_all_matches(&self, shape: &Pattern, root: usize) -> bool {
        match self.kind {
            DomainKind::Named => false,
            DomainKind::Whole => true,
            DomainKind::Ball(radius) => shape.compute_root_distances().iter().all(|distance| {
                distance.is_some_and(|distance| self.positions[root].depth + distance as usize <= radius)
            }),
        }
    }

    /// The canonical key of a fact in [`Self::facts`], or its truth value if that is constant. A `relation` of `None`
    /// denotes equality.
    pub fn resolve_fact(
        &self,
        schema: &Schema,
        relation: Option<Relation>,
        mut row: Vec<usize>,
    ) -> ResolvedFact {
        if relation.is_none_or(|relation| schema[relation].symmetric) {
            row.sort_unstable();
        }
        let has_skolem_constants = self.kind == DomainKind::Named;
        let cannot_be_adjacent = |[&a, &b]: [&usize; 2]| a.min(b) < self.positions[a.max(b)].parent && a != b;
        match relation {
            None if !has_skolem_constants || row[0] == row[1] => ResolvedFact::Constant(row[0] == row[1]),
            Some(relation) if schema[relation].irreflexive && row[0] == row[1] => {
                ResolvedFact::Constant(false)
            }
            _ if !has_skolem_constants && row.iter().array_combinations().any(cannot_be_adjacent) => {
                ResolvedFact::Constant(false)
            }
            _ => ResolvedFact::Key((relation, row)),
        }
    }

    pub fn encode_fact(
        &mut self,
        schema: &Schema,
        relation: Option<Relation>,
        row: Vec<usize>,
    ) -> SatLiteral {
        let key = match self.resolve_fact(schema, relation, row) {
            ResolvedFact::Key(key) if let Some(&cached) = self.facts.get(&key) => return cached,
            ResolvedFact::Key(key) => key,
            ResolvedFact::Constant(truth) => return constant_literal(truth),
        };
        let fact = self.circuit.new_variable();
        self.facts.insert(key.clone(), fact);
        for (column, &element) in key.1.iter().enumerate() {
            self.circuit.add_clause([-fact, self.presence_literals[element]]);
            for entity in relation.into_iter().flat_map(|relation| schema.iter_column_types(relation, column))
            {
                let entity_fact = self.encode_fact(schema, Some(entity), vec![element]);
                self.circuit.add_clause([-fact, entity_fact]);
            }
        }
        fact
    }

    /// The literal of `atom` when its variables are assigned `values`.
    pub fn encode_atom(&mut self, schema: &Schema, atom: &Atom, values: &[usize]) -> SatLiteral {
        let row = atom.variables.iter().map(|&variable| values[variable]).collect();
        let fact = self.encode_fact(schema, atom.predicate.relation(), row);
        if matches!(atom.predicate, AtomPredicate::Fact(_) | AtomPredicate::Equal) { fact } else { -fact }
    }

    /// Creates the variables of all unary relations and of the relations that occur in shapes. Only those define
    /// adjacency; omitting the others is sound, since they could only increase a degree.
    fn encode_all_facts(&mut self, Statement { schema, shapes, .. }: &Statement) -> Result<(), AbortReason> {
        let shape_relations =
            shapes.iter().flat_map(|shape| &shape.atoms).filter_map(|atom| atom.predicate.relation());
        for relation in schema
            .relations()
            .filter(|&relation| schema[relation].arity() == 1)
            .chain(shape_relations)
            .unique()
        {
            let slot_count = self.positions.len();
            let arity = schema[relation].arity();
            self.circuit.check_size_limit(slot_count.saturating_pow(arity as u32).saturating_mul(arity))?;
            for row in (0..arity).map(|_| 0..slot_count).multi_cartesian_product() {
                self.encode_fact(schema, Some(relation), row);
            }
        }
        Ok(())
    }

    fn assert_key_constraints(&mut self, schema: &Schema) -> Result<(), AbortReason> {
        let mut facts_by_key = BTreeMap::<_, Vec<_>>::new();
        for ((relation, row), &fact) in &self.facts {
            let declaration =
                &schema[relation.expect("equality variables exist only in `DomainKind::Named`")];
            let reversed_row = declaration.symmetric.then(|| vec![row[1], row[0]]);
            for (row, key) in reversed_row.iter().chain([row]).dedup().cartesian_product(&declaration.keys) {
                facts_by_key
                    .entry((*relation, key, key.iter().map(|&column| row[column]).collect_vec()))
                    .or_default()
                    .push(fact);
            }
        }
        facts_by_key.into_values().try_for_each(|facts| self.assert_at_most(facts, 1))
    }

    fn assert_at_most(&mut self, literals: Vec<SatLiteral>, max_count: usize) -> Result<(), AbortReason> {
        let exceeds_limit = self.circuit.encode_at_least(literals, max_count.saturating_add(1))?;
        self.circuit.add_clause([-exceeds_limit]);
        Ok(())
    }

    fn assert_degree_bound(&mut self, degree: usize) -> Result<(), AbortReason> {
        let mut facts_by_pair = BTreeMap::<[usize; 2], Vec<_>>::new();
        for ((_, row), &fact) in &self.facts {
            row.iter()
                .copied()
                .sorted()
                .dedup()
                .array_combinations()
                .for_each(|pair| facts_by_pair.entry(pair).or_default().push(fact));
        }
        for slot in 0..self.positions.len() {
            let mut encode_adjacency = |other: usize| {
                self.circuit.encode_or(
                    facts_by_pair.get(&[slot.min(other), slot.max(other)]).into_iter().flatten().copied(),
                )
            };
            let neighbours = (0..self.positions.len()).map(&mut encode_adjacency).collect_vec();
            if slot > 0 && self.kind != DomainKind::Whole {
                self.circuit
                    .add_clause([-self.presence_literals[slot], neighbours[self.positions[slot].parent]]);
            }
            self.assert_at_most(neighbours, degree)?;
        }
        Ok(())
    }

    fn break_sibling_symmetry(&mut self, schema: &Schema) {
        for (a, b) in
            (1..self.positions.len()).tuple_windows().filter(|&(a, b)| self.positions[a] == self.positions[b])
        {
            let mut lex_pairs = vec![(self.presence_literals[a], self.presence_literals[b])];
            for (key, &fact) in self.facts.iter().filter(|(key, _)| key.1.contains(&a) || key.1.contains(&b))
            {
                let swapped =
                    key.1.iter().map(|&slot| if slot == a || slot == b { a + b - slot } else { slot });
                if key.1.iter().all(|&slot| self.positions[slot].depth <= self.positions[a].depth) {
                    // If `image` precedes `key` in the vector, this pair has already been compared.
                    match self.resolve_fact(schema, key.0, swapped.collect()) {
                        ResolvedFact::Key(image) => {
                            if image > *key {
                                lex_pairs.push((fact, self.facts[&image]));
                            }
                        }
                        ResolvedFact::Constant(truth) => lex_pairs.push((fact, constant_literal(truth))),
                    }
                }
            }
            self.circuit.assert_lex_greater_or_equal(lex_pairs);
        }
    }
}
