//! Encodes the terms at one value as Z3 formulas and linear expressions.

use dhncheck_core::number::{Interval, Number, Rational};
use dhncheck_core::term::{
    Aggregate, AggregateOp, Formula, FormulaNode, Pattern, Term, TermGraph, Vector, VectorNode,
};
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::simplify::{IntervalAnalysis, ValueSetBuilder};
use crate::smt::{BoolExpr, LinearExpr, SmtSolver};

/// The count by which both sides of a comparison are multiplied, so that a mean over those matches becomes a sum.
type Scale = Option<Vector>;

#[derive(Default)]
pub struct EncodedTerms {
    truths: IndexMap<Formula, BoolExpr, FxBuildHasher>,
    expressions: FxHashMap<(Vector, usize, Scale), LinearExpr>,
    sums: FxHashMap<(Pattern, usize), Option<LinearExpr>>,
    /// The match count of each pattern. No key has a factor, or a guard on its root.
    pub counts: IndexMap<Pattern, LinearExpr, FxBuildHasher>,
    /// One factor of each product of two non-constant expressions.
    pub factors: Vec<LinearExpr>,
    /// The number of auxiliary patterns introduced by `count_constraints`.
    pub derived_pattern_count: usize,
    /// Whether some number is over-approximated by a free variable within bounds.
    has_free_numbers: bool,
}

impl EncodedTerms {
    /// The Z3 variable of `formula`, which must already be encoded.
    pub fn get_encoded(&self, formula: Formula) -> BoolExpr {
        self.truths[&formula.without_negation()].with_sign(!formula.is_negated())
    }

    pub fn iter_formulas(&self) -> impl Iterator<Item = Formula> {
        self.truths.keys().copied()
    }

    /// Whether the counts of one-edge patterns determine every encoded term.
    pub fn is_exact(&self) -> bool {
        !self.has_free_numbers && self.counts.keys().all(Pattern::is_binary_edge)
    }
}

pub struct Encoder<'a, 'b> {
    pub graph: &'a mut TermGraph,
    pub value_sets: &'a mut ValueSetBuilder<'b>,
    pub smt: &'a SmtSolver,
    pub terms: &'a mut EncodedTerms,
}

impl Encoder<'_, '_> {
    pub fn encode_formula(&mut self, formula: Formula) -> BoolExpr {
        if !self.terms.truths.contains_key(&formula.without_negation()) {
            let definition = match self.graph.get_formula_node(formula).clone() {
                FormulaNode::True => BoolExpr::constant(true),
                FormulaNode::Label(_) => BoolExpr::fresh_variable(),
                FormulaNode::And(parts) => {
                    BoolExpr::all(parts.iter().map(|&part| self.encode_formula(part)).collect_vec())
                }
                FormulaNode::Exists(pattern) => {
                    self.encode_count(&pattern).greater_than(&LinearExpr::default())
                }
                FormulaNode::Positive(number) => {
                    let scale = self.find_scale(number);
                    self.encode_coordinate(number, 0, scale).greater_than(&LinearExpr::default())
                }
            };
            self.terms.truths.insert(formula.without_negation(), self.smt.define_literal(&definition));
        }
        self.terms.get_encoded(formula)
    }

    /// The number of matches of a pattern.
    pub fn encode_count(&mut self, pattern: &Pattern) -> LinearExpr {
        let Some(mut pattern) = self.graph.canonicalise_pattern(pattern.without_factors()) else {
            return LinearExpr::default();
        };
        let root_guard = self.encode_formula(std::mem::replace(&mut pattern.guards[0], Formula::TRUE));
        let is_guarded = root_guard != self.encode_formula(Formula::TRUE);
        let count = match pattern.variable_count() {
            1 => LinearExpr::from_u64(1),
            _ => self.terms.counts.entry(pattern).or_insert_with(LinearExpr::fresh_integer).clone(),
        };
        if is_guarded { count.mask_by(&root_guard) } else { count }
    }

    fn encode_total_count(&mut self, patterns: &[Pattern]) -> LinearExpr {
        patterns
            .iter()
            .fold(LinearExpr::default(), |total, pattern| total.add_expr(&self.encode_count(pattern)))
    }

