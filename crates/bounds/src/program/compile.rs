//! Compiles terms to [`Program`]s.

use std::sync::Arc;

use dhncheck_core::number::{Constant, INITIAL_PRECISION_BITS, Interval, Number, Rational, Smooth, Tensor};
use dhncheck_core::term::{
    Activation, AggregateOp, ConstructFlags, Formula, FormulaNode, Pattern, Term, TermGraph, Vector,
    VectorNode,
};
use dhncheck_eval::evaluator::compute_vector_node;
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Affine, Case, Group, Input, Messages, Operation, Program, Source, Step, TrainableTensors};
use crate::matrix::Matrix;

/// Compiles and caches the programs of one term graph.
#[derive(Default)]
pub struct Compiler {
    /// These tensors are not folded into other constants, so that a program can take new values of them.
    pub trainable_tensors: TrainableTensors,
    programs: FxHashMap<(Messages, Vec<Term>), Arc<Program>>,
    matrices: FxHashMap<Arc<Tensor>, Arc<Matrix>>,
    constants: FxHashMap<Vector, std::rc::Rc<[Interval]>>,
}

impl Compiler {
    /// The program that computes `messages` and `other_terms`.
    pub fn compile(
        &mut self,
        graph: &mut TermGraph,
        messages: &Messages,
        other_terms: &[Term],
    ) -> Arc<Program> {
        let key = (messages.clone(), other_terms.to_vec());
        if let Some(program) = self.programs.get(&key) {
            return Arc::clone(program);
        }
        let mut builder = Builder::new(self, graph);
        match messages {
            Messages::AtVariable(_, vectors) => builder.add_terms(vectors, other_terms),
            Messages::Products(products) => builder.add_products(products),
        }
        let program = Arc::new(builder.finish());
        self.programs.insert(key, Arc::clone(&program));
        program
    }

    /// The value of a vector that reads neither data nor comparisons.
    fn evaluate_constant(&mut self, graph: &TermGraph, vector: Vector) -> std::rc::Rc<[Interval]> {
        if !self.constants.contains_key(&vector) {
            let Ok(value) =
                compute_vector_node(graph.get_vector_node(vector), INITIAL_PRECISION_BITS, |operand| {
                    Ok::<_, !>(self.evaluate_constant(graph, operand))
                });
            self.constants.insert(vector, value);
        }
        self.constants[&vector].clone()
    }
}

/// The aggregates of a group so far. For each message, `factors` has the factors of each pattern.
#[derive(Default)]
struct GroupBuilder {
    factors: Vec<Vec<Vec<Option<Vector>>>>,
    widths: Vec<usize>,
    outputs: Vec<usize>,
}

struct Builder<'a> {
    compiler: &'a mut Compiler,
    graph: &'a mut TermGraph,
    program: Program,
    /// How many terms read each term. A vector with one reader is inlined into that reader's affine map.
    use_counts: FxHashMap<Term, usize>,
    groups: IndexMap<(AggregateOp, Vec<Pattern>), GroupBuilder, FxBuildHasher>,
}

impl<'a> Builder<'a> {
    fn new(compiler: &'a mut Compiler, graph: &'a mut TermGraph) -> Self {
        Self {
            compiler,
            graph,
            program: Program::default(),
            use_counts: FxHashMap::default(),
            groups: IndexMap::default(),
        }
    }

    fn add_terms(&mut self, messages: &[Vector], other_terms: &[Term]) {
        let roots =
            messages.iter().map(|&message| message.into()).chain(other_terms.iter().copied()).collect_vec();
        let operands = self
            .graph
            .collect_local_subterms(roots.clone())
            .into_iter()
            .flat_map(|term| self.graph.get_operands(term));
        for term in operands.chain(roots) {
            *self.use_counts.entry(term).or_default() += 1;
        }
        for &message in messages {
            let start = self.store_vector(message);
            self.program.messages.extend(start..start + self.graph.width(message));
        }
        for &term in other_terms {
            match term {
                Term::Formula(formula) => self.store_truth_value(formula),
                Term::Vector(vector) => self.store_vector(vector),
            };
        }
    }

