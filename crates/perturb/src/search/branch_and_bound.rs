//! Depth-first branch and bound on choices, and on the ranges of inputs and neurons.
//!
//! A region is closed if its bounds refute the goal. If the goal depends on no free choice there, it has the same truth
//! value as with none of them made, so an exact check of that one set of choices may close the region too.

use std::collections::VecDeque;

use dhncheck_core::budget::AbortReason;
use dhncheck_core::number::{Interval, Number};
use dhncheck_core::term::ConstructFlags;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::assess::{Assessment, Assessor, Guide};
use super::candidate::{CandidateChecker, Conclusion, ExactOutcome, Point};
use super::split_heuristic::SplitPoint;
use crate::bounds::{BackwardPass, CircuitBounds, Tracking};
use crate::circuit::{ChoiceId, NodeId, Operation};
use crate::region::{Region, Split};

/// The number of sets of bounds that are kept. Each serves one budget, since a new budget changes every node.
const MAX_BOUNDS_COUNT: usize = 8;
/// With more coordinates than this, a circuit has one set of bounds.
const MAX_CACHED_COORDINATES: usize = 1 << 18;
/// Up to this many splits, a neuron or the output of a `max` may be split while choices are still free.
const MAX_EARLY_SPLITS: usize = 24;
/// One split in this many is of the widest input, so that every input converges.
const WIDEST_INPUT_PERIOD: usize = 4;
/// A trained network goes to the exact solver only after this many splits, and only up to this size.
const MIN_SPLITS_FOR_SOLVER: usize = 40;
const MAX_SOLVER_COORDINATES: usize = 2_000;
const MAX_SPLITS: usize = 200;
/// One bound selects up to this many choices to branch on, while the gains of the others exceed the margin by the factor.
const MAX_CHOICES_PER_BOUND: usize = 3;
const FAR_FACTOR: f64 = 1.3;
/// The search gives up after this many regions that neither bounds nor exact checks decide.
const MAX_UNDECIDED_REGIONS: usize = 16;

pub struct BranchAndBound<'a> {
    stack: Vec<Region>,
    bounds_by_budget: Vec<Option<CircuitBounds<'a>>>,
    backward: BackwardPass,
    /// For each set of choices that went to the exact solver, whether that refuted it.
    solver_results: FxHashMap<Vec<ChoiceId>, bool>,
    undecided_count: usize,
    /// The number of regions that were expanded.
    pub region_count: u64,
    is_trained: bool,
    coordinate_count: usize,
}

/// The variables that may affect the goal or a split coordinate in a region.
struct Dependencies {
    /// The free choice that is nearest to the goal.
    choice: Option<ChoiceId>,
    input_nodes: Vec<NodeId>,
}

impl<'a> BranchAndBound<'a> {
    pub fn new(checker: &CandidateChecker<'a>) -> Self {
        let CandidateChecker { problem, circuit, .. } = checker;
        let coordinate_count = circuit.count_coordinates();
        let bounds_count = if coordinate_count > MAX_CACHED_COORDINATES { 1 } else { MAX_BOUNDS_COUNT };
        Self {
            stack: vec![Region::new(circuit, &problem.domain)],
            bounds_by_budget: std::iter::repeat_with(|| None).take(bounds_count).collect(),
            backward: BackwardPass::default(),
            solver_results: FxHashMap::default(),
            undecided_count: 0,
            region_count: 0,
            is_trained: problem
                .goals
                .iter()
                .any(|goal| problem.graph.uses_any(goal.split, ConstructFlags::TRAINED)),
            coordinate_count,
        }
    }

    pub fn expand_next_region(
        &mut self,
        checker: &mut CandidateChecker<'a>,
    ) -> Result<Option<Conclusion>, AbortReason> {
        if self.undecided_count >= if self.stack.is_empty() { 1 } else { MAX_UNDECIDED_REGIONS } {
            return Err(AbortReason::InsufficientPrecision);
        }
        let Some(region) = self.stack.pop() else { return Ok(Some(Conclusion::Refuted)) };
        self.region_count += 1;
        let slot = region.remaining_edits % self.bounds_by_budget.len();
        let mut bounds = self.bounds_by_budget[slot].take().unwrap_or_else(|| {
            CircuitBounds::new(checker.circuit, &checker.problem.domain, Tracking::Everything)
        });
        let conclusion = self.expand_region(checker, &mut bounds, region);
        self.bounds_by_budget[slot] = Some(bounds);
        conclusion
    }

