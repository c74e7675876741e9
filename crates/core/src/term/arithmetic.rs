//! Constructors for vectors. Literals are constant-folded; parameters never are, so they keep their names.

use std::sync::Arc;

use itertools::Itertools;

use super::{
    Activation, Aggregate, AggregateOp, Formula, FormulaNode, Pattern, TermGraph, Variable, Vector,
    VectorNode,
};
use crate::data::Feature;
use crate::number::{Constant, Exact, Number, Rational, Tensor};

impl TermGraph {
    /// A constant vector, from a tensor of one row.
    pub fn constant(&mut self, tensor: Arc<Tensor>) -> Vector {
        let width = tensor.len();
        self.intern_vector(VectorNode::Constant(tensor), width)
    }

    /// A literal vector with the coordinates `values`.
    pub fn constant_vector(&mut self, values: Vec<Rational>) -> Vector {
        self.constant(Arc::new(Tensor::from_rationals(values.len(), values)))
    }

    /// A literal of width 1.
    pub fn constant_scalar(&mut self, value: Rational) -> Vector {
        self.constant_vector(vec![value])
    }

    /// Returns the coordinates, if `vector` is a literal: a constant that is not a parameter.
    pub fn as_literal(&self, vector: Vector) -> Option<Vec<Rational>> {
        self.as_literal_tensor(vector).map(Tensor::to_rationals)
    }

    pub(super) fn as_literal_tensor(&self, vector: Vector) -> Option<&Tensor> {
        match self.get_vector_node(vector) {
            VectorNode::Constant(tensor) if tensor.name().is_none() => Some(tensor),
            _ => None,
        }
    }

    /// Whether `vector` is a literal whose coordinates all equal `value`.
    fn is_filled_with(&self, vector: Vector, value: &Rational) -> bool {
        self.as_literal_tensor(vector)
            .is_some_and(|tensor| (0..tensor.len()).all(|i| tensor.get_rational(i) == *value))
    }

    /// 1 where the formula is true, and 0 elsewhere.
    pub fn indicator(&mut self, formula: Formula) -> Vector {
        match self.get_formula_node(formula) {
            FormulaNode::True => self.constant_scalar(u8::from(formula == Formula::TRUE).into()),
            _ => self.intern_vector(VectorNode::Indicator(formula), 1),
        }
    }

    /// The coordinates of `feature`.
    pub fn feature(&mut self, feature: Feature) -> Vector {
        self.intern_vector(VectorNode::Feature(feature), self.schema[feature].width())
    }

    /// The concatenation of `parts`.
    pub fn concat(&mut self, parts: &[Vector]) -> Vector {
        if let [only] = parts {
            return *only;
        }
        if let Some(values) = parts.iter().map(|&part| self.as_literal(part)).collect::<Option<Vec<_>>>() {
            return self.constant_vector(values.concat());
        }
        let width = parts.iter().map(|&part| self.width(part)).sum();
        self.intern_vector(VectorNode::Concat(parts.into()), width)
    }

    /// The coordinates of `vector` at `indices`, which may repeat.
    pub fn index_select(&mut self, vector: Vector, indices: &[usize]) -> Vector {
        if indices.iter().copied().eq(0..self.width(vector)) {
            return vector;
        }
        if let Some(tensor) = self.as_literal_tensor(vector) {
            return self.constant_vector(indices.iter().map(|&index| tensor.get_rational(index)).collect());
        }
        if let (VectorNode::Concat(parts), &[index]) = (self.get_vector_node(vector), indices) {
            let (part, local_index) = self.locate_in_concat(parts, index);
            return self.index_select(part, &[local_index]);
        }
        self.intern_vector(VectorNode::IndexSelect(vector, indices.into()), indices.len())
    }

    /// Returns the element of `parts` that contains coordinate `index` of their concatenation, and the index within it.
    pub fn locate_in_concat(&self, parts: &[Vector], mut index: usize) -> (Vector, usize) {
        for &part in parts {
            match index.checked_sub(self.width(part)) {
                Some(remaining) => index = remaining,
                None => return (part, index),
            }
        }
        unreachable!("the index is within the concatenation")
    }

