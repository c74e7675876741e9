//! Translates the recorded passes, splits and cuts of one tree.

use std::sync::Arc;

use dhncheck_bounds::tree::recording::{
    CutRecording, ParameterRole, RecordedParameter, RecordedStep, Recording, Split,
};
use dhncheck_bounds::tree::{Class, LinearConstraint, Objective, Site};
use dhncheck_checker::CheckError;
use dhncheck_checker::propagation::format::{
    BoundStep, ParameterKind, PassParameters, Side, SitePath, TermCoordinate,
};
use dhncheck_core::term::Term;
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::terms::{CoordinateTerms, TermTableBuilder};

/// A cut is weakened by this fraction of its scale, since its slopes are rounded to `f32` and its proof must be strict.
const CUT_SLACK: f64 = 1e-6;

/// For each site of a tree, its class and its path.
type SiteTable = Vec<(usize, SitePath)>;

/// The cut whose nested search is being translated.
#[derive(Clone, Copy)]
struct OpenCut {
    id: usize,
    /// The bound that the engine proved.
    bound: f64,
}

pub struct StepTranslator<'a, 'b> {
    terms: &'a mut TermTableBuilder<'b>,
    coordinate_terms: &'a FxHashMap<usize, CoordinateTerms>,
    next_cut_id: &'a mut usize,
    /// By address, the id of each cut and of its negation. The recording keeps them allocated.
    cut_ids: FxHashMap<*const LinearConstraint, usize>,
    steps: Vec<BoundStep>,
}

fn get_side(is_upper: bool) -> Side {
    if is_upper { Side::Upper } else { Side::Lower }
}

/// The class and the path of each of `sites`, which were unfolded from `classes`.
fn locate_sites(classes: &[Class], sites: &[Site]) -> SiteTable {
    let mut table = sites.iter().map(|site| (site.class, SitePath::new())).collect_vec();
    for (parent, site) in sites.iter().enumerate() {
        for (group, (unfolded, original)) in
            site.neighbours.iter().zip(&classes[site.class].neighbours).enumerate()
        {
            // Unfolding omits empty classes, and keeps the order of the others.
            let mut candidates = original.iter_classes().enumerate();
            for child in unfolded.iter_classes() {
                let (index, _) =
                    candidates.find(|&(_, class)| class == sites[child].class).expect("a site has its class");
                table[child].1 = [&table[parent].1[..], &[(group, index)]].concat();
            }
        }
    }
    table
}

impl<'a, 'b> StepTranslator<'a, 'b> {
    pub fn new(
        terms: &'a mut TermTableBuilder<'b>,
        coordinate_terms: &'a FxHashMap<usize, CoordinateTerms>,
        next_cut_id: &'a mut usize,
    ) -> Self {
        Self { terms, coordinate_terms, next_cut_id, cut_ids: FxHashMap::default(), steps: Vec::new() }
    }

    pub fn translate_refinement(
        mut self,
        classes: &[Class],
        sites: &[Site],
        recording: &Recording,
    ) -> Result<Vec<BoundStep>, CheckError> {
        self.translate_branch(&locate_sites(classes, sites), recording, None)?;
        Ok(self.steps)
    }

    fn translate_branch(
        &mut self,
        sites: &SiteTable,
        recording: &Recording,
        open_cut: Option<OpenCut>,
    ) -> Result<(), CheckError> {
        for step in recording.lock_steps().iter() {
            match step {
                RecordedStep::Tighten(passes) => {
                    let mut targets = Vec::new();
                    for (target, parameters) in passes {
                        if let Some(term) = self.find_term(sites, target.site, target.coordinate) {
                            let parameters = self.translate_parameters(sites, parameters)?;
                            targets.push((
                                self.terms.intern_coordinate(term)?,
                                get_side(target.is_upper),
                                parameters,
                            ));
                        }
                    }
                    self.steps.push(BoundStep::Tighten(sites[passes[0].0.site].1.clone(), targets));
                }
                RecordedStep::Bound { objective, parameters, lower_bound, cutoff } => {
                    if open_cut.map_or(lower_bound > cutoff, |cut| *lower_bound >= cut.bound) {
                        return self.add_closing_pass(sites, objective, parameters, open_cut);
                    }
                }
                RecordedStep::Split { split, branches: [lower, upper] } => {
                    let split = match *split {
                        Split::Presence { site, group } => {
                            BoundStep::SplitPresence(sites[site].1.clone(), group)
                        }
                        Split::Coordinate { site, coordinate, point } => BoundStep::SplitRange(
                            sites[site].1.clone(),
                            self.name_coordinate(sites, site, coordinate)?,
                            point,
                        ),
                    };
                    self.steps.push(split);
                    self.translate_branch(sites, lower, open_cut)?;
                    self.steps.push(BoundStep::Close);
                    self.translate_branch(sites, upper, open_cut)?;
                }
                RecordedStep::Cut { site, cut, search } => self.translate_cut(sites, *site, cut, search)?,
            }
        }
        Ok(())
    }

