//! Forward error analysis: bounds the distance between a row computed in floating point and the exact row.
//!
//! The bound is on the Euclidean norm of the whole row. A matrix multiplies it by its spectral norm, whereas
//! intervals grow by the absolute row sums; after twenty layers only the former is still useful.
//!
//! Each rule bounds the propagated input error and the node's internal rounding. `RoundingErrorBound::from_row` then
//! adds the final rounding of each coordinate, a term for underflow, and a factor for the rounding of the bound
//! itself.

use dhncheck_core::number::{Interval, Number, Rounded, Smooth};
use dhncheck_core::term::Activation;
use itertools::{Itertools, izip};

use super::{Node, NodeId, Operation, Plan, SegmentReduce};

/// Far exceeds the underflow error of one node, provided that all magnitudes are below `MAX_MAGNITUDE`.
const UNDERFLOW_BOUND: f64 = 1e-100;
/// A magnitude or error bound above this is treated as unbounded, so that no overflow goes undetected.
const MAX_MAGNITUDE: f64 = 1e100;
/// Covers the rounding error of a bound that is computed in up to 2^32 operations.
const SAFETY_FACTOR: f64 = 1.0 + 1e-6;

#[derive(Clone, Copy, Default)]
pub(crate) struct RoundingErrorBound {
    /// An upper bound on the absolute value of each computed coordinate.
    magnitude: f64,
    /// An upper bound on the Euclidean distance from the exact row. May be infinite, but is never NaN.
    error: f64,
}

impl RoundingErrorBound {
    #[inline(always)]
    fn from_row<N: Number>(row: &[N], error: f64, ulp: f64) -> Self {
        // The bit patterns of non-negative floats order like their values, with NaN greatest.
        let magnitude = row.iter().map(|x| x.to_approximate_f64().abs().to_bits() as i64).fold(0, i64::max);
        let magnitude = f64::from_bits(magnitude as u64);
        let error =
            (error + 2.0 * ulp * (row.len() as f64).sqrt() * magnitude) * SAFETY_FACTOR + UNDERFLOW_BOUND;
        if magnitude < MAX_MAGNITUDE && error < MAX_MAGNITUDE {
            Self { magnitude, error }
        } else {
            Self { magnitude: MAX_MAGNITUDE, error: f64::INFINITY }
        }
    }

    pub(super) fn to_enclosure(self, centre: &impl Rounded) -> Interval {
        let error_interval = Interval { low: -self.error, high: self.error };
        if self.error.is_finite() {
            centre.to_interval().add_number(&error_interval)
        } else {
            Interval::UNBOUNDED
        }
    }

    /// The bound for the element-wise product of two rows. `sqrt_width` is the square root of their width.
    #[inline(always)]
    fn bound_product(self, other: Self, sqrt_width: f64, ulp: f64) -> Self {
        let magnitude = self.magnitude * other.magnitude + f64::MIN_POSITIVE;
        let error = self.error * (other.magnitude + other.error)
            + self.magnitude * other.error
            + ulp * sqrt_width * magnitude;
        Self { magnitude, error: error + sqrt_width * f64::MIN_POSITIVE }
    }
}

/// The inputs of a node's error rule.
pub(super) struct ErrorInputs<'a, N> {
    pub plan: &'a Plan,
    /// Returns the error bounds of all rows of a node in an earlier stage.
    pub get_earlier_bounds: &'a dyn Fn(NodeId) -> &'a [RoundingErrorBound],
    /// Returns the current block's rows and error bounds of a node in the same stage.
    pub get_local: &'a dyn Fn(NodeId) -> (&'a [N], &'a [RoundingErrorBound]),
}

pub(super) struct ErrorAnalysis {
    /// Upper bounds on the spectral norm and the Frobenius norm of each tensor of the plan.
    norms: Vec<(f64, f64)>,
    ulp: f64,
}

impl ErrorAnalysis {
    pub fn new<N: Rounded>(plan: &Plan) -> Self {
        Self { norms: plan.tensors.iter().map(|tensor| tensor.compute_norm_bounds()).collect(), ulp: N::ULP }
    }