    /// Repeats the scalar `vector` to `width` coordinates. A vector that already has that width is returned unchanged.
    pub fn broadcast(&mut self, vector: Vector, width: usize) -> Vector {
        if self.width(vector) == width { vector } else { self.index_select(vector, &vec![0; width]) }
    }

    /// `matrix * vector`. The width of `vector` must equal the column count of `matrix`.
    pub fn linear(&mut self, matrix: Arc<Tensor>, vector: Vector) -> Vector {
        debug_assert_eq!(matrix.column_count(), self.width(vector));
        if let (None, Some(values)) = (matrix.name(), self.as_literal(vector)) {
            return self.intern_folded_constant(Exact::multiply_matrix_vector(
                &matrix,
                &values.into_iter().map(Exact::from).collect_vec(),
            ));
        }
        let width = matrix.row_count();
        self.intern_vector(VectorNode::Linear(matrix, vector), width)
    }

    fn intern_folded_constant(&mut self, values: impl IntoIterator<Item = Exact>) -> Vector {
        let to_rational = |value: Exact| value.as_rational().expect("nothing irrational is folded").clone();
        self.constant_vector(values.into_iter().map(to_rational).collect())
    }

    /// Builds a commutative element-wise operation, broadcasting a scalar operand. `operation` folds literals,
    /// `identity` is its identity element, and `create_node` constructs the node otherwise.
    fn build_elementwise(
        &mut self,
        [a, b]: [Vector; 2],
        identity: Rational,
        operation: fn(Rational, Rational) -> Rational,
        create_node: fn(Vector, Vector) -> VectorNode,
    ) -> Vector {
        let width = self.width(a).max(self.width(b));
        let (a, b) = (self.broadcast(a, width), self.broadcast(b, width));
        match (self.as_literal(a), self.as_literal(b)) {
            (Some(a), Some(b)) => {
                self.constant_vector(a.into_iter().zip(b).map(|(a, b)| operation(a, b)).collect())
            }
            _ if self.is_filled_with(a, &identity) => b,
            _ if self.is_filled_with(b, &identity) => a,
            _ => self.intern_vector(create_node(a.min(b), a.max(b)), width),
        }
    }

    /// `a + b`.
    pub fn add(&mut self, a: Vector, b: Vector) -> Vector {
        self.build_elementwise([a, b], Rational::ZERO, |a, b| a + b, VectorNode::Add)
    }

    /// `a * b`, element-wise.
    pub fn multiply(&mut self, a: Vector, b: Vector) -> Vector {
        self.build_elementwise([a, b], Rational::ONE, |a, b| a * b, VectorNode::Multiply)
    }

    /// `-vector`.
    pub fn negate(&mut self, vector: Vector) -> Vector {
        let minus_one = self.constant_scalar(Rational::NEG_ONE);
        self.multiply(minus_one, vector)
    }

    /// `a - b`.
    pub fn subtract(&mut self, a: Vector, b: Vector) -> Vector {
        if a == b {
            return self.constant_vector(vec![Rational::ZERO; self.width(a)]);
        }
        let negated = self.negate(b);
        self.add(a, negated)
    }

    /// `activation` applied element-wise to `vector`.
    pub fn activate(&mut self, activation: Arc<Activation>, vector: Vector) -> Vector {
        match self.as_literal(vector).filter(|_| !matches!(*activation, Activation::Smooth(_))) {
            Some(values) => self.intern_folded_constant(
                values.into_iter().map(|value| activation.apply(&Exact::from(value))),
            ),
            None => self.intern_vector(VectorNode::Activate(activation, vector), self.width(vector)),
        }
    }

    /// `max(vector, 0)`, element-wise.
    pub fn relu(&mut self, vector: Vector) -> Vector {
        self.activate(Arc::new(Activation::Leaky(Rational::ZERO.into())), vector)
    }

    /// The vector shifted to mean 0 and scaled to variance nearly 1. `epsilon` is positive.
    pub fn layer_norm(&mut self, vector: Vector, epsilon: Arc<Constant>) -> Vector {
        self.intern_vector(VectorNode::LayerNorm(vector, epsilon), self.width(vector))
    }