    /// Adds the pass that contradicts the constraint from which `objective` was made.
    fn add_closing_pass(
        &mut self,
        sites: &SiteTable,
        objective: &Objective,
        parameters: &[RecordedParameter],
        open_cut: Option<OpenCut>,
    ) -> Result<(), CheckError> {
        let mut parameters = self.translate_parameters(sites, parameters)?;
        let (path, (coordinate, weight)) = (sites[objective.site].1.clone(), objective.terms[0]);
        let coordinate = self.name_coordinate(sites, objective.site, coordinate)?;
        self.steps.push(match open_cut {
            Some(OpenCut { id, .. }) => {
                parameters.push((path, ParameterKind::CutMultiplier(id), vec![(coordinate, 1.0)]));
                BoundStep::Refute(parameters)
            }
            None => BoundStep::Tighten(path, vec![(coordinate, get_side(weight < 0.0), parameters)]),
        });
        Ok(())
    }

    fn translate_cut(
        &mut self,
        sites: &SiteTable,
        site: usize,
        cut: &Arc<LinearConstraint>,
        search: &CutRecording,
    ) -> Result<(), CheckError> {
        let id = std::mem::replace(self.next_cut_id, *self.next_cut_id + 1);
        self.cut_ids.extend([cut, &search.negation].map(|constraint| (Arc::as_ptr(constraint), id)));
        let mut terms = Vec::new();
        for &(coordinate, weight) in &cut.terms {
            terms.push((self.name_coordinate(sites, site, coordinate)?, weight));
        }
        let scale = cut.terms.iter().fold(cut.bound.abs(), |scale, (_, weight)| scale + weight.abs());
        let path = &sites[site].1;
        self.steps.push(BoundStep::Cut {
            id,
            site: path.clone(),
            terms,
            bound: cut.bound - CUT_SLACK * scale,
        });
        let locate_nested_site = |&outer: &usize| (sites[outer].0, sites[outer].1[path.len()..].to_vec());
        let nested_sites = search.outer_sites.iter().map(locate_nested_site).collect();
        self.translate_branch(&nested_sites, &search.recording, Some(OpenCut { id, bound: cut.bound }))?;
        self.steps.push(BoundStep::Close);
        Ok(())
    }

    fn translate_parameters(
        &mut self,
        sites: &SiteTable,
        parameters: &[RecordedParameter],
    ) -> Result<PassParameters, CheckError> {
        let mut lists: IndexMap<_, Vec<_>> = IndexMap::new();
        for &RecordedParameter { site, coordinate, ref role, value } in parameters {
            let Some(term) = self.find_term(sites, site, coordinate).filter(|_| value.is_finite()) else {
                continue;
            };
            let kind = match role {
                &ParameterRole::Slope { is_upper, operand } => ParameterKind::Slope(
                    get_side(is_upper),
                    operand ^ usize::from(self.terms.has_swapped_operands(term.0)),
                ),
                &ParameterRole::Share(requirement) => ParameterKind::Share(requirement),
                ParameterRole::Multiplier(constraint) => match self.cut_ids.get(&Arc::as_ptr(constraint)) {
                    Some(&id) => ParameterKind::CutMultiplier(id),
                    // Any other constraint is an endpoint of a range.
                    None => ParameterKind::RangeMultiplier(get_side(constraint.terms[0].1 < 0.0)),
                },
            };
            lists.entry((site, kind)).or_default().push((self.terms.intern_coordinate(term)?, value));
        }
        Ok(lists.into_iter().map(|((site, kind), values)| (sites[site].1.clone(), kind, values)).collect())
    }

    fn find_term(&self, sites: &SiteTable, site: usize, coordinate: usize) -> Option<(Term, usize)> {
        self.coordinate_terms[&sites[site].0][coordinate]
    }

    fn name_coordinate(
        &mut self,
        sites: &SiteTable,
        site: usize,
        coordinate: usize,
    ) -> Result<TermCoordinate, CheckError> {
        let term = self.find_term(sites, site, coordinate);
        self.terms
            .intern_coordinate(term.ok_or(CheckError::Unsupported("the proof splits within a `layer_norm`"))?)
    }
}
