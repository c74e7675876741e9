//! Constructors of circuit nodes, which fold constants.

use std::sync::Arc;

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::data::{ElementId, Feature, Relation};
use dhncheck_core::number::{Interval, Number};
use dhncheck_core::term::AggregateOp;
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::bounds::ranges::compute_pointwise_ranges;
use crate::circuit::{
    Aggregate, ChoiceId, ChoiceRules, Circuit, InputRow, Literal, Match, Node, NodeId, Operation,
};
use crate::domain::{Domain, FactStatus};
use crate::edits::Choice;

/// The limit on [`CircuitBuilder::size`]. Each unit takes some tens of bytes during a search.
const MAX_CIRCUIT_SIZE: usize = 1 << 26;
/// What a node or a choice adds to the size, besides its coordinates and operands.
const NODE_OVERHEAD: usize = 16;

pub struct CircuitBuilder<'a> {
    pub domain: &'a Domain,
    pub circuit: Circuit,
    /// A measure of the memory that the circuit and its bounds take, in coordinates.
    pub size: usize,
    /// The node of each choice.
    choice_nodes: Vec<NodeId>,
    exclusive_groups: IndexSet<(Relation, Option<usize>, ElementId)>,
    existence_cache: FxHashMap<ElementId, Literal>,
}

impl<'a> CircuitBuilder<'a> {
    pub fn new(domain: &'a Domain) -> Self {
        let mut builder = Self {
            domain,
            circuit: Circuit::default(),
            size: 0,
            choice_nodes: Vec::new(),
            exclusive_groups: IndexSet::new(),
            existence_cache: FxHashMap::default(),
        };
        builder.add_constant([Interval::point(1.0)].into());
        builder
    }

    pub fn check_size_limit(&self) -> Result<(), AbortReason> {
        check_size("coordinates in the receptive field", self.size, MAX_CIRCUIT_SIZE)
    }

    pub fn as_constant(&self, node: NodeId) -> Option<&Arc<[Interval]>> {
        if let Operation::Constant(ranges) = &self.circuit.nodes[node].operation {
            Some(ranges)
        } else {
            None
        }
    }

    pub fn add_constant(&mut self, ranges: Arc<[Interval]>) -> NodeId {
        let width = ranges.len();
        self.push_node(Operation::Constant(ranges), SmallVec::new(), width)
    }

    pub fn push_node(&mut self, operation: Operation, operands: SmallVec<NodeId, 2>, width: usize) -> NodeId {
        self.size += NODE_OVERHEAD + width + 2 * operands.len();
        let is_input = matches!(operation, Operation::Input(_));
        let mut node = Node { operation, operands, width, is_noisy: false };
        node.is_noisy = is_input || node.iter_dependencies().any(|id| self.circuit.nodes[id].is_noisy);
        self.circuit.nodes.push(node);
        self.circuit.nodes.len() - 1
    }

    /// Adds a product, an activation or a comparison.
    pub fn add_pointwise(&mut self, operation: Operation, operands: &[NodeId]) -> NodeId {
        let width = self.circuit.nodes[operands[0]].width;
        if operands.iter().any(|&operand| self.as_constant(operand).is_none()) {
            return self.push_node(operation, operands.into(), width);
        }
        let get_ranges = |operand| &self.as_constant(operand).expect("each operand is constant")[..];
        let ranges = compute_pointwise_ranges(&operation, operands, get_ranges);
        self.add_constant(ranges.into())
    }

    pub fn add_input(&mut self, feature: Feature, value: ElementId, ranges: Vec<Interval>) -> NodeId {
        let start = self.circuit.input_ranges.len();
        let width = ranges.len();
        self.circuit.input_ranges.extend(ranges);
        self.circuit.input_rows.push(InputRow { feature, value, inputs: start..start + width });
        self.push_node(Operation::Input(start), SmallVec::new(), width)
    }

    /// The literal that `number` is above zero.
    pub fn add_comparison(&mut self, number: NodeId) -> Literal {
        match self.as_constant(number).and_then(|ranges| ranges[0].is_positive()) {
            Some(is_positive) => Literal::TRUE.with_polarity(is_positive),
            None => Literal::from_node(self.add_pointwise(Operation::Positive, &[number])),
        }
    }

