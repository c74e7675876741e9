//! Forward propagation of zonotopes through the terms of a level.

use std::rc::Rc;

use dhncheck_bounds::rules::rounding::MAX_SAFE_MAGNITUDE;
use dhncheck_bounds::rules::{activation, product};
use dhncheck_core::number::{Constant, Enclosure, Interval, Number, Tensor};
use dhncheck_core::term::{Term, Vector, VectorNode};
use itertools::{Itertools, izip};

use super::bound_propagation::AbstractEvaluator;
use super::level::EvaluationStep;
use super::zonotope::Zonotope;

impl<N: Enclosure> AbstractEvaluator<'_, N> {
    /// Returns zonotope bounds on the computed `vector`, using only the boxes of its operands. Returns `None` if a
    /// magnitude reaches `MAX_SAFE_MAGNITUDE`.
    pub fn compute_zonotope_bounds(&mut self, vector: Vector) -> Option<Vec<Interval>> {
        Some(self.get_zonotope(vector)?.to_intervals())
    }

    fn get_zonotope(&mut self, vector: Vector) -> Option<Rc<Zonotope>> {
        let (index, _, &step) = self.level.steps.get_full(&Term::from(vector))?;
        if self.zonotopes[index].is_none() {
            let node = matches!(step, EvaluationStep::Computed).then(|| self.graph.get_vector_node(vector));
            self.zonotopes[index] = Some(
                self.build_zonotope(vector, node)
                    .filter(|zonotope| {
                        zonotope.compute_magnitudes().iter().all(|magnitude| *magnitude < MAX_SAFE_MAGNITUDE)
                    })
                    .map(Rc::new),
            );
        }
        self.zonotopes[index].clone()?
    }

    fn build_zonotope(&mut self, vector: Vector, node: Option<&VectorNode>) -> Option<Zonotope> {
        let width = self.graph.width(vector);
        let (parts, offsets): (Vec<(Vector, Vec<f64>)>, Vec<Interval>) = match node {
            Some(VectorNode::Linear(matrix, input)) => {
                return matrix
                    .has_safe_magnitudes()
                    .then_some(self.get_zonotope(*input)?.apply_matrix(matrix));
            }
            Some(VectorNode::Concat(parts)) => {
                let zonotopes: Vec<_> =
                    parts.iter().map(|&part| self.get_zonotope(part)).collect::<Option<_>>()?;
                let sources = zonotopes
                    .iter()
                    .flat_map(|zonotope| (0..zonotope.width).map(move |index| (&**zonotope, index)));
                return Some(Zonotope::gather_coordinates(&sources.collect_vec()));
            }
            Some(VectorNode::IndexSelect(input, indices)) => {
                let zonotope = self.get_zonotope(*input)?;
                return Some(Zonotope::gather_coordinates(
                    &indices.iter().map(|&index| (&*zonotope, index)).collect_vec(),
                ));
            }
            Some(&VectorNode::Add(a, b)) => {
                (vec![(a, vec![1.0; width]), (b, vec![1.0; width])], vec![Interval::point(0.0); width])
            }
            Some(&VectorNode::Multiply(a, b)) => {
                // Linearise at the centres: each factor's slope is the centre of the other factor.
                let boxes = [a, b].map(|factor| self.evaluate_intervals(factor));
                let [centre_a, centre_b] = boxes
                    .each_ref()
                    .map(|intervals| intervals.iter().map(Interval::to_approximate_f64).collect_vec());
                let residual = izip!(&boxes[0], &boxes[1], &centre_a, &centre_b)
                    .map(|(&a, &b, &centre_a, &centre_b)| {
                        product::compute_residual([a, b], [centre_b, centre_a])
                    })
                    .collect();
                (vec![(a, centre_b), (b, centre_a)], residual)
            }
            Some(VectorNode::Activate(function, input)) => {
                let linearise = |range: Interval| {
                    let slope = activation::compute_chord_slope(function, range.low, range.high);
                    (slope, activation::compute_residual(function, 1.0, slope, range))
                };
                let (slopes, offsets) = self.evaluate_intervals(*input).into_iter().map(linearise).unzip();
                (vec![(*input, slopes)], offsets)
            }
            Some(VectorNode::LayerNorm(input, epsilon)) => {
                let scale = self.bound_norm_scale(*input, epsilon);
                let residual = scale.add_number(&Interval::point(-scale.to_approximate_f64()));
                (
                    vec![(*input, vec![scale.to_approximate_f64(); width])],
                    self.evaluate_intervals(*input).iter().map(|x| x.mul_number(&residual)).collect(),
                )
            }
            _ => (Vec::new(), self.evaluate_intervals(vector)),
        };
        let zonotopes: Vec<_> =
            parts.iter().map(|(part, _)| self.get_zonotope(*part)).collect::<Option<_>>()?;
        let parts =
            zonotopes.iter().zip(parts).map(|(zonotope, (_, scales))| (&**zonotope, scales)).collect_vec();
        Some(Zonotope::sum_scaled(&parts, &offsets, &mut self.generator_count))
    }

    /// Bounds the factor by which `layer_norm` scales `centred`, a vector with mean zero.
    pub fn bound_norm_scale(&mut self, centred: Vector, epsilon: &Constant) -> Interval {
        let intervals = self.evaluate_intervals(centred);
        let sum_squares = |ranges: &[Interval]| {
            ranges.iter().fold(Interval::point(0.0), |sum, x| sum.add_number(&x.squared()))
        };
        let mut squared_norm = sum_squares(&intervals);
        // By Cauchy-Schwarz, norm(x) >= dot(x, c) / norm(c), where c is the zonotope's centre. This lower bound can
        // be positive even if every coordinate's interval contains 0.
        if let Some(zonotope) = self.get_zonotope(centred) {
            let centre = zonotope.centre().to_vec();
            let squared_centre_norm = sum_squares(&centre.iter().copied().map(Interval::point).collect_vec());
            let centre_matrix = Tensor::from_weights("", zonotope.width, centre);
            if centre_matrix.has_safe_magnitudes() && squared_centre_norm.low > 0.0 {
                let dot_product =
                    Interval::point(zonotope.apply_matrix(&centre_matrix).to_intervals()[0].low.max(0.0));
                squared_norm.low = squared_norm
                    .low
                    .max(dot_product.squared().mul_number(&squared_centre_norm.rsqrt(0).squared()).low);
            }
        }
        squared_norm.div_integer(intervals.len() as u64).add_number(&epsilon.enclosure()).rsqrt(0)
    }
}
