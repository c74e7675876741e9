//! Random dense networks over a random schema, with an `f64` evaluator that shares no code with dhncheck.

use fastrand::Rng;
use itertools::Itertools;

const EDGE_PATTERNS: [&str; 11] = [
    "E(x, y)",
    "E(x, y)",
    "E(y, x)",
    "F(x, y)",
    "F(y, x)",
    "E(x, y) and x != y",
    "E(x, y) and not F(y, x)",
    "E(x, y) and P(y)",
    "E(x, y) or F(x, y)",
    "E(x, y) and not P(x)",
    "E(x, y) and guard(y)",
];
const OTHER_PATTERNS: [&str; 10] = [
    "E(x, y) and active(y)",
    "E(x, y) and E(y, z)",
    "E(x, y) and E(x, z)",
    "E(x, y) and E(x, z) and y != z",
    "P(y)",
    "E(x, y) and E(y, z) and E(z, x)",
    "E(x, y) and F(y, z) and x != z",
    "E(x, y) and E(z, y)",
    "E(x, y) and E(x, z) and P(y)",
    "E(x, y) and E(y, z) and E(z, x) and P(z)",
];
/// The first four are piecewise linear. `{}` is the placeholder for the operand.
const ACTIVATIONS: [&str; 10] = [
    "relu({})",
    "leaky_relu({}, 0.1)",
    "clamp({}, -0.5, 1)",
    "({})",
    "layer_norm({}, 0.01)",
    "layer_norm({}, 1e-5)",
    "sigmoid({})",
    "tanh({})",
    "gelu({})",
    "rsqrt(abs({}) + 0.25)",
];

/// One vector for each node.
type Rows = Vec<Vec<f64>>;

pub fn choose<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// A database over the binary relations `E` and `F`, the labels `P`, `Q` and `A`, and the feature `f`.
#[derive(Clone, Debug)]
pub struct DenseDatabase {
    pub size: usize,
    /// The adjacency matrices of `E` and `F`.
    pub edges: [[[bool; 6]; 6]; 2],
    /// `P`, `Q` and `A` of each node.
    pub labels: [[bool; 3]; 6],
    pub features: [[f64; 2]; 6],
}

impl DenseDatabase {
    /// The matches of `pattern`, a disjunction of conjunctions, as values of `x`, `y` and `z`.
    pub fn list_matches(&self, pattern: &str, root: usize, is_active: &[bool]) -> Vec<[usize; 3]> {
        let is_true = |literal: &str, tuple: [usize; 3]| {
            let atom = literal.trim_start_matches("not ");
            let (name, arguments) = atom.split_once('(').unwrap_or(("!=", atom));
            let mut values = arguments
                .bytes()
                .filter(u8::is_ascii_lowercase)
                .map(|letter| tuple[usize::from(letter - b'x')]);
            let first = values.next().unwrap();
            let truth = match name {
                "!=" => first != values.next().unwrap(),
                "E" | "F" => self.edges[usize::from(name == "F")][first][values.next().unwrap()],
                "P" | "Q" => self.labels[first][usize::from(name == "Q")],
                "guard" => self.features[first][0] > 0.25,
                _ => is_active[first],
            };
            truth == (atom == literal)
        };
        let disjuncts =
            pattern.split(" or ").map(|disjunct| disjunct.split(" and ").collect_vec()).collect_vec();
        let tuples = (0..self.size).cartesian_product(0..if pattern.contains('z') { self.size } else { 1 });
        let is_match = |&tuple: &[usize; 3]| {
            disjuncts.iter().any(|literals| literals.iter().all(|literal| is_true(literal, tuple)))
        };
        tuples.map(|(y, z)| [root, y, z]).filter(is_match).collect()
    }
}

pub fn format_binder(binder: &str, pattern: &str, body: &str) -> String {
    format!("{binder} {} where {pattern} {{ {body} }}", if pattern.contains('z') { "y, z" } else { "y" })
}

#[derive(Clone)]
enum Expression {
    /// The output of the previous layer, or the input vector.
    Hidden,
    Concat(Vec<Expression>),
    Dense {
        index: usize,
        activation: &'static str,
        operand: Box<Expression>,
    },
    /// Each factor has the index of the variable at which it is evaluated: 0 for `x`, 1 for `y` and 2 for `z`.
    Aggregate {
        fold: &'static str,
        pattern: &'static str,
        width: usize,
        factors: Vec<(usize, Expression)>,
    },
}

