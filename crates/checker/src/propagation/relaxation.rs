//! Linear bounds on one output of a non-linear operator.
//!
//! Any slopes are sound, since the intercept is computed for them: over the ranges of the operands, the output minus a
//! linear function has its extrema at the vertices that are listed here.

use super::format::Side;
use super::network::Operation;
use crate::exact::Exact;
use crate::range::Range;
use crate::statement::PiecewiseLinear;

/// The function `slopes[0] * x + slopes[1] * y + intercept`.
#[derive(Clone)]
pub struct Plane {
    pub slopes: [Exact; 2],
    pub intercept: Exact,
}

/// One output of an operator, with its range and those of its operands.
pub struct RelaxedOutput<'a> {
    pub operation: &'a Operation,
    /// A unary operator has its operand twice, and its second slope is zero.
    pub operands: [&'a Range; 2],
    pub output: &'a Range,
}

impl RelaxedOutput<'_> {
    /// A plane on `side` of the output. A missing element of `slopes` takes its default.
    pub fn compute_plane(&self, side: Side, slopes: [Option<&Exact>; 2]) -> Plane {
        let get_endpoint = |range: Range| if side == Side::Lower { range.low } else { range.high };
        let vertices = self.list_vertices();
        if vertices.is_empty() {
            return Plane {
                slopes: [Exact::ZERO, Exact::ZERO],
                intercept: get_endpoint(self.output.clone()),
            };
        }
        let [first_default, second_default] = self.choose_default_slopes(side);
        let is_binary = matches!(self.operation, Operation::Product);
        let slopes = [
            slopes[0].cloned().unwrap_or(first_default),
            slopes[1].filter(|_| is_binary).cloned().unwrap_or(second_default),
        ];
        let residuals = vertices.iter().map(|[x, y, output]| output - &(&slopes[0] * x + &slopes[1] * y));
        Plane { intercept: get_endpoint(Range::from_points(residuals).round_outward()), slopes }
    }

    /// Points `[x, y, output]` whose convex hull contains the graph of the operator. There are none if only the range
    /// of the output is used.
    fn list_vertices(&self) -> Vec<[Exact; 3]> {
        let [x, y] = self.operands;
        match self.operation {
            _ if !x.is_finite() || !y.is_finite() => Vec::new(),
            Operation::PiecewiseLinear(function) => {
                let to_vertex = |input: Exact| [input.clone(), Exact::ZERO, function.apply(&input)];
                function.collect_breakpoints(x).into_iter().map(to_vertex).collect()
            }
            Operation::Step if !self.output.is_point() => vec![
                [x.low.clone(), Exact::ZERO, Exact::ZERO],
                [Exact::ZERO, Exact::ZERO, Exact::ZERO],
                [Exact::ZERO, Exact::ZERO, Exact::ONE],
                [x.high.clone(), Exact::ZERO, Exact::ONE],
            ],
            Operation::Product => itertools::iproduct!([&x.low, &x.high], [&y.low, &y.high])
                .map(|(x, y)| [x.clone(), y.clone(), x * y])
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The slopes of CROWN. Stored certificates omit them, so they must never change.
    fn choose_default_slopes(&self, side: Side) -> [Exact; 2] {
        let [x, y] = self.operands;
        let slope = match self.operation {
            Operation::Product => {
                return [y.low.clone(), if side == Side::Lower { &x.low } else { &x.high }.clone()];
            }
            Operation::PiecewiseLinear(PiecewiseLinear::Leaky(slope))
                if x.low.is_negative()
                    && x.high.is_positive()
                    && (*slope <= Exact::ONE) == (side == Side::Lower) =>
            {
                // A tangent at the breakpoint, along the longer segment.
                if x.high > -&x.low { Exact::ONE } else { slope.clone() }
            }
            Operation::PiecewiseLinear(function) => {
                let rise = &function.apply(&x.high) - &function.apply(&x.low);
                let chord_slope = rise.to_approximate_f64() / (&x.high - &x.low).to_approximate_f64();
                Exact::from_float(chord_slope).unwrap_or(Exact::ZERO)
            }
            _ => Exact::ZERO,
        };
        [slope, Exact::ZERO]
    }
}
