//! A SAT variable for each fact that a layout allows, constrained by the declarations, the bounds and symmetry
//! breaking.

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::data::{ElementId, Fact, Facts, Relation, Schema, Tuple};
use dhncheck_core::query::Bounds;
use dhncheck_core::term::{AtomPredicate, Pattern, Variable};
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::Layout;
use super::circuit::Circuit;
use crate::engine::EngineContext;
use crate::sat::Lit;

const MAX_FACT_COUNT: usize = 1_000_000;

/// A slot for each variable of a pattern, and the literals under which the pattern's atoms hold for those slots.
pub type GroundTuple = (Tuple, SmallVec<Lit, 6>);

pub struct FactVariables<'a> {
    pub circuit: Circuit,
    pub layout: &'a Layout,
    schema: &'a Schema,
    present: Vec<Lit>,
    /// A symmetric fact has one entry, for its canonical orientation.
    facts: IndexMap<Fact, Lit, FxBuildHasher>,
    /// For each slot, itself and the slots that it may share a fact with.
    candidate_neighbours: Vec<Vec<ElementId>>,
}

impl<'a> FactVariables<'a> {
    pub fn new(context: EngineContext<'a>, layout: &'a Layout) -> Result<Self, AbortReason> {
        let schema = context.problem.graph.schema();
        let mut circuit = Circuit::new(context.budget);
        let mut present = layout.slot_range().map(|_| circuit.sat.new_var()).collect_vec();
        present[0] = circuit.sat.get_constant(true);
        let candidates = layout
            .slot_range()
            .map(|a| layout.slot_range().filter(|&b| a == b || layout.may_be_adjacent(a, b)).collect())
            .collect();
        let mut slots = Self {
            circuit,
            layout,
            schema,
            present,
            facts: IndexMap::default(),
            candidate_neighbours: candidates,
        };
        for relation in context.problem.collect_relations() {
            layout
                .slot_range()
                .try_for_each(|first| slots.add_fact_variables(relation, &mut Tuple::from([first])))?;
        }
        slots.encode_types()?;
        slots.encode_keys()?;
        let root_adjacency = slots.encode_bounds(context.problem.bounds)?;
        slots.break_symmetry(&root_adjacency);
        Ok(slots)
    }

    pub fn get_presence_literal(&self, slot: ElementId) -> Lit {
        self.present[slot as usize]
    }

    pub fn get_fact_literal(&self, fact: Fact) -> Lit {
        self.facts
            .get(&fact.canonicalise_direction(self.schema))
            .copied()
            .unwrap_or(self.circuit.sat.get_constant(false))
    }

    pub fn get_label_literal(&self, relation: Relation, slot: ElementId) -> Lit {
        self.get_fact_literal(Fact::label(self.schema, relation, slot))
    }

    /// Creates a variable for each fact of `relation` whose tuple starts with `row`.
    fn add_fact_variables(&mut self, relation: Relation, row: &mut Tuple) -> Result<(), AbortReason> {
        let declaration = &self.schema[relation];
        if row.len() < declaration.arity() {
            for next in self.candidate_neighbours[row[0] as usize].clone() {
                if row.iter().all(|&earlier| earlier == next || self.layout.may_be_adjacent(earlier, next)) {
                    row.push(next);
                    self.add_fact_variables(relation, row)?;
                    row.pop();
                }
            }
        } else if !(declaration.irreflexive && row[0] == row[1] || declaration.symmetric && row[0] > row[1]) {
            let fact = self.circuit.sat.new_var();
            for &slot in row.iter() {
                self.circuit.sat.add_clause([!fact, self.present[slot as usize]]);
            }
            self.facts.insert(Fact { relation, values: row.clone() }, fact);
        }
        check_size("possible facts in the grounding", self.facts.len(), MAX_FACT_COUNT)?;
        self.circuit.sat.check_size_limit()
    }

