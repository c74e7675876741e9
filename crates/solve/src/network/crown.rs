//! Backward linear relaxation (CROWN), with rigorous rounding.
//!
//! The bound is propagated backward as `sum of dot(coefficients, term) + bias`. The coefficients are plain floats,
//! and any choice of them is sound, since each step adds an enclosure of its residual to `bias`.

use dhncheck_bounds::rules::rounding::{MAX_SAFE_MAGNITUDE, MAX_UNDERFLOW_ERROR, compute_rounding_factor};
use dhncheck_bounds::rules::{activation, product};
use dhncheck_core::number::{Enclosure, Interval, Number, add_scaled, dot};
use dhncheck_core::term::{AggregateOp, Formula, FormulaNode, Term, Vector, VectorNode};

use super::bit_set::BitSet;
use super::bound_propagation::AbstractEvaluator;
use super::level::EvaluationStep;
use super::messages::MessageBounds;

/// Returns a lower bound on `dot(coefficients, x)` for `x` in the box `intervals`.
fn concretise_lower(coefficients: &[f64], intervals: &[Interval]) -> f64 {
    let mut sum = 0.0;
    let mut magnitude = 0.0;
    for (&coefficient, x) in coefficients.iter().zip(intervals) {
        let product = coefficient * if coefficient > 0.0 { x.low } else { x.high };
        (sum, magnitude) = (sum + product, magnitude + product.abs());
    }
    sum - 2.0 * compute_rounding_factor(coefficients.len()) * magnitude
}

/// Returns the minimum of the lower `bounds`, treating NaN as negative infinity.
fn min_lower_bound(bounds: impl Iterator<Item = f64>) -> f64 {
    bounds.fold(
        f64::INFINITY,
        |minimum, next| if next.is_nan() { f64::NEG_INFINITY } else { minimum.min(next) },
    )
}

struct BackwardPass {
    coefficients: Vec<Vec<f64>>,
    /// The counted binders reached so far, as (binder index, coefficients, divisor).
    sums: Vec<(usize, Vec<f64>, u64)>,
    bias: Interval,
}

impl BackwardPass {
    fn add_to_bias(&mut self, lower_bound: f64) {
        self.bias = self.bias.add_number(&if lower_bound.is_finite() {
            Interval::point(lower_bound)
        } else {
            Interval::UNBOUNDED
        });
    }
}

