//! Computes the maximum over all neighbours of a hub except one, without enumerating them once per excluded
//! neighbour.
//!
//! Index the hub's neighbours. Each bit of the index defines two groups: the neighbours with a 0 in that bit, and
//! those with a 1. The groups that do not contain an element cover exactly the other neighbours. So each group's
//! maximum is computed once, and a match visits a logarithmic number of groups instead of all neighbours. Groups
//! overlap, which is harmless because max is idempotent.
//!
//! The groups are added to the evaluator's database as two auxiliary relations. Group ids reuse element ids.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::ElementId;
use dhncheck_core::term::{Atom, AtomPredicate, Formula, Pattern, Variable};
use itertools::Itertools;

use super::BatchEvaluator;

/// An element with more neighbours than this is a hub.
const HUB_DEGREE_THRESHOLD: usize = 256;

/// A variable that shares facts only with `anchor`, and that must differ from the variable `distinct_from`.
struct LeafVariable {
    variable: Variable,
    anchor: Variable,
    distinct_from: Variable,
}

fn find_leaf_variable(pattern: &Pattern) -> Option<LeafVariable> {
    (1..pattern.variable_count()).rev().find_map(|variable| {
        let incident_atoms =
            pattern.atoms.iter().filter(|atom| atom.variables.contains(&variable)).collect_vec();
        let get_other_variable = |atom: &Atom| {
            atom.variables.iter().copied().filter(|&v| v != variable).dedup().exactly_one().ok()
        };
        let anchor = get_other_variable(incident_atoms.iter().find(|atom| atom.is_fact())?)?;
        let non_anchor_atom = incident_atoms
            .into_iter()
            .filter(|atom| get_other_variable(atom) != Some(anchor))
            .exactly_one()
            .ok()?;
        if non_anchor_atom.predicate != AtomPredicate::NotEqual {
            return None;
        }
        Some(LeafVariable { variable, anchor, distinct_from: get_other_variable(non_anchor_atom)? })
    })
}

impl BatchEvaluator<'_> {
    /// Patterns whose joint maximum equals that of `pattern`: one for the matches whose anchor is not a hub, and
    /// others that range over the groups of the hubs.
    pub(super) fn rewrite_max_over_hubs(
        &mut self,
        pattern: Pattern,
        width: usize,
    ) -> Result<Vec<Pattern>, AbortReason> {
        let is_not_rewritten = |leaf: &LeafVariable| {
            !self
                .graph
                .collect_conjuncts(pattern.guards[leaf.anchor])
                .iter()
                .any(|guard| self.hub_markers.contains(&guard.without_negation()))
        };
        let Some(LeafVariable { variable, anchor, distinct_from }) =
            find_leaf_variable(&pattern).filter(is_not_rewritten)
        else {
            return Ok(vec![pattern]);
        };
        let mut edge = pattern.extract_subpattern(self.graph.schema(), &[anchor, variable]);
        edge.guards[0] = Formula::TRUE;
        let hubs = self.find_hubs(&edge)?;
        if hubs.is_empty() {
            return Ok(vec![pattern]);
        }
        let mut groups = Vec::new();
        let mut members = Vec::new();
        for (hub, neighbours) in hubs {
            for (bit_index, bit) in (0..count_index_bits(&neighbours)).cartesian_product([0, 1]) {
                let group = (groups.len() / 2) as ElementId;
                groups.extend([hub, group]);
                let group_members =
                    neighbours.iter().enumerate().filter(|(index, _)| index >> bit_index & 1 == bit);
                members.extend(group_members.flat_map(|(_, &neighbour)| [group, neighbour]));
            }
        }
        let [groups, members] = [groups, members].map(|rows| {
            let relation = self.graph.schema.declare_auxiliary(2);
            self.database.to_mut().append_relation(&self.graph.schema[relation], &rows);
            relation
        });
        let edge_pattern = |relation| Pattern::new(2, vec![Atom::new(AtomPredicate::Fact(relation), [0, 1])]);
        let is_hub = self.graph.exists(edge_pattern(groups));
        self.hub_markers.push(is_hub);

        let mut non_hub_case = pattern.clone();
        let mut grouped = pattern;
        self.graph.attach_to_variable(&mut non_hub_case, anchor, !is_hub, None);
        grouped.atoms.retain(|atom| !atom.variables.contains(&variable));
        grouped.atoms.push(Atom::new(AtomPredicate::Fact(groups), [anchor, variable]));
        grouped.atoms.push(Atom::new(AtomPredicate::NegatedFact(members), [variable, distinct_from]));
        grouped.guards[variable] = Formula::TRUE;
        let member_pattern =
            Pattern { factors: vec![None, grouped.factors[variable].take()], ..edge_pattern(members) };
        let extrema = self.graph.build_extrema(member_pattern, width, grouped.has_factors());
        let attach_extremum = |extremum| {
            let mut case = grouped.clone();
            case.factors[variable] = extremum;
            case
        };
        Ok(extrema.into_iter().map(attach_extremum).chain([non_hub_case]).collect())
    }

    /// The elements with more than `HUB_DEGREE_THRESHOLD` matches of `edge`, with their matched neighbours. Hubs are
    /// taken by decreasing degree while their groups fit in the range of element ids.
    fn find_hubs(&mut self, edge: &Pattern) -> Result<Vec<(ElementId, Vec<ElementId>)>, AbortReason> {
        let mut free_id_count = self.database.size();
        let mut hubs = self.build_matcher(edge)?.find_high_degree_roots(HUB_DEGREE_THRESHOLD);
        hubs.sort_by_key(|(_, neighbours)| std::cmp::Reverse(neighbours.len()));
        hubs.retain(|(_, neighbours)| {
            let Some(remaining_count) = free_id_count.checked_sub(2 * count_index_bits(neighbours)) else {
                return false;
            };
            free_id_count = remaining_count;
            true
        });
        Ok(hubs)
    }
}

fn count_index_bits(neighbours: &[ElementId]) -> usize {
    neighbours.len().next_power_of_two().ilog2() as usize
}
