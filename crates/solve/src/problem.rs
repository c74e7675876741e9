//! The satisfiability problem that every engine solves: does value 0 of some database in scope satisfy the goal?

use itertools::Itertools;

use super::cardinality::Cardinalities;
use super::declarations::build_fact_pattern;
use dhncheck_core::data::{Facts, Feature, Relation};
use dhncheck_core::query::Bounds;
use dhncheck_core::term::{ConstructFlags, Formula, FormulaNode, Term, TermGraph};

/// With more labels and feature coordinates than this, the engines that enumerate node types rarely terminate in time.
const MAX_TABULATED_INPUTS: usize = 10;

#[derive(Clone)]
pub(crate) struct Problem {
    pub graph: TermGraph,
    /// The formula that the root must satisfy, with its patterns as written in the source.
    pub goal: Formula,
    /// The assumptions, as formulas that every value must satisfy.
    pub global_assumptions: Vec<Formula>,
    pub bounds: Bounds,
    /// `goal` and `global_assumptions` with their patterns split, which is the form that is evaluated.
    pub split_goal: Formula,
    pub split_global_assumptions: Vec<Formula>,
}

impl Problem {
    pub fn new(mut graph: TermGraph, goal: Formula, assumptions: &[Formula], bounds: Bounds) -> Self {
        let global_assumptions = assumptions
            .iter()
            .flat_map(|&closed| graph.build_global_assumptions(closed))
            .unique()
            .collect_vec();
        let mut splitter = TermGraph::create_split_rewriter();
        let split_goal = splitter.rewrite_formula(&mut graph, goal);
        let split_global_assumptions =
            global_assumptions.iter().map(|&formula| splitter.rewrite_formula(&mut graph, formula)).collect();
        Self { graph, goal, global_assumptions, bounds, split_goal, split_global_assumptions }
    }

    /// If `goal` has no comparison, merges the universal modalities of `split_goal`, which speeds up search and
    /// evaluation.
    pub fn with_merged_modalities(mut self) -> Self {
        if !self.graph.uses_any(self.goal, ConstructFlags::COMPARISON) {
            self.split_goal = self.graph.merge_universal_modalities(self.split_goal);
        }
        self
    }

    /// The limits on match counts that the bounds, keys and assumptions imply.
    pub fn collect_cardinalities(&self) -> Cardinalities {
        Cardinalities::new(&self.graph, &self.global_assumptions, self.bounds)
    }

    /// The goal and the assumptions.
    pub fn iter_formulas(&self) -> impl Iterator<Item = Formula> {
        [self.goal].into_iter().chain(self.global_assumptions.iter().copied())
    }

    /// Whether the goal or an assumption uses one of `constructs`.
    pub fn uses_constructs(&self, constructs: ConstructFlags) -> bool {
        self.iter_formulas().any(|formula| self.graph.uses_any(formula, constructs))
    }

    /// Whether it uses weights that look trained.
    pub fn has_trained_weights(&self) -> bool {
        self.uses_constructs(ConstructFlags::TRAINED)
    }

    /// Whether it is about a trained model with more inputs than an enumeration of node types can handle.
    pub fn is_wide_model(&self) -> bool {
        self.has_trained_weights() && self.has_many_inputs()
    }

    /// Whether it reads more than `MAX_TABULATED_INPUTS` labels and feature coordinates.
    pub fn has_many_inputs(&self) -> bool {
        let schema = self.graph.schema();
        let label_count =
            self.collect_relations().into_iter().filter(|&relation| schema[relation].arity() == 1).count();
        let coordinate_count: usize =
            self.collect_features().into_iter().map(|feature| schema[feature].width()).sum();
        label_count + coordinate_count > MAX_TABULATED_INPUTS
    }

    /// Whether it reads a numeric feature.
    pub fn has_features(&self) -> bool {
        self.uses_constructs(ConstructFlags::NUMERIC_FEATURE)
    }

    /// The numeric features that the goal and the assumptions read.
    pub fn collect_features(&self) -> Vec<Feature> {
        self.graph.collect_features(self.iter_formulas().map(Term::from))
    }

    /// The relevant relations: the entities and those that the formulas mention, or all under `--active-domain`.
    pub fn collect_relations(&self) -> Vec<Relation> {
        let graph = &self.graph;
        let schema = self.graph.schema();
        if self.bounds.active_domain {
            return schema.relations().collect();
        }
        let mut relations = schema.entities().to_vec();
        for term in graph.collect_subterms(self.iter_formulas().map(Term::from)) {
            let atoms = graph.get_patterns(term).iter().flat_map(|pattern| &pattern.atoms);
            relations.extend(atoms.filter_map(|atom| atom.predicate.relation()));
            if let Term::Formula(formula) = term
                && let FormulaNode::Label(relation) = graph.get_formula_node(formula)
            {
                relations.push(*relation);
            }
        }
        relations.into_iter().sorted_unstable().dedup().collect()
    }

    /// Under `--active-domain`, the formula that a value occurs in some fact; otherwise true.
    pub fn build_active_domain_constraint(&self, graph: &mut TermGraph) -> Formula {
        if !self.bounds.active_domain || !graph.schema().entities().is_empty() {
            return Formula::TRUE;
        }
        let mut occurrences = Vec::new();
        for relation in self.graph.schema().relations() {
            for column in 0..graph.schema()[relation].arity() {
                occurrences.push(graph.exists(build_fact_pattern(graph, relation, column)));
            }
        }
        graph.or(occurrences)
    }

    /// Removes the facts of relations that were appended to a copy of this problem's schema, such as a pass's labels.
    pub fn remove_auxiliary_facts(&self, facts: &mut Facts) {
        let relation_count = self.graph.schema().relations().len();
        facts.list.retain(|fact| fact.relation.index() < relation_count);
    }
}
