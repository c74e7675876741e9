//! The reference evaluator: a brute-force interpreter that shares only `Rational` with dhncheck.

use std::fmt;

use dhncheck_core::number::Rational;
use itertools::Itertools;
use smallvec::SmallVec;

use super::schema::TestDatabase;

/// Variable `n` is printed as `vn`, and has index `n` in an environment.
pub type Variable = usize;

#[derive(Clone, Debug)]
pub enum BoolExpr {
    Atom(&'static str, Vec<Variable>),
    Equal(Variable, Variable),
    Not(Box<BoolExpr>),
    And(Vec<BoolExpr>),
    Or(Vec<BoolExpr>),
    Exists(Vec<Variable>, Box<BoolExpr>),
    Compare(Box<NumberExpr>, &'static str, Box<NumberExpr>),
}

#[derive(Clone, Debug)]
pub enum NumberExpr {
    Constant(Rational),
    Indicator(BoolExpr),
    Feature(&'static str, Variable),
    Sum(Vec<NumberExpr>),
    Product(Vec<NumberExpr>),
    /// `relu`, `abs`, `clamp` to 0 and 2, or `leaky_relu` with slope 1/4.
    Apply(&'static str, Box<NumberExpr>),
    /// The aggregate's name, its variables, its `where` condition and its body.
    Aggregate(&'static str, Vec<Variable>, BoolExpr, Box<NumberExpr>),
}

/// The extensions of `env` by every assignment of nodes to the variables in `bound`.
fn iter_extensions(
    database: &TestDatabase,
    env: &[usize],
    bound: &[Variable],
) -> impl Iterator<Item = SmallVec<usize, 16>> {
    (0..database.size.pow(bound.len() as u32)).map(move |mut digits| {
        let mut env = SmallVec::from(env);
        env.resize(env.len().max(bound[bound.len() - 1] + 1), 0);
        for &variable in bound {
            (env[variable], digits) = (digits % database.size, digits / database.size);
        }
        env
    })
}

impl BoolExpr {
    pub fn negated(self) -> Self {
        Self::Not(self.into())
    }

    pub fn evaluate(&self, database: &TestDatabase, env: &[usize]) -> bool {
        match self {
            Self::Atom(name, variables) => {
                database.contains_fact(name, &variables.iter().map(|&v| env[v]).collect::<SmallVec<_, 3>>())
            }
            Self::Equal(a, b) => env[*a] == env[*b],
            Self::Not(inner) => !inner.evaluate(database, env),
            Self::And(parts) => parts.iter().all(|part| part.evaluate(database, env)),
            Self::Or(parts) => parts.iter().any(|part| part.evaluate(database, env)),
            Self::Exists(bound, body) => {
                iter_extensions(database, env, bound).any(|env| body.evaluate(database, &env))
            }
            Self::Compare(a, operator, b) => {
                let order = a.evaluate(database, env).cmp(&b.evaluate(database, env));
                match *operator {
                    ">" => order.is_gt(),
                    ">=" => order.is_ge(),
                    "<" => order.is_lt(),
                    "<=" => order.is_le(),
                    _ => order.is_eq(),
                }
            }
        }
    }
}

impl NumberExpr {
    pub fn evaluate(&self, database: &TestDatabase, env: &[usize]) -> Rational {
        match self {
            Self::Constant(value) => value.clone(),
            Self::Indicator(formula) => u8::from(formula.evaluate(database, env)).into(),
            Self::Feature(name, variable) => {
                database.feature_values.get(&(name, env[*variable])).cloned().unwrap_or_default()
            }
            Self::Sum(parts) => {
                parts.iter().fold(Rational::ZERO, |sum, part| sum + part.evaluate(database, env))
            }
            Self::Product(parts) => {
                parts.iter().fold(Rational::ONE, |product, part| product * part.evaluate(database, env))
            }
            Self::Apply(name, inner) => match (*name, inner.evaluate(database, env)) {
                ("clamp", x) => x.clamp(Rational::ZERO, 2.into()),
                (_, x) if x >= Rational::ZERO => x,
                ("relu", _) => Rational::ZERO,
                ("abs", x) => -x,
                (_, x) => x / Rational::from(4),
            },
            Self::Aggregate(name, bound, condition, body) => {
                let tuples =
                    iter_extensions(database, env, bound).filter(|env| condition.evaluate(database, env));
                let terms = tuples.map(|env| body.evaluate(database, &env)).collect_vec();
                let sum = terms.iter().fold(Rational::ZERO, |sum, term| sum + term);
                match *name {
                    "max" => terms.into_iter().max().unwrap_or_default(),
                    "min" => terms.into_iter().min().unwrap_or_default(),
                    "mean" | "ratio" => sum / Rational::from(terms.len().max(1)),
                    _ => sum,
                }
            }
        }
    }
}

fn format_variables(variables: &[Variable]) -> String {
    variables.iter().map(|variable| format!("v{variable}")).join(", ")
}

impl fmt::Display for BoolExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Atom(name, variables) => write!(f, "{name}({})", format_variables(variables)),
            Self::Equal(a, b) => write!(f, "v{a} == v{b}"),
            Self::Not(inner) => write!(f, "(not {inner})"),
            Self::And(parts) if parts.is_empty() => write!(f, "true"),
            Self::And(parts) => write!(f, "({})", parts.iter().join(" and ")),
            Self::Or(parts) => write!(f, "({})", parts.iter().join(" or ")),
            Self::Exists(bound, body) => write!(f, "exists {} {{ {body} }}", format_variables(bound)),
            Self::Compare(a, operator, b) => write!(f, "({a} {operator} {b})"),
        }
    }
}

impl fmt::Display for NumberExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(f, "({value})"),
            Self::Indicator(formula) => write!(f, "({formula})"),
            Self::Feature(name, variable) => write!(f, "{name}(v{variable})"),
            Self::Sum(parts) => write!(f, "({})", parts.iter().join(" + ")),
            Self::Product(parts) => write!(f, "({})", parts.iter().join(" * ")),
            Self::Apply("clamp", inner) => write!(f, "clamp({inner}, 0, 2)"),
            Self::Apply("leaky_relu", inner) => write!(f, "leaky_relu({inner}, 0.25)"),
            Self::Apply(name, inner) => write!(f, "{name}({inner})"),
            Self::Aggregate(name, bound, condition, body) => {
                write!(f, "{name} {} where {condition} {{ {body} }}", format_variables(bound))
            }
        }
    }
}
