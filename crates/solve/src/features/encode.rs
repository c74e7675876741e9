//! Encodes terms for Z3, with the features as real variables.
//!
//! For any feature values, the variables have an assignment that gives each term its true value, so an unsat result
//! is sound. An irrational number is over-approximated by a variable in an interval, so a model may be spurious.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, ElementId, Relation};
use dhncheck_core::number::{Enclosure, Exact, FeatureValue, Interval, Rational};
use dhncheck_core::term::{
    Aggregate, AggregateOp, ConstructFlags, Formula, FormulaNode, Pattern, TermGraph, Vector, VectorNode,
};
use dhncheck_eval::evaluator::Evaluator;
use dhncheck_perturb::FeatureCoordinate;
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::simplify::IntervalAnalysis;
use crate::smt::{BoolExpr, LinearExpr, Model, SmtSolver};

pub struct FeatureEncoder<'a> {
    pub smt: SmtSolver,
    /// The variable for each label. Used only if there is no database.
    pub labels: IndexMap<Relation, BoolExpr, FxBuildHasher>,
    graph: &'a TermGraph,
    budget: &'a Budget,
    facts: Option<(&'a Database, Evaluator<'a, Exact>)>,
    ranges: IntervalAnalysis,
    variables: IndexMap<FeatureCoordinate, LinearExpr, FxBuildHasher>,
    formula_cache: FxHashMap<(Formula, ElementId), BoolExpr>,
    number_cache: FxHashMap<(Vector, usize, ElementId), LinearExpr>,
}

impl<'a> FeatureEncoder<'a> {
    /// Creates an encoder over the facts of `database`. If it is `None`, there is one node with unconstrained
    /// labels, and terms must not contain binders.
    pub fn new(graph: &'a TermGraph, database: Option<&'a Database>, budget: &'a Budget) -> Self {
        let facts = database.map(|database| (database, Evaluator::new(graph, database, budget)));
        let ranges = IntervalAnalysis::new(Default::default());
        Self {
            smt: SmtSolver::new(),
            labels: Default::default(),
            graph,
            budget,
            facts,
            ranges,
            variables: Default::default(),
            formula_cache: Default::default(),
            number_cache: Default::default(),
        }
    }

    /// Iterates over the encoded feature coordinates, with their variables.
    pub fn iter_variables(&self) -> impl Iterator<Item = (&FeatureCoordinate, &LinearExpr)> {
        self.variables.iter()
    }

    /// Returns the value in `model` of each encoded feature coordinate, or `None` if one is irrational.
    pub fn extract_solution(&self, model: &Model) -> Option<Vec<(FeatureCoordinate, FeatureValue)>> {
        self.variables
            .iter()
            .map(|(&coordinate, variable)| Some((coordinate, model.evaluate_rational(variable)?.into())))
            .collect()
    }

    pub fn encode_formula(&mut self, formula: Formula, node: ElementId) -> Result<BoolExpr, AbortReason> {
        if let Some((_, evaluator)) =
            self.facts.as_mut().filter(|_| !self.graph.uses_any(formula, ConstructFlags::NUMERIC_FEATURE))
        {
            return evaluator.evaluate_formula(formula, node).map(BoolExpr::constant);
        }
        let key = (formula.without_negation(), node);
        if !self.formula_cache.contains_key(&key) {
            let encoded = match self.graph.get_formula_node(formula) {
                FormulaNode::True => BoolExpr::constant(true),
                FormulaNode::Label(relation) => self.encode_label(*relation, node),
                FormulaNode::And(parts) => BoolExpr::all(
                    parts
                        .iter()
                        .map(|&part| self.encode_formula(part, node))
                        .collect::<Result<Vec<_>, _>>()?,
                ),
                FormulaNode::Exists(pattern) => BoolExpr::any(
                    self.encode_matches(pattern, 0, node)?.into_iter().map(|(matches, _)| matches),
                ),
                FormulaNode::Positive(number) => {
                    self.encode_number(*number, 0, node)?.greater_than(&LinearExpr::default())
                }
            };
            self.formula_cache.insert(key, encoded);
        }
        Ok(self.formula_cache[&key].with_sign(!formula.is_negated()))
    }

    fn encode_label(&mut self, relation: Relation, node: ElementId) -> BoolExpr {
        match self.facts {
            Some((database, _)) => BoolExpr::constant(database.has_label(relation, node)),
            None => self.labels.entry(relation).or_insert_with(BoolExpr::fresh_variable).clone(),
        }
    }

    fn encode_number(
        &mut self,
        vector: Vector,
        coordinate: usize,
        node: ElementId,
    ) -> Result<LinearExpr, AbortReason> {
        let key = (vector, coordinate, node);
        if !self.number_cache.contains_key(&key) {
            self.budget.check()?;
            let number = self.encode_number_uncached(vector, coordinate, node)?;
            self.number_cache.insert(key, number);
        }
        Ok(self.number_cache[&key].clone())
    }

