//! Lowers terms to the nodes and stages of a plan.
//!
//! An even stage has one row, for values that are the same at all elements: constants and readouts. An odd stage has
//! rows for the elements. A node is copied to a later stage by a `SegmentReduce` with one record per row.

use std::sync::Arc;

use dhncheck_core::budget::AbortReason;
use dhncheck_core::number::{Rational, Tensor};
use dhncheck_core::term::{Activation, AggregateOp, Pattern, Term, TermGraph, Vector, VectorNode};
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::factorise::AggregateStrategy;
use super::merge::{RowMapping, build_feature_match_table, merge_equivalent_rows};
use super::{BatchEvaluator, MatchTable, Node, NodeId, Operation, Plan, ReductionCase, SegmentReduce, Stage};

struct Lowering<'b, 'a> {
    batch: &'b mut BatchEvaluator<'a>,
    plan: Plan,
    tensors: IndexSet<Arc<Tensor>, FxBuildHasher>,
    /// For each vector, its earliest stage and, if it is an aggregate, its evaluation strategy.
    schedule: FxHashMap<Vector, (usize, AggregateStrategy)>,
    /// The first node that computes each vector.
    first_nodes: FxHashMap<Vector, NodeId>,
    nodes_by_stage: FxHashMap<(Vector, usize), NodeId>,
    /// The patterns of each `SegmentReduce` node. `finish_plan` enumerates their matches.
    patterns: FxHashMap<NodeId, Vec<Pattern>>,
}

/// A matrix, and the bias and activation that follow it.
struct DenseLayer {
    input: Vector,
    matrix: Arc<Tensor>,
    bias: Option<Arc<Tensor>>,
    activation: Option<Arc<Activation>>,
}

fn as_dense_layer(graph: &TermGraph, vector: Vector) -> Option<DenseLayer> {
    match graph.get_vector_node(vector) {
        VectorNode::Linear(matrix, input) => {
            Some(DenseLayer { input: *input, matrix: Arc::clone(matrix), bias: None, activation: None })
        }
        &VectorNode::Add(a, b) => [(a, b), (b, a)].into_iter().find_map(|(product, bias)| {
            let (VectorNode::Linear(..), VectorNode::Constant(bias)) =
                (graph.get_vector_node(product), graph.get_vector_node(bias))
            else {
                return None;
            };
            Some(DenseLayer { bias: Some(Arc::clone(bias)), ..as_dense_layer(graph, product)? })
        }),
        VectorNode::Activate(activation, inner) => {
            let preserves_signs =
                matches!(&**activation, Activation::Leaky(slope) if *slope.rational() >= Rational::ZERO);
            let is_fusable =
                preserves_signs && !matches!(graph.get_vector_node(*inner), VectorNode::Activate(..));
            if !is_fusable {
                return None;
            }
            let layer = as_dense_layer(graph, *inner)?;
            Some(DenseLayer { activation: Some(Arc::clone(activation)), ..layer })
        }
        _ => None,
    }
}

impl BatchEvaluator<'_> {
    /// The plan for `vector`, and the mapping from elements to the rows of its result.
    pub fn build_plan(&mut self, vector: Vector) -> Result<(Plan, RowMapping), AbortReason> {
        let mut lowering = Lowering {
            batch: self,
            plan: Plan::default(),
            tensors: IndexSet::default(),
            schedule: FxHashMap::default(),
            first_nodes: FxHashMap::default(),
            nodes_by_stage: FxHashMap::default(),
            patterns: FxHashMap::default(),
        };
        let stage = lowering.compute_earliest_stage(vector)?;
        lowering.lower_at_stage(vector, stage);
        lowering.finish_plan()
    }
}

impl Lowering<'_, '_> {
    fn compute_earliest_stage(&mut self, vector: Vector) -> Result<usize, AbortReason> {
        if let Some((stage, _)) = self.schedule.get(&vector) {
            return Ok(*stage);
        }
        let mut strategy = AggregateStrategy::Enumerate;
        let stage = match self.batch.graph.get_vector_node(vector).clone() {
            VectorNode::Indicator(_) | VectorNode::Feature(_) => 1,
            VectorNode::Aggregate(aggregate) => {
                strategy = self.batch.factorise_aggregate(vector, &aggregate)?;
                match strategy {
                    AggregateStrategy::Rewrite(other) => self.compute_earliest_stage(other)?,
                    AggregateStrategy::Mean(sum, count) => self.compute_common_stage([sum, count])?,
                    AggregateStrategy::Enumerate => {
                        let factors = aggregate.cases.iter().flat_map(|case| &case.factors).flatten();
                        let next_stage = self.compute_common_stage(factors.copied())? + 1;
                        if aggregate.is_readout() { next_stage.next_multiple_of(2) } else { next_stage | 1 }
                    }
                }
            }
            _ => self.compute_common_stage(
                self.batch.graph.get_operands(vector.into()).into_iter().filter_map(Term::as_vector),
            )?,
        };
        self.schedule.insert(vector, (stage, strategy));
        Ok(stage)
    }

