//! The number and the classes of a group's matches, from the cube of the node that aggregates them.

use dhncheck_bounds::program::{Case, Messages};
use dhncheck_bounds::rules::aggregate::MatchCount;
use dhncheck_bounds::tree::{Neighbours, Requirement};
use dhncheck_core::budget::AbortReason;
use dhncheck_core::term::{AggregateOp, Formula, Pattern, Term};

use super::{Classes, MatchFormulas};
use crate::cardinality::CountLimit;
use crate::propagation::logic::{Cube, list_neighbour_formulas, list_required_matches};

/// A group keeps at most this many requirements.
const MAX_REQUIREMENT_COUNT: usize = 8;

/// At least `count` matches of the case at `case_index` satisfy `formulas`.
struct RequiredMatches {
    case_index: usize,
    formulas: MatchFormulas,
    count: u64,
}

impl Classes<'_> {
    /// Builds the count bounds and the classes of the matches of `cases` at a node of `cube`.
    pub(super) fn build_neighbours(
        &mut self,
        cube: &Cube,
        operator: AggregateOp,
        cases: &[Case],
        depth: u32,
    ) -> Result<(MatchCount, Neighbours), AbortReason> {
        let mut count = MatchCount::ZERO;
        let mut any = Vec::new();
        let mut required = Vec::new();
        for (case_index, case) in cases.iter().enumerate() {
            let Some(mut formulas) = list_neighbour_formulas(&mut self.graph, cube, &case.pattern) else {
                continue;
            };
            let max_count = self.get_max_match_count(cube, &case.pattern, &formulas);
            count.max = count.max.zip(max_count).and_then(|(sum, max_count)| sum.checked_add(max_count));
            self.add_unique_match_formulas(cube, &case.pattern, &mut formulas);
            self.add_root_formulas(cube, case, &mut formulas);
            required.extend(self.find_required_matches(cube, case_index, case, &formulas)?);
            any.push((case, formulas));
        }
        count.min = required.iter().map(|required| required.count).max().unwrap_or(0);
        let is_unique = count.max == Some(1) && cases.len() == 1;
        if is_unique {
            for required in required.drain(..) {
                any[0].1.iter_mut().zip(required.formulas).for_each(|(formulas, more)| formulas.extend(more));
            }
        }
        let operator = if is_unique { AggregateOp::Sum } else { operator };
        let mut neighbours = Neighbours { operator, any: Vec::new(), required: Vec::new() };
        for (case, formulas) in &any {
            neighbours.any.extend(self.build_match_classes(case, formulas, depth)?);
        }
        // Without an upper bound on the count, a required match's weight in a mean has no positive lower bound.
        required.truncate(if operator == AggregateOp::Mean && count.max.is_none() {
            0
        } else {
            MAX_REQUIREMENT_COUNT
        });
        for RequiredMatches { case_index, formulas, count } in required {
            let classes = self.build_match_classes(&cases[case_index], &formulas, depth)?;
            if classes != neighbours.any
                && neighbours.required.iter().all(|other| (other.count, &other.classes) != (count, &classes))
            {
                neighbours.required.push(Requirement { count, classes });
            }
        }
        if operator == AggregateOp::Max && neighbours.required.is_empty() {
            neighbours.required.push(Requirement { count: 1, classes: neighbours.any.clone() });
        }
        Ok((count, neighbours))
    }

    fn get_max_match_count(
        &mut self,
        cube: &Cube,
        pattern: &Pattern,
        formulas: &MatchFormulas,
    ) -> Option<u64> {
        let graph = &mut self.graph;
        let mut guarded = pattern.to_shape();
        guarded.guards = formulas.iter().map(|formulas| graph.and(formulas.iter().copied())).collect();
        guarded.guards[0] = graph.and(cube.literals.iter().copied().chain([guarded.guards[0]]));
        let local_limits =
            cube.literals.iter().flat_map(|&literal| CountLimit::extract_limits(graph, literal, &[]));
        let local_counts = local_limits.filter_map(|limit| limit.bound_matches(graph, &guarded));
        local_counts.chain(self.cardinalities.get_max_match_count(graph, &guarded)).min()
    }

    /// Where the cube requires a match of a shape that has at most one, its guards hold as if under a `forall`.
    fn add_unique_match_formulas(&self, cube: &Cube, pattern: &Pattern, formulas: &mut MatchFormulas) {
        for (required, _) in list_required_matches(&self.graph, cube) {
            if self.cardinalities.get_max_match_count(&self.graph, &required.to_shape()) == Some(1) {
                for images in self.graph.find_homomorphisms(&required, pattern, 0) {
                    required
                        .guards
                        .iter()
                        .zip(images)
                        .for_each(|(&guard, image)| formulas[image].push(guard));
                }
            }
        }
    }

    /// Adds the formulas that hold at the root: at variable 0, and at each neighbour whose messages or formulas read the edge back to it.
    fn add_root_formulas(&mut self, cube: &Cube, case: &Case, formulas: &mut MatchFormulas) {
        let graph = &mut self.graph;
        let root_formula = cube.conjoin_local_literals(graph);
        formulas[0].push(root_formula);
        let Messages::AtVariable(variable @ 1.., vectors) = &case.messages else { return };
        let mut back_edge = case.pattern.to_shape().extract_subpattern(graph.schema(), &[*variable, 0]);
        back_edge.guards[1] = root_formula;
        let terms = graph.collect_local_subterms(
            vectors
                .iter()
                .map(|&vector| Term::from(vector))
                .chain(formulas[*variable].iter().map(|&formula| formula.into())),
        );
        let mut patterns = terms.iter().flat_map(|&term| graph.get_patterns(term));
        if patterns
            .any(|pattern| pattern.is_edge() && !graph.find_homomorphisms(pattern, &back_edge, 0).is_empty())
        {
            formulas[*variable].push(graph.exists(back_edge));
        }
    }

    /// Returns the matches of `case` that `cube` requires. `formulas` are true of each of its matches.
    fn find_required_matches(
        &mut self,
        cube: &Cube,
        case_index: usize,
        case: &Case,
        formulas: &MatchFormulas,
    ) -> Result<Vec<RequiredMatches>, AbortReason> {
        let mut required_matches = Vec::new();
        // The root itself may be a match, for example in a global readout.
        let sources =
            list_required_matches(&self.graph, cube).into_iter().chain([(Pattern::new(1, Vec::new()), 1)]);
        for (source, count) in sources {
            let homomorphisms = self.graph.find_homomorphisms(&case.pattern, &source, 0);
            if homomorphisms.is_empty() {
                continue;
            }
            let Some(mut known) = list_neighbour_formulas(&mut self.graph, cube, &source) else { continue };
            known[0].push(cube.conjoin_local_literals(&mut self.graph));
            for images in homomorphisms {
                let mut is_match = true;
                for (&guard, &image) in
                    case.pattern.guards.iter().zip(&images).filter(|(guard, _)| **guard != Formula::TRUE)
                {
                    is_match &= image == 0 && cube.evaluate_formula(&self.graph, guard) == Some(true)
                        || self
                            .solver
                            .partition_into_cubes(
                                &mut self.graph,
                                &[&known[image][..], &[!guard]].concat(),
                                &[],
                            )?
                            .is_empty();
                }
                if is_match {
                    let keeps_matches_distinct =
                        (1..source.variable_count()).all(|variable| images.contains(&variable));
                    let formulas = formulas
                        .iter()
                        .zip(&images)
                        .map(|(own, &image)| [&own[..], &known[image]].concat())
                        .collect();
                    required_matches.push(RequiredMatches {
                        case_index,
                        formulas,
                        count: if keeps_matches_distinct { count } else { 1 },
                    });
                    break;
                }
            }
        }
        Ok(required_matches)
    }
}
