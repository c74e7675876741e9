//! Compiles a formula to a threshold circuit whose neurons are exactly 0 or 1.
//!
//! A neuron is true if an affine function of its inputs is positive. The function is scaled so that it is never
//! strictly between 0 and 1, so the truncated ReLU computes the truth value. Only a mean over an unbounded number of
//! matches has no such gap, and needs a comparison.

use std::collections::BTreeMap;

use dashu_int::UBig;
use dhncheck_core::data::Relation;
use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::number::{Rational, lcm};
use dhncheck_core::query::Bounds;
use dhncheck_core::term::{
    AggregateOp, Atom, Formula, FormulaNode, Pattern, Term, TermGraph, Vector, VectorNode,
};
use dhncheck_solve::Cardinalities;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::positive::{WeightedCounts, expand_to_positive_patterns};

/// A literal: the output of `neuron`, or the constant true if that is `None`; negated unless `is_positive`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signal {
    pub neuron: Option<usize>,
    pub is_positive: bool,
}

/// The aggregate, over the matches of a positive pattern, of the product of a signal at each variable.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Channel {
    pub atoms: Vec<Atom>,
    pub signals: Vec<Signal>,
}

#[derive(Default)]
pub struct Neuron {
    /// Set for an input neuron, whose other fields keep their defaults.
    pub label: Option<Relation>,
    pub signals: Vec<(Signal, Rational)>,
    pub channels: Vec<(Channel, Rational)>,
    pub bias: Rational,
    pub needs_comparison: bool,
    /// One more than the highest layer among its inputs; 0 for an input neuron.
    pub layer: usize,
}

impl Neuron {
    pub fn iter_inputs(&self) -> impl Iterator<Item = usize> {
        let in_channels = self.channels.iter().flat_map(|(channel, _)| &channel.signals);
        self.signals.iter().map(|(signal, _)| signal).chain(in_channels).filter_map(|signal| signal.neuron)
    }
}

pub struct Circuit {
    pub operator: AggregateOp,
    pub neurons: Vec<Neuron>,
    pub output: Signal,
}

/// An affine function of formula indicators and match counts.
#[derive(Default)]
struct AffineForm {
    indicators: Vec<(Formula, Rational)>,
    counts: Vec<(Pattern, Rational)>,
    bias: Rational,
}

struct CircuitBuilder<'a> {
    graph: &'a mut TermGraph,
    operator: AggregateOp,
    bounds: Bounds,
    neurons: Vec<Neuron>,
    signal_cache: FxHashMap<Formula, Signal>,
}

impl Circuit {
    pub fn new(
        graph: &mut TermGraph,
        formula: Formula,
        operator: AggregateOp,
        max_degree: Option<usize>,
    ) -> Result<Self> {
        let bounds = Bounds { max_degree, ..Bounds::default() };
        let mut builder = CircuitBuilder {
            graph,
            operator,
            bounds,
            neurons: Vec::new(),
            signal_cache: FxHashMap::default(),
        };
        let output = builder.compile_formula(formula)?;
        Ok(Self { operator, neurons: builder.neurons, output })
    }
}

