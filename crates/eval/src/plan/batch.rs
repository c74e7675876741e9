//! Exact verdicts for every element of a database, using floating point wherever it suffices.
//!
//! A formula evaluates to a set of elements. A number is computed in `f64` with a rounding error bound. Rows that
//! remain undecided are recomputed in double-double, then in intervals, and finally in rationals.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::Database;
use dhncheck_core::number::{DoubleDouble, Enclosure, Exact, INITIAL_PRECISION_BITS, Interval, Number};
use dhncheck_core::term::{ConstructFlags, Formula, FormulaNode, Pattern, Term, TermGraph, Vector};
use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::matcher::Matcher;
use super::{ForwardPass, Plan, RowIndex};
use crate::evaluator::{MAX_PRECISION_BITS, is_narrow};

/// Evaluates terms at all elements of one database.
pub struct BatchEvaluator<'a> {
    pub(super) graph: TermGraph,
    pub(super) database: Cow<'a, Database>,
    /// The formulas that are true at the hubs for which `hubs` has created groups.
    pub(super) hub_markers: Vec<Formula>,
    truth_cache: FxHashMap<Formula, Arc<FixedBitSet>>,
}

/// The answers for the rows of a plan's result, filled in at increasing precision.
struct PrecisionEscalation<T> {
    /// Restricted to `undecided_rows`.
    plan: Plan,
    answers: Vec<Option<T>>,
    undecided_rows: Vec<usize>,
}

impl<T> PrecisionEscalation<T> {
    /// Runs `attempt` on the undecided rows, stores its answers, and restricts the plan to the rows that remain.
    fn retry_undecided_rows(mut self, attempt: impl FnOnce(&Plan) -> Vec<Option<T>>) -> Self {
        if self.undecided_rows.is_empty() {
            return self;
        }
        let answers = attempt(&self.plan);
        let remaining_rows =
            answers.iter().positions(Option::is_none).map(|row| row as RowIndex).collect_vec();
        self.undecided_rows.iter().zip(answers).for_each(|(&row, answer)| self.answers[row] = answer);
        self.undecided_rows.retain(|&row| self.answers[row].is_none());
        Self {
            plan: if remaining_rows.is_empty() {
                Plan::default()
            } else {
                self.plan.restrict_to_rows(&remaining_rows)
            },
            ..self
        }
    }
}

impl<'a> BatchEvaluator<'a> {
    pub fn new(graph: &TermGraph, database: &'a Database) -> Self {
        Self {
            graph: graph.clone(),
            database: Cow::Borrowed(database),
            hub_markers: Vec::new(),
            truth_cache: FxHashMap::default(),
        }
    }

    /// The set of elements at which `formula` is true. Fails if a comparison in it is undecided at any element at the
    /// maximum precision.
    pub fn evaluate_formula(&mut self, formula: Formula) -> Result<Arc<FixedBitSet>, AbortReason> {
        if let Some(cached) = self.truth_cache.get(&formula) {
            return Ok(Arc::clone(cached));
        }
        let mut set = FixedBitSet::with_capacity(self.database.size());
        match self.graph.get_formula_node(formula).clone() {
            _ if formula.is_negated() => {
                set.union_with(&*self.evaluate_formula(!formula)?);
                set.toggle_range(..);
            }
            FormulaNode::True => set.insert_range(..),
            FormulaNode::Label(relation) => {
                let labelled =
                    self.database.values().filter(|&element| self.database.has_label(relation, element));
                set.extend(labelled.map(|element| element as usize));
            }
            FormulaNode::And(parts) => {
                set.insert_range(..);
                for &part in parts.iter() {
                    if !set.is_clear() {
                        set.intersect_with(&*self.evaluate_formula(part)?);
                    }
                }
            }
            FormulaNode::Exists(pattern) => match self.graph.split_node(Term::Formula(formula)) {
                Term::Formula(split) if split != formula => set.union_with(&*self.evaluate_formula(split)?),
                _ => set.extend(self.evaluate_exists(&pattern)?.into_iter().positions(|matched| matched)),
            },
            FormulaNode::Positive(number) => set
                .extend(self.evaluate_is_positive(number)?.into_iter().positions(|is_positive| is_positive)),
        }
        Ok(Arc::clone(self.truth_cache.entry(formula).or_insert(Arc::new(set))))
    }

    fn evaluate_exists(&mut self, pattern: &Pattern) -> Result<Vec<bool>, AbortReason> {
        let size = self.database.size();
        // Enumeration stops at the first match, so counting is used only if it is estimated to be far cheaper.
        if self.choose_inclusion_exclusion_atom(pattern, 16.0).is_some() {
            let count = self.graph.count(std::slice::from_ref(pattern));
            return self.evaluate_is_positive(count);
        }
        let matcher = self.build_matcher(pattern)?;
        Ok(if pattern.ignores_root() {
            matcher.find_matched_roots(1).repeat(size)
        } else {
            matcher.find_matched_roots(size)
        })
    }

