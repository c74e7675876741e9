//! Branching heuristics: selects the split for a state in which a term is undecided.

use dhncheck_core::data::Feature;
use dhncheck_core::number::{Enclosure, Interval, Number};
use dhncheck_core::term::{AggregateOp, Formula, FormulaNode, Term, Vector, VectorNode};
use itertools::Itertools;

use super::abstract_value::AbstractValue;
use super::bit_set::{BitSet, build_set};
use super::bound_propagation::AbstractEvaluator;
use super::fractions::FractionTree;
use super::input_split::{InputSplit, MIN_RELATIVE_WIDTH};
use super::level::EvaluationStep;
use super::messages::MessageBounds;
use super::state::{Decision, MatchConstraints};

/// Added to every sensitivity, since a coordinate with no CROWN coefficient can still widen an activation's input
/// range.
const MIN_SENSITIVITY: f64 = 1e-3;

impl<N: Enclosure> AbstractEvaluator<'_, N> {
    /// Returns an exhaustive case split that tightens the abstract value of `term`, or `None` if there is none.
    pub fn select_split(&mut self, term: Term) -> Option<Vec<Decision>> {
        let formula = match term {
            Term::Vector(vector) if self.evaluate_vector(vector).iter().all(N::is_tight) => return None,
            Term::Vector(vector) => return self.select_vector_split(vector),
            Term::Formula(formula) if self.evaluate_formula(formula).is_none() => formula,
            Term::Formula(_) => return None,
        };
        match (self.level.steps[&term], self.graph.get_formula_node(formula)) {
            (EvaluationStep::Atom, _) => Some(vec![Decision::Atom(!formula), Decision::Atom(formula)]),
            (EvaluationStep::Binder(binder), _) => self.split_on_match_count(binder),
            (EvaluationStep::Computed, FormulaNode::And(conjuncts)) => self
                .sort_by_cost(conjuncts)
                .into_iter()
                .find_map(|conjunct| self.select_split(conjunct.into())),
            (EvaluationStep::Computed, FormulaNode::Positive(number)) => self.select_vector_split(*number),
            _ => None,
        }
    }

    /// Returns the split priority of a type with these `outputs`, and a split for it. The priority is the total
    /// width, or infinity if a formula is undecided.
    pub fn select_type_split(&mut self, outputs: &[AbstractValue<N>]) -> (f64, Option<Vec<Decision>>) {
        let width = |value: &AbstractValue<N>| match value {
            AbstractValue::Bool(Some(_)) => 0.0,
            AbstractValue::Bool(None) => f64::INFINITY,
            AbstractValue::Box(numbers) => {
                numbers.iter().map(|x| x.to_interval().width()).sum::<f64>().min(1e300)
            }
        };
        let widths = outputs
            .iter()
            .map(width)
            .zip(&self.level.outputs)
            .sorted_by(|a, b| b.0.total_cmp(&a.0))
            .collect_vec();
        let total_width: f64 = widths.iter().map(|(width, _)| width).sum();
        if self.plan.is_continuous || self.level.binders.is_empty() {
            // Called for its side effect on `sensitivities`, which rank the inputs.
            let widest = widths.first().and_then(|(_, term)| term.as_vector());
            if let Some(vector) = widest {
                self.compute_lower_bound(&[(vector, 1.0)]);
            }
        }
        (total_width, widths.into_iter().find_map(|(_, &term)| self.select_split(term)))
    }

    /// Returns a split that tightens the match count of `binder`.
    fn split_on_match_count(&self, binder: usize) -> Option<Vec<Decision>> {
        self.aggregate_inputs[binder].groups.iter().find_map(|(group, messages)| {
            let max_count = messages.match_counts.iter().copied().max().unwrap_or(0);
            (1..=max_count).find_map(|min_count| {
                let set = build_set(messages.match_counts.len(), |candidate| {
                    messages.match_counts[candidate] >= min_count
                });
                self.state.split_on_set(*group, &set, None)
            })
        })
    }

    /// Splits the input coordinate of `vector` with the largest product of sensitivity and width.
    fn select_vector_split(&mut self, vector: Vector) -> Option<Vec<Decision>> {
        let level = self.level;
        let graph = self.graph;
        let is_indicator = |vector| matches!(graph.get_vector_node(vector), VectorNode::Indicator(_));
        let is_computed = |term| match (term, level.steps[&term]) {
            (Term::Vector(vector), EvaluationStep::Computed) => !is_indicator(vector),
            _ => false,
        };
        let inputs = self.graph.collect_post_order([vector.into()], |term| {
            if is_computed(term) { self.graph.get_operands(term) } else { Default::default() }
        });
        let mut coordinates = Vec::new();
        for input in
            inputs.into_iter().filter(|&term| !is_computed(term)).filter_map(Term::as_vector).collect_vec()
        {
            let (index, _, &step) = level.steps.get_full(&Term::from(input))?;
            let numbers = self.evaluate_vector(input);
            if matches!(step, EvaluationStep::Inherited(_)) || numbers.iter().all(N::is_tight) {
                continue;
            }
            if let EvaluationStep::Binder(binder) = step {
                let (min_count, max_count) = self.bound_match_count(&self.aggregate_inputs[binder]);
                let depends_on_count = match level.binders[binder].operator {
                    AggregateOp::Sum => false,
                    AggregateOp::Mean => min_count < max_count,
                    AggregateOp::Max => min_count == 0,
                };
                if let Some(split) = depends_on_count.then(|| self.split_on_match_count(binder)).flatten() {
                    return Some(split);
                }
            }
            for (coordinate, range) in numbers.iter().enumerate().filter(|(_, range)| !range.is_tight()) {
                let sensitivity = self.sensitivities[index].get(coordinate).unwrap_or(&0.0) + MIN_SENSITIVITY;
                coordinates.push((
                    sensitivity * range.to_interval().width(),
                    (input, step),
                    coordinate,
                    range.clone(),
                ));
            }
        }
        coordinates.sort_by(|a, b| b.0.total_cmp(&a.0));
        coordinates.into_iter().find_map(|(_, (input, step), coordinate, range)| {
            match (step, graph.get_vector_node(input)) {
                (EvaluationStep::Binder(binder), _) => self.split_on_coordinate(binder, coordinate, &range),
                (EvaluationStep::Feature(feature), _) => {
                    self.split_on_feature(feature, coordinate, range.to_interval())
                }
                (_, VectorNode::Indicator(formula)) => self.select_split((*formula).into()),
                _ => None,
            }
        })
    }

    fn split_on_feature(
        &self,
        feature: Feature,
        coordinate: usize,
        range: Interval,
    ) -> Option<Vec<Decision>> {
        let is_wide =
            range.width() > MIN_RELATIVE_WIDTH * self.graph.schema()[feature].get_declared_range().width();
        let bisect = || {
            InputSplit::bisect_at(feature, coordinate, Interval::point(range.to_approximate_f64()))
                .map(Decision::Input)
                .into()
        };
        self.split_on_entity().or_else(|| is_wide.then(bisect))
    }

    /// Returns one decision per possible entity, or `None` if the entity is assigned or the schema has none.
    fn split_on_entity(&self) -> Option<Vec<Decision>> {
        let unassigned =
            self.plan.entity_labels.iter().filter(|&&entity| self.state.get_atom_value(entity).is_none());
        let to_decision = |&entity: &Formula| Decision::Atom(entity);
        self.state
            .find_entity(self.graph)
            .is_none()
            .then(|| unassigned.map(to_decision).collect())
            .filter(|_| !self.plan.entity_labels.is_empty())
    }

    /// Partitions the candidates of `binder` by whether `coordinate` of their message exceeds the midpoint of its
    /// range.
    fn split_on_coordinate(&self, binder: usize, coordinate: usize, range: &N) -> Option<Vec<Decision>> {
        let midpoint = |range: &N| range.lower_endpoint().add_number(&range.upper_endpoint()).div_integer(2);
        let possibly_above = |messages: &MessageBounds<N>, threshold: &N| {
            build_set(messages.match_counts.len(), |candidate| {
                messages.get_message(candidate)[coordinate].has_greater_upper_endpoint(threshold)
            })
        };
        let groups = &self.aggregate_inputs[binder].groups;
        if self.level.binders[binder].operator == AggregateOp::Max {
            let threshold = midpoint(range);
            // With interval messages, requiring one whose upper bound exceeds `threshold` may not raise the lower
            // bound.
            let certainly_above = |messages: &MessageBounds<N>| {
                build_set(messages.match_counts.len(), |candidate| {
                    messages.get_message(candidate)[coordinate]
                        .lower_endpoint()
                        .has_greater_upper_endpoint(&threshold)
                })
            };
            return groups.iter().find_map(|(group, messages)| {
                let split = |set: BitSet| self.state.split_on_set(*group, &(&set & &messages.matching), None);
                split(possibly_above(messages, &threshold)).or_else(|| split(certainly_above(messages)))
            });
        }
        if !self.is_counted(&self.aggregate_inputs[binder]) {
            let (group, messages) = self.get_single_group(&self.aggregate_inputs[binder])?;
            let MatchConstraints { allowed, fraction_tree: tree, .. } = &self.state.groups[*group];
            let message = |candidate| {
                allowed.contains(candidate).then(|| messages.get_intervals(candidate)[coordinate])
            };
            let (_, steps) = tree
                .clone()
                .unwrap_or_else(|| FractionTree::new_leaf(allowed.clone()).into())
                .select_split(&message)?;
            return Some(
                steps
                    .into_iter()
                    .map(|step| Decision::Fraction { group: *group, step: step.into() })
                    .collect(),
            );
        }
        let buckets = groups.iter().flat_map(|(group, messages)| {
            self.state.groups[*group].buckets.iter().enumerate().filter_map(
                move |(index, (bucket, count))| {
                    let range = messages.compute_hull(bucket)?[coordinate].clone();
                    Some((range.to_interval().width() * *count as f64, *group, index, messages, range))
                },
            )
        });
        let mut widest_first = buckets.sorted_by(|a, b| b.0.total_cmp(&a.0));
        widest_first.find_map(|(_, group, bucket, messages, range)| {
            self.state.split_on_set(group, &possibly_above(messages, &midpoint(&range)), Some(bucket))
        })
    }
}
