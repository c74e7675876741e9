//! The range and the float32 error of each coordinate of a vector, over all nodes in scope.

use std::rc::Rc;

use dhncheck_core::budget::Budget;
use dhncheck_core::number::{Constant, Smooth, Tensor};
use dhncheck_core::term::{
    Activation, Aggregate, AggregateOp, ConstructFlags, Formula, Pattern, Vector, VectorNode,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::rounding::{RoundingBound, compute_gamma};
use super::written::WrittenClassifiers;
use crate::activation::enclose_activation;
use crate::error::CheckError;
use crate::exact::Exact;
use crate::logic::NodeLogic;
use crate::matrix::ScaledMatrix;
use crate::range::Range;

/// A constant from which lowering computes another must have a relative error of at most this many roundings.
const MAX_OPERAND_ROUNDINGS: u64 = 32;
/// The roundings of the computed constant: those of its operand, and of a reciprocal.
const FOLDED_ROUNDINGS: u64 = MAX_OPERAND_ROUNDINGS + 2;
/// `sigmoid`, `tanh`, `gelu` and `rsqrt` are assumed to have an error of at most this many roundings.
const LIBRARY_ROUNDINGS: u64 = 32;
/// The argument of `rsqrt` must be at least 2 to this power.
const MIN_ROOT_EXPONENT: isize = -79;

/// One coordinate of a vector.
#[derive(Clone)]
struct Coordinate {
    /// It contains the exact value.
    range: Range,
    rounding: RoundingBound,
}

impl Coordinate {
    fn from_integer(integer: Exact) -> Self {
        Self { rounding: RoundingBound::from_constant(&integer), range: Range::from_point(integer) }
    }

    fn add_coordinate(&self, other: &Self) -> Self {
        let range = self.range.clone().add_range(other.range.clone()).round_outward();
        Self { range, rounding: self.rounding.bound_sum(&other.rounding) }
    }

    fn multiply_coordinate(&self, other: &Self) -> Self {
        let range = self.range.mul_range(&other.range).round_outward();
        Self { range, rounding: self.rounding.bound_product(&other.rounding) }
    }

    /// Its bound as an input of an operation across which nothing is reordered.
    fn to_input(&self) -> Result<RoundingBound, CheckError> {
        self.rounding.to_input(self.range.get_magnitude())
    }
}

pub struct ErrorAnalysis<'a> {
    written: &'a WrittenClassifiers,
    logic: NodeLogic<'a>,
    /// The number of matches that is assumed where the scope gives no limit.
    default_limit: Option<u64>,
    pub uses_default_limit: bool,
    cache: FxHashMap<Vector, Rc<[Coordinate]>>,
    budget: &'a Budget,
}

impl<'a> ErrorAnalysis<'a> {
    pub fn new(
        written: &'a WrittenClassifiers,
        logic: NodeLogic<'a>,
        default_limit: Option<u64>,
        budget: &'a Budget,
    ) -> Self {
        Self { written, logic, default_limit, uses_default_limit: false, cache: FxHashMap::default(), budget }
    }

    /// The error bound of each comparison whose bound is not zero.
    pub fn bound_comparison_errors(&mut self) -> Result<FxHashMap<Formula, Exact>, CheckError> {
        let written = self.written;
        written.folded_operands.iter().try_for_each(|&operand| self.require_accurate_operand(operand))?;
        let mut errors = FxHashMap::default();
        for (&comparison, &number) in &written.comparisons {
            errors.insert(comparison, self.bound_vector(number)?[0].rounding.compute_error_bound()?);
        }
        errors.retain(|_, error| !error.is_zero());
        Ok(errors)
    }

    fn require_accurate_operand(&mut self, operand: Vector) -> Result<(), CheckError> {
        let mut is_accurate = !self.written.graph.uses_any(operand, ConstructFlags::COMPARISON);
        for Coordinate { range, rounding } in self.bound_vector(operand)?.iter() {
            let min_magnitude = range.low.clone().max(-&range.high).max(Exact::ZERO);
            is_accurate &=
                rounding.compute_error_bound()? <= &compute_gamma(MAX_OPERAND_ROUNDINGS) * &min_magnitude;
        }
        is_accurate.ok_or(CheckError::Unsupported("a constant argument may lose digits in float32"))
    }