    pub(super) fn build_matcher<'p>(&'p mut self, pattern: &'p Pattern) -> Result<Matcher<'p>, AbortReason> {
        let evaluate_guard =
            |&guard: &Formula| (guard != Formula::TRUE).then(|| self.evaluate_formula(guard)).transpose();
        let guards = pattern.guards.iter().map(evaluate_guard).try_collect()?;
        Ok(Matcher::new(&self.database, pattern, guards))
    }

    fn evaluate_is_positive(&mut self, number: Vector) -> Result<Vec<bool>, AbortReason> {
        self.evaluate_adaptively(
            number,
            |enclosure| enclosure.is_positive(),
            |enclosure| enclosure.is_positive(),
            Exact::is_positive,
        )
    }

    /// For each element, an approximation of `number` and the exact sign of `number`.
    pub fn evaluate_approximate(&mut self, number: Vector) -> Result<Vec<(f64, Ordering)>, AbortReason> {
        let is_trained = self.graph.uses_any(number, ConstructFlags::TRAINED);
        let with_sign = |enclosure: Interval| {
            let sign = enclosure
                .low
                .partial_cmp(&0.0)
                .filter(|&sign| enclosure.high.partial_cmp(&0.0) == Some(sign))?;
            Some((enclosure.to_approximate_f64(), sign))
        };
        let decide_interval =
            |enclosure: Interval| with_sign(enclosure).filter(|_| is_narrow(enclosure, is_trained));
        let decide_exact = |exact: &Exact| match exact.as_rational() {
            Some(rational) => Some((exact.to_approximate_f64(), rational.cmp(&Default::default()))),
            None => decide_interval(exact.to_interval()),
        };
        self.evaluate_adaptively(number, with_sign, decide_interval, decide_exact)
    }

    /// For each element, the exact value of `number`, or an enclosure if it may be irrational.
    pub fn evaluate_exact(&mut self, number: Vector) -> Result<Vec<Exact>, AbortReason> {
        let (plan, row_mapping) = self.build_plan(number)?;
        let rows = ForwardPass::<Exact>::new(&plan).compute_result();
        Ok(self
            .database
            .values()
            .map(|element| rows[row_mapping.get_row(element) as usize].clone())
            .collect())
    }

    /// Evaluates `number` at increasing precision (f64, double-double, interval, rational). For each element, returns
    /// the first `Some` from that precision's callback. `decide_centred` receives the enclosures that are centred on
    /// the f64 or double-double result. Fails if there is no answer at `MAX_PRECISION_BITS`.
    fn evaluate_adaptively<T: Clone>(
        &mut self,
        number: Vector,
        decide_centred: impl Fn(Interval) -> Option<T>,
        decide_interval: impl Fn(Interval) -> Option<T>,
        decide_exact: impl Fn(&Exact) -> Option<T>,
    ) -> Result<Vec<T>, AbortReason> {
        let (plan, row_mapping) = self.build_plan(number)?;
        let rows = plan.row_count(plan.output());
        let mut escalation =
            PrecisionEscalation { plan, answers: vec![None; rows], undecided_rows: (0..rows).collect() };
        // Hand-written numbers often tie exactly, which intervals detect and error bounds do not.
        if self.graph.uses_any(number, ConstructFlags::TRAINED) {
            escalation = escalation.retry_undecided_rows(|plan| {
                ForwardPass::<f64>::compute_enclosures(plan).into_iter().map(&decide_centred).collect()
            });
            escalation = escalation.retry_undecided_rows(|plan| {
                ForwardPass::<DoubleDouble>::compute_enclosures(plan)
                    .into_iter()
                    .map(&decide_centred)
                    .collect()
            });
        }
        escalation = escalation.retry_undecided_rows(|plan| {
            ForwardPass::new(plan).compute_result().into_iter().map(&decide_interval).collect()
        });
        for precision_bits in std::iter::successors(Some(INITIAL_PRECISION_BITS), |bits| Some(4 * bits)) {
            if precision_bits > MAX_PRECISION_BITS {
                break;
            }
            escalation = escalation.retry_undecided_rows(|plan| {
                ForwardPass::new(plan)
                    .with_precision_bits(precision_bits)
                    .compute_result()
                    .iter()
                    .map(&decide_exact)
                    .collect()
            });
        }
        let get_answer = |element| {
            escalation.answers[row_mapping.get_row(element) as usize]
                .clone()
                .ok_or(AbortReason::InsufficientPrecision)
        };
        self.database.values().map(get_answer).collect()
    }
}
