//! Terms as a network of numeric operators. A formula is a number that is 0 or 1.

use std::sync::Arc;

use dhncheck_core::budget::Budget;
use dhncheck_core::term::{Activation, Formula, FormulaNode, Term, TermGraph, Vector, VectorNode};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::CheckError;
use crate::exact::Exact;
use crate::matrix::ScaledMatrix;
use crate::statement::PiecewiseLinear;
use crate::structural_hash::StructuralHashes;

/// A matrix with at most this many entries is applied without scaling, and so without error.
const MAX_UNSCALED_ENTRY_COUNT: usize = 256;

/// An index into [`Network::operators`]. Each operator reads only operators with lower indices.
pub type OperatorId = usize;
/// An operator and the index of one of its outputs.
pub type Coordinate = (OperatorId, usize);

/// The function `constant + sum of weight * coordinate`. No weight is zero.
pub struct AffineRow {
    pub constant: Exact,
    pub terms: Vec<(Coordinate, Exact)>,
}

impl AffineRow {
    fn new(constant: Exact, terms: impl IntoIterator<Item = (Coordinate, Exact)>) -> Self {
        Self { constant, terms: terms.into_iter().filter(|(_, weight)| !weight.is_zero()).collect() }
    }
}

pub enum Operation {
    /// A label, a feature, a binder or a `layer_norm`. The class gives its range.
    Source,
    Affine(Vec<AffineRow>),
    Matrix(Box<ScaledMatrix>),
    PiecewiseLinear(PiecewiseLinear),
    Smooth(Arc<Activation>),
    /// 1 where the operand is above zero, and 0 elsewhere.
    Step,
    Product,
}

pub struct Operator {
    pub operation: Operation,
    pub operands: Vec<OperatorId>,
    pub width: usize,
    /// The term that it computes; `None` for the operand of a conjunction.
    pub term: Option<Term>,
}

#[derive(Default)]
pub struct Network {
    pub operators: Vec<Operator>,
    ids: FxHashMap<Term, OperatorId>,
}

impl Network {
    /// The network of `roots` and their subterms at the same node. `hashes` must include the vectors among those.
    pub fn new(
        graph: &TermGraph,
        hashes: &StructuralHashes,
        roots: impl IntoIterator<Item = Term>,
        budget: &Budget,
    ) -> Result<Self, CheckError> {
        let mut network = Self::default();
        for term in graph.collect_local_subterms(roots) {
            budget.tick()?;
            let operands = graph.get_operands(term).iter().map(|operand| network.ids[operand]).collect();
            let mut operator = match term {
                Term::Formula(formula) => network.translate_formula(graph, formula, operands),
                Term::Vector(vector) => network.translate_vector(graph, vector, operands)?,
            };
            if let Operation::Product = operator.operation {
                operator
                    .operands
                    .sort_by_key(|&id| network.operators[id].term.map(|term| hashes.get_digest(term)));
            }
            network.ids.insert(term, network.operators.len());
            network.operators.push(operator);
        }
        Ok(network)
    }

    pub fn get_id(&self, term: impl Into<Term>) -> Result<OperatorId, CheckError> {
        self.ids
            .get(&term.into())
            .copied()
            .ok_or(CheckError::Invalid("a message is missing from the term table"))
    }

    /// The coordinate that [`TermCoordinate`](super::format::TermCoordinate) defines for `term` and `index`.
    pub fn get_coordinate(&self, term: Term, index: usize) -> Result<Coordinate, CheckError> {
        let id = self.get_id(term)?;
        let Operator { operation, operands, width, .. } = &self.operators[id];
        match (term, operation) {
            _ if index < *width => Ok((id, index)),
            (Term::Formula(_), Operation::PiecewiseLinear(_)) if index == 1 => Ok((operands[0], 0)),
            _ => Err(CheckError::Invalid("a coordinate index exceeds the width of its term")),
        }
    }

    /// `roots` and the operators that they depend on, in ascending order.
    pub fn collect_dependencies(&self, mut roots: Vec<OperatorId>) -> Vec<OperatorId> {
        let mut visited = FxHashSet::default();
        while let Some(id) = roots.pop() {
            if visited.insert(id) {
                roots.extend(&self.operators[id].operands);
            }
        }
        visited.into_iter().sorted_unstable().collect()
    }

