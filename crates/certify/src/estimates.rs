//! Floating-point estimates. They skip exact bounds that would fail to refute, and rank cells for branching.

use std::rc::Rc;

use dhncheck_checker::branch_bounds::BranchBounds;
use dhncheck_checker::exact::Exact;
use dhncheck_checker::statement::{BinderId, FormId, Literal, Predicate, Symbol};
use itertools::Itertools;

use super::prover::{MessageUpperBounds, Prover};

/// An estimate counts as positive only if it exceeds this fraction of the sum of the absolute values of its summands.
const RELATIVE_MARGIN: f64 = 1e-9;

impl Prover<'_> {
    pub(super) fn get_message_upper_bounds(
        &self,
        bounds: &BranchBounds,
        binder: BinderId,
        coordinate: usize,
    ) -> Rc<MessageUpperBounds> {
        let compute = || {
            let get_upper_bound = |cell| {
                Some(
                    bounds.compute_cell_message_range(&self.kernel.statement, binder, coordinate, cell)?.high,
                )
            };
            let exact = (0..bounds.cells.list.len()).map(get_upper_bound).collect_vec();
            let approximate =
                exact.iter().map(|high| high.as_ref().map_or(0.0, Exact::to_approximate_f64)).collect();
            Rc::new(MessageUpperBounds { exact, approximate })
        };
        Rc::clone(self.message_cache.borrow_mut().entry((binder, coordinate)).or_insert_with(compute))
    }

    /// Estimates the relaxation of `form`, negated unless `is_upper`. Returns the upper bound of each summand that is
    /// not a sum aggregate, and the contribution of one tuple of each cell.
    pub(super) fn estimate_cell_contributions(
        &self,
        bounds: &BranchBounds,
        form: FormId,
        is_upper: bool,
    ) -> (Vec<f64>, Vec<f64>) {
        let statement = &self.kernel.statement;
        let sign = if is_upper { 1.0 } else { -1.0 };
        let relaxed = bounds.relax_form(statement, form, is_upper);
        let mut summands = vec![sign * relaxed.constant.to_approximate_f64()];
        let mut contributions = vec![0.0; bounds.cells.list.len()];
        for (symbol, weight) in relaxed.terms {
            let weight = sign * weight.to_approximate_f64();
            if let (Some((binder, divisor)), &Symbol::Aggregate(.., coordinate)) =
                (bounds.as_sum(statement, symbol), &statement.symbols[symbol])
            {
                let weight = weight / divisor as f64;
                let messages = self.get_message_upper_bounds(bounds, binder, coordinate);
                contributions
                    .iter_mut()
                    .zip(&messages.approximate)
                    .for_each(|(contribution, message)| *contribution += weight * message);
            } else {
                let range = bounds.get_symbol_range(statement, symbol);
                summands
                    .push(weight * if weight > 0.0 { &range.high } else { &range.low }.to_approximate_f64());
            }
        }
        (summands, contributions)
    }

    /// Whether `literal` is a comparison that its range does not refute, and that its relaxation is estimated not to
    /// refute.
    pub(super) fn is_likely_satisfiable(&self, bounds: &BranchBounds, literal: Literal) -> bool {
        let &Predicate::Positive(form) = self.kernel.statement.get_predicate(literal) else { return false };
        if self.as_undecided_comparison(bounds, literal).is_none() {
            return false;
        }
        let (mut summands, contributions) =
            self.estimate_cell_contributions(bounds, form, !literal.is_negated());
        summands.extend(bounds.blocks.list.iter().map(|block| {
            let max_contribution =
                block.cells.ones().map(|cell| contributions[cell]).fold(f64::MIN, f64::max);
            max_contribution * if max_contribution > 0.0 { block.count.max } else { block.count.min } as f64
        }));
        summands.iter().sum::<f64>()
            > RELATIVE_MARGIN * summands.iter().map(|summand| summand.abs()).sum::<f64>()
    }
}
