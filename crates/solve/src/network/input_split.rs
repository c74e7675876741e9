//! Input splits: the box that a branch imposes on the node's features.

use dhncheck_core::data::Feature;
use dhncheck_core::number::{Enclosure, Interval, Rational};
use dhncheck_core::term::{Formula, FormulaNode, Term, TermGraph, Vector, VectorNode};

/// A coordinate is not split once its width is at most this fraction of its declared range.
pub const MIN_RELATIVE_WIDTH: f64 = 1e-6;

/// The constraint that one coordinate of a feature lies in `range`.
#[derive(Clone, Copy, PartialEq)]
pub struct InputSplit {
    pub feature: Feature,
    pub coordinate: usize,
    pub range: Interval,
}

impl InputSplit {
    /// Returns the constraints `x <= threshold` and `x > threshold`, as closed intervals.
    pub fn bisect_at(feature: Feature, coordinate: usize, threshold: Interval) -> [Self; 2] {
        let ranges = [
            Interval { high: threshold.high, ..Interval::UNBOUNDED },
            Interval { low: threshold.low, ..Interval::UNBOUNDED },
        ];
        ranges.map(|range| Self { feature, coordinate, range })
    }

    /// Returns the formula of a constraint that `bisect_at` made from a point threshold.
    pub fn build_formula(&self, graph: &mut TermGraph) -> Formula {
        let is_above = self.range.low.is_finite();
        let threshold = Rational::try_from(if is_above { self.range.low } else { self.range.high });
        let feature = graph.feature(self.feature);
        let threshold = graph.constant_scalar(threshold.expect("`threshold` is finite"));
        let coordinate = graph.index_select(feature, &[self.coordinate]);
        graph.greater_than(coordinate, threshold).with_polarity(is_above)
    }

    /// Returns the tightest constraints that are implied by each of the conjunctions `alternatives`.
    pub fn join(alternatives: &[&[Self]]) -> Vec<Self> {
        let join_ranges = |input_split: &Self| {
            let mut ranges = alternatives.iter().map(|input_splits| {
                Some(input_splits.iter().find(|existing| existing.has_same_coordinate(input_split))?.range)
            });
            Some(Self {
                range: ranges.try_fold(input_split.range, |hull, range| Some(hull.hull(&range?)))?,
                ..*input_split
            })
        };
        alternatives[0].iter().filter_map(join_ranges).collect()
    }

    pub fn has_same_coordinate(&self, other: &Self) -> bool {
        (self.feature, self.coordinate) == (other.feature, other.coordinate)
    }
}

/// Whether `term` compares the node's features without trained weights. Such a term is branched on as an atom,
/// since bisection never decides it at its threshold.
pub fn is_feature_predicate(graph: &TermGraph, term: Term) -> bool {
    matches!(term, Term::Formula(formula) if graph.is_local_feature_comparison(formula))
}

/// Returns the constraint implied by the literal `atom`, if it compares one coordinate with a constant.
pub fn extract_input_split(graph: &TermGraph, atom: Formula) -> Option<InputSplit> {
    let &FormulaNode::Positive(number) = graph.get_formula_node(atom) else { return None };
    let (scale, inner, offset) = graph.decompose_affine(number);
    let (vector, coordinate): (Vector, _) = match graph.get_vector_node(inner) {
        VectorNode::IndexSelect(vector, indices) => (*vector, indices[0]),
        _ => (inner, 0),
    };
    let &VectorNode::Feature(feature) = graph.get_vector_node(vector) else { return None };
    let is_above = (scale > Rational::ZERO) != atom.is_negated();
    (!scale.is_zero()).then(|| {
        let [below, above] =
            InputSplit::bisect_at(feature, coordinate, Interval::from_rational(&(-offset / scale)));
        if is_above { above } else { below }
    })
}
