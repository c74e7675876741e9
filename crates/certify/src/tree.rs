//! Builds a branching tree.

use dhncheck_checker::CheckError;
use dhncheck_checker::branch_bounds::BranchBounds;
use dhncheck_checker::proof::{Node, Step};
use dhncheck_checker::statement::{FormId, Literal, Predicate};
use dhncheck_core::budget::check_size;
use itertools::Itertools;

use super::prover::Prover;

const MAX_TREE_NODES: usize = 2_000_000;
const MAX_TABLE_NODES: usize = 100_000;
/// The rows of a table are tested against the assumptions by SAT until its tree has this many nodes.
const MAX_PROBED_NODES: usize = 200;
/// A form with at most this many terms is assumed to come from a hand-written rule, not from a model.
const MAX_RULE_TERMS: usize = 4;

#[derive(Clone, Copy)]
pub enum TreeObjective<'a> {
    /// At each open leaf, these literals should be decided and these forms should have point ranges.
    Determine(&'a [Literal], &'a [FormId]),
    /// Every leaf must be closed.
    Refute,
}

impl Prover<'_> {
    pub(super) fn build_tree(
        &mut self,
        prefix: &[Literal],
        objective: TreeObjective,
    ) -> Result<Vec<Node>, CheckError> {
        let mut tree = Vec::new();
        self.build_subtree(&mut prefix.to_vec(), objective, &mut tree).map(|()| tree)
    }

    fn build_subtree(
        &mut self,
        path: &mut Vec<Literal>,
        objective: TreeObjective,
        tree: &mut Vec<Node>,
    ) -> Result<(), CheckError> {
        let start = tree.len();
        if let Some(leaf) = self.close_or_split(path, objective, tree)? {
            tree.truncate(start);
            tree.push(leaf);
        }
        Ok(())
    }

    /// Returns the leaf for `path`, or appends a split and both its subtrees to `tree` and returns `None`.
    fn close_or_split(
        &mut self,
        path: &mut Vec<Literal>,
        objective: TreeObjective,
        tree: &mut Vec<Node>,
    ) -> Result<Option<Node>, CheckError> {
        self.kernel.budget.check()?;
        let max_node_count =
            if matches!(objective, TreeObjective::Refute) { MAX_TREE_NODES } else { MAX_TABLE_NODES };
        check_size("nodes in one branching tree", tree.len(), max_node_count)?;
        let Some(bounds) = self.kernel.compute_branch_bounds(path) else { return Ok(Some(Node::Impossible)) };
        // A split that the counts already decide adds no information, so the bounds are tried only after it.
        let is_decided = |&literal: &Literal| !self.is_undecided(&bounds, literal);
        let decided_split = self.find_next_row_literal(&bounds).filter(is_decided);
        let close_by_bounds = |prover: &Self, use_float_filter: bool| {
            let is_candidate = |literal: &Literal| {
                !use_float_filter
                    || decided_split.is_none() && !prover.is_likely_satisfiable(&bounds, *literal)
            };
            let mut candidates = path.iter().rev().copied().filter(is_candidate);
            candidates
                .find(|&literal| bounds.is_refuted_by_definition(&prover.kernel.statement, literal))
                .map(Node::False)
        };
        if let Some(leaf) = self.close_by_lemma(&bounds, 0).or_else(|| close_by_bounds(self, true)) {
            return Ok(Some(leaf));
        }
        let lemma_count = self.kernel.statement.lemmas.len();
        let split = match decided_split {
            Some(literal) => Some(literal),
            None => self.choose_split(&bounds, path, objective)?,
        };
        let literal = match split {
            Some(literal) => literal,
            None if let Some(leaf) = close_by_bounds(self, false) => return Ok(Some(leaf)),
            None if let Some(leaf) = self.close_by_refutation(path, objective, tree.len())? => {
                return Ok(Some(leaf));
            }
            // The count constraints on the path may be inconsistent although the clauses are satisfiable.
            None => {
                let operand = path.iter().find_map(|&literal| self.find_unassigned_operand(&bounds, literal));
                operand.ok_or(CheckError::Unsupported("no proof was found with the checker's rules"))?
            }
        };
        tree.push(Node::Split(literal));
        for branch in [literal, !literal] {
            path.push(branch);
            self.build_subtree(path, objective, tree)?;
            path.pop();
            // A lemma proved in the subtree may close this whole branch.
            if let Some(leaf) = self.close_by_lemma(&bounds, lemma_count) {
                return Ok(Some(leaf));
            }
        }
        Ok(None)
    }

    /// A leaf for the first lemma with an index of at least `first_lemma` that closes the branch.
    fn close_by_lemma(&self, bounds: &BranchBounds, first_lemma: usize) -> Option<Node> {
        let statement = &self.kernel.statement;
        let applies = |&lemma: &usize| {
            statement.lemmas[lemma].iter().all(|&literal| bounds.is_refuted(statement, !literal))
        };
        (first_lemma..statement.lemmas.len()).find(applies).map(Node::Lemma)
    }

    /// The leaf of a branch that bounds did not close: a lemma if SAT refutes `path`, otherwise `Node::Open`. Returns
    /// `None` if `objective` requires a closed leaf and the refutation fails.
    fn close_by_refutation(
        &mut self,
        path: &[Literal],
        objective: TreeObjective,
        node_count: usize,
    ) -> Result<Option<Node>, CheckError> {
        let must_close = matches!(objective, TreeObjective::Refute);
        let should_probe = node_count < MAX_PROBED_NODES && !self.kernel.statement.assumptions.is_empty();
        if (must_close || should_probe) && self.try_refute(path, must_close)?
            || must_close && self.define_comparisons()? && self.try_refute(path, true)?
        {
            return Ok(Some(Node::Lemma(self.kernel.statement.lemmas.len() - 1)));
        }
        Ok((!must_close).then_some(Node::Open))
    }

    /// Proves lemmas that define the comparisons under binders propositionally. Returns whether any comparison was
    /// undefined.
    fn define_comparisons(&mut self) -> Result<bool, CheckError> {
        let comparisons = std::mem::take(&mut self.undefined_comparisons);
        for &comparison in &comparisons {
            let tree = self.build_tree(&[], TreeObjective::Determine(&[comparison], &[]))?;
            let mut leaves = Vec::new();
            self.kernel.visit_leaves(&[], &tree, |path, leaf| {
                leaves.push((path.to_vec(), leaf));
                Ok(())
            })?;
            for (path, leaf) in leaves {
                let is_false = |literal: &Literal| {
                    self.kernel.compute_branch_bounds(&path).is_some_and(|bounds| {
                        bounds.is_refuted_by_definition(&self.kernel.statement, *literal)
                    })
                };
                let lemma = match leaf {
                    Node::Open => [comparison, !comparison].into_iter().find(is_false).map(|literal| {
                        Step::Bounded([&path[..], &[literal]].concat(), vec![Node::False(literal)])
                    }),
                    _ => Some(Step::Bounded(path, vec![leaf])),
                };
                if let Some(lemma) = lemma {
                    self.asserted_lemmas.push(self.kernel.statement.lemmas.len());
                    self.record_step(lemma)?;
                }
            }
        }
        Ok(!comparisons.is_empty())
    }

    /// The literal to split on. In order of priority: unit literals of lemmas, Boolean operands, the element's row in
    /// the last table, counts. For `TreeObjective::Refute`, operands of the path's literals come first.
    fn choose_split(
        &mut self,
        bounds: &BranchBounds,
        path: &[Literal],
        objective: TreeObjective,
    ) -> Result<Option<Literal>, CheckError> {
        let statement = &self.kernel.statement;
        let unit_literal = self.find_unit_literal(bounds);
        let row_literal = self.find_next_row_literal(bounds);
        match objective {
            TreeObjective::Determine(literals, forms) => {
                if let Some(split) = unit_literal.or(row_literal) {
                    return Ok(Some(split));
                }
                for &literal in literals {
                    if let Some(split) = self.choose_split_for_literal(bounds, literal)? {
                        return Ok(Some(split));
                    }
                }
                self.choose_split_for_forms(bounds, forms, None)
            }
            TreeObjective::Refute => {
                if !self.has_undecided_comparison(bounds, path) {
                    return Ok(None);
                }
                if let Some(split) = path
                    .iter()
                    .find_map(|&literal| self.find_unassigned_operand(bounds, literal))
                    .or(unit_literal)
                    .or(row_literal)
                {
                    return Ok(Some(split));
                }
                // Forms with few terms (rules) come before large ones (models). Within each class, the comparison
                // whose range lies furthest on the false side comes first.
                let branching_score = |&(literal, form): &(Literal, FormId)| {
                    let range = bounds.get_form_range(statement, form);
                    let [low, high] = [&range.low, &range.high].map(|end| end.to_approximate_f64());
                    let relative_midpoint = (low + high) / (high - low);
                    (
                        statement.forms[form].terms.len() > MAX_RULE_TERMS,
                        if literal.is_negated() { -relative_midpoint } else { relative_midpoint },
                    )
                };
                let undecided = path
                    .iter()
                    .filter_map(|&literal| Some((literal, self.as_undecided_comparison(bounds, literal)?)));
                let compare_scores = |a: &_, b: &_| {
                    branching_score(a)
                        .0
                        .cmp(&branching_score(b).0)
                        .then(branching_score(a).1.total_cmp(&branching_score(b).1))
                };
                for (literal, form) in undecided.sorted_by(compare_scores) {
                    if let Some(split) =
                        self.choose_split_for_forms(bounds, &[form], Some(!literal.is_negated()))?
                    {
                        return Ok(Some(split));
                    }
                }
                Ok(None)
            }
        }
    }

    pub(super) fn is_undecided(&self, bounds: &BranchBounds, literal: Literal) -> bool {
        [literal, !literal].iter().all(|&literal| !bounds.is_refuted(&self.kernel.statement, literal))
    }

    /// The form of `literal`, if it is a comparison that its range does not decide.
    pub(super) fn as_undecided_comparison(&self, bounds: &BranchBounds, literal: Literal) -> Option<FormId> {
        let &Predicate::Positive(form) = self.kernel.statement.get_predicate(literal) else { return None };
        let range = bounds.get_form_range(&self.kernel.statement, form);
        (!range.low.is_positive() && range.high.is_positive()).then_some(form)
    }

    /// Whether `literals` depend on an undecided comparison at the element itself. If not, only Boolean reasoning
    /// remains.
    fn has_undecided_comparison(&self, bounds: &BranchBounds, literals: &[Literal]) -> bool {
        let mut pending = literals.to_vec();
        let mut visited = rustc_hash::FxHashSet::default();
        while let Some(literal) = pending.pop() {
            match self.kernel.statement.get_predicate(literal) {
                Predicate::And(parts) if visited.insert(literal.predicate_index()) => pending.extend(parts),
                _ if self.as_undecided_comparison(bounds, literal).is_some() => return true,
                _ => {}
            }
        }
        false
    }

    /// An operand of `literal` that is not on the path, if `literal` is a conjunction or a disjunction that is not
    /// yet satisfied.
    fn find_unassigned_operand(&self, bounds: &BranchBounds, literal: Literal) -> Option<Literal> {
        let Predicate::And(parts) = self.kernel.statement.get_predicate(literal) else { return None };
        let is_satisfied = literal.is_negated() && parts.iter().any(|&part| bounds.path.contains(&!part));
        parts.iter().copied().find(|&part| !is_satisfied && !bounds.path.contains(&part))
    }

    /// Unit propagation: an undecided literal that is the only one of some lemma that `bounds` do not imply.
    fn find_unit_literal(&self, bounds: &BranchBounds) -> Option<Literal> {
        let statement = &self.kernel.statement;
        let find_unimplied_literal = |lemma: &Vec<Literal>| {
            lemma
                .iter()
                .copied()
                .filter(|&literal| !bounds.is_refuted(statement, !literal))
                .exactly_one()
                .ok()
        };
        statement
            .lemmas
            .iter()
            .filter_map(find_unimplied_literal)
            .find(|&literal| !bounds.is_refuted(statement, literal))
    }

    /// The next split in the tree of the last table, or `None` once the path determines the element's row.
    fn find_next_row_literal(&self, bounds: &BranchBounds) -> Option<Literal> {
        let rows = self.kernel.tables.last()?;
        let row = rows.iter().find(|row| row.path.iter().all(|&literal| !bounds.path.contains(&!literal)))?;
        row.path.iter().copied().find(|literal| !bounds.path.contains(literal))
    }
}