    fn encode_number_uncached(
        &mut self,
        vector: Vector,
        coordinate: usize,
        node: ElementId,
    ) -> Result<LinearExpr, AbortReason> {
        let graph = self.graph;
        let one = LinearExpr::from_u64(1);
        if let Some((_, evaluator)) =
            self.facts.as_mut().filter(|_| !graph.uses_any(vector, ConstructFlags::NUMERIC_FEATURE))
        {
            let constant = &evaluator.evaluate_vector(vector, node)?[coordinate];
            return Ok(constant
                .as_rational()
                .cloned()
                .map_or_else(|| self.create_bounded_variable(constant.to_interval()), LinearExpr::from));
        }
        if let Some(parts) = graph.expand_linear_coordinate(vector, coordinate) {
            return parts.into_iter().try_fold(
                LinearExpr::default(),
                |sum, (weight, part, part_coordinate)| {
                    Ok(sum.add_scaled(&weight, &self.encode_number(part, part_coordinate, node)?))
                },
            );
        }
        let encoded = match graph.get_vector_node(vector) {
            VectorNode::Constant(tensor) => Some(tensor.get_rational(coordinate).into()),
            VectorNode::Indicator(formula) => Some(one.mask_by(&self.encode_formula(*formula, node)?)),
            VectorNode::Feature(feature) => Some(self.encode_feature((*feature, coordinate, node))),
            VectorNode::Multiply(a, b) => Some(
                self.encode_number(*a, coordinate, node)?
                    .mul_expr(&self.encode_number(*b, coordinate, node)?),
            ),
            VectorNode::Activate(activation, inner) => {
                self.encode_number(*inner, coordinate, node)?.apply_activation(activation, &one)
            }
            VectorNode::Aggregate(aggregate) => Some(self.encode_aggregate(aggregate, coordinate, node)?),
            // The remaining operator is `layer_norm`.
            _ => None,
        };
        Ok(encoded.unwrap_or_else(|| {
            let range = self.ranges.compute_bounds(graph, vector)[coordinate];
            self.create_bounded_variable(range)
        }))
    }

    fn create_bounded_variable(&self, range: Interval) -> LinearExpr {
        let variable = LinearExpr::fresh_real();
        self.smt.assert(&variable.in_scaled_range(range, &LinearExpr::from_u64(1)));
        variable
    }

    fn encode_feature(&mut self, coordinate @ (feature, _, node): FeatureCoordinate) -> LinearExpr {
        let declaration = &self.graph.schema()[feature];
        let variable = LinearExpr::fresh_real();
        self.smt.assert(&LinearExpr::from(declaration.low.to_rational()).less_or_equal(&variable));
        self.smt.assert(&variable.less_or_equal(&declaration.high.to_rational().into()));
        self.variables.insert(coordinate, variable.clone());
        variable.mask_by(
            &declaration.entity().map_or(BoolExpr::constant(true), |entity| self.encode_label(entity, node)),
        )
    }

    /// Returns, for each tuple at `node` that satisfies the atoms of `pattern`, the conjunction of its guards and
    /// `coordinate` of the product of its factors.
    fn encode_matches(
        &mut self,
        pattern: &Pattern,
        coordinate: usize,
        node: ElementId,
    ) -> Result<Vec<(BoolExpr, LinearExpr)>, AbortReason> {
        let (_, evaluator) = self.facts.as_mut().expect("a binder is encoded only on a database");
        // Feature-free guards are evaluated on the facts, so tuples that violate them are not enumerated.
        let keep_if_feature_free = |&guard: &Formula| {
            if self.graph.uses_any(guard, ConstructFlags::NUMERIC_FEATURE) { Formula::TRUE } else { guard }
        };
        let candidates = Pattern {
            guards: pattern.guards.iter().map(keep_if_feature_free).collect(),
            ..pattern.to_shape()
        };
        let mut encoded_matches = Vec::new();
        for tuple in evaluator.collect_matches(&candidates, node, usize::MAX)? {
            let mut guards = Vec::new();
            let mut product = LinearExpr::from_u64(1);
            for (&guard, factor, bound_node) in itertools::izip!(&pattern.guards, &pattern.factors, tuple) {
                guards.extend(
                    self.graph
                        .uses_any(guard, ConstructFlags::NUMERIC_FEATURE)
                        .then(|| self.encode_formula(guard, bound_node))
                        .transpose()?,
                );
                if let Some(factor) = factor {
                    product = product.mul_expr(&self.encode_number(*factor, coordinate, bound_node)?);
                }
            }
            encoded_matches.push((
                if guards.is_empty() { BoolExpr::constant(true) } else { BoolExpr::all(guards) },
                product,
            ));
        }
        Ok(encoded_matches)
    }

    fn encode_aggregate(
        &mut self,
        aggregate: &Aggregate,
        coordinate: usize,
        node: ElementId,
    ) -> Result<LinearExpr, AbortReason> {
        let cases = aggregate.cases.iter().map(|case| self.encode_matches(case, coordinate, node));
        let terms: Vec<_> = cases.flatten_ok().try_collect()?;
        let mut total = LinearExpr::default();
        let mut count = LinearExpr::default();
        for (is_match, term) in &terms {
            total = match aggregate.operator {
                AggregateOp::Sum | AggregateOp::Mean => total.add_expr(&term.mask_by(is_match)),
                AggregateOp::Max => {
                    let is_new_max = BoolExpr::any([
                        count.less_or_equal(&LinearExpr::default()),
                        term.greater_than(&total),
                    ]);
                    let increment =
                        term.clone().sub_expr(&total).mask_by(&BoolExpr::all([is_match.clone(), is_new_max]));
                    total.add_expr(&increment)
                }
            };
            count = count.add_expr(&LinearExpr::from_u64(1).mask_by(is_match));
        }
        if aggregate.operator != AggregateOp::Mean {
            return Ok(total);
        }
        // A case split on the count keeps the division linear.
        Ok((1..=terms.len() as u64).fold(LinearExpr::default(), |mean, n| {
            mean.add_scaled(
                &(Rational::ONE / Rational::from(n)),
                &total.mask_by(&count.equal_to(&LinearExpr::from_u64(n))),
            )
        }))
    }
}
