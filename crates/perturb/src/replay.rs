//! Exact evaluation of a candidate. It alone constructs a [`Witness`].

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, ElementId, Fact, Relation, Tuple};
use dhncheck_core::term::{ConstructFlags, Formula};
use dhncheck_eval::evaluator::FilteredEvaluator;
use itertools::Itertools;

use crate::domain::{Domain, FactStatus};
use crate::edited_database::{EditedDatabase, Subdatabase};
use crate::edits::{Choice, EditList, Edits};
use crate::problem::{Problem, RootGoal};

/// Edits that the scope permits, after which a root satisfies its goal.
#[derive(Clone, Debug)]
pub struct Witness {
    target: RootGoal,
    edits: Edits,
}

/// One instance of a declaration, an assumption or a bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Constraint {
    /// At most one fact of the relation agrees with `row` on the columns `key`.
    Key {
        relation: Relation,
        key: Vec<usize>,
        row: Tuple,
    },
    /// If the value is deleted, no fact mentions it.
    NoDanglingReference(ElementId),
    MaxDegree(ElementId),
    MaxSize,
    /// If the value exists, it occurs in a fact.
    ActiveDomain(ElementId),
    /// If the value exists, it satisfies the assumption of this index.
    Assumption(usize, ElementId),
}

pub enum ReplayOutcome {
    Accepted(Witness),
    /// The scope does not permit the edits.
    NotPermitted,
    GoalIsFalse,
    Violated(Constraint),
}

impl Witness {
    pub(crate) fn replay(
        problem: &Problem,
        target: RootGoal,
        edits: Edits,
        budget: &Budget,
    ) -> Result<ReplayOutcome, AbortReason> {
        let edited = EditedDatabase::new(&problem.domain, &edits);
        if !is_permitted(&problem.domain, &edits, &edited) {
            return Ok(ReplayOutcome::NotPermitted);
        }
        if let Some(constraint) = find_structural_violation(problem, &edits, &edited) {
            return Ok(ReplayOutcome::Violated(constraint));
        }
        let goal = problem.goals[target.goal_index].split;
        if !edited.contains_value(target.root)
            || find_falsifying_value(problem, &edited, goal, &[target.root], budget)?.is_some()
        {
            return Ok(ReplayOutcome::GoalIsFalse);
        }
        Ok(match find_assumption_violation(problem, &edits, &edited, budget)? {
            Some(constraint) => ReplayOutcome::Violated(constraint),
            None => ReplayOutcome::Accepted(Self { target, edits }),
        })
    }

    pub fn target(&self) -> RootGoal {
        self.target
    }

    pub(crate) fn edits(&self) -> &Edits {
        &self.edits
    }

    /// The number of edits, in which a row counts once.
    pub fn count_edits(&self) -> usize {
        self.edits.count_edits()
    }

    pub fn list_edits(&self, problem: &Problem) -> EditList {
        EditedDatabase::new(&problem.domain, &self.edits).list_edits()
    }

    /// The part of the edited database within `radius` of the root, or all of it. The root is value 0.
    pub fn extract_neighbourhood(&self, problem: &Problem, radius: Option<u32>) -> Subdatabase {
        let edited = EditedDatabase::new(&problem.domain, &self.edits);
        let schema = &problem.domain.schema;
        let relations = schema.relations().filter(|&relation| schema[relation].arity() > 1).collect_vec();
        edited.extract_subdatabase(&edited.collect_ball(&[self.target.root], radius, &relations))
    }
}

/// Whether each change is of a permitted kind, and all together are within the budgets.
fn is_permitted(domain: &Domain, edits: &Edits, edited: &EditedDatabase) -> bool {
    let is_permitted_choice = |choice: &Choice| match choice {
        Choice::InsertRow(value) => domain.is_new_row(*value),
        Choice::DeleteRow(value) => domain.is_deletable_row(*value),
        Choice::InsertFact(fact)
        | Choice::DeleteFact(fact)
        | Choice::RowFact(fact)
        | Choice::AuxiliaryFact(fact) => {
            domain.get_fact_status(fact.relation, &fact.values) == FactStatus::Variable(choice.clone())
                && fact.values.iter().all(|&value| !domain.is_new_row(value) || edited.contains_value(value))
        }
    };
    let has_permitted_features = edits.feature_rows.iter().all(|(&(feature, value), row)| {
        let original_row = domain.get_original_row(feature, value);
        let is_in_range = |(coordinate, number)| {
            let [low, high] = domain.compute_feature_range(feature, value, coordinate);
            (low..=high).contains(number)
        };
        domain.has_type(value, domain.schema[feature].entity())
            && row
                .iter()
                .enumerate()
                .filter(|&(index, number)| *number != original_row[index])
                .all(is_in_range)
    });
    let respects_value_limit = |limit: usize| {
        domain.count_occurrences(edits.choices.iter()).into_values().all(|edit_count| edit_count <= limit)
    };
    edits.choices.iter().all(is_permitted_choice)
        && has_permitted_features
        && edits.count_edits() <= domain.perturbation.max_edits
        && domain.perturbation.max_edits_per_value.is_none_or(respects_value_limit)
}

