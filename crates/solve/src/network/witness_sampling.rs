//! Samples a candidate witness from a branch: creates fresh nodes for each required tuple, recursively through the
//! abstractions.
//!
//! Negative constraints and formulas other than labels are ignored, so the result must be validated by replay.

use dhncheck_core::data::{ElementId, Fact, Facts};
use dhncheck_core::number::{Enclosure, FeatureValue, Interval};
use dhncheck_core::term::{FormulaNode, TermGraph};
use fastrand::Rng;
use itertools::Itertools;

use super::abstraction::NetworkAbstraction;
use super::pattern_group::CandidateEncoding;
use super::state::SearchState;

const MAX_NODES: usize = 5_000;

pub struct WitnessSampler<'a, N> {
    pub graph: &'a TermGraph,
    pub abstractions: &'a NetworkAbstraction<'a, N>,
    pub rng: &'a mut Rng,
    pub facts: Facts,
}

impl<N: Enclosure> WitnessSampler<'_, N> {
    /// Samples a database for `state`, a state of the level after the last abstraction. Returns `None` if it would
    /// exceed `MAX_NODES`.
    pub fn sample_database(mut self, candidates: &[CandidateEncoding], state: &SearchState) -> Option<Facts> {
        let root = self.facts.add_value();
        self.expand_node(root, self.abstractions.layers.len() - 1, candidates, state)?;
        Some(self.facts)
    }

    /// Adds the labels, features and tuples of `state` at `node`. The types in `candidates` belong to the
    /// abstraction with index `input_layer`.
    fn expand_node(
        &mut self,
        node: ElementId,
        input_layer: usize,
        candidates: &[CandidateEncoding],
        state: &SearchState,
    ) -> Option<()> {
        for atom in state.atoms.iter().filter(|atom| !atom.is_negated()) {
            if let &FormulaNode::Label(relation) = self.graph.get_formula_node(*atom) {
                self.facts.list.push(Fact::label(self.graph.schema(), relation, node));
            }
        }
        for feature in self.graph.schema().features() {
            let declaration = &self.graph.schema()[feature];
            let sample_coordinate = |range: Interval| {
                let sample =
                    [range.low, range.high, range.low + self.rng.f64() * range.width()][self.rng.usize(..3)];
                declaration.clamp_to_range(FeatureValue::from_rounded_float(
                    sample,
                    declaration.compute_min_decimal_places() + 7,
                ))
            };
            let coordinates = state
                .compute_feature_box(self.graph, feature)
                .into_iter()
                .map(sample_coordinate)
                .collect_vec();
            self.facts.feature_table.set(feature, node, &coordinates);
        }
        let abstraction = &self.abstractions.layers[input_layer];
        for (group, matches) in state.groups.iter().enumerate() {
            for bucket in matches
                .buckets
                .iter()
                .flat_map(|(bucket, count)| std::iter::repeat_n(bucket, *count as usize))
            {
                let candidate = self.rng.choice(bucket.ones().collect_vec())?;
                if candidate >= candidates[group].tuple_count {
                    continue;
                }
                let (shape, types) = candidates[group].decode(candidate, 0);
                let nodes =
                    [node].into_iter().chain(types[1..].iter().map(|_| self.facts.add_value())).collect_vec();
                (self.facts.size <= MAX_NODES).then_some(())?;
                let atoms = &self.abstractions.plan.groups[group].shapes[shape].atoms;
                self.facts.list.extend(atoms.iter().filter_map(|atom| atom.instantiate_fact(&nodes)));
                for (&node_type, &node) in types.iter().zip(&nodes).skip(1) {
                    let member = *self.rng.choice(abstraction.member_indices(&node_type))?;
                    self.expand_node(
                        node,
                        input_layer - 1,
                        &abstraction.candidates,
                        &abstraction.unmerged_types()[member].state,
                    )?;
                }
            }
        }
        Some(())
    }
}
