//! Evaluates assignments of a circuit, and passes the promising ones to the replay.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, ElementId};
use dhncheck_core::number::{FeatureValue, Number};
use itertools::Itertools;

use crate::bounds::{CircuitBounds, Tracking};
use crate::circuit::{ChoiceId, Circuit, InputRow, Literal};
use crate::edited_database::EditedDatabase;
use crate::edits::{Choice, Edits};
use crate::problem::{FeatureProblem, Problem, RootGoal};
use crate::region::Region;
use crate::replay::{Constraint, ReplayOutcome, Witness};

/// An input is first rounded to about this many digits of its range, so that a witness has short numbers.
const SHORT_DIGIT_COUNT: f64 = 3.0;

/// How the search of one circuit ends.
pub enum Conclusion {
    Refuted,
    Satisfied(Witness),
    /// A candidate violates this constraint, which the circuit does not have.
    NeedsConstraint(Constraint),
}

/// The result of an exact check of some assignments.
pub enum ExactOutcome {
    /// None of them satisfies the goal of the circuit.
    GoalIsFalse,
    Inconclusive,
    Concluded(Conclusion),
}

/// An assignment of a circuit.
#[derive(Clone)]
pub struct Point {
    pub made_choices: Vec<ChoiceId>,
    pub inputs: Vec<f64>,
}

pub struct CandidateChecker<'a> {
    pub problem: &'a Problem,
    pub circuit: &'a Circuit,
    pub goal: Literal,
    pub budget: &'a Budget,
    /// The bounds at the point that was evaluated last.
    pub point_bounds: CircuitBounds<'a>,
    /// The value of each input in the data, or for a new row the centre of its range.
    pub original_inputs: Vec<f64>,
    target: RootGoal,
    constraints: &'a [Constraint],
}

