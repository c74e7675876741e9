//! Storage for the feature values of a database.

use std::sync::Arc;

use super::{ElementId, Feature};
use crate::number::FeatureValue;

/// The sentinel for a value that has no row.
const NO_ROW: u32 = u32::MAX;

/// A sparse map from `(feature, value)` to a row of coordinates. The rows of each feature are copy-on-write.
#[derive(Clone, Debug, Default)]
pub struct FeatureTable(Vec<Arc<FeatureRows>>);

#[derive(Clone, Debug, Default)]
struct FeatureRows {
    width: usize,
    /// The row index of each value, or `NO_ROW`.
    row_indices: Vec<u32>,
    cells: Vec<FeatureValue>,
}

impl FeatureTable {
    /// Returns the row of `feature` at `value`, if it has one.
    #[inline]
    pub fn get(&self, feature: Feature, value: ElementId) -> Option<&[FeatureValue]> {
        let rows = self.0.get(feature.index())?;
        let row_index = rows.row_indices.get(value as usize).filter(|&&row_index| row_index != NO_ROW)?;
        Some(&rows.cells[*row_index as usize * rows.width..][..rows.width])
    }

    /// Sets the row of `feature` at `value`. `row` must have the feature's width.
    pub fn set(&mut self, feature: Feature, value: ElementId, row: &[FeatureValue]) {
        self.0.resize_with(self.0.len().max(feature.index() + 1), Arc::default);
        let FeatureRows { width, row_indices, cells } = Arc::make_mut(&mut self.0[feature.index()]);
        *width = row.len();
        row_indices.resize(row_indices.len().max(value as usize + 1), NO_ROW);
        match &mut row_indices[value as usize] {
            row_index @ &mut NO_ROW => {
                *row_index = (cells.len() / *width) as u32;
                cells.extend_from_slice(row);
            }
            row_index => cells[*row_index as usize * *width..][..*width].clone_from_slice(row),
        }
    }

    /// Inserts `row` unless `value` already has a row for `feature`. Returns whether the stored row equals `row`.
    pub fn try_insert(&mut self, feature: Feature, value: ElementId, row: &[FeatureValue]) -> bool {
        if let Some(existing_row) = self.get(feature, value) {
            return existing_row == row;
        }
        self.set(feature, value, row);
        true
    }

    /// Every row, by feature and then by value.
    pub fn iter(&self) -> impl Iterator<Item = (Feature, ElementId, &[FeatureValue])> {
        self.0.iter().zip((0..).map(Feature)).flat_map(move |(rows, feature)| {
            (0..rows.row_indices.len() as ElementId)
                .filter_map(move |value| Some((feature, value, self.get(feature, value)?)))
        })
    }

    /// Iterates over the rows of `value`, by feature.
    pub fn iter_value_rows(&self, value: ElementId) -> impl Iterator<Item = (Feature, &[FeatureValue])> {
        (0..self.0.len() as u32)
            .map(Feature)
            .filter_map(move |feature| Some((feature, self.get(feature, value)?)))
    }

    /// Copies the rows of each value in `other` to each of `images(value)`, without overwriting existing rows.
    pub fn copy_from<I: IntoIterator<Item = ElementId>>(
        &mut self,
        other: &Self,
        images: impl Fn(ElementId) -> I,
    ) {
        for (feature, value, row) in other.iter() {
            for image in images(value) {
                self.try_insert(feature, image, row);
            }
        }
    }
}

impl PartialEq for FeatureTable {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for FeatureTable {}
