//! Lowering the built-in functions.

use std::sync::Arc;

use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::number::{Rational, Smooth, Tensor};
use dhncheck_core::term::{Activation, AtomPredicate, Vector};
use dhncheck_grammar::ast::{ExprId, Span};
use itertools::Itertools;

use super::arithmetic::find_common_variable;
use super::condition::Condition;
use super::lower::Lowering;
use super::lowered_expr::{Factor, LoweredExpr};

/// The name and arity of each built-in function; `None` if it is variadic. A user definition shadows a built-in.
pub(super) const BUILT_IN_FUNCTIONS: [(&str, Option<usize>); 14] = [
    ("relu", Some(1)),
    ("abs", Some(1)),
    ("leaky_relu", Some(2)),
    ("clamp", Some(3)),
    ("sigmoid", Some(1)),
    ("tanh", Some(1)),
    ("gelu", Some(1)),
    ("rsqrt", Some(1)),
    ("layer_norm", Some(2)),
    ("batch_norm", Some(4)),
    ("argmax", Some(1)),
    ("max", Some(2)),
    ("min", Some(2)),
    ("distinct", None),
];

impl Lowering<'_> {
    pub(super) fn lower_built_in_call(&mut self, name: Span, arguments: &[ExprId]) -> Result<LoweredExpr> {
        let text = self.tree().text(name);
        let Some((_, arity)) =
            BUILT_IN_FUNCTIONS.into_iter().find(|(built_in_name, _)| *built_in_name == text)
        else {
            return Err(match text {
                "sum" | "mean" | "count" | "ratio" | "exists" | "forall" => {
                    Error::new(ErrorKind::Name, format!("`{text}` is a binder, not a function"))
                        .with_help(format!("write `{text} y where E(x, y) {{ ... }}`"))
                }
                _ => self.build_undefined_name_error(name),
            });
        };
        let Some(arity) = arity else { return self.lower_distinct(name, arguments) };
        self.check_argument_count(name, arguments, arity)?;
        let (variable, input) = self.lower_factor(arguments[0])?;
        let input = self.mark_literal(input);
        let first_operand = self.count_folded_operands();
        let result = match text {
            "max" | "min" => {
                return self.lower_elementwise_extremum((variable, input), arguments[1], text == "max");
            }
            "argmax" => self.build_argmax(input)?,
            "batch_norm" => self.lower_batch_norm(input, &arguments[1..])?,
            "layer_norm" => {
                let epsilon = self.lower_epsilon(arguments[1])?;
                self.graph.layer_norm(input, Arc::new(epsilon.into()))
            }
            _ => {
                let activation = self.lower_activation(text, &arguments[1..])?;
                self.graph.activate(Arc::new(activation), input)
            }
        };
        Ok(LoweredExpr::from_vector(variable, self.mark_folded_arguments(result, first_operand)))
    }

    fn lower_activation(&mut self, name: &str, constants: &[ExprId]) -> Result<Activation> {
        Ok(match name {
            "relu" => Activation::Leaky(Rational::ZERO.into()),
            "abs" => Activation::Leaky(Rational::NEG_ONE.into()),
            "leaky_relu" => Activation::Leaky(self.lower_constant_scalar(constants[0])?.into()),
            "sigmoid" => Activation::Smooth(Smooth::Sigmoid),
            "tanh" => Activation::Smooth(Smooth::Tanh),
            "gelu" => Activation::Smooth(Smooth::Gelu),
            "rsqrt" => Activation::Smooth(Smooth::Rsqrt),
            _ => match (self.lower_constant_scalar(constants[0])?, self.lower_constant_scalar(constants[1])?)
            {
                (low, high) if low <= high => Activation::Clamp(low.into(), high.into()),
                _ => {
                    return Err(self.build_error(
                        ErrorKind::Shape,
                        "the lower end is above the upper",
                        constants[0],
                    ));
                }
            },
        })
    }

    fn lower_epsilon(&mut self, id: ExprId) -> Result<Rational> {
        let epsilon = self.lower_constant_scalar(id)?;
        if epsilon <= Rational::ZERO {
            let message = format!("epsilon must be positive, but is {epsilon}");
            return Err(self.build_error(ErrorKind::Shape, message, id));
        }
        Ok(epsilon)
    }

    /// `constants` are the mean, the variance and epsilon.
    fn lower_batch_norm(&mut self, input: Vector, constants: &[ExprId]) -> Result<Vector> {
        let (mean, variance) = (self.lower_factor(constants[0])?, self.lower_factor(constants[1])?);
        self.require_constant(mean.1, constants[0])?;
        if self.require_constant(variance.1, constants[1])?.iter().any(|entry| *entry < Rational::ZERO) {
            return Err(self.build_error(ErrorKind::Shape, "a variance is below zero", constants[1]));
        }
        for (statistic, &id) in [mean, variance].into_iter().zip(constants) {
            let (width, expected_width) = (self.graph.width(statistic.1), self.graph.width(input));
            if width != expected_width && width != 1 {
                return Err(self.build_error(
                    ErrorKind::Shape,
                    format!("expected width {expected_width}, but this has {width}"),
                    id,
                ));
            }
            self.graph.batch_norm_statistics.push(statistic.1);
        }
        let epsilon = self.lower_epsilon(constants[2]).map(|epsilon| self.graph.constant_scalar(epsilon))?;
        let epsilon = self.mark_literal(epsilon);
        let centred = self.subtract(input, mean.1);
        let shifted_variance = self.graph.add(variance.1, epsilon);
        let scale = self.graph.activate(Arc::new(Activation::Smooth(Smooth::Rsqrt)), shifted_variance);
        Ok(self.graph.multiply(centred, scale))
    }

    /// Lowers `max(a, b)` to `b + relu(a - b)`, and `min(a, b)` to `a - relu(a - b)`.
    fn lower_elementwise_extremum(&mut self, a: Factor, b: ExprId, is_max: bool) -> Result<LoweredExpr> {
        let b = self.lower_factor(b)?;
        self.check_widths(&[a], &[b], true)?;
        if let Some(markers) = &mut self.markers {
            markers.has_pointwise_extremum = true;
        }
        let difference = self.subtract(a.1, b.1);
        let excess = self.graph.activate(Arc::new(Activation::Leaky(Rational::ZERO.into())), difference);
        let result = if is_max { self.graph.add(b.1, excess) } else { self.graph.subtract(a.1, excess) };
        Ok(LoweredExpr::from_vector(find_common_variable(&[a, b])?, result))
    }

    /// The index of the first maximum: the sum over `i` of `i` times the indicator that `vector[i]` is greater than
    /// every earlier coordinate and at least every later one.
    fn build_argmax(&mut self, vector: Vector) -> Result<Vector> {
        let width = self.graph.width(vector);
        limits::check_limit(width, limits::MAX_ARGMAX_WIDTH, "coordinates under `argmax`")?;
        let coordinates = (0..width).map(|index| self.graph.index_select(vector, &[index])).collect_vec();
        self.start_comparison();
        let mut indicators = Vec::new();
        for candidate in 0..width {
            let mut compare_with = |other: usize| {
                self.build_greater(coordinates[candidate.max(other)], coordinates[candidate.min(other)])
                    .with_polarity(other < candidate)
            };
            let comparisons =
                (0..width).filter(|&other| other != candidate).map(&mut compare_with).collect_vec();
            let is_first_maximum = self.graph.and(comparisons);
            indicators.push(self.graph.indicator(is_first_maximum));
        }
        let one_hot = self.graph.concat(&indicators);
        Ok(self.graph.linear(
            Arc::new(Tensor::from_rationals(width, (0..width).map(Rational::from).collect())),
            one_hot,
        ))
    }

    fn lower_distinct(&mut self, name: Span, arguments: &[ExprId]) -> Result<LoweredExpr> {
        limits::check_limit(arguments.len(), limits::MAX_PATTERN_VARIABLES, "variables in one pattern")?;
        let variables = self.lower_variable_arguments(name, arguments, arguments.len().max(2))?;
        let build_inequality = |pair: [_; 2]| {
            !Condition::from_atom(self.graph, AtomPredicate::Equal, pair.into_iter().collect())
        };
        let inequalities = variables.into_iter().array_combinations().map(build_inequality).collect_vec();
        Ok(LoweredExpr::Boolean(Condition::and(self.graph, inequalities)))
    }
}
