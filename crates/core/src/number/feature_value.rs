//! Feature values: exact rationals, nearly all of which are stored as one `f64`.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use dashu_base::UnsignedAbs;
use dashu_int::{IBig, UBig};

use super::{Constant, Interval, Rational};
use crate::limits;

/// A decimal with at most this many significant digits is the shortest representation of its nearest `f64`.
const ROUND_TRIP_DIGITS: usize = 15;

/// One coordinate of a feature at one database value, as an exact rational.
#[derive(Clone, Debug)]
pub struct FeatureValue(Representation);

#[derive(Clone, Debug)]
enum Representation {
    /// Exactly this float.
    Float(f64),
    /// The shortest decimal that rounds to this float.
    Decimal(f64),
    /// Any other rational.
    Rational(Arc<Constant>),
}

/// Parses a decimal such as `-1.5e3` exactly. Returns `None` if `text` is malformed or exceeds
/// [`limits::MAX_DECIMAL_DIGITS`].
pub fn parse_decimal(text: &str) -> Option<Rational> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (integer_part, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exponent: isize = exponent.parse().ok()?;
    let is_well_formed = !integer_part.contains('_') && fraction.bytes().all(|byte| byte.is_ascii_digit());
    if !is_well_formed || digits.len().max(exponent.unsigned_abs()) > limits::MAX_DECIMAL_DIGITS {
        return None;
    }
    let mantissa: IBig = [integer_part, fraction].concat().parse().ok()?;
    let shift = exponent - fraction.len() as isize;
    let power = UBig::from(10u8).pow(shift.unsigned_abs());
    Some(if shift < 0 { Rational::from_parts(mantissa, power) } else { (mantissa * power).into() })
}

/// Iterates over the mantissa digits of the decimal `text`, skipping leading zeros.
fn iter_significant_digits(text: &str) -> impl Iterator<Item = u8> {
    let mantissa = text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    mantissa.filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0')
}

/// A fast sufficient condition for `float` to equal its shortest decimal representation exactly.
fn is_exact_decimal(float: f64) -> bool {
    float.abs() < 1e15 && float.fract() == 0.0 || float.abs() < 1e5 && (float * 1024.0).fract() == 0.0
}

impl FeatureValue {
    /// The number 0.
    pub const ZERO: Self = Self(Representation::Decimal(0.0));

    /// Converts `float` exactly. Returns `None` if it is not finite.
    pub fn from_float(float: f64) -> Option<Self> {
        let representation =
            if is_exact_decimal(float) { Representation::Decimal } else { Representation::Float };
        float.is_finite().then(|| Self(representation(float + 0.0)))
    }

    /// Rounds `float` to `decimal_places`, which may be negative. Returns 0 if the result is not finite.
    pub fn from_rounded_float(float: f64, decimal_places: i32) -> Self {
        let power = 10f64.powi(decimal_places.abs());
        let rounded = if decimal_places < 0 {
            (float / power).round() * power
        } else {
            (float * power).round() / power
        };
        Self(Representation::Decimal(if rounded.is_finite() { rounded + 0.0 } else { 0.0 }))
    }

    /// Parses a decimal such as `31.5` or `-1e-3`, or a fraction such as `1/3`, exactly.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some((numerator, denominator)) = text.split_once('/') {
            return Some(
                (parse_decimal(numerator)?
                    / parse_decimal(denominator).filter(|denominator| !denominator.is_zero())?)
                .into(),
            );
        }
        let float = text.parse::<f64>().ok()?;
        let digit_count = iter_significant_digits(text).count();
        let is_shortest = || {
            digit_count <= ROUND_TRIP_DIGITS
                || iter_significant_digits(text).eq(iter_significant_digits(&format!("{float:e}")))
        };
        if float.is_normal() && is_shortest() || float == 0.0 && digit_count == 0 {
            return Some(Self(Representation::Decimal(float + 0.0)));
        }
        parse_decimal(text).map(Self::from)
    }

    /// Returns the nearest `f64`.
    #[inline]
    pub fn to_f64(&self) -> f64 {
        match &self.0 {
            Representation::Float(float) | Representation::Decimal(float) => *float,
            Representation::Rational(constant) => constant.float(),
        }
    }

    /// Returns the `f64` whose shortest decimal representation equals `self`, if it is stored in that form.
    pub fn as_shortest_decimal(&self) -> Option<f64> {
        if let Representation::Decimal(float) = self.0 { Some(float) } else { None }
    }

    /// Returns the exact value.
    pub fn to_rational(&self) -> Rational {
        match &self.0 {
            Representation::Float(float) => Rational::try_from(*float).expect("a feature value is finite"),
            Representation::Decimal(float) => {
                parse_decimal(&format!("{float:e}")).expect("a feature value is finite")
            }
            Representation::Rational(constant) => constant.rational().clone(),
        }
    }

    /// Returns an `f64` interval that encloses `self`.
    #[inline]
    pub fn to_interval(&self) -> Interval {
        match self.0 {
            Representation::Decimal(float) if !is_exact_decimal(float) => Interval::widen_by_ulp(float),
            Representation::Float(float) | Representation::Decimal(float) => Interval::point(float),
            Representation::Rational(ref constant) => constant.enclosure(),
        }
    }
}

impl From<Rational> for FeatureValue {
    fn from(rational: Rational) -> Self {
        let float = rational.to_f64().value() + 0.0;
        let mut candidates =
            [Representation::Decimal(float), Representation::Float(float)].into_iter().map(Self);
        let compact = candidates.find(|candidate| float.is_finite() && candidate.to_rational() == rational);
        compact.unwrap_or_else(|| Self(Representation::Rational(Arc::new(rational.into()))))
    }
}

impl Ord for FeatureValue {
    /// Rounding is monotone, so the rationals are compared only if both values round to the same `f64`.
    fn cmp(&self, other: &Self) -> Ordering {
        (self.to_f64() + 0.0).total_cmp(&(other.to_f64() + 0.0)).then_with(|| match (&self.0, &other.0) {
            (Representation::Float(_), Representation::Float(_))
            | (Representation::Decimal(_), Representation::Decimal(_)) => Ordering::Equal,
            _ => self.to_rational().cmp(&other.to_rational()),
        })
    }
}

impl PartialOrd for FeatureValue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for FeatureValue {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for FeatureValue {}

impl Hash for FeatureValue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.to_f64() + 0.0).to_bits().hash(state);
    }
}

/// Formats the exact value: as a decimal if it has a finite expansion, and otherwise as a fraction.
impl fmt::Display for FeatureValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_shortest_decimal() {
            Some(float) if float == 0.0 || (1e-9..1e16).contains(&float.abs()) => {
                return write!(f, "{float}");
            }
            Some(float) => return write!(f, "{float:e}"),
            None => {}
        }
        let rational = self.to_rational();
        let shifted =
            std::iter::successors(Some(rational.clone()), |previous| Some(previous * Rational::from(10u8)));
        match shifted
            .take(limits::MAX_DECIMAL_DIGITS / 4)
            .enumerate()
            .find(|(_, shifted)| shifted.denominator().is_one())
        {
            None | Some((0, _)) => write!(f, "{rational}"),
            Some((decimal_places, shifted)) => {
                let digits =
                    format!("{:0>1$}", shifted.numerator().unsigned_abs().to_string(), decimal_places + 1);
                let (integer_part, fraction) = digits.split_at(digits.len() - decimal_places);
                write!(f, "{}{integer_part}.{fraction}", if rational < Rational::ZERO { "-" } else { "" })
            }
        }
    }
}
