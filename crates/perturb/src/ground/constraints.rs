//! Grounds a goal, together with instances of declarations, assumptions and bounds.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::{ElementId, Fact};
use indexmap::IndexMap;
use itertools::Itertools;

use super::grounder::Grounder;
use crate::circuit::Literal;
use crate::domain::FactStatus;
use crate::edits::Choice;
use crate::problem::RootGoal;
use crate::replay::Constraint;

impl Grounder<'_> {
    /// The literal that the root exists and satisfies its goal, and that all `constraints` hold.
    pub fn ground_goal(
        &mut self,
        target: RootGoal,
        constraints: &[Constraint],
    ) -> Result<Literal, AbortReason> {
        let goal = self.problem.goals[target.goal_index].rewritten;
        let mut conjuncts =
            vec![self.ground_formula(goal, target.root)?, self.builder.add_existence(target.root)];
        for constraint in constraints {
            conjuncts.push(self.ground_constraint(constraint)?);
        }
        Ok(self.builder.add_conjunction(conjuncts))
    }

    fn ground_constraint(&mut self, constraint: &Constraint) -> Result<Literal, AbortReason> {
        let problem = self.problem;
        let domain = &problem.domain;
        Ok(match *constraint {
            Constraint::Key { relation, ref key, ref row } => {
                let facts = domain.list_potential_facts(relation, row[key[0]])?;
                let conflicting_facts = facts.iter().filter(|fact| domain.agrees_on_key(fact, key, row));
                let presences = conflicting_facts.map(|fact| self.ground_presence(fact)).collect_vec();
                self.builder.add_cardinality_limit(&presences, 1)
            }
            Constraint::NoDanglingReference(value) => {
                let disjuncts = [self.builder.add_existence(value), !self.ground_occurrence(value)?];
                self.builder.add_disjunction(disjuncts)
            }
            Constraint::ActiveDomain(value) => {
                let disjuncts = [!self.builder.add_existence(value), self.ground_occurrence(value)?];
                self.builder.add_disjunction(disjuncts)
            }
            Constraint::MaxDegree(value) => {
                let adjacencies = self.ground_adjacencies(value)?;
                self.builder
                    .add_cardinality_limit(&adjacencies, problem.bounds.max_degree.unwrap_or(usize::MAX))
            }
            Constraint::MaxSize => {
                let existences =
                    domain.iter_values(None).map(|value| self.builder.add_existence(value)).collect_vec();
                self.builder.add_cardinality_limit(&existences, problem.bounds.max_size.unwrap_or(usize::MAX))
            }
            Constraint::Assumption(index, value) => {
                let is_satisfied = self.ground_formula(problem.assumptions[index].rewritten, value)?;
                let disjuncts = [!self.builder.add_existence(value), is_satisfied];
                self.builder.add_disjunction(disjuncts)
            }
        })
    }

    /// The literal that the edited database lists `fact`. A fact of the data is deleted with a row that owns it.
    fn ground_presence(&mut self, fact: &Fact) -> Literal {
        let domain = &self.problem.domain;
        let mut conditions = vec![self.builder.add_fact(fact.relation, &fact.values)];
        let status = domain.get_fact_status(fact.relation, &fact.values);
        if matches!(status, FactStatus::Present | FactStatus::Variable(Choice::DeleteFact(_))) {
            conditions.extend(domain.iter_owners(fact).map(|owner| self.builder.add_existence(owner)));
        }
        self.builder.add_conjunction(conditions)
    }

    /// Each potential fact that mentions `value`, with the literal of its presence.
    fn ground_facts(&mut self, value: ElementId) -> Result<Vec<(Fact, Literal)>, AbortReason> {
        let domain = &self.problem.domain;
        let mut facts = Vec::new();
        for relation in domain.schema.relations().filter(|&relation| !domain.is_auxiliary(relation)) {
            for fact in domain.list_potential_facts(relation, value)? {
                self.budget.tick()?;
                let presence = self.ground_presence(&fact);
                facts.push((fact, presence));
            }
        }
        Ok(facts)
    }

    /// The literal that some fact mentions `value`.
    fn ground_occurrence(&mut self, value: ElementId) -> Result<Literal, AbortReason> {
        let facts = self.ground_facts(value)?;
        Ok(self.builder.add_disjunction(facts.into_iter().map(|(_, presence)| presence)))
    }

    /// For each potential neighbour of `value`, the literal that they share a fact.
    fn ground_adjacencies(&mut self, value: ElementId) -> Result<Vec<Literal>, AbortReason> {
        let mut shared_facts = IndexMap::<ElementId, Vec<Literal>>::new();
        for (fact, presence) in self.ground_facts(value)? {
            for neighbour in fact.values.into_iter().filter(|&neighbour| neighbour != value) {
                shared_facts.entry(neighbour).or_default().push(presence);
            }
        }
        Ok(shared_facts.into_values().map(|presences| self.builder.add_disjunction(presences)).collect())
    }
}
