//! Checks the steps that narrow one class: backward passes, splits and cuts.

use std::rc::Rc;

use dhncheck_core::budget::Budget;
use itertools::Itertools;

use super::backward::SitePass;
use super::class::{Class, Inequality};
use super::format::{BoundStep, PassParameters, Side, SitePath, TermCoordinate};
use super::network::Network;
use super::parameters::{SiteParameters, parse_number, resolve_coordinate};
use super::terms::TermTable;
use crate::error::{CheckError, require};
use crate::exact::Exact;
use crate::range::Range;

/// The invariant is that each node of the class lies in `current` or in one of the `pending` branches. The branch of a
/// cut is about a neighbour instead, and the pending branch below it is sound only once it is closed.
pub struct Refinement<'a> {
    network: &'a Network,
    terms: &'a TermTable,
    budget: &'a Budget,
    current: Class,
    pending: Vec<Class>,
}

impl<'a> Refinement<'a> {
    pub fn new(network: &'a Network, terms: &'a TermTable, class: Class, budget: &'a Budget) -> Self {
        Self { network, terms, budget, current: class, pending: Vec::new() }
    }

    /// Returns the class after `steps`, which has the same nodes.
    pub fn apply_steps(mut self, steps: &[BoundStep]) -> Result<Class, CheckError> {
        for step in steps {
            self.budget.check()?;
            self.apply_step(step)?;
        }
        require(self.pending.is_empty(), "a split or a cut has no `close`")?;
        Ok(self.current)
    }

    fn apply_step(&mut self, step: &BoundStep) -> Result<(), CheckError> {
        let network = self.network;
        match step {
            BoundStep::Close => {
                require(self.current.is_empty, "a branch is closed, but its bounds do not refute it")?;
                self.current =
                    self.pending.pop().ok_or(CheckError::Invalid("a `close` has no split or cut"))?;
            }
            BoundStep::Tighten(..) | BoundStep::Refute(_) if self.current.is_empty => {}
            _ if self.current.is_empty => self.pending.push(self.current.clone()),
            BoundStep::Tighten(path, targets) => self.tighten_ranges(path, targets)?,
            BoundStep::Refute(parameters) => {
                let parameters = SiteParameters::new((network, self.terms), &self.current, parameters)?;
                self.current.is_empty = self.run_pass(&parameters)?.is_positive();
            }
            BoundStep::SplitRange(path, coordinate, point) => {
                let coordinate =
                    resolve_coordinate((network, self.terms), self.current.get_site(path)?, *coordinate)?;
                let point = parse_number(*point)?;
                let ranges = [Range::from_upper_bound(point.clone()), Range::from_lower_bound(point)];
                self.split_site(path, |site, side| {
                    site.restrict_coordinate(network, coordinate, &ranges[side as usize])
                })?;
            }
            BoundStep::SplitPresence(path, group) => {
                require(*group < self.current.get_site(path)?.groups.len(), "a split refers to no group")?;
                self.split_site(path, |site, side| match (&mut site.groups[*group], side) {
                    (group, Side::Lower) => group.max_count = Some(0),
                    (group, Side::Upper) => group.min_count = group.min_count.max(1),
                })?;
            }
            BoundStep::Cut { id, site, terms, bound } => self.start_cut(*id, site, terms, *bound)?,
        }
        Ok(())
    }

    fn run_pass(&self, parameters: &SiteParameters) -> Result<Exact, CheckError> {
        SitePass::new(self.network, &self.current, parameters, self.budget).compute_lower_bound(&[])
    }

    fn tighten_ranges(
        &mut self,
        path: &SitePath,
        targets: &[(TermCoordinate, Side, PassParameters)],
    ) -> Result<(), CheckError> {
        let (network, definitions) = (self.network, (self.network, self.terms));
        self.current.require_singleton(path)?;
        let mut new_ranges = Vec::new();
        for (coordinate, side, parameters) in targets {
            let coordinate = resolve_coordinate(definitions, self.current.get_site(path)?, *coordinate)?;
            let mut parameters = SiteParameters::new(definitions, &self.current, parameters)?;
            parameters.get_site_mut(path).objective.push((coordinate, side.to_sign()));
            new_ranges.push((
                coordinate,
                Range::from_lower_bound(self.run_pass(&parameters)?).scale(&side.to_sign()),
            ));
        }
        self.current.update_site(network, path, |site| {
            new_ranges
                .iter()
                .for_each(|(coordinate, range)| site.intersect_range(network, *coordinate, range));
        });
        Ok(())
    }

    /// Continues with the lower branch. `restrict` narrows the site at `path` to the branch on one side.
    fn split_site(&mut self, path: &SitePath, restrict: impl Fn(&mut Class, Side)) -> Result<(), CheckError> {
        self.current.require_singleton(path)?;
        let mut upper_branch = self.current.clone();
        upper_branch.update_site(self.network, path, |site| restrict(site, Side::Upper));
        self.current.update_site(self.network, path, |site| restrict(site, Side::Lower));
        self.pending.push(upper_branch);
        Ok(())
    }

    fn start_cut(
        &mut self,
        id: usize,
        path: &SitePath,
        terms: &[(TermCoordinate, f64)],
        bound: f64,
    ) -> Result<(), CheckError> {
        let mut violating_nodes = self.current.get_site(path)?.clone();
        let resolve_term = |&(coordinate, weight): &(TermCoordinate, f64)| {
            let coordinate = resolve_coordinate((self.network, self.terms), &violating_nodes, coordinate)?;
            Ok::<_, CheckError>((coordinate, parse_number(weight)?))
        };
        let cut =
            Inequality { terms: terms.iter().map(resolve_term).try_collect()?, bound: parse_number(bound)? };
        let negated_terms = cut.terms.iter().map(|(coordinate, weight)| (*coordinate, -weight)).collect();
        violating_nodes.cuts.insert(id, Rc::new(Inequality { terms: negated_terms, bound: -&cut.bound }));
        self.current.update_site(self.network, path, |site| _ = site.cuts.insert(id, Rc::new(cut)));
        self.pending.push(std::mem::replace(&mut self.current, violating_nodes));
        Ok(())
    }
}
