//! Ranges of aggregates, computed from the tuple count of each block. All sums in one form are bounded jointly.

use dhncheck_core::term::AggregateOp;
use itertools::Itertools;

use super::blocks::Block;
use super::branch_bounds::BranchBounds;
use super::cell_cache::get_or_compute;
use super::exact::Exact;
use super::range::Range;
use super::statement::{BinderId, Form, FormId, Statement, Symbol, SymbolId};

impl BranchBounds {
    /// If `symbol` is a sum, or a mean whose match count is fixed, returns its binder and its divisor.
    pub fn as_sum(&self, statement: &Statement, symbol: SymbolId) -> Option<(BinderId, u64)> {
        match statement.symbols[symbol] {
            Symbol::Aggregate(AggregateOp::Sum, binder, _) => Some((binder, 1)),
            Symbol::Aggregate(AggregateOp::Mean, binder, _) => {
                let count = self.get_match_count(statement, binder);
                (count.min == count.max && count.max != u64::MAX).then_some((binder, count.min.max(1)))
            }
            _ => None,
        }
    }

    /// The range of `form`. `id` is its index in `statement.forms`, if it has one, and serves as the cache key.
    pub fn compute_linear_range(&self, statement: &Statement, form: &Form, id: Option<FormId>) -> Range {
        let mut range = Range::from_point(form.constant.clone());
        let mut sums = Vec::new();
        let mut divisors = Vec::new();
        let get_binder = |symbol: SymbolId| match statement.symbols[symbol] {
            Symbol::Aggregate(_, binder, _) => Some(binder),
            _ => None,
        };
        for terms in form.terms.chunk_by(|a, b| get_binder(a.0) == get_binder(b.0)) {
            let sum = self.as_sum(statement, terms[0].0);
            divisors.push(sum.map(|(_, divisor)| divisor));
            match sum {
                Some((binder, divisor)) => sums.push((binder, Exact::from_fraction(1, divisor), terms)),
                None => {
                    let parts = terms
                        .iter()
                        .map(|(symbol, weight)| (weight, self.get_symbol_range(statement, *symbol)));
                    range = range.add_range(Range::dot(&parts.collect_vec()));
                }
            }
        }
        if sums.is_empty() {
            return range;
        }
        let cache = &self.cells.cache;
        let compute_contribution = |cell| {
            let parts = sums.iter().map(|(binder, scale, terms)| {
                let compute = || self.compute_tuple_contribution(statement, *binder, terms, cell);
                get_or_compute(&cache.tuple_contributions, id.map(|id| (id, *binder, cell)), compute)
                    .scale(scale)
            });
            parts.fold(Range::ZERO, Range::add_range)
        };
        for block in &self.blocks.list {
            let compute =
                || block.cells.ones().map(compute_contribution).reduce(Range::hull).unwrap_or(Range::ZERO);
            let contribution = get_or_compute(
                &cache.block_contributions,
                id.map(|id| (id, block.set_id, divisors.clone())),
                compute,
            );
            range = range.add_range(contribution.mul_range(&block.count.to_range()));
        }
        range
    }

    /// The range of what one tuple in `cell` contributes to `terms`, which are weighted coordinates of the sum over
    /// `binder`.
    fn compute_tuple_contribution(
        &self,
        statement: &Statement,
        binder: BinderId,
        terms: &[(SymbolId, Exact)],
        cell: usize,
    ) -> Range {
        let mut total = Range::ZERO;
        for &(case, is_certain) in
            self.cells.get_binder_matches(statement, binder).cases.get(&cell).into_iter().flatten()
        {
            let parts = terms.iter().map(|(symbol, weight)| {
                let Symbol::Aggregate(.., coordinate) = statement.symbols[*symbol] else {
                    unreachable!("`terms` contains only aggregates")
                };
                (
                    weight,
                    self.cells.compute_message_range(
                        statement,
                        &statement.binders[binder][case],
                        cell,
                        coordinate,
                    ),
                )
            });
            let sum = Range::dot(&parts.collect_vec());
            total = total.add_range(if is_certain { sum } else { sum.hull(Range::ZERO) });
        }
        total
    }

    /// The range of `coordinate` of the messages from `cell`, or `None` if no tuple in `cell` can match `binder`.
    pub fn compute_cell_message_range(
        &self,
        statement: &Statement,
        binder: BinderId,
        coordinate: usize,
        cell: usize,
    ) -> Option<Range> {
        let matches = self.cells.get_binder_matches(statement, binder);
        let cases = matches.cases.get(&cell)?.iter().map(|&(case, _)| &statement.binders[binder][case]);
        cases
            .map(|case| self.cells.compute_message_range(statement, case, cell, coordinate).into_owned())
            .reduce(Range::hull)
    }

    /// The range of one `coordinate` of an aggregate, bounded in isolation. An aggregate over no matches is zero.
    pub fn compute_aggregate_range(
        &self,
        statement: &Statement,
        operator: AggregateOp,
        binder: BinderId,
        coordinate: usize,
    ) -> Range {
        let get_block_messages = |block: &Block| {
            let compute = || {
                block
                    .cells
                    .ones()
                    .filter_map(|cell| self.compute_cell_message_range(statement, binder, coordinate, cell))
                    .reduce(Range::hull)
            };
            get_or_compute(
                &self.cells.cache.message_ranges,
                Some((binder, coordinate, block.set_id)),
                compute,
            )
        };
        let messages = self.blocks.list.iter().map(get_block_messages).collect_vec();
        let count = self.get_match_count(statement, binder);
        let Some(message_range) = messages.iter().flatten().cloned().reduce(Range::hull) else {
            return Range::ZERO;
        };
        match operator {
            AggregateOp::Sum => message_range.mul_range(&count.to_range()),
            _ if count.min == 0 => message_range.hull(Range::ZERO),
            AggregateOp::Mean => message_range,
            // If a set of blocks must contain a match, the maximum is at least the smallest message from those
            // blocks.
            AggregateOp::Max => {
                let matches = self.cells.get_binder_matches(statement, binder);
                let block_messages = self.blocks.list.iter().zip(&messages);
                let lower_bounds = block_messages.map(|(block, range)| {
                    range
                        .as_ref()
                        .filter(|_| block.cells.is_subset(&matches.certain_cells))
                        .map(|range| &range.low)
                });
                let lower_bounds = lower_bounds.collect_vec();
                let block_bounds = self
                    .blocks
                    .list
                    .iter()
                    .zip(&lower_bounds)
                    .filter(|(block, _)| block.count.min > 0)
                    .map(|(_, bound)| *bound);
                let unions = self.blocks.unions.iter().filter(|(_, count)| count.min > 0);
                let union_bounds =
                    unions.map(|(blocks, _)| blocks.iter().map(|&block| lower_bounds[block]).min().flatten());
                let lower_bound =
                    block_bounds.chain(union_bounds).flatten().max().unwrap_or(&message_range.low).clone();
                Range { low: lower_bound, ..message_range }
            }
        }
    }
}
