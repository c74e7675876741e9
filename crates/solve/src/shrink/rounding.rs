//! Rounds the feature values of a witness to short decimals.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::FeatureDeclaration;
use dhncheck_core::number::FeatureValue;
use itertools::Itertools;

use super::Shrinker;

/// The number of decimal precisions tried for a feature value, starting at the coarsest that suits its range.
const MAX_DECIMAL_PLACES: i32 = 15;

/// The fractions of a feature value's distance from the typical value at which candidates are tried.
const REMAINING_DISTANCE_FRACTIONS: [f64; 3] = [0.25, 0.5, 0.75];

/// Returns values in the range of `declaration` with a lower complexity than `feature_value`, in increasing order
/// of complexity. `typical` has the lowest.
fn list_simpler_values(
    declaration: &FeatureDeclaration,
    feature_value: &FeatureValue,
    typical: &FeatureValue,
) -> Vec<FeatureValue> {
    let complexity = |feature_value: &FeatureValue| {
        let text = feature_value.to_string();
        (
            feature_value != typical,
            feature_value.as_shortest_decimal().is_none(),
            text.trim_matches(['-', '0']).len(),
        )
    };
    // The nearest short decimal may be on the wrong side of a threshold, so both of its neighbours are tried too.
    let near = (0..MAX_DECIMAL_PLACES)
        .map(|extra_places| declaration.compute_min_decimal_places() + extra_places)
        .flat_map(|places| {
            [0.0, 1.0, -1.0].map(|steps| {
                FeatureValue::from_rounded_float(feature_value.to_f64() + steps * 10f64.powi(-places), places)
            })
        });
    let candidates =
        [typical.clone()].into_iter().chain(near.map(|near| declaration.clamp_to_range(near))).unique();
    candidates
        .filter(|other| complexity(other) < complexity(feature_value))
        .sorted_by_cached_key(complexity)
        .collect()
}

impl Shrinker<'_> {
    /// Moves each feature value towards its typical value, by the first of `REMAINING_DISTANCE_FRACTIONS` that keeps a
    /// witness. Returns whether any moved.
    pub(super) fn approach_typical_values(&mut self) -> Result<bool, AbortReason> {
        let schema = self.problem.graph.schema();
        let feature_table = self.best.facts().feature_table.clone();
        let mut has_moved = false;
        for (feature, value, row) in feature_table.iter() {
            let typical_row = self.typical_rows.get(&feature).cloned().unwrap_or_default();
            for (index, (feature_value, typical)) in row
                .iter()
                .zip(&typical_row)
                .enumerate()
                .filter(|(_, (feature_value, typical))| feature_value != typical)
            {
                for fraction in REMAINING_DISTANCE_FRACTIONS {
                    let number = typical.to_f64() + fraction * (feature_value.to_f64() - typical.to_f64());
                    let nearer = schema[feature].clamp_to_range(FeatureValue::from_rounded_float(
                        number,
                        schema[feature].compute_min_decimal_places() + 1,
                    ));
                    if (nearer.to_f64() - typical.to_f64()).abs()
                        >= (feature_value.to_f64() - typical.to_f64()).abs()
                    {
                        break;
                    }
                    let mut facts = self.best.facts().clone();
                    facts.set_feature_value(schema, feature, value, index, nearer);
                    if self.try_candidate((facts, value))? {
                        has_moved = true;
                        break;
                    }
                }
            }
        }
        Ok(has_moved)
    }

    /// Simplifies feature values where the result is still a witness. Values with equal rows change together. Returns
    /// whether any changed.
    pub(super) fn round_features(&mut self) -> Result<bool, AbortReason> {
        let schema = self.problem.graph.schema();
        let feature_table = self.best.facts().feature_table.clone();
        let mut has_changed = false;
        let values_by_row =
            feature_table.iter().map(|(feature, value, row)| ((feature, row), value)).into_group_map();
        for ((feature, row), values) in values_by_row.into_iter().sorted() {
            let typical =
                &self.typical_rows.get(&feature).cloned().unwrap_or_else(|| schema[feature].default_row());
            let mut try_row = |row: &[FeatureValue]| {
                let mut facts = self.best.facts().clone();
                for &value in &values {
                    facts.feature_table.set(feature, value, row);
                }
                self.try_candidate((facts, values[0])).inspect(|&adopted| has_changed |= adopted)
            };
            let mut row = row.to_vec();
            if row == *typical || try_row(typical)? {
                continue;
            }
            for coordinate in 0..row.len() {
                for candidate in list_simpler_values(&schema[feature], &row[coordinate], &typical[coordinate])
                {
                    let previous = std::mem::replace(&mut row[coordinate], candidate);
                    if try_row(&row)? {
                        break;
                    }
                    row[coordinate] = previous;
                }
            }
        }
        Ok(has_changed)
    }
}
