//! The properties of a problem from which each engine derives its applicability and its weight.

use dhncheck_core::term::{ConstructFlags, Term};

use crate::problem::Problem;

/// The kind of problem, which predicts the engine that decides it. A problem has the first class that fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProblemClass {
    /// A trained model with too many inputs to enumerate its node types.
    WideModel,
    /// Any other trained model.
    NarrowModel,
    /// A connected goal under a degree bound.
    BoundedDegree,
    /// Counts, sums, means or keys, with no degree bound.
    Counting,
    /// Logic, or a hand-written network, with none of these.
    Logic,
}

pub(crate) struct ProblemProfile<'a> {
    pub problem: &'a Problem,
    pub class: ProblemClass,
    /// Whether it compares a number that is not just a count.
    pub is_network: bool,
    /// Whether it has counts, sums, means or keys.
    pub has_counting: bool,
    /// Whether the goal depends on a neighbourhood of bounded size.
    pub has_bounded_ball: bool,
}

impl<'a> ProblemProfile<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let Problem { graph, bounds, .. } = problem;
        let is_arithmetic_comparison =
            |term| matches!(term, Term::Formula(formula) if graph.is_arithmetic_comparison(formula));
        let is_network = problem.uses_constructs(ConstructFlags::COMPARISON)
            && graph
                .collect_subterms(problem.iter_formulas().map(Term::from))
                .into_iter()
                .any(is_arithmetic_comparison);
        let has_counting = problem.uses_constructs(ConstructFlags::COUNTING)
            || graph.schema().iter_keyed_relations().next().is_some();
        let has_bounded_ball =
            bounds.get_effective_max_degree().is_some() && graph.is_connected(problem.goal);
        let class = if problem.is_wide_model() {
            ProblemClass::WideModel
        } else if problem.has_trained_weights() {
            ProblemClass::NarrowModel
        } else if has_bounded_ball {
            ProblemClass::BoundedDegree
        } else if has_counting {
            ProblemClass::Counting
        } else {
            ProblemClass::Logic
        };
        Self { problem, class, is_network, has_counting, has_bounded_ball }
    }
}
