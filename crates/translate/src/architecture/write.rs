//! Writes the `.dhn` source of an architecture. Parameters are named as in the `state_dict` of a PyTorch model that
//! holds its MLPs in nested lists, each a `Sequential` of linear maps and activations.

use dhncheck_core::data::{Fact, FeatureDeclaration, Schema};
use dhncheck_core::error::Result;
use dhncheck_core::limits;
use dhncheck_core::number::FeatureValue;
use dhncheck_frontend::dhn::outline::Outline;
use dhncheck_grammar::ast::{Binder, Comparison, Operator};
use dhncheck_grammar::printer::{
    Connective, NameGenerator, PathLiteral, PrintedExpr, format_accept, format_comment, format_fn,
    format_import, format_let, format_linear, format_param,
};
use itertools::Itertools;

use super::hyperparameters::{Architecture, Preset};
use super::patterns::{self, Pattern};

/// The maximum number of parameters in a generated architecture.
const MAX_PARAMETERS: usize = 50_000_000;

pub fn write_source(
    architecture: &Architecture,
    outline: &Outline,
    import: PathLiteral,
    selected: &[Pattern],
) -> Result<String> {
    let names = NameGenerator(&outline.names);
    names.require_built_in("leaky_relu")?;
    if architecture.layer_norm {
        names.require_built_in("layer_norm")?;
    }
    let schema = &outline.schema;
    let root = names.make_variable_name(0);
    let mut writer =
        ArchitectureWriter { architecture, schema, names, root, lines: Vec::new(), parameter_count: 0 };
    writer.write_header(import);
    let selected = writer.write_patterns("p", "Patterns", selected)?;
    let (counted, aggregated) = match architecture.preset {
        Preset::GinCounts => {
            (selected, writer.write_patterns("edge", "Edges", &patterns::enumerate_edges(schema))?)
        }
        _ => (Vec::new(), selected),
    };
    let mut input_width = writer.write_inputs(&counted);
    for layer in 0..architecture.depth {
        writer.write_layer(layer, input_width, &aggregated)?;
        input_width = architecture.width;
    }
    writer.write_score()?;
    Ok(writer.lines.join("\n") + "\n")
}

/// A pattern that has a `let` in the file.
struct NamedPattern {
    /// The variable names, starting with the root.
    variables: Vec<String>,
    /// The call expression, such as `p0(x, y)`.
    call: PrintedExpr,
}

impl NamedPattern {
    fn bound_variables(&self) -> &[String] {
        &self.variables[1..]
    }
}

struct ArchitectureWriter<'a> {
    architecture: &'a Architecture,
    schema: &'a Schema,
    names: NameGenerator<'a>,
    /// The name of the root.
    root: String,
    lines: Vec<String>,
    parameter_count: usize,
}

