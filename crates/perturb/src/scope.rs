//! The data scope: one database, and the perturbations of it that a question quantifies over.

use std::fmt;
use std::sync::Arc;

use dhncheck_core::data::{ElementId, Feature, FeatureDeclaration, NamedDatabase, Relation, Schema};
use dhncheck_core::number::{Enclosure, FeatureValue, Interval, Number, Rational};
use dhncheck_core::query::Bounds;
use indexmap::IndexSet;

/// A database and the databases near it.
#[derive(Clone)]
pub struct DataScope {
    /// The unchanged database. It must satisfy the declarations, the assumptions and the bounds.
    pub data: Arc<NamedDatabase>,
    /// The values that are asked about. `None` means all values, including inserted rows.
    pub roots: Option<Vec<ElementId>>,
    /// The permitted changes.
    pub perturbation: Perturbation,
}

/// The permitted changes to a database. The default permits none.
#[derive(Clone, Debug, Default)]
pub struct Perturbation {
    /// The maximum number of edits. An edit inserts or deletes one fact, or one row of an entity.
    pub max_edits: usize,
    /// The maximum number of edits in which one value occurs.
    pub max_edits_per_value: Option<usize>,
    /// The relations that may gain facts, and the entities that may gain rows.
    pub insertable: Vec<Relation>,
    /// The relations that may lose facts, and the entities that may lose rows.
    pub deletable: Vec<Relation>,
    /// The noise on each feature that has any.
    pub noise: Vec<(Feature, Noise)>,
}

/// How far each coordinate of a feature may move.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Noise {
    amount: Rational,
    is_relative: bool,
    /// The numerator and the denominator of `amount`, if both are exact as floats.
    small_fraction: Option<(u32, u32)>,
}

impl fmt::Debug for DataScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataScope")
            .field("roots", &self.roots)
            .field("perturbation", &self.perturbation)
            .finish_non_exhaustive()
    }
}

impl DataScope {
    /// Tightens `bounds` to a degree and a size that no database in scope exceeds.
    pub fn tighten_bounds(&self, schema: &Schema, bounds: Bounds) -> Bounds {
        let database = &self.data.database;
        let Perturbation { max_edits, insertable, .. } = &self.perturbation;
        let insertion_count = if insertable.is_empty() { 0 } else { *max_edits };
        let inserts_rows = insertable.iter().any(|&relation| schema[relation].is_entity);
        let size = database.size().saturating_add(if inserts_rows { insertion_count } else { 0 });
        // An inserted row has at most one fact for each column that is a key.
        let values_per_edit: usize = schema.relations().map(|relation| schema[relation].arity().pow(2)).sum();
        let values_per_edit = if inserts_rows {
            values_per_edit
        } else {
            insertable.iter().map(|&relation| schema[relation].arity() - 1).max().unwrap_or(0)
        };
        let degree = insertion_count
            .saturating_mul(values_per_edit)
            .saturating_add(database.compute_max_degree(schema))
            .min(size);
        Bounds {
            max_degree: Some(bounds.max_degree.map_or(degree, |limit| limit.min(degree))),
            max_size: Some(bounds.max_size.map_or(size, |limit| limit.min(size))),
            ..bounds
        }
    }

    /// The values of the data that some database in scope has within `radius` facts of one of `roots`. Returns `None`
    /// if an insertion may bring any value that close.
    pub fn collect_receptive_field(
        &self,
        schema: &Schema,
        roots: &[ElementId],
        radius: u32,
    ) -> Option<Vec<ElementId>> {
        let database = &self.data.database;
        let may_connect = |&relation: &Relation| schema[relation].is_entity || schema[relation].arity() > 1;
        if self.perturbation.insertable.iter().any(may_connect) {
            return None;
        }
        let mut field: IndexSet<ElementId> = roots.iter().copied().collect();
        let mut frontier = 0..field.len();
        for _ in 0..radius {
            for index in frontier.clone() {
                field.extend(database.collect_neighbours(schema, field[index]));
            }
            frontier = frontier.end..field.len();
        }
        Some(field.into_iter().collect())
    }

    /// For each coordinate of `feature`, a range that contains 0 and every number that the scope permits at `values`.
    /// Returns `None` if an inserted row may have the feature, and so any number in its declared range.
    pub fn enclose_feature(
        &self,
        schema: &Schema,
        feature: Feature,
        values: &[ElementId],
    ) -> Option<Vec<Interval>> {
        let (database, declaration) = (&self.data.database, &schema[feature]);
        let inserts_feature = |&relation: &Relation| {
            schema[relation].is_entity && declaration.entity().is_none_or(|entity| entity == relation)
        };
        if self.perturbation.insertable.iter().any(inserts_feature) {
            return None;
        }
        let noise = self.perturbation.find_noise(feature);
        let mut ranges = vec![Interval::point(0.0); declaration.width()];
        for &value in values.iter().filter(|&&value| database.has_feature(schema, feature, value)) {
            for (range, original) in ranges.iter_mut().zip(database.feature_table().get(feature, value)?) {
                let permitted = noise.map_or_else(
                    || original.to_interval(),
                    |noise| noise.enclose_range(declaration, original),
                );
                *range = range.hull(&permitted);
            }
        }
        Some(ranges)
    }
}

impl Perturbation {
    /// Whether it permits an insertion or a deletion.
    pub fn has_edits(&self) -> bool {
        self.max_edits > 0
            && self.max_edits_per_value != Some(0)
            && !(self.insertable.is_empty() && self.deletable.is_empty())
    }

    pub(crate) fn find_noise(&self, feature: Feature) -> Option<&Noise> {
        self.noise.iter().find(|(noisy, _)| *noisy == feature).map(|(_, noise)| noise)
    }
}

impl Noise {
    /// Each number may move by the non-negative `amount`, or by `amount` times itself if `is_relative`.
    pub fn new(amount: Rational, is_relative: bool) -> Self {
        let small_fraction = u32::try_from(amount.numerator()).ok().zip(amount.denominator().try_into().ok());
        Self { amount, is_relative, small_fraction }
    }

    /// Returns this noise with its amount multiplied by the non-negative `factor`.
    #[must_use]
    pub fn scale_by(&self, factor: &Rational) -> Self {
        Self::new(&self.amount * factor, self.is_relative)
    }

    /// The exact ends of the range to which `original` may move.
    pub(crate) fn compute_exact_range(
        &self,
        declaration: &FeatureDeclaration,
        original: &FeatureValue,
    ) -> [FeatureValue; 2] {
        let centre = original.to_rational();
        let offset = if self.is_relative { &self.amount * &centre } else { self.amount.clone() };
        let mut ends = [&centre - &offset, centre + offset];
        ends.sort();
        ends.map(|end| declaration.clamp_to_range(end.into()))
    }

    /// An enclosure of [`Self::compute_exact_range`].
    pub(crate) fn enclose_range(
        &self,
        declaration: &FeatureDeclaration,
        original: &FeatureValue,
    ) -> Interval {
        let centre = original.to_interval();
        let scale = Interval::point(if self.is_relative { centre.magnitude() } else { 1.0 });
        // Dividing last keeps a result such as 1% of 100 exact.
        let radius = match self.small_fraction {
            Some((numerator, denominator)) => {
                scale.mul_number(&Interval::from_u64(numerator.into())).div_integer(denominator.into())
            }
            None => scale.mul_number(&Interval::from_rational(&self.amount)),
        };
        centre.add_number(&radius.hull(&radius.negated())).intersect(declaration.get_declared_range())
    }
}
