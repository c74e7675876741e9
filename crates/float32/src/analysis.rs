//! The float32 error of each coordinate of a vector, over all values of a scope or of one database.

use std::rc::Rc;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::Database;
use dhncheck_core::number::{Enclosure, Interval, Number, Tensor};
use dhncheck_core::query::Bounds;
use dhncheck_core::term::{Aggregate, AggregateOp, ConstructFlags, Formula, Pattern, Vector, VectorNode};
use dhncheck_eval::evaluator::Evaluator;
use dhncheck_solve::{Cardinalities, IntervalAnalysis};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::models::{FeatureRanges, RoundedModels};
use super::operators::{bound_activation, bound_constant, bound_layer_norm};
use super::rounding::{RoundingBound, UnboundedReason, gamma};

/// The maximum relative error, in roundings, of an operand of constant folding. Above it, the analysis fails with
/// `UnboundedReason::Cancellation`.
const MAX_OPERAND_ROUNDINGS: f64 = 32.0;
/// The roundings of the computed constant: those of its operand, and of a reciprocal.
const FOLDED_ROUNDINGS: f64 = MAX_OPERAND_ROUNDINGS + 2.0;

/// For the input of a `layer_norm`, a lower bound on the standard deviation of its exact coordinates.
pub type MinDeviations = FxHashMap<Vector, f64>;

/// The result of an analysis.
#[derive(Clone, Default, PartialEq)]
pub struct ErrorBounds {
    /// For each rounded comparison, the maximum absolute error of the compared number.
    by_comparison: FxHashMap<Formula, f64>,
    /// The patterns of sums and means whose matches only the default limit bounds.
    pub unbounded_patterns: Vec<Pattern>,
}

impl ErrorBounds {
    /// The bound of an unsigned `comparison`, if it is rounded.
    pub fn get_error(&self, comparison: Formula) -> Option<f64> {
        self.by_comparison.get(&comparison).copied()
    }

    pub fn get_largest(&self) -> f64 {
        self.by_comparison.values().copied().fold(0.0, f64::max)
    }

    /// Raises each bound to that of `other`.
    pub(crate) fn join(&mut self, other: &Self) {
        for (&comparison, &other_error) in &other.by_comparison {
            let error = self.by_comparison.entry(comparison).or_default();
            *error = error.max(other_error);
        }
    }

    pub fn scale_by(mut self, factor: f64) -> Self {
        for error in self.by_comparison.values_mut() {
            *error *= factor;
        }
        self
    }
}

/// Forward error analysis. Indicators have no error: each is taken at its computed truth value.
pub(super) struct Analysis<'a> {
    models: &'a RoundedModels,
    /// The limits that the scope sets. `ranges` may add a default limit.
    cardinalities: Cardinalities,
    ranges: IntervalAnalysis,
    feature_ranges: FeatureRanges,
    min_deviations: MinDeviations,
    cache: FxHashMap<Vector, Rc<[RoundingBound]>>,
    unbounded_patterns: Vec<Pattern>,
}

impl<'a> Analysis<'a> {
    /// For the databases within `cardinalities` on which no other sum or mean has more than `default_limit` matches.
    pub fn for_scope(
        models: &'a RoundedModels,
        cardinalities: &Cardinalities,
        default_limit: u64,
        min_deviations: &MinDeviations,
    ) -> Self {
        let analysis = Self {
            models,
            cardinalities: cardinalities.clone(),
            ranges: IntervalAnalysis::new(cardinalities.with_default_limit(default_limit)),
            feature_ranges: FeatureRanges::default(),
            min_deviations: min_deviations.clone(),
            cache: FxHashMap::default(),
            unbounded_patterns: Vec::new(),
        };
        analysis.with_feature_ranges(models.feature_ranges.clone())
    }

    /// Restricts the analysis to the values that read only numbers within `feature_ranges`.
    pub fn with_feature_ranges(mut self, feature_ranges: FeatureRanges) -> Self {
        for (&vector, range) in &feature_ranges {
            self.ranges.set_range(vector, range.clone());
        }
        self.feature_ranges.extend(feature_ranges);
        self
    }