    fn add_products(&mut self, products: &[Vec<Option<Vector>>]) {
        let mut operands = vec![Vec::new(); products.len()];
        for variable in 0..products[0].len() {
            let mut factors = Vec::new();
            let mut outputs = Vec::new();
            for (product, operands) in products.iter().zip(&mut operands) {
                let Some(factor) = product[variable] else { continue };
                let start = self.allocate(self.graph.width(factor));
                factors.push(factor);
                operands.push((start, self.graph.width(factor)));
                outputs.extend(start..self.program.coordinate_count);
            }
            if !factors.is_empty() {
                let source = Source::Member(variable, factors);
                self.program.groups.push(Group { operator: AggregateOp::Sum, source, outputs });
            }
        }
        for operands in operands {
            let (mut product, width) = operands[0];
            for &(factor, _) in &operands[1..] {
                product = self.add_step(Operation::Product(product, factor), width);
            }
            self.program.messages.extend(product..product + width);
        }
    }

    fn finish(mut self) -> Program {
        for ((operator, patterns), group) in std::mem::take(&mut self.groups) {
            let cases = patterns.into_iter().enumerate().map(|(index, pattern)| {
                let factors = group.factors.iter().map(|cases| cases[index].clone()).collect();
                Case {
                    messages: self.build_messages(pattern.variable_count(), factors, &group.widths),
                    pattern,
                }
            });
            let source = Source::Matches(cases.collect());
            self.program.groups.push(Group { operator, source, outputs: group.outputs });
        }
        self.program.term_count += 4 * self.program.coordinate_count + self.program.messages.len();
        self.program
    }

    /// `products` has the factors of each message. A message without any is a vector of ones.
    fn build_messages(
        &mut self,
        size: usize,
        mut products: Vec<Vec<Option<Vector>>>,
        widths: &[usize],
    ) -> Messages {
        let variables =
            (0..size).filter(|&variable| products.iter().any(|product| product[variable].is_some()));
        let variables = variables.collect_vec();
        let variable = variables.last().copied().unwrap_or(size - 1);
        for (product, &width) in products.iter_mut().zip(widths) {
            if product.iter().all(Option::is_none) {
                product[variable] = Some(self.graph.constant_vector(vec![Rational::ONE; width]));
            }
        }
        if variables.len() > 1 {
            return Messages::Products(products);
        }
        Messages::AtVariable(variable, products.iter().filter_map(|product| product[variable]).collect())
    }

    fn allocate(&mut self, width: usize) -> usize {
        self.program.coordinate_count += width;
        self.program.coordinate_count - width
    }

    /// Returns the first coordinate of its outputs.
    fn add_step(&mut self, operation: Operation, width: usize) -> usize {
        let start = self.allocate(width);
        let first_relaxation = self.program.relaxation_count;
        match &operation {
            Operation::Affine(affine) => {
                self.program.term_count += affine.sparse.len() + width * affine.dense.len()
            }
            _ => self.program.relaxation_count += width,
        }
        self.program.steps.push(Step { operation, outputs: start..start + width, first_relaxation });
        start
    }

    fn store_affine(&mut self, affine: Affine) -> usize {
        let width = affine.bias.len();
        affine.as_copy().unwrap_or_else(|| self.add_step(Operation::Affine(affine), width))
    }

    fn store_input(&mut self, input: Input) -> usize {
        if !self.program.inputs.contains_key(&input) {
            let coordinate = self.allocate(1);
            self.program.inputs.insert(input, coordinate);
        }
        self.program.inputs[&input]
    }

    /// Gives the vector consecutive coordinates, and returns the first.
    fn store_vector(&mut self, vector: Vector) -> usize {
        if !self.program.vectors.contains_key(&vector) {
            let affine = self.compile_vector(vector);
            let start = self.store_affine(affine);
            self.program.vectors.insert(vector, start);
        }
        self.program.vectors[&vector]
    }