impl<'a> CandidateChecker<'a> {
    pub fn new(
        problem: &'a Problem,
        target: RootGoal,
        constraints: &'a [Constraint],
        (circuit, goal): (&'a Circuit, Literal),
        budget: &'a Budget,
    ) -> Self {
        let point_bounds = CircuitBounds::new(circuit, &problem.domain, Tracking::Nothing);
        let original_inputs = list_original_inputs(problem, circuit);
        Self { problem, circuit, goal, budget, point_bounds, original_inputs, target, constraints }
    }

    /// The choices that `choices` imply, themselves included; `None` if they conflict or exceed a budget.
    pub fn complete_choices(&self, choices: &[ChoiceId]) -> Option<Vec<ChoiceId>> {
        let mut region = Region::default();
        region.choices = vec![None; self.circuit.choices.len()];
        choices.iter().for_each(|&id| region.choices[id] = Some(true));
        Some(region.propagate(self.circuit, &self.problem.domain)?.list_made_choices())
    }

    pub fn evaluate_point(&mut self, point: &Point) -> Result<(), AbortReason> {
        let region = Region::from_point(self.circuit, &point.made_choices, point.inputs.clone());
        self.point_bounds.update(&region, self.budget).map(drop)
    }

    /// Replays `point`, which must have been evaluated last, unless its bounds refute the goal.
    pub fn try_evaluated_point(&self, point: &Point) -> Result<Option<Conclusion>, AbortReason> {
        if self.point_bounds.get_truth(self.goal) == Some(false) {
            return Ok(None);
        }
        let attempt_count = if point.inputs.is_empty() { 1 } else { 2 };
        for rounds_inputs in [true, false].into_iter().take(attempt_count) {
            let mut edits = self.convert_choices(&point.made_choices);
            self.add_feature_rows(&mut edits, &point.inputs, rounds_inputs);
            if let ExactOutcome::Concluded(conclusion) = self.replay_edits(edits)? {
                return Ok(Some(conclusion));
            }
        }
        Ok(None)
    }

    /// Replays the choices `made`, with the inputs as in the data.
    pub fn replay_choices(&self, made: &[ChoiceId]) -> Result<ExactOutcome, AbortReason> {
        self.replay_edits(self.convert_choices(made))
    }

    fn replay_edits(&self, edits: Edits) -> Result<ExactOutcome, AbortReason> {
        Ok(match Witness::replay(self.problem, self.target, edits, self.budget) {
            Ok(ReplayOutcome::Accepted(witness)) => ExactOutcome::Concluded(Conclusion::Satisfied(witness)),
            Ok(ReplayOutcome::Violated(constraint)) if !self.constraints.contains(&constraint) => {
                ExactOutcome::Concluded(Conclusion::NeedsConstraint(constraint))
            }
            Ok(ReplayOutcome::GoalIsFalse | ReplayOutcome::Violated(Constraint::Assumption(..))) => {
                ExactOutcome::GoalIsFalse
            }
            Ok(_) | Err(AbortReason::InsufficientPrecision) => ExactOutcome::Inconclusive,
            Err(reason) => return Err(reason),
        })
    }

    fn convert_choices(&self, made: &[ChoiceId]) -> Edits {
        Edits {
            choices: made.iter().map(|&id| self.circuit.get_choice(id).clone()).collect(),
            ..Edits::default()
        }
    }

    fn add_feature_rows(&self, edits: &mut Edits, inputs: &[f64], rounds_inputs: bool) {
        let domain = &self.problem.domain;
        for &InputRow { feature, value, inputs: ref indices } in &self.circuit.input_rows {
            let is_new_row = domain.is_new_row(value);
            let is_moved = |index: usize| is_new_row || inputs[index] != self.original_inputs[index];
            let exists = edits.choices.contains(&Choice::InsertRow(value))
                || !is_new_row && !edits.choices.contains(&Choice::DeleteRow(value));
            if !exists || !indices.clone().any(is_moved) {
                continue;
            }
            let mut row = domain.get_original_row(feature, value);
            for (coordinate, index) in indices.clone().enumerate().filter(|&(_, index)| is_moved(index)) {
                let [low, high] = domain.compute_feature_range(feature, value, coordinate);
                let range = self.circuit.input_ranges[index];
                let decimal_places = (SHORT_DIGIT_COUNT - range.width().log10()).clamp(-290.0, 290.0) as i32;
                row[coordinate] = match inputs[index] {
                    number if number <= range.low => low,
                    number if number >= range.high => high,
                    number if rounds_inputs => {
                        FeatureValue::from_rounded_float(number, decimal_places).clamp(low, high)
                    }
                    number => FeatureValue::from_float(number).unwrap_or(FeatureValue::ZERO).clamp(low, high),
                };
            }
            edits.feature_rows.insert((feature, value), row);
        }
    }

    /// Decides exactly whether some inputs satisfy the goal of the circuit if just the choices `made` are made.
    pub fn solve_for_inputs(&self, made: &[ChoiceId]) -> Result<ExactOutcome, AbortReason> {
        let Problem { graph, domain, .. } = self.problem;
        let mut edits = self.convert_choices(made);
        let edited = EditedDatabase::new(domain, &edits);
        let assumptions = self.constraints.iter().filter_map(|constraint| match *constraint {
            Constraint::Assumption(index, value) if edited.contains_value(value) => {
                Some((self.problem.assumptions[index].split, value))
            }
            _ => None,
        });
        let goal = (self.problem.goals[self.target.goal_index].split, self.target.root);
        let (formulas, centres): (Vec<_>, Vec<_>) = [goal].into_iter().chain(assumptions).unzip();
        let radius = graph.merge_properties(formulas.iter().copied()).radius;
        let ball = edited.collect_ball(&centres, radius, &self.problem.edge_relations);
        let local_ids =
            centres.iter().map(|centre| ball.get_index_of(centre).map(|index| index as ElementId));
        let Some(local_ids) = local_ids.collect::<Option<Vec<_>>>() else {
            return Ok(ExactOutcome::GoalIsFalse);
        };
        let compute_range = |(feature, coordinate, value)| {
            domain.compute_feature_range(feature, ball[value as usize], coordinate)
        };
        let feature_problem = FeatureProblem {
            graph,
            database: &Database::new(&domain.schema, &edited.extract_subdatabase(&ball).facts),
            conjuncts: &formulas.into_iter().zip(local_ids).collect_vec(),
            compute_range: &compute_range,
        };
        let solution = match (self.problem.feature_solver)(&feature_problem, self.budget) {
            Ok(Some(solution)) => solution,
            Ok(None) => return Ok(ExactOutcome::GoalIsFalse),
            Err(reason) if reason.is_budget_expiry() => return Err(reason),
            Err(_) => return Ok(ExactOutcome::Inconclusive),
        };
        for ((feature, coordinate, local_id), number) in solution {
            let value = ball[local_id as usize];
            let original_row = domain.get_original_row(feature, value);
            if number != original_row[coordinate] {
                edits.feature_rows.entry((feature, value)).or_insert(original_row)[coordinate] = number;
            }
        }
        // A solution that the replay rejects is spurious, and says nothing about other inputs.
        Ok(match self.replay_edits(edits)? {
            ExactOutcome::GoalIsFalse => ExactOutcome::Inconclusive,
            outcome => outcome,
        })
    }
}

pub fn list_original_inputs(problem: &Problem, circuit: &Circuit) -> Vec<f64> {
    let mut inputs = circuit.input_ranges.iter().map(Number::to_approximate_f64).collect_vec();
    for InputRow { feature, value, inputs: indices } in &circuit.input_rows {
        let row = problem.domain.database().feature_table().get(*feature, *value).unwrap_or_default();
        inputs[indices.clone()].iter_mut().zip(row).for_each(|(input, number)| *input = number.to_f64());
    }
    inputs
}
