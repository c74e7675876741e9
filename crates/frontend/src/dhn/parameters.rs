//! The `linear`, `param` and `buffer` items.

use std::sync::Arc;

use dhncheck_core::error::{ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::number::Tensor;
use dhncheck_core::term::Term;
use dhncheck_grammar::ast::{ExprId, Span};

use super::Loader;
use super::lower::Lowering;
use super::markers::WeightPrecision;
use super::model_file::{Parameter, WeightInit};
use super::scope::{Definition, FileId};

impl Loader {
    pub(super) fn load_linear(
        &mut self,
        file: FileId,
        name: Span,
        [inputs, outputs]: [Span; 2],
        has_bias: bool,
    ) -> Result<Definition> {
        let shape = self.parse_shape(file, &[outputs, inputs])?;
        let mut load_tensor = |suffix, tensor_shape: &[usize]| {
            self.load_parameter_tensor(
                file,
                name,
                suffix,
                tensor_shape,
                WeightInit::from_fan_in(shape[1]),
                false,
            )
        };
        let weight = load_tensor(".weight", &shape)?;
        let bias = has_bias.then(|| load_tensor(".bias", &shape[..1])).transpose()?;
        Ok(Definition::Linear { weight, bias: bias.map(|bias| self.graph.constant(bias)) })
    }

    pub(super) fn load_param(
        &mut self,
        file: FileId,
        name: Span,
        shape: &[Span],
        init: Option<(Span, ExprId)>,
        is_buffer: bool,
    ) -> Result<Definition> {
        let shape = self.parse_shape(file, shape)?;
        let weight_init = match (init, &shape[..]) {
            (Some((keyword, value)), _) => {
                WeightInit::Constant(self.evaluate_init_clause(file, keyword, value)?)
            }
            (None, &[_, inputs]) => WeightInit::from_fan_in(inputs),
            (None, _) => WeightInit::Constant(0.0),
        };
        let tensor = self.load_parameter_tensor(file, name, "", &shape, weight_init, is_buffer)?;
        Ok(match shape.len() {
            1 => Definition::Constant(Term::Vector(self.graph.constant(tensor))),
            _ => Definition::Matrix(tensor),
        })
    }

    fn evaluate_init_clause(&mut self, file: FileId, keyword: Span, value: ExprId) -> Result<f64> {
        // The grammar accepts any name here, so that `init` is not a reserved word.
        if self.get_tree(file).text(keyword) != "init" {
            let error = self.get_tree(file).build_error(ErrorKind::Syntax, "unexpected name", keyword);
            return Err(error.with_help("expected `init`, or the next item, such as `let` or `accept`"));
        }
        let mut lowering = Lowering::new(&mut self.graph, &self.scopes, file);
        let number = match lowering.lower_const_definition(value)? {
            Definition::Constant(Term::Vector(vector)) => lowering.evaluate_constant(vector),
            _ => None,
        };
        match number.as_deref() {
            Some([number]) if number.to_f32().value().is_finite() => Ok(number.to_f64().value()),
            _ => {
                let message = "`init` takes one number, within the range of float32";
                Err(self.get_tree(file).build_error(
                    ErrorKind::Shape,
                    message,
                    self.get_tree(file).span(value),
                ))
            }
        }
    }

    pub(super) fn parse_shape(&self, file: FileId, dimensions: &[Span]) -> Result<Vec<usize>> {
        let tree = self.get_tree(file);
        let parse_dimension = |&span: &Span| match tree.parse_usize(span)? {
            0 => Err(tree.build_error(ErrorKind::Shape, "a size must be at least 1", span)),
            size => {
                limits::check_limit(size, limits::MAX_VECTOR_WIDTH, "coordinates in a vector").map(|()| size)
            }
        };
        let shape = dimensions.iter().map(parse_dimension).collect::<Result<Vec<_>>>()?;
        limits::check_limit(
            shape.iter().product(),
            limits::MAX_TENSOR_ENTRIES,
            "entries in the tensors of a file",
        )?;
        Ok(shape)
    }

    /// Registers the parameter `name` + `suffix`, and returns its tensor. It is all zeros if `file` has no weights.
    fn load_parameter_tensor(
        &mut self,
        file: FileId,
        name: Span,
        suffix: &str,
        shape: &[usize],
        init: WeightInit,
        is_buffer: bool,
    ) -> Result<Arc<Tensor>> {
        let tree = &self.scopes[file].tree;
        let file_state = &mut self.file_states[file];
        file_state.parameter_entry_count += shape.iter().product::<usize>();
        limits::check_limit(
            file_state.parameter_entry_count,
            limits::MAX_TENSOR_ENTRIES,
            "entries in the tensors of a file",
        )?;
        let key = [tree.text(name), suffix].concat();
        let (tensor, init) = match &file_state.weights {
            Some(weights) => (weights.load_tensor(&key, shape)?, WeightInit::Stored),
            None => {
                file_state.untrained_parameter.get_or_insert_with(|| tree.to_source_span(name));
                (Tensor::from_weights(&key, shape[shape.len() - 1], vec![0.0; shape.iter().product()]), init)
            }
        };
        let tensor = Arc::new(tensor);
        let is_double = file_state.weights.as_ref().is_some_and(|weights| weights.is_double_precision(&key));
        let precision = if is_double { WeightPrecision::Double } else { WeightPrecision::Single };
        if let Some(markers) = &mut self.markers {
            let recorded_precision = markers.parameters.entry(Arc::clone(&tensor)).or_insert(precision);
            *recorded_precision = precision.max(*recorded_precision);
            markers.extend_source_hash(is_double);
        }
        file_state.model.parameters.push(Parameter {
            tensor: Arc::clone(&tensor),
            shape: shape.to_vec(),
            init,
            precision,
            is_buffer,
        });
        Ok(tensor)
    }
}
