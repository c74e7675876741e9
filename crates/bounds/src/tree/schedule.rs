//! The part of a tree that a batch of objectives depends on.

use dhncheck_core::term::AggregateOp;

use super::relaxations::MAX_CONSTRAINT_COUNT;
use super::{Objective, Tree};
use crate::program::Operation;

#[derive(Clone, Default)]
pub(super) struct SiteSchedule {
    pub is_active: bool,
    /// Indices of steps, in ascending order.
    pub steps: Vec<usize>,
    /// Indices of the groups through which coefficients pass to other sites.
    pub open_groups: Vec<usize>,
    /// The inputs, and the outputs of other groups. Each is bounded by its range.
    pub sources: Vec<usize>,
    /// Indices into the tree's constraints.
    pub constraints: Vec<usize>,
}

pub(super) struct Schedule {
    pub sites: Vec<SiteSchedule>,
    /// The index and the default of each slope that has an effect.
    pub slopes: Vec<(usize, f32)>,
}

impl Schedule {
    pub fn new(tree: &Tree, objectives: &[Objective], uses_constraints: bool) -> Self {
        let mut schedule =
            Self { sites: vec![SiteSchedule::default(); tree.sites.len()], slopes: Vec::new() };
        let mut is_needed: Vec<Vec<bool>> = vec![Vec::new(); tree.sites.len()];
        let mut mark_needed = |site: usize, terms: &[(usize, f64)]| {
            is_needed[site].resize(tree.nodes[site].program.coordinate_count, false);
            terms.iter().for_each(|&(coordinate, _)| is_needed[site][coordinate] = true);
        };
        for objective in objectives {
            assert!(tree.is_singleton(objective.site), "site {} represents several nodes", objective.site);
            mark_needed(objective.site, &objective.terms);
            schedule.activate_path(tree, objective.site);
        }
        let constraint_count = if uses_constraints { MAX_CONSTRAINT_COUNT } else { 0 };
        for (index, (site, constraint)) in tree.constraints.iter().enumerate().take(constraint_count) {
            mark_needed(*site, &constraint.terms);
            schedule.sites[*site].constraints.push(index);
            if tree.is_singleton(*site) {
                schedule.activate_path(tree, *site);
            }
        }
        for (site, is_needed) in is_needed.into_iter().enumerate() {
            if schedule.sites[site].is_active {
                schedule.add_site(tree, site, is_needed);
            }
        }
        schedule
    }

    fn activate_path(&mut self, tree: &Tree, site: usize) {
        self.sites[site].is_active = true;
        if let Some((parent, _)) = tree.sites[site].parent {
            self.activate_path(tree, parent);
        }
    }

    /// Schedules what the site needs for its messages and the coordinates in `is_needed`, and activates its children.
    fn add_site(&mut self, tree: &Tree, site: usize, mut is_needed: Vec<bool>) {
        let node = &tree.nodes[site];
        let program = &tree.nodes[site].program;
        is_needed.resize(program.coordinate_count, false);
        if site != 0 {
            for &message in &program.messages {
                is_needed[message] = true;
            }
        }
        for (index, step) in program.steps.iter().enumerate().rev() {
            if !is_needed[step.outputs.clone()].contains(&true) {
                continue;
            }
            self.sites[site].steps.insert(0, index);
            if let Operation::Affine(affine) = &step.operation {
                affine.iter_inputs().for_each(|input| is_needed[input] = true);
            }
            for offset in 0..step.outputs.len() {
                let Some(operands) = step.get_operands(offset) else { break };
                operands.into_iter().for_each(|operand| is_needed[operand] = true);
                let relaxation = &node.relaxations[step.first_relaxation + offset];
                if relaxation.has_parameter() || matches!(step.operation, Operation::Ball(_)) {
                    let parameter = tree.sites[site].first_parameter + step.first_relaxation + offset;
                    self.slopes.push((parameter, relaxation.default_alpha));
                }
            }
        }
        self.sites[site].sources.extend(program.inputs.values());
        for (index, group) in program.groups.iter().enumerate() {
            let neighbours = tree.sites[site].neighbours.get(index).filter(|neighbours| {
                let max_count = node.match_counts[index].max;
                let has_node = |sites: &[usize]| sites.iter().any(|&child| !tree.nodes[child].is_empty);
                max_count != Some(0)
                    && (max_count.is_some() || neighbours.operator != AggregateOp::Sum)
                    && has_node(&neighbours.any)
                    && neighbours.required.iter().all(|requirement| has_node(&requirement.classes))
            });
            let is_read = group.outputs.iter().any(|&output| is_needed[output]);
            let Some(neighbours) = neighbours.filter(|neighbours| {
                is_read || neighbours.iter_classes().any(|child| self.sites[child].is_active)
            }) else {
                self.sites[site].sources.extend(&group.outputs);
                continue;
            };
            self.sites[site].open_groups.push(index);
            let skipped_count =
                if neighbours.operator == AggregateOp::Max { neighbours.any.len() } else { 0 };
            for child in neighbours.iter_classes().skip(skipped_count) {
                self.sites[child].is_active = !tree.nodes[child].is_empty;
            }
            if neighbours.operator == AggregateOp::Max {
                let first = tree.sites[site].group_parameters[index];
                let parameter_count = neighbours.required.len() * group.outputs.len();
                self.slopes.extend((first..first + parameter_count).map(|parameter| (parameter, 1.0)));
            }
        }
    }
}