    /// Writes to `error_bounds` the bound for each row of `output`, the block of `node` that starts at `first_row`.
    #[inline(always)]
    pub fn compute_error_bounds<N: Number>(
        &self,
        node: &Node,
        first_row: usize,
        inputs: ErrorInputs<N>,
        output: &[N],
        error_bounds: &mut [RoundingErrorBound],
    ) {
        let mut errors = vec![0.0; error_bounds.len()];
        let ulp = self.ulp;
        let mut propagate = |input: NodeId, rule: &dyn Fn(f64, RoundingErrorBound) -> f64| {
            errors
                .iter_mut()
                .zip((inputs.get_local)(input).1)
                .for_each(|(error, &error_bound)| *error = rule(*error, error_bound));
        };
        match &node.operation {
            Operation::Constant(_) | Operation::Feature(..) => {}
            Operation::SegmentReduce(reduction) => {
                bound_reduction_errors(&inputs, reduction, node.width, first_row, ulp, &mut errors)
            }
            Operation::DivideByCount(sum, count) => {
                let (counts, count_bounds) = (inputs.get_local)(*count);
                for (error, sum, count, error_bound) in
                    izip!(&mut errors, (inputs.get_local)(*sum).1, counts, count_bounds)
                {
                    // The exact count is an integer, so rounding recovers it.
                    let is_count_exact = error_bound.error < 0.25;
                    *error = if is_count_exact {
                        sum.error / count.to_approximate_f64().round().max(1.0)
                    } else {
                        f64::INFINITY
                    };
                }
            }
            Operation::Concat(parts) => {
                parts
                    .iter()
                    .for_each(|&part| propagate(part, &|squares, part| squares + part.error * part.error));
                errors.iter_mut().for_each(|squares| *squares = squares.sqrt());
            }
            Operation::Gather(input, indices) => {
                let repeats = indices.iter().counts().into_values().max().unwrap_or(1) as f64;
                propagate(*input, &|_, input| repeats.sqrt() * input.error);
            }
            Operation::Dense { input, matrix, bias, activation } => {
                let (spectral, frobenius) = self.norms[*matrix];
                let columns = inputs.plan.nodes[*input].width;
                let bias = bias.map_or(0.0, |b| self.norms[b].1);
                let lipschitz = activation.as_deref().map_or(1.0, get_lipschitz_constant);
                // Covers the rounding of the weights, and of a dot product summed in any order.
                let rounding_factor = (columns + 4) as f64 * ulp;
                let (rows, error_bounds) = (inputs.get_local)(*input);
                for (error, row, error_bound) in izip!(&mut errors, rows.chunks_exact(columns), error_bounds)
                {
                    *error = lipschitz
                        * (spectral * error_bound.error
                            + rounding_factor * (frobenius * compute_shifted_norm(row, 0.0) + bias));
                }
            }
            Operation::Add(a, b) => {
                [a, b].into_iter().for_each(|&part| propagate(part, &|sum, part| sum + part.error))
            }
            Operation::Multiply(a, b) => {
                for (error, a, b) in izip!(&mut errors, (inputs.get_local)(*a).1, (inputs.get_local)(*b).1) {
                    *error = a.bound_product(*b, 0.0, ulp).error;
                }
            }
            Operation::Activate(activation, input) if let Activation::Smooth(function) = **activation => {
                let (rows, input_bounds) = (inputs.get_local)(*input);
                let rows = rows.chunks_exact(node.width).zip(output.chunks_exact(node.width));
                for (error, (row, result), &error_bound) in izip!(&mut errors, rows, input_bounds) {
                    *error = bound_smooth_error(function, row, error_bound, result);
                }
            }
            Operation::Activate(activation, input) => {
                propagate(*input, &|_, input| get_lipschitz_constant(activation) * input.error)
            }
            Operation::LayerNorm(input, epsilon) => {
                let (rows, input_bounds) = (inputs.get_local)(*input);
                for (error, row, &error_bound) in
                    izip!(&mut errors, rows.chunks_exact(node.width), input_bounds)
                {
                    *error = bound_layer_norm_error(row, error_bound, epsilon.enclosure().low, ulp);
                }
            }
        }
        for (error_bound, row, error) in izip!(error_bounds, output.chunks_exact(node.width), errors) {
            *error_bound = RoundingErrorBound::from_row(row, error, ulp);
        }
    }
}

/// The Lipschitz constant of `activation`. Infinite if a leaky slope has no finite float approximation.
fn get_lipschitz_constant(activation: &Activation) -> f64 {
    match activation {
        Activation::Leaky(slope) if slope.float().is_finite() => slope.enclosure().magnitude().max(1.0),
        Activation::Leaky(_) => f64::INFINITY,
        Activation::Clamp(..) => 1.0,
        Activation::Smooth(function) => function.get_lipschitz_constant(),
    }
}

