//! Branching heuristics that tighten the ranges of forms. Splits are on the database, never on a neuron.

use std::collections::BTreeMap;

use dhncheck_checker::CheckError;
use dhncheck_checker::branch_bounds::BranchBounds;
use dhncheck_checker::cells::CellSet;
use dhncheck_checker::exact::Exact;
use dhncheck_checker::statement::{BinderId, FormId, Literal, Predicate, Symbol, SymbolId};
use dhncheck_core::term::AggregateOp;
use itertools::Itertools;

use super::prover::Prover;

/// An unbounded count is split only at thresholds up to this value.
const MAX_UNBOUNDED_COUNT_SPLIT: u64 = 3;
/// For a max aggregate over at most this many cells, the split separates the cells with the highest message. With
/// more cells, it bisects the aggregate's range.
const MAX_CELLS_WITHOUT_BISECTION: usize = 64;

/// A threshold and a set of cells: the predicate that at least that many tuples lie in those cells.
type CountSplit = (u64, CellSet);

impl Prover<'_> {
    /// A split that helps to decide `literal`, or `None` if `bounds` already decide it.
    pub(super) fn choose_split_for_literal(
        &mut self,
        bounds: &BranchBounds,
        literal: Literal,
    ) -> Result<Option<Literal>, CheckError> {
        if !self.is_undecided(bounds, literal) {
            return Ok(None);
        }
        let inner = match self.kernel.statement.get_predicate(literal).clone() {
            Predicate::And(parts) => match parts.into_iter().find(|&part| self.is_undecided(bounds, part)) {
                Some(part) => self.choose_split_for_literal(bounds, part)?,
                None => None,
            },
            Predicate::Positive(form) => self.choose_split_for_forms(bounds, &[form], None)?,
            Predicate::Label(_) | Predicate::AtLeast(..) => None,
        };
        Ok(inner.or(Some(literal)))
    }

    /// A split that tightens the ranges of `forms`. If only one bound of `forms[0]` matters, `is_upper` says which.
    pub(super) fn choose_split_for_forms(
        &mut self,
        bounds: &BranchBounds,
        forms: &[FormId],
        is_upper: Option<bool>,
    ) -> Result<Option<Literal>, CheckError> {
        for (_, symbol) in
            self.estimate_width_contributions(bounds, forms).into_iter().sorted_by(|a, b| b.0.total_cmp(&a.0))
        {
            let split = match self.kernel.statement.symbols[symbol] {
                Symbol::Indicator(literal) => return self.choose_split_for_literal(bounds, literal),
                Symbol::Aggregate(AggregateOp::Max, binder, coordinate) => {
                    self.split_max_aggregate(bounds, symbol, binder, coordinate)
                }
                Symbol::Aggregate(operator, binder, coordinate) => self
                    .split_block_counts(bounds, operator, binder)
                    .or_else(|| self.split_by_contribution(bounds, forms[0], is_upper?))
                    .or_else(|| self.split_by_message(bounds, binder, coordinate)),
                _ => None,
            };
            if let Some((min_count, cells)) = split {
                return self.define_count_predicate(min_count, cells).map(Some);
            }
        }
        Ok(None)
    }

    /// The indicators and aggregates that contribute to the width of `forms`, each with an estimate of its
    /// contribution.
    fn estimate_width_contributions(&self, bounds: &BranchBounds, forms: &[FormId]) -> Vec<(f64, SymbolId)> {
        let statement = &self.kernel.statement;
        let mut pending = BTreeMap::new();
        let mut contributions = Vec::new();
        let propagate_weight = |pending: &mut BTreeMap<_, f64>, form: FormId, weight: f64| {
            let terms = &statement.forms[form].terms;
            if terms.is_empty() || bounds.get_form_range(statement, form).is_point() {
                return;
            }
            for (symbol, coefficient) in terms {
                *pending.entry(*symbol).or_default() += weight * coefficient.to_approximate_f64().abs();
            }
        };
        forms.iter().for_each(|&form| propagate_weight(&mut pending, form, 1.0));
        while let Some((symbol, weight)) = pending.pop_last() {
            let range = bounds.get_symbol_range(statement, symbol);
            match statement.symbols[symbol] {
                // A form bounds its sums block by block, so it can have positive width although the aggregate's range
                // is a point.
                _ if range.is_point() && bounds.as_sum(statement, symbol).is_none() => {}
                Symbol::Activation(_, input) => propagate_weight(&mut pending, input, weight),
                Symbol::Product(a, b) => {
                    [a, b].into_iter().for_each(|form| propagate_weight(&mut pending, form, weight))
                }
                Symbol::Indicator(_) => contributions.push((f64::INFINITY, symbol)),
                Symbol::Aggregate(..) => {
                    contributions.push((weight * (&range.high - &range.low).to_approximate_f64(), symbol))
                }
                Symbol::Opaque(_) => {}
            }
        }
        contributions
    }

    fn split_max_aggregate(
        &self,
        bounds: &BranchBounds,
        symbol: SymbolId,
        binder: BinderId,
        coordinate: usize,
    ) -> Option<CountSplit> {
        let messages = self.get_message_upper_bounds(bounds, binder, coordinate);
        let cells = bounds.blocks.list.iter().flat_map(|block| block.cells.ones());
        let candidates = cells.filter_map(|cell| Some((cell, messages.exact[cell].as_ref()?))).collect_vec();
        let range = bounds.get_symbol_range(&self.kernel.statement, symbol);
        let max_message = candidates.iter().map(|candidate| candidate.1).max()?;
        let midpoint = (candidates.len() > MAX_CELLS_WITHOUT_BISECTION && range.is_finite())
            .then(|| &(range.low.clone() + range.high.clone()) * &Exact::from_fraction(1, 2u8));
        let upper_cells =
            candidates.iter().filter(|candidate| candidate.1 >= midpoint.as_ref().unwrap_or(max_message));
        let sets = [
            bounds.cells.build_set(upper_cells.map(|candidate| candidate.0)),
            bounds.cells.build_set(candidates.iter().map(|candidate| candidate.0)),
        ];
        let may_be_empty =
            |set: &CellSet| !set.is_clear() && bounds.blocks.bound_tuple_count(set, set, 1).min == 0;
        sets.into_iter().find(may_be_empty).map(|set| (1, set))
    }

    /// Bisects the count range of a block that may match `binder`. For a mean, it first bisects the total match
    /// count.
    fn split_block_counts(
        &self,
        bounds: &BranchBounds,
        operator: AggregateOp,
        binder: BinderId,
    ) -> Option<CountSplit> {
        let binder_matches = bounds.cells.get_binder_matches(&self.kernel.statement, binder);
        let matching_blocks = bounds
            .blocks
            .list
            .iter()
            .filter(|block| !block.cells.is_disjoint(&binder_matches.possible_cells));
        let matches = (operator == AggregateOp::Mean).then(|| binder_matches.possible_cells.clone());
        matches
            .into_iter()
            .chain(matching_blocks.map(|block| block.cells.clone()))
            .find_map(|set| bisect_count(bounds, set))
    }

    /// Splits the block whose cells differ most in their contribution to the relaxation of `form`.
    fn split_by_contribution(
        &self,
        bounds: &BranchBounds,
        form: FormId,
        is_upper: bool,
    ) -> Option<CountSplit> {
        let (_, contributions) = self.estimate_cell_contributions(bounds, form, is_upper);
        let spreads = bounds.blocks.list.iter().filter_map(|block| {
            let (low, high) = block.cells.ones().map(|cell| contributions[cell]).minmax().into_option()?;
            let upper = bounds
                .cells
                .build_set(block.cells.ones().filter(|&cell| contributions[cell] > low.midpoint(high)));
            Some(((high - low) * block.count.max as f64, bisect_count(bounds, upper).filter(|_| low < high)?))
        });
        spreads.max_by(|a, b| a.0.total_cmp(&b.0)).map(|spread| spread.1)
    }

    /// Separates the cells with the highest message from the rest of their block.
    fn split_by_message(
        &self,
        bounds: &BranchBounds,
        binder: BinderId,
        coordinate: usize,
    ) -> Option<CountSplit> {
        let messages = self.get_message_upper_bounds(bounds, binder, coordinate);
        bounds.blocks.list.iter().find_map(|block| {
            bisect_count(
                bounds,
                bounds.cells.build_set(block.cells.ones().max_set_by_key(|&cell| &messages.exact[cell])),
            )
        })
    }
}

/// A split at the midpoint of the range of the tuple count of `cells`. Returns `None` if the count is fixed, or if it
/// is unbounded and at least `MAX_UNBOUNDED_COUNT_SPLIT`.
fn bisect_count(bounds: &BranchBounds, cells: CellSet) -> Option<CountSplit> {
    let count = bounds.blocks.bound_tuple_count(&cells, &cells, 1);
    match count.max {
        u64::MAX => (count.min < MAX_UNBOUNDED_COUNT_SPLIT).then_some((count.min + 1, cells)),
        max_count => (count.min < max_count).then_some((count.min.midpoint(max_count) + 1, cells)),
    }
}
