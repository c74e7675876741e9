//! A cell is a tuple type together with one table row per variable. Within a group, the cells partition the tuples.
//!
//! Every aggregate at an element is therefore bounded by a function of the number of its tuples in each cell.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::term::Variable;
use fixedbitset::FixedBitSet;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cell_cache::CellCache;
use super::count_range::CountRange;
use super::exact::Exact;
use super::range::Range;
use super::statement::{BinderId, Case, FormId, Literal, Statement};
use super::tuple_types::{TupleType, TupleTypes, compute_max_match_count, evaluate_atom, is_loop};

pub const MAX_CELL_COUNT: usize = 1_000_000;

pub type CellSet = FixedBitSet;

/// A constraint on the number of an element's tuples that lie in a set of cells.
pub type CountConstraint = (CellSet, CountRange);

/// A partition of the elements in scope: each element satisfies the path of exactly one row.
pub type Table = Vec<Rc<TableRow>>;

/// The bounds at every element of a table row. They were derived from the cells of an earlier step.
pub trait RowBounds {
    /// Whether `literal` is false at every element of the row.
    fn is_refuted(&self, statement: &Statement, literal: Literal) -> bool;
    /// The range of `form` at every element of the row.
    fn get_form_range(&self, statement: &Statement, form: FormId) -> &Range;
    /// The earlier cells in which an element of the row may have a tuple.
    fn iter_possible_cells(&self) -> Box<dyn Iterator<Item = &Cell> + '_>;
}

pub struct TableRow {
    pub path: Vec<Literal>,
    /// The conjunction of the path.
    pub literal: Literal,
    /// The bounds implied by `path`. `None` for the single row of table 0, which is unconstrained.
    pub bounds: Option<Box<dyn RowBounds>>,
}

impl TableRow {
    fn is_refuted(&self, statement: &Statement, literal: Literal) -> bool {
        literal == !Literal::TRUE
            || self.bounds.as_ref().is_some_and(|bounds| bounds.is_refuted(statement, literal))
    }

    fn get_form_range(&self, statement: &Statement, form: FormId) -> Cow<'_, Range> {
        self.bounds.as_ref().map_or(Cow::Owned(Range::UNBOUNDED), |bounds| {
            Cow::Borrowed(bounds.get_form_range(statement, form))
        })
    }
}

pub struct Cell {
    pub tuple_type: usize,
    pub rows: Vec<Rc<TableRow>>,
}

/// Which cells match a binder.
pub struct BinderMatches {
    /// For each cell, the index of each case that its tuples may match, and whether they certainly match it.
    pub cases: FxHashMap<usize, Vec<(usize, bool)>>,
    pub possible_cells: CellSet,
    pub certain_cells: CellSet,
    /// The maximum number of cases that one tuple matches.
    pub max_cases_per_tuple: u64,
}

pub struct Cells {
    pub tuple_types: Rc<TupleTypes>,
    pub list: Vec<Cell>,
    /// The constraints on tuple counts that the scope limits imply at every element.
    pub count_constraints: Vec<CountConstraint>,
    /// Maps a precondition in disjunctive normal form to the cells that are empty at any element that violates it.
    pub preconditions: IndexMap<Vec<Vec<Literal>>, CellSet, FxBuildHasher>,
    match_cache: RefCell<FxHashMap<BinderId, Rc<BinderMatches>>>,
    /// Interned sets of cells. A set's index is its key in [`Self::cache`].
    pub interned_sets: RefCell<IndexSet<CellSet, FxBuildHasher>>,
    pub cache: CellCache,
}

