//! Builds node classes from cubes, and bounds them bottom up.

mod matches;

use std::sync::Arc;

use dhncheck_bounds::program::{Case, Compiler, Input, Messages, Source, TrainableTensors};
use dhncheck_bounds::rules::aggregate::MatchCount;
use dhncheck_bounds::tree::{Class, Neighbours, NodeBounds, ParameterCache, Simplex, TrainableComparison};
use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::number::Interval;
use dhncheck_core::term::{AggregateOp, Formula, FormulaNode, TermGraph, Vector, VectorNode};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::logic::{Cube, CubeSolver, OneHotGroup};
use super::trace::Tracer;
use crate::cardinality::Cardinalities;

/// A class enforces at most this many conditions that are not literals. Dropping the others is an over-approximation.
const MAX_CLAUSE_COUNT: usize = 64;
/// The limit on the total number of coordinates in all classes.
const MAX_COORDINATE_COUNT: usize = 4_000_000;

/// The method by which the ranges of a class are tightened, in increasing order of cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    Intervals,
    /// One backward pass for each range, with default slopes.
    Crown,
    /// This many steps of gradient ascent for each range.
    Optimised(usize),
}

/// For each variable of a pattern, formulas that are true of its value.
type MatchFormulas = Vec<Vec<Formula>>;

/// The key by which classes are deduplicated.
#[derive(PartialEq, Eq, Hash)]
enum ClassKey {
    Node {
        literals: Vec<Formula>,
        conditions: Vec<Formula>,
        one_hot_groups: Vec<OneHotGroup>,
        messages: Vec<Vector>,
        depth: u32,
    },
    Match {
        formulas: MatchFormulas,
        messages: Messages,
        depth: u32,
    },
}

pub struct Classes<'a> {
    pub graph: TermGraph,
    pub solver: CubeSolver,
    pub(super) tracer: Tracer,
    /// The classes in topological order: each follows the classes of its neighbours.
    pub classes: Vec<Class>,
    efforts: Vec<Effort>,
    /// For each class, the warm starts of its ranges.
    parameters: Vec<ParameterCache>,
    indices: FxHashMap<ClassKey, usize>,
    coordinate_count: usize,
    compiler: Compiler,
    cardinalities: Cardinalities,
    budget: &'a Budget,
}

impl<'a> Classes<'a> {
    pub fn new(
        mut graph: TermGraph,
        assumptions: &[Formula],
        cardinalities: Cardinalities,
        budget: &'a Budget,
    ) -> Self {
        Self {
            solver: CubeSolver::new(&mut graph, assumptions, budget),
            tracer: Tracer::default(),
            graph,
            classes: Vec::new(),
            efforts: Vec::new(),
            parameters: Vec::new(),
            indices: FxHashMap::default(),
            coordinate_count: 0,
            compiler: Compiler::default(),
            cardinalities,
            budget,
        }
    }

    /// Makes the classes templates for training: they are not propagated, and no condition that reads one of `tensors` is
    /// enforced.
    pub fn with_trainable_tensors(mut self, tensors: TrainableTensors) -> Self {
        self.compiler.trainable_tensors = tensors;
        self
    }

    /// Returns the index of the class of the nodes in `cube`, which has interval bounds. Conditions with a binder depth
    /// above `depth` are dropped.
    pub fn build_class(
        &mut self,
        cube: &Cube,
        messages: &[Vector],
        depth: u32,
    ) -> Result<usize, AbortReason> {
        let key = ClassKey::Node {
            literals: cube.literals.clone(),
            conditions: cube.conditions.clone(),
            one_hot_groups: cube.one_hot_groups.clone(),
            messages: messages.to_vec(),
            depth,
        };
        if let Some(&index) = self.indices.get(&key) {
            return Ok(index);
        }
        let mut bounds = self.create_bounds(cube, &Messages::AtVariable(0, messages.to_vec()), depth);
        let mut neighbours = Vec::new();
        for (index, group) in Arc::clone(&bounds.program).groups.iter().enumerate() {
            let Source::Matches(cases) = &group.source else {
                unreachable!("each group of a node's program has `Source::Matches`")
            };
            let (count, classes) =
                self.build_neighbours(cube, group.operator, cases, depth.saturating_sub(1))?;
            bounds.match_counts[index] = count;
            neighbours.push(classes);
        }
        self.tracer.record_class(&mut self.solver, self.classes.len(), cube, messages, &bounds);
        self.add_class(key, bounds, neighbours)
    }

    /// Tightens the class and all classes below it, unless that has been done with this `effort`.
    pub fn tighten_class(&mut self, class: usize, effort: Effort) -> Result<(), AbortReason> {
        if self.efforts[class] >= effort || self.classes[class].bounds.is_empty {
            return Ok(());
        }
        let children = self.classes[class].neighbours.iter().flat_map(Neighbours::iter_classes).collect_vec();
        children.into_iter().try_for_each(|child| self.tighten_class(child, effort))?;
        let mut tree = self.tracer.unfold_class(&self.classes, class);
        tree.propagate(0);
        let iteration_count = if let Effort::Optimised(count) = effort { count } else { 0 };
        let includes_messages = !tree.nodes[0].program.messages.is_empty();
        tree.tighten_site(0, includes_messages, &mut self.parameters[class], iteration_count, self.budget)?;
        (self.classes[class].bounds, self.efforts[class]) = (Arc::clone(&tree.nodes[0]), effort);
        Ok(())
    }

