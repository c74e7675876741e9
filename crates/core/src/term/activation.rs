//! Activation functions.

use crate::number::{Constant, INITIAL_PRECISION_BITS, Number, Smooth};

/// A scalar activation function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    /// The identity above zero, and this slope below: 0 for `relu`, -1 for `abs`.
    Leaky(Constant),
    /// Clamps the input to a lower and an upper bound.
    Clamp(Constant, Constant),
    /// `sigmoid`, `tanh`, `gelu` or `rsqrt`. The others are piecewise linear.
    Smooth(Smooth),
}

impl Activation {
    /// Evaluates the activation at `x`. If `x` is an interval, the result encloses its image.
    #[inline]
    pub fn apply<N: Number>(&self, x: &N) -> N {
        let mut result = x.clone();
        self.apply_in_place(std::slice::from_mut(&mut result), INITIAL_PRECISION_BITS);
        result
    }

    /// Applies the activation to each of `numbers`. Irrational results have a precision of about `bits`.
    #[inline(always)]
    pub fn apply_in_place<N: Number>(&self, numbers: &mut [N], bits: usize) {
        let zero = N::from_u64(0);
        let numbers = numbers.iter_mut();
        match self {
            Self::Leaky(slope) if slope.rational().is_zero() => {
                numbers.for_each(|x| *x = x.max_number(&zero))
            }
            Self::Leaky(slope) => {
                let slope = N::from_constant(slope);
                numbers.for_each(|x| {
                    *x = x.max_number(&zero).add_number(&x.min_number(&zero).mul_number(&slope))
                });
            }
            Self::Clamp(low, high) => {
                let (low, high) = (N::from_constant(low), N::from_constant(high));
                numbers.for_each(|x| *x = x.max_number(&low).min_number(&high));
            }
            Self::Smooth(function) => numbers.for_each(|x| *x = x.apply_smooth(*function, bits)),
        }
    }
}
