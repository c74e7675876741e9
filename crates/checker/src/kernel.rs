//! Checks and applies the steps of a proof in order.

use std::rc::Rc;

use dhncheck_core::budget::{AbortReason, Budget};

use super::branch_bounds::BranchBounds;
use super::cells::{Cells, Table, TableRow};
use super::error::{CheckError, require};
use super::ground;
use super::proof::{Node, Placement, Step};
use super::statement::{Literal, Predicate, Statement};
use super::tuple_types::{TupleType, TupleTypes};

/// Limits the recursion depth, since each table nests predicates more deeply.
const MAX_TABLE_COUNT: usize = 1_000;

/// The proof state: the statement extended with the predicates and lemmas of earlier steps, the tables, and the current
/// cells.
pub struct Kernel<'a> {
    pub statement: Statement,
    pub tables: Vec<Table>,
    pub cells: Rc<Cells>,
    pub budget: &'a Budget,
}

impl<'a> Kernel<'a> {
    pub fn new(
        mut statement: Statement,
        placements: &[Placement],
        budget: &'a Budget,
    ) -> Result<Self, CheckError> {
        let tuple_types = Rc::new(TupleTypes::new(&mut statement, placements)?);
        let trivial_table =
            vec![Rc::new(TableRow { path: Vec::new(), literal: Literal::TRUE, bounds: None })];
        let cells = Rc::new(Cells::new(&statement, &tuple_types, |_, _| &trivial_table, budget)?);
        Ok(Self { statement, tables: vec![trivial_table], cells, budget })
    }

    pub fn compute_branch_bounds(&self, path: &[Literal]) -> Option<BranchBounds> {
        BranchBounds::new(&self.statement, &self.cells, path)
    }

    /// Whether a lemma states that no element satisfies the goal.
    pub fn has_refuted_goal(&self) -> bool {
        self.statement.lemmas.iter().any(|lemma| lemma.iter().all(|&literal| literal == self.statement.goal))
    }

    /// Checks that `step` is valid in the current state. Call it before [`Self::apply_step`].
    pub fn check_step(&self, step: &Step) -> Result<(), CheckError> {
        let require_defined = |is_defined| {
            require(
                is_defined,
                "a step refers to an undefined table, cell, binder or predicate, or has an invalid threshold",
            )
        };
        match step {
            Step::Table(_) if self.tables.len() > MAX_TABLE_COUNT => Err(AbortReason::SizeLimit {
                quantity: "tables",
                size: self.tables.len(),
                limit: MAX_TABLE_COUNT,
            }
            .into()),
            Step::Table(tree) => self.visit_leaves(&[], tree, |path, leaf| {
                if leaf == Node::Open { Ok(()) } else { self.check_leaf(path, leaf) }
            }),
            Step::Cells(tables) => {
                let has_groups =
                    self.cells.tuple_types.list.iter().all(|tuple_type| tuple_type.group < tables.len());
                require_defined(has_groups && tables.iter().all(|&table| table < self.tables.len()))
            }
            Step::Binder(cells) => require_defined(cells.iter().all(|&cell| cell < self.cells.list.len())),
            Step::AtLeast(min_count, binder) => {
                require_defined((1..u64::MAX).contains(min_count) && *binder < self.statement.binders.len())
            }
            Step::Bounded(literals, _) | Step::Refuted(literals, _)
                if !self.are_predicates_defined(literals) =>
            {
                require_defined(false)
            }
            Step::Bounded(literals, tree) => {
                self.visit_leaves(literals, tree, |path, leaf| self.check_leaf(path, leaf))
            }
            Step::Refuted(literals, refutation) => {
                ground::check_refutation(&self.statement, literals, refutation, self.budget)
            }
        }
    }

    /// Adds what `step` defines or proves to the state, without checking it.
    pub fn apply_step(&mut self, step: &Step) -> Result<(), CheckError> {
        match step {
            Step::Table(tree) => {
                let mut open_leaves = Vec::new();
                self.visit_leaves(&[], tree, |path, leaf| {
                    if leaf == Node::Open
                        && let Some(bounds) = self.compute_branch_bounds(path)
                    {
                        open_leaves.push((path.to_vec(), bounds));
                    }
                    Ok(())
                })?;
                let mut table = Table::new();
                for (path, bounds) in open_leaves {
                    let literal = self.statement.define_predicate(Predicate::And(path.clone()));
                    table.push(Rc::new(TableRow { path, literal, bounds: Some(Box::new(bounds)) }));
                }
                self.tables.push(table);
            }
            Step::Cells(tables) => {
                let get_table = |tuple_type: &TupleType, variable: usize| {
                    &self.tables[if tuple_type.is_read[variable] { tables[tuple_type.group] } else { 0 }]
                };
                self.cells =
                    Rc::new(Cells::new(&self.statement, &self.cells.tuple_types, get_table, self.budget)?);
            }
            Step::Binder(cells) => {
                self.cells.add_binder(&mut self.statement, &self.cells.build_set(cells.iter().copied()));
            }
            &Step::AtLeast(min_count, binder) => {
                self.statement.define_predicate(Predicate::AtLeast(min_count, binder));
            }
            Step::Bounded(literals, _) | Step::Refuted(literals, _) => {
                self.statement.lemmas.push(literals.clone())
            }
        }
        Ok(())
    }

    fn are_predicates_defined(&self, literals: &[Literal]) -> bool {
        literals.iter().all(|literal| literal.predicate_index() < self.statement.predicates.len())
    }

    /// Calls `visit` on each leaf of `tree` with its path. Every element that satisfies the literals in `prefix`
    /// satisfies exactly one of those paths.
    pub fn visit_leaves(
        &self,
        prefix: &[Literal],
        tree: &[Node],
        mut visit: impl FnMut(&[Literal], Node) -> Result<(), CheckError>,
    ) -> Result<(), CheckError> {
        // `pending` holds the indices in `path` whose negated branch has not been visited yet.
        let mut path = prefix.to_vec();
        let mut pending = Vec::new();
        for (node_index, &node) in tree.iter().enumerate() {
            self.budget.check()?;
            if let Node::Split(literal) = node {
                require(self.are_predicates_defined(&[literal]), "a tree splits on an undefined predicate")?;
                pending.push(path.len());
                path.push(literal);
                continue;
            }
            visit(&path, node)?;
            let Some(split_index) = pending.pop() else {
                return require(node_index + 1 == tree.len(), "a tree has nodes after its last leaf");
            };
            path.truncate(split_index + 1);
            path[split_index] = !path[split_index];
        }
        require(false, "a tree lacks a branch")
    }

    fn check_leaf(&self, path: &[Literal], leaf: Node) -> Result<(), CheckError> {
        let statement = &self.statement;
        // An inconsistent path closes the branch, whatever its leaf.
        let Some(bounds) = self.compute_branch_bounds(path) else { return Ok(()) };
        let is_closed = match leaf {
            Node::False(literal) => {
                path.contains(&literal) && bounds.is_refuted_by_definition(statement, literal)
            }
            Node::Lemma(lemma) => statement.lemmas.get(lemma).is_some_and(|literals| {
                literals.iter().all(|&literal| bounds.is_refuted(statement, !literal))
            }),
            Node::Impossible | Node::Open | Node::Split(_) => false,
        };
        require(is_closed, "a branch of a tree is not closed")
    }
}
