//! A batch of floats that is processed with vector instructions. Each lane holds one independent row of a pass.
//!
//! Every method is inlined, so that it is compiled for the instruction set of the `multiversion` function that calls
//! it.

use std::ops::{Add, AddAssign, Mul, Sub};

use dhncheck_core::number::Float;
use pulp::Simd;

pub const LANE_COUNT: usize = 16;

/// `f32`, for searching, or `f64`, for rigorous bounds.
pub trait Scalar: Float {
    /// Whether a pass in this type bounds its own rounding error.
    const IS_RIGOROUS: bool;
    /// A vector register of this type. Its width divides [`LANE_COUNT`].
    type Register<S: Simd>: Copy;

    fn from_f64(value: f64) -> Self;
    fn into_f64(self) -> f64;
    /// Calls `single` if this type is `f32`, and `double` if it is `f64`.
    fn select<'a>(single: impl FnOnce() -> &'a [f32], double: impl FnOnce() -> &'a [f64]) -> &'a [Self];
    fn as_registers<S: Simd>(lanes: &[Self; LANE_COUNT]) -> &[Self::Register<S>];
    fn as_registers_mut<S: Simd>(lanes: &mut [Self; LANE_COUNT]) -> &mut [Self::Register<S>];
    /// `sum + scale * weight`.
    fn add_scaled<S: Simd>(
        simd: S,
        sum: Self::Register<S>,
        scale: Self::Register<S>,
        weight: Self,
    ) -> Self::Register<S>;
}

macro_rules! implement_scalar {
    ($float:ty, $is_rigorous:expr, $select:expr, $register:ident, $as_simd:ident, $as_mut_simd:ident, $splat:ident, $mul_add:ident) => {
        impl Scalar for $float {
            const IS_RIGOROUS: bool = $is_rigorous;
            type Register<S: Simd> = S::$register;

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn into_f64(self) -> f64 {
                self.into()
            }

            fn select<'a>(
                single: impl FnOnce() -> &'a [f32],
                double: impl FnOnce() -> &'a [f64],
            ) -> &'a [Self] {
                $select(single, double)()
            }

            #[inline(always)]
            fn as_registers<S: Simd>(lanes: &[Self; LANE_COUNT]) -> &[S::$register] {
                S::$as_simd(lanes).0
            }

            #[inline(always)]
            fn as_registers_mut<S: Simd>(lanes: &mut [Self; LANE_COUNT]) -> &mut [S::$register] {
                S::$as_mut_simd(lanes).0
            }

            #[inline(always)]
            fn add_scaled<S: Simd>(
                simd: S,
                sum: S::$register,
                scale: S::$register,
                weight: Self,
            ) -> S::$register {
                simd.$mul_add(scale, simd.$splat(weight), sum)
            }
        }
    };
}

implement_scalar!(
    f32,
    false,
    |single, _| single,
    f32s,
    as_simd_f32s,
    as_mut_simd_f32s,
    splat_f32s,
    mul_add_e_f32s
);
implement_scalar!(
    f64,
    true,
    |_, double| double,
    f64s,
    as_simd_f64s,
    as_mut_simd_f64s,
    splat_f64s,
    mul_add_e_f64s
);

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub struct Lanes<F>(pub [F; LANE_COUNT]);

#[expect(clippy::needless_range_loop, reason = "counted loops vectorise without inlining an iterator")]
impl<F: Scalar> Lanes<F> {
    #[inline(always)]
    pub fn zero() -> Self {
        Self([F::zero(); LANE_COUNT])
    }

    #[inline(always)]
    pub fn splat(value: f64) -> Self {
        Self([F::from_f64(value); LANE_COUNT])
    }

    #[inline(always)]
    pub fn from_fn(mut compute: impl FnMut(usize) -> F) -> Self {
        let mut result = Self::zero();
        for lane in 0..LANE_COUNT {
            result.0[lane] = compute(lane);
        }
        result
    }

    #[inline(always)]
    pub fn map(self, function: impl Fn(F) -> F) -> Self {
        Self::from_fn(|lane| function(self.0[lane]))
    }

    #[inline(always)]
    pub fn cast<G: Scalar>(self) -> Lanes<G> {
        Lanes::from_fn(|lane| G::from_f64(self.0[lane].into_f64()))
    }

    /// `self * factor + addend`, with one rounding.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self::from_fn(|lane| self.0[lane].mul_add(factor.0[lane], addend.0[lane]))
    }

    /// `if_positive` in the lanes where `self` is above zero, and `otherwise` in the rest.
    #[inline(always)]
    pub fn select_by_sign(self, if_positive: Self, otherwise: Self) -> Self {
        Self::from_fn(|lane| {
            std::hint::select_unpredictable(self.0[lane] > F::zero(), if_positive.0[lane], otherwise.0[lane])
        })
    }

    /// `max(self, 0)`. NaN gives 0.
    #[inline(always)]
    pub fn positive_part(self) -> Self {
        self.select_by_sign(self, Self::zero())
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self.map(F::abs)
    }

    /// The nearest number from `low` to `high`. NaN gives `low`.
    #[inline(always)]
    pub fn clamp(self, low: f64, high: f64) -> Self {
        let (low, high) = (F::from_f64(low), F::from_f64(high));
        self.map(|value| if value > low { value } else { low })
            .map(|value| if value < high { value } else { high })
    }

    #[inline(always)]
    pub fn is_zero(&self) -> bool {
        let mut is_zero = true;
        for lane in 0..LANE_COUNT {
            is_zero &= self.0[lane] == F::zero();
        }
        is_zero
    }

    #[inline(always)]
    pub fn fill_with_zeros(batch: &mut [Self]) {
        for lanes in batch {
            *lanes = Self::zero();
        }
    }
}

macro_rules! implement_operator {
    ($trait:ident, $method:ident) => {
        impl<F: Scalar> $trait for Lanes<F> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(|lane| self.0[lane].$method(other.0[lane]))
            }
        }
    };
}

implement_operator!(Add, add);
implement_operator!(Sub, sub);
implement_operator!(Mul, mul);

impl<F: Scalar> AddAssign for Lanes<F> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}
