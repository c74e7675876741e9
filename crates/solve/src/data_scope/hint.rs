//! Witnesses for the scope of all databases that come from real data: its own values, or values near them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{ElementId, Feature, NamedDatabase, Schema};
use dhncheck_core::number::Rational;
use dhncheck_core::query::Classifier;
use dhncheck_core::term::{Formula, TermGraph};
use dhncheck_eval::evaluation::evaluate_formula_at;
use dhncheck_perturb::{self as perturb, DataScope, Noise, Perturbation, RootGoal, Subdatabase};
use itertools::Itertools;

use super::search::{DataSearchOutcome, create_perturbation_problem, search_targets};
use crate::named_witness::NamedWitness;
use crate::options::Options;
use crate::problem::Problem;
use crate::witness::Witness;

/// The number of values that are tried as the root of a witness.
const MAX_ROOT_COUNT: usize = 16;
/// A neighbourhood that violates an assumption is widened by up to this many facts, and then to the whole database.
const MAX_EXTRA_RADIUS: u32 = 2;
const MAX_SHRINK_TIMEOUT: Duration = Duration::from_millis(300);
/// The steps of the outward search: the noise as a percentage of each feature's range, and the number of edits.
const OUTWARD_STEPS: [(u8, usize); 5] = [(1, 0), (5, 0), (10, 1), (30, 2), (100, 4)];

/// The values of a database that satisfy the goal of a question.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataMatches {
    /// Their names, in the order of the data.
    pub names: Vec<String>,
    /// Their ids in the data.
    pub values: Vec<ElementId>,
    /// The number of values that some classifier of the question applies to.
    pub applicable_count: usize,
}

/// Evaluates `goal`, which is that of a question about `classifiers`, on `data`.
pub fn find_data_matches(
    graph: &TermGraph,
    goal: Formula,
    classifiers: &[&Classifier],
    data: &NamedDatabase,
) -> Result<DataMatches, AbortReason> {
    let is_applicable = |&value: &ElementId| {
        classifiers.iter().any(|classifier| classifier.applies_to(&data.database, value))
    };
    let applicable = data.database.values().filter(is_applicable).collect_vec();
    let truths =
        evaluate_formula_at(graph, &data.database, goal, &applicable).map_err(|(_, reason)| reason)?;
    let values =
        applicable.iter().zip(truths).filter_map(|(&value, is_true)| is_true.then_some(value)).collect_vec();
    Ok(DataMatches {
        names: values.iter().map(|&value| data.names[value as usize].to_owned()).collect(),
        applicable_count: applicable.len(),
        values,
    })
}

/// Returns a small part of `data` that is in scope, and in which one of `roots` satisfies `goal`.
pub fn find_witness_in_data(
    graph: &TermGraph,
    assumptions: &[Formula],
    goal: Formula,
    (data, roots): (&Arc<NamedDatabase>, &[ElementId]),
    options: &Options,
) -> Option<NamedWitness> {
    let started = Instant::now();
    let scope = DataScope { data: Arc::clone(data), roots: None, perturbation: Perturbation::default() };
    let extractor = Extractor::new(graph, assumptions, goal, data, options);
    let problem = create_perturbation_problem(graph, &[goal], &[], &scope, options);
    roots.iter().take(MAX_ROOT_COUNT).find_map(|&root| {
        extractor.search(
            &problem,
            &[RootGoal { root, goal_index: 0 }],
            &options.with_remaining_timeout(started),
        )
    })
}

/// Perturbs the values of `data` that are nearest to satisfying `goal`, in growing steps, until one does. Returns a
/// small part of that database that is in scope.
pub fn find_witness_near_data(
    graph: &TermGraph,
    assumptions: &[Formula],
    goal: Formula,
    data: &Arc<NamedDatabase>,
    options: &Options,
) -> Option<NamedWitness> {
    let started = Instant::now();
    let extractor = Extractor::new(graph, assumptions, goal, data, options);
    let create_problem = |(percent, max_edits): (u8, usize)| {
        let perturbation = build_outward_perturbation(graph.schema(), percent, max_edits);
        let scope = DataScope { data: Arc::clone(data), roots: None, perturbation };
        create_perturbation_problem(graph, &[goal], assumptions, &scope, options)
    };
    let problem = create_problem(OUTWARD_STEPS[0]);
    let targets =
        problem.list_all_roots(0).into_iter().map(|root| RootGoal { root, goal_index: 0 }).collect_vec();
    let budget = Budget::from_deadline(options.compute_deadline()).with_cancellation(&options.cancellation);
    let mut targets =
        perturb::rank_by_margin(&problem, &targets, &budget.with_fraction(0.5)).unwrap_or(targets);
    targets.truncate(MAX_ROOT_COUNT);
    OUTWARD_STEPS.into_iter().zip((1..=OUTWARD_STEPS.len() as u32).rev()).find_map(
        |(step, remaining_step_count)| {
            let remaining = options.with_remaining_timeout(started);
            extractor.search(
                &create_problem(step),
                &targets,
                &Options { timeout: remaining.timeout / remaining_step_count, ..remaining },
            )
        },
    )
}

