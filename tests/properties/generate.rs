//! Random formulas and networks, biased toward loops, ties, empty aggregates and negative factors.

use dhncheck_core::number::Rational;
use fastrand::Rng;
use itertools::Itertools;

use super::reference::{BoolExpr, NumberExpr, Variable};
use super::schema::TestSchema;

const OPERATORS: [&str; 5] = [">", ">=", "<", "<=", "=="];

pub fn power_of_ten(exponent: i32) -> Rational {
    let size = Rational::from(dashu_int::UBig::from(10u8).pow(exponent.unsigned_abs() as usize));
    if exponent < 0 { Rational::ONE / size } else { size }
}

pub struct ExprGenerator {
    pub rng: Rng,
    pub schema: TestSchema,
    /// The maximum number of variables of one binder.
    pub max_variable_count: usize,
    /// Whether a pattern may have variables that no atom connects to its root.
    pub allows_disconnected: bool,
    /// Whether a pattern may contain negated atoms and `!=`.
    pub allows_negation: bool,
    /// Whether some constants are huge or tiny, including values outside the range of `f64`.
    pub allows_extreme_constants: bool,
    /// The aggregates that may be generated.
    pub aggregates: &'static [&'static str],
}

impl ExprGenerator {
    pub fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    fn draw_one_in(&mut self, n: u8) -> bool {
        self.rng.u8(..n) == 0
    }

    fn generate_edge_atom(&mut self, a: Variable, b: Variable, candidates: &[Variable]) -> BoolExpr {
        let (name, arity) = self.choose(self.schema.get_edge_relations());
        let mut variables = vec![a, b];
        variables.resize_with(arity, || self.choose(candidates));
        self.rng.shuffle(&mut variables);
        BoolExpr::Atom(name, variables)
    }

    /// Returns fresh variables, and the conjuncts of a pattern that connects them to `root`.
    fn generate_pattern(&mut self, root: Variable) -> (Vec<Variable>, Vec<BoolExpr>) {
        let count = if self.rng.bool() { 1 } else { self.rng.usize(1..=self.max_variable_count) };
        let (pattern_variables, mut parts) = ((root..=root + count).collect_vec(), Vec::new());
        for position in 1..pattern_variables.len() {
            let (earlier, current) =
                (self.choose(&pattern_variables[..position]), pattern_variables[position]);
            if self.allows_disconnected && self.draw_one_in(6) {
                continue;
            }
            let atom = self.generate_edge_atom(earlier, current, &pattern_variables);
            parts.push(if self.draw_one_in(7) {
                BoolExpr::Or(vec![atom, self.generate_edge_atom(earlier, current, &pattern_variables)])
            } else {
                atom
            });
        }
        for _ in 0..self.rng.usize(..=count) {
            let (a, b) = (self.choose(&pattern_variables), self.choose(&pattern_variables));
            let extra = if self.draw_one_in(5) {
                BoolExpr::Equal(a, b)
            } else {
                self.generate_edge_atom(a, b, &pattern_variables)
            };
            parts.push(if self.allows_negation && self.rng.bool() { extra.negated() } else { extra });
        }
        (pattern_variables[1..].to_vec(), parts)
    }

    pub fn generate_label(&mut self, free_variable: Variable) -> BoolExpr {
        let label = if !self.schema.get_features().is_empty() && !self.draw_one_in(3) {
            BoolExpr::Compare(
                self.generate_feature_expression(free_variable).into(),
                self.choose(&OPERATORS),
                self.generate_constant().into(),
            )
        } else if self.draw_one_in(8) {
            self.generate_edge_atom(free_variable, free_variable, &[free_variable])
        } else {
            BoolExpr::Atom(self.choose(self.schema.get_labels()), vec![free_variable])
        };
        if self.rng.bool() { label } else { label.negated() }
    }

    /// A piecewise linear function of the features of `free_variable`.
    fn generate_feature_expression(&mut self, free_variable: Variable) -> NumberExpr {
        let feature = NumberExpr::Feature(self.choose(self.schema.get_features()), free_variable);
        match self.rng.u8(..8) {
            0 | 1 => NumberExpr::Sum(vec![
                feature,
                NumberExpr::Product(vec![
                    self.generate_constant(),
                    self.generate_feature_expression(free_variable),
                ]),
            ]),
            2 => NumberExpr::Apply(
                self.choose(&["relu", "abs", "clamp"]),
                self.generate_feature_expression(free_variable).into(),
            ),
            3 => {
                NumberExpr::Product(vec![feature, NumberExpr::Indicator(self.generate_label(free_variable))])
            }
            _ => feature,
        }
    }

    /// A formula with one free variable, whose binders nest at most `depth` deep.
    pub fn generate_formula(&mut self, free_variable: Variable, depth: usize) -> BoolExpr {
        let formula = match self.rng.u8(..8) {
            _ if depth == 0 => return self.generate_label(free_variable),
            0 => BoolExpr::And(vec![
                self.generate_formula(free_variable, depth),
                self.generate_formula(free_variable, depth - 1),
            ]),
            1 => BoolExpr::Or(vec![
                self.generate_formula(free_variable, depth),
                self.generate_formula(free_variable, depth - 1),
            ]),
            2..5 if !self.aggregates.is_empty() => {
                let operator = self.choose(&OPERATORS);
                BoolExpr::Compare(
                    self.generate_aggregate(free_variable, depth, false).into(),
                    operator,
                    self.generate_constant().into(),
                )
            }
            _ => {
                let (bound, mut parts) = self.generate_pattern(free_variable);
                parts.extend(self.generate_guards(&bound, depth - 1));
                BoolExpr::Exists(bound, BoolExpr::And(parts).into())
            }
        };
        if self.rng.bool() { formula } else { formula.negated() }
    }

