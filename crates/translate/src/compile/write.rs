//! Writes a compiled network as `.dhn` items and as a safetensors file.

use dhncheck_core::data::{Relation, Schema, Weights};
use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::number::Rational;
use dhncheck_grammar::ast::{Comparison, Operator};
use dhncheck_grammar::printer::{
    Connective, NameGenerator, PrintedExpr, format_accept, format_comment, format_const, format_fn,
    format_let, format_linear,
};
use itertools::Itertools;

use super::layers::{AffineMap, Binder, Layer, Network};
use crate::print::collect_declared_names;

/// Whether the matrices are inline constants, or parameters in a weights file.
#[derive(Clone, Copy, PartialEq)]
pub enum WeightStorage {
    Constants,
    Parameters,
}

struct NetworkWriter<'a> {
    network: &'a Network,
    schema: &'a Schema,
    names: NameGenerator<'a>,
}

/// Returns the `.dhn` items that follow the declarations. The classifier applies to the elements of `entity`.
pub fn format_network(
    network: &Network,
    schema: &Schema,
    entity: Option<Relation>,
    storage: WeightStorage,
) -> String {
    let reserved_names = collect_declared_names(schema);
    let writer = NetworkWriter { network, schema, names: NameGenerator(&reserved_names) };
    let root = writer.names.make_variable_name(0);
    let mut lines = writer
        .collect_affine_maps()
        .into_iter()
        .map(|(name, affine_map)| format_affine_map(&name, affine_map, storage))
        .collect_vec();
    if network.layers.iter().any(|layer| !layer.uses_comparison) {
        lines.push(format_truncation(&writer.names.make_fresh_name("truncate"), storage));
    }
    let mut inputs = network
        .labels
        .iter()
        .map(|&label| writer.print_fact(label, &vec![0; schema[label].arity()]))
        .collect_vec();
    if inputs.is_empty() {
        inputs.push(PrintedExpr::number(1));
    }
    lines.push(format_let(&writer.format_state_name(0), &[&root], &PrintedExpr::list(inputs)));
    lines.extend(network.layers.iter().enumerate().map(|(index, layer)| writer.format_layer(index, layer)));
    let score = PrintedExpr::call(
        &writer.names.make_fresh_name("out"),
        [writer.print_state(network.layers.len(), 0)],
    );
    let entity_name = entity.map(|entity| schema[entity].name.as_str());
    lines.push(format_accept(&root, entity_name, &print_positivity_test(score)));
    lines.join("\n") + "\n"
}

fn print_positivity_test(number: PrintedExpr) -> PrintedExpr {
    PrintedExpr::compare(number, Comparison::Greater, PrintedExpr::number(0))
}

/// Formats the `fn` item `name`, which clamps its argument to `[0, 1]`.
fn format_truncation(name: &str, storage: WeightStorage) -> String {
    let input = PrintedExpr::name("v");
    match storage {
        WeightStorage::Constants => format_fn(
            name,
            "v",
            &PrintedExpr::call("clamp", [input, PrintedExpr::number(0), PrintedExpr::number(1)]),
        ),
        WeightStorage::Parameters => {
            let shifted = PrintedExpr::binary(input.clone(), Operator::Subtract, PrintedExpr::number(1));
            let body = PrintedExpr::binary(
                PrintedExpr::call("relu", [input]),
                Operator::Subtract,
                PrintedExpr::call("relu", [shifted]),
            );
            let comment = "This is clamp(v, 0, 1), but it has a gradient at 1, where the true neurons start.";
            [format_comment(comment), format_fn(name, "v", &body)].join("\n")
        }
    }
}

/// Returns the safetensors file for [`WeightStorage::Parameters`]. Fails if a weight is not exact in float32.
pub fn encode_weights(network: &Network, schema: &Schema) -> Result<Vec<u8>> {
    let reserved_names = collect_declared_names(schema);
    let writer = NetworkWriter { network, schema, names: NameGenerator(&reserved_names) };
    let mut tensors = Vec::new();
    for (name, AffineMap { input_width, weight, bias }) in writer.collect_affine_maps() {
        tensors.push((
            format!("{name}.weight"),
            vec![bias.len(), *input_width],
            convert_to_exact_f32(weight)?,
        ));
        tensors.push((format!("{name}.bias"), vec![bias.len()], convert_to_exact_f32(bias)?));
    }
    Ok(Weights::encode(tensors.iter().map(|(name, shape, entries)| (&name[..], &shape[..], &entries[..]))))
}

fn convert_to_exact_f32(entries: &[Rational]) -> Result<Vec<f32>> {
    let convert_entry = |entry: &Rational| {
        let float = entry.to_f32().value();
        Rational::try_from(f64::from(float)).is_ok_and(|stored| stored == *entry).then_some(float).ok_or_else(
            || {
                Error::new(
                    ErrorKind::Weights,
                    format!("the network needs the weight {entry}, which float32 would round"),
                )
                .with_help("without `-o`, the weights are written as exact constants")
            },
        )
    };
    entries.iter().map(convert_entry).collect()
}

