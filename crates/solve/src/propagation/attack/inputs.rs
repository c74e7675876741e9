//! The unknowns of an attack: the labels and features of a skeleton's values, as floats in ranges.

use dhncheck_bounds::program::Input;
use dhncheck_core::data::{ElementId, Fact, Facts, Schema};
use dhncheck_core::number::{FeatureValue, Interval, Rational};
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::skeleton::Skeleton;

/// A rounded feature has this many more decimal places than the coarsest that suits its range.
const EXTRA_DECIMAL_PLACES: i32 = 2;
/// An open endpoint is moved inward by the range's width divided by this constant.
const OPEN_END_DIVISOR: u32 = 1_000_000;

/// The indices of labels of which at most one may be true.
pub struct OneHotIndices {
    pub indices: Vec<usize>,
    pub is_exhaustive: bool,
}

#[derive(Default)]
pub struct Inputs {
    /// The range of each unknown. A point gives one number for each, in this order.
    pub ranges: IndexMap<(ElementId, Input), Interval, FxBuildHasher>,
    pub one_hot_groups: Vec<OneHotIndices>,
}

impl Inputs {
    /// Returns the index of the input's unknown, and adds the unknown if it is new.
    pub fn register_input(
        &mut self,
        schema: &Schema,
        skeleton: &Skeleton,
        value: ElementId,
        input: Input,
    ) -> usize {
        let entry = self.ranges.entry((value, input));
        let index = entry.index();
        entry.or_insert_with(|| match input {
            // Changing a self-loop would change the matches, so it is fixed to its value in the skeleton.
            Input::Label(relation) if schema[relation].arity() > 1 => {
                Interval::point(skeleton.facts.contains(&Fact::label(schema, relation, value)).into())
            }
            _ => skeleton.cubes[value as usize].enclose_input(schema, input),
        });
        index
    }

    pub fn register_one_hot_groups(&mut self, schema: &Schema, skeleton: &Skeleton) {
        for (cube, value) in skeleton.cubes.iter().zip(0..) {
            for group in &cube.one_hot_groups {
                let mut indices = group
                    .labels
                    .iter()
                    .map(|&label| self.register_input(schema, skeleton, value, Input::Label(label)))
                    .collect_vec();
                let is_decided = indices.iter().any(|&index| self.ranges[index].low > 0.0);
                indices.retain(|&index| self.ranges[index].width() > 0.0);
                if is_decided {
                    indices.iter().for_each(|&index| self.ranges[index] = Interval::point(0.0));
                } else if !indices.is_empty() {
                    self.one_hot_groups.push(OneHotIndices { indices, is_exhaustive: group.is_exhaustive });
                }
            }
        }
    }

    /// Returns the database of `skeleton` at `point`. If `is_rounded`, its features are short decimals near that point.
    pub fn build_facts(
        &self,
        schema: &Schema,
        skeleton: &Skeleton,
        point: &[f64],
        is_rounded: bool,
    ) -> Facts {
        let mut facts = Facts {
            list: skeleton.facts.iter().cloned().collect(),
            ..Facts::with_size(skeleton.cubes.len())
        };
        for (cube, value) in skeleton.cubes.iter().zip(0..) {
            let get_number = |input| self.ranges.get_index_of(&(value, input)).map(|index| point[index]);
            for relation in schema.relations().filter(|&relation| schema[relation].arity() == 1) {
                let is_true = get_number(Input::Label(relation)).map(|number| number > 0.5);
                if is_true.or(cube.get_label(schema, relation)) == Some(true) {
                    facts.add(relation, [value]);
                }
            }
            for feature in
                schema.features().filter(|&feature| cube.has_feature(schema, feature) == Some(true))
            {
                let build_feature_value = |index| {
                    let number = get_number(Input::Feature(feature, index)).unwrap_or(0.0);
                    let rounded = FeatureValue::from_rounded_float(
                        number,
                        schema[feature].compute_min_decimal_places() + EXTRA_DECIMAL_PLACES,
                    );
                    let feature_value =
                        FeatureValue::from_float(number).filter(|_| !is_rounded).unwrap_or(rounded);
                    let Some(range) = cube.get_restricted_range(feature, index) else {
                        return schema[feature].clamp_to_range(feature_value);
                    };
                    let step = (&range.high.0 - &range.low.0) / Rational::from(OPEN_END_DIVISOR);
                    let low = &range.low.0 + &step * Rational::from(u8::from(range.low.1));
                    let high = &range.high.0 - &step * Rational::from(u8::from(range.high.1));
                    feature_value.clamp(low.into(), high.into())
                };
                facts.feature_table.set(
                    feature,
                    value,
                    &(0..schema[feature].width()).map(build_feature_value).collect_vec(),
                );
            }
        }
        facts
    }
}