    /// For one database, provided that the comparisons that arithmetic reads have their exact truth values there.
    pub fn for_database(
        models: &'a RoundedModels,
        database: &Database,
        budget: &Budget,
    ) -> Result<Self, UnboundedReason> {
        let graph = &models.graph;
        let max_size = Some(database.size());
        let max_degree = Some(database.compute_max_degree(graph.schema()));
        let cardinalities = Bounds { max_size, max_degree, active_domain: false }.into();
        let mut analysis = Self::for_scope(models, &cardinalities, u64::MAX, &MinDeviations::default());
        let mut evaluator = Evaluator::<Interval>::new(graph, database, budget);
        for vector in models.list_rounded_vectors() {
            let rows = database.values().map(|value| evaluator.evaluate_vector(vector, value));
            // If interval evaluation cannot decide a comparison, `vector` keeps its range for the whole scope.
            let rows: Vec<_> = match rows.try_collect() {
                Ok(rows) => rows,
                Err(AbortReason::InsufficientPrecision) => continue,
                Err(reason) => return Err(UnboundedReason::Evaluation(reason)),
            };
            let hull = |index: usize| rows.iter().fold(rows[0][index], |hull, row| hull.hull(&row[index]));
            analysis.ranges.set_range(vector, (0..graph.width(vector)).map(hull).collect());
            let deviations = rows.iter().map(|row| bound_mean_absolute_deviation(row));
            analysis.min_deviations.insert(vector, deviations.fold(f64::INFINITY, f64::min));
        }
        Ok(analysis)
    }

    pub fn bound_errors(mut self) -> Result<ErrorBounds, UnboundedReason> {
        let RoundedModels { markers, rounded_comparisons, .. } = self.models;
        markers.folded_operands.iter().try_for_each(|&operand| self.require_accurate_operand(operand))?;
        let mut by_comparison = FxHashMap::default();
        for &comparison in rounded_comparisons {
            by_comparison.insert(
                comparison,
                self.bound_vector(markers.comparisons[&comparison])?[0].compute_error_bound()?,
            );
        }
        Ok(ErrorBounds { by_comparison, unbounded_patterns: self.unbounded_patterns })
    }

    fn require_accurate_operand(&mut self, operand: Vector) -> Result<(), UnboundedReason> {
        // The folded value has the exact result of each comparison, which rounding may change.
        if self.models.graph.uses_any(operand, ConstructFlags::COMPARISON) {
            return Err(UnboundedReason::Cancellation);
        }
        let ranges = self.ranges.compute_bounds(&self.models.graph, operand);
        for (rounding, range) in self.bound_vector(operand)?.iter().zip(ranges.iter()) {
            let min_magnitude = range.low.max(-range.high).max(0.0);
            if rounding.compute_error_bound()? > gamma(MAX_OPERAND_ROUNDINGS) * min_magnitude {
                return Err(UnboundedReason::Cancellation);
            }
        }
        Ok(())
    }

    fn bound_vector(&mut self, vector: Vector) -> Result<Rc<[RoundingBound]>, UnboundedReason> {
        if let Some(cached) = self.cache.get(&vector) {
            return Ok(Rc::clone(cached));
        }
        let coordinates: Rc<[RoundingBound]> = self.bound_node(vector)?.into();
        // Checked at once, since a later factor of 0 would hide an overflow from the bound but not from float32.
        coordinates.iter().try_for_each(|coordinate| coordinate.compute_error_bound().map(drop))?;
        self.cache.insert(vector, Rc::clone(&coordinates));
        Ok(coordinates)
    }

    fn bound_node(&mut self, vector: Vector) -> Result<Vec<RoundingBound>, UnboundedReason> {
        let graph = &self.models.graph;
        Ok(match graph.get_vector_node(vector) {
            VectorNode::Constant(tensor) => self.bound_entries(tensor).collect(),
            VectorNode::Feature(_) if let Some(ranges) = self.feature_ranges.get(&vector) => {
                ranges.iter().map(|range| RoundingBound::from_stored_real(range.magnitude())).collect()
            }
            &VectorNode::Feature(feature) => {
                vec![
                    RoundingBound::from_stored_real(graph.schema()[feature].get_declared_range().magnitude());
                    graph.width(vector)
                ]
            }
            VectorNode::Indicator(_) => vec![RoundingBound::from_integer(1.0)],
            VectorNode::Concat(parts) => {
                let parts: Vec<_> = parts.iter().map(|&part| self.bound_vector(part)).try_collect()?;
                parts.concat()
            }
            VectorNode::IndexSelect(input, positions) => {
                let input = self.bound_vector(*input)?;
                positions.iter().map(|&position| input[position]).collect()
            }
            VectorNode::Linear(matrix, input) => {
                let inputs = self.bound_input(*input)?;
                let mut weights = self.bound_entries(matrix);
                let multiply_row = |_| {
                    RoundingBound::bound_dot_product(
                        weights.by_ref().take(inputs.len()).zip(inputs.iter().copied()),
                    )
                };
                (0..matrix.row_count()).map(multiply_row).collect()
            }
            &VectorNode::Add(a, b) => self.combine_coordinates(a, b, RoundingBound::bound_sum)?,
            &VectorNode::Multiply(a, b) => self.combine_coordinates(a, b, RoundingBound::bound_product)?,
            VectorNode::Activate(activation, input) => {
                let inputs = self.bound_input(*input)?;
                let input_ranges = self.ranges.compute_bounds(graph, *input);
                let output_ranges = self.ranges.compute_bounds(graph, vector);
                itertools::izip!(inputs, &*input_ranges, &*output_ranges)
                    .map(|(input, &input_range, &output_range)| {
                        bound_activation(activation, input, input_range, output_range)
                    })
                    .try_collect()?
            }
            VectorNode::LayerNorm(input, epsilon) => {
                let min_deviation = self.min_deviations.get(input).copied().unwrap_or(0.0);
                vec![
                    bound_layer_norm(&self.bound_input(*input)?, epsilon, min_deviation)?;
                    graph.width(vector)
                ]
            }
            VectorNode::Aggregate(aggregate) => self.bound_aggregate(aggregate)?,
        })
    }