    fn as_constant(&mut self, vector: Vector) -> Option<Vec<Interval>> {
        let is_constant = !self.graph.uses_any(vector, ConstructFlags::DATA | ConstructFlags::COMPARISON)
            && !self.compiler.trainable_tensors.is_read_by(self.graph, vector.into());
        is_constant.then(|| self.compiler.evaluate_constant(self.graph, vector).to_vec())
    }

    /// The operand as an affine map, inlined if nothing else reads it.
    fn compile_operand(&mut self, operand: Vector) -> Affine {
        if let Some(values) = self.as_constant(operand) {
            return Affine::from_constant(values);
        }
        if self.use_counts.get(&operand.into()) == Some(&1) {
            return self.compile_vector(operand);
        }
        let start = self.store_vector(operand);
        Affine::from_coordinates(start..start + self.graph.width(operand))
    }

    /// The operand as an affine map with no dense part.
    fn compile_sparse_operand(&mut self, operand: Vector) -> Affine {
        let affine = self.compile_operand(operand);
        if affine.dense.is_empty() {
            return affine;
        }
        let start = self.store_affine(affine);
        self.program.vectors.insert(operand, start);
        Affine::from_coordinates(start..start + self.graph.width(operand))
    }

    fn compile_vector(&mut self, vector: Vector) -> Affine {
        if let Some(values) = self.as_constant(vector) {
            return Affine::from_constant(values);
        }
        let width = self.graph.width(vector);
        let start = match self.graph.get_vector_node(vector).clone() {
            // Any other constant has been folded.
            VectorNode::Constant(tensor) => {
                let bias_parameter = self.compiler.trainable_tensors.find_index(&tensor);
                let constant =
                    Affine::from_constant(self.compiler.evaluate_constant(self.graph, vector).to_vec());
                self.add_step(Operation::Affine(Affine { bias_parameter, ..constant }), width)
            }
            VectorNode::Indicator(formula) => return self.compile_formula(formula),
            VectorNode::Feature(feature) => {
                return Affine::from_coordinates(
                    (0..width).map(|index| self.store_input(Input::Feature(feature, index))),
                );
            }
            VectorNode::Concat(parts) => {
                let mut affine = Affine::from_constant([]);
                parts.iter().for_each(|&part| affine.append(self.compile_sparse_operand(part)));
                return affine;
            }
            VectorNode::IndexSelect(operand, indices) => {
                let start = self.store_vector(operand);
                return Affine::from_coordinates(indices.iter().map(|index| start + index));
            }
            VectorNode::Linear(tensor, operand) => {
                let start = self.store_vector(operand);
                let parameter = self.compiler.trainable_tensors.find_index(&tensor);
                let matrix = self.compiler.matrices.entry(Arc::clone(&tensor));
                return Affine::from_matrix(
                    Arc::clone(matrix.or_insert_with(|| Arc::new(Matrix::new(tensor, parameter)))),
                    start,
                );
            }
            VectorNode::Add(left, right) => {
                return self.compile_operand(left).add_map(self.compile_operand(right));
            }
            VectorNode::Multiply(left, right) => match (self.as_constant(left), self.as_constant(right)) {
                (Some(factors), _) => return self.compile_sparse_operand(right).scale(&factors),
                (_, Some(factors)) => return self.compile_sparse_operand(left).scale(&factors),
                _ => {
                    let operation = Operation::Product(self.store_vector(left), self.store_vector(right));
                    self.add_step(operation, width)
                }
            },
            VectorNode::Activate(activation, operand) => {
                let operation = Operation::Activation(activation, self.store_vector(operand));
                self.add_step(operation, width)
            }
            VectorNode::LayerNorm(operand, epsilon) => self.store_layer_norm(operand, &epsilon),
            VectorNode::Aggregate(aggregate) if aggregate.operator == AggregateOp::Sum => {
                let terms = aggregate.cases.iter().map(|case| {
                    let case = self.move_guard_to_factor(case, width);
                    let start = self.store_aggregate(AggregateOp::Sum, &[case], width);
                    if aggregate.cases.len() == 1 {
                        self.program.operator_outputs.insert(vector, start);
                    }
                    Affine::from_coordinates(start..start + width)
                });
                return terms.reduce(Affine::add_map).expect("an aggregate has a case");
            }
            VectorNode::Aggregate(aggregate) => {
                self.store_aggregate(aggregate.operator, &aggregate.cases, width)
            }
        };
        self.program.operator_outputs.insert(vector, start);
        Affine::from_coordinates(start..start + width)
    }

