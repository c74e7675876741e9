//! The effect of numeric features and irrational functions on decidability.

use dhncheck_core::number::Smooth;
use dhncheck_core::term::{Activation, ConstructFlags, Term, VectorNode};

use super::classification::{Classification, Decidability};
use crate::features::find_nonlinearity;
use crate::locality::{bound_witness_size, is_local};
use crate::problem::Problem;

/// Adjusts `class`, which assumes that all numbers are rational and determined by the facts.
pub fn adjust_for_numerics(problem: &Problem, class: Classification) -> Classification {
    let nonlinear = find_nonlinearity(&problem.graph, problem.iter_formulas().map(Term::from));
    let is_local = is_local(problem);
    let bounds = problem.bounds;
    let has_bounded_scope = bounds.max_size.is_some() || bounds.max_degree.is_some() && is_local;
    let is_bounded = || has_bounded_scope || bound_witness_size(problem).is_some();
    let (cause, suggested_option) =
        match nonlinear.map(str::to_owned).or_else(|| find_transcendental_function(problem)) {
            // No bound makes these decidable.
            Some(cause) => (cause, None),
            None if problem.has_features() && !is_bounded() => {
                let cause = "features outside hand-written comparisons at one value".to_owned();
                (cause, Some(if is_local { "--max-degree" } else { "--max-size" }))
            }
            None => return class,
        };
    match class.decidability {
        Decidability::Decidable => {
            Classification { decidability: Decidability::Open, cause, span: None, suggested_option, ..class }
        }
        _ => Classification { suggested_option, ..class },
    }
}

/// The name of the first function that is based on `exp`, for which no equality test is known.
fn find_transcendental_function(problem: &Problem) -> Option<String> {
    let graph = &problem.graph;
    let function = |term: Term| match graph.get_vector_node(term.as_vector()?) {
        VectorNode::Activate(activation, _) if let Activation::Smooth(function) = **activation => {
            Some(function)
        }
        _ => None,
    };
    let mut functions = graph
        .collect_subterms_using(problem.iter_formulas().map(Term::from), ConstructFlags::IRRATIONAL)
        .into_iter()
        .filter_map(function);
    functions.find(|&function| function != Smooth::Rsqrt).map(|function| format!("`{function}`"))
}