    fn bound_vector(&mut self, vector: Vector) -> Result<Rc<[Coordinate]>, CheckError> {
        if let Some(cached) = self.cache.get(&vector) {
            return Ok(Rc::clone(cached));
        }
        self.budget.check()?;
        let coordinates: Rc<[Coordinate]> = self.bound_node(vector)?.into();
        // A later factor of 0 would hide an overflow from the bound, but not from float32.
        coordinates.iter().try_for_each(|coordinate| coordinate.rounding.compute_error_bound().map(drop))?;
        self.cache.insert(vector, Rc::clone(&coordinates));
        Ok(coordinates)
    }

    fn bound_node(&mut self, vector: Vector) -> Result<Vec<Coordinate>, CheckError> {
        let graph = &self.written.graph;
        let operands =
            graph.get_operands(vector.into()).into_iter().filter_map(|operand| operand.as_vector());
        let operands: Vec<_> = operands.map(|operand| self.bound_vector(operand)).try_collect()?;
        let combine_operands = |operation: fn(&Coordinate, &Coordinate) -> Coordinate| {
            operands[0].iter().zip(operands[1].iter()).map(|(left, right)| operation(left, right)).collect()
        };
        Ok(match graph.get_vector_node(vector) {
            VectorNode::Constant(tensor) => {
                let entries =
                    tensor.to_rationals().into_iter().map(|entry| Range::from_point((&entry).into()));
                entries
                    .zip(self.bound_entries(tensor))
                    .map(|(range, rounding)| Coordinate { range, rounding })
                    .collect()
            }
            &VectorNode::Feature(feature) => {
                let range = Range::from_feature(&graph.schema()[feature], None);
                let rounding = RoundingBound::from_stored_real(range.get_magnitude());
                vec![Coordinate { range, rounding }; graph.width(vector)]
            }
            VectorNode::Indicator(_) => {
                vec![Coordinate { range: Range::UNIT, rounding: RoundingBound::from_integer(Exact::ONE) }]
            }
            VectorNode::Concat(_) => operands.concat(),
            VectorNode::IndexSelect(_, indices) => {
                indices.iter().map(|&index| operands[0][index].clone()).collect()
            }
            VectorNode::Linear(matrix, _) => {
                let inputs: Vec<_> = operands[0].iter().map(Coordinate::to_input).try_collect()?;
                let input_ranges =
                    operands[0].iter().map(|coordinate| coordinate.range.clone()).collect_vec();
                let ranges = ScaledMatrix::new(matrix)?.multiply_ranges(&input_ranges);
                let bound_row = |(range, weights): (Range, _)| Coordinate {
                    range: range.round_outward(),
                    rounding: RoundingBound::bound_dot_product(weights, &inputs),
                };
                ranges
                    .into_iter()
                    .zip(self.bound_entries(matrix).chunks(inputs.len()))
                    .map(bound_row)
                    .collect()
            }
            VectorNode::Add(..) => combine_operands(Coordinate::add_coordinate),
            VectorNode::Multiply(..) => combine_operands(Coordinate::multiply_coordinate),
            VectorNode::Activate(activation, _) => {
                operands[0].iter().map(|operand| bound_activation(activation, operand)).try_collect()?
            }
            VectorNode::LayerNorm(..) => {
                return Err(CheckError::Unsupported("the checker has no float32 bound for `layer_norm`"));
            }
            VectorNode::Aggregate(aggregate) => self.bound_aggregate(aggregate)?,
        })
    }

    fn bound_entries(&self, tensor: &Tensor) -> Vec<RoundingBound> {
        let is_folded = self.written.folded_tensors.contains(tensor);
        let entries =
            tensor.to_rationals().into_iter().map(|entry| RoundingBound::from_constant(&(&entry).into()));
        entries
            .map(|entry| if is_folded { entry.with_extra_roundings(FOLDED_ROUNDINGS) } else { entry })
            .collect()
    }