    fn encode_types(&mut self) -> Result<(), AbortReason> {
        for (fact, &fact_literal) in &self.facts {
            for (column, &slot) in fact.values.iter().enumerate() {
                for entity in self.schema.iter_column_types(fact.relation, column) {
                    let typed = self.get_label_literal(entity, slot);
                    self.circuit.sat.add_clause([!fact_literal, typed]);
                }
            }
        }
        for slot in self.layout.slot_range().filter(|_| !self.schema.entities().is_empty()) {
            let entities = self
                .schema
                .entities()
                .iter()
                .map(|&entity| self.get_label_literal(entity, slot))
                .collect_vec();
            self.circuit.sat.add_clause(entities.iter().copied().chain([!self.present[slot as usize]]));
            self.circuit.assert_at_most(entities, 1)?;
        }
        Ok(())
    }

    fn encode_keys(&mut self) -> Result<(), AbortReason> {
        let mut facts_by_key = IndexMap::<_, Vec<Lit>, FxBuildHasher>::default();
        for (Fact { relation, values }, &fact_literal) in &self.facts {
            let declaration = &self.schema[*relation];
            let mirror = (declaration.symmetric && values[0] != values[1])
                .then(|| values.iter().rev().copied().collect());
            for (row, key) in [values.clone()]
                .into_iter()
                .chain(mirror)
                .cartesian_product(declaration.proper_keys().collect_vec())
            {
                let key_values: Tuple = key.iter().map(|&column| row[column]).collect();
                facts_by_key.entry((*relation, key, key_values)).or_default().push(fact_literal);
            }
        }
        facts_by_key.into_values().try_for_each(|facts| self.circuit.assert_at_most(facts, 1))
    }

    /// Encodes `bounds` and the layout's parent edges. Returns, for each slot, the literal that it shares a fact with
    /// the root.
    fn encode_bounds(&mut self, bounds: Bounds) -> Result<Vec<Lit>, AbortReason> {
        let mut facts_by_pair = FxHashMap::<(ElementId, ElementId), Vec<Lit>>::default();
        for (fact, &fact_literal) in &self.facts {
            for pair in fact.values.iter().copied().sorted().dedup().array_combinations_with_replacement() {
                facts_by_pair.entry(pair.into()).or_default().push(fact_literal);
            }
        }
        let mut encode_adjacency = |circuit: &mut Circuit, a: ElementId, b: ElementId| {
            circuit.or(facts_by_pair.entry((a.min(b), a.max(b))).or_default().iter().copied())
        };
        for slot in self.layout.slot_range() {
            let parent = self.layout.get_parent(slot).or(bounds.active_domain.then_some(slot));
            if let Some(parent) = parent {
                let clause =
                    [!self.get_presence_literal(slot), encode_adjacency(&mut self.circuit, parent, slot)];
                self.circuit.sat.add_clause(clause);
            }
            if let Some(max_degree) = bounds
                .get_effective_max_degree()
                .filter(|&max_degree| max_degree < self.candidate_neighbours[slot as usize].len() - 1)
            {
                let others = self.candidate_neighbours[slot as usize].iter().filter(|&&other| other != slot);
                let neighbours =
                    others.map(|&other| encode_adjacency(&mut self.circuit, slot, other)).collect();
                self.circuit.assert_at_most(neighbours, max_degree)?;
            }
        }
        Ok(self.layout.slot_range().map(|slot| encode_adjacency(&mut self.circuit, 0, slot)).collect())
    }

