//! A class of nodes: a range for each coordinate, and the classes of the neighbours.
//!
//! The classes of neighbours are shared and copied on write, so a class is also the tree of sites that it unfolds to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops;
use std::rc::Rc;

use dhncheck_core::term::AggregateOp;
use rustc_hash::FxHashMap;

use super::format::ClassIndex;
use super::network::{Coordinate, OperatorId};
use super::relaxation::Plane;
use crate::error::{CheckError, require};
use crate::exact::Exact;
use crate::range::Range;

/// The inequality `sum of weight * coordinate >= bound`.
pub struct Inequality {
    pub terms: Vec<(Coordinate, Exact)>,
    pub bound: Exact,
}

/// Labels of which at most one is true.
#[derive(Clone)]
pub struct Simplex {
    pub labels: Vec<OperatorId>,
    /// Whether one of them must be true.
    pub is_exhaustive: bool,
}

#[derive(Clone)]
pub struct Class {
    /// For each operator of the class, ranges that contain its outputs at every node. It includes their operands.
    pub ranges: BTreeMap<OperatorId, Rc<Vec<Range>>>,
    pub groups: Vec<Group>,
    pub simplices: Vec<Simplex>,
    /// Inequalities that every node satisfies, by id.
    pub cuts: FxHashMap<usize, Rc<Inequality>>,
    /// Whether the class is shown to have no node. Every claim about its nodes is then true.
    pub is_empty: bool,
    /// The default lower and upper planes of operators. They stay sound when ranges shrink.
    pub plane_cache: RefCell<FxHashMap<OperatorId, Rc<[[Plane; 2]]>>>,
}

/// Binders with one operator over the same matches.
#[derive(Clone)]
pub struct Group {
    pub operator: AggregateOp,
    /// Each binder with its message, which every child has ranges for.
    pub binders: Vec<(OperatorId, OperatorId)>,
    pub min_count: u64,
    pub max_count: Option<u64>,
    pub children: Vec<(ClassIndex, Rc<Class>)>,
    /// Each match lies in one of the children with these indices.
    pub any: ops::Range<usize>,
    /// For each `(n, indices)`, at least `n` different matches lie in those children. Under `Max`, it describes one
    /// chosen match if there is any match, and otherwise `n <= min_count`.
    pub required: Vec<(u64, ops::Range<usize>)>,
    /// Under `Max`, the ranges of each binder if there is a match.
    pub nonempty_ranges: Vec<Vec<Range>>,
}

impl Group {
    /// The children among `indices` that are not known to be empty, each with its index.
    pub fn iter_children(&self, indices: &ops::Range<usize>) -> impl Iterator<Item = (usize, &Class)> {
        indices.clone().map(|index| (index, &*self.children[index].1)).filter(|(_, child)| !child.is_empty)
    }

    /// Whether the child at `index` represents exactly one match, which exists.
    fn is_singleton(&self, index: usize) -> bool {
        let is_only_child = |indices: &ops::Range<usize>| {
            indices.contains(&index) && self.iter_children(indices).all(|(other, _)| other == index)
        };
        self.min_count > 0
            && match self.operator {
                AggregateOp::Max => self.required.iter().any(|(_, indices)| is_only_child(indices)),
                _ => self.max_count == Some(1) && self.required.is_empty() && is_only_child(&self.any),
            }
    }

    /// A lower bound on the sum or the mean of one number for each match.
    ///
    /// Each number is at least `any`. For each `(n, bound)` in `required`, `n` of them are at least `bound`.
    pub fn bound_linear_aggregate(&self, any: &Exact, required: &[(u64, Exact)]) -> Exact {
        let bound_with_requirement = |(required_count, required): &(u64, Exact)| {
            let bound_sum = |count: Option<u64>| {
                let other_count =
                    count.map_or(Exact::INFINITY, |count| Exact::from_integer(count - required_count));
                &Exact::from_integer(*required_count) * required + &other_count * any
            };
            match (self.operator, self.max_count) {
                (AggregateOp::Sum, _) => {
                    bound_sum(if any.is_negative() { self.max_count } else { Some(self.min_count) })
                }
                _ if self.min_count == 0 => any.clone().min(Exact::ZERO),
                // The required matches have their smallest weight at the largest count.
                (_, Some(max_count)) => &bound_sum(Some(max_count)) * &Exact::from_fraction(1, max_count),
                (_, None) => any.clone(),
            }
        };
        let stronger = required.iter().filter(|(_, bound)| bound > any);
        stronger.map(bound_with_requirement).fold(bound_with_requirement(&(0, Exact::ZERO)), Exact::max)
    }
}

impl Class {
    pub fn get_range(&self, (id, index): Coordinate) -> &Range {
        &self.ranges[&id][index]
    }

    pub fn require_operator(&self, id: OperatorId) -> Result<(), CheckError> {
        require(self.ranges.contains_key(&id), "a step refers to a term that its class has no range for")
    }

    /// The class at the end of `path`.
    pub fn get_site(&self, path: &[(usize, usize)]) -> Result<&Self, CheckError> {
        path.iter().try_fold(self, |class, &(group, child)| {
            let child = class.groups.get(group).and_then(|group| group.children.get(child));
            child.map(|(_, child)| &**child).ok_or(CheckError::Invalid("a path leads to no site"))
        })
    }

    /// Fails unless the site at `path` represents exactly one node, which exists. Only there is a split a case
    /// distinction.
    pub fn require_singleton(&self, path: &[(usize, usize)]) -> Result<(), CheckError> {
        self.get_site(path)?;
        let mut class = self;
        for &(group, child) in path {
            require(class.groups[group].is_singleton(child), "a site may represent several nodes, or none")?;
            class = &class.groups[group].children[child].1;
        }
        Ok(())
    }
}
