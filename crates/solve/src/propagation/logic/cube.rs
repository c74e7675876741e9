//! A conjunction of literals at one node, with the constraints that it implies on that node's inputs.

use std::collections::BTreeMap;

use dhncheck_bounds::program::Input;
use dhncheck_core::data::{Feature, Relation, Schema};
use dhncheck_core::number::{Enclosure, Interval, Rational};
use dhncheck_core::term::{ConstructFlags, Formula, FormulaNode, TermGraph};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::linear::{ExactRange, LinearInequality};
use super::one_hot::{OneHotGroup, extract_one_hot_groups};

#[derive(Debug)]
pub struct Cube {
    /// Atoms with their signs, sorted.
    pub literals: Vec<Formula>,
    pub entity: Option<Relation>,
    pub one_hot_groups: Vec<OneHotGroup>,
    /// The literals and the open clauses that neither the inputs' ranges nor the one-hot groups express.
    pub conditions: Vec<Formula>,
    labels: FxHashMap<Relation, bool>,
    feature_ranges: BTreeMap<(Feature, usize), ExactRange>,
}

type TruthCache = FxHashMap<Formula, Option<bool>>;

impl Cube {
    /// Returns the cube of `literals` and `other_formulas`, or `None` if a feature or one-hot group has no feasible value.
    pub fn new(
        graph: &mut TermGraph,
        mut literals: Vec<Formula>,
        other_formulas: &[Formula],
    ) -> Option<Self> {
        literals.sort_unstable();
        literals.dedup();
        let as_label = |&literal: &Formula| match *graph.get_formula_node(literal) {
            FormulaNode::Label(label) => Some((label, !literal.is_negated())),
            _ => None,
        };
        let labels: FxHashMap<_, _> = literals.iter().filter_map(as_label).collect();
        let mut cube = Self {
            entity: graph
                .schema()
                .entities()
                .iter()
                .copied()
                .find(|entity| labels.get(entity) == Some(&true)),
            literals: literals.clone(),
            one_hot_groups: Vec::new(),
            conditions: Vec::new(),
            labels,
            feature_ranges: BTreeMap::new(),
        };
        for literal in literals {
            if !matches!(graph.get_formula_node(literal), FormulaNode::Label(_))
                && !cube.restrict_feature(graph, literal)
            {
                cube.conditions.push(literal);
            }
        }
        let mut cache = TruthCache::default();
        other_formulas.iter().for_each(|&formula| cube.add_open_clauses(graph, formula, &mut cache));
        cube.one_hot_groups = extract_one_hot_groups(graph, &mut cube.conditions);
        let is_empty = cube.feature_ranges.values().any(ExactRange::is_empty)
            || cube.one_hot_groups.iter().any(|group| cube.violates_group(graph.schema(), group));
        (!is_empty).then_some(cube)
    }

    fn violates_group(&self, schema: &Schema, group: &OneHotGroup) -> bool {
        let count_labels = |truth| {
            group.labels.iter().filter(|&&label| self.get_label(schema, label) == Some(truth)).count()
        };
        count_labels(true) > 1 || group.is_exhaustive && count_labels(false) == group.labels.len()
    }

    /// Applies `literal` if it compares one coordinate of a feature with a constant, and returns whether it does.
    fn restrict_feature(&mut self, graph: &TermGraph, literal: Formula) -> bool {
        let Some(inequality) = LinearInequality::from_literal(graph, literal) else { return false };
        let Ok((&Input::Feature(feature, index), weight)) = inequality.weights.iter().exactly_one() else {
            return false;
        };
        let mut range = self.get_feature_range(graph.schema(), feature, index);
        range.apply_inequality(weight, &inequality);
        self.feature_ranges.insert((feature, index), range);
        true
    }

    /// Adds the clauses of `formula` that the literals do not decide to `conditions`.
    fn add_open_clauses(&mut self, graph: &mut TermGraph, formula: Formula, cache: &mut TruthCache) {
        for conjunct in graph.collect_conjuncts(formula) {
            if self.evaluate_cached(graph, conjunct, cache) == Some(true) {
                continue;
            }
            let mut open_parts = match graph.get_formula_node(conjunct) {
                FormulaNode::And(parts) => parts.to_vec(),
                _ => vec![],
            };
            open_parts.retain(|&part| self.evaluate_cached(graph, part, cache) != Some(true));
            match open_parts[..] {
                [] => self.conditions.push(conjunct),
                [only] => self.add_open_clauses(graph, !only, cache),
                _ => self.conditions.push(!graph.and(open_parts)),
            }
        }
    }

