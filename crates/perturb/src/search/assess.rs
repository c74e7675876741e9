//! Tries to refute a literal in a region, with a backward pass for each comparison that it needs.

use std::rc::Rc;

use dhncheck_core::budget::{AbortReason, Budget};
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::split_heuristic::SplitHeuristic;
use crate::bounds::{BackwardPass, CircuitBounds, LinearBound};
use crate::circuit::{Literal, NodeId, Operation};
use crate::region::Region;

/// After this many disjuncts that are not refuted, the others are not assessed.
const MAX_OPEN_DISJUNCTS: usize = 8;

/// The bound on one comparison, which guides branching.
pub struct Guide {
    pub bound: LinearBound,
    pub split_heuristic: SplitHeuristic,
}

/// What is known of a literal that is not refuted.
#[derive(Clone, Default)]
pub struct Assessment {
    /// The free choices that refute the literal if they are made.
    pub excluded_choices: FixedBitSet,
    pub guide: Option<Rc<Guide>>,
}

pub struct Assessor<'a, 'c> {
    bounds: &'a mut CircuitBounds<'c>,
    backward: &'a mut BackwardPass,
    budget: &'a Budget,
    /// The region of `bounds`, if assessments are to have their excluded choices and guides.
    region: Option<&'a mut Region>,
    cache: FxHashMap<Literal, Option<Assessment>>,
}

impl<'a, 'c> Assessor<'a, 'c> {
    /// With a `region`, it also records the refuted comparisons there.
    pub fn new(
        bounds: &'a mut CircuitBounds<'c>,
        backward: &'a mut BackwardPass,
        region: Option<&'a mut Region>,
        budget: &'a Budget,
    ) -> Self {
        let refuted = region.iter().flat_map(|region| &region.refuted);
        let cache = refuted.map(|&literal| (literal, None)).collect();
        Self { bounds, backward, budget, region, cache }
    }

    /// Returns `None` if `literal` is false in the whole region.
    pub fn assess_literal(&mut self, literal: Literal) -> Result<Option<Assessment>, AbortReason> {
        if let Some(is_true) = self.bounds.get_truth(literal) {
            return Ok(is_true.then(Assessment::default));
        }
        if let Some(cached) = self.cache.get(&literal) {
            return Ok(cached.clone());
        }
        let node = &self.bounds.circuit.nodes[literal.node];
        let assessment = match node.operation {
            Operation::And(_) if literal.is_negated => {
                self.assess_disjunction(node.iter_conjuncts().map(|part| !part))?
            }
            Operation::And(_) => self.assess_conjunction(node.iter_conjuncts())?,
            Operation::Positive => self.assess_comparison(literal, node.operands[0])?,
            Operation::Choice(id) if literal.is_negated && self.region.is_some() => {
                Some(Assessment { excluded_choices: FixedBitSet::from_iter([id]), guide: None })
            }
            _ => Some(Assessment::default()),
        };
        self.cache.insert(literal, assessment.clone());
        Ok(assessment)
    }

    /// The guide is that of the conjunct that is closest to being refuted.
    fn assess_conjunction(
        &mut self,
        parts: impl Iterator<Item = Literal>,
    ) -> Result<Option<Assessment>, AbortReason> {
        let mut combined = Assessment::default();
        for part in parts {
            let Some(Assessment { excluded_choices, guide }) = self.assess_literal(part)? else {
                return Ok(None);
            };
            combined.excluded_choices.union_with(&excluded_choices);
            let guides = combined.guide.into_iter().chain(guide);
            combined.guide = guides.min_by(|a, b| a.bound.upper_bound.total_cmp(&b.bound.upper_bound));
        }
        Ok(Some(combined))
    }

    /// The guide is that of the disjunct that is furthest from being refuted.
    fn assess_disjunction(
        &mut self,
        parts: impl Iterator<Item = Literal>,
    ) -> Result<Option<Assessment>, AbortReason> {
        let mut combined: Option<Assessment> = None;
        let mut open_count = 0;
        for part in parts {
            if open_count == MAX_OPEN_DISJUNCTS {
                return Ok(combined
                    .map(|assessment| Assessment { excluded_choices: FixedBitSet::new(), ..assessment }));
            }
            let Some(mut assessment) = self.assess_literal(part)? else { continue };
            open_count += 1;
            if let Some(earlier) = combined {
                assessment.excluded_choices.intersect_with(&earlier.excluded_choices);
                let guides = earlier.guide.into_iter().chain(assessment.guide);
                assessment.guide = guides.max_by(|a, b| a.bound.upper_bound.total_cmp(&b.bound.upper_bound));
            }
            combined = Some(assessment);
        }
        Ok(combined)
    }

    fn assess_comparison(
        &mut self,
        literal: Literal,
        number: NodeId,
    ) -> Result<Option<Assessment>, AbortReason> {
        let objective = (number, if literal.is_negated { -1.0 } else { 1.0 });
        let mut split_heuristic = SplitHeuristic::default();
        let needs_guide = self.region.is_some();
        let bound =
            self.backward.bound_number(self.bounds, objective, self.budget, |bounds, node, adjoint| {
                if needs_guide {
                    split_heuristic.visit_node(bounds, node, adjoint);
                }
            })?;
        let is_refuted = bound.upper_bound < 0.0;
        let Some(region) = &mut self.region else { return Ok((!is_refuted).then(Assessment::default)) };
        if is_refuted {
            region.refuted.push(literal);
            return Ok(None);
        }
        // Reduced-cost fixing: making a choice adds its coefficient, and an edit displaces the marginal one.
        let refutes_if_made = |&id: &usize| {
            let coefficient = bound.coefficients.get(&(id as u32)).copied().unwrap_or(0.0);
            let displaced =
                if self.bounds.circuit.get_choice(id).is_edit() { bound.marginal_coefficient } else { 0.0 };
            bound.upper_bound + (coefficient - displaced) < 0.0
        };
        let free_choices = (0..region.choices.len()).filter(|&id| region.choices[id].is_none());
        let excluded_choices = free_choices.filter(refutes_if_made).collect();
        Ok(Some(Assessment { excluded_choices, guide: Some(Rc::new(Guide { bound, split_heuristic })) }))
    }
}