/// Every rounded number type computes a smooth function in `f64`, from the float nearest to its input.
fn bound_smooth_error<N: Number>(
    function: Smooth,
    row: &[N],
    error_bound: RoundingErrorBound,
    result: &[N],
) -> f64 {
    let input_error = error_bound.error + f64::EPSILON * compute_shifted_norm(row, 0.0);
    let lipschitz = match function {
        // `rsqrt` is constant below zero. Above zero, its derivative is largest in magnitude at the smallest input.
        Smooth::Rsqrt => {
            let possibly_positive =
                row.iter().map(N::to_approximate_f64).filter(|&x| x + input_error * SAFETY_FACTOR > 0.0);
            let min_input = possibly_positive.fold(MAX_MAGNITUDE, f64::min) - input_error * SAFETY_FACTOR;
            if min_input > UNDERFLOW_BOUND { 0.5 / (min_input * min_input.sqrt()) } else { f64::INFINITY }
        }
        _ => function.get_lipschitz_constant(),
    };
    lipschitz * input_error + function.relative_error() * compute_shifted_norm(result, 0.0)
}

#[inline(always)]
fn bound_reduction_errors<N: Number>(
    inputs: &ErrorInputs<N>,
    reduction: &SegmentReduce,
    width: usize,
    first_row: usize,
    ulp: f64,
    errors: &mut [f64],
) {
    let sqrt_width = (width as f64).sqrt();
    let factors = reduction
        .cases
        .iter()
        .map(|case| case.factors.iter().map(|&node| (inputs.get_earlier_bounds)(node)).collect_vec());
    let factors = factors.collect_vec();
    for (row, error) in (first_row..).zip(errors) {
        let mut record_count = 0.0;
        let mut total_magnitude = 0.0;
        let mut total_error = 0.0;
        let mut max_error = 0.0f64;
        for (case, factors) in reduction.cases.iter().zip(&factors) {
            factors.iter().enumerate().for_each(|(factor, error_bounds)| {
                case.match_table.prefetch(row + 4, factor, error_bounds, 1)
            });
            for record in case.match_table.iter_records(row) {
                let factor_bounds =
                    factors.iter().zip(record).map(|(error_bounds, &row)| error_bounds[row as usize]);
                let product = factor_bounds
                    .reduce(|a, b| a.bound_product(b, sqrt_width, ulp))
                    .unwrap_or(RoundingErrorBound { magnitude: 1.0, error: 0.0 });
                let multiplicity = f64::from(record[record.len() - 1]);
                record_count += 1.0;
                total_magnitude += multiplicity * product.magnitude;
                total_error += multiplicity * product.error;
                max_error = max_error.max(product.error);
            }
        }
        *error = if total_magnitude + total_error >= MAX_MAGNITUDE || (total_magnitude + total_error).is_nan()
        {
            f64::INFINITY
        } else if reduction.is_max {
            // The error in each coordinate of a maximum is at most that of one of its operands.
            total_error.min(sqrt_width * max_error)
        } else {
            total_error + (record_count + 1.0) * ulp * sqrt_width * total_magnitude
        };
    }
}

/// Centring does not increase the error's norm. Scaling multiplies it by at most the largest scale factor on the
/// segment from the computed row to the exact row.
fn bound_layer_norm_error<N: Number>(
    row: &[N],
    error_bound: RoundingErrorBound,
    epsilon: f64,
    ulp: f64,
) -> f64 {
    let width = row.len() as f64;
    let centring_error = |ulp: f64| 2.0 * (width + 8.0) * ulp * width.sqrt() * error_bound.magnitude;
    let centred_norm = compute_shifted_norm(row, row.iter().map(N::to_approximate_f64).sum::<f64>() / width);
    let min_norm = (centred_norm / SAFETY_FACTOR
        - (error_bound.error + 2.0 * centring_error(f64::EPSILON)) * SAFETY_FACTOR)
        .max(0.0);
    let variance = min_norm * min_norm / width + epsilon;
    if variance < UNDERFLOW_BOUND {
        return f64::INFINITY;
    }
    // The norm of the result is at most the square root of its width.
    (error_bound.error + centring_error(ulp)) / variance.sqrt() + (width + 8.0) * ulp * width.sqrt()
}

/// The Euclidean norm of `row` after subtracting `shift` from each coordinate. Sums in four lanes so that it
/// vectorises.
#[inline(always)]
fn compute_shifted_norm<N: Number>(row: &[N], shift: f64) -> f64 {
    let square = |x: &N| (x.to_approximate_f64() - shift).powi(2);
    let (chunks, remainder) = row.as_chunks::<4>();
    let mut lanes = [0.0; 4];
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(sum, x)| *sum += square(x));
    }
    (lanes.iter().sum::<f64>() + remainder.iter().map(square).sum::<f64>()).sqrt()
}
