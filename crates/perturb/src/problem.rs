//! The goals, assumptions and scope that the searches of all roots share.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, ElementId, Feature, Relation};
use dhncheck_core::number::FeatureValue;
use dhncheck_core::query::Bounds;
use dhncheck_core::term::{Formula, FormulaNode, Term, TermGraph};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::domain::Domain;
use crate::rewrite::create_grounding_rewriter;
use crate::scope::DataScope;

/// One coordinate of a feature at one value.
pub type FeatureCoordinate = (Feature, usize, ElementId);

/// A database whose facts are fixed, and whose features must be chosen so that some formulas hold.
pub struct FeatureProblem<'a> {
    pub graph: &'a TermGraph,
    pub database: &'a Database,
    /// Each formula, with the value at which it must hold.
    pub conjuncts: &'a [(Formula, ElementId)],
    /// The inclusive range of each coordinate.
    pub compute_range: &'a dyn Fn(FeatureCoordinate) -> [FeatureValue; 2],
}

/// Returns a candidate solution, or `None` with a proof that there is no solution. It decides the exact ties that
/// bounds cannot.
pub type FeatureSolver =
    fn(&FeatureProblem, &Budget) -> Result<Option<Vec<(FeatureCoordinate, FeatureValue)>>, AbortReason>;

/// The question whether some database in scope satisfies a goal at a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RootGoal {
    pub root: ElementId,
    /// The index among the goals of the [`Problem`].
    pub goal_index: usize,
}

/// Two equivalent forms of a formula.
#[derive(Clone, Copy)]
pub(crate) struct PreparedFormula {
    /// With its patterns split, for exact evaluation.
    pub split: Formula,
    /// Also rewritten for grounding.
    pub rewritten: Formula,
}

pub struct Problem {
    pub(crate) graph: TermGraph,
    pub(crate) domain: Domain,
    pub(crate) goals: Vec<PreparedFormula>,
    /// The formulas that every value must satisfy.
    pub(crate) assumptions: Vec<PreparedFormula>,
    pub(crate) bounds: Bounds,
    pub(crate) feature_solver: FeatureSolver,
    /// The relations of two or more columns that the formulas read.
    pub(crate) edge_relations: Vec<Relation>,
    /// For each subterm of a rewritten formula, the number of terms that read it.
    pub(crate) reader_counts: FxHashMap<Term, usize>,
    /// For each subterm of a rewritten formula, whether it is the same at every value.
    pub(crate) is_closed: FxHashMap<Term, bool>,
}

impl Problem {
    /// `assumptions` are closed formulas, which the data of `scope` must satisfy, as it must `bounds`.
    pub fn new(
        graph: &TermGraph,
        goals: &[Formula],
        assumptions: &[Formula],
        (scope, bounds): (&DataScope, Bounds),
        feature_solver: FeatureSolver,
    ) -> Self {
        let mut graph = graph.clone();
        let assumptions = assumptions
            .iter()
            .flat_map(|&closed| graph.build_global_assumptions(closed))
            .unique()
            .collect_vec();
        let mut splitter = TermGraph::create_split_rewriter();
        let mut rewriter = create_grounding_rewriter();
        let mut prepare_formula = |&formula: &Formula| {
            let split = splitter.rewrite_formula(&mut graph, formula);
            PreparedFormula { split, rewritten: rewriter.rewrite_formula(&mut graph, split) }
        };
        let goals = goals.iter().map(&mut prepare_formula).collect_vec();
        let assumptions = assumptions.iter().map(&mut prepare_formula).collect_vec();

        let formulas = goals.iter().chain(&assumptions);
        let split_terms = graph.collect_subterms(formulas.clone().map(|formula| formula.split.into()));
        let atoms =
            split_terms.iter().flat_map(|&term| graph.get_patterns(term)).flat_map(|pattern| &pattern.atoms);
        let edge_relations = atoms.filter_map(|atom| atom.predicate.relation()).sorted().dedup().collect();
        let mut reader_counts = FxHashMap::default();
        let mut is_closed = FxHashMap::default();
        for term in graph.collect_subterms(formulas.map(|formula| formula.rewritten.into())) {
            for child in graph.get_children(term) {
                *reader_counts.entry(child).or_default() += 1;
            }
            let is_term_closed = graph.get_operands(term).iter().all(|operand| is_closed[operand]);
            is_closed.insert(term, is_term_closed && !graph.reads_own_value(term));
        }
        let domain = Domain::new(graph.schema(), scope);
        Self {
            graph,
            domain,
            goals,
            assumptions,
            bounds,
            feature_solver,
            edge_relations,
            reader_counts,
            is_closed,
        }
    }

    /// The roots that decide whether some value of some database in scope satisfies goal `goal_index`.
    pub fn list_all_roots(&self, goal_index: usize) -> Vec<ElementId> {
        let Self { graph, domain, .. } = self;
        let (entity_tests, other_conjuncts): (Vec<_>, Vec<_>) =
            graph.collect_conjuncts(self.goals[goal_index].rewritten).into_iter().partition(|&conjunct| {
                matches!(graph.get_formula_node(conjunct), FormulaNode::Label(label) if domain.schema[*label].is_entity)
            });
        let passes_test = |test: &Formula, value| match graph.get_formula_node(*test) {
            FormulaNode::Label(entity) => domain.has_type(value, Some(*entity)) != test.is_negated(),
            _ => unreachable!("an entity test is a label"),
        };
        let has_entity = |&value: &ElementId| entity_tests.iter().all(|test| passes_test(test, value));
        // A closed goal needs only one root that the edits leave in place.
        let is_closed = other_conjuncts.iter().all(|&conjunct| self.is_closed[&conjunct.into()]);
        let deletes_rows =
            domain.perturbation.deletable.iter().any(|&relation| domain.schema[relation].is_entity);
        let root_count = match (is_closed, deletes_rows) {
            (false, _) => usize::MAX,
            (true, false) => 1,
            (true, true) => domain.perturbation.max_edits.saturating_add(1),
        };
        let mut roots: Vec<_> = domain.database().values().filter(has_entity).take(root_count).collect();
        if roots.len() < root_count {
            // The new rows of one entity are interchangeable. Those of two are not, since each costs an edit.
            let is_first_new_row = |&value: &ElementId| domain.get_previous_new_row(value).is_none();
            roots.extend(domain.new_rows().filter(is_first_new_row).filter(has_entity));
        }
        roots
    }

    /// Whether some row of `entity` may be deleted, as far as the facts that refer to it are concerned.
    pub fn has_deletable_row(&self, entity: Relation) -> bool {
        self.domain.iter_values(Some(entity)).any(|value| self.domain.is_deletable_row(value))
    }
}