impl ArchitectureWriter<'_> {
    fn start_section(&mut self, comment: &str) {
        self.lines.push(format!("\n{}", format_comment(comment)));
    }

    /// The name of the hidden state after `layer_count` layers.
    fn format_state_name(&self, layer_count: usize) -> String {
        format!("{}{layer_count}", self.names.make_fresh_name("h"))
    }

    fn print_state(&self, layer_count: usize, variable: &str) -> PrintedExpr {
        PrintedExpr::call_on_variables(&self.format_state_name(layer_count), &[variable])
    }

    /// Prints `name` applied to the root.
    fn print_root_call(&self, name: &str) -> PrintedExpr {
        PrintedExpr::call_on_variables(name, &[&self.root])
    }

    /// Defines `name` as a function of the root.
    fn write_let(&mut self, name: &str, body: &PrintedExpr) {
        self.lines.push(format_let(name, &[&self.root], body));
    }

    fn write_header(&mut self, import: PathLiteral) {
        let Architecture { preset, depth, width, aggregate, .. } = self.architecture;
        let kind = match preset {
            Preset::Dhn => "DHN",
            Preset::Gin => "GIN",
            Preset::Sage => "GraphSAGE",
            Preset::GinCounts => "GIN with pattern counts",
        };
        self.lines
            .push(format_comment(&format!("{kind}: depth {depth}, width {width}, aggregate {aggregate}.")));
        self.lines.push(format_import(import));
    }

    fn write_patterns(
        &mut self,
        prefix: &str,
        title: &str,
        patterns: &[Pattern],
    ) -> Result<Vec<NamedPattern>> {
        if !patterns.is_empty() {
            self.start_section(&format!("{title}, rooted at {}.", self.root));
        }
        let mut named = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            limits::check_limit(pattern.size, limits::MAX_PATTERN_VARIABLES, "variables in a pattern")?;
            let variables = self.names.make_variable_names(0..pattern.size);
            let print_fact = |Fact { relation, values }: &Fact| {
                let arguments = values.iter().map(|&variable| &variables[variable as usize]).collect_vec();
                PrintedExpr::call_on_variables(&self.schema[*relation].name, &arguments)
            };
            let mut conditions = pattern.list.iter().map(print_fact).collect_vec();
            if self.architecture.injective {
                let pairs = variables.iter().map(|variable| PrintedExpr::name(variable)).array_combinations();
                conditions.extend(pairs.map(|[a, b]| PrintedExpr::compare(a, Comparison::Unequal, b)));
            }
            let name = format!("{}{index}", self.names.make_fresh_name(prefix));
            self.lines.push(format_let(&name, &variables, &PrintedExpr::join(Connective::And, conditions)));
            let call = PrintedExpr::call_on_variables(&name, &variables);
            named.push(NamedPattern { variables, call });
        }
        Ok(named)
    }

    /// Defines the input vector of the first layer, and returns its width.
    fn write_inputs(&mut self, counted: &[NamedPattern]) -> usize {
        let declarations = self.schema.relations().map(|relation| &self.schema[relation]);
        let labels = declarations.filter(|declaration| declaration.arity() == 1);
        let mut parts = labels.map(|label| self.print_root_call(&label.name)).collect_vec();
        let features = self.schema.features().map(|feature| &self.schema[feature]);
        let extra_coordinates: usize = features.clone().map(|feature| feature.width() - 1).sum();
        parts.extend(features.map(|feature| self.print_scaled_feature(feature)));
        if parts.is_empty() {
            self.start_section("Inputs. The schema has no labels, so a constant stands for them.");
            parts.push(PrintedExpr::number(1));
        } else {
            self.start_section("Inputs.");
        }
        parts.extend(counted.iter().map(|pattern| {
            PrintedExpr::bind(Binder::Count, pattern.bound_variables(), pattern.call.clone())
        }));
        let input_width = parts.len() + extra_coordinates;
        let vector =
            if counted.is_empty() { PrintedExpr::list(parts) } else { PrintedExpr::multiline_list(parts) };
        self.write_let(&self.format_state_name(0), &vector);
        input_width
    }

    /// Returns the input expression for `feature`. Training is slow on inputs whose magnitude is far from 1, so those
    /// are divided by their bound.
    fn print_scaled_feature(&self, feature: &FeatureDeclaration) -> PrintedExpr {
        let call = self.print_root_call(feature.name());
        match feature.get_declared_range().magnitude() {
            0.0 | 0.5..=2.0 => call,
            magnitude => {
                let divisor =
                    FeatureValue::from_rounded_float(magnitude, 2 - magnitude.log10().floor() as i32);
                PrintedExpr::binary(call, Operator::Divide, PrintedExpr::number(divisor))
            }
        }
    }

    /// Declares, on one line, the MLP `name` with `hidden_layers` hidden layers and no final activation.
    fn write_mlp(
        &mut self,
        name: &str,
        input_width: usize,
        hidden_layers: usize,
        output_width: usize,
    ) -> Result<()> {
        let sizes =
            [vec![input_width], vec![self.architecture.width; hidden_layers], vec![output_width]].concat();
        let mut items = Vec::new();
        let mut body = PrintedExpr::name("v");
        for (step, (in_width, out_width)) in sizes.into_iter().tuple_windows().enumerate() {
            limits::check_limit(in_width, limits::MAX_VECTOR_WIDTH, "coordinates in a vector")?;
            self.parameter_count += (in_width + 1) * out_width;
            limits::check_limit(self.parameter_count, MAX_PARAMETERS, "parameters")?;
            let linear_name =
                if hidden_layers == 0 { name.to_owned() } else { format!("{name}.{}", 2 * step) };
            items.push(format_linear(&linear_name, in_width, out_width));
            body = PrintedExpr::call(&linear_name, [print_optional_activation(step > 0, body)]);
        }
        if hidden_layers > 0 {
            items.push(format_fn(name, "v", &body));
        }
        self.lines.push(items.join("  "));
        Ok(())
    }

    fn print_aggregate(&self, pattern: &NamedPattern, body: PrintedExpr) -> PrintedExpr {
        PrintedExpr::bind_where(
            self.architecture.aggregate.into(),
            pattern.bound_variables(),
            pattern.call.clone(),
            body,
        )
    }

    /// Declares one MLP per variable of each pattern. Returns, for each pattern, the aggregate of their product.
    fn write_product_aggregates(
        &mut self,
        layer: usize,
        input_width: usize,
        patterns: &[NamedPattern],
    ) -> Result<Vec<PrintedExpr>> {
        let prefix = self.names.make_fresh_name("mu");
        let hidden_layers = self.architecture.factor_hidden;
        if !patterns.is_empty() {
            let comment = format!("{prefix}.{layer}.P.K is the factor of variable K in pattern P.");
            self.lines.push(format_comment(&comment));
        }
        let mut parts = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            let mut factors = Vec::new();
            for (variable_index, variable) in pattern.variables.iter().enumerate() {
                let name = format!("{prefix}.{layer}.{index}.{variable_index}");
                self.write_mlp(&name, input_width, hidden_layers, self.architecture.width)?;
                factors.push(print_optional_activation(
                    hidden_layers == 0,
                    PrintedExpr::call(&name, [self.print_state(layer, variable)]),
                ));
            }
            parts.push(self.print_aggregate(pattern, PrintedExpr::product(factors)));
        }
        Ok(parts)
    }

    /// Returns the aggregate of the hidden state of each bound variable of each pattern.
    fn print_neighbour_aggregates(&self, layer: usize, patterns: &[NamedPattern]) -> Vec<PrintedExpr> {
        let mut aggregates = Vec::new();
        for pattern in patterns {
            for variable in pattern.bound_variables() {
                aggregates.push(self.print_aggregate(pattern, self.print_state(layer, variable)));
            }
        }
        aggregates
    }

    /// Declares the parameters of the layer's aggregates. Returns the vectors that the layer combines, and their total
    /// width.
    fn write_layer_inputs(
        &mut self,
        layer: usize,
        input_width: usize,
        patterns: &[NamedPattern],
    ) -> Result<(Vec<PrintedExpr>, usize)> {
        let root_state = self.print_state(layer, &self.root);
        let parts = match self.architecture.preset {
            _ if patterns.is_empty() => vec![root_state],
            Preset::Dhn => {
                let parts =
                    [vec![root_state], self.write_product_aggregates(layer, input_width, patterns)?].concat();
                return Ok((parts, input_width + patterns.len() * self.architecture.width));
            }
            Preset::Sage => [vec![root_state], self.print_neighbour_aggregates(layer, patterns)].concat(),
            Preset::Gin | Preset::GinCounts => {
                let mut parts = Vec::new();
                for (index, aggregate) in
                    self.print_neighbour_aggregates(layer, patterns).into_iter().enumerate()
                {
                    let eps = format!("{}.{layer}.{index}", self.names.make_fresh_name("eps"));
                    self.lines.push(format_param(&eps, &[1], None));
                    let scale =
                        PrintedExpr::binary(PrintedExpr::number(1), Operator::Add, PrintedExpr::name(&eps));
                    let scaled_root = PrintedExpr::binary(scale, Operator::Multiply, root_state.clone());
                    parts.push(PrintedExpr::binary(scaled_root, Operator::Add, aggregate));
                }
                parts
            }
        };
        let total_width = parts.len() * input_width;
        Ok((parts, total_width))
    }

    fn write_layer(&mut self, layer: usize, input_width: usize, patterns: &[NamedPattern]) -> Result<()> {
        let &Architecture { preset, depth, width, layer_norm, combine_hidden, .. } = self.architecture;
        self.start_section(&format!("Layer {layer}."));
        let (parts, total_width) = self.write_layer_inputs(layer, input_width, patterns)?;
        let combine = format!("{}.{layer}", self.names.make_fresh_name("combine"));
        self.write_mlp(&combine, total_width, combine_hidden, width)?;
        let mut result = PrintedExpr::call(&combine, [PrintedExpr::multiline_list(parts)]);
        if layer_norm && layer + 1 < depth {
            result = self.write_layer_norm(layer, &result);
        }
        // A DHN has its activations inside its MLPs, unless the combining MLP has no hidden layer.
        let result = print_optional_activation(preset != Preset::Dhn || combine_hidden == 0, result);
        self.write_let(&self.format_state_name(layer + 1), &result);
        Ok(())
    }

    /// Defines `input` and the parameters of the normalisation of `layer`. Returns the normalised vector.
    fn write_layer_norm(&mut self, layer: usize, input: &PrintedExpr) -> PrintedExpr {
        let input_name = format!("{}{layer}", self.names.make_fresh_name("g"));
        self.write_let(&input_name, input);
        let prefix = format!("{}.{layer}", self.names.make_fresh_name("norm"));
        let weight_name = format!("{prefix}.weight");
        let bias_name = format!("{prefix}.bias");
        let shape = [self.architecture.width];
        let items = [
            format_param(&weight_name, &shape, Some(&PrintedExpr::number(1))),
            format_param(&bias_name, &shape, None),
        ];
        self.lines.push(items.join("  "));
        let normalised =
            PrintedExpr::call("layer_norm", [self.print_root_call(&input_name), PrintedExpr::number("1e-5")]);
        let scaled = PrintedExpr::binary(normalised, Operator::Multiply, PrintedExpr::name(&weight_name));
        PrintedExpr::binary(scaled, Operator::Add, PrintedExpr::name(&bias_name))
    }

    fn write_score(&mut self) -> Result<()> {
        let mlp_name = self.names.make_fresh_name("out");
        let score_name = self.names.make_fresh_name("score");
        self.start_section("The verdict.");
        self.write_mlp(&mlp_name, self.architecture.width, self.architecture.output_hidden, 1)?;
        let final_state = self.print_state(self.architecture.depth, &self.root);
        self.write_let(&score_name, &PrintedExpr::call(&mlp_name, [final_state]));
        let condition = PrintedExpr::compare(
            self.print_root_call(&score_name),
            Comparison::Greater,
            PrintedExpr::number(0),
        );
        self.lines.push(format_accept(&self.root, None, &condition));
        Ok(())
    }
}

fn print_optional_activation(is_activated: bool, vector: PrintedExpr) -> PrintedExpr {
    if is_activated { PrintedExpr::call("leaky_relu", [vector, PrintedExpr::number("0.1")]) } else { vector }
}
