//! Inequalities between the tuple counts of different pattern groups.
//!
//! A candidate set has at most as many tuples as its injective image in a shape with fewer atoms, or as its image
//! under a symmetry. If each bound variable of a shape is a neighbour of the root, the tuple count is at most the
//! number of ways to choose those neighbours.

use dhncheck_core::term::Variable;

use super::bit_set::BitSet;
use super::projection::Projection;
use super::state::SearchState;

/// Reduces the number of optional slots in each counted group of `state`. Returns false if a required count is
/// infeasible. `distinct_pairs` has, for each group, the pairs of variables that are always bound to different
/// nodes.
pub fn propagate_count_bounds(
    projections: &[Projection],
    distinct_pairs: &[Vec<[Variable; 2]>],
    state: &mut SearchState,
) -> bool {
    for (group, distinct_pairs) in distinct_pairs.iter().enumerate() {
        let outgoing = projections
            .iter()
            .filter(|projection| projection.from == group && state.groups[projection.onto].is_counted);
        let outgoing: Vec<_> = outgoing.collect();
        if outgoing.is_empty() || !state.groups[group].is_counted {
            continue;
        }
        for index in (0..state.groups[group].buckets.len()).rev() {
            let (mut tuples, count) = state.groups[group].buckets[index].clone();
            let has_empty_slots = tuples.contains(tuples.len() - 1);
            tuples.remove(tuples.len() - 1);
            let images = outgoing.iter().filter_map(|&projection| {
                Some((
                    projection,
                    projection.compute_image(tuples.ones(), state.groups[projection.onto].allowed.len())?,
                ))
            });
            let images: Vec<_> = images.collect();
            let symmetries = images.iter().filter(|(projection, _)| projection.is_symmetry());
            let injective = images.iter().filter(|(projection, _)| projection.is_injective());
            let max_count =
                injective.map(|(projection, image)| state.groups[projection.onto].count_bounds(image).1);
            let max_count = max_count
                .chain(bound_assignment_count(&images, distinct_pairs, state))
                .min()
                .unwrap_or(count);
            let is_paired = |(symmetry, image): &(&Projection, BitSet)| {
                *image == tuples && symmetry.is_free_involution(distinct_pairs)
            };
            if !has_empty_slots && (max_count < count || count % 2 == 1 && symmetries.clone().any(is_paired))
            {
                return false;
            }
            let matches = &mut state.groups[group];
            matches.buckets[index].1 = count.min(max_count);
            if max_count == 0 {
                matches.allowed.difference_with(&matches.buckets.remove(index).0);
            }
        }
    }
    true
}

/// Returns an upper bound on the number of ways to assign each bound variable a neighbour from its image, or `None`
/// if some variable has no image.
fn bound_assignment_count(
    images: &[(&Projection, BitSet)],
    distinct_pairs: &[[Variable; 2]],
    state: &SearchState,
) -> Option<u64> {
    let mut assignment_count = 1u64;
    let mut assigned = Vec::<(Variable, usize, &BitSet)>::new();
    for variable in 1..images.first()?.0.variable_count {
        let (projection, image) = images
            .iter()
            .find(|(projection, _)| projection.onto != projection.from && projection.map == [0, variable])?;
        // One neighbour is unavailable if it is assigned to an earlier variable that must differ from this one.
        let is_conflicting = |&(earlier, group, set): &(Variable, usize, &BitSet)| {
            group == projection.onto && set.is_subset(image) && distinct_pairs.contains(&[earlier, variable])
        };
        let unavailable_count = u64::from(assigned.iter().any(is_conflicting));
        assignment_count = assignment_count.saturating_mul(
            state.groups[projection.onto].count_bounds(image).1.saturating_sub(unavailable_count),
        );
        assigned.push((variable, projection.onto, image));
    }
    Some(assignment_count)
}