    /// Returns the truth value of `formula`, if the literals decide it.
    pub fn evaluate_formula(&self, graph: &TermGraph, formula: Formula) -> Option<bool> {
        self.evaluate_cached(graph, formula, &mut TruthCache::default())
    }

    fn evaluate_cached(&self, graph: &TermGraph, formula: Formula, cache: &mut TruthCache) -> Option<bool> {
        let node = formula.without_negation();
        let truth = match graph.get_formula_node(node) {
            FormulaNode::True => Some(true),
            FormulaNode::Label(label) => self.get_label(graph.schema(), *label),
            FormulaNode::And(parts) => cache.get(&node).copied().unwrap_or_else(|| {
                let truths = parts.iter().map(|&part| self.evaluate_cached(graph, part, cache)).collect_vec();
                let truth = if truths.contains(&Some(false)) {
                    Some(false)
                } else {
                    (!truths.contains(&None)).then_some(true)
                };
                *cache.entry(node).or_insert(truth)
            }),
            _ => [true, false]
                .into_iter()
                .find(|&truth| self.literals.binary_search(&node.with_polarity(truth)).is_ok()),
        };
        truth.map(|truth| truth != formula.is_negated())
    }

    /// Whether the node has the label, if that is decided.
    pub fn get_label(&self, schema: &Schema, label: Relation) -> Option<bool> {
        let column_types =
            (0..schema[label].arity()).flat_map(|column| schema.iter_column_types(label, column));
        let mut required_entities = column_types.chain(schema[label].is_entity.then_some(label));
        let has_other_entity =
            required_entities.any(|required| self.entity.is_some_and(|entity| entity != required));
        self.labels.get(&label).copied().or(has_other_entity.then_some(false))
    }

    /// Returns the range of coordinate `index` of `feature`, if a literal restricts it.
    pub fn get_restricted_range(&self, feature: Feature, index: usize) -> Option<&ExactRange> {
        self.feature_ranges.get(&(feature, index))
    }

    fn get_feature_range(&self, schema: &Schema, feature: Feature, index: usize) -> ExactRange {
        if let Some(range) = self.get_restricted_range(feature, index) {
            return range.clone();
        }
        let (low, high) = (schema[feature].low.to_rational(), schema[feature].high.to_rational());
        match self.has_feature(schema, feature) {
            Some(true) => ExactRange::from_closed(low, high),
            Some(false) => ExactRange::from_closed(Rational::ZERO, Rational::ZERO),
            None => ExactRange::from_closed(low.min(Rational::ZERO), high.max(Rational::ZERO)),
        }
    }

    /// Whether the node is of the entity that has the feature, if that is decided.
    pub fn has_feature(&self, schema: &Schema, feature: Feature) -> Option<bool> {
        schema[feature].entity().map_or(Some(true), |entity| self.get_label(schema, entity))
    }

    /// Returns an enclosure of the possible values of `input`.
    pub fn enclose_input(&self, schema: &Schema, input: Input) -> Interval {
        match input {
            Input::Label(label) => self
                .get_label(schema, label)
                .map_or(Interval { low: 0.0, high: 1.0 }, |truth| Interval::point(truth.into())),
            Input::Feature(feature, index) => {
                match (self.feature_ranges.get(&(feature, index)), self.has_feature(schema, feature)) {
                    (Some(range), _) => Interval::from_endpoints(
                        &Interval::from_rational(&range.low.0),
                        &Interval::from_rational(&range.high.0),
                    ),
                    (None, Some(true)) => schema[feature].get_declared_range(),
                    (None, Some(false)) => Interval::point(0.0),
                    (None, None) => schema[feature].get_global_range(),
                }
            }
        }
    }

    /// Returns the conjunction of the cube's literals that read neither neighbours nor trained weights.
    pub fn conjoin_local_literals(&self, graph: &mut TermGraph) -> Formula {
        let is_local = |&literal: &Formula| {
            graph.get_properties(literal).binder_depth == 0
                && !graph.uses_any(literal, ConstructFlags::TRAINED)
        };
        let local_literals = self.literals.iter().copied().filter(is_local).collect_vec();
        graph.and(local_literals)
    }
}