    pub fn add_conjunction(&mut self, parts: impl IntoIterator<Item = Literal>) -> Literal {
        let mut parts: SmallVec<Literal, 4> =
            parts.into_iter().filter(|&part| part != Literal::TRUE).collect();
        parts.sort_unstable();
        parts.dedup();
        match parts[..] {
            [] => Literal::TRUE,
            [only] => only,
            [Literal::FALSE, ..] => Literal::FALSE,
            _ if parts.array_windows().any(|[first, second]| first.node == second.node) => Literal::FALSE,
            _ => Literal::from_node(self.push_conjunction(&parts)),
        }
    }

    pub fn add_disjunction(&mut self, parts: impl IntoIterator<Item = Literal>) -> Literal {
        !self.add_conjunction(parts.into_iter().map(|part| !part))
    }

    fn push_conjunction(&mut self, parts: &[Literal]) -> NodeId {
        let flags = parts.iter().map(|part| part.is_negated).collect();
        self.push_node(Operation::And(flags), parts.iter().map(|part| part.node).collect(), 1)
    }

    /// A node that is 1 where `literal` is true, and 0 elsewhere.
    pub fn add_indicator(&mut self, literal: Literal) -> NodeId {
        match literal {
            Literal { node, is_negated: false } => node,
            Literal::FALSE => self.add_constant([Interval::point(0.0)].into()),
            _ => self.push_conjunction(&[literal]),
        }
    }

    /// The literal that at most `max_count` of `literals` are true.
    pub fn add_cardinality_limit(&mut self, literals: &[Literal], max_count: usize) -> Literal {
        let negated_limit = self.add_constant([Interval::from_u64(max_count as u64).negated()].into());
        let mut matches = literals.iter().map(|&literal| (literal, Literal::TRUE.node)).collect_vec();
        matches.push((Literal::TRUE, negated_limit));
        let excess = self.add_aggregate(AggregateOp::Sum, 1, matches);
        !self.add_comparison(excess)
    }

    /// The literal that `value` is in the edited database.
    pub fn add_existence(&mut self, value: ElementId) -> Literal {
        if self.domain.is_new_row(value) {
            return self.add_choice(Choice::InsertRow(value));
        }
        if self.domain.perturbation.deletable.iter().all(|&relation| !self.domain.schema[relation].is_entity)
        {
            return Literal::TRUE;
        }
        if !self.existence_cache.contains_key(&value) {
            let is_deletable = self.domain.is_deletable_row(value);
            let literal =
                if is_deletable { !self.add_choice(Choice::DeleteRow(value)) } else { Literal::TRUE };
            self.existence_cache.insert(value, literal);
        }
        self.existence_cache[&value]
    }

    /// The literal that `relation(row)` holds, provided that its values exist.
    pub fn add_fact(&mut self, relation: Relation, row: &[ElementId]) -> Literal {
        match self.domain.get_fact_status(relation, row) {
            FactStatus::Absent => Literal::FALSE,
            FactStatus::Present => Literal::TRUE,
            FactStatus::Variable(choice @ Choice::DeleteFact(_)) => !self.add_choice(choice),
            FactStatus::Variable(choice) => self.add_choice(choice),
        }
    }

    fn add_choice(&mut self, choice: Choice) -> Literal {
        let id = self.intern_choice(choice);
        Literal::from_node(self.choice_nodes[id])
    }

    fn intern_choice(&mut self, choice: Choice) -> ChoiceId {
        if let Some(id) = self.circuit.choices.get_index_of(&choice) {
            return id;
        }
        let rules = self.build_choice_rules(&choice);
        let (id, _) = self.circuit.choices.insert_full(choice, rules);
        self.size += NODE_OVERHEAD;
        let node = self.push_node(Operation::Choice(id), SmallVec::new(), 1);
        self.choice_nodes.push(node);
        id
    }