    fn bound_aggregate(&mut self, aggregate: &Aggregate) -> Result<Vec<Coordinate>, CheckError> {
        let mut any_match = vec![Coordinate::from_integer(Exact::ZERO); aggregate.width];
        let mut sums = any_match.clone();
        for case in &aggregate.cases {
            let factors: Vec<_> =
                case.factors.iter().flatten().map(|&factor| self.bound_vector(factor)).try_collect()?;
            let match_count =
                if aggregate.operator == AggregateOp::Max { 1 } else { self.bound_match_count(case)? };
            for (index, (any_match, sum)) in any_match.iter_mut().zip(&mut sums).enumerate() {
                let Coordinate { range, rounding } =
                    factors.iter().fold(Coordinate::from_integer(Exact::ONE), |product, factor| {
                        product.multiply_coordinate(&factor[index])
                    });
                *sum = sum.add_coordinate(&Coordinate {
                    range: range.scale(&Exact::from_integer(match_count)).hull(Range::ZERO),
                    rounding: rounding.bound_repeated_sum(match_count),
                });
                *any_match = Coordinate {
                    range: range.hull(any_match.range.clone()),
                    rounding: rounding.join(any_match.rounding.clone()),
                };
            }
        }
        let bound_mean = |(sum, summand): (Coordinate, Coordinate)| Coordinate {
            range: summand.range,
            rounding: sum.rounding.bound_mean(summand.rounding),
        };
        Ok(match aggregate.operator {
            AggregateOp::Max => any_match,
            AggregateOp::Sum => sums,
            AggregateOp::Mean => sums.into_iter().zip(any_match).map(bound_mean).collect(),
        })
    }

    fn bound_match_count(&mut self, pattern: &Pattern) -> Result<u64, CheckError> {
        let formulas = self.logic.derive_match_formulas(&[], pattern)?;
        let limit = self.logic.bound_match_count(pattern, &formulas)?;
        self.uses_default_limit |= limit.is_none();
        limit.or(self.default_limit).ok_or(CheckError::Invalid(
            "a sum or a mean is unbounded, and the float32 margins have no `max_matches`",
        ))
    }
}

fn bound_activation(activation: &Activation, operand: &Coordinate) -> Result<Coordinate, CheckError> {
    let (input, range) =
        (operand.to_input()?, enclose_activation(activation, &operand.range).round_outward());
    let (error, magnitude) = (input.compute_error_bound()?, range.get_magnitude());
    let bound_constant = |constant: &Constant| RoundingBound::from_constant(&constant.rational().into());
    let rounding = match activation {
        Activation::Leaky(slope) if slope.rational().is_zero() && operand.range.high < -&error => {
            RoundingBound::from_integer(Exact::ZERO)
        }
        Activation::Leaky(slope) => {
            input.bound_product(&bound_constant(slope)).join(input).to_input(magnitude)?
        }
        Activation::Clamp(low, high) => {
            input.join(bound_constant(low)).join(bound_constant(high)).to_input(magnitude)?
        }
        Activation::Smooth(Smooth::Rsqrt) => {
            // An exact integer is either at most 0, which gives 0, or at least 1.
            let min_argument = if input.is_exact() {
                operand.range.low.clone().max(Exact::ONE)
            } else {
                &operand.range.low - &error
            };
            if min_argument < Exact::from_scaled(1, MIN_ROOT_EXPONENT) {
                return Err(CheckError::Unsupported(
                    "the argument of a square root may round to zero in float32",
                ));
            }
            let max_result = enclose_activation(activation, &Range::from_point(min_argument)).high;
            let max_slope = &(&max_result * &max_result) * &(&max_result * &Exact::from_scaled(1, -1));
            RoundingBound::from_input(max_result, &error * &max_slope).with_extra_roundings(LIBRARY_ROUNDINGS)
        }
        Activation::Smooth(function) => {
            let scale = match function {
                Smooth::Gelu => (input.absolute_sum + error.clone()).max(Exact::ONE),
                _ => Exact::ONE,
            };
            let max_slope = Exact::from_float(function.get_lipschitz_constant()).unwrap_or(Exact::INFINITY);
            let error = &max_slope * &error + &compute_gamma(LIBRARY_ROUNDINGS) * &scale;
            RoundingBound::from_input(magnitude.min(scale), error)
        }
    };
    Ok(Coordinate { range, rounding })
}
