//! The insertion of markers during lowering. `markers` explains what they are for.

use std::sync::Arc;

use dhncheck_core::number::{Rational, Tensor};
use dhncheck_core::term::{Formula, Vector, VectorNode};

use super::lower::Lowering;

fn build_row(entries: Vec<Rational>) -> Tensor {
    Tensor::from_rationals(entries.len(), entries)
}

/// Without markers, each of these methods gives the simplified term.
impl Lowering<'_> {
    /// An operand of arithmetic: `vector`, or its marker if it is a literal.
    pub(super) fn mark_literal(&mut self, vector: Vector) -> Vector {
        let Some(markers) = &mut self.markers else { return vector };
        match self.graph.as_literal(vector) {
            Some(entries) => {
                markers.add_marker(self.graph, Arc::new(build_row(entries).with_name("literal".into())))
            }
            None => vector,
        }
    }

    /// The result of `sum` or `mean`, which rounds even where it equals a `count` or a `ratio`.
    pub(super) fn mark_aggregate(&mut self, aggregate: Vector) -> Vector {
        if self.markers.is_none() || !self.is_count_or_ratio(aggregate) {
            return aggregate;
        }
        let one = self.graph.constant_scalar(Rational::ONE);
        let marker = self.mark_literal(one);
        self.graph.multiply(marker, aggregate)
    }

    /// The index that the next folded operand will have.
    pub(super) fn count_folded_operands(&self) -> usize {
        self.markers.as_ref().map_or(0, |markers| markers.folded_operands.len())
    }

    /// Records that lowering uses the exact value of the constant `operand`.
    pub(super) fn record_folded_operand(&mut self, operand: Vector) {
        if let Some(markers) = &mut self.markers
            && self.graph.as_literal(operand).is_none()
        {
            markers.folded_operands.push(operand);
        }
    }

    /// A constant that was computed from literals and from the operands from index `first_operand` on.
    pub(super) fn build_folded_constant(&mut self, entries: Vec<Rational>, first_operand: usize) -> Vector {
        let Some(markers) = &mut self.markers else { return self.graph.constant_vector(entries) };
        let tensor = markers.add_folded_tensor(self.graph, build_row(entries), first_operand);
        markers.add_marker(self.graph, tensor)
    }

    /// The result of a function whose constant arguments are the operands from index `first_operand` on.
    pub(super) fn mark_folded_arguments(&mut self, result: Vector, first_operand: usize) -> Vector {
        if self.count_folded_operands() == first_operand {
            return result;
        }
        let marker = self.build_folded_constant(vec![Rational::ONE], first_operand);
        self.graph.multiply(marker, result)
    }

    /// A matrix whose rows are literals and the operands from index `first_operand` on.
    pub(super) fn mark_folded_matrix(&mut self, matrix: Tensor, first_operand: usize) -> Arc<Tensor> {
        match &mut self.markers {
            Some(markers) if markers.folded_operands.len() > first_operand => {
                markers.add_folded_tensor(self.graph, matrix, first_operand)
            }
            _ => Arc::new(matrix),
        }
    }

    /// `a - b`.
    pub(super) fn subtract(&mut self, a: Vector, b: Vector) -> Vector {
        if self.markers.is_none() {
            return self.graph.subtract(a, b);
        }
        // Two expressions with the same term may round differently, so `a == b` does not give zero.
        let negated = self.graph.negate(b);
        let (a, negated) = (self.mark_literal(a), self.mark_literal(negated));
        self.graph.add(a, negated)
    }

    /// Makes the comparisons that follow differ from all earlier ones.
    pub(super) fn start_comparison(&mut self) {
        if let Some(markers) = &mut self.markers {
            markers.extend_source_hash("comparison");
        }
    }

    /// `a > b`, for numbers.
    pub(super) fn build_greater(&mut self, a: Vector, b: Vector) -> Formula {
        if self.markers.is_none() {
            return self.graph.greater_than(a, b);
        }
        // Comparing a `count` or a `ratio` with a literal is exact logic, so it needs no marker.
        if self.is_count_or_ratio(a)
            && let Some(threshold) = self.fold_threshold(b)
        {
            return self.graph.greater_than(a, threshold);
        }
        if self.is_count_or_ratio(b)
            && let Some(threshold) = self.fold_threshold(a)
        {
            return self.graph.greater_than(threshold, b);
        }
        let difference = self.subtract(a, b);
        let markers = self.markers.as_mut().expect("the function returns early if `markers` is `None`");
        let tag = build_row(vec![Rational::ONE]).with_name(format!("comparison {:x}", markers.source_hash));
        let marker = markers.add_marker(self.graph, Arc::new(tag));
        let marked = self.graph.multiply(marker, difference);
        let comparison = self.graph.greater_than_zero(marked);
        markers.comparisons.insert(comparison, difference);
        comparison
    }

    /// The value of a constant that a `count` or a `ratio` is compared with exactly: as written, a literal or a
    /// quotient of two.
    pub(super) fn get_exact_threshold(&self, number: Vector) -> Option<Vec<Rational>> {
        let Some(markers) = &self.markers else { return self.evaluate_constant(number) };
        let is_reciprocal = |vector: Vector| {
            self.graph.get_tensor(vector.into()).is_some_and(|tensor| markers.folded_tensors.contains(tensor))
        };
        let is_written = match *self.graph.get_vector_node(number) {
            VectorNode::Multiply(a, b) => {
                [a, b].iter().all(|factor| markers.literals.contains_key(factor))
                    && is_reciprocal(a) != is_reciprocal(b)
                    && markers.get_weight_precision(self.graph, [number.into()]).is_none()
            }
            _ => self.graph.as_literal(number).is_some(),
        };
        self.evaluate_constant(number).filter(|_| is_written)
    }

    fn fold_threshold(&mut self, number: Vector) -> Option<Vector> {
        self.get_exact_threshold(number).map(|value| self.graph.constant_vector(value))
    }

    fn is_count_or_ratio(&self, number: Vector) -> bool {
        self.graph.as_count(number).or_else(|| self.graph.as_ratio(number)).is_some()
    }
}
