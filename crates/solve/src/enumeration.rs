//! Exhaustive enumeration of databases by increasing size, up to isomorphism.
//!
//! It only needs to evaluate the goal, so it suits networks that are too deep for bound propagation.
//!
//! Soundness of `Unsat`: deleting a value preserves the declarations, the bounds and each universal assumption, so
//! every database that satisfies these extends one of the previous size by one value. The enumeration ends at the
//! user's size bound, or at the size of the ball, to which a witness of a connected question can be restricted.

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::data::{Database, ElementId, Fact, Facts, Relation, Schema};
use dhncheck_core::query::Bounds;
use dhncheck_core::stack;
use dhncheck_eval::plan::BatchEvaluator;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::engine::{
    Engine, EngineContext, EngineKind, PartialResult, ProblemClass, ProblemProfile, SolveResult,
};
use super::ground::compute_ball_size;
use super::locality::{bound_witness_size, is_local, is_universal};
use super::problem::Problem;
use super::witness::{Witness, is_in_scope};

/// The limit on the candidate facts that contain a new value. Every subset of them is tried.
const MAX_NEW_FACTS: usize = 18;
/// Up to this size bound, enumeration is usually faster than any other engine.
const MAX_PREFERRED_SIZE: usize = 6;
const MAX_DATABASE_COUNT: usize = 300_000;
/// The number of values evaluated in one batch.
const BATCH_VALUE_COUNT: usize = 1_000;
const TICKS_PER_VALUE: u64 = 100;

pub(crate) struct EnumerationEngine;

impl Engine for EnumerationEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Enumeration
    }

    fn is_applicable(&self, profile: &ProblemProfile) -> bool {
        profile.problem.has_trained_weights()
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        let has_few_databases = profile.class != ProblemClass::WideModel
            && compute_size_bound(profile.problem).is_some_and(|size| size <= MAX_PREFERRED_SIZE);
        if has_few_databases { 16 } else { 1 }
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        enumerate_databases(context)
    }
}

fn enumerate_databases(context: EngineContext) -> Result<SolveResult, AbortReason> {
    let EngineContext { problem, budget, .. } = context;
    // With features, there are infinitely many databases of each size.
    if problem.has_features() {
        return Ok(SolveResult::Unknown);
    }
    let schema = problem.graph.schema();
    let mut hereditary = problem.clone();
    let universal = problem
        .global_assumptions
        .iter()
        .zip(&problem.split_global_assumptions)
        .filter(|&(&unsplit, _)| is_universal(&problem.graph, unsplit));
    hereditary.split_global_assumptions = universal.map(|(_, &split)| split).collect();
    hereditary.bounds.active_domain = false;
    let mut databases = vec![Facts::default()];
    let max_size = compute_size_bound(problem);
    for size in 1..=max_size.unwrap_or(usize::MAX) {
        let new_facts = list_facts_with_last_value(problem, size);
        check_size("possible facts about one value", new_facts.len(), MAX_NEW_FACTS)?;
        let mut larger = Vec::new();
        let mut seen = FxHashSet::default();
        for (smaller, added) in databases.iter().cartesian_product(0..1u32 << new_facts.len()) {
            budget.check()?;
            let added =
                new_facts.iter().enumerate().filter(|(bit, _)| added >> bit & 1 == 1).map(|(_, fact)| fact);
            let facts =
                Facts { list: smaller.list.iter().chain(added).cloned().collect(), ..Facts::with_size(size) };
            if is_in_scope(&hereditary, &facts, budget)?
                && seen.insert(compute_canonical_form(schema, &facts))
            {
                larger.push(facts);
            }
            check_size("databases of one size", larger.len(), MAX_DATABASE_COUNT)?;
        }
        context.increment_counter("sizes");
        databases = larger;
        if databases.is_empty() {
            break;
        }
        if let Some(witness) = find_witness(context, &databases, size)? {
            return Ok(SolveResult::Sat(witness));
        }
        context.record_progress(PartialResult { max_size: Some(size), ..PartialResult::default() });
    }
    Ok(SolveResult::Unsat)
}