/// Noise on every feature, and edits of labels, of existing facts, and of the rows that keys tie to other rows.
fn build_outward_perturbation(schema: &Schema, percent: u8, max_edits: usize) -> Perturbation {
    let add_noise = |feature: Feature| {
        let width = schema[feature].high.to_rational() - schema[feature].low.to_rational();
        (feature, Noise::new(width * Rational::from(percent) / Rational::from(100u8), false))
    };
    let (entities, others): (Vec<_>, Vec<_>) =
        schema.relations().partition(|&relation| schema[relation].is_entity);
    let labels = others.iter().copied().filter(|&relation| schema[relation].arity() == 1);
    Perturbation {
        max_edits,
        max_edits_per_value: None,
        insertable: labels.chain(entities).collect(),
        deletable: others,
        noise: schema.features().map(add_noise).collect(),
    }
}

/// Turns witnesses of a data scope into witnesses of the scope of all databases.
struct Extractor<'a> {
    problem: Problem,
    data: &'a NamedDatabase,
}

impl<'a> Extractor<'a> {
    fn new(
        graph: &TermGraph,
        assumptions: &[Formula],
        goal: Formula,
        data: &'a NamedDatabase,
        options: &Options,
    ) -> Self {
        Self { problem: Problem::new(graph.clone(), goal, assumptions, options.bounds), data }
    }

    fn search(
        &self,
        problem: &perturb::Problem,
        targets: &[RootGoal],
        options: &Options,
    ) -> Option<NamedWitness> {
        let DataSearchOutcome::Sat(witness) = search_targets(problem, targets, options) else { return None };
        let create_shrink_budget =
            || options.create_budget(options.for_optional_search(MAX_SHRINK_TIMEOUT).compute_deadline());
        let (witness, _) = perturb::shrink_witness(problem, witness, &create_shrink_budget());
        let goal_radius = self.problem.graph.get_properties(self.problem.split_goal).radius;
        let radii = goal_radius
            .into_iter()
            .flat_map(|radius| (radius..=radius + MAX_EXTRA_RADIUS).map(Some))
            .chain([None]);
        let budget = options.create_budget(options.compute_deadline());
        let mut neighbourhoods = radii.map(|radius| witness.extract_neighbourhood(problem, radius));
        let mut part = neighbourhoods.find(|part| self.is_witness(part, &budget) == Ok(true))?;
        let is_minimal = self.remove_values(&mut part, &create_shrink_budget()).is_ok();

        let mut edits = witness.list_edits(problem);
        edits.feature_rows.retain(|(_, value, _)| part.original_ids.contains(value));
        let mut named = NamedWitness::new(self.problem.graph.schema(), self.data, &part, edits, is_minimal);
        for facts in [&mut named.edits.inserted, &mut named.edits.deleted] {
            facts.retain(|(_, names)| names.iter().all(|name| named.database.names.find(name).is_some()));
        }
        Some(named)
    }

    fn is_witness(&self, part: &Subdatabase, budget: &Budget) -> Result<bool, AbortReason> {
        Ok(Witness::replay(&self.problem, part.facts.clone(), budget)?.is_some())
    }

    /// Removes values other than the root, in chunks of halving size, and the farthest first.
    fn remove_values(&self, part: &mut Subdatabase, budget: &Budget) -> Result<(), AbortReason> {
        let mut chunk_size = part.facts.size.div_ceil(2);
        loop {
            let initial_size = part.facts.size;
            let mut end = initial_size;
            while end > 1 {
                budget.check()?;
                let removed = end.saturating_sub(chunk_size).max(1)..end;
                let mut original_ids = part.original_ids.clone();
                original_ids.drain(removed.clone());
                let facts = part.facts.restrict_to(|value| !removed.contains(&(value as usize)));
                let smaller = Subdatabase { original_ids, facts };
                if self.is_witness(&smaller, budget)? {
                    *part = smaller;
                }
                end = removed.start;
            }
            if chunk_size == 1 && part.facts.size == initial_size {
                return Ok(());
            }
            chunk_size = chunk_size.div_ceil(2);
        }
    }
}
