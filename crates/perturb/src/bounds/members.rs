//! The matches of an aggregate that may be present in a region.
//!
//! Each has a *reference state*: present or absent. A match whose state differs from that is *changed*.

use dhncheck_core::number::Interval;
use smallvec::SmallVec;

use super::form::{Coefficients, FormView, LinearForm, ZERO, accumulate, multiply_bounds};
use super::operands::Operands;
use crate::circuit::Aggregate;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Certain,
    /// Present in the reference state.
    Deletable,
    /// Absent in the reference state.
    Insertable,
}

pub struct Member<'a> {
    /// The index of its match, and of its message among the operands.
    pub index: usize,
    pub status: Status,
    pub multiplicity: u64,
    pub ranges: &'a [Interval],
    pub form: FormView<'a>,
    presence_form: FormView<'a>,
    /// Whether the node of the presence is 1 in the reference state.
    is_presence_node_true: bool,
}

pub struct Members<'a> {
    pub list: SmallVec<Member<'a>, 4>,
    /// The number of matches in the reference state.
    pub reference_count: u64,
    pub deletable_count: usize,
    pub insertable_count: usize,
    pub max_changes: usize,
}

impl<'a> Members<'a> {
    pub fn new(operands: &Operands<'a>, aggregate: &Aggregate) -> Self {
        let mut list = SmallVec::<Member, 4>::new();
        for (index, potential) in aggregate.matches.iter().enumerate() {
            let presence = potential.presence;
            let Some(is_certain) =
                operands.get_truth(presence).map_or(Some(false), |is_true| is_true.then_some(true))
            else {
                continue;
            };
            let is_presence_node_true = operands.bounds[presence.node].is_true_at_reference();
            let status = match (is_certain, is_presence_node_true != presence.is_negated) {
                (true, _) => Status::Certain,
                (false, true) => Status::Deletable,
                (false, false) => Status::Insertable,
            };
            list.push(Member {
                index,
                status,
                multiplicity: potential.multiplicity,
                ranges: operands.get_ranges(index),
                form: operands.get_form(index),
                presence_form: operands.get_form_of_node(presence.node),
                is_presence_node_true,
            });
        }
        let count_status = |status| list.iter().filter(|member| member.status == status).count();
        let [deletable_count, insertable_count] = [Status::Deletable, Status::Insertable].map(count_status);
        Self {
            reference_count: list
                .iter()
                .filter(|member| member.is_in_reference())
                .map(|member| member.multiplicity)
                .sum(),
            max_changes: operands.max_changes.min(deletable_count + insertable_count),
            list,
            deletable_count,
            insertable_count,
        }
    }

    /// Whether changes may leave no match.
    pub fn may_be_empty(&self) -> bool {
        self.reference_count == self.deletable_count as u64 && self.deletable_count <= self.max_changes
    }
}

impl Member<'_> {
    pub fn is_in_reference(&self) -> bool {
        self.status != Status::Insertable
    }

    /// The intercept, and then the coefficient of each symbol, of bounds on the indicator that the match is changed.
    pub fn get_change_form(&self) -> (Coefficients, impl Iterator<Item = (u32, Coefficients)>) {
        let orient = |entry: Coefficients, offset: f64| match self.is_presence_node_true {
            true => Interval { low: offset - entry.high, high: offset - entry.low },
            false => entry,
        };
        let coefficients =
            self.presence_form.iter_symbol_rows().map(move |(symbol, row)| (symbol, orient(row[0], 0.0)));
        (orient(self.presence_form.intercepts()[0], 1.0), coefficients)
    }

    /// Adds to `form` the product of `effects` and the indicator that the match is changed.
    pub fn add_change_effects(&self, form: &mut LinearForm, effects: &[Coefficients]) {
        let add_product = |row: &mut [Coefficients], change: Coefficients| {
            if change != ZERO {
                row.iter_mut()
                    .zip(effects)
                    .for_each(|(total, &effect)| accumulate(total, multiply_bounds(effect, change)));
            }
        };
        let (intercept, coefficients) = self.get_change_form();
        add_product(form.intercepts_mut(), intercept);
        for (row, (_, change)) in form.select_symbol_rows(self.presence_form.symbols).zip(coefficients) {
            add_product(row, change);
        }
    }
}