impl Cells {
    /// Enumerates the cells. `get_table` returns the table for one variable of a tuple type.
    pub fn new<'a>(
        statement: &Statement,
        tuple_types: &Rc<TupleTypes>,
        get_table: impl Fn(&TupleType, Variable) -> &'a Table,
        budget: &Budget,
    ) -> Result<Self, AbortReason> {
        let mut cells = Self {
            tuple_types: Rc::clone(tuple_types),
            list: Vec::new(),
            count_constraints: Vec::new(),
            preconditions: IndexMap::default(),
            match_cache: RefCell::default(),
            interned_sets: RefCell::default(),
            cache: CellCache::default(),
        };
        for (index, tuple_type) in tuple_types.list.iter().enumerate() {
            let tables = (0..tuple_type.pattern.variable_count())
                .map(|variable| get_table(tuple_type, variable).iter().cloned());
            let rows = tables.multi_cartesian_product().take(MAX_CELL_COUNT);
            cells.list.extend(rows.map(|rows| Cell { tuple_type: index, rows }));
            check_size("cells", cells.list.len(), MAX_CELL_COUNT - 1)?;
        }
        for (index, cell) in cells.list.iter().enumerate() {
            budget.tick()?;
            for precondition in cells.collect_preconditions(statement, cell) {
                cells
                    .preconditions
                    .entry(precondition)
                    .or_insert_with(|| CellSet::with_capacity(cells.list.len()))
                    .insert(index);
            }
        }
        cells.count_constraints = cells.build_count_constraints(statement);
        Ok(cells)
    }

    pub fn build_set(&self, cells: impl IntoIterator<Item = usize>) -> CellSet {
        let mut set = CellSet::with_capacity(self.list.len());
        set.extend(cells);
        set
    }

    /// The indices of the cells of `tuple_types`. Relies on `self.list` being sorted by tuple type.
    fn iter_cells_of_types(&self, tuple_types: &[usize]) -> impl Iterator<Item = usize> {
        let find_first_cell = |tuple_type| self.list.partition_point(|cell| cell.tuple_type < tuple_type);
        tuple_types
            .iter()
            .flat_map(move |&tuple_type| find_first_cell(tuple_type)..find_first_cell(tuple_type + 1))
    }

    fn build_count_constraints(&self, statement: &Statement) -> Vec<CountConstraint> {
        let mut constraints = Vec::new();
        let Some(degree) = statement.get_degree_bound() else { return constraints };
        for group in self
            .tuple_types
            .list
            .iter()
            .filter(|tuple_type| tuple_type.pattern.variable_count() == 2)
            .map(|tuple_type| tuple_type.group)
            .dedup()
        {
            let mut loops = self.build_set([]);
            let mut edges = self.build_set([]);
            for (cell_index, cell) in self.list.iter().enumerate() {
                let tuple_type = &self.tuple_types.list[cell.tuple_type];
                loops.set(cell_index, tuple_type.group == group && is_loop(&tuple_type.pattern));
                edges.set(
                    cell_index,
                    tuple_type.group == group
                        && !is_loop(&tuple_type.pattern)
                        && tuple_type.pattern.are_adjacent(0, 1),
                );
            }
            constraints.extend([(loops, CountRange::new(1, 1)), (edges, CountRange::new(0, degree as u64))]);
        }
        let original_shape_count = statement.shapes.len() - self.tuple_types.list.len();
        for (shape, (_, matching_types)) in
            statement.shapes[..original_shape_count].iter().zip(&self.tuple_types.shapes)
        {
            if let Some(max_count) = compute_max_match_count(statement, shape).filter(|_| !shape.is_edge()) {
                constraints.push((
                    self.build_set(self.iter_cells_of_types(matching_types)),
                    CountRange::new(0, max_count),
                ));
            }
        }
        constraints
    }

    /// The preconditions, each in disjunctive normal form, for an element to have a tuple in `cell`. An empty
    /// disjunction is unsatisfiable.
    fn collect_preconditions(&self, statement: &Statement, cell: &Cell) -> Vec<Vec<Vec<Literal>>> {
        let pattern = &self.tuple_types.list[cell.tuple_type].pattern;
        let mut preconditions = Vec::new();
        let is_root = |variable| variable == 0 || is_loop(pattern);
        for atom in &pattern.atoms {
            let Some(relation) = atom.predicate.relation() else { continue };
            if atom.variables.iter().all(|&variable| is_root(variable)) {
                preconditions.push(vec![vec![Literal::from_label(relation).with_polarity(atom.is_fact())]]);
            }
            if !atom.is_fact() {
                continue;
            }
            for (column, &variable) in atom.variables.iter().enumerate() {
                for entity in statement.schema.iter_column_types(relation, column).map(Literal::from_label) {
                    if is_root(variable) {
                        preconditions.push(vec![vec![entity]]);
                    }
                    if cell.rows[variable].is_refuted(statement, entity) {
                        preconditions.push(Vec::new());
                    }
                }
            }
        }
        for (variable, row) in cell.rows.iter().enumerate() {
            match &row.bounds {
                _ if is_root(variable) => preconditions.push(vec![row.path.clone()]),
                Some(bounds) => preconditions.extend(self.collect_reverse_preconditions(
                    statement,
                    cell,
                    variable,
                    bounds.as_ref(),
                )),
                None => {}
            }
        }
        preconditions
    }

    /// The preconditions that follow because the root also occurs in pairs rooted at `other_variable`, whose row has
    /// `bounds`. For each group of binary shapes, returns the paths of the rows that the root can have in such a
    /// pair.
    fn collect_reverse_preconditions(
        &self,
        statement: &Statement,
        cell: &Cell,
        other_variable: Variable,
        bounds: &dyn RowBounds,
    ) -> Vec<Vec<Vec<Literal>>> {
        let schema = &statement.schema;
        let tuple_types = &self.tuple_types.list;
        let pair_atoms = tuple_types[cell.tuple_type]
            .pattern
            .atoms
            .iter()
            .filter(|atom| atom.variables.iter().all(|&v| v == 0 || v == other_variable));
        let reversed_atoms = pair_atoms
            .map(|atom| atom.rename_variables(schema, |variable| usize::from(variable == 0)))
            .collect_vec();
        let binary_types = tuple_types.iter().filter(|tuple_type| tuple_type.pattern.variable_count() == 2);
        let mut paths_by_group: IndexMap<_, Vec<_>> =
            binary_types.map(|tuple_type| (tuple_type.group, Vec::new())).collect();
        for reverse_cell in bounds.iter_possible_cells() {
            let TupleType { group, pattern, .. } = &tuple_types[reverse_cell.tuple_type];
            if pattern.variable_count() == 2
                && reversed_atoms.iter().all(|atom| evaluate_atom(schema, pattern, atom) != Some(false))
            {
                paths_by_group[group].push(reverse_cell.rows[1].path.clone());
            }
        }
        paths_by_group.into_values().map(|paths| paths.into_iter().sorted().dedup().collect()).collect()
    }

    /// Adds a binder to `statement` whose matches are the tuples in `cells`.
    pub fn add_binder(&self, statement: &mut Statement, cells: &CellSet) -> BinderId {
        let create_case = |cell: usize| {
            let Cell { tuple_type, rows } = &self.list[cell];
            let guards = rows.iter().map(|row| row.literal).collect();
            Case { shape: self.tuple_types.list[*tuple_type].shape, guards, factors: Vec::new() }
        };
        statement.binders.push(cells.ones().map(create_case).collect());
        let cases = cells.ones().enumerate().map(|(case, cell)| (cell, vec![(case, true)])).collect();
        let matches = BinderMatches {
            cases,
            possible_cells: cells.clone(),
            certain_cells: cells.clone(),
            max_cases_per_tuple: 1,
        };
        self.match_cache.borrow_mut().insert(statement.binders.len() - 1, Rc::new(matches));
        statement.binders.len() - 1
    }

    pub fn get_binder_matches(&self, statement: &Statement, binder: BinderId) -> Rc<BinderMatches> {
        if let Some(cached) = self.match_cache.borrow().get(&binder) {
            return Rc::clone(cached);
        }
        let mut cases = FxHashMap::<_, Vec<_>>::default();
        for (case_index, case) in statement.binders[binder].iter().enumerate() {
            let (order, matching_types) = &self.tuple_types.shapes[case.shape];
            for cell in self.iter_cells_of_types(matching_types) {
                let mut guards = case
                    .guards
                    .iter()
                    .zip(order)
                    .map(|(&guard, &variable)| (guard, &self.list[cell].rows[variable]));
                if !guards.clone().any(|(guard, row)| row.is_refuted(statement, guard)) {
                    cases
                        .entry(cell)
                        .or_default()
                        .push((case_index, guards.all(|(guard, row)| row.is_refuted(statement, !guard))));
                }
            }
        }
        let certain_cells = self.build_set(
            cases
                .iter()
                .filter(|(_, matches)| matches.iter().any(|&(_, is_certain)| is_certain))
                .map(|(&cell, _)| cell),
        );
        let max_cases_per_tuple = cases.values().map(Vec::len).max().unwrap_or(1) as u64;
        let matches = Rc::new(BinderMatches {
            possible_cells: self.build_set(cases.keys().copied()),
            certain_cells,
            max_cases_per_tuple,
            cases,
        });
        self.match_cache.borrow_mut().insert(binder, Rc::clone(&matches));
        matches
    }

    /// The range of `coordinate` of the message from a tuple in `cell`, given that the tuple matches `case`.
    pub fn compute_message_range(
        &self,
        statement: &Statement,
        case: &Case,
        cell: usize,
        coordinate: usize,
    ) -> Cow<'_, Range> {
        let order = &self.tuple_types.shapes[case.shape].0;
        let get_factor_range = |&(variable, form): &(Variable, FormId)| {
            self.list[cell].rows[order[variable]].get_form_range(statement, form + coordinate)
        };
        case.factors
            .iter()
            .map(get_factor_range)
            .reduce(|a, b| Cow::Owned(a.mul_range(&b)))
            .unwrap_or_else(|| Cow::Owned(Range::from_point(Exact::ONE)))
    }
}
