//! Numeric features, for the engines that work on facts.
//!
//! `encode` encodes terms for Z3 with the features as bounded real variables. The grounder applies it to each of
//! its databases. `cells` uses it to enumerate the satisfiable truth assignments of node-local predicates.
//! `predicate_abstraction` then replaces those predicates with labels, which gives a problem that every engine
//! supports.

mod cells;
mod encode;
mod predicate_abstraction;
pub(super) mod thresholds;

use dhncheck_core::term::{ConstructFlags, Term, TermGraph, VectorNode};
use rustc_hash::FxHashSet;

pub(super) use cells::{Cell, build_cell_constraints};
pub(super) use encode::FeatureEncoder;
pub(super) use predicate_abstraction::PredicateAbstraction;

/// Returns the reason why `roots` are not piecewise linear in the features with rational coefficients, if there is
/// one.
pub(super) fn find_nonlinearity(
    graph: &TermGraph,
    roots: impl IntoIterator<Item = Term>,
) -> Option<&'static str> {
    // The vectors that vary continuously with a feature. A vector that only compares features takes finitely many
    // values.
    let mut continuous = FxHashSet::default();
    for term in graph.collect_subterms_using(roots, ConstructFlags::NUMERIC_FEATURE) {
        let Some(vector) = term.as_vector() else { continue };
        if graph.uses_any(vector, ConstructFlags::IRRATIONAL) {
            return Some("features together with irrational functions");
        }
        let max_continuous_factors = match graph.get_vector_node(vector) {
            VectorNode::Multiply(a, b) => {
                [a, b].into_iter().filter(|factor| continuous.contains(*factor)).count()
            }
            _ => {
                let cases = graph.get_patterns(term).iter();
                cases
                    .map(|case| {
                        case.factors.iter().flatten().filter(|factor| continuous.contains(*factor)).count()
                    })
                    .max()
                    .unwrap_or(0)
            }
        };
        if max_continuous_factors > 1 {
            return Some("a product of features");
        }
        let reads_continuous = graph
            .get_children(term)
            .into_iter()
            .filter_map(Term::as_vector)
            .any(|read| continuous.contains(&read));
        if reads_continuous || matches!(graph.get_vector_node(vector), VectorNode::Feature(_)) {
            continuous.insert(vector);
        }
    }
    None
}