    fn bound_entries<'t>(&self, tensor: &'t Tensor) -> impl Iterator<Item = RoundingBound> + use<'t> {
        let is_folded = self.models.markers.folded_tensors.contains(tensor);
        (0..tensor.len()).map(move |index| {
            let entry = bound_constant(Interval::from_tensor_entry(tensor, index));
            if is_folded { entry.with_extra_roundings(FOLDED_ROUNDINGS) } else { entry }
        })
    }

    fn combine_coordinates(
        &mut self,
        a: Vector,
        b: Vector,
        operation: fn(RoundingBound, RoundingBound) -> RoundingBound,
    ) -> Result<Vec<RoundingBound>, UnboundedReason> {
        let (a, b) = (self.bound_vector(a)?, self.bound_vector(b)?);
        Ok(a.iter().zip(b.iter()).map(|(&a, &b)| operation(a, b)).collect())
    }

    /// The coordinates as inputs of an operation across which nothing is reordered.
    fn bound_input(&mut self, vector: Vector) -> Result<Vec<RoundingBound>, UnboundedReason> {
        let coordinates = self.bound_vector(vector)?;
        let ranges = self.ranges.compute_bounds(&self.models.graph, vector);
        coordinates
            .iter()
            .zip(ranges.iter())
            .map(|(coordinate, range)| coordinate.to_input(range.magnitude()))
            .collect()
    }

    fn bound_aggregate(&mut self, aggregate: &Aggregate) -> Result<Vec<RoundingBound>, UnboundedReason> {
        let mut any_match = vec![RoundingBound::from_integer(0.0); aggregate.width];
        let mut total = any_match.clone();
        for case in &aggregate.cases {
            let factors: Vec<_> =
                case.factors.iter().flatten().map(|&factor| self.bound_vector(factor)).try_collect()?;
            let match_count =
                if aggregate.operator == AggregateOp::Max { 1 } else { self.bound_match_count(case)? };
            for index in 0..aggregate.width {
                let product = factors.iter().fold(RoundingBound::from_integer(1.0), |product, factor| {
                    product.bound_product(factor[index])
                });
                any_match[index] = any_match[index].join(product);
                total[index] = total[index].bound_sum(product.bound_repeated_sum(match_count as f64));
            }
        }
        Ok(match aggregate.operator {
            AggregateOp::Max => any_match,
            AggregateOp::Sum => total,
            AggregateOp::Mean => {
                total.into_iter().zip(any_match).map(|(total, summand)| total.bound_mean(summand)).collect()
            }
        })
    }

    fn bound_match_count(&mut self, pattern: &Pattern) -> Result<u64, UnboundedReason> {
        let graph = &self.models.graph;
        let unweighted = pattern.without_factors();
        if self.cardinalities.get_max_match_count(graph, pattern).is_none()
            && !self.unbounded_patterns.contains(&unweighted)
        {
            self.unbounded_patterns.push(unweighted);
        }
        self.ranges.cardinalities.get_max_match_count(graph, pattern).ok_or(UnboundedReason::TooManyTerms)
    }
}

/// A lower bound on the mean absolute deviation, and so on the standard deviation, of any numbers within `ranges`.
fn bound_mean_absolute_deviation(ranges: &[Interval]) -> f64 {
    let average = |terms: &mut dyn Iterator<Item = Interval>| {
        terms.fold(Interval::point(0.0), |sum, term| sum.add_number(&term)).div_integer(ranges.len() as u64)
    };
    let mean = average(&mut ranges.iter().copied());
    let centred = ranges.iter().map(|range| range.add_number(&mean.negated()));
    average(&mut centred.map(|range| range.max_number(&range.negated()))).low.max(0.0)
}