#[derive(Clone)]
pub struct DenseNetwork {
    /// For each dense layer, one row for each output. The last entry of a row is its bias.
    weights: Vec<Vec<Vec<f32>>>,
    /// The last layer outputs the score.
    layers: Vec<Expression>,
    pub patterns: [&'static str; 2],
    has_features: bool,
}

impl DenseNetwork {
    pub fn generate(rng: &mut Rng, has_features: bool, allows_sums: bool) -> Self {
        let activation_counts = [0; 2].map(|_| choose(rng, &[4, ACTIVATIONS.len()]));
        let activations = activation_counts.map(|count| choose(rng, &ACTIVATIONS[..count]));
        let folds = [0; 2]
            .map(|_| ["max", "min", "mean", "sum", "sum"][rng.usize(..if allows_sums { 5 } else { 3 })]);
        let patterns = [0; 2].map(|_| {
            if rng.u8(..3) == 0 { choose(rng, &OTHER_PATTERNS) } else { choose(rng, &EDGE_PATTERNS) }
        });
        let mut network = Self { weights: Vec::new(), layers: Vec::new(), patterns, has_features };
        let mut width = if has_features { 4 } else { 2 };
        for _ in 0..choose(rng, &[1, 1, 1, 2, 2, 2, 3]) {
            let (mut parts, mut total_width) = (vec![Expression::Hidden], width);
            for _ in 0..choose(rng, &[1, 1, 2]) {
                let (fold, pattern, message_width) =
                    (choose(rng, &folds), choose(rng, &patterns), choose(rng, &[width, 2, 3]));
                let last = 1 + usize::from(pattern.contains('z'));
                let variables = (0..=last)
                    .filter(|&variable| variable == last || rng.f64() < [0.15, 0.7][variable])
                    .collect_vec();
                let build_factor = |variable| match message_width == width && rng.bool() {
                    true => (variable, Expression::Hidden),
                    false => (
                        variable,
                        network.add_dense(Expression::Hidden, [width, message_width], &activations, rng),
                    ),
                };
                let factors = variables.into_iter().map(build_factor).collect();
                parts.push(Expression::Aggregate { fold, pattern, width: message_width, factors });
                total_width += message_width;
            }
            width = choose(rng, &[2, 2, 3, 4, 6, 8]);
            let layer = network.add_dense(Expression::Concat(parts), [total_width, width], &activations, rng);
            network.layers.push(layer);
        }
        let score = network.add_dense(Expression::Hidden, [width, 1], &["({})"], rng);
        network.layers.push(score);
        network
    }

