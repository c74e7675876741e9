//! Closed intervals of exact numbers.

use std::borrow::Borrow;

use dhncheck_core::data::FeatureDeclaration;

use super::exact::Exact;

/// The interval `[low, high]`.
///
/// Its `Debug` output is part of the certificate format: see `fingerprint.rs`.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    pub low: Exact,
    pub high: Exact,
}

impl Range {
    pub const ZERO: Self = Self { low: Exact::ZERO, high: Exact::ZERO };
    pub const UNBOUNDED: Self = Self { low: Exact::NEG_INFINITY, high: Exact::INFINITY };
    pub const UNIT: Self = Self { low: Exact::ZERO, high: Exact::ONE };

    pub fn from_lower_bound(low: Exact) -> Self {
        Self { low, high: Exact::INFINITY }
    }

    pub fn from_upper_bound(high: Exact) -> Self {
        Self { low: Exact::NEG_INFINITY, high }
    }

    pub fn from_point(number: Exact) -> Self {
        Self { low: number.clone(), high: number }
    }

    /// The smallest range that contains all `numbers`. Panics if `numbers` is empty.
    pub fn from_points(numbers: impl IntoIterator<Item = Exact>) -> Self {
        numbers.into_iter().map(Self::from_point).reduce(Self::hull).expect("`numbers` is not empty")
    }

    /// The range of a coordinate of `feature`. `has_entity` says whether the node is of its entity, if that is known.
    pub fn from_feature(feature: &FeatureDeclaration, has_entity: Option<bool>) -> Self {
        let declared =
            Self::from_points([&feature.low, &feature.high].map(|end| Exact::from(&end.to_rational())));
        match feature.entity().map_or(Some(true), |_| has_entity) {
            Some(true) => declared,
            Some(false) => Self::ZERO,
            None => declared.hull(Self::ZERO),
        }
    }

    pub fn is_point(&self) -> bool {
        self.low == self.high
    }

    pub fn is_finite(&self) -> bool {
        !self.low.is_infinite() && !self.high.is_infinite()
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The intersection, or `None` if it is empty.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let (low, high) = ((&self.low).max(&other.low), (&self.high).min(&other.high));
        (low <= high).then(|| Self { low: low.clone(), high: high.clone() })
    }

    /// The largest absolute value.
    pub fn get_magnitude(&self) -> Exact {
        self.low.abs().max(self.high.abs())
    }

    /// The minimum of `weight * x` for `x` in the range.
    pub fn minimise_product(&self, weight: &Exact) -> Exact {
        weight * if weight.is_negative() { &self.high } else { &self.low }
    }

    /// A range with short endpoints that contains this one.
    #[must_use]
    pub fn round_outward(self) -> Self {
        Self { low: self.low.round_down(), high: self.high.round_up() }
    }

    pub fn add_range(self, other: Self) -> Self {
        Self { low: self.low + other.low, high: self.high + other.high }
    }

    /// The sum of `weight * range` over `terms`.
    pub fn dot(terms: &[(&Exact, impl Borrow<Self>)]) -> Self {
        let compute_endpoint = |is_high: bool| {
            let product = |(weight, range): &(&Exact, _)| {
                let Self { low, high } = Borrow::borrow(range);
                *weight * if is_high == weight.is_negative() { low } else { high }
            };
            terms.iter().map(product).sum()
        };
        let are_points = terms.iter().all(|term| term.1.borrow().is_point());
        if are_points {
            Self::from_point(compute_endpoint(true))
        } else {
            Self { low: compute_endpoint(false), high: compute_endpoint(true) }
        }
    }

    pub fn scale(&self, factor: &Exact) -> Self {
        let (a, b) = (&self.low * factor, &self.high * factor);
        if factor.is_negative() { Self { low: b, high: a } } else { Self { low: a, high: b } }
    }

    pub fn mul_range(&self, other: &Self) -> Self {
        let by_low = self.scale(&other.low);
        if other.is_point() { by_low } else { by_low.hull(self.scale(&other.high)) }
    }
}