fn format_affine_map(
    name: &str,
    AffineMap { input_width, weight, bias }: &AffineMap,
    storage: WeightStorage,
) -> String {
    match storage {
        WeightStorage::Parameters => format_linear(name, *input_width, bias.len()),
        WeightStorage::Constants => {
            let weight_name = format!("{name}.weight");
            let bias_name = format!("{name}.bias");
            let product =
                PrintedExpr::binary(PrintedExpr::name(&weight_name), Operator::Apply, PrintedExpr::name("v"));
            let body = PrintedExpr::binary(product, Operator::Add, PrintedExpr::name(&bias_name));
            [
                format_const(&weight_name, &PrintedExpr::matrix(weight, *input_width)),
                format_const(&bias_name, &PrintedExpr::vector(bias)),
                format_fn(name, "v", &body),
            ]
            .join("\n")
        }
    }
}

impl<'a> NetworkWriter<'a> {
    fn format_factor_name(&self, layer: usize, binder: usize, variable: usize) -> String {
        format!("{}.{layer}.mu.{binder}.{variable}", self.names.make_fresh_name("layers"))
    }

    fn format_combine_name(&self, layer: usize) -> String {
        format!("{}.{layer}.combine", self.names.make_fresh_name("layers"))
    }

    /// Returns every affine map with its name.
    fn collect_affine_maps(&self) -> Vec<(String, &'a AffineMap)> {
        let mut maps = Vec::new();
        for (index, layer) in self.network.layers.iter().enumerate() {
            for (binder, Binder { factors, .. }) in layer.binders.iter().enumerate() {
                let present = factors
                    .iter()
                    .enumerate()
                    .filter_map(|(variable, factor)| Some((variable, factor.as_ref()?)));
                maps.extend(present.map(|(variable, affine_map)| {
                    (self.format_factor_name(index, binder, variable), affine_map)
                }));
            }
            maps.push((self.format_combine_name(index), &layer.combine));
        }
        maps.push((self.names.make_fresh_name("out"), &self.network.output_map));
        maps
    }

    /// The name of the hidden state after `layer_count` layers.
    fn format_state_name(&self, layer_count: usize) -> String {
        format!("{}{layer_count}", self.names.make_fresh_name("h"))
    }

    fn print_state(&self, layer_count: usize, variable: usize) -> PrintedExpr {
        PrintedExpr::call_on_variables(
            &self.format_state_name(layer_count),
            &[self.names.make_variable_name(variable)],
        )
    }

    fn print_fact(&self, relation: Relation, variables: &[usize]) -> PrintedExpr {
        let arguments = self.names.make_variable_names(variables.iter().copied());
        PrintedExpr::call_on_variables(&self.schema[relation].name, &arguments)
    }

    fn format_layer(&self, index: usize, layer: &Layer) -> String {
        let parameters = [self.names.make_variable_name(0)];
        let binders = layer
            .binders
            .iter()
            .enumerate()
            .map(|(binder_index, binder)| self.print_binder(index, binder_index, binder));
        let inputs = PrintedExpr::multiline_list([self.print_state(index, 0)].into_iter().chain(binders));
        let combined = PrintedExpr::call(&self.format_combine_name(index), [inputs]);
        let output_name = self.format_state_name(index + 1);
        if !layer.uses_comparison {
            let truncated = PrintedExpr::call(&self.names.make_fresh_name("truncate"), [combined]);
            return format_let(&output_name, &parameters, &truncated);
        }
        let margin_name = format!("{}{}", self.names.make_fresh_name("margin"), index + 1);
        let margin = PrintedExpr::call_on_variables(&margin_name, &parameters);
        let comparisons =
            (0..layer.combine.bias.len()).map(|output| print_positivity_test(margin.clone().index(output)));
        [
            format_let(&margin_name, &parameters, &combined),
            format_let(&output_name, &parameters, &PrintedExpr::list(comparisons)),
        ]
        .join("\n")
    }

    fn print_binder(
        &self,
        layer: usize,
        binder_index: usize,
        Binder { shape, factors }: &Binder,
    ) -> PrintedExpr {
        let variables = self.names.make_variable_names(1..shape.variable_count());
        let facts = shape
            .atoms
            .iter()
            .filter_map(|atom| Some(self.print_fact(atom.predicate.relation()?, &atom.variables)));
        let condition = PrintedExpr::join(Connective::And, facts.collect());
        let print_factor = |variable| {
            let name = self.format_factor_name(layer, binder_index, variable);
            PrintedExpr::call(&name, [self.print_state(layer, variable)])
        };
        let product =
            PrintedExpr::product(factors.iter().positions(Option::is_some).map(print_factor).collect());
        PrintedExpr::bind_where(self.network.operator.into(), &variables, condition, product)
    }
}
