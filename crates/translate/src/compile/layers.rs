//! Arranges neurons in layers. A neuron is copied through each layer up to its last use.

use std::collections::BTreeMap;

use dhncheck_core::data::Relation;
use dhncheck_core::error::Result;
use dhncheck_core::limits;
use dhncheck_core::number::Rational;
use dhncheck_core::term::{AggregateOp, Pattern};
use itertools::Itertools;

use super::circuit::{Channel, Circuit, Signal};

/// An affine map, as `linear` stores it.
pub struct AffineMap {
    pub input_width: usize,
    /// The matrix in row-major order.
    pub weight: Vec<Rational>,
    pub bias: Vec<Rational>,
}

pub struct Binder {
    pub shape: Pattern,
    /// The affine map at each variable; `None` at the root if all its signals are the constant true.
    pub factors: Vec<Option<AffineMap>>,
}

pub struct Layer {
    pub binders: Vec<Binder>,
    /// Maps the concatenation of the previous layer and the outputs of `binders`.
    pub combine: AffineMap,
    /// Whether the activation is `> 0` instead of the truncated ReLU.
    pub uses_comparison: bool,
}

pub struct Network {
    pub operator: AggregateOp,
    /// The inputs. With none, the input is the constant 1.
    pub labels: Vec<Relation>,
    pub layers: Vec<Layer>,
    /// Outputs 1 where the formula is true, and -1 elsewhere.
    pub output_map: AffineMap,
}

impl AffineMap {
    fn zero(input_width: usize, output_width: usize) -> Self {
        Self {
            input_width,
            weight: vec![Rational::ZERO; input_width * output_width],
            bias: vec![Rational::ZERO; output_width],
        }
    }

    /// Adds `weight * signal` to row `output`. The first inputs are the sorted `input_neurons`.
    fn add_signal(&mut self, output: usize, input_neurons: &[usize], signal: Signal, weight: &Rational) {
        if signal.is_positive == signal.neuron.is_none() {
            self.bias[output] += weight;
        }
        if let Some(neuron) = signal.neuron {
            let input = input_neurons.binary_search(&neuron).expect("a neuron is live until its last use");
            self.weight[output * self.input_width + input] +=
                if signal.is_positive { weight.clone() } else { -weight };
        }
    }
}

impl Network {
    pub(super) fn new(circuit: &Circuit) -> Result<Self> {
        let neurons = &circuit.neurons;
        let output_layer = circuit.output.neuron.map_or(0, |output| neurons[output].layer);
        let mut last_live_layer = neurons.iter().map(|neuron| neuron.layer).collect_vec();
        for consumer in neurons {
            consumer
                .iter_inputs()
                .for_each(|input| last_live_layer[input] = last_live_layer[input].max(consumer.layer - 1));
        }
        let get_live_neurons = |layer| {
            (0..neurons.len())
                .filter(|&n| (neurons[n].layer..=last_live_layer[n]).contains(&layer))
                .collect_vec()
        };
        let mut layers = Vec::new();
        let mut weight_count = 0;
        for layer in 1..=output_layer {
            layers.push(Layer::new(
                circuit,
                layer,
                &get_live_neurons(layer - 1),
                &get_live_neurons(layer),
                &mut weight_count,
            )?);
        }
        let mut output_map = AffineMap::zero(get_live_neurons(output_layer).len().max(1), 1);
        output_map.bias[0] = Rational::NEG_ONE;
        output_map.add_signal(0, &get_live_neurons(output_layer), circuit.output, &2.into());
        let labels = neurons.iter().filter_map(|neuron| neuron.label).collect();
        Ok(Self { operator: circuit.operator, labels, layers, output_map })
    }

    /// Whether some layer uses a comparison, which blocks the gradient of the weights before it.
    pub fn uses_comparison(&self) -> bool {
        self.layers.iter().any(|layer| layer.uses_comparison)
    }
}

impl Layer {
    /// Builds layer `layer_index`, which computes `output_neurons` from `input_neurons`. Adds the size of its matrices
    /// to `weight_count`.
    fn new(
        circuit: &Circuit,
        layer_index: usize,
        input_neurons: &[usize],
        output_neurons: &[usize],
        weight_count: &mut usize,
    ) -> Result<Self> {
        let iter_new_neurons = || {
            output_neurons.iter().map(|&n| &circuit.neurons[n]).filter(|neuron| neuron.layer == layer_index)
        };
        let mut by_shape = BTreeMap::<Pattern, Vec<&Channel>>::new();
        for channel in iter_new_neurons()
            .flat_map(|neuron| &neuron.channels)
            .map(|(channel, _)| channel)
            .sorted()
            .dedup()
        {
            by_shape
                .entry(Pattern::new(channel.signals.len(), channel.atoms.clone()))
                .or_default()
                .push(channel);
        }
        let channels = by_shape.values().flatten().copied().collect_vec();
        let width = input_neurons.len().max(1);
        *weight_count += (width + channels.len()) * output_neurons.len();
        *weight_count += width * channels.iter().map(|channel| channel.signals.len()).sum::<usize>();
        limits::check_limit(*weight_count, limits::MAX_COMPILED_WEIGHTS, "weights in the network")?;

        let columns: BTreeMap<_, _> = channels.iter().copied().zip(width..).collect();
        let mut combine = AffineMap::zero(width + channels.len(), output_neurons.len());
        for (output, &index) in output_neurons.iter().enumerate() {
            let neuron = &circuit.neurons[index];
            if neuron.layer < layer_index {
                combine.add_signal(
                    output,
                    input_neurons,
                    Signal { neuron: Some(index), is_positive: true },
                    &Rational::ONE,
                );
                continue;
            }
            combine.bias[output] = neuron.bias.clone();
            neuron
                .signals
                .iter()
                .for_each(|(signal, weight)| combine.add_signal(output, input_neurons, *signal, weight));
            for (channel, weight) in &neuron.channels {
                combine.weight[output * combine.input_width + columns[channel]] += weight;
            }
        }
        let binders = by_shape
            .into_iter()
            .map(|(shape, channels)| Binder::new(shape, &channels, input_neurons))
            .collect();
        Ok(Self {
            binders,
            combine,
            uses_comparison: iter_new_neurons().any(|neuron| neuron.needs_comparison),
        })
    }
}

impl Binder {
    fn new(shape: Pattern, channels: &[&Channel], input_neurons: &[usize]) -> Self {
        let build_factor = |variable: usize| {
            let signals = channels.iter().map(|channel| channel.signals[variable]).collect_vec();
            let mut affine_map = AffineMap::zero(input_neurons.len().max(1), channels.len());
            for (output, &signal) in signals.iter().enumerate() {
                affine_map.add_signal(output, input_neurons, signal, &Rational::ONE);
            }
            (variable > 0
                || signals.iter().any(|&signal| signal != Signal { neuron: None, is_positive: true }))
            .then_some(affine_map)
        };
        Self { factors: (0..shape.variable_count()).map(build_factor).collect(), shape }
    }
}