    fn build_choice_rules(&mut self, choice: &Choice) -> ChoiceRules {
        let domain = self.domain;
        let required_rows = match (choice, choice.get_added_fact()) {
            (Choice::InsertRow(row), _) => Vec::from_iter(domain.get_previous_new_row(*row)),
            (_, Some(fact)) => {
                fact.values.iter().copied().filter(|&value| domain.is_new_row(value)).collect()
            }
            _ => Vec::new(),
        };
        let mut rules = ChoiceRules::default();
        for row in required_rows {
            let id = self.intern_choice(Choice::InsertRow(row));
            rules.required.extend(self.circuit.choices[id].required.iter().chain([&id]));
        }
        rules.required.sort_unstable();
        rules.required.dedup();
        if let Choice::RowFact(fact) = choice {
            let declaration = &domain.schema[fact.relation];
            let key_columns = declaration.proper_keys().filter(|key| key.len() == 1).map(|key| key[0]);
            for column in key_columns.filter(|&column| domain.is_new_row(fact.values[column])) {
                let group = (fact.relation, (!declaration.symmetric).then_some(column), fact.values[column]);
                let (index, _) = self.exclusive_groups.insert_full(group);
                if !rules.exclusive_groups.contains(&index) {
                    rules.exclusive_groups.push(index);
                }
            }
        }
        rules
    }

    /// Adds the aggregate over `matches`, each a presence and a message. The constant matches are merged into one.
    pub fn add_aggregate(
        &mut self,
        operator: AggregateOp,
        width: usize,
        matches: Vec<(Literal, NodeId)>,
    ) -> NodeId {
        let (constant_matches, variable_matches): (Vec<_>, Vec<_>) =
            (matches.into_iter()).filter(|&(presence, _)| presence != Literal::FALSE).partition(
                |&(presence, message)| presence == Literal::TRUE && self.as_constant(message).is_some(),
            );
        let mut matches =
            variable_matches.iter().map(|&(presence, _)| Match { presence, multiplicity: 1 }).collect_vec();
        let mut messages: SmallVec<NodeId, 2> =
            variable_matches.iter().map(|&(_, message)| message).collect();
        if let Some(merged) = self.merge_constant_messages(operator, &constant_matches) {
            let multiplicity = if operator == AggregateOp::Mean { constant_matches.len() as u64 } else { 1 };
            matches.push(Match { presence: Literal::TRUE, multiplicity });
            messages.push(merged);
        }
        match matches[..] {
            [] => self.add_constant(vec![Interval::point(0.0); width].into()),
            [Match { presence: Literal::TRUE, .. }] => messages[0],
            _ => {
                let aggregate = self.describe_aggregate(operator, matches);
                self.push_node(Operation::Aggregate(Box::new(aggregate)), messages, width)
            }
        }
    }

    fn merge_constant_messages(
        &mut self,
        operator: AggregateOp,
        matches: &[(Literal, NodeId)],
    ) -> Option<NodeId> {
        let (&(_, first), others) = matches.split_first()?;
        if others.is_empty() {
            return Some(first);
        }
        let mut merged = self.as_constant(first)?.to_vec();
        for &(_, message) in others {
            for (total, next) in merged.iter_mut().zip(self.as_constant(message)?.iter()) {
                *total = if operator == AggregateOp::Max {
                    total.max_number(next)
                } else {
                    total.add_number(next)
                };
            }
        }
        if operator == AggregateOp::Mean {
            merged.iter_mut().for_each(|total| *total = total.div_integer(matches.len() as u64));
        }
        Some(self.add_constant(merged.into()))
    }

    fn describe_aggregate(&self, operator: AggregateOp, matches: Vec<Match>) -> Aggregate {
        let as_edit = |potential: &Match| match self.circuit.nodes[potential.presence.node].operation {
            Operation::Choice(id) if self.circuit.get_choice(id).is_edit() => Some(id),
            _ => None,
        };
        let uncertain_matches = matches.iter().filter(|potential| potential.presence != Literal::TRUE);
        let edits: Option<Vec<ChoiceId>> = uncertain_matches.map(as_edit).collect();
        let edits = edits.filter(|edits| edits.iter().all_unique());
        let find_common_value = |edits: &Vec<ChoiceId>| {
            let values =
                edits.iter().map(|&id| self.domain.list_affected_values(self.circuit.get_choice(id)));
            let intersect = |common: Vec<_>, next: Vec<_>| {
                common.into_iter().filter(|value| next.contains(value)).collect()
            };
            values.reduce(intersect)?.first().copied()
        };
        let has_value_limit = self.domain.perturbation.max_edits_per_value.is_some();
        let common_value = edits.as_ref().filter(|_| has_value_limit).and_then(find_common_value);
        Aggregate { operator, matches, has_one_edit_per_match: edits.is_some(), common_value }
    }
}