    /// The match count of the first mean that `number` depends on.
    fn find_scale(&mut self, number: Vector) -> Scale {
        let vectors = |term| {
            if let Term::Vector(_) = term { self.graph.get_operands(term) } else { Default::default() }
        };
        let cases =
            self.graph.collect_post_order([number.into()], vectors).into_iter().find_map(
                |term| match term {
                    Term::Vector(v)
                        if let VectorNode::Aggregate(a) = self.graph.get_vector_node(v)
                            && a.operator == AggregateOp::Mean =>
                    {
                        Some(a.cases.clone())
                    }
                    _ => None,
                },
            )?;
        Some(self.graph.count(&cases))
    }

    /// The value of `scale`: its count, or 1 if that is 0 or there is no scale.
    fn encode_scale(&mut self, scale: Scale) -> LinearExpr {
        let one = LinearExpr::from_u64(1);
        let Some(count) = scale.map(|count| self.encode_coordinate(count, 0, None)) else { return one };
        one.mask_by(&one.greater_than(&count)).add_expr(&count)
    }

    /// Encodes `vector[coordinate]` multiplied by `scale`.
    pub fn encode_coordinate(&mut self, vector: Vector, coordinate: usize, scale: Scale) -> LinearExpr {
        if !self.terms.expressions.contains_key(&(vector, coordinate, scale)) {
            let quantity = self.encode_coordinate_uncached(vector, coordinate, scale);
            self.terms.expressions.insert((vector, coordinate, scale), quantity);
        }
        self.terms.expressions[&(vector, coordinate, scale)].clone()
    }

    fn encode_coordinate_uncached(&mut self, vector: Vector, coordinate: usize, scale: Scale) -> LinearExpr {
        if let Some(parts) = self.graph.expand_linear_coordinate(vector, coordinate) {
            let add = |sum: LinearExpr, (weight, part, part_coordinate)| {
                sum.add_scaled(&weight, &self.encode_coordinate(part, part_coordinate, scale))
            };
            return parts.into_iter().fold(LinearExpr::default(), add);
        }
        match self.graph.get_vector_node(vector).clone() {
            VectorNode::Constant(tensor) => {
                self.encode_scale(scale).scale_by(&tensor.get_rational(coordinate))
            }
            VectorNode::Indicator(formula) => self.encode_scale(scale).mask_by(&self.encode_formula(formula)),
            VectorNode::Multiply(a, b) => {
                for (discrete, other) in [(a, b), (b, a)] {
                    if let Some(value_set) = self.value_sets.get_value_set(self.graph, discrete, coordinate) {
                        let other = self.encode_coordinate(other, coordinate, scale);
                        return self.multiply_by_cases(&value_set, &other);
                    }
                }
                let factor = self.encode_coordinate(a, coordinate, None);
                self.terms.factors.push(factor.clone());
                factor.mul_expr(&self.encode_coordinate(b, coordinate, scale))
            }
            VectorNode::Activate(activation, inner) => {
                let x = self.encode_coordinate(inner, coordinate, scale);
                let unit = self.encode_scale(scale);
                x.apply_activation(&activation, &unit)
                    .unwrap_or_else(|| self.encode_as_range(vector, coordinate, scale))
            }
            VectorNode::Aggregate(aggregate) => self.encode_aggregate(vector, &aggregate, coordinate, scale),
            // The remaining cases are `layer_norm` and features.
            _ => self.encode_as_range(vector, coordinate, scale),
        }
    }

    /// Over-approximates a coordinate by a free variable within its interval bounds.
    fn encode_as_range(&mut self, vector: Vector, coordinate: usize, scale: Scale) -> LinearExpr {
        let number = self.new_free_variable();
        let range = IntervalAnalysis::new(Default::default()).compute_bounds(self.graph, vector)[coordinate];
        let bounded = number.in_scaled_range(range, &self.encode_scale(scale));
        self.smt.assert(&bounded);
        number
    }

    fn new_free_variable(&mut self) -> LinearExpr {
        self.terms.has_free_numbers = true;
        LinearExpr::fresh_real()
    }

    /// Encodes the product of `other` and a number with the guarded values `value_set`. The result is linear.
    fn multiply_by_cases(&mut self, value_set: &[(Rational, Formula)], other: &LinearExpr) -> LinearExpr {
        if let [(only, _)] = value_set {
            return other.scale_by(only);
        }
        value_set.iter().fold(LinearExpr::default(), |sum, (value, guard)| {
            sum.add_scaled(value, &other.mask_by(&self.encode_formula(*guard)))
        })
    }

