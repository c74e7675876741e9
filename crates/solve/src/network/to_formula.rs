//! Converts sets of node types and decisions to formulas for the logic engines.
//!
//! The formula of a set is the decision tree that built its abstraction, pruned at each subtree that is entirely
//! inside or outside the set. It is exact on every node of every database in scope, but not necessarily on other
//! databases.

use dhncheck_core::number::{Enclosure, Rational};
use dhncheck_core::term::{Formula, Pattern, TermGraph};
use itertools::Itertools;

use super::abstraction::NetworkAbstraction;
use super::bit_set::{BitSet, build_set};
use super::node_type::NodeType;
use super::pattern_group::CandidateEncoding;
use super::state::Decision;

impl<N: Enclosure> NetworkAbstraction<'_, N> {
    /// Returns a formula for the types of the last abstraction in which its output `formula` is true.
    pub fn build_satisfying_types_formula(&self, graph: &mut TermGraph, formula: Formula) -> Formula {
        let types =
            build_set(self.last().type_count, |node_type| self.last().get_truth_value(node_type, formula));
        self.build_type_set_formula(graph, self.layers.len() - 1, types)
    }

    pub fn build_type_formula(&self, graph: &mut TermGraph, layer: usize, node_type: usize) -> Formula {
        let abstraction = &self.layers[layer];
        let Some(clustering) =
            abstraction.clustering.as_ref().filter(|_| node_type >= abstraction.type_count)
        else {
            return self.build_type_set_formula(
                graph,
                layer,
                build_set(abstraction.type_count, |other| other == node_type),
            );
        };
        let is_inside = |cluster: usize| {
            clustering.clusters[node_type].binary_search(&clustering.clusters[cluster][0]).is_ok()
        };
        self.build_type_set_formula(graph, layer, build_set(abstraction.type_count, is_inside))
    }

    fn build_type_set_formula(&self, graph: &mut TermGraph, layer: usize, set: BitSet) -> Formula {
        let abstraction = &self.layers[layer];
        if set.is_full() || set.is_clear() {
            return Formula::TRUE.with_polarity(!set.is_clear());
        }
        if let Some(&cached) = abstraction.formula_cache.borrow().get(&set) {
            return cached;
        }
        let mut marked_types =
            abstraction.unmerged_types().iter().map(|node_type| (node_type, false)).collect_vec();
        for cluster in set.ones() {
            abstraction.member_indices(&cluster).iter().for_each(|&member| marked_types[member].1 = true);
        }
        let trees = marked_types.chunk_by(|a, b| a.0.parent == b.0.parent);
        let trees = trees.map(|siblings| {
            (self.build_tree_formula(graph, layer, siblings.to_vec(), 0), siblings[0].0.parent)
        });
        let mut disjuncts = Vec::new();
        for (tree, parents) in
            trees.into_group_map().into_iter().sorted().filter(|(tree, _)| *tree != Formula::FALSE)
        {
            let mut set = BitSet::with_capacity(self.layers[layer - 1].type_count);
            set.extend(parents);
            let parents = self.build_type_set_formula(graph, layer - 1, set);
            disjuncts.push(graph.and([tree, parents]));
        }
        *abstraction.formula_cache.borrow_mut().entry(set).or_insert(graph.or(disjuncts))
    }

    /// Returns a formula that separates the `types` marked true from the others. All of them have the same parent
    /// and the same first `depth` decisions.
    fn build_tree_formula(
        &self,
        graph: &mut TermGraph,
        layer: usize,
        mut types: Vec<(&NodeType<N>, bool)>,
        depth: usize,
    ) -> Formula {
        if let Ok(is_marked) = types.iter().map(|node_type| node_type.1).all_equal_value() {
            return Formula::TRUE.with_polarity(is_marked);
        }
        let mut branches = Vec::new();
        while let Some(&(first, _)) = types.first() {
            let decision = &first.state.trail[depth];
            let branch =
                types.extract_if(.., |(node_type, _)| node_type.state.trail[depth] == *decision).collect();
            branches.push((decision, self.build_tree_formula(graph, layer, branch, depth + 1)));
        }
        if let Ok(common_formula) = branches.iter().map(|branch| branch.1).all_equal_value() {
            return common_formula;
        }
        let build_disjunct = |(decision, subtree)| {
            let condition =
                self.build_decision_formula(graph, layer - 1, &self.layers[layer].candidates, decision);
            graph.and([condition, subtree])
        };
        let disjuncts = branches
            .into_iter()
            .filter(|branch| branch.1 != Formula::FALSE)
            .map(build_disjunct)
            .collect_vec();
        graph.or(disjuncts)
    }

    /// Returns the formula of `decision`. The types in `candidates` belong to the abstraction with index
    /// `input_layer`.
    pub fn build_decision_formula(
        &self,
        graph: &mut TermGraph,
        input_layer: usize,
        candidates: &[CandidateEncoding],
        decision: &Decision,
    ) -> Formula {
        let count = |graph: &mut TermGraph, group: usize, set: &BitSet| {
            let patterns = self.build_patterns(graph, input_layer, group, candidates[group], set);
            graph.count(&patterns)
        };
        match *decision {
            Decision::Atom(formula) => formula,
            Decision::Input(input_split) => input_split.build_formula(graph),
            Decision::Presence { group, ref set, present } => {
                let patterns = self.build_patterns(graph, input_layer, group, candidates[group], set);
                graph.exists_any(patterns).with_polarity(present)
            }
            Decision::Count { group, ref set, count: expected_count } => {
                let matches = count(graph, group, set);
                let range = [
                    graph.at_least(matches, expected_count.into()),
                    !graph.at_least(matches, (expected_count + 1).into()),
                ];
                graph.and(range)
            }
            Decision::Fraction { group, ref step } => {
                step.constraint.as_ref().map_or(Formula::TRUE, |constraint| {
                    let [subset_count, total_count] =
                        constraint.sets.each_ref().map(|set| count(graph, group, set));
                    let fraction = graph.constant_scalar(
                        Rational::try_from(constraint.fraction).expect("`fraction` is finite"),
                    );
                    let threshold = graph.multiply(fraction, total_count);
                    graph.greater_than(subset_count, threshold).with_polarity(constraint.is_above)
                })
            }
        }
    }

    /// Returns disjoint patterns whose matches are the tuples in `set`. Its types belong to the abstraction with
    /// index `input_layer`.
    pub fn build_patterns(
        &self,
        graph: &mut TermGraph,
        input_layer: usize,
        group: usize,
        candidates: CandidateEncoding,
        set: &BitSet,
    ) -> Vec<Pattern> {
        let singleton =
            |&node_type: &usize| build_set(self.layers[input_layer].type_count, |other| other == node_type);
        let tuples = set.ones().map(|candidate| candidates.decode(candidate, 0));
        // A block is a shape and a set of types per variable. Blocks that differ in only one set are merged.
        let mut blocks = Vec::<(usize, Vec<BitSet>)>::new();
        for (shape, types) in tuples {
            match (blocks.last_mut(), types[1..].split_last()) {
                (Some((block_shape, sets)), Some((&last, others)))
                    if *block_shape == shape
                        && sets.iter().zip(others).all(|(set, &node_type)| set.contains(node_type)) =>
                {
                    sets[others.len()].insert(last);
                }
                _ => blocks.push((shape, types[1..].iter().map(singleton).collect())),
            }
        }
        for variable in (0..candidates.variable_count.saturating_sub(1)).rev() {
            let keyed_blocks = blocks.into_iter().map(|(shape, mut sets)| {
                let type_set = std::mem::take(&mut sets[variable]);
                ((shape, sets), type_set)
            });
            let merged = keyed_blocks
                .into_grouping_map()
                .reduce(|union, _, type_set| &union | &type_set)
                .into_iter()
                .sorted();
            blocks = Vec::from_iter(merged.map(|((shape, mut sets), union)| {
                sets[variable] = union;
                (shape, sets)
            }));
        }
        let build_pattern = |(shape, sets): (usize, Vec<BitSet>)| {
            let guards = sets.into_iter().map(|set| self.build_type_set_formula(graph, input_layer, set));
            Pattern {
                guards: [Formula::TRUE].into_iter().chain(guards).collect(),
                ..self.plan.groups[group].shapes[shape].clone()
            }
        };
        blocks.into_iter().map(build_pattern).collect()
    }
}