    /// A count over one edge as a sum of indicators, so that it shares a group with the other sums over that edge.
    fn move_guard_to_factor(&mut self, case: &Pattern, width: usize) -> Pattern {
        let mut case = case.clone();
        if case.variable_count() == 2 && !case.has_factors() && width == 1 {
            case.factors[1] =
                Some(self.graph.indicator(std::mem::replace(&mut case.guards[1], Formula::TRUE)));
        }
        case
    }

    fn store_aggregate(&mut self, operator: AggregateOp, cases: &[Pattern], width: usize) -> usize {
        let start = self.allocate(width);
        let group =
            self.groups.entry((operator, cases.iter().map(Pattern::without_factors).collect())).or_default();
        group.factors.push(cases.iter().map(|case| case.factors.clone()).collect());
        group.widths.push(width);
        group.outputs.extend(start..start + width);
        start
    }

    fn store_layer_norm(&mut self, operand: Vector, epsilon: &Constant) -> usize {
        let start = self.store_vector(operand);
        let width = self.graph.width(operand);
        let compute_mean = |start: usize| {
            Affine::from_coordinates(start..start + width)
                .sum_outputs()
                .scale(&[Interval::point(1.0).div_integer(width as u64)])
        };
        let negated_mean = self.store_affine(compute_mean(start).scale(&[Interval::point(-1.0)]));
        let shift = Affine::from_coordinates(vec![negated_mean; width]);
        let centred = self.store_affine(Affine::from_coordinates(start..start + width).add_map(shift));
        let squares = self.add_step(Operation::Product(centred, centred), width);
        let variance =
            self.store_affine(compute_mean(squares).add_map(Affine::from_constant([epsilon.enclosure()])));
        let scale =
            self.add_step(Operation::Activation(Arc::new(Activation::Smooth(Smooth::Rsqrt)), variance), 1);
        let scales = self.store_affine(Affine::from_coordinates(vec![scale; width]));
        let normalised = self.add_step(Operation::Product(centred, scales), width);
        self.add_step(Operation::Ball(normalised), width)
    }

    fn compile_formula(&mut self, formula: Formula) -> Affine {
        let truth_value = Affine::from_coordinates([self.store_truth_value(formula)]);
        if formula.is_negated() {
            truth_value.scale(&[Interval::point(-1.0)]).add_map(Affine::from_constant([Interval::point(1.0)]))
        } else {
            truth_value
        }
    }

    /// The coordinate of the truth value of the formula without its negation.
    fn store_truth_value(&mut self, formula: Formula) -> usize {
        if let Some(&coordinate) = self.program.truth_values.get(&formula.without_negation()) {
            return coordinate;
        }
        let coordinate = match self.graph.get_formula_node(formula).clone() {
            FormulaNode::True => self.store_affine(Affine::from_constant([Interval::point(1.0)])),
            FormulaNode::Label(relation) => self.store_input(Input::Label(relation)),
            // On zeros and ones, a conjunction of n parts is `relu(sum - (n - 1))`.
            FormulaNode::And(parts) => {
                let offset = Affine::from_constant([Interval::point(1.0 - parts.len() as f64)]);
                let sum = parts.iter().fold(offset, |sum, &part| sum.add_map(self.compile_formula(part)));
                let relu = Arc::new(Activation::Leaky(Rational::ZERO.into()));
                let operation = Operation::Activation(relu, self.store_affine(sum));
                self.add_step(operation, 1)
            }
            FormulaNode::Exists(pattern) => {
                self.store_aggregate(AggregateOp::Max, &[Pattern::clone(&pattern)], 1)
            }
            FormulaNode::Positive(number) => {
                let operation = Operation::Positive(self.store_vector(number));
                self.add_step(operation, 1)
            }
        };
        self.program.truth_values.insert(formula.without_negation(), coordinate);
        coordinate
    }
}