    fn expand_region(
        &mut self,
        checker: &mut CandidateChecker,
        bounds: &mut CircuitBounds,
        mut region: Region,
    ) -> Result<Option<Conclusion>, AbortReason> {
        let (circuit, domain) = (checker.circuit, &checker.problem.domain);
        if !bounds.update(&region, checker.budget)? {
            return Ok(None);
        }
        let mut assessor = Assessor::new(bounds, &mut self.backward, Some(&mut region), checker.budget);
        let Some(Assessment { excluded_choices, guide }) = assessor.assess_literal(checker.goal)? else {
            return Ok(None);
        };
        if !circuit.input_ranges.is_empty() || bounds.get_truth(checker.goal) == Some(true) {
            let point = select_point(checker, bounds, &region, guide.as_deref());
            checker.evaluate_point(&point)?;
            if let Some(conclusion) = checker.try_evaluated_point(&point)? {
                return Ok(Some(conclusion));
            }
        }
        excluded_choices.ones().for_each(|id| region.choices[id] = Some(false));
        let Some(region) = region.propagate(circuit, domain) else { return Ok(None) };

        let best_split = guide.as_ref().and_then(|guide| guide.split_heuristic.select_split());
        let split_point = best_split.map(|(_, point)| point);
        let choices =
            guide.map_or_default(|guide| select_choices(&guide, &region, !circuit.input_ranges.is_empty()));
        let is_early_split = |&(gain, point): &(f64, SplitPoint)| {
            self.is_trained
                && region.splits.len() < MAX_EARLY_SPLITS
                && !matches!(circuit.nodes[point.node].operation, Operation::Input(_))
                && choices.first().is_none_or(|&(_, coefficient)| coefficient < gain)
        };
        if let Some((_, point)) = best_split.filter(is_early_split) {
            self.push_splits(region, point);
        } else if !choices.is_empty() {
            self.push_decisions(checker, region, &choices.into_iter().map(|(id, _)| id).collect_vec());
        } else if !excluded_choices.is_clear() {
            self.stack.push(region);
        } else {
            let Dependencies { choice, input_nodes } = find_dependencies(checker, bounds, &region);
            match choice {
                Some(choice) => self.push_decisions(checker, region, &[choice]),
                None if input_nodes.is_empty() => {
                    return Ok(self.conclude_leaf(checker.replay_choices(&region.list_made_choices())?));
                }
                None => {
                    return self.branch_on_inputs(
                        checker,
                        region,
                        split_point,
                        find_widest_input(bounds, &input_nodes),
                    );
                }
            }
        }
        Ok(None)
    }

    fn conclude_leaf(&mut self, outcome: ExactOutcome) -> Option<Conclusion> {
        match outcome {
            ExactOutcome::GoalIsFalse => {}
            ExactOutcome::Inconclusive => self.undecided_count += 1,
            ExactOutcome::Concluded(conclusion) => return Some(conclusion),
        }
        None
    }

    /// Continues in a `region` in which only inputs affect the goal.
    fn branch_on_inputs(
        &mut self,
        checker: &CandidateChecker,
        region: Region,
        best_split: Option<SplitPoint>,
        widest_input: Option<SplitPoint>,
    ) -> Result<Option<Conclusion>, AbortReason> {
        let split_count = region.splits.len();
        let split_point = match (split_count + 1).is_multiple_of(WIDEST_INPUT_PERIOD) {
            true => widest_input.or(best_split),
            false => best_split.or(widest_input),
        };
        let split_point = split_point.filter(|_| split_count < MAX_SPLITS);
        let is_stuck = split_count >= MIN_SPLITS_FOR_SOLVER || split_point.is_none();
        let made = region.list_made_choices();
        if (!self.is_trained || is_stuck && self.coordinate_count <= MAX_SOLVER_COORDINATES)
            && !self.solver_results.contains_key(&made)
        {
            let is_refuted = match checker.solve_for_inputs(&made)? {
                ExactOutcome::Concluded(conclusion) => return Ok(Some(conclusion)),
                outcome => matches!(outcome, ExactOutcome::GoalIsFalse),
            };
            self.solver_results.insert(made.clone(), is_refuted);
        }
        match split_point {
            _ if self.solver_results.get(&made) == Some(&true) => {}
            Some(point) => self.push_splits(region, point),
            None => self.undecided_count += 1,
        }
        Ok(None)
    }

    /// Partitions `region` by the first of the free `choices` that is made, if any. Those are explored in order.
    fn push_decisions(&mut self, checker: &CandidateChecker, mut region: Region, choices: &[ChoiceId]) {
        let (circuit, domain) = (checker.circuit, &checker.problem.domain);
        let mut subregions = Vec::new();
        for &choice in choices {
            subregions.extend(region.decide_choice(circuit, domain, choice, true));
            region.choices[choice] = Some(false);
        }
        subregions.extend(region.propagate(circuit, domain));
        self.stack.extend(subregions.into_iter().rev());
    }