    /// The earliest stage that can contain all `vectors`. It is odd if any of their earliest stages is odd.
    fn compute_common_stage(
        &mut self,
        vectors: impl IntoIterator<Item = Vector>,
    ) -> Result<usize, AbortReason> {
        vectors.into_iter().try_fold(0, |stage, vector| {
            let earliest = self.compute_earliest_stage(vector)?;
            let is_either_odd = stage % 2 == 1 || earliest % 2 == 1;
            Ok(stage.max(earliest) | usize::from(is_either_odd))
        })
    }

    /// The node of `vector` in `stage`, which must not precede the vector's earliest stage.
    fn lower_at_stage(&mut self, vector: Vector, stage: usize) -> NodeId {
        if let Some(&node) = self.nodes_by_stage.get(&(vector, stage)) {
            return node;
        }
        let (earliest, strategy) = self.schedule[&vector].clone();
        let vector_node = self.batch.graph.get_vector_node(vector).clone();
        // A reduction costs the same in the stage that uses it, and its earliest stage may then merge more elements.
        let reads_database = matches!(
            vector_node,
            VectorNode::Aggregate(_) | VectorNode::Indicator(_) | VectorNode::Feature(_)
        );
        let is_deferred = reads_database && earliest % 2 == 1 && !self.first_nodes.contains_key(&vector);
        let node = match strategy {
            AggregateStrategy::Rewrite(other) => self.lower_at_stage(other, stage),
            _ if stage != earliest && !is_deferred => {
                let source_node = self.lower_before_stage(vector, stage);
                let identity_pattern = Pattern { factors: vec![Some(vector)], ..Pattern::new(1, Vec::new()) };
                self.push_reduction(false, vec![(identity_pattern, vec![source_node])], vector, stage)
            }
            AggregateStrategy::Mean(sum, count) => {
                let operation = Operation::DivideByCount(
                    self.lower_at_stage(sum, stage),
                    self.lower_at_stage(count, stage),
                );
                self.push_node(operation, vector, stage)
            }
            AggregateStrategy::Enumerate => self.lower_operation(vector, vector_node, stage),
        };
        self.first_nodes.entry(vector).or_insert(node);
        self.nodes_by_stage.insert((vector, stage), node);
        node
    }

    /// The node of `vector` in some stage before `reader_stage`. Records that `reader_stage` reads it.
    fn lower_before_stage(&mut self, vector: Vector, reader_stage: usize) -> NodeId {
        let existing =
            self.first_nodes.get(&vector).copied().filter(|&node| self.plan.nodes[node].stage < reader_stage);
        let node = existing.unwrap_or_else(|| self.lower_at_stage(vector, self.schedule[&vector].0));
        let last_reader = &mut self.plan.nodes[node].last_reader_stage;
        *last_reader = (*last_reader).max(Some(reader_stage));
        node
    }