    fn encode_aggregate(
        &mut self,
        vector: Vector,
        aggregate: &Aggregate,
        coordinate: usize,
        scale: Scale,
    ) -> LinearExpr {
        let mean_scale =
            (aggregate.operator == AggregateOp::Mean).then(|| self.graph.count(&aggregate.cases));
        if aggregate.operator == AggregateOp::Max
            && let Some(value_set) = self.value_sets.get_value_set(self.graph, vector, coordinate)
        {
            let unit = self.encode_scale(scale);
            return self.multiply_by_cases(&value_set, &unit);
        }
        if scale == mean_scale {
            return self.encode_aggregate_total(aggregate, coordinate);
        }
        if scale.is_some() {
            return self.encode_coordinate(vector, coordinate, None).mul_expr(&self.encode_scale(scale));
        }
        let mean = LinearExpr::fresh_real();
        self.smt.assert(
            &mean
                .mul_expr(&self.encode_scale(mean_scale))
                .equal_to(&self.encode_coordinate(vector, coordinate, mean_scale)),
        );
        mean
    }

    /// Encodes the sum of the messages of the matches of `case`, or returns `None` if that is not linear in counts.
    fn encode_sum(&mut self, case: &Pattern, coordinate: usize) -> Option<LinearExpr> {
        let key = (case.clone(), coordinate);
        if !self.terms.sums.contains_key(&key) {
            let sum = self.distribute_sum(case, coordinate).or_else(|| {
                let by_value = self.value_sets.group_matches_by_value(
                    self.graph,
                    std::slice::from_ref(case),
                    coordinate,
                )?;
                let nonzero = by_value.iter().filter(|(value, _)| !value.is_zero());
                Some(nonzero.fold(LinearExpr::default(), |sum, (value, cases)| {
                    sum.add_scaled(value, &self.encode_total_count(cases))
                }))
            });
            self.terms.sums.insert(key.clone(), sum);
        }
        self.terms.sums[&key].clone()
    }

    /// Distributes a sum over the linear operations of its message, whose operands have far fewer possible values.
    fn distribute_sum(&mut self, case: &Pattern, coordinate: usize) -> Option<LinearExpr> {
        let variable = case.factors.iter().positions(Option::is_some).exactly_one().ok()?;
        let parts = self.graph.expand_linear_coordinate(case.factors[variable]?, coordinate)?;
        parts.into_iter().try_fold(LinearExpr::default(), |sum, (weight, part, part_coordinate)| {
            let mut case = case.clone();
            case.factors[variable] = Some(part);
            Some(sum.add_scaled(&weight, &self.encode_sum(&case, part_coordinate)?))
        })
    }

    /// Encodes the sum of the messages of `aggregate`, or their maximum for `Max`. A sum of messages with few possible
    /// values is exact; any other result is a free variable within bounds.
    fn encode_aggregate_total(&mut self, aggregate: &Aggregate, coordinate: usize) -> LinearExpr {
        let mut cases = aggregate.cases.iter();
        if aggregate.operator != AggregateOp::Max
            && let Some(sum) = cases.try_fold(LinearExpr::default(), |sum, case| {
                Some(sum.add_expr(&self.encode_sum(case, coordinate)?))
            })
        {
            return sum;
        }
        let total = self.new_free_variable();
        let count = self.encode_total_count(&aggregate.cases);
        let zero = LinearExpr::default();
        let mut ranges = IntervalAnalysis::new(Default::default());
        let message_ranges = aggregate
            .cases
            .iter()
            .map(|case| ranges.compute_match_bounds(self.graph, case, aggregate.width)[coordinate]);
        let range = message_ranges.fold(Interval { low: f64::INFINITY, high: f64::NEG_INFINITY }, |a, b| {
            Interval { low: a.min_number(&b).low, high: a.max_number(&b).high }
        });
        let term_count = if aggregate.operator == AggregateOp::Max {
            LinearExpr::from_u64(1).mask_by(&count.greater_than(&zero))
        } else {
            count.clone()
        };
        self.smt.assert(&count.less_or_equal(&zero).implies(&total.equal_to(&zero)));
        self.smt.assert(&total.in_scaled_range(range, &term_count));
        total
    }
}
