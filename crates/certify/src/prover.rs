//! The state that the parts of the proof search share, and the recording of steps.

use std::cell::RefCell;
use std::rc::Rc;

use dhncheck_checker::CheckError;
use dhncheck_checker::cells::CellSet;
use dhncheck_checker::exact::Exact;
use dhncheck_checker::kernel::Kernel;
use dhncheck_checker::proof::Step;
use dhncheck_checker::statement::{BinderId, Literal};
use rustc_hash::FxHashMap;

/// For each cell, the upper bound on one coordinate of its messages to a binder.
pub struct MessageUpperBounds {
    pub exact: Vec<Option<Exact>>,
    pub approximate: Vec<f64>,
}

/// The state of a proof search: the kernel after the recorded steps, and caches for its current cells.
pub struct Prover<'a> {
    pub kernel: Kernel<'a>,
    pub steps: Vec<Step>,
    /// The indices of the lemmas that every refutation asserts.
    pub asserted_lemmas: Vec<usize>,
    /// The comparisons under binders that no lemma defines yet.
    pub undefined_comparisons: Vec<Literal>,
    /// The binder of each set of the current cells.
    pub binders: FxHashMap<CellSet, BinderId>,
    /// Keyed by (binder, coordinate): the upper bound on the messages of each current cell.
    pub message_cache: RefCell<FxHashMap<(BinderId, usize), Rc<MessageUpperBounds>>>,
    pub count_predicates: FxHashMap<(u64, BinderId), Literal>,
}

impl Prover<'_> {
    pub fn record_step(&mut self, step: Step) -> Result<(), CheckError> {
        self.kernel.apply_step(&step)?;
        self.steps.push(step);
        Ok(())
    }

    /// The literal of the predicate that at least `min_count` tuples lie in `cells`. Records the defining steps on
    /// first use.
    pub fn define_count_predicate(&mut self, min_count: u64, cells: CellSet) -> Result<Literal, CheckError> {
        if !self.binders.contains_key(&cells) {
            self.record_step(Step::Binder(cells.ones().collect()))?;
            self.binders.insert(cells.clone(), self.kernel.statement.binders.len() - 1);
        }
        let key = (min_count, self.binders[&cells]);
        if !self.count_predicates.contains_key(&key) {
            self.record_step(Step::AtLeast(key.0, key.1))?;
            self.count_predicates.insert(key, self.kernel.statement.get_last_predicate_literal());
        }
        Ok(self.count_predicates[&key])
    }
}
