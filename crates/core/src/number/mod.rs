//! The number types that terms are computed in.
//!
//! | Type | Meaning | Used for |
//! |---|---|---|
//! | `f64`, `f32` | rounded to nearest | searches and training; a verdict only with a bound on the error |
//! | `DoubleDouble` | rounded to twice the precision | near ties in deep networks, with an error bound |
//! | [`Interval`] | floats that enclose the true value | bounds, and deciding comparisons that are not near ties |
//! | [`Exact`] | rationals; an enclosure only after an irrational function | witness replay and near ties |

mod constant;
mod double_double;
mod exact;
mod feature_value;
mod float;
mod integer;
mod interval;
mod interval_arithmetic;
mod matrix;
mod smooth;
mod tensor;
mod traits;
mod vector_kernels;

pub use constant::Constant;
pub use dashu_ratio::RBig as Rational;
pub use double_double::{DoubleDouble, Rounded};
pub use exact::Exact;
pub use feature_value::{FeatureValue, parse_decimal};
pub use integer::lcm;
pub use interval::Interval;
pub use matrix::{Float, MatrixView};
pub use smooth::Smooth;
pub use tensor::Tensor;
pub use traits::{Enclosure, Number};
pub use vector_kernels::{add_scaled, dot};

/// The precision, in bits, of the first enclosure of an irrational result.
pub const INITIAL_PRECISION_BITS: usize = 96;
