//! Grounds formulas and vectors. Each result is correct on the databases in which its value exists.

use std::sync::Arc;

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::{ElementId, Feature, Tuple};
use dhncheck_core::number::{FeatureValue, Interval, Number};
use dhncheck_core::term::{Aggregate, Formula, FormulaNode, Pattern, Term, Vector, VectorNode};
use dhncheck_eval::evaluator::FilteredEvaluator;
use itertools::Itertools;

use super::affine::{AffineSum, create_matrix_map};
use super::grounder::Grounder;
use super::matches::MatchSearch;
use crate::circuit::{LinearMap, Literal, NodeId, Operation};

/// The ticks of grounding one term, besides one for every four coordinates.
const TICKS_PER_TERM: u64 = 4;
const TICKS_PER_CANDIDATE: u64 = 2;
/// What a potential match adds to the size of the circuit.
const MATCH_SIZE: usize = 2;

impl Grounder<'_> {
    /// A closed term is grounded only at value 0.
    fn get_representative(&self, term: impl Into<Term>, value: ElementId) -> ElementId {
        let term = term.into();
        let may_be_closed = self.problem.graph.get_properties(term).radius.is_none_or(|radius| radius == 0);
        if may_be_closed && self.problem.is_closed[&term] { 0 } else { value }
    }

    pub(super) fn ground_formula(
        &mut self,
        formula: Formula,
        value: ElementId,
    ) -> Result<Literal, AbortReason> {
        if formula.without_negation() == Formula::TRUE {
            return Ok(Literal::TRUE.with_polarity(formula == Formula::TRUE));
        }
        let key = (formula.without_negation(), self.get_representative(formula, value));
        let literal = match self.formula_cache.get(&key) {
            Some(&cached) => cached,
            None => {
                self.budget.charge(TICKS_PER_TERM)?;
                let literal = self.ground_formula_node(key.0, key.1)?;
                self.formula_cache.insert(key, literal);
                literal
            }
        };
        Ok(literal.with_polarity(!formula.is_negated()))
    }

    fn ground_formula_node(&mut self, formula: Formula, value: ElementId) -> Result<Literal, AbortReason> {
        let graph = &self.problem.graph;
        Ok(match graph.get_formula_node(formula) {
            FormulaNode::True => Literal::TRUE,
            &FormulaNode::Label(relation) => {
                self.builder.add_fact(relation, &vec![value; graph.schema()[relation].arity()])
            }
            FormulaNode::And(parts) => {
                let mut literals = Vec::new();
                // The shallow conjuncts come first, since one that is false makes the others unnecessary.
                for &part in parts.iter().sorted_by_key(|&&part| graph.get_properties(part).height) {
                    match self.ground_formula(part, value)? {
                        Literal::FALSE => return Ok(Literal::FALSE),
                        literal => literals.push(literal),
                    }
                }
                self.builder.add_conjunction(literals)
            }
            FormulaNode::Exists(pattern) => {
                let matches = self.ground_matches(pattern, value, true)?;
                self.builder.add_disjunction(matches.into_iter().map(|(presence, _)| presence))
            }
            &FormulaNode::Positive(number) => {
                let number = self.ground_vector(number, value)?;
                let is_tie =
                    self.builder.as_constant(number).is_some_and(|range| range[0].is_positive().is_none());
                match is_tie.then(|| self.evaluate_on_data(formula, value)).transpose()?.flatten() {
                    Some(is_true) => Literal::TRUE.with_polarity(is_true),
                    None => self.builder.add_comparison(number),
                }
            }
        })
    }

    /// The truth of `formula` on the unchanged data; `None` at a new row, or at a tie of irrational numbers.
    fn evaluate_on_data(&mut self, formula: Formula, value: ElementId) -> Result<Option<bool>, AbortReason> {
        let (problem, budget) = (self.problem, self.budget);
        if problem.domain.is_new_row(value) {
            return Ok(None);
        }
        let create_evaluator =
            || FilteredEvaluator::new_exact(&problem.graph, problem.domain.database(), budget);
        match self.tie_evaluator.get_or_insert_with(create_evaluator).evaluate_formula(formula, value) {
            Err(AbortReason::InsufficientPrecision) => Ok(None),
            result => result.map(Some),
        }
    }

    fn ground_vector(&mut self, vector: Vector, value: ElementId) -> Result<NodeId, AbortReason> {
        let key = (vector, self.get_representative(vector, value));
        if let Some(&cached) = self.vector_cache.get(&key) {
            return Ok(cached);
        }
        self.budget.charge(TICKS_PER_TERM + self.problem.graph.width(vector) as u64 / 4)?;
        self.builder.check_size_limit()?;
        let node = self.ground_vector_node(key.0, key.1)?;
        self.vector_cache.insert(key, node);
        Ok(node)
    }

    fn ground_vector_node(&mut self, vector: Vector, value: ElementId) -> Result<NodeId, AbortReason> {
        let graph = &self.problem.graph;
        Ok(match graph.get_vector_node(vector) {
            VectorNode::Constant(tensor) => self.builder.add_constant(
                (0..tensor.len()).map(|index| Interval::from_tensor_entry(tensor, index)).collect(),
            ),
            &VectorNode::Indicator(formula) => {
                let literal = self.ground_formula(formula, value)?;
                self.builder.add_indicator(literal)
            }
            &VectorNode::Feature(feature) => self.ground_feature(feature, value),
            &VectorNode::Multiply(left, right) => {
                let operands = [self.ground_vector(left, value)?, self.ground_vector(right, value)?];
                self.builder.add_pointwise(Operation::Product, &operands)
            }
            VectorNode::Activate(activation, operand) => {
                let operand = self.ground_vector(*operand, value)?;
                self.builder.add_pointwise(Operation::Activation(Arc::clone(activation)), &[operand])
            }
            VectorNode::Aggregate(aggregate) => self.ground_aggregate(aggregate, value)?,
            VectorNode::LayerNorm(..) => unreachable!("the grounding rewriter expands `layer_norm`"),
            VectorNode::Concat(_)
            | VectorNode::IndexSelect(..)
            | VectorNode::Linear(..)
            | VectorNode::Add(..) => {
                let mut sum = AffineSum::new(graph.width(vector));
                self.add_summands(&mut sum, vector, value)?;
                sum.finish(&mut self.builder)
            }
        })
    }

    /// Adds `vector` to `sum`. The summands of an addition that have no other reader get no node of their own.
    fn add_summands(
        &mut self,
        sum: &mut AffineSum,
        vector: Vector,
        value: ElementId,
    ) -> Result<(), AbortReason> {
        let problem = self.problem;
        let summands = match problem.graph.get_vector_node(vector) {
            &VectorNode::Add(left, right) => {
                let (inlined, shared): (Vec<_>, Vec<_>) = [left, right]
                    .into_iter()
                    .partition(|&operand| problem.reader_counts[&operand.into()] == 1);
                inlined.into_iter().try_for_each(|operand| self.add_summands(sum, operand, value))?;
                shared.into_iter().map(|operand| (LinearMap::Offset(0), operand)).collect()
            }
            VectorNode::Concat(parts) => {
                let attach_offset = |offset: &mut usize, &part: &Vector| {
                    *offset += problem.graph.width(part);
                    Some((LinearMap::Offset(*offset - problem.graph.width(part)), part))
                };
                parts.iter().scan(0, attach_offset).collect()
            }
            VectorNode::IndexSelect(operand, indices) => {
                vec![(LinearMap::Select(Arc::clone(indices)), *operand)]
            }
            VectorNode::Linear(matrix, operand) => {
                let map =
                    self.matrix_cache.entry(vector).or_insert_with(|| create_matrix_map(Arc::clone(matrix)));
                vec![(map.clone(), *operand)]
            }
            _ => vec![(LinearMap::Offset(0), vector)],
        };
        for (map, operand) in summands {
            let operand = self.ground_vector(operand, value)?;
            sum.add_summand(&mut self.builder, map, operand);
        }
        Ok(())
    }

    fn ground_feature(&mut self, feature: Feature, value: ElementId) -> NodeId {
        let domain = &self.problem.domain;
        let declaration = &domain.schema[feature];
        if !domain.has_type(value, declaration.entity()) {
            return self.builder.add_constant(vec![Interval::point(0.0); declaration.width()].into());
        }
        match (domain.database().feature_table().get(feature, value), domain.perturbation.find_noise(feature))
        {
            (Some(row), None) => {
                self.builder.add_constant(row.iter().map(FeatureValue::to_interval).collect())
            }
            (Some(row), Some(noise)) => {
                let ranges =
                    row.iter().map(|original| noise.enclose_range(declaration, original)).collect_vec();
                match ranges.iter().all(|range| range.low == range.high) {
                    true => self.builder.add_constant(ranges.into()),
                    false => self.builder.add_input(feature, value, ranges),
                }
            }
            (None, _) => self.builder.add_input(
                feature,
                value,
                vec![declaration.get_declared_range(); declaration.width()],
            ),
        }
    }

    fn ground_aggregate(&mut self, aggregate: &Aggregate, value: ElementId) -> Result<NodeId, AbortReason> {
        let mut matches = Vec::new();
        let mut ones = None;
        for case in &aggregate.cases {
            for (presence, values) in self.ground_matches(case, value, false)? {
                let mut message = None;
                for (factor, &factor_value) in case.factors.iter().zip(&values) {
                    let Some(factor) = *factor else { continue };
                    let node = self.ground_vector(factor, factor_value)?;
                    message = Some(match message {
                        Some(product) => self.builder.add_pointwise(Operation::Product, &[product, node]),
                        None => node,
                    });
                }
                let add_ones =
                    || self.builder.add_constant(vec![Interval::point(1.0); aggregate.width].into());
                matches.push((presence, message.unwrap_or_else(|| *ones.get_or_insert_with(add_ones))));
            }
        }
        Ok(self.builder.add_aggregate(aggregate.operator, aggregate.width, matches))
    }

    /// The potential matches of `pattern` at `root`, each with the literal that it is a match. If `stops_at_certain`,
    /// the list ends at the first match that is certain.
    fn ground_matches(
        &mut self,
        pattern: &Pattern,
        root: ElementId,
        stops_at_certain: bool,
    ) -> Result<Vec<(Literal, Tuple)>, AbortReason> {
        let mut search = MatchSearch::new(pattern, root, stops_at_certain);
        search.conditions.push(self.ground_formula(pattern.guards[0], root)?);
        if search.conditions[0] != Literal::FALSE {
            self.extend_match(&mut search)?;
        }
        Ok(search.matches)
    }

    fn extend_match(&mut self, search: &mut MatchSearch) -> Result<(), AbortReason> {
        let variable = search.values.len();
        if variable == search.pattern.variable_count() {
            self.builder.size += MATCH_SIZE;
            search.add_match(self.builder.add_conjunction(search.conditions.iter().copied()));
            return self.builder.check_size_limit();
        }
        let condition_count = search.conditions.len();
        for candidate in search.list_candidates(&self.problem.domain) {
            self.budget.charge(TICKS_PER_CANDIDATE)?;
            search.values.push(candidate);
            if search.add_atom_conditions(&mut self.builder) {
                let guard = self.ground_formula(search.pattern.guards[variable], candidate)?;
                if guard != Literal::FALSE {
                    search.conditions.extend([guard, self.builder.add_existence(candidate)]);
                    self.extend_match(search)?;
                }
            }
            search.values.pop();
            search.conditions.truncate(condition_count);
            if search.is_finished {
                break;
            }
        }
        Ok(())
    }
}
