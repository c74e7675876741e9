//! Prints formulas and vectors other than binders.

use dhncheck_core::number::{Rational, Smooth};
use dhncheck_core::term::{Activation, Formula, FormulaNode, Term, Vector, VectorNode};
use dhncheck_grammar::ast::{Comparison, Operator};
use dhncheck_grammar::printer::{Connective, Precedence, PrintedExpr};

use super::naming::is_contiguous;
use super::{Printer, VariableScope};

impl Printer<'_> {
    pub(super) fn print_formula(&mut self, formula: Formula, scope: VariableScope) -> PrintedExpr {
        if !self.terms_to_name.contains(&formula.into()) {
            return self.print_formula_inline(formula, scope);
        }
        // A name denotes the polarity that is printed first, so that most uses need no `not`.
        let is_opposite = self.term_names.contains_key(&Term::Formula(!formula));
        let call = self.print_named_term(Term::Formula(formula.with_polarity(!is_opposite)), scope);
        call.negate_if(is_opposite)
    }

    pub(super) fn print_formula_inline(&mut self, formula: Formula, scope: VariableScope) -> PrintedExpr {
        let is_negated = formula.is_negated();
        match self.graph.get_formula_node(formula).clone() {
            FormulaNode::True => PrintedExpr::boolean(!is_negated),
            FormulaNode::Label(relation) => {
                let arguments = vec![scope.subject; self.graph.schema()[relation].arity()];
                self.print_fact(relation, &arguments).negate_if(is_negated)
            }
            FormulaNode::And(parts) => {
                let parts = parts
                    .iter()
                    .map(|part| self.print_formula(part.with_polarity(!is_negated), scope))
                    .collect();
                PrintedExpr::join_wrapped(if is_negated { Connective::Or } else { Connective::And }, parts)
            }
            FormulaNode::Exists(pattern) => self.print_exists(&pattern, scope).negate_if(is_negated),
            FormulaNode::Positive(number) => self.print_comparison(formula, number, scope),
        }
    }

    fn print_comparison(&mut self, formula: Formula, number: Vector, scope: VariableScope) -> PrintedExpr {
        let (scale, inner, offset) = self.graph.decompose_affine(number);
        let (left, comparison, right) = match self.graph.as_at_least(formula) {
            Some((count, min_count)) => (count, Comparison::AtLeast, Rational::from(min_count)),
            None if scale.is_zero() => (number, Comparison::Greater, Rational::ZERO),
            None if scale > Rational::ZERO => (inner, Comparison::Greater, -offset / scale),
            None => (inner, Comparison::Less, -offset / scale),
        };
        let comparison = if formula.is_negated() { comparison.negate() } else { comparison };
        PrintedExpr::compare(self.print_vector(left, scope), comparison, PrintedExpr::rational(&right))
    }

    pub(super) fn print_vector(&mut self, vector: Vector, scope: VariableScope) -> PrintedExpr {
        match self.terms_to_name.contains(&vector.into()) {
            true => self.print_named_term(vector.into(), scope),
            false => self.print_vector_inline(vector, scope),
        }
    }

    /// The printed expression always has the full width of `vector`, so it never relies on broadcasting.
    pub(super) fn print_vector_inline(&mut self, vector: Vector, scope: VariableScope) -> PrintedExpr {
        match self.graph.get_vector_node(vector).clone() {
            VectorNode::Constant(tensor) => self.print_constant(&tensor.to_rationals()),
            VectorNode::Indicator(formula) => self.print_formula(formula, scope),
            VectorNode::Feature(feature) => {
                let name = self.graph.schema()[feature].name().to_owned();
                self.print_call(&name, scope)
            }
            VectorNode::Concat(parts) => {
                PrintedExpr::list(parts.iter().map(|&part| self.print_vector(part, scope)))
            }
            VectorNode::IndexSelect(inner, indices) => self.print_gather(inner, &indices, scope),
            VectorNode::Linear(tensor, inner) => {
                let input = self.print_vector(inner, scope);
                let matrix =
                    self.intern_constant(PrintedExpr::matrix(&tensor.to_rationals(), tensor.column_count()));
                PrintedExpr::binary(matrix, Operator::Apply, input)
            }
            VectorNode::Add(a, b) => {
                PrintedExpr::binary(self.print_vector(a, scope), Operator::Add, self.print_vector(b, scope))
            }
            VectorNode::Multiply(a, b) => PrintedExpr::binary(
                self.print_vector(a, scope),
                Operator::Multiply,
                self.print_vector(b, scope),
            ),
            VectorNode::Activate(activation, inner) => {
                let (function, constants) = get_activation_call(&activation);
                self.print_function_call(function, inner, &constants, scope)
            }
            VectorNode::LayerNorm(inner, epsilon) => {
                self.print_function_call("layer_norm", inner, &[epsilon.rational()], scope)
            }
            VectorNode::Aggregate(aggregate) => self.print_aggregate(&aggregate, scope),
        }
    }

    pub(super) fn print_constant(&mut self, values: &[Rational]) -> PrintedExpr {
        match values {
            [only] => PrintedExpr::rational(only),
            _ => self.intern_constant(PrintedExpr::vector(values)),
        }
    }

    fn print_gather(&mut self, vector: Vector, indices: &[usize], scope: VariableScope) -> PrintedExpr {
        let operand = self.print_vector(vector, scope).parenthesise_for(Precedence::Primary);
        match *indices {
            _ if self.graph.width(vector) == 1 => PrintedExpr::list(vec![operand; indices.len()]),
            [only] => operand.index(only),
            [first, .., last] if is_contiguous(indices) => operand.slice(first..last + 1),
            _ => PrintedExpr::list(indices.iter().map(|&index| operand.clone().index(index))),
        }
    }

    fn print_function_call(
        &mut self,
        function: &str,
        input: Vector,
        constants: &[&Rational],
        scope: VariableScope,
    ) -> PrintedExpr {
        let constants = constants.iter().map(|constant| PrintedExpr::rational(constant));
        PrintedExpr::call(function, [self.print_vector(input, scope)].into_iter().chain(constants))
    }
}

/// Returns the name of the built-in function for `activation`, and its arguments after the first.
fn get_activation_call(activation: &Activation) -> (&'static str, Vec<&Rational>) {
    match activation {
        Activation::Leaky(slope) if slope.rational().is_zero() => ("relu", vec![]),
        Activation::Leaky(slope) if *slope.rational() == Rational::NEG_ONE => ("abs", vec![]),
        Activation::Leaky(slope) => ("leaky_relu", vec![slope.rational()]),
        Activation::Clamp(low, high) => ("clamp", vec![low.rational(), high.rational()]),
        Activation::Smooth(Smooth::Sigmoid) => ("sigmoid", vec![]),
        Activation::Smooth(Smooth::Tanh) => ("tanh", vec![]),
        Activation::Smooth(Smooth::Gelu) => ("gelu", vec![]),
        Activation::Smooth(Smooth::Rsqrt) => ("rsqrt", vec![]),
    }
}