    fn lower_operation(&mut self, vector: Vector, vector_node: VectorNode, stage: usize) -> NodeId {
        if let Some(DenseLayer { input, matrix, bias, activation }) =
            as_dense_layer(&self.batch.graph, vector)
        {
            let matrix = self.intern_tensor(matrix);
            let bias = bias.map(|bias| self.intern_tensor(bias));
            let operation =
                Operation::Dense { input: self.lower_at_stage(input, stage), matrix, bias, activation };
            return self.push_node(operation, vector, stage);
        }
        let operation = match vector_node {
            VectorNode::Indicator(formula) => {
                let identity_pattern = Pattern { guards: vec![formula], ..Pattern::new(1, Vec::new()) };
                return self.push_reduction(false, vec![(identity_pattern, Vec::new())], vector, stage);
            }
            VectorNode::Aggregate(aggregate) => {
                let lower_factors = |case: &Pattern| {
                    (
                        case.clone(),
                        case.factors
                            .iter()
                            .flatten()
                            .map(|&factor| self.lower_before_stage(factor, stage))
                            .collect(),
                    )
                };
                let cases = aggregate.cases.iter().map(lower_factors).collect();
                return self.push_reduction(aggregate.operator == AggregateOp::Max, cases, vector, stage);
            }
            VectorNode::Feature(feature) => {
                Operation::Feature(feature, self.batch.database.feature_table().clone(), MatchTable::new(1))
            }
            VectorNode::Constant(tensor) => Operation::Constant(self.intern_tensor(tensor)),
            VectorNode::Concat(parts) => {
                Operation::Concat(parts.iter().map(|&part| self.lower_at_stage(part, stage)).collect())
            }
            VectorNode::IndexSelect(input, indices) => {
                Operation::Gather(self.lower_at_stage(input, stage), indices)
            }
            VectorNode::Add(a, b) => {
                Operation::Add(self.lower_at_stage(a, stage), self.lower_at_stage(b, stage))
            }
            VectorNode::Multiply(a, b) => {
                Operation::Multiply(self.lower_at_stage(a, stage), self.lower_at_stage(b, stage))
            }
            VectorNode::Activate(activation, input) => {
                Operation::Activate(activation, self.lower_at_stage(input, stage))
            }
            VectorNode::LayerNorm(input, epsilon) => {
                Operation::LayerNorm(self.lower_at_stage(input, stage), epsilon)
            }
            VectorNode::Linear(..) => unreachable!("`as_dense_layer` matches every matrix product"),
        };
        self.push_node(operation, vector, stage)
    }

    fn intern_tensor(&mut self, tensor: Arc<Tensor>) -> usize {
        self.tensors.insert_full(tensor).0
    }

    fn push_reduction(
        &mut self,
        is_max: bool,
        cases: Vec<(Pattern, Vec<NodeId>)>,
        vector: Vector,
        stage: usize,
    ) -> NodeId {
        let (patterns, cases) = cases
            .into_iter()
            .map(|(pattern, factors)| (pattern, ReductionCase { factors, match_table: MatchTable::new(0) }))
            .unzip();
        self.patterns.insert(self.plan.nodes.len(), patterns);
        self.push_node(Operation::SegmentReduce(SegmentReduce { is_max, cases }), vector, stage)
    }

    fn push_node(&mut self, operation: Operation, vector: Vector, stage: usize) -> NodeId {
        let Plan { nodes, stages, .. } = &mut self.plan;
        stages.resize_with(stages.len().max(stage + 1), Stage::default);
        let width = self.batch.graph.width(vector);
        let slot = stages[stage].nodes.len();
        stages[stage].nodes.push(nodes.len());
        nodes.push(Node { operation, width, stage, slot, last_reader_stage: None });
        nodes.len() - 1
    }

    /// Builds the match tables in stage order, since their records refer to rows of earlier stages.
    fn finish_plan(self) -> Result<(Plan, RowMapping), AbortReason> {
        let Self { batch, mut plan, patterns, tensors, .. } = self;
        let mut row_mappings = Vec::new();
        for index in 0..plan.stages.len() {
            let has_match_table = |&node: &NodeId| {
                matches!(plan.nodes[node].operation, Operation::SegmentReduce(_) | Operation::Feature(..))
            };
            let table_nodes = plan.stages[index].nodes.iter().copied().filter(has_match_table).collect_vec();
            let root_count = if index % 2 == 0 || table_nodes.is_empty() { 1 } else { batch.database.size() };
            let mut tables = Vec::new();
            for node in &table_nodes {
                if let Operation::Feature(feature, ..) = plan.nodes[*node].operation {
                    tables.push(build_feature_match_table(&batch.database, feature));
                }
                let Operation::SegmentReduce(reduction) = &plan.nodes[*node].operation else { continue };
                for (pattern, case) in patterns[node].iter().zip(&reduction.cases) {
                    let rows = case.factors.iter().map(|&factor| &row_mappings[plan.nodes[factor].stage]);
                    let factors = pattern.factors.iter().positions(Option::is_some).zip(rows).collect_vec();
                    tables.push(batch.build_matcher(pattern)?.build_match_table(
                        root_count,
                        &factors,
                        !reduction.is_max,
                    )?);
                }
            }
            let (row_mapping, rows) = merge_equivalent_rows(root_count, &mut tables);
            let mut tables = tables.into_iter();
            for node in table_nodes {
                plan.nodes[node]
                    .match_tables_mut()
                    .into_iter()
                    .zip(&mut tables)
                    .for_each(|(destination, table)| *destination = table);
            }
            plan.stages[index].row_count = rows;
            row_mappings.push(row_mapping);
        }
        plan.tensors = tensors.into_iter().collect();
        let result = row_mappings.swap_remove(plan.nodes[plan.output()].stage);
        Ok((plan, result))
    }
}