    fn add_dense(
        &mut self,
        operand: Expression,
        widths: [usize; 2],
        activations: &[&'static str],
        rng: &mut Rng,
    ) -> Expression {
        let has_short_weights = rng.u8(..4) == 0;
        let mut draw_weight = || {
            Some(2.0 * (rng.f32() - rng.f32()))
                .map(|weight| if has_short_weights { (2.0 * weight).round() / 2.0 } else { weight })
        };
        self.weights
            .push((0..widths[1]).map(|_| (0..=widths[0]).filter_map(|_| draw_weight()).collect()).collect());
        Expression::Dense {
            index: self.weights.len() - 1,
            activation: choose(rng, activations),
            operand: operand.into(),
        }
    }

    /// A copy with noise on some layers, as after fine-tuning.
    pub fn perturb(&self, rng: &mut Rng) -> Self {
        let mut copy = self.clone();
        for layer in &mut copy.weights {
            let noise = if rng.u8(..3) == 0 { 0.05 } else { 0.0 };
            layer.iter_mut().flatten().for_each(|weight| *weight += noise * (rng.f32() - 0.5));
        }
        copy
    }

    /// The `.dhn` definitions of the network, the last of which is `score(x)`.
    pub fn format_definitions(&self) -> String {
        let format_numbers =
            |numbers: &[f32]| format!("[{}]", numbers.iter().map(|&number| f64::from(number)).join(", "));
        let mut lines = Vec::new();
        for (index, rows) in self.weights.iter().enumerate() {
            let (biases, matrix): (Vec<_>, Vec<_>) = rows
                .iter()
                .map(|row| row.split_last().unwrap())
                .map(|(&bias, row)| (bias, format_numbers(row)))
                .unzip();
            lines.push(format!(
                "const W{index} = [{}]\nfn dense{index}(v) = W{index} @ v + {}",
                matrix.join(", "),
                format_numbers(&biases)
            ));
        }
        lines.push(format!("let h0(x) = [P(x), Q(x){}]", if self.has_features { ", f(x)" } else { "" }));
        for (index, layer) in self.layers.iter().enumerate() {
            lines.push(format!("let active{index}(x) = h{index}(x)[0] > 0.137"));
            lines.push(format!("let h{}(x) = {}", index + 1, layer.format(index, "x")));
        }
        format!("{}\nlet score(x) = h{}(x)\n", lines.join("\n"), self.layers.len())
    }

    /// The score of node 0. `round` is applied after each arithmetic operation.
    pub fn compute_score(&self, database: &DenseDatabase, round: fn(f64) -> f64) -> f64 {
        let get_inputs = |value: usize| {
            let features = database.features[value].into_iter().filter(|_| self.has_features);
            database.labels[value][..2].iter().map(|&label| label.into()).chain(features).collect()
        };
        let inputs = (0..database.size).map(get_inputs).collect();
        self.layers.iter().fold(inputs, |hidden, layer| self.evaluate(layer, &hidden, database, round))[0][0]
    }

    fn evaluate(
        &self,
        expression: &Expression,
        hidden: &Rows,
        database: &DenseDatabase,
        round: fn(f64) -> f64,
    ) -> Rows {
        let evaluate = |expression| self.evaluate(expression, hidden, database, round);
        match expression {
            Expression::Hidden => hidden.clone(),
            Expression::Concat(parts) => {
                let parts = parts.iter().map(evaluate).collect_vec();
                (0..database.size)
                    .map(|value| parts.iter().flat_map(|part| part[value].clone()).collect())
                    .collect()
            }
            Expression::Dense { index, activation, operand } => {
                let multiply = |inputs: &[f64], row: &[f32]| {
                    inputs
                        .iter()
                        .chain([&1.0])
                        .zip(row)
                        .fold(0.0, |sum, (input, &weight)| round(sum + round(input * f64::from(weight))))
                };
                let apply = |inputs: &Vec<f64>| {
                    activate(
                        activation,
                        self.weights[*index].iter().map(|row| multiply(inputs, row)).collect(),
                    )
                };
                evaluate(operand)
                    .iter()
                    .map(|inputs| apply(inputs).into_iter().map(round).collect())
                    .collect()
            }
            Expression::Aggregate { fold, pattern, width, factors } => {
                let factors =
                    factors.iter().map(|(variable, factor)| (*variable, evaluate(factor))).collect_vec();
                let is_active = hidden.iter().map(|row| row[0] > 0.137).collect_vec();
                let fold_coordinate = |matches: &[[usize; 3]], index: usize| {
                    let multiply = |tuple: &[usize; 3]| {
                        factors.iter().fold(1.0, |product, (variable, rows)| {
                            round(product * rows[tuple[*variable]][index])
                        })
                    };
                    let total = matches.iter().map(multiply).reduce(|a, b| match *fold {
                        "max" => a.max(b),
                        "min" => a.min(b),
                        _ => round(a + b),
                    });
                    total.map_or(0.0, |total| {
                        if *fold == "mean" { round(total / matches.len() as f64) } else { total }
                    })
                };
                let all_matches =
                    (0..database.size).map(|root| database.list_matches(pattern, root, &is_active));
                all_matches
                    .map(|matches| (0..*width).map(|index| fold_coordinate(&matches, index)).collect())
                    .collect()
            }
        }
    }
}

impl Expression {
    /// The `.dhn` text of the expression at `variable`. Its input is the output of layer `layer_index`.
    fn format(&self, layer_index: usize, variable: &str) -> String {
        match self {
            Self::Hidden => format!("h{layer_index}({variable})"),
            Self::Concat(parts) => {
                format!("[{}]", parts.iter().map(|part| part.format(layer_index, variable)).join(", "))
            }
            Self::Dense { index, activation, operand } => {
                activation.replace("{}", &format!("dense{index}({})", operand.format(layer_index, variable)))
            }
            Self::Aggregate { fold, pattern, factors, .. } => {
                let body = factors
                    .iter()
                    .map(|(variable, factor)| factor.format(layer_index, ["x", "y", "z"][*variable]))
                    .join(" * ");
                format_binder(fold, &pattern.replace("active", &format!("active{layer_index}")), &body)
            }
        }
    }
}

fn activate(activation: &str, inputs: Vec<f64>) -> Vec<f64> {
    let mean = inputs.iter().sum::<f64>() / inputs.len() as f64;
    let variance = inputs.iter().map(|input| (input - mean).powi(2)).sum::<f64>() / inputs.len() as f64;
    let apply = |x: f64| match activation {
        "relu({})" => x.max(0.0),
        "leaky_relu({}, 0.1)" => x.max(0.1 * x),
        "clamp({}, -0.5, 1)" => x.clamp(-0.5, 1.0),
        "layer_norm({}, 0.01)" => (x - mean) / (variance + 0.01).sqrt(),
        "layer_norm({}, 1e-5)" => (x - mean) / (variance + 1e-5).sqrt(),
        "sigmoid({})" => 1.0 / (1.0 + (-x).exp()),
        "tanh({})" => x.tanh(),
        "gelu({})" => x * (1.0 + compute_erf(x / 2f64.sqrt())) / 2.0,
        "rsqrt(abs({}) + 0.25)" => (x.abs() + 0.25).sqrt().recip(),
        _ => x,
    };
    inputs.iter().copied().map(apply).collect()
}

/// The error function, by the series whose terms all have the same sign, which avoids cancellation.
fn compute_erf(x: f64) -> f64 {
    let x = x.clamp(-6.0, 6.0);
    let terms = (1..)
        .scan(x, |term, index| Some(std::mem::replace(term, *term * 2.0 * x * x / f64::from(2 * index + 1))));
    terms.take_while(|term| term.abs() > 1e-20).sum::<f64>()
        * (-x * x).exp()
        * std::f64::consts::FRAC_2_SQRT_PI
}