/// A size such that, if a witness exists, one of at most that size exists.
pub(super) fn compute_size_bound(problem: &Problem) -> Option<usize> {
    let Bounds { max_size, active_domain, .. } = problem.bounds;
    let radius =
        problem.graph.get_properties(problem.goal).radius.filter(|_| is_local(problem) && !active_domain);
    let ball = problem
        .bounds
        .get_effective_max_degree()
        .zip(radius)
        .and_then(|(degree, radius)| compute_ball_size(degree, radius as usize));
    max_size.into_iter().chain(ball).chain(bound_witness_size(problem)).min()
}

/// The possible facts that contain the last of `size` values, truncated to `MAX_NEW_FACTS + 1`.
fn list_facts_with_last_value(problem: &Problem, size: usize) -> Vec<Fact> {
    let schema = problem.graph.schema();
    let last = size as ElementId - 1;
    let of_relation = |relation: Relation| {
        let rows = (0..schema[relation].arity()).map(|_| (0..=last).rev()).multi_cartesian_product();
        let is_new = move |fact: &Fact| {
            fact.values.contains(&last) && *fact == fact.clone().canonicalise_direction(schema)
        };
        let is_allowed = move |fact: &Fact| !schema[relation].irreflexive || fact.values[0] != fact.values[1];
        rows.map(move |row| Fact::new(relation, row)).filter(is_new).filter(is_allowed)
    };
    problem.collect_relations().into_iter().flat_map(of_relation).take(MAX_NEW_FACTS + 1).collect()
}

/// Renumbers `facts` so that isomorphic databases nearly always give the same list, and non-isomorphic ones never do.
fn compute_canonical_form(schema: &Schema, facts: &Facts) -> Vec<Fact> {
    let mut signatures = vec![Vec::new(); facts.size];
    for Fact { relation, values } in &facts.list {
        for (column, &value) in values.iter().enumerate() {
            signatures[value as usize]
                .push((*relation, if schema[*relation].symmetric { 0 } else { column }));
        }
    }
    for signatures in &mut signatures {
        signatures.sort_unstable();
    }
    let values = (0..facts.size).sorted_by_key(|&value| &signatures[value]).collect_vec();
    let equal_signature = values
        .chunk_by(|&a, &b| signatures[a] == signatures[b])
        .map(|equal_signature| equal_signature.iter().copied().permutations(equal_signature.len()));
    let renumbered = |order: Vec<Vec<usize>>| {
        let order = order.concat();
        let mut image = facts.map_values(facts.size, |value| {
            order.iter().position(|&v| v == value as usize).map(|v| v as ElementId)
        });
        image.normalise(schema);
        image.list
    };
    equal_signature.multi_cartesian_product().take(720).map(renumbered).min().unwrap_or_default()
}

/// Evaluates the goal at every value of `databases`, each of which has `size` values.
fn find_witness(
    EngineContext { problem, budget, .. }: EngineContext,
    databases: &[Facts],
    size: usize,
) -> Result<Option<Witness>, AbortReason> {
    let databases_per_batch =
        if problem.graph.is_connected(problem.goal) { BATCH_VALUE_COUNT.div_ceil(size) } else { 1 };
    let single_thread_pool = stack::create_single_thread_pool();
    for chunk in databases.chunks(databases_per_batch) {
        budget.charge((chunk.len() * size) as u64 * TICKS_PER_VALUE)?;
        let union = Database::new(problem.graph.schema(), &Facts::disjoint_union(chunk));
        let satisfies_goal = single_thread_pool
            .install(|| BatchEvaluator::new(&problem.graph, &union).evaluate_formula(problem.goal))?;
        for value in satisfies_goal.ones() {
            let root = (value % size) as ElementId;
            let rooted = chunk[value / size]
                .map_values(size, |other| Some((other + size as ElementId - root) % size as ElementId));
            if is_in_scope(problem, &rooted, budget)? {
                return Witness::replay(problem, rooted, budget)?
                    .ok_or(AbortReason::InsufficientPrecision)
                    .map(Some);
            }
        }
    }
    Ok(None)
}
