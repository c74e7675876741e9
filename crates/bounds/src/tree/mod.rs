//! Bounds over a computation tree.
//!
//! A **class** is a set of nodes, with a range for each coordinate of a [`Program`](super::program::Program). For each
//! group, it names the classes that the neighbours lie in. A [`Tree`] unfolds one class, with one **site** for each
//! representative neighbour, so its size depends on patterns and layers, and not on degrees.
//!
//! A backward pass gives a lower bound on a linear objective, for any slopes in [0, 1] and any multipliers that are
//! not negative. Those are optimised in `f32`, and the pass is then repeated in `f64` with a bound on its rounding
//! error.

mod backward;
mod differentiable;
mod forward;
mod intervals;
mod node;
mod objective;
mod optimise;
mod recorder;
pub mod recording;
mod relaxations;
mod schedule;
mod tighten;

use std::sync::Arc;

use dhncheck_core::number::Interval;
use dhncheck_core::term::AggregateOp;

pub use self::differentiable::DifferentiableBounds;
pub use self::node::{LinearConstraint, NodeBounds, Simplex, TrainableComparison};
pub use self::objective::Objective;
use self::objective::Target;
pub use self::optimise::{DualSolution, Parameters};
pub use self::tighten::ParameterCache;

/// Sites are expanded, nearest first, until the tree has this many coordinates. The others are bounded by
/// their ranges.
const MAX_TREE_COORDINATES: usize = 100_000;

/// The classes of the matches of one group. Each `usize` is the index of a class, or in a [`Tree`] of a site.
#[derive(Clone, Debug)]
pub struct Neighbours {
    /// The group's operator, or `Sum` if there is at most one match.
    pub operator: AggregateOp,
    /// Each match lies in one of these.
    pub any: Vec<usize>,
    /// Under `Max` there is at least one requirement, and each applies only if there is a match.
    pub required: Vec<Requirement>,
}

/// At least `count` different matches each lie in one of `classes`. Two requirements may share a match.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub count: u64,
    pub classes: Vec<usize>,
}

impl Neighbours {
    pub fn iter_classes(&self) -> impl Iterator<Item = usize> {
        self.any.iter().chain(self.required.iter().flat_map(|requirement| &requirement.classes)).copied()
    }
}

#[derive(Clone, Debug)]
pub struct Class {
    pub bounds: Arc<NodeBounds>,
    /// One element for each group of its program.
    pub neighbours: Vec<Neighbours>,
}

/// An occurrence of a class in a [`Tree`].
#[derive(Clone, Debug)]
pub struct Site {
    /// The index of its class among those that the tree was unfolded from.
    pub class: usize,
    /// The parent site, and the index of the group there.
    pub parent: Option<(usize, usize)>,
    /// One element for each group; none if the site is not expanded.
    pub neighbours: Vec<Neighbours>,
    /// The index of the parameter of its first relaxation.
    first_parameter: usize,
    /// For each group under `Max`, the index of its first parameter. It has one for each requirement and output.
    group_parameters: Vec<usize>,
}

/// The unfolding of a class. Site 0 is the root, and each site comes after its parent. Clones are copy-on-write.
#[derive(Clone, Debug)]
pub struct Tree {
    pub sites: Arc<[Site]>,
    pub nodes: Vec<Arc<NodeBounds>>,
    /// Each constraint with its site. Its multiplier is parameter `slope_count + index`.
    constraints: Vec<(usize, Arc<LinearConstraint>)>,
    slope_count: usize,
    /// Where its passes, splits and cuts are recorded for a certificate.
    recording: Option<recording::Recording>,
}

impl Tree {
    /// The ticks to charge for one pass over the tree.
    pub fn estimate_pass_ticks(&self) -> u64 {
        self.nodes.iter().map(|node| node.program.coordinate_count as u64).sum()
    }