    /// The row for `offset` plus the number of `formulas` that are true.
    fn build_count_row(&self, offset: Exact, formulas: &[Formula]) -> AffineRow {
        let negated_count = formulas.iter().filter(|formula| formula.is_negated()).count();
        let to_term = |&formula: &Formula| {
            ((self.ids[&formula.into()], 0), Exact::from_integer(if formula.is_negated() { -1 } else { 1 }))
        };
        AffineRow::new(offset + Exact::from_integer(negated_count), formulas.iter().map(to_term))
    }

    fn translate_formula(
        &mut self,
        graph: &TermGraph,
        formula: Formula,
        mut operands: Vec<OperatorId>,
    ) -> Operator {
        let operation = match graph.get_formula_node(formula) {
            FormulaNode::True => Operation::Affine(vec![AffineRow::new(Exact::ONE, [])]),
            FormulaNode::Label(_) | FormulaNode::Exists(_) => Operation::Source,
            FormulaNode::Positive(_) => Operation::Step,
            // On zeros and ones, a conjunction of n parts is `relu(sum - (n - 1))`.
            FormulaNode::And(parts) => {
                let row = self.build_count_row(&Exact::ONE - &Exact::from_integer(parts.len()), parts);
                self.operators.push(Operator {
                    operation: Operation::Affine(vec![row]),
                    operands,
                    width: 1,
                    term: None,
                });
                operands = vec![self.operators.len() - 1];
                Operation::PiecewiseLinear(PiecewiseLinear::Leaky(Exact::ZERO))
            }
        };
        Operator { operation, operands, width: 1, term: Some(formula.into()) }
    }

    fn translate_vector(
        &self,
        graph: &TermGraph,
        vector: Vector,
        operands: Vec<OperatorId>,
    ) -> Result<Operator, CheckError> {
        let width = graph.width(vector);
        let build_row = |index| {
            let to_term = |(weight, operand, index): (_, Vector, _)| {
                ((self.ids[&operand.into()], index), Exact::from(&weight))
            };
            let terms = graph.expand_linear_coordinate(vector, index)?.into_iter().map(to_term);
            let (constants, terms): (Vec<_>, Vec<_>) =
                terms.partition(|&(coordinate, _)| self.as_constant(coordinate).is_some());
            let products = constants
                .iter()
                .filter_map(|(coordinate, weight)| Some(weight * self.as_constant(*coordinate)?));
            Some(AffineRow::new(products.sum(), terms))
        };
        let operation = match graph.get_vector_node(vector) {
            VectorNode::Constant(tensor) => Operation::Affine(
                tensor.to_rationals().iter().map(|entry| AffineRow::new(entry.into(), [])).collect(),
            ),
            &VectorNode::Indicator(formula) => {
                Operation::Affine(vec![self.build_count_row(Exact::ZERO, &[formula])])
            }
            VectorNode::Feature(_) | VectorNode::Aggregate(_) | VectorNode::LayerNorm(..) => {
                Operation::Source
            }
            VectorNode::Linear(matrix, _) if matrix.len() > MAX_UNSCALED_ENTRY_COUNT => {
                Operation::Matrix(Box::new(ScaledMatrix::new(matrix)?))
            }
            VectorNode::Activate(activation, _) => PiecewiseLinear::from_activation(activation)
                .map_or_else(|| Operation::Smooth(Arc::clone(activation)), Operation::PiecewiseLinear),
            VectorNode::Multiply(..) => {
                (0..width).map(build_row).collect::<Option<_>>().map_or(Operation::Product, Operation::Affine)
            }
            VectorNode::Concat(_)
            | VectorNode::IndexSelect(..)
            | VectorNode::Linear(..)
            | VectorNode::Add(..) => Operation::Affine(
                (0..width).map(|index| build_row(index).expect("the node is linear")).collect(),
            ),
        };
        Ok(Operator { operation, operands, width, term: Some(vector.into()) })
    }

    fn as_constant(&self, (id, index): Coordinate) -> Option<&Exact> {
        match &self.operators[id].operation {
            Operation::Affine(rows) if rows[index].terms.is_empty() => Some(&rows[index].constant),
            _ => None,
        }
    }
}
