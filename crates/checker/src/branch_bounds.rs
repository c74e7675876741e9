//! The bounds implied by one branch: refuted predicates and a range for each form, valid at every element in scope that
//! satisfies the literals on the branch's path.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::Blocks;
use super::cells::{Cell, Cells, RowBounds};
use super::count_range::CountRange;
use super::exact::Exact;
use super::range::Range;
use super::statement::{BinderId, FormId, Literal, Predicate, Statement, Symbol, SymbolId};

pub struct BranchBounds {
    pub cells: Rc<Cells>,
    pub path: FxHashSet<Literal>,
    pub blocks: Blocks,
    refutation_cache: RefCell<FxHashMap<Literal, bool>>,
    match_counts: RefCell<FxHashMap<BinderId, CountRange>>,
    form_ranges: Vec<OnceCell<Box<Range>>>,
    symbol_ranges: Vec<OnceCell<Box<Range>>>,
}

impl BranchBounds {
    /// The bounds for the path `literals`, or `None` if the literals or their count constraints are inconsistent.
    pub fn new(statement: &Statement, cells: &Rc<Cells>, literals: &[Literal]) -> Option<Self> {
        let path: FxHashSet<_> = literals.iter().copied().collect();
        let contradicts_path =
            |conjunction: &[Literal]| conjunction.iter().any(|&literal| path.contains(&!literal));
        if contradicts_path(literals) {
            return None;
        }
        let mut allowed = cells.build_set(0..cells.list.len());
        for (_, dependent_cells) in cells
            .preconditions
            .iter()
            .filter(|(disjuncts, _)| disjuncts.iter().all(|disjunct| contradicts_path(disjunct)))
        {
            allowed.difference_with(dependent_cells);
        }
        let as_count_predicate = |&literal: &Literal| match *statement.get_predicate(literal) {
            Predicate::AtLeast(min_count, binder) => {
                Some((literal, min_count, cells.get_binder_matches(statement, binder)))
            }
            _ => None,
        };
        let count_predicates: Vec<_> = literals.iter().filter_map(as_count_predicate).collect();
        let mut constraints: Vec<_> =
            cells.count_constraints.iter().map(|(set, count)| (set, *count)).collect();
        for (literal, min_count, matches) in &count_predicates {
            constraints.push(if literal.is_negated() {
                (&matches.certain_cells, CountRange::new(0, min_count - 1))
            } else {
                let min_tuple_count = min_count.div_ceil(matches.max_cases_per_tuple);
                (&matches.possible_cells, CountRange::new(min_tuple_count, u64::MAX))
            });
        }
        Some(Self {
            blocks: Blocks::new(cells, allowed, &constraints)?,
            cells: Rc::clone(cells),
            path,
            refutation_cache: RefCell::default(),
            match_counts: RefCell::default(),
            form_ranges: vec![OnceCell::new(); statement.forms.len()],
            symbol_ranges: vec![OnceCell::new(); statement.symbols.len()],
        })
    }

    /// Whether `literal` is false at every element that satisfies the path.
    pub fn is_refuted(&self, statement: &Statement, literal: Literal) -> bool {
        self.path.contains(&!literal)
            || !self.path.contains(&literal) && self.is_refuted_by_definition(statement, literal)
    }

    /// Whether the definition of the predicate of `literal` makes `literal` false, without looking `literal` up in the
    /// path.
    pub fn is_refuted_by_definition(&self, statement: &Statement, literal: Literal) -> bool {
        if let Some(&cached) = self.refutation_cache.borrow().get(&literal) {
            return cached;
        }
        let is_positive = !literal.is_negated();
        let is_refuted = match *statement.get_predicate(literal) {
            Predicate::Label(_) => false,
            Predicate::And(ref parts) if is_positive => {
                parts.iter().any(|&part| self.is_refuted(statement, part))
            }
            Predicate::And(ref parts) => parts.iter().all(|&part| self.is_refuted(statement, !part)),
            Predicate::AtLeast(min_count, binder) if is_positive => {
                self.get_match_count(statement, binder).max < min_count
            }
            Predicate::AtLeast(min_count, binder) => self.get_match_count(statement, binder).min >= min_count,
            Predicate::Positive(form) => {
                let excludes = |range: &Range| {
                    if is_positive { !range.high.is_positive() } else { range.low.is_positive() }
                };
                let range = self.get_form_range(statement, form);
                excludes(range)
                    || !range.is_point()
                        && excludes(&self.compute_relaxed_range(statement, form, is_positive))
            }
        };
        self.refutation_cache.borrow_mut().insert(literal, is_refuted);
        is_refuted
    }

    /// The range of the number of matches of `binder`.
    pub fn get_match_count(&self, statement: &Statement, binder: BinderId) -> CountRange {
        *self.match_counts.borrow_mut().entry(binder).or_insert_with(|| {
            let matches = self.cells.get_binder_matches(statement, binder);
            self.blocks.bound_tuple_count(
                &matches.certain_cells,
                &matches.possible_cells,
                matches.max_cases_per_tuple,
            )
        })
    }

    pub fn get_form_range(&self, statement: &Statement, form: FormId) -> &Range {
        self.form_ranges[form]
            .get_or_init(|| self.compute_linear_range(statement, &statement.forms[form], Some(form)).into())
    }

    pub fn get_symbol_range(&self, statement: &Statement, symbol: SymbolId) -> &Range {
        self.symbol_ranges[symbol].get_or_init(|| {
            Box::new(match &statement.symbols[symbol] {
                &Symbol::Indicator(literal) => {
                    let endpoints =
                        [self.is_refuted(statement, !literal), !self.is_refuted(statement, literal)];
                    Range::from_points(endpoints.map(|endpoint| Exact::from_integer(u8::from(endpoint))))
                }
                Symbol::Activation(activation, input) => Range::from_points(
                    activation
                        .collect_breakpoints(self.get_form_range(statement, *input))
                        .iter()
                        .map(|breakpoint| activation.apply(breakpoint)),
                ),
                &Symbol::Product(a, b) => {
                    self.get_form_range(statement, a).mul_range(self.get_form_range(statement, b))
                }
                &Symbol::Aggregate(operator, binder, coordinate) => {
                    self.compute_aggregate_range(statement, operator, binder, coordinate)
                }
                Symbol::Opaque(range) => range.clone(),
            })
        })
    }
}

impl RowBounds for BranchBounds {
    fn is_refuted(&self, statement: &Statement, literal: Literal) -> bool {
        BranchBounds::is_refuted(self, statement, literal)
    }

    fn get_form_range(&self, statement: &Statement, form: FormId) -> &Range {
        BranchBounds::get_form_range(self, statement, form)
    }

    fn iter_possible_cells(&self) -> Box<dyn Iterator<Item = &Cell> + '_> {
        let cell_indices = self.blocks.list.iter().flat_map(|block| block.cells.ones());
        Box::new(cell_indices.map(|index| &self.cells.list[index]))
    }
}
