//! The comparisons on one skeleton as a differentiable circuit.

use std::sync::Arc;

use dhncheck_bounds::program::{Case, Compiler, Messages, Program, Source};
use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::data::{ElementId, Tuple};
use dhncheck_core::term::{ConstructFlags, FormulaNode, Term, TermGraph, Vector};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::inputs::Inputs;
use super::skeleton::Skeleton;
use crate::propagation::preprocess::Preprocessed;

/// A circuit has at most this many coordinates.
const MAX_COORDINATE_COUNT: usize = 1_000_000;

/// A program at one value, or at one match.
pub struct Node {
    pub program: Arc<Program>,
    /// For each input of the program, the index of its unknown.
    pub unknowns: Vec<usize>,
    /// For each group, the nodes of its matches. They come before this node.
    pub matches: Vec<Vec<usize>>,
}

/// A scalar that is required to be positive or non-negative.
pub struct Margin {
    pub node: usize,
    pub coordinate: usize,
    pub sign: f64,
    pub is_strict: bool,
    /// Whether the margin depends on trained weights. Otherwise it is a side constraint.
    pub is_trained: bool,
}

pub struct Circuit {
    pub inputs: Inputs,
    pub margins: Vec<Margin>,
    pub score: Option<Margin>,
    pub nodes: Vec<Node>,
    pub coordinate_count: usize,
}

impl Circuit {
    pub fn new(
        problem: &mut Preprocessed,
        compiler: &mut Compiler,
        skeleton: &Skeleton,
        budget: &Budget,
    ) -> Result<Self, AbortReason> {
        let circuit = Self {
            inputs: Inputs::default(),
            margins: Vec::new(),
            score: None,
            nodes: Vec::new(),
            coordinate_count: 0,
        };
        let mut builder = Builder {
            graph: &mut problem.graph,
            compiler,
            skeleton,
            budget,
            circuit,
            indices: FxHashMap::default(),
        };
        for (cube, value) in skeleton.cubes.iter().zip(0..) {
            for &condition in &cube.conditions {
                if let FormulaNode::Positive(number) = *builder.graph.get_formula_node(condition) {
                    let margin = builder.build_margin(number, value, !condition.is_negated())?;
                    builder.circuit.margins.push(margin);
                }
            }
        }
        builder.circuit.score =
            problem.score.map(|score| builder.build_margin(score, 0, true)).transpose()?;
        builder.circuit.inputs.register_one_hot_groups(builder.graph.schema(), skeleton);
        Ok(builder.circuit)
    }
}

struct Builder<'a> {
    graph: &'a mut TermGraph,
    compiler: &'a mut Compiler,
    skeleton: &'a Skeleton,
    budget: &'a Budget,
    circuit: Circuit,
    /// The index of each node, by the address of its program and its values.
    indices: FxHashMap<(*const Program, Tuple), usize>,
}

impl Builder<'_> {
    fn build_margin(
        &mut self,
        number: Vector,
        value: ElementId,
        is_positive: bool,
    ) -> Result<Margin, AbortReason> {
        let program =
            self.compiler.compile(self.graph, &Messages::AtVariable(0, Vec::new()), &[Term::Vector(number)]);
        Ok(Margin {
            coordinate: program.vectors[&number],
            node: self.build_node(&program, &[value])?,
            sign: if is_positive { 1.0 } else { -1.0 },
            is_strict: is_positive,
            is_trained: self.graph.uses_any(number, ConstructFlags::TRAINED),
        })
    }

    fn build_value_node(&mut self, messages: &[Vector], value: ElementId) -> Result<usize, AbortReason> {
        let program = self.compiler.compile(self.graph, &Messages::AtVariable(0, messages.to_vec()), &[]);
        self.build_node(&program, &[value])
    }

    /// `tuple` is one value, or the match of a program of products.
    fn build_node(&mut self, program: &Arc<Program>, tuple: &[ElementId]) -> Result<usize, AbortReason> {
        let key = (Arc::as_ptr(program), tuple.iter().copied().collect());
        if let Some(&index) = self.indices.get(&key) {
            return Ok(index);
        }
        self.budget.tick()?;
        self.circuit.coordinate_count += program.coordinate_count;
        check_size(
            "coordinates in the attack's circuit",
            self.circuit.coordinate_count,
            MAX_COORDINATE_COUNT,
        )?;
        let mut matches = Vec::new();
        for group in &program.groups {
            matches.push(match &group.source {
                Source::Member(variable, factors) => vec![self.build_value_node(factors, tuple[*variable])?],
                Source::Matches(cases) => cases
                    .iter()
                    .map(|case| self.build_match_nodes(case, tuple[0]))
                    .flatten_ok()
                    .try_collect()?,
            });
        }
        let register =
            |&input| self.circuit.inputs.register_input(self.graph.schema(), self.skeleton, tuple[0], input);
        let unknowns = program.inputs.keys().map(register).collect();
        self.circuit.nodes.push(Node { program: Arc::clone(program), unknowns, matches });
        self.indices.insert(key, self.circuit.nodes.len() - 1);
        Ok(self.circuit.nodes.len() - 1)
    }

    /// Builds a node for each match of `case` at `root`. A guard that the cubes do not decide counts as false.
    fn build_match_nodes(&mut self, case: &Case, root: ElementId) -> Result<Vec<usize>, AbortReason> {
        let mut tuples = self.skeleton.list_matches(self.graph.schema(), &case.pattern, root);
        tuples.retain(|tuple| self.skeleton.satisfies_guards(self.graph, &case.pattern, tuple));
        let build_match_node = |tuple: &Tuple| match &case.messages {
            Messages::AtVariable(variable, messages) => self.build_value_node(messages, tuple[*variable]),
            products => {
                let program = self.compiler.compile(self.graph, products, &[]);
                self.build_node(&program, tuple)
            }
        };
        tuples.iter().map(build_match_node).collect()
    }
}