    /// Adds lex-leader constraints: swapping two adjacent interchangeable slots must not increase the database's bit
    /// vector.
    ///
    /// The vector lists presence, adjacency to the root, then facts. It includes only facts up to the layer of the two
    /// slots, because deeper layers are assigned after this layer is ordered.
    fn break_symmetry(&mut self, root_adjacency: &[Lit]) {
        let mut mentions = vec![Vec::new(); self.present.len()];
        for (index, fact) in self.facts.keys().enumerate() {
            for &slot in &fact.values {
                mentions[slot as usize].push(index);
            }
        }
        for second in
            self.layout.slot_range().filter(|&slot| self.layout.is_interchangeable_with_previous(slot))
        {
            let first = second - 1;
            let swap = |&slot: &ElementId| {
                if slot == first {
                    second
                } else if slot == second {
                    first
                } else {
                    slot
                }
            };
            let mut pairs = [&self.present[..], root_adjacency]
                .map(|per_slot| (per_slot[first as usize], per_slot[second as usize]))
                .to_vec();
            for &index in mentions[first as usize].iter().merge(&mentions[second as usize]).dedup() {
                let (fact, &fact_literal) =
                    self.facts.get_index(index).expect("`mentions` holds indices into `facts`");
                let image = Fact::new(fact.relation, fact.values.iter().map(swap))
                    .canonicalise_direction(self.schema);
                let in_layers = fact
                    .values
                    .iter()
                    .all(|&slot| self.layout.get_layer(slot) <= self.layout.get_layer(first));
                if in_layers && self.facts.get_index_of(&image).is_none_or(|other| other > index) {
                    pairs.push((fact_literal, self.get_fact_literal(image)));
                }
            }
            self.circuit.assert_lex_greater_or_equal(pairs);
        }
    }

    /// Returns the tuples of slots that could match the atoms of `pattern` at `root`, truncated to `limit + 1`.
    /// `keep(variable, slot, literals)` prunes an assignment by returning false; `literals` are those that the
    /// assignment adds.
    pub fn enumerate_tuples(
        &self,
        pattern: &Pattern,
        root: ElementId,
        limit: usize,
        keep: &mut impl FnMut(Variable, ElementId, &[Lit]) -> bool,
    ) -> Result<Vec<GroundTuple>, AbortReason> {
        let mut stack = vec![(Tuple::from([root]), SmallVec::new())];
        let mut found = Vec::new();
        let all_slots = self.layout.slot_range().collect_vec();
        while let Some((slots, literals)) = stack.pop().filter(|_| found.len() <= limit) {
            let variable = slots.len();
            if variable == pattern.variable_count() {
                found.push((slots, literals));
                continue;
            }
            let anchors = (0..variable).filter(|&anchor| pattern.are_adjacent(anchor, variable));
            let candidates = anchors
                .map(|anchor| &self.candidate_neighbours[slots[anchor] as usize])
                .min_by_key(|candidates| candidates.len());
            for &slot in candidates.unwrap_or(&all_slots).iter().rev() {
                self.circuit.sat.check_size_limit()?;
                let (mut slots, mut literals): GroundTuple = (slots.clone(), literals.clone());
                slots.push(slot);
                let prefix_length = literals.len();
                literals.extend(candidates.is_none().then(|| self.get_presence_literal(slot)));
                literals.extend(pattern.iter_atoms_ending_at(variable).map(|atom| {
                    self.get_atom_literal(
                        atom.predicate,
                        atom.variables.iter().map(|&variable| slots[variable]).collect(),
                    )
                }));
                if !literals[prefix_length..].contains(&self.circuit.sat.get_constant(false))
                    && keep(variable, slot, &literals[prefix_length..])
                {
                    stack.push((slots, literals));
                }
            }
        }
        Ok(found)
    }

    pub fn get_atom_literal(&self, predicate: AtomPredicate, values: Tuple) -> Lit {
        match predicate {
            AtomPredicate::Fact(relation) => self.get_fact_literal(Fact { relation, values }),
            AtomPredicate::NegatedFact(relation) => !self.get_fact_literal(Fact { relation, values }),
            AtomPredicate::NotEqual | AtomPredicate::Equal => {
                self.circuit.sat.get_constant((values[0] == values[1]) == (predicate == AtomPredicate::Equal))
            }
        }
    }

    /// Returns the database of the last model, and for each slot the value that it holds.
    pub fn decode_model(&self) -> (Facts, Vec<Option<ElementId>>) {
        let sat = &self.circuit.sat;
        let mut facts = Facts::default();
        let values = self
            .present
            .iter()
            .map(|&present| sat.get_value(present).then(|| facts.add_value()))
            .collect_vec();
        facts.list = self
            .facts
            .iter()
            .filter(|(_, fact_literal)| sat.get_value(**fact_literal))
            .map(|(fact, _)| fact.clone())
            .collect();
        (facts.map_values(facts.size, |slot| values[slot as usize]), values)
    }
}