    fn generate_guards(&mut self, bound: &[Variable], depth: usize) -> Vec<BoolExpr> {
        let guarded = bound.iter().filter(|_| !self.draw_one_in(3)).collect_vec();
        guarded.into_iter().map(|&variable| self.generate_formula(variable, depth)).collect()
    }

    /// A universal assumption, which node deletion preserves: no match of a random pattern has certain labels.
    pub fn generate_universal_assumption(&mut self) -> BoolExpr {
        let (bound, mut parts) = self.generate_pattern(0);
        parts.extend(self.generate_guards(&[&[0], &bound[..]].concat(), 0));
        BoolExpr::Exists(bound, BoolExpr::And(parts).into()).negated()
    }

    fn generate_constant(&mut self) -> NumberExpr {
        let mantissa =
            Rational::from(self.rng.i8(-2..=3)) / Rational::from(self.choose(&[1, 1, 1, 2, 3, 10]));
        let exponent = if self.allows_extreme_constants && self.draw_one_in(4) {
            self.choose(&[-330, -160, -17, -8, 8, 17, 160, 310])
        } else {
            0
        };
        NumberExpr::Constant(mantissa * power_of_ten(exponent))
    }

    fn generate_aggregate(
        &mut self,
        free_variable: Variable,
        depth: usize,
        has_neuron_messages: bool,
    ) -> NumberExpr {
        let (fold, (bound, parts)) = (self.choose(self.aggregates), self.generate_pattern(free_variable));
        let body = match fold {
            "count" | "ratio" if self.draw_one_in(4) => {
                NumberExpr::Indicator(self.generate_edge_atom(free_variable, bound[0], &bound))
            }
            "count" | "ratio" => {
                NumberExpr::Indicator(BoolExpr::And(self.generate_guards(&bound, depth - 1)))
            }
            _ => {
                let root_factor = self.draw_one_in(5).then_some(free_variable);
                let factor = |variable| match has_neuron_messages {
                    // Only one factor is a feature, so that the product stays linear.
                    _ if variable == bound[0] && !self.schema.get_features().is_empty() => {
                        self.generate_feature_expression(variable)
                    }
                    true => self.generate_neuron(variable, depth - 1),
                    false => NumberExpr::Sum(vec![
                        self.generate_constant(),
                        NumberExpr::Product(vec![
                            self.generate_constant(),
                            NumberExpr::Indicator(self.generate_formula(variable, depth - 1)),
                        ]),
                    ]),
                };
                NumberExpr::Product(bound.iter().copied().chain(root_factor).map(factor).collect())
            }
        };
        NumberExpr::Aggregate(fold, bound, BoolExpr::And(parts), body.into())
    }

    /// One output of a network of `depth` layers.
    pub fn generate_neuron(&mut self, free_variable: Variable, depth: usize) -> NumberExpr {
        let mut inputs = vec![NumberExpr::Indicator(self.generate_label(free_variable))];
        inputs.extend(
            (0..self.rng.usize(1..=2))
                .filter(|_| depth > 0)
                .map(|_| self.generate_aggregate(free_variable, depth, true)),
        );
        let mut terms = inputs
            .into_iter()
            .map(|input| NumberExpr::Product(vec![self.generate_constant(), input]))
            .collect_vec();
        terms.push(self.generate_constant());
        match self.choose(&["", "relu", "abs", "clamp", "leaky_relu"]) {
            "" => NumberExpr::Sum(terms),
            activation => NumberExpr::Apply(activation, NumberExpr::Sum(terms).into()),
        }
    }

    fn generate_matrix(&mut self, name: &str, rows: usize, columns: usize) -> String {
        let mut row = |_| {
            format!("[{}]", (0..columns).map(|_| format!("{:.3}", 2.0 * self.rng.f64() - 1.0)).join(", "))
        };
        format!("const {name} = [{}]\n", (0..rows).map(&mut row).join(", "))
    }

    /// The text of a network with dense layers, which defines `score`.
    pub fn generate_dense_network(&mut self, layers: usize, width: usize) -> String {
        let mut text = "let h0(v0) = [P(v0), 1]\n".to_owned();
        for layer in 1..=layers {
            let (input, h) = (if layer == 1 { 2 } else { width }, format!("h{}", layer - 1));
            let (fold, (bound, parts)) = (self.choose(self.aggregates), self.generate_pattern(0));
            let activation = self.choose(&["relu(v)", "relu(v)", "leaky_relu(v, 0.1)", "clamp(v, 0, 1)"]);
            text += &format!("fn f{layer}(v) = {activation}\n");
            text +=
                &bound.iter().map(|v| self.generate_matrix(&format!("M{layer}{v}"), width, input)).join("");
            text += &self.generate_matrix(&format!("W{layer}"), width, input + width);
            let message = bound.iter().map(|v| format!("f{layer}(M{layer}{v} @ {h}(v{v}))")).join(" * ");
            let variables = bound.iter().map(|v| format!("v{v}")).join(", ");
            let aggregate = format!("{fold} {variables} where {} {{ {message} }}", BoolExpr::And(parts));
            text += &format!("let h{layer}(v0) = f{layer}(W{layer} @ [{h}(v0), {aggregate}])\n");
        }
        text + &self.generate_matrix("Out", 1, width) + &format!("let score(v0) = Out @ h{layers}(v0)\n")
    }
}