    fn push_splits(&mut self, region: Region, SplitPoint { node, coordinate, threshold }: SplitPoint) {
        let halves = [
            Interval { high: threshold, ..Interval::UNBOUNDED },
            Interval { low: threshold, ..Interval::UNBOUNDED },
        ];
        for range in halves {
            let mut half = region.clone();
            half.splits.push(Split { node, coordinate, range });
            self.stack.push(half);
        }
    }
}

/// The free choices that raise the bound the most, with their coefficients. The list continues while the bound without them is so
/// large that computing it again would not close the region.
fn select_choices(guide: &Guide, region: &Region, has_inputs: bool) -> Vec<(ChoiceId, f64)> {
    let coefficients =
        guide.bound.coefficients.iter().map(|(&symbol, &coefficient)| (symbol as usize, coefficient));
    let mut candidates = coefficients
        .filter(|&(id, coefficient)| coefficient > 0.0 && region.choices.get(id) == Some(&None))
        .collect_vec();
    candidates.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    let sum_gains = |skipped_count: usize| -> f64 {
        candidates
            .iter()
            .skip(skipped_count)
            .take(region.remaining_edits)
            .map(|(_, coefficient)| coefficient)
            .sum()
    };
    let margin = sum_gains(0) - guide.bound.upper_bound;
    let is_far_from_closing =
        |&skipped_count: &usize| margin > 0.0 && sum_gains(skipped_count) > FAR_FACTOR * margin;
    // After the last edit, a region is evaluated at far less cost than this bound had.
    let is_last_edit = region.remaining_edits == 1 && !has_inputs;
    let far_count = (1..MAX_CHOICES_PER_BOUND).take_while(is_far_from_closing).count();
    let count = if is_last_edit { candidates.len() } else { 1 + far_count };
    candidates.truncate(count);
    candidates
}

/// The point of `region` at which the linear bound of `guide` is largest if no further choice is made.
fn select_point(
    checker: &CandidateChecker,
    bounds: &CircuitBounds,
    region: &Region,
    guide: Option<&Guide>,
) -> Point {
    let mut ranges = checker.circuit.input_ranges.clone();
    let mut inputs = checker.original_inputs.clone();
    for split in &region.splits {
        if let Operation::Input(start) = checker.circuit.nodes[split.node].operation {
            ranges[start + split.coordinate] = bounds.get_ranges(split.node)[split.coordinate];
            inputs[start + split.coordinate] = ranges[start + split.coordinate].to_approximate_f64();
        }
    }
    for &(index, slope) in guide.iter().flat_map(|guide| &guide.split_heuristic.input_slopes) {
        if slope.abs() > 0.0 {
            inputs[index] = if slope > 0.0 { ranges[index].high } else { ranges[index].low };
        }
    }
    Point { made_choices: region.list_made_choices(), inputs }
}

fn find_dependencies(checker: &CandidateChecker, bounds: &CircuitBounds, region: &Region) -> Dependencies {
    // A choice that a split coordinate depends on decides whether a point is in the region.
    let mut queue: VecDeque<NodeId> =
        [checker.goal.node].into_iter().chain(region.splits.iter().map(|split| split.node)).collect();
    let mut visited = FxHashSet::default();
    let mut input_nodes = Vec::new();
    while let Some(id) = queue.pop_front() {
        if !bounds.is_variable(id) || !visited.insert(id) {
            continue;
        }
        match checker.circuit.nodes[id].operation {
            Operation::Choice(choice) => return Dependencies { choice: Some(choice), input_nodes },
            Operation::Input(_) => input_nodes.push(id),
            _ => queue.extend(bounds.list_active_dependencies(id)),
        }
    }
    Dependencies { choice: None, input_nodes }
}

/// The input whose range is the largest fraction of its whole range, among those that can be split.
fn find_widest_input(bounds: &CircuitBounds, input_nodes: &[NodeId]) -> Option<SplitPoint> {
    let mut widest = (0.0, None);
    for &node in input_nodes {
        let Operation::Input(start) = bounds.circuit.nodes[node].operation else { continue };
        for (coordinate, range) in bounds.get_ranges(node).iter().enumerate() {
            let fraction = range.width() / bounds.circuit.input_ranges[start + coordinate].width();
            let threshold = range.to_approximate_f64();
            if fraction > widest.0 && range.low < threshold && threshold < range.high {
                widest = (fraction, Some(SplitPoint { node, coordinate, threshold }));
            }
        }
    }
    widest.1
}