    fn add_class(
        &mut self,
        key: ClassKey,
        bounds: NodeBounds,
        neighbours: Vec<Neighbours>,
    ) -> Result<usize, AbortReason> {
        self.budget.check()?;
        self.coordinate_count += bounds.program.coordinate_count;
        check_size("coordinates in node classes", self.coordinate_count, MAX_COORDINATE_COUNT)?;
        let index = self.classes.len();
        self.classes.push(Class { bounds: Arc::new(bounds), neighbours });
        self.efforts.push(Effort::Intervals);
        self.parameters.push(ParameterCache::default());
        if self.compiler.trainable_tensors.is_empty() {
            Class::propagate(&mut self.classes, index);
        }
        self.indices.insert(key, index);
        Ok(index)
    }

    /// Returns the input ranges, truth value ranges and constraints that `cube` implies.
    fn create_bounds(&mut self, cube: &Cube, messages: &Messages, depth: u32) -> NodeBounds {
        let graph = &mut self.graph;
        // A `forall` constrains the neighbours' classes instead.
        let is_enforced = |&condition: &Formula| {
            let is_forall =
                condition.is_negated() && matches!(graph.get_formula_node(condition), FormulaNode::Exists(_));
            !is_forall && graph.get_properties(condition).binder_depth <= depth
        };
        let conditions = cube.conditions.iter().copied().filter(is_enforced);
        let (mut clauses, literals): (Vec<_>, Vec<_>) = conditions
            .partition(|&condition| matches!(graph.get_formula_node(condition), FormulaNode::And(_)));
        clauses.truncate(MAX_CLAUSE_COUNT);
        let conditions = [literals, clauses].concat();
        let program = self.compiler.compile(
            graph,
            messages,
            &conditions.iter().map(|&condition| condition.into()).collect_vec(),
        );

        let mut bounds = NodeBounds::new(Arc::clone(&program));
        for (&input, &coordinate) in &program.inputs {
            bounds.intersect(coordinate, cube.enclose_input(graph.schema(), input));
        }
        let trainable_tensors = &mut self.compiler.trainable_tensors;
        for condition in conditions {
            if trainable_tensors.is_read_by(graph, condition.into()) {
                if let FormulaNode::Positive(number) = graph.get_formula_node(condition) {
                    let comparison = TrainableComparison {
                        coordinate: program.vectors[number],
                        is_positive: !condition.is_negated(),
                    };
                    bounds.trainable_comparisons.push(comparison);
                }
                continue;
            }
            let truth = Interval::point((!condition.is_negated()).into());
            let constraints = bounds.restrict(program.truth_values[&condition.without_negation()], truth);
            bounds.constraints.extend(constraints.into_iter().map(Arc::new));
        }
        for (&formula, &coordinate) in &program.truth_values {
            if let Some(truth) = cube.evaluate_formula(graph, formula)
                && !trainable_tensors.is_read_by(graph, formula.into())
            {
                bounds.intersect(coordinate, Interval::point(truth.into()));
            }
        }
        for group in &cube.one_hot_groups {
            let coordinates = group
                .labels
                .iter()
                .filter_map(|&label| program.inputs.get(&Input::Label(label)).copied())
                .collect_vec();
            let is_exhaustive = group.is_exhaustive && coordinates.len() == group.labels.len();
            bounds.simplices.push(Simplex { coordinates, is_exhaustive });
        }
        bounds
    }

    /// Returns classes that cover every match of `case` that satisfies `formulas`.
    fn build_match_classes(
        &mut self,
        case: &Case,
        formulas: &MatchFormulas,
        depth: u32,
    ) -> Result<Vec<usize>, AbortReason> {
        for formulas in &formulas[1..] {
            if self.solver.partition_into_cubes(&mut self.graph, formulas, &[])?.is_empty() {
                return Ok(Vec::new());
            }
        }
        if let Messages::AtVariable(variable, vectors) = &case.messages {
            return self.build_node_classes(&formulas[*variable], vectors, depth);
        }
        let key = ClassKey::Match { formulas: formulas.clone(), messages: case.messages.clone(), depth };
        if let Some(&index) = self.indices.get(&key) {
            return Ok(vec![index]);
        }
        let mut bounds = NodeBounds::new(self.compiler.compile(&mut self.graph, &case.messages, &[]));
        bounds.match_counts.fill(MatchCount::ONE);
        let mut neighbours = Vec::new();
        for group in &Arc::clone(&bounds.program).groups {
            let Source::Member(variable, factors) = &group.source else {
                unreachable!("each group of a match's program has `Source::Member`")
            };
            let any = self.build_node_classes(&formulas[*variable], factors, depth)?;
            neighbours.push(Neighbours { operator: AggregateOp::Sum, any, required: Vec::new() });
        }
        Ok(vec![self.add_class(key, bounds, neighbours)?])
    }

    /// Returns classes that cover every node at which `formulas` are true.
    fn build_node_classes(
        &mut self,
        formulas: &[Formula],
        messages: &[Vector],
        depth: u32,
    ) -> Result<Vec<usize>, AbortReason> {
        // Partitioning by the counted formulas lets a bound on a count or ratio constrain each class separately.
        let as_counted = |&message| {
            if let VectorNode::Indicator(formula) = *self.graph.get_vector_node(message) {
                Some(formula)
            } else {
                None
            }
        };
        let counted_formulas = messages.iter().filter_map(as_counted).collect_vec();
        let cubes = self.solver.partition_into_cubes(&mut self.graph, formulas, &counted_formulas)?;
        cubes.iter().map(|cube| self.build_class(cube, messages, depth)).collect()
    }
}