impl CircuitBuilder<'_> {
    fn compile_formula(&mut self, formula: Formula) -> Result<Signal> {
        let node = formula.without_negation();
        if !self.signal_cache.contains_key(&node) {
            let signal = self.compile_node(node).map_err(|error| self.add_source_span(error, node))?;
            self.signal_cache.insert(node, signal);
        }
        let Signal { neuron, is_positive } = self.signal_cache[&node];
        Ok(Signal { neuron, is_positive: is_positive != formula.is_negated() })
    }

    /// Attaches to `error` the span of the first binder or feature in `formula`, unless that is a conjunction.
    fn add_source_span(&self, error: Error, formula: Formula) -> Error {
        let get_span = |term: Term| match term.as_vector().map(|vector| self.graph.get_vector_node(vector)) {
            Some(&VectorNode::Feature(feature)) => Some(&self.graph.schema()[feature].table.span),
            _ => self.graph.get_source_span(term),
        };
        let is_atomic = !matches!(self.graph.get_formula_node(formula), FormulaNode::And(_));
        match self
            .graph
            .collect_local_subterms([formula.into()])
            .into_iter()
            .find_map(get_span)
            .filter(|_| is_atomic)
        {
            Some(span) => error.with_span(span.clone()),
            None => error,
        }
    }

    fn compile_node(&mut self, node: Formula) -> Result<Signal> {
        let mut form = AffineForm::default();
        match self.graph.get_formula_node(node).clone() {
            FormulaNode::True => return Ok(Signal { neuron: None, is_positive: true }),
            FormulaNode::Label(relation) => {
                return Ok(self.add_neuron(Neuron { label: Some(relation), ..Neuron::default() }));
            }
            FormulaNode::And(parts) => {
                form.indicators = parts.iter().map(|&part| (part, Rational::ONE)).collect();
                form.bias = Rational::ONE - Rational::from(parts.len());
            }
            FormulaNode::Exists(pattern) if self.operator != AggregateOp::Sum && !pattern.is_positive() => {
                return Err(self.build_unsupported_error("`!=` or a negated fact"));
            }
            FormulaNode::Exists(pattern) => form.counts.push((Pattern::clone(&pattern), Rational::ONE)),
            FormulaNode::Positive(number) => {
                let (scale, inner, offset) = self.graph.decompose_affine(number);
                match self.graph.as_ratio(inner).map(|ratio| ratio.cases.clone()) {
                    Some(_) if self.operator == AggregateOp::Max => {
                        return Err(self.build_unsupported_error("a ratio"));
                    }
                    Some(cases) => return self.compile_ratio(&cases, &scale, &offset),
                    None => form = self.extract_affine_form(number)?,
                }
                if self.operator == AggregateOp::Max && !form.counts.is_empty() {
                    return Err(self.build_unsupported_error("a count"));
                }
            }
        }
        self.add_threshold_neuron(form)
    }

    /// Compiles `scale * ratio + offset > 0` by multiplying it by the match count. With no match, the ratio is 0.
    fn compile_ratio(&mut self, cases: &[Pattern], scale: &Rational, offset: &Rational) -> Result<Signal> {
        let mut counts = cases.iter().map(|case| (case.without_factors(), offset.clone())).collect_vec();
        counts.extend(
            cases
                .iter()
                .filter_map(|case| self.graph.build_numerator_pattern(case))
                .map(|case| (case, scale.clone())),
        );
        let is_above = self.add_threshold_neuron(AffineForm { counts, ..AffineForm::default() })?;
        if *offset <= Rational::ZERO {
            return Ok(is_above);
        }
        let counts = cases.iter().map(|case| (case.without_factors(), Rational::ONE)).collect();
        let has_match = self.add_threshold_neuron(AffineForm { counts, ..AffineForm::default() })?;
        let signals = vec![(is_above, Rational::ONE), (has_match, Rational::NEG_ONE)];
        Ok(self.add_neuron(Neuron { signals, bias: Rational::ONE, ..Neuron::default() }))
    }

    /// Decomposes the scalar `number` into an affine function of indicators and match counts.
    fn extract_affine_form(&self, number: Vector) -> Result<AffineForm> {
        // Vector ids are in topological order, so popping the largest visits each coordinate once.
        let mut form = AffineForm::default();
        let mut worklist = BTreeMap::from([((number, 0), Rational::ONE)]);
        while let Some(((vector, coordinate), weight)) = worklist.pop_last() {
            if let Some(parts) = self.graph.expand_linear_coordinate(vector, coordinate) {
                for (factor, part, part_coordinate) in parts {
                    *worklist.entry((part, part_coordinate)).or_default() += &weight * factor;
                }
                continue;
            }
            match self.graph.get_vector_node(vector) {
                VectorNode::Constant(tensor) => form.bias += weight * tensor.get_rational(coordinate),
                VectorNode::Indicator(formula) => form.indicators.push((*formula, weight)),
                VectorNode::Aggregate(count) if count.is_count() => {
                    form.counts.extend(count.cases.iter().map(|case| (case.clone(), weight.clone())));
                }
                _ => {
                    let message = "only logic compiles: a comparison is linear in counts, or has one ratio and a constant";
                    return Err(Error::new(ErrorKind::Fragment, message));
                }
            }
        }
        Ok(form)
    }

    /// Adds a neuron that is true if the affine form is positive.
    fn add_threshold_neuron(
        &mut self,
        AffineForm { mut indicators, counts, bias }: AffineForm,
    ) -> Result<Signal> {
        let mut counts = expand_to_positive_patterns(self.graph, counts)?;
        // A pattern whose variables are all merged with the root is the indicator of its guard.
        let root_only = counts.extract_if(.., |pattern, _| pattern.variable_count() == 1);
        indicators.extend(root_only.map(|(pattern, weight)| (pattern.guards[0], weight)));
        let weights = indicators.iter().map(|indicator| &indicator.1).chain(counts.values()).chain([&bias]);
        let common_denominator = Rational::from(weights.map(Rational::denominator).fold(UBig::ONE, lcm));
        let divisor = self.compute_max_divisor(&counts, indicators.is_empty() && bias.is_zero())?;
        let scale = common_denominator * Rational::from(divisor.unwrap_or(1));

        let mut neuron =
            Neuron { bias: bias * &scale, needs_comparison: divisor.is_none(), ..Neuron::default() };
        for (formula, weight) in indicators {
            neuron.signals.push((self.compile_formula(formula)?, weight * &scale));
        }
        for (Pattern { atoms, guards, .. }, weight) in counts {
            let signals = guards.into_iter().map(|guard| self.compile_formula(guard)).try_collect()?;
            neuron.channels.push((Channel { atoms, signals }, weight * &scale));
        }
        Ok(self.add_neuron(neuron))
    }

    /// Returns the largest divisor that the aggregate applies to `counts`, or `None` if it is unbounded. Division
    /// preserves the sign of a form only if it `has_only_counts` and they all have the same divisor.
    fn compute_max_divisor(&self, counts: &WeightedCounts, has_only_counts: bool) -> Result<Option<u64>> {
        if self.operator != AggregateOp::Mean || counts.is_empty() {
            return Ok(Some(1));
        }
        match counts.keys().map(Pattern::to_shape).all_equal_value() {
            Ok(shape) if has_only_counts => Ok(Cardinalities::from(self.bounds)
                .get_max_match_count(self.graph, &shape)
                .map(|max_count| max_count.max(1))),
            Ok(_) => Err(self.build_unsupported_error("a count")),
            Err(_) => Err(self.build_unsupported_error("a count or a ratio over several patterns")),
        }
    }

    fn add_neuron(&mut self, mut neuron: Neuron) -> Signal {
        let max_input_layer = neuron.iter_inputs().map(|input| self.neurons[input].layer).max().unwrap_or(0);
        neuron.layer = if neuron.label.is_some() { 0 } else { max_input_layer + 1 };
        self.neurons.push(neuron);
        Signal { neuron: Some(self.neurons.len() - 1), is_positive: true }
    }

    fn build_unsupported_error(&self, construct: &str) -> Error {
        Error::new(ErrorKind::Fragment, format!("{construct} is outside the logic of {}-DHNs", self.operator))
    }
}
