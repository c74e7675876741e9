//! Finds the proof that a certificate contains. Nothing here is trusted.
//!
//! `propagation` translates the proof of that engine. For the other questions, [`find_proof`] is a second search that
//! takes no hints from the engines. It applies the checker's rules
//! (`dhncheck_checker`) and records each step. `groups` chooses which shapes are counted together. `tree` builds a
//! table for each layer and then refutes the goal, with the branching heuristics in `splits` and `estimates`.
//! Branches that bounds do not close go to a SAT solver in `refute`.

mod estimates;
mod groups;
mod propagation;
mod prover;
mod refute;
mod splits;
mod tree;

use std::cell::RefCell;

use dhncheck_checker::CheckError;
use dhncheck_checker::kernel::Kernel;
use dhncheck_checker::proof::{Evidence, Step};
use dhncheck_checker::read::StatementBuilder;
use dhncheck_checker::statement::Predicate;
use dhncheck_core::budget::Budget;
use dhncheck_core::term::{Formula, Pattern, Term};
use itertools::Itertools;
use rustc_hash::FxHashMap;

pub use self::propagation::find_propagation_proof;
use self::prover::Prover;
use self::tree::TreeObjective;

/// Each group uses the finest table that gives it at most this many cells per tuple type.
const MAX_CELLS_PER_TUPLE_TYPE: usize = 50_000;

/// Finds a proof that no element in scope satisfies the goal.
pub fn find_proof(builder: &StatementBuilder, budget: &Budget) -> Result<Evidence, CheckError> {
    let graph = builder.graph;
    let statement = &builder.statement;
    let filter_comparisons = |terms: &[Term]| {
        let is_comparison = |&formula: &Formula| {
            matches!(statement.get_predicate(builder.get_literal(formula)), Predicate::Positive(_))
        };
        terms.iter().filter_map(as_formula).filter(is_comparison).collect_vec()
    };
    let layer_count = filter_comparisons(&builder.terms)
        .into_iter()
        .map(|formula| graph.get_properties(formula).binder_depth)
        .max();
    let binder_inputs = builder
        .terms
        .iter()
        .flat_map(|&term| graph.get_patterns(term))
        .flat_map(Pattern::iter_terms)
        .unique()
        .collect_vec();
    let placements = groups::assign_groups(statement, layer_count.is_some());
    let mut prover = Prover {
        kernel: Kernel::new(statement.clone(), &placements, budget)?,
        asserted_lemmas: (0..statement.lemmas.len()).collect(),
        undefined_comparisons: filter_comparisons(&graph.collect_subterms(binder_inputs.clone()))
            .into_iter()
            .map(|formula| builder.get_literal(formula))
            .collect(),
        steps: Vec::new(),
        binders: FxHashMap::default(),
        message_cache: RefCell::default(),
        count_predicates: FxHashMap::default(),
    };
    for layer in 0..layer_count.unwrap_or(0) {
        let available_inputs =
            binder_inputs.iter().filter(|&&term| graph.get_properties(term).binder_depth <= layer);
        let literals = available_inputs
            .clone()
            .filter_map(as_formula)
            .map(|formula| builder.get_literal(formula))
            .collect_vec();
        let forms = available_inputs
            .filter_map(|term| term.as_vector())
            .flat_map(|vector| (builder.first_form_ids[&vector]..).take(graph.width(vector)));
        prover.add_table(TreeObjective::Determine(&literals, &forms.collect_vec()))?;
    }
    let goal = vec![statement.goal];
    let tree = prover.build_tree(&goal, TreeObjective::Refute)?;
    prover.record_step(Step::Bounded(goal, tree))?;
    Ok(Evidence::Proof { placements, steps: prover.steps })
}

impl Prover<'_> {
    /// Adds a table built for `objective`, and rebuilds the cells.
    fn add_table(&mut self, objective: TreeObjective) -> Result<(), CheckError> {
        let tree = self.build_tree(&[], objective)?;
        self.record_step(Step::Table(tree))?;
        let Kernel { tables, cells, .. } = &self.kernel;
        log::debug!(
            "the certificate's table {} has {} rows",
            tables.len() - 1,
            tables[tables.len() - 1].len()
        );
        let by_group = cells.tuple_types.list.iter().chunk_by(|tuple_type| tuple_type.group);
        let max_read_counts = by_group.into_iter().map(|(_, tuple_types)| {
            tuple_types.map(|tuple_type| tuple_type.is_read.iter().filter(|is_read| **is_read).count()).max()
        });
        let find_finest_table = |read_count: Option<usize>| {
            tables
                .iter()
                .rposition(|rows| {
                    rows.len().saturating_pow(read_count.unwrap_or(0) as u32) <= MAX_CELLS_PER_TUPLE_TYPE
                })
                .unwrap_or(0)
        };
        let table_indices = max_read_counts.map(find_finest_table).collect();
        self.binders.clear();
        self.message_cache.get_mut().clear();
        self.record_step(Step::Cells(table_indices))
    }
}

fn as_formula(term: &Term) -> Option<Formula> {
    if let Term::Formula(formula) = *term { Some(formula) } else { None }
}
