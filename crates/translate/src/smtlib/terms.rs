//! Encodes each term at each element.

use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::number::Rational;
use dhncheck_core::term::{
    Activation, Aggregate, AggregateOp, AtomPredicate, ConstructFlags, Formula, FormulaNode, Pattern, Term,
    Vector, VectorNode,
};
use itertools::Itertools;

use super::{
    ScriptWriter, format_and, format_count, format_or, format_presence_symbol, format_rational, format_sum,
    format_value_or_zero, format_variadic,
};

impl ScriptWriter<'_> {
    pub(super) fn encode_formula(&mut self, formula: Formula, element: usize) -> Result<String> {
        let holds = self.encode_term(formula.into(), element)?.remove(0);
        Ok(if formula.is_negated() { format!("(not {holds})") } else { holds })
    }

    fn encode_term(&mut self, term: Term, element: usize) -> Result<Vec<String>> {
        let element = if self.graph.uses_any(term, ConstructFlags::DATA) { element } else { 0 };
        if !self.symbol_cache.contains_key(&(term, element)) {
            let symbols = match term {
                Term::Formula(formula) => {
                    vec![
                        self.encode_formula_node(formula, element)
                            .and_then(|condition| self.define_symbol("Bool", condition))?,
                    ]
                }
                Term::Vector(vector)
                    if let VectorNode::Constant(tensor) = self.graph.get_vector_node(vector) =>
                {
                    tensor.to_rationals().iter().map(format_rational).collect()
                }
                Term::Vector(vector) => self
                    .encode_vector_node(vector, element)?
                    .into_iter()
                    .map(|expression| self.define_symbol("Real", expression))
                    .try_collect()?,
            };
            self.symbol_cache.insert((term, element), symbols);
        }
        Ok(self.symbol_cache[&(term, element)].clone())
    }

    fn encode_formula_node(&mut self, formula: Formula, element: usize) -> Result<String> {
        Ok(match self.graph.get_formula_node(formula) {
            FormulaNode::True => "true".into(),
            &FormulaNode::Label(relation) => {
                self.format_fact_symbol(relation, &vec![element; self.graph.schema()[relation].arity()])
            }
            FormulaNode::And(parts) => format_and(
                parts.iter().map(|&part| self.encode_formula(part, element)).collect::<Result<Vec<_>>>()?,
            ),
            FormulaNode::Exists(pattern) => {
                format_or(self.encode_matches(pattern, element)?.into_iter().map(|(matched, _)| matched))
            }
            &FormulaNode::Positive(number) => {
                format!("(> {} 0.0)", self.encode_term(number.into(), element)?[0])
            }
        })
    }

    fn encode_vector_node(&mut self, vector: Vector, element: usize) -> Result<Vec<String>> {
        let graph = self.graph;
        let vectors =
            graph.get_operands(vector.into()).into_iter().filter(|operand| operand.as_vector().is_some());
        let operands: Vec<_> = vectors.map(|operand| self.encode_term(operand, element)).try_collect()?;
        Ok(match graph.get_vector_node(vector) {
            VectorNode::Constant(_) => {
                unreachable!("constants stay literals, so that products with them are linear")
            }
            VectorNode::Indicator(formula) => vec![format_count([self.encode_formula(*formula, element)?])],
            &VectorNode::Feature(feature) => {
                let has_feature = format_and(
                    graph.schema()[feature]
                        .entity()
                        .map(|entity| self.format_fact_symbol(entity, &[element])),
                );
                (0..graph.width(vector))
                    .map(|coordinate| {
                        format_value_or_zero(
                            &has_feature,
                            &self.format_feature_symbol(feature, element, coordinate),
                        )
                    })
                    .collect()
            }
            VectorNode::Concat(_) => operands.concat(),
            VectorNode::IndexSelect(_, indices) => {
                indices.iter().map(|&index| operands[0][index].clone()).collect()
            }
            VectorNode::Linear(matrix, _) => {
                let format_row = |row: &[Rational]| {
                    let pairs = row.iter().zip(&operands[0]).filter(|(weight, _)| !weight.is_zero());
                    format_sum(
                        pairs.map(|(weight, input)| format_product([format_rational(weight), input.clone()])),
                    )
                };
                matrix.to_rationals().chunks(matrix.column_count()).map(format_row).collect()
            }
            VectorNode::Add(..) => {
                operands[0].iter().zip(&operands[1]).map(|(a, b)| format!("(+ {a} {b})")).collect()
            }
            &VectorNode::Multiply(a, b) => {
                self.check_product(&[a, b])?;
                operands[0]
                    .iter()
                    .zip(&operands[1])
                    .map(|(a, b)| format_product([a.clone(), b.clone()]))
                    .collect()
            }
            VectorNode::Activate(activation, _) => {
                operands[0].iter().map(|x| format_activation(activation, x)).try_collect()?
            }
            VectorNode::LayerNorm(..) => return Err(build_irrational_function_error()),
            VectorNode::Aggregate(aggregate) => self.encode_aggregate(aggregate, element)?,
        })
    }

    /// Clears `is_linear` if several `factors` are non-constant, and fails if several depend on features. Solvers work
    /// over the reals, which agree with the rationals only if the problem is linear once the facts are fixed.
    fn check_product(&mut self, factors: &[Vector]) -> Result<()> {
        let graph = self.graph;
        let non_constant = factors
            .iter()
            .filter(|&&factor| !matches!(graph.get_vector_node(factor), VectorNode::Constant(_)));
        self.is_linear &= non_constant.count() <= 1;
        let is_continuous = |&&factor: &&Vector| {
            graph.uses_any(factor, ConstructFlags::NUMERIC_FEATURE)
                && !matches!(graph.get_vector_node(factor), VectorNode::Indicator(_))
        };
        if factors.iter().filter(is_continuous).count() > 1 {
            return Err(Error::new(
                ErrorKind::Fragment,
                "a product of features cannot be written in SMT-LIB",
            )
            .with_help("features are rational, and a solver could answer with irrational ones"));
        }
        Ok(())
    }

    /// Returns a (match condition, tuple) pair for each tuple that may match `pattern`. Each tuple starts with the root
    /// `element`.
    fn encode_matches(&mut self, pattern: &Pattern, element: usize) -> Result<Vec<(String, Vec<usize>)>> {
        let mut candidates = Vec::new();
        for bound in self.enumerate_tuples(pattern.variable_count() - 1)? {
            let mut conditions = bound.iter().map(|&value| format_presence_symbol(value)).collect_vec();
            let tuple = [vec![element], bound].concat();
            for atom in &pattern.atoms {
                let values = atom.variables.iter().map(|&variable| tuple[variable]).collect_vec();
                conditions.push(match atom.predicate {
                    AtomPredicate::Fact(relation) => self.format_fact_symbol(relation, &values),
                    AtomPredicate::NegatedFact(relation) => {
                        format!("(not {})", self.format_fact_symbol(relation, &values))
                    }
                    AtomPredicate::NotEqual => (values[0] != values[1]).to_string(),
                    AtomPredicate::Equal => (values[0] == values[1]).to_string(),
                });
            }
            if !conditions.iter().any(|condition| condition == "false") {
                for (&guard, &value) in pattern.guards.iter().zip(&tuple) {
                    conditions.push(self.encode_formula(guard, value)?);
                }
                candidates.push((self.define_symbol("Bool", format_and(conditions))?, tuple));
            }
        }
        Ok(candidates)
    }

    fn encode_aggregate(&mut self, aggregate: &Aggregate, element: usize) -> Result<Vec<String>> {
        // `messages[coordinate][i]` is the message of tuple `i`, which counts if `conditions[i]` holds.
        let mut conditions = Vec::new();
        let mut messages = vec![Vec::new(); aggregate.width];
        for case in &aggregate.cases {
            self.check_product(&case.factors.iter().flatten().copied().collect_vec())?;
            for (matched, tuple) in self.encode_matches(case, element)? {
                let factors =
                    case.factors.iter().zip(tuple).filter_map(|(factor, value)| Some(((*factor)?, value)));
                let factors: Vec<_> =
                    factors.map(|(factor, value)| self.encode_term(factor.into(), value)).try_collect()?;
                for (coordinate, coordinate_messages) in messages.iter_mut().enumerate() {
                    coordinate_messages
                        .push(format_product(factors.iter().map(|factor| factor[coordinate].clone())));
                }
                conditions.push(matched);
            }
        }
        let sum_messages = |coordinate_messages: &Vec<String>| {
            format_sum(
                conditions
                    .iter()
                    .zip(coordinate_messages)
                    .map(|(condition, message)| format_value_or_zero(condition, message)),
            )
        };
        match aggregate.operator {
            AggregateOp::Sum => Ok(messages.iter().map(sum_messages).collect()),
            AggregateOp::Mean => {
                let match_count = self.define_symbol("Real", format_count(conditions.iter().cloned()))?;
                messages
                    .iter()
                    .map(|coordinate_messages| {
                        self.encode_division(
                            sum_messages(coordinate_messages),
                            &match_count,
                            conditions.len(),
                        )
                    })
                    .collect()
            }
            AggregateOp::Max => messages
                .iter()
                .map(|coordinate_messages| self.encode_max(&conditions, coordinate_messages))
                .collect(),
        }
    }

    /// Encodes `total / divisor`, or 0 if `divisor` is 0. A case split on `1..=max_divisor` keeps the term linear.
    fn encode_division(&mut self, total: String, divisor: &str, max_divisor: usize) -> Result<String> {
        let total = self.define_symbol("Real", total)?;
        Ok(format_sum((1..=max_divisor).map(|n| {
            format_value_or_zero(&format!("(= {divisor} {n}.0)"), &format!("(* (/ 1.0 {n}.0) {total})"))
        })))
    }

    /// Encodes the maximum of the `messages` whose condition holds, or 0 if none holds.
    fn encode_max(&mut self, conditions: &[String], messages: &[String]) -> Result<String> {
        let mut maximum = "0.0".to_owned();
        let mut has_match = "false".to_owned();
        for (condition, message) in conditions.iter().zip(messages) {
            let is_new_maximum = format!("(and {condition} (or (not {has_match}) (> {message} {maximum})))");
            maximum = self.define_symbol("Real", format!("(ite {is_new_maximum} {message} {maximum})"))?;
            has_match = self.define_symbol("Bool", format_or([has_match, condition.clone()]))?;
        }
        Ok(maximum)
    }
}

fn format_product(factors: impl IntoIterator<Item = String>) -> String {
    format_variadic("*", "1.0", factors)
}

fn format_activation(activation: &Activation, x: &str) -> Result<String> {
    Ok(match activation {
        Activation::Leaky(slope) if slope.rational().is_zero() => {
            format_value_or_zero(&format!("(> {x} 0.0)"), x)
        }
        Activation::Leaky(slope) => {
            format!("(ite (> {x} 0.0) {x} (* {} {x}))", format_rational(slope.rational()))
        }
        Activation::Clamp(low, high) => {
            let [low, high] = [low, high].map(|bound| format_rational(bound.rational()));
            format!("(ite (< {x} {low}) {low} (ite (> {x} {high}) {high} {x}))")
        }
        Activation::Smooth(_) => return Err(build_irrational_function_error()),
    })
}

fn build_irrational_function_error() -> Error {
    Error::new(ErrorKind::Fragment, "an irrational function cannot be written in SMT-LIB")
        .with_help("these are `layer_norm`, `batch_norm`, `rsqrt`, `sigmoid`, `tanh` and `gelu`")
}
