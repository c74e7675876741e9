//! Merges the cases of an aggregate under one binder for printing.
//!
//! Each case numbers its variables independently, and some have merged variables. The cases can share a binder if they
//! can be embedded in the same variables so that they are pairwise disjoint or, for `max`, so that all have the same
//! factors.

use std::sync::Arc;

use dhncheck_core::number::{Rational, Smooth};
use dhncheck_core::term::{
    Activation, Aggregate, AggregateOp, Atom, AtomPredicate, Formula, Pattern, Rewriter, Term, TermGraph,
    Variable, Vector, VectorNode,
};
use itertools::Itertools;

/// With more variables than this, only a case's existing numbering is tried.
const MAX_PERMUTED_VARIABLES: usize = 5;
/// Cases are compared pairwise, so an aggregate with more than this many gets one binder per case.
const MAX_ALIGNED_CASES: usize = 256;

/// Replaces each aggregate in `formula` whose cases cannot share a binder with arithmetic over its cases.
pub fn make_printable(graph: &mut TermGraph, formula: Formula) -> Formula {
    let rule = |graph: &mut TermGraph, _, term: Term| match term
        .as_vector()
        .map(|v| graph.get_vector_node(v).clone())
    {
        Some(VectorNode::Aggregate(aggregate)) if align_cases(graph, &aggregate).is_none() => {
            split_aggregate(graph, &aggregate).into()
        }
        _ => term,
    };
    Rewriter::new(rule).rewrite_formula(graph, formula)
}

/// Rewrites the cases over the same variables (at least two), so that their disjunction has the same aggregate. Returns
/// `None` if no such alignment is found.
pub fn align_cases(graph: &mut TermGraph, aggregate: &Aggregate) -> Option<Vec<Pattern>> {
    let size = aggregate
        .cases
        .iter()
        .map(Pattern::variable_count)
        .max()
        .filter(|_| aggregate.cases.len() <= MAX_ALIGNED_CASES)?;
    let mut aligned_cases = Vec::<Pattern>::new();
    for case in &aggregate.cases {
        let is_compatible = |next: &Pattern| match aggregate.operator {
            AggregateOp::Max => aligned_cases.iter().all(|earlier| earlier.factors == next.factors),
            AggregateOp::Sum | AggregateOp::Mean => {
                aligned_cases.iter().all(|earlier| are_disjoint(graph, earlier, next))
            }
        };
        let next = iter_embeddings(case, size.max(2)).find(is_compatible)?;
        aligned_cases.push(next);
    }
    Some(aligned_cases)
}

/// Yields the embeddings of `case` in `size` variables. Each extra variable is constrained to equal another.
fn iter_embeddings(case: &Pattern, size: usize) -> impl Iterator<Item = Pattern> {
    let identity =
        (1..size).map(|variable| if variable < case.variable_count() { variable } else { 0 }).collect_vec();
    let other_mappings = (size <= MAX_PERMUTED_VARIABLES)
        .then(|| (1..size).map(|_| 0..case.variable_count()).multi_cartesian_product());
    [identity].into_iter().chain(other_mappings.into_iter().flatten()).filter_map(move |images| {
        let images = [vec![0], images].concat();
        let find_preimage = |variable: Variable| images.iter().position(|&image| image == variable);
        let new_indices: Vec<_> = (0..case.variable_count()).map(find_preimage).collect::<Option<_>>()?;
        let renumber_atom = |atom: &Atom| {
            Atom::new(atom.predicate, atom.variables.iter().map(|&variable| new_indices[variable]))
        };
        let mut embedded = Pattern::new(size, case.atoms.iter().map(renumber_atom).collect());
        for (variable, &image) in images.iter().enumerate() {
            if new_indices[image] == variable {
                (embedded.guards[variable], embedded.factors[variable]) =
                    (case.guards[image], case.factors[image]);
            } else {
                embedded.atoms.push(Atom::new(AtomPredicate::Equal, [new_indices[image], variable]));
            }
        }
        Some(embedded)
    })
}

/// A sufficient syntactic test that no tuple matches both `a` and `b`.
fn are_disjoint(graph: &mut TermGraph, a: &Pattern, b: &Pattern) -> bool {
    let refutes = |graph: &TermGraph, premise: Formula, conclusion: Formula| {
        let premise = graph.collect_conjuncts(premise);
        let is_implied = |formula| graph.collect_conjuncts(formula).iter().all(|part| premise.contains(part));
        graph.collect_conjuncts(conclusion).into_iter().any(|part| is_implied(!part))
    };
    let mut conjunction = Pattern::new(a.variable_count(), [&a.atoms[..], &b.atoms].concat());
    for (variable, (&a, &b)) in a.guards.iter().zip(&b.guards).enumerate() {
        if refutes(graph, a, b) || refutes(graph, b, a) {
            return true;
        }
        conjunction.guards[variable] = graph.and([a, b]);
    }
    graph.canonicalise_pattern(conjunction).is_none()
}

/// Returns an equivalent vector with one binder per case.
fn split_aggregate(graph: &mut TermGraph, Aggregate { operator, width, cases }: &Aggregate) -> Vector {
    match operator {
        AggregateOp::Sum => sum_cases(graph, cases.iter().cloned(), *width),
        AggregateOp::Mean => {
            // The language divides only by constants, but `rsqrt(n * n)` is exactly 1 / n, and 0 at 0.
            let total = sum_cases(graph, cases.iter().cloned(), *width);
            let count = sum_cases(graph, cases.iter().map(Pattern::without_factors), 1);
            let square = graph.multiply(count, count);
            let inverse = graph.activate(Arc::new(Activation::Smooth(Smooth::Rsqrt)), square);
            graph.multiply(total, inverse)
        }
        AggregateOp::Max => {
            let mut maximum = graph.constant_scalar(Rational::ZERO);
            let mut has_match = Formula::FALSE;
            for case in cases {
                // A max with no match is 0, so the sum is correct unless both operands have a match; in that case the
                // smaller is subtracted.
                let next = graph.aggregate(AggregateOp::Max, *width, vec![case.clone()]);
                let matched = graph.exists(case.clone());
                let difference = graph.subtract(maximum, next);
                let excess = graph.relu(difference);
                let smaller = graph.subtract(maximum, excess);
                let both_match = graph.and([has_match, matched]);
                let both_match = graph.indicator(both_match);
                let total = graph.add(maximum, next);
                let correction = graph.multiply(both_match, smaller);
                (maximum, has_match) = (graph.subtract(total, correction), graph.or([has_match, matched]));
            }
            maximum
        }
    }
}

fn sum_cases(graph: &mut TermGraph, cases: impl Iterator<Item = Pattern>, width: usize) -> Vector {
    let zero = graph.constant_scalar(Rational::ZERO);
    cases.fold(zero, |total, case| {
        let next = graph.aggregate(AggregateOp::Sum, width, vec![case]);
        graph.add(total, next)
    })
}
