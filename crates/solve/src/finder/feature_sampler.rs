//! Random sampling and mutation of feature values. Each result is a short decimal, a range endpoint or a threshold.

use dhncheck_core::data::{ElementId, Fact, Facts, Feature, FeatureDeclaration, Schema};
use dhncheck_core::number::FeatureValue;
use dhncheck_core::term::{ConstructFlags, FormulaNode, Term};
use fastrand::Rng;
use itertools::Itertools;

use crate::problem::Problem;

/// The smallest step is this many powers of ten below the width of the feature's range.
const STEP_SIZE_DECADES: f64 = 15.0;

pub struct FeatureSampler<'a> {
    schema: &'a Schema,
    features: Vec<Feature>,
    /// The constants that feature-dependent terms are compared with.
    thresholds: Vec<FeatureValue>,
}

impl<'a> FeatureSampler<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let graph = &problem.graph;
        let threshold = |term| {
            let Term::Formula(formula) = term else { return None };
            let FormulaNode::Positive(number) = *graph.get_formula_node(formula) else { return None };
            let (scale, inner, offset) = graph.decompose_affine(number);
            (graph.uses_any(inner, ConstructFlags::NUMERIC_FEATURE) && !scale.is_zero())
                .then(|| FeatureValue::from(-offset / scale))
        };
        let thresholds =
            graph.collect_subterms(problem.iter_formulas().map(Term::from)).into_iter().filter_map(threshold);
        Self {
            schema: graph.schema(),
            features: problem.collect_features(),
            thresholds: thresholds.unique().collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.features.is_empty()
    }

    /// Assigns `value` a random row for every feature.
    pub fn sample_features(&self, facts: &mut Facts, value: ElementId, rng: &mut Rng) {
        for &feature in &self.features {
            facts.feature_table.set(feature, value, &self.sample_row(feature, rng));
        }
    }

    /// A network's extrema tend to be at the vertices of the input box, so a third of the rows are vertices.
    fn sample_row(&self, feature: Feature, rng: &mut Rng) -> Vec<FeatureValue> {
        let declaration = &self.schema[feature];
        let is_vertex = rng.u8(..3) == 0;
        (0..declaration.width())
            .map(|_| {
                if is_vertex {
                    sample_endpoint(declaration, rng)
                } else {
                    self.sample_coordinate(declaration, rng)
                }
            })
            .collect()
    }

    fn sample_coordinate(&self, declaration: &FeatureDeclaration, rng: &mut Rng) -> FeatureValue {
        match rng
            .choice(&self.thresholds)
            .filter(|&threshold| (&declaration.low..=&declaration.high).contains(&threshold))
        {
            Some(threshold) if rng.u8(..4) == 0 => threshold.clone(),
            Some(threshold) if rng.u8(..4) == 0 => {
                perturb_value(declaration, threshold, sample_step_size(declaration, rng), rng)
            }
            _ => declaration.sample_value(rng),
        }
    }

    /// Mutates one feature of `value`, if it has any.
    pub fn mutate_feature(&self, facts: &mut Facts, value: ElementId, rng: &mut Rng) {
        let is_applicable = |&feature: &Feature| {
            self.schema[feature].entity().is_none_or(|e| facts.list.contains(&Fact::new(e, [value])))
        };
        let applicable = self.features.iter().copied().filter(is_applicable);
        // A feature is selected with weight `isqrt(width)`, since wider ones need more mutations.
        let weighted_features =
            applicable.flat_map(|feature| vec![feature; self.schema[feature].width().isqrt()]).collect_vec();
        let Some(feature) = rng.choice(weighted_features) else { return };
        let declaration = &self.schema[feature];
        let mut row = facts.get_feature_row(self.schema, feature, value);
        let coordinate = rng.usize(..row.len());
        let size = sample_step_size(declaration, rng);
        match rng.u8(..16) {
            0..4 => {
                row[coordinate] = if row[coordinate] == declaration.low {
                    declaration.high.clone()
                } else {
                    declaration.low.clone()
                }
            }
            4 => row[coordinate] = declaration.high.clone(),
            5..7 => row[coordinate] = self.sample_coordinate(declaration, rng),
            7..12 => row[coordinate] = perturb_value(declaration, &row[coordinate], size, rng),
            12..14 => {
                for feature_value in &mut row {
                    *feature_value = perturb_value(declaration, feature_value, size, rng);
                }
            }
            14 => row = facts.get_feature_row(self.schema, feature, rng.u32(..facts.size as ElementId)),
            _ => row = self.sample_row(feature, rng),
        }
        facts.feature_table.set(feature, value, &row);
    }
}

fn sample_endpoint(declaration: &FeatureDeclaration, rng: &mut Rng) -> FeatureValue {
    if rng.bool() { declaration.low.clone() } else { declaration.high.clone() }
}

/// Samples a step size of any order of magnitude, biased towards large steps.
fn sample_step_size(declaration: &FeatureDeclaration, rng: &mut Rng) -> f64 {
    declaration.get_declared_range().width() * 10f64.powf(-STEP_SIZE_DECADES * rng.f64().powi(3))
}

/// Returns a random value within about `size` of `origin`, rounded to the precision of that step.
fn perturb_value(
    declaration: &FeatureDeclaration,
    origin: &FeatureValue,
    size: f64,
    rng: &mut Rng,
) -> FeatureValue {
    let decimal_places = 1 - size.log10().floor().clamp(-290.0, 290.0) as i32;
    declaration.clamp_to_range(FeatureValue::from_rounded_float(
        origin.to_f64() + size * (2.0 * rng.f64() - 1.0),
        decimal_places,
    ))
}
