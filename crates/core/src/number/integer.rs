//! Arbitrary-precision integer arithmetic.

use std::borrow::Borrow;

use dashu_base::Gcd;
use dashu_int::UBig;

/// The least common multiple of two positive numbers.
pub fn lcm(a: UBig, b: impl Borrow<UBig>) -> UBig {
    b.borrow() / (&a).gcd(b.borrow()) * a
}