    /// Conjoins `guard` to the guard of `variable` in `pattern`, and multiplies its factor by `factor`.
    pub fn attach_to_variable(
        &mut self,
        pattern: &mut Pattern,
        variable: Variable,
        guard: Formula,
        factor: Option<Vector>,
    ) {
        pattern.guards[variable] = self.and([pattern.guards[variable], guard]);
        pattern.factors[variable] =
            pattern.factors[variable].into_iter().chain(factor).reduce(|a, b| self.multiply(a, b));
    }

    /// The reduction by `operator` over the matches of all `cases`. Each factor must have `width` coordinates, or be a
    /// scalar, which is broadcast.
    pub fn aggregate(&mut self, operator: AggregateOp, width: usize, cases: Vec<Pattern>) -> Vector {
        let mut canonical_cases = Vec::new();
        for mut case in cases {
            for variable in 0..case.variable_count() {
                let Some(factor) = case.factors[variable].take() else { continue };
                match *self.get_vector_node(factor) {
                    // Only in a sum is a match that contributes 0 equivalent to no match.
                    VectorNode::Indicator(guard) if operator == AggregateOp::Sum => {
                        self.attach_to_variable(&mut case, variable, guard, None)
                    }
                    _ if self.is_filled_with(factor, &Rational::ONE) => {}
                    _ => case.factors[variable] = Some(self.broadcast(factor, width)),
                }
            }
            canonical_cases.extend(self.canonicalise_pattern(case));
        }
        if canonical_cases.is_empty() {
            return self.constant_vector(vec![Rational::ZERO; width]);
        }
        canonical_cases.sort_unstable();
        self.intern_vector(
            VectorNode::Aggregate(Arc::new(Aggregate { operator, width, cases: canonical_cases })),
            width,
        )
    }

    /// The total number of matches of `cases`, whose factors are ignored.
    pub fn count(&mut self, cases: &[Pattern]) -> Vector {
        self.aggregate(AggregateOp::Sum, 1, cases.iter().map(Pattern::without_factors).collect())
    }

    /// Expresses `coordinate` of `vector` as a sum of `(weight, operand, operand coordinate)` terms with nonzero
    /// weights. Returns `None` if the node is not linear.
    pub fn expand_linear_coordinate(
        &self,
        vector: Vector,
        coordinate: usize,
    ) -> Option<Vec<(Rational, Vector, usize)>> {
        let mut parts = match self.get_vector_node(vector) {
            VectorNode::Concat(parts) => {
                let (part, local_index) = self.locate_in_concat(parts, coordinate);
                vec![(Rational::ONE, part, local_index)]
            }
            VectorNode::IndexSelect(inner, indices) => vec![(Rational::ONE, *inner, indices[coordinate])],
            VectorNode::Add(a, b) => vec![(Rational::ONE, *a, coordinate), (Rational::ONE, *b, coordinate)],
            VectorNode::Linear(matrix, inner) => (0..matrix.column_count())
                .map(|c| (matrix.get_rational(coordinate * matrix.column_count() + c), *inner, c))
                .collect(),
            &VectorNode::Multiply(a, b) => match (self.get_vector_node(a), self.get_vector_node(b)) {
                (VectorNode::Constant(scales), _) => vec![(scales.get_rational(coordinate), b, coordinate)],
                (_, VectorNode::Constant(scales)) => vec![(scales.get_rational(coordinate), a, coordinate)],
                _ => return None,
            },
            _ => return None,
        };
        parts.retain(|(weight, ..)| !weight.is_zero());
        Some(parts)
    }

    /// Decomposes the scalar `number` into `(scale, inner, offset)` with `number = scale * inner + offset`, removing
    /// all outer additions of and multiplications by literals.
    pub fn decompose_affine(&self, number: Vector) -> (Rational, Vector, Rational) {
        let mut scale = Rational::ONE;
        let mut inner = number;
        let mut offset = Rational::ZERO;
        while let node @ &(VectorNode::Add(a, b) | VectorNode::Multiply(a, b)) = self.get_vector_node(inner) {
            let (constant, operand) = match (self.as_literal_tensor(a), self.as_literal_tensor(b)) {
                (Some(constant), _) => (constant.get_rational(0), b),
                (_, Some(constant)) => (constant.get_rational(0), a),
                _ => break,
            };
            match node {
                VectorNode::Add(..) => offset += &scale * constant,
                _ => scale *= constant,
            }
            inner = operand;
        }
        (scale, inner, offset)
    }
}
