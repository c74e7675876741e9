//! Conditions under which a witness can be restricted to the values near its root. Several engines' proofs depend on
//! them.

use std::collections::BTreeMap;

use dhncheck_core::number::Rational;
use dhncheck_core::term::{Formula, FormulaNode, Pattern, Term, TermGraph, VectorNode};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cardinality::Cardinalities;
use super::problem::Problem;

/// The sets of terms that are read together can be exponentially many. Past this number, no size is derived.
const MAX_TERM_SETS: usize = 100_000;

/// Whether the goal is connected and each assumption universal, so that a degree bound leaves one ball to search.
pub(super) fn is_local(problem: &Problem) -> bool {
    problem.graph.is_connected(problem.goal)
        && problem.global_assumptions.iter().all(|&formula| is_universal(&problem.graph, formula))
}

/// Returns a size such that, if a witness exists, one of at most that size exists. Requires a limit on the matches of
/// every pattern.
///
/// Keep the root, the values of each tuple that satisfies the atoms of a pattern that is read there, and so on
/// recursively. The goal reads nothing else, and deleting the other values preserves universal assumptions.
pub(super) fn bound_witness_size(problem: &Problem) -> Option<usize> {
    if !is_local(problem) {
        return None;
    }
    let schema = problem.graph.schema();
    let mut counter = ValueCounter {
        graph: &problem.graph,
        cardinalities: problem.collect_cardinalities(),
        cache: FxHashMap::default(),
    };
    let read_count = counter.count_read_values(vec![problem.goal.into()])?;
    // The root may need one more fact, in order to stay in the active domain.
    let arities =
        schema.relations().map(|relation| schema[relation].arity()).filter(|_| problem.bounds.active_domain);
    Some(read_count.saturating_add(arities.max().unwrap_or(0)))
}

struct ValueCounter<'a> {
    graph: &'a TermGraph,
    cardinalities: Cardinalities,
    cache: FxHashMap<Vec<Term>, usize>,
}

impl ValueCounter<'_> {
    /// An upper bound on the number of values that `terms` read from one value, that value included.
    fn count_read_values(&mut self, mut terms: Vec<Term>) -> Option<usize> {
        let graph = self.graph;
        terms.retain(|&term| graph.get_properties(term).binder_depth > 0);
        terms.sort_unstable();
        terms.dedup();
        if let Some(&count) = self.cache.get(&terms) {
            return Some(count);
        }
        // For each shape, the terms that are read at each of its variables.
        let mut shapes: BTreeMap<Pattern, Vec<Vec<Term>>> = BTreeMap::new();
        let read_at_root =
            |term| graph.get_patterns(term).iter().flat_map(|pattern| pattern.iter_terms_at(0));
        for term in graph.collect_post_order(terms.clone(), |term| {
            graph.get_operands(term).into_iter().chain(read_at_root(term)).collect()
        }) {
            for pattern in graph.get_patterns(term) {
                let reads = shapes
                    .entry(pattern.to_shape())
                    .or_insert_with(|| vec![Vec::new(); pattern.variable_count()]);
                for (variable, reads) in reads.iter_mut().enumerate() {
                    reads.extend(pattern.iter_terms_at(variable));
                }
            }
        }
        let mut count = 1usize;
        for (shape, reads) in shapes {
            let match_count =
                usize::try_from(self.cardinalities.get_max_match_count(graph, &shape)?).unwrap_or(usize::MAX);
            for reads in reads.into_iter().skip(1) {
                count = count.saturating_add(match_count.saturating_mul(self.count_read_values(reads)?));
            }
        }
        self.cache.insert(terms, count);
        (self.cache.len() <= MAX_TERM_SETS).then_some(count)
    }
}

/// Whether `formula` stays true at a value when other values are deleted.
pub(super) fn is_universal(graph: &TermGraph, formula: Formula) -> bool {
    // Each entry is a proof obligation: as values are deleted, the term is non-decreasing if its flag is true, and
    // non-increasing otherwise.
    let signed = |formula: Formula, is_non_decreasing: bool| {
        (Term::from(formula), is_non_decreasing != formula.is_negated())
    };
    let mut worklist = vec![signed(formula, true)];
    let mut seen = FxHashSet::default();
    while let Some((term, is_non_decreasing)) = worklist.pop() {
        if graph.get_properties(term).binder_depth == 0 || !seen.insert((term, is_non_decreasing)) {
            continue;
        }
        let guards =
            graph.get_patterns(term).iter().flat_map(|case| &case.guards).map(|&guard| signed(guard, false));
        match term {
            Term::Formula(formula) => match graph.get_formula_node(formula) {
                FormulaNode::And(parts) => {
                    worklist.extend(parts.iter().map(|&part| signed(part, is_non_decreasing)))
                }
                FormulaNode::Exists(_) if !is_non_decreasing => worklist.extend(guards),
                FormulaNode::Positive(number) => worklist.push(((*number).into(), is_non_decreasing)),
                _ => return false,
            },
            Term::Vector(number) => match (graph.get_vector_node(number), graph.decompose_affine(number)) {
                (_, (scale, inner, _)) if inner != number => {
                    worklist.push((inner.into(), is_non_decreasing == (scale > Rational::ZERO)))
                }
                (VectorNode::Indicator(formula), _) => worklist.push(signed(*formula, is_non_decreasing)),
                (VectorNode::Add(a, b), _) => {
                    worklist.extend([((*a).into(), is_non_decreasing), ((*b).into(), is_non_decreasing)])
                }
                (VectorNode::Aggregate(count), _) if count.is_count() && !is_non_decreasing => {
                    worklist.extend(guards)
                }
                _ => return false,
            },
        }
    }
    true
}
