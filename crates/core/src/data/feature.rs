//! Declarations of numeric features.

use super::{Declaration, Relation};
use crate::number::{Enclosure, FeatureValue, Interval};

/// A numeric feature of a [`super::Schema`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Feature(pub u32);

impl Feature {
    /// Its index in declaration order.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The declaration of a numeric feature.
#[derive(Clone, Debug)]
pub struct FeatureDeclaration {
    /// Its name, source span and table source. The columns are the id, followed by one per coordinate.
    pub table: Declaration,
    /// The inclusive lower bound of each coordinate.
    pub low: FeatureValue,
    /// The inclusive upper bound of each coordinate.
    pub high: FeatureValue,
}

impl FeatureDeclaration {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.table.name
    }

    /// The number of coordinates.
    pub fn width(&self) -> usize {
        self.table.arity() - 1
    }

    /// The entity whose values have the feature, which is 0 on all other values. `None` if every value has it.
    pub fn entity(&self) -> Option<Relation> {
        self.table.columns[0].entity
    }

    /// Encloses a coordinate at a value that has the feature.
    pub fn get_declared_range(&self) -> Interval {
        Interval::from_endpoints(&self.low.to_interval(), &self.high.to_interval())
    }

    /// Encloses a coordinate at any value, including the 0 of values outside the feature's entity.
    pub fn get_global_range(&self) -> Interval {
        self.entity()
            .map_or(self.get_declared_range(), |_| self.get_declared_range().hull(&Interval::point(0.0)))
    }

    /// Clamps `feature_value` to `low..=high`.
    pub fn clamp_to_range(&self, feature_value: FeatureValue) -> FeatureValue {
        feature_value.clamp(self.low.clone(), self.high.clone())
    }

    /// The coordinates of a value that has no explicit row: 0 clamped to the range.
    pub fn default_row(&self) -> Vec<FeatureValue> {
        vec![self.clamp_to_range(FeatureValue::ZERO); self.width()]
    }

    /// Returns the number of decimal places, possibly negative, at which the range is 1 to 10 units wide.
    pub fn compute_min_decimal_places(&self) -> i32 {
        -(self.get_declared_range().width().log10().floor().clamp(-290.0, 290.0) as i32)
    }

    /// Samples the range: each endpoint with probability 1/8, and otherwise a decimal with few digits.
    pub fn sample_value(&self, rng: &mut fastrand::Rng) -> FeatureValue {
        match rng.u8(..8) {
            0 => self.low.clone(),
            1 => self.high.clone(),
            _ => {
                let uniform_sample = self.low.to_f64() + rng.f64() * self.get_declared_range().width();
                self.clamp_to_range(FeatureValue::from_rounded_float(
                    uniform_sample,
                    self.compute_min_decimal_places() + rng.i32(1..=3),
                ))
            }
        }
    }

    /// Returns an error message if `row` has the wrong width or a coordinate out of range.
    pub fn find_row_error(&self, row: &[FeatureValue]) -> Option<String> {
        let Self { low, high, .. } = self;
        if row.len() != self.width() {
            return Some(format!("`{}` has width {}, not {}", self.name(), self.width(), row.len()));
        }
        let out_of_range = row.iter().find(|&coordinate| coordinate < low || coordinate > high)?;
        Some(format!("{out_of_range} is outside the range of `{}`, [{low}, {high}]", self.name()))
    }
}
