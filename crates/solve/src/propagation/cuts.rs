//! Branch and bound on a class of neighbours.
//!
//! A split at a neighbour is not a case distinction, since neighbours of both kinds may be present. It partitions the class,
//! and the bound on one neighbour is the minimum over the parts. So the search on that class is nested, and its result is a
//! **cut**: a linear inequality that every neighbour satisfies. Later passes reuse the cut with a Lagrange multiplier.

use std::sync::Arc;

use dhncheck_bounds::tree::{DualSolution, LinearConstraint, Objective, Tree};
use dhncheck_core::budget::Budget;
use itertools::Itertools;

/// The search for a site's first cut solves this many subproblems. The limit grows by this number per constraint.
const SUBPROBLEMS_PER_CUT: usize = 24;
/// A cut's target gain is this multiple of the minimum gain that closes its subproblem.
const CUTOFF_OVERSHOOT: f64 = 1.01;
/// A site has at most this many constraints.
const MAX_CUT_COUNT: usize = 48;

/// Runs the nested branch and bound of a cut. The enclosing search implements it, since the two are mutually recursive.
pub trait NestedSearch {
    /// Returns a lower bound on `objective` over `subtree` after at most `max_subproblem_count` subproblems, or `None`
    /// if `objective` is proved to exceed `cutoff`.
    fn minimise_on_subtree(
        &self,
        subtree: Tree,
        objective: &Objective,
        cutoff: f64,
        max_subproblem_count: usize,
        budget: &Budget,
    ) -> Option<f64>;
}

/// Among the non-singleton children of singleton sites, returns the largest weighted sum of `gaps` over a child's
/// subtree, and that child.
pub fn choose_cut_site(tree: &Tree, dual: &DualSolution, gaps: &[f64]) -> Option<(f64, usize)> {
    let mut totals = std::iter::zip(gaps, &dual.weights).map(|(gap, weight)| gap * weight).collect_vec();
    let mut candidates = Vec::new();
    for site in (1..tree.sites.len()).rev() {
        let (parent, _) = tree.sites[site].parent.expect("only the root has no parent");
        totals[parent] += totals[site];
        if totals[site] > 0.0
            && !tree.is_singleton(site)
            && tree.is_singleton(parent)
            && count_constraints(tree, site) < MAX_CUT_COUNT
        {
            candidates.push((totals[site], site));
        }
    }
    candidates.into_iter().max_by(|left, right| left.0.total_cmp(&right.0))
}

fn count_constraints(tree: &Tree, site: usize) -> usize {
    tree.get_constraints().iter().filter(|(owner, _)| *owner == site).count()
}

/// Adds a cut in the direction in which `dual` reads the messages of `site`.
///
/// `shortfall` is how far the dual's bound is below the cutoff. Returns whether a cut was found that raises that bound.
pub fn add_cut(
    tree: &mut Tree,
    dual: &DualSolution,
    site: usize,
    shortfall: f64,
    search: &impl NestedSearch,
    budget: &Budget,
) -> bool {
    let objective = Objective { site: 0, terms: dual.message_coefficients[site].clone() };
    // No higher bound is needed, so only the nodes below this cutoff are searched.
    let cutoff = dual.site_bounds[site] + CUTOFF_OVERSHOOT * shortfall / dual.weights[site];
    if !cutoff.is_finite() || objective.terms.is_empty() {
        return false;
    }
    let mut subtree = tree.extract_subtree(site);
    let negated_terms = objective.terms.iter().map(|&(coordinate, weight)| (coordinate, -weight)).collect();
    subtree.add_constraint(0, Arc::new(LinearConstraint { terms: negated_terms, bound: -cutoff }));
    let cut_recording = tree.start_cut_recording(&mut subtree);
    let max_subproblem_count = SUBPROBLEMS_PER_CUT * (1 + count_constraints(tree, site));
    let bound = search
        .minimise_on_subtree(subtree, &objective, cutoff, max_subproblem_count, budget)
        .map_or(cutoff, |bound| bound.min(cutoff));
    let is_tighter = bound > dual.site_bounds[site];
    if is_tighter {
        tree.add_constraint(site, Arc::new(LinearConstraint { terms: objective.terms, bound }));
        tree.record_cut(cut_recording);
    }
    is_tighter
}