/// The values whose facts `edits` change.
fn list_edited_values(domain: &Domain, edits: &Edits) -> Vec<ElementId> {
    edits.choices.iter().flat_map(|choice| domain.list_affected_values(choice)).unique().collect()
}

/// Finds a violated declaration or bound. The data satisfies them, so only the edited values are checked.
fn find_structural_violation(
    problem: &Problem,
    edits: &Edits,
    edited: &EditedDatabase,
) -> Option<Constraint> {
    let Problem { domain, bounds, .. } = problem;
    if bounds.max_size.is_some_and(|max_size| edited.size() > max_size) {
        return Some(Constraint::MaxSize);
    }
    let find_value_violation = |value: ElementId| {
        let has_fact = || edited.iter_declared_facts(value).next().is_some();
        let compute_degree = || {
            let neighbours = edited.iter_declared_facts(value).flat_map(|fact| fact.values);
            neighbours.filter(|&neighbour| neighbour != value).unique().count()
        };
        if !edited.contains_value(value) {
            has_fact().then_some(Constraint::NoDanglingReference(value))
        } else if bounds.active_domain && !has_fact() {
            Some(Constraint::ActiveDomain(value))
        } else {
            bounds.max_degree.filter(|&limit| compute_degree() > limit).map(|_| Constraint::MaxDegree(value))
        }
    };
    let mut added_facts = edits.choices.iter().filter_map(Choice::get_added_fact);
    (list_edited_values(domain, edits).into_iter().find_map(find_value_violation))
        .or_else(|| added_facts.find_map(|fact| find_key_violation(domain, edited, fact)))
}

fn find_key_violation(domain: &Domain, edited: &EditedDatabase, fact: &Fact) -> Option<Constraint> {
    let relation = fact.relation;
    domain.schema[relation].proper_keys().find_map(|key| {
        let has_conflict = |row: &Tuple| {
            let facts = edited.iter_facts(relation, row[key[0]]);
            facts.filter(|other| domain.agrees_on_key(other, key, row)).count() > 1
        };
        let row = domain.iter_directions(fact).find(has_conflict)?;
        Some(Constraint::Key { relation, key: key.clone(), row })
    })
}

/// Checks each assumption at the values whose receptive field has a change. The data satisfies it at the others.
fn find_assumption_violation(
    problem: &Problem,
    edits: &Edits,
    edited: &EditedDatabase,
    budget: &Budget,
) -> Result<Option<Constraint>, AbortReason> {
    for (index, assumption) in problem.assumptions.iter().enumerate() {
        let properties = problem.graph.get_properties(assumption.split);
        let mut changed_values = list_edited_values(&problem.domain, edits);
        if properties.constructs.contains(ConstructFlags::NUMERIC_FEATURE) {
            changed_values.extend(edits.feature_rows.keys().map(|&(_, value)| value));
        }
        if changed_values.is_empty() {
            continue;
        }
        let values =
            Vec::from_iter(edited.collect_ball(&changed_values, properties.radius, &problem.edge_relations));
        if let Some(value) = find_falsifying_value(problem, edited, assumption.split, &values, budget)? {
            return Ok(Some(Constraint::Assumption(index, value)));
        }
    }
    Ok(None)
}

/// The first of the distinct, existing `values` at which `formula` is false.
fn find_falsifying_value(
    problem: &Problem,
    edited: &EditedDatabase,
    formula: Formula,
    values: &[ElementId],
    budget: &Budget,
) -> Result<Option<ElementId>, AbortReason> {
    let ball =
        edited.collect_ball(values, problem.graph.get_properties(formula).radius, &problem.edge_relations);
    budget.charge(ball.len() as u64 * 8)?;
    let database = Database::new(&problem.domain.schema, &edited.extract_subdatabase(&ball).facts);
    let mut evaluator = FilteredEvaluator::new(&problem.graph, &database, budget);
    for (local_id, &value) in (0..).zip(values) {
        if !evaluator.evaluate_formula(formula, local_id)? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}