    pub fn unfold(classes: &[Class], root: usize) -> Self {
        // For each site: its class, its parent, and whether a pass can enter it.
        let mut queue = vec![(root, None, true)];
        let mut sites = Vec::new();
        let mut nodes = Vec::new();
        let mut constraints = Vec::new();
        let mut slope_count = 0;
        let mut coordinate_count = 0;
        while let Some(&(class, parent, is_entered)) = queue.get(sites.len()) {
            let index = sites.len();
            let Class { bounds, neighbours } = &classes[class];
            let mut site = Site {
                class,
                parent,
                neighbours: Vec::new(),
                first_parameter: slope_count,
                group_parameters: Vec::new(),
            };
            if is_entered {
                slope_count += bounds.program.relaxation_count;
                constraints
                    .extend(bounds.constraints.iter().map(|constraint| (index, Arc::clone(constraint))));
            }
            let is_expanded = is_entered && coordinate_count < MAX_TREE_COORDINATES;
            for (group, neighbours) in neighbours.iter().enumerate().filter(|_| is_expanded) {
                let mut add_sites = |members: &[usize], is_entered: bool| -> Vec<usize> {
                    let first = queue.len();
                    for &member in members.iter().filter(|&&member| !classes[member].bounds.is_empty) {
                        coordinate_count += classes[member].bounds.program.coordinate_count;
                        queue.push((member, Some((index, group)), is_entered));
                    }
                    (first..queue.len()).collect()
                };
                let any = add_sites(&neighbours.any, neighbours.operator != AggregateOp::Max);
                let required = neighbours.required.iter().map(|requirement| Requirement {
                    count: requirement.count,
                    classes: add_sites(&requirement.classes, true),
                });
                site.neighbours.push(Neighbours {
                    operator: neighbours.operator,
                    any,
                    required: required.collect(),
                });
                site.group_parameters.push(slope_count);
                if neighbours.operator == AggregateOp::Max {
                    slope_count += neighbours.required.len() * bounds.program.groups[group].outputs.len();
                }
            }
            sites.push(site);
            nodes.push(Arc::clone(bounds));
        }
        Self { sites: sites.into(), nodes, constraints, slope_count, recording: None }
    }

    /// Whether the root's class is proved to have no node.
    pub fn is_empty(&self) -> bool {
        self.nodes[0].is_empty
    }

    /// Whether `site` is a **singleton**: it represents exactly one node, which exists. That is the root, or a match
    /// that is unique or is chosen under `Max`. Splits and objectives are sound only at such a site.
    pub fn is_singleton(&self, site: usize) -> bool {
        let Some((parent, group)) = self.sites[site].parent else { return true };
        self.nodes[parent].match_counts[group].min > 0 && self.is_singleton_if_present(site)
    }

    /// Whether the site is a singleton once its group is known to have a match.
    pub fn is_singleton_if_present(&self, site: usize) -> bool {
        let Some((parent, group)) = self.sites[site].parent else { return true };
        let Neighbours { operator, any, required } = &self.sites[parent].neighbours[group];
        let is_unique_match = match operator {
            AggregateOp::Max => required.iter().any(|requirement| requirement.classes == [site]),
            _ => {
                self.nodes[parent].match_counts[group].max == Some(1) && *any == [site] && required.is_empty()
            }
        };
        is_unique_match && self.is_singleton(parent)
    }

    /// Restricts `coordinate` to `range` at `site`, which must be a singleton. Call [`Self::propagate`] next.
    pub fn restrict(&mut self, site: usize, coordinate: usize, range: Interval) {
        assert!(self.is_singleton(site), "site {site} represents several nodes");
        let constraints = Arc::make_mut(&mut self.nodes[site]).restrict(coordinate, range);
        constraints.into_iter().for_each(|constraint| self.add_constraint(site, Arc::new(constraint)));
    }

    /// Adds a constraint that every node of `site` satisfies.
    pub fn add_constraint(&mut self, site: usize, constraint: Arc<LinearConstraint>) {
        self.constraints.push((site, constraint));
    }

    /// Each constraint with its site.
    pub fn get_constraints(&self) -> &[(usize, Arc<LinearConstraint>)] {
        &self.constraints
    }

    /// Returns the subtree rooted at `site`.
    pub fn extract_subtree(&self, site: usize) -> Self {
        let mut classes: Vec<_> = std::iter::zip(&self.nodes, &*self.sites)
            .map(|(node, site)| Class { bounds: Arc::clone(node), neighbours: site.neighbours.clone() })
            .collect();
        classes.iter_mut().for_each(|class| Arc::make_mut(&mut class.bounds).constraints.clear());
        for (constraint_site, constraint) in &self.constraints {
            Arc::make_mut(&mut classes[*constraint_site].bounds).constraints.push(Arc::clone(constraint));
        }
        Self::unfold(&classes, site)
    }
}