impl<N: Enclosure> AbstractEvaluator<'_, N> {
    /// Returns `Some(true)` if CROWN proves `number` positive, and `Some(false)` if it proves it negative.
    pub fn prove_sign(&mut self, number: Vector) -> Option<bool> {
        [true, false].into_iter().find(|&is_positive| {
            self.compute_lower_bound(&[(number, if is_positive { 1.0 } else { -1.0 })]) > MAX_UNDERFLOW_ERROR
        })
    }

    /// Whether the undecided comparisons in `conjuncts` are jointly unsatisfiable because their margins have a
    /// negative sum. This bounds the difference of two models' scores, in which shared terms cancel.
    pub fn refute_by_margin_sum(&mut self, conjuncts: &[Formula]) -> bool {
        let margin = |&conjunct: &Formula| match (
            self.level.steps[&Term::from(conjunct)],
            self.graph.get_formula_node(conjunct),
        ) {
            (EvaluationStep::Computed, &FormulaNode::Positive(number))
                if self.evaluate_formula(conjunct).is_none() =>
            {
                Some((number, if conjunct.is_negated() { 1.0 } else { -1.0 }))
            }
            _ => None,
        };
        let margins: Vec<_> = conjuncts.iter().filter_map(margin).collect();
        margins.len() > 1 && self.compute_lower_bound(&margins) > MAX_UNDERFLOW_ERROR
    }

    pub fn evaluate_intervals(&mut self, vector: Vector) -> Vec<Interval> {
        self.evaluate_vector(vector).iter().map(N::to_interval).collect()
    }

    /// Returns a lower bound on the sum of all coordinates of `signed_vectors`, each multiplied by its sign.
    pub fn compute_lower_bound(&mut self, signed_vectors: &[(Vector, f64)]) -> f64 {
        let steps = &self.level.steps;
        let mut pass = BackwardPass {
            coefficients: vec![Vec::new(); steps.len()],
            sums: Vec::new(),
            bias: Interval::point(0.0),
        };
        signed_vectors.iter().for_each(|&(number, sign)| {
            self.accumulate_coefficients(&mut pass, number, vec![sign; self.graph.width(number)])
        });
        for (index, (&term, &step)) in steps.iter().enumerate().rev() {
            let coefficients = std::mem::take(&mut pass.coefficients[index]);
            let (Term::Vector(vector), false) = (term, coefficients.is_empty()) else { continue };
            let intervals = self.evaluate_intervals(vector);
            if intervals.iter().any(|x| x.magnitude() > MAX_SAFE_MAGNITUDE) {
                return f64::NEG_INFINITY;
            }
            let is_propagated = match step {
                EvaluationStep::Computed => self.backpropagate_node(&mut pass, vector, &coefficients),
                EvaluationStep::Binder(binder) => self.backpropagate_binder(&mut pass, binder, &coefficients),
                EvaluationStep::Inherited(_) | EvaluationStep::Atom | EvaluationStep::Feature(_) => false,
            };
            if !is_propagated || matches!(step, EvaluationStep::Binder(_)) {
                self.sensitivities[index].resize(coefficients.len(), 0.0);
                self.sensitivities[index]
                    .iter_mut()
                    .zip(&coefficients)
                    .for_each(|(sensitivity, coefficient)| *sensitivity += coefficient.abs());
            }
            if !is_propagated {
                pass.add_to_bias(concretise_lower(&coefficients, &intervals));
            }
        }
        self.concretise_sums(&mut pass);
        pass.bias.low
    }

    /// Adds `increment` to the coefficients of `operand`, and the rounding error of that addition to the bias.
    fn accumulate_coefficients(&mut self, pass: &mut BackwardPass, operand: Vector, increment: Vec<f64>) {
        let index = self.level.steps.get_index_of(&Term::from(operand)).expect("the term is scheduled");
        let coefficients = &mut pass.coefficients[index];
        if coefficients.is_empty() {
            *coefficients = increment;
            return;
        }
        add_scaled(coefficients, 1.0, &increment);
        let magnitude: f64 = coefficients
            .iter()
            .zip(self.evaluate_intervals(operand))
            .map(|(coefficient, x)| coefficient.abs() * x.magnitude())
            .sum();
        pass.add_to_bias(-compute_rounding_factor(0) * magnitude);
    }

    /// Propagates `coefficients` from `vector` to its operands. Returns false if the operator has no relaxation, in
    /// which case the caller concretises with its box.
    fn backpropagate_node(&mut self, pass: &mut BackwardPass, vector: Vector, coefficients: &[f64]) -> bool {
        match self.graph.get_vector_node(vector) {
            VectorNode::Add(a, b) => [*a, *b]
                .into_iter()
                .for_each(|part| self.accumulate_coefficients(pass, part, coefficients.to_vec())),
            VectorNode::Concat(parts) => {
                let mut remaining = coefficients;
                for &part in parts.iter() {
                    let part_coefficients = remaining
                        .split_off(..self.graph.width(part))
                        .expect("the operand widths sum to the width of `vector`");
                    self.accumulate_coefficients(pass, part, part_coefficients.to_vec());
                }
            }
            VectorNode::IndexSelect(inner, indices) => {
                for (&index, &coefficient) in indices.iter().zip(coefficients) {
                    let mut unit = vec![0.0; self.graph.width(*inner)];
                    unit[index] = coefficient;
                    self.accumulate_coefficients(pass, *inner, unit);
                }
            }
            VectorNode::Linear(matrix, inner) if matrix.has_safe_magnitudes() => {
                let magnitudes: Vec<_> =
                    self.evaluate_intervals(*inner).iter().map(|x| x.magnitude()).collect();
                let absolute_coefficients: Vec<_> =
                    coefficients.iter().map(|coefficient| coefficient.abs()).collect();
                pass.add_to_bias(
                    -2.0 * compute_rounding_factor(matrix.row_count())
                        * dot(&absolute_coefficients, &matrix.multiply_magnitudes(&magnitudes)),
                );
                self.accumulate_coefficients(pass, *inner, matrix.combine_rows(coefficients));
            }
            &VectorNode::Multiply(a, b) => {
                let total_width = |intervals: Vec<Interval>| intervals.iter().map(|x| x.width()).sum::<f64>();
                let (wide, narrow) =
                    if total_width(self.evaluate_intervals(a)) > total_width(self.evaluate_intervals(b)) {
                        (a, b)
                    } else {
                        (b, a)
                    };
                let narrow = self.evaluate_intervals(narrow);
                self.backpropagate_product(pass, wide, narrow, coefficients);
            }
            VectorNode::LayerNorm(centred, epsilon) => {
                let scale = self.bound_norm_scale(*centred, epsilon);
                self.backpropagate_product(pass, *centred, vec![scale; coefficients.len()], coefficients);
            }
            VectorNode::Activate(function, inner) => {
                let operands = coefficients.iter().zip(self.evaluate_intervals(*inner));
                let lines = operands
                    .map(|(&coefficient, x)| activation::compute_lower_line(function, coefficient, x));
                let (slopes, offsets): (Vec<_>, Vec<_>) =
                    lines.map(|line| (line.slopes[0], line.intercept)).unzip();
                offsets.into_iter().for_each(|offset| pass.add_to_bias(offset));
                self.accumulate_coefficients(pass, *inner, slopes);
            }
            _ => return false,
        }
        true
    }

    /// Propagates `coefficients` to `factor`, linearising the product at the midpoint of the box `other_factor`.
    fn backpropagate_product(
        &mut self,
        pass: &mut BackwardPass,
        factor: Vector,
        other_factor: Vec<Interval>,
        coefficients: &[f64],
    ) {
        let mut slopes = Vec::new();
        for ((&coefficient, x), y) in
            coefficients.iter().zip(self.evaluate_intervals(factor)).zip(other_factor)
        {
            let slope =
                Some(coefficient * y.to_approximate_f64()).filter(|slope| slope.is_finite()).unwrap_or(0.0);
            pass.add_to_bias(
                product::compute_residual([x, Interval::point(coefficient).mul_number(&y)], [slope, 0.0]).low,
            );
            slopes.push(slope);
        }
        self.accumulate_coefficients(pass, factor, slopes);
    }

    /// Propagates `coefficients` through a sum or mean. Returns false if the caller must concretise with its box.
    fn backpropagate_binder(&mut self, pass: &mut BackwardPass, binder: usize, coefficients: &[f64]) -> bool {
        let inputs = &self.aggregate_inputs[binder];
        let divisor = match (self.level.binders[binder].operator, self.bound_match_count(inputs)) {
            (AggregateOp::Sum, _) => 1,
            (AggregateOp::Mean, _) if !self.is_counted(inputs) => {
                let range = |messages: &MessageBounds<N>, set: &BitSet| {
                    // Only the lower bounds are used.
                    let lower_bounds = set
                        .ones()
                        .map(|candidate| concretise_lower(coefficients, messages.get_intervals(candidate)));
                    let low =
                        (!set.is_clear()).then(|| min_lower_bound(lower_bounds).min(MAX_SAFE_MAGNITUDE))?;
                    Some(vec![Interval { low, high: low.max(-MAX_SAFE_MAGNITUDE) }])
                };
                pass.add_to_bias(self.bound_uncounted_mean(inputs, 1, range)[0].low);
                return true;
            }
            (AggregateOp::Mean, (min_count, max_count)) if min_count == max_count => max_count.max(1),
            _ => return false,
        };
        pass.add_to_bias(
            Interval {
                low: min_lower_bound(std::iter::once(concretise_lower(
                    coefficients,
                    inputs.self_loops.get_intervals(0),
                )))
                .min(MAX_SAFE_MAGNITUDE),
                high: MAX_SAFE_MAGNITUDE,
            }
            .div_integer(divisor)
            .low,
        );
        pass.sums.push((binder, coefficients.to_vec(), divisor));
        true
    }

    /// Concretises `pass.sums`. All sums over a pattern group range over the same tuples, so their total is minimal
    /// when each tuple is the minimising candidate of its bucket.
    fn concretise_sums(&self, pass: &mut BackwardPass) {
        let sums = std::mem::take(&mut pass.sums);
        for (group, matches) in self.state.groups.iter().enumerate() {
            let group_sums = sums.iter().filter_map(|(binder, coefficients, divisor)| {
                let (_, messages) =
                    self.aggregate_inputs[*binder].groups.iter().find(|entry| entry.0 == group)?;
                Some((messages, coefficients, *divisor as f64))
            });
            let group_sums: Vec<_> = group_sums.collect();
            let bound_candidate = |candidate| {
                let lower_bounds = group_sums.iter().map(|(messages, coefficients, divisor)| {
                    concretise_lower(coefficients, messages.get_intervals(candidate)) / divisor
                });
                let (sum, magnitude) = lower_bounds
                    .fold((0.0, 0.0), |(sum, magnitude), bound| (sum + bound, magnitude + bound.abs()));
                sum - compute_rounding_factor(group_sums.len()) * magnitude
            };
            for (bucket, count) in matches.buckets.iter().filter(|_| !group_sums.is_empty()) {
                let low = min_lower_bound(bucket.ones().map(bound_candidate)).min(MAX_SAFE_MAGNITUDE);
                pass.add_to_bias(
                    Interval { low, high: MAX_SAFE_MAGNITUDE }.mul_number(&Interval::from_u64(*count)).low,
                );
            }
        }
    }
}
