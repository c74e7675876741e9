//! Exact solving for the features of a database whose facts are fixed, with Z3.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::number::FeatureValue;
use dhncheck_perturb::{FeatureCoordinate, FeatureProblem};

use crate::features::FeatureEncoder;
use crate::smt::{LinearExpr, Outcome};

/// A [`dhncheck_perturb::FeatureSolver`].
pub fn solve_features(
    problem: &FeatureProblem,
    budget: &Budget,
) -> Result<Option<Vec<(FeatureCoordinate, FeatureValue)>>, AbortReason> {
    let mut encoder = FeatureEncoder::new(problem.graph, Some(problem.database), budget);
    for &(formula, value) in problem.conjuncts {
        let conjunct = encoder.encode_formula(formula, value)?;
        encoder.smt.assert(&conjunct);
    }
    // The variable of a feature at a value of another entity has no effect.
    let has_feature = |&(feature, _, value): &FeatureCoordinate| {
        problem.database.has_feature(problem.graph.schema(), feature, value)
    };
    for (&coordinate, variable) in encoder.iter_variables().filter(|(coordinate, _)| has_feature(coordinate))
    {
        let [low, high] = (problem.compute_range)(coordinate).map(|end| LinearExpr::from(end.to_rational()));
        encoder.smt.assert(&low.less_or_equal(variable));
        encoder.smt.assert(&variable.less_or_equal(&high));
    }
    match encoder.smt.check(&[], budget)? {
        Outcome::Refuted(_) => Ok(None),
        Outcome::Satisfied(model) => {
            let solution = encoder
                .extract_solution(&model)
                .ok_or(AbortReason::Unsupported("an irrational feature value"))?;
            Ok(Some(solution.into_iter().filter(|(coordinate, _)| has_feature(coordinate)).collect()))
        }
        Outcome::Unknown => Err(AbortReason::Unsupported("a non-linear comparison of features")),
    }
}
