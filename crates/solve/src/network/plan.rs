//! Assigns each term to the level that evaluates it.
//!
//! A term is *numeric* if it is a vector or depends on a comparison other than a count against a constant. Each
//! numeric term belongs to the level of its layer. Non-numeric formulas are scheduled top down, so that the
//! property's subformulas share node types with the layers that they constrain.

use dhncheck_core::term::{
    AggregateOp, Atom, AtomPredicate, ConstructFlags, Formula, FormulaNode, Pattern, Term, TermGraph,
    VectorNode,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::input_split::is_feature_predicate;
use super::level::{Binder, BinderCase, EvaluationStep, Level};
use super::pattern_group::PatternGroup;
use crate::cardinality::Cardinalities;

/// A non-numeric formula with more subterms than this is branched on as one atom, unless it contains a count: many
/// counts at each leaf would be too slow for the logic engines.
const MAX_EXPANDED_FORMULA_SIZE: usize = 48;

/// The size limits of one refinement round.
#[derive(Clone, Copy)]
pub struct AbstractionLimits {
    /// Types are split until an abstraction has approximately this many.
    pub max_types: usize,
    /// Types are clustered until the next level has approximately this many candidates per pattern group.
    pub max_candidates: usize,
}

pub struct LevelPlan {
    pub groups: Vec<PatternGroup>,
    pub levels: Vec<Level>,
    /// A variant of the top level that also evaluates the root's previous layer, so it needs only the parent of the
    /// root's type. `None` if a pattern reads that layer at the root.
    pub fused_top: Option<Level>,
    /// Whether some number can take infinitely many values, so branching may never make its bounds exact.
    pub is_continuous: bool,
    /// The label of each entity. Level 0 decides them first.
    pub entity_labels: Vec<Formula>,
    /// Whether pattern group 0 is the neighbour group.
    has_neighbour_group: bool,
    /// The level of each numeric term.
    layers: FxHashMap<Term, usize>,
}

/// If `term` is a binder, returns its operator, its patterns and, for a formula, the minimum match count.
fn as_binder(graph: &TermGraph, term: Term) -> Option<(AggregateOp, &[Pattern], Option<u64>)> {
    match term {
        Term::Formula(formula) => match graph.as_at_least(formula) {
            Some((count, min_count)) => Some((
                AggregateOp::Sum,
                graph.get_patterns(count.into()),
                Some(min_count.try_into().unwrap_or(u64::MAX)),
            )),
            None => matches!(graph.get_formula_node(formula), FormulaNode::Exists(_))
                .then(|| (AggregateOp::Max, graph.get_patterns(term), Some(1))),
        },
        Term::Vector(vector) => match graph.get_vector_node(vector) {
            VectorNode::Aggregate(aggregate) => Some((aggregate.operator, &aggregate.cases, None)),
            _ => None,
        },
    }
}

impl LevelPlan {
    /// Builds the plan for `goal`. Returns `None` if it contains a sum with no bound on the match count.
    pub fn new(graph: &mut TermGraph, goal: Formula, cardinalities: &Cardinalities) -> Option<Self> {
        let mut plan = Self {
            groups: Vec::new(),
            levels: Vec::new(),
            fused_top: None,
            is_continuous: false,
            entity_labels: Vec::new(),
            has_neighbour_group: false,
            layers: Default::default(),
        };
        let terms = graph.collect_post_order([goal.into()], |term| match as_binder(graph, term) {
            Some((_, cases, _)) => cases.iter().flat_map(Pattern::iter_terms).collect(),
            None if is_feature_predicate(graph, term) => Default::default(),
            None => graph.get_operands(term),
        });
        plan.is_continuous = graph.uses_any(goal, ConstructFlags::NUMERIC_FEATURE);
        terms.iter().for_each(|&term| plan.assign_layer(graph, term));
        let binders =
            terms.iter().filter(|term| plan.is_numeric(**term)).filter_map(|&term| as_binder(graph, term));
        let cases = binders
            .flat_map(|(operator, cases, _)| cases.iter().map(move |case| (operator, case)))
            .collect_vec();
        plan.build_groups(graph, &cases, cardinalities)?;

        let top = plan.layers.get(&goal.into()).copied().unwrap_or(0);
        plan.levels.resize_with(top + 1, Level::default);
        if top >= 1 {
            // For earlier layers, the parent of the root's type has tighter bounds than the top level could
            // compute.
            plan.schedule_term(graph, (top, if top > 2 { top - 1 } else { 0 }), goal.into());
            let fused_top = std::mem::take(&mut plan.levels[top]);
            let has_loop =
                |binder: &Binder| binder.cases.iter().any(|case| case.self_loop_condition != Formula::FALSE);
            if fused_top.binders.iter().any(|binder| binder.reads_root() || has_loop(binder)) {
                plan.levels[top - 1].outputs.clear();
            } else {
                plan.fused_top = Some(fused_top);
            }
        }
        plan.levels[top].outputs.insert(goal.into());
        for entity in graph.schema().entities().to_vec() {
            plan.entity_labels.push(graph.label(entity));
        }
        plan.levels[0].outputs.extend(plan.entity_labels.iter().map(|&entity| Term::from(entity)));
        for level in (0..=top).rev() {
            plan.levels[level]
                .outputs
                .clone()
                .into_iter()
                .for_each(|term| plan.schedule_term(graph, (level, level), term));
        }
        Some(plan)
    }

    /// Returns the largest candidate count among the pattern groups of `level`, given `type_count` types in the
    /// previous abstraction.
    pub fn max_candidate_count(&self, level: usize, type_count: usize) -> usize {
        let fused_top = self.fused_top.iter().filter(|_| level == self.top_index());
        let is_used = |group| {
            self.levels.get(level).into_iter().chain(fused_top.clone()).any(|level| level.uses_group(group))
        };
        let used = self.groups.iter().enumerate().filter(|&(index, _)| is_used(index));
        let count_candidates = |PatternGroup { shapes, .. }: &PatternGroup| {
            type_count.saturating_pow(shapes[0].variable_count() as u32 - 1).saturating_mul(shapes.len())
        };
        used.map(|(_, group)| count_candidates(group)).max().unwrap_or(0)
    }

    /// Returns the maximum number of types in the abstraction that `level` reads.
    pub fn max_type_count(&self, level: usize, limits: AbstractionLimits) -> usize {
        // Below the top level, each type is a root that is split into several types of the next abstraction.
        let upper_limit = if level < self.top_index() { limits.max_types / 32 } else { 4 * limits.max_types };
        (1..=upper_limit)
            .take_while(|&type_count| self.max_candidate_count(level, type_count) <= limits.max_candidates)
            .last()
            .unwrap_or(1)
    }

    pub fn top_index(&self) -> usize {
        self.levels.len() - 1
    }

    pub fn is_numeric(&self, term: Term) -> bool {
        self.layers.contains_key(&term)
    }

    /// Records the layer of `term` if it is numeric. Its operands must have been processed.
    fn assign_layer(&mut self, graph: &TermGraph, term: Term) {
        let layer = |term| self.layers.get(&term).copied();
        let (min_layer, operand_layer) = match (as_binder(graph, term), term) {
            _ if is_feature_predicate(graph, term) => (None, None),
            (Some((_, cases, min_count)), _) => (
                min_count.is_none().then_some(1),
                cases
                    .iter()
                    .flat_map(Pattern::iter_terms)
                    .filter_map(layer)
                    .max()
                    .map(|layer_index| layer_index + 1),
            ),
            (None, Term::Vector(_)) => {
                (Some(0), graph.get_operands(term).into_iter().filter_map(layer).max())
            }
            (None, Term::Formula(_)) => (None, graph.get_operands(term).into_iter().filter_map(layer).max()),
        };
        self.layers.extend(min_layer.max(operand_layer).map(|layer| (term, layer)));
    }

    /// Creates the pattern groups of `cases`. Returns `None` if a sum has no bound on its match count.
    fn build_groups(
        &mut self,
        graph: &TermGraph,
        cases: &[(AggregateOp, &Pattern)],
        cardinalities: &Cardinalities,
    ) -> Option<()> {
        let edges = cases.iter().filter(|(_, case)| case.is_edge());
        if edges.clone().any(|&(operator, _)| operator != AggregateOp::Max) {
            let build_neighbour_group = |degree| {
                PatternGroup::from_edge_patterns(graph.schema(), edges.map(|(_, case)| *case), degree)
            };
            self.groups
                .extend(cardinalities.bounds.get_effective_max_degree().and_then(build_neighbour_group));
            self.has_neighbour_group = !self.groups.is_empty();
        }
        for &(operator, case) in cases {
            let group = self.find_group(case).unwrap_or_else(|| {
                self.groups.push(PatternGroup::from_shape(graph, case));
                self.groups.len() - 1
            });
            if operator != AggregateOp::Max && self.groups[group].max_count.is_none() {
                let max_count = cardinalities.get_max_match_count(graph, &case.to_shape());
                (max_count.is_some() || operator == AggregateOp::Mean).then_some(())?;
                self.is_continuous |= max_count.is_none();
                self.groups[group].max_count = max_count;
            }
        }
        Some(())
    }

    fn find_group(&self, case: &Pattern) -> Option<usize> {
        if self.has_neighbour_group && self.groups[0].covers_edge_pattern(case) {
            return Some(0);
        }
        (usize::from(self.has_neighbour_group)..self.groups.len())
            .find(|&group| self.groups[group].shapes[0] == case.to_shape())
    }

    /// Whether every pattern in `cases`, those of a non-numeric binder, is in a group that `level` already
    /// enumerates.
    fn enumerates_patterns(
        &self,
        graph: &TermGraph,
        level: usize,
        operator: AggregateOp,
        cases: &[Pattern],
    ) -> bool {
        let binders = self
            .layers
            .iter()
            .filter(|&(_, &layer)| layer == level)
            .filter_map(|(&term, _)| as_binder(graph, term));
        let enumerated_groups =
            binders.flat_map(|(_, cases, _)| cases).filter_map(|case| self.find_group(case)).collect_vec();
        let is_usable = |group: usize| {
            enumerated_groups.contains(&group)
                && (operator == AggregateOp::Max || self.groups[group].max_count.is_some())
        };
        cases.iter().all(|case| self.find_group(case).is_some_and(is_usable))
    }

    /// Adds `term` and its operands to the steps of `level`. Terms of layers below `min_layer` are inherited.
    fn schedule_term(&mut self, graph: &mut TermGraph, (level, min_layer): (usize, usize), term: Term) {
        if self.levels[level].steps.contains_key(&term) {
            return;
        }
        let is_label = matches!(term, Term::Formula(formula) if matches!(graph.get_formula_node(formula), FormulaNode::Label(_)));
        let step = match (self.layers.get(&term), as_binder(graph, term)) {
            (Some(&layer), _) if layer < min_layer => {
                EvaluationStep::Inherited(self.levels[level - 1].outputs.insert_full(term).0)
            }
            (None, Some((operator, cases, _)))
                if !self.enumerates_patterns(graph, level, operator, cases) =>
            {
                EvaluationStep::Atom
            }
            (None, None)
                if is_label
                    || is_feature_predicate(graph, term)
                    || graph.collect_local_subterms([term]).len() > MAX_EXPANDED_FORMULA_SIZE
                        && !graph.uses_any(term, ConstructFlags::SUM) =>
            {
                EvaluationStep::Atom
            }
            (_, Some((operator, cases, min_count))) => {
                let patterns = cases.to_vec();
                let cases = patterns.into_iter().map(|case| self.schedule_case(graph, level, case)).collect();
                let width = if let Term::Vector(vector) = term { graph.width(vector) } else { 1 };
                self.levels[level].binders.push(Binder { operator, width, min_count, cases });
                EvaluationStep::Binder(self.levels[level].binders.len() - 1)
            }
            (_, None)
                if let Some(&VectorNode::Feature(feature)) =
                    term.as_vector().map(|vector| graph.get_vector_node(vector)) =>
            {
                EvaluationStep::Feature(feature)
            }
            (_, None) => {
                graph
                    .get_operands(term)
                    .into_iter()
                    .for_each(|operand| self.schedule_term(graph, (level, min_layer), operand));
                EvaluationStep::Computed
            }
        };
        self.levels[level].add_step(graph, term, step);
    }

    fn schedule_case(&mut self, graph: &mut TermGraph, level: usize, pattern: Pattern) -> BinderCase {
        let group = self.find_group(&pattern).expect("each scheduled pattern has a pattern group");
        let mut self_loop_condition = Formula::FALSE;
        if self.has_neighbour_group && group == 0 {
            let mut self_loop = pattern.clone();
            self_loop.atoms.push(Atom::new(AtomPredicate::Equal, [0, 1]));
            self_loop_condition = graph.exists(self_loop);
            // The self-loop condition is a conjunction of guards, which may be numeric.
            graph.collect_conjuncts(self_loop_condition).into_iter().chain([self_loop_condition]).for_each(
                |conjunct| {
                    if !self.is_numeric(conjunct.into()) {
                        self.assign_layer(graph, conjunct.into());
                    }
                },
            );
        }
        let previous_outputs = &mut self.levels[level - 1].outputs;
        previous_outputs.extend(
            pattern
                .iter_terms()
                .chain((self_loop_condition != Formula::FALSE).then(|| self_loop_condition.into())),
        );
        BinderCase { pattern, group, self_loop_condition }
    }
}
