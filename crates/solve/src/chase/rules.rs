//! Preprocessing for the chase: the closure of the formulas, their bags, and the rules across each bag.

use std::sync::Arc;

use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::term::{Atom, AtomPredicate, Formula, FormulaNode, Pattern, TermGraph};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::rule_builder::{MAX_RULE_COUNT, Rule, build_rules};

/// The facts that an `exists` adds to the model, and the rules across them. Position 0 is the parent value.
pub struct Bag {
    pub shape: Arc<Pattern>,
    /// The `exists` of `shape` without guards.
    pub unguarded: Formula,
    /// For each position, the conjunction of the entities that its columns require.
    pub column_types: Vec<Formula>,
    /// The rules that conclude at the parent, keyed by conclusion.
    pub parent_rules: FxHashMap<Formula, Vec<Rule>>,
    /// The rules that conclude at a new value.
    pub child_rules: Vec<Rule>,
    /// The premises at the parent: the formulas of the parent that affect this bag.
    pub parent_premises: IndexSet<Formula, FxBuildHasher>,
    /// The length of the prefix of `Rules::forbidden` for which rules have been built.
    processed_pattern_count: usize,
}

/// The result of preprocessing all formulas added so far.
#[derive(Default)]
pub struct Rules {
    /// The signed formulas that may be required of a value.
    occurring: FxHashSet<Formula>,
    /// The consequence of a label or binder, apart from its bag: column types, or an HML relaxation of a non-HML
    /// formula.
    pub consequences: FxHashMap<Formula, Formula>,
    /// Maps each global `exists` to its body.
    pub globals: IndexMap<Formula, Formula, FxBuildHasher>,
    pub bags: IndexMap<Vec<Atom>, Bag, FxBuildHasher>,
    /// Whether a formula at a new value can depend on the parent of its bag.
    pub depends_on_parent: bool,
    bag_index: FxHashMap<Formula, usize>,
    forbidden: Vec<Formula>,
    rule_count: usize,
}

impl Rules {
    /// Adds `formula` and its closure. Returns its split form, which callers must use in requirements.
    pub fn add_formula(
        &mut self,
        graph: &mut TermGraph,
        formula: Formula,
        budget: &Budget,
    ) -> Result<Formula, AbortReason> {
        if self.contains_formula(formula) {
            return Ok(formula);
        }
        let formula = graph.split_all_exists(formula);
        let mut worklist = vec![formula];
        while !worklist.is_empty() {
            while let Some(next) = worklist.pop() {
                budget.tick()?;
                if self.occurring.insert(next) {
                    self.register_formula(graph, next, &mut worklist);
                }
            }
            for index in 0..self.bags.len() {
                self.extend_bag_rules(graph, index, &mut worklist, budget)?;
            }
        }
        Ok(formula)
    }

    pub fn contains_formula(&self, formula: Formula) -> bool {
        self.occurring.contains(&formula)
    }

    /// The index of the bag that `formula` needs in order to be true.
    pub fn get_bag_index(&self, formula: Formula) -> Option<usize> {
        self.bag_index.get(&formula).copied()
    }

    fn register_formula(&mut self, graph: &mut TermGraph, formula: Formula, worklist: &mut Vec<Formula>) {
        let is_positive = !formula.is_negated();
        let consequence = match graph.get_formula_node(formula).clone() {
            FormulaNode::And(parts) => {
                return worklist.extend(parts.iter().map(|part| part.with_polarity(is_positive)));
            }
            FormulaNode::Exists(pattern) if let Some(inner) = pattern.as_global_exists() => {
                self.globals.insert(formula.without_negation(), inner);
                return worklist.push(inner.with_polarity(is_positive));
            }
            FormulaNode::Exists(pattern) if pattern.is_positive() && !is_positive => {
                return self.forbidden.push(!formula);
            }
            FormulaNode::True => return,
            _ if !is_positive => return,
            FormulaNode::Exists(pattern) if pattern.is_positive() => {
                worklist.extend(&pattern.guards);
                self.add_bag(graph, formula, pattern.to_shape(), worklist)
            }
            FormulaNode::Label(relation) => {
                let arity = graph.schema()[relation].arity();
                let shape = Pattern::new(1, vec![Atom::new(AtomPredicate::Fact(relation), vec![0; arity])]);
                if arity == 1 {
                    build_column_types(graph, &shape)[0]
                } else {
                    self.add_bag(graph, formula, shape, worklist)
                }
            }
            FormulaNode::Exists(pattern) => relax_to_positive(graph, vec![Pattern::clone(&pattern)]),
            FormulaNode::Positive(_) => match graph.as_at_least(formula) {
                Some((count, _)) => relax_to_positive(graph, graph.get_patterns(count.into()).to_vec()),
                None => return,
            },
        };
        if consequence != Formula::TRUE {
            self.consequences.insert(formula, consequence);
            worklist.push(consequence);
        }
    }

    /// Assigns `formula` the bag for `shape`. Returns the column types that the bag requires of its parent.
    fn add_bag(
        &mut self,
        graph: &mut TermGraph,
        formula: Formula,
        shape: Pattern,
        worklist: &mut Vec<Formula>,
    ) -> Formula {
        let entry = self.bags.entry(shape.atoms.clone());
        self.bag_index.insert(formula, entry.index());
        let bag = entry.or_insert_with(|| {
            let column_types = build_column_types(graph, &shape);
            worklist.extend(&column_types);
            Bag {
                unguarded: graph.exists(shape.clone()),
                shape: Arc::new(shape),
                column_types,
                parent_rules: FxHashMap::default(),
                child_rules: Vec::new(),
                parent_premises: IndexSet::default(),
                processed_pattern_count: 0,
            }
        });
        bag.column_types[0]
    }

    /// Builds the rules of bag `index` for the forbidden patterns that it has not processed yet.
    fn extend_bag_rules(
        &mut self,
        graph: &mut TermGraph,
        index: usize,
        worklist: &mut Vec<Formula>,
        budget: &Budget,
    ) -> Result<(), AbortReason> {
        let bag = &mut self.bags[index];
        for &conclusion in &self.forbidden[bag.processed_pattern_count..] {
            bag.processed_pattern_count += 1;
            let is_in_bag =
                |atom: &Atom| bag.shape.atoms.iter().any(|bag_atom| bag_atom.predicate == atom.predicate);
            let pattern = match graph.get_formula_node(conclusion) {
                FormulaNode::Exists(pattern) if pattern.atoms.iter().any(is_in_bag) => Arc::clone(pattern),
                _ => continue,
            };
            let rules = build_rules(graph, &bag.shape, (conclusion, &pattern), budget)?;
            self.rule_count += rules.len();
            check_size("Horn rules", self.rule_count, MAX_RULE_COUNT)?;
            for rule in rules {
                worklist.extend(rule.premises.iter().map(|&(_, premise)| !premise));
                bag.parent_premises
                    .extend(rule.premises.iter().filter(|premise| premise.0 == 0).map(|premise| premise.1));
                if rule.position == 0 {
                    bag.parent_rules.entry(conclusion).or_default().push(rule);
                } else {
                    bag.child_rules.push(rule);
                }
            }
            self.depends_on_parent |= !bag.parent_premises.is_empty() || !bag.child_rules.is_empty();
        }
        Ok(())
    }
}

fn build_column_types(graph: &mut TermGraph, shape: &Pattern) -> Vec<Formula> {
    let mut typed = shape.to_shape();
    for atom in &shape.atoms {
        let AtomPredicate::Fact(relation) = atom.predicate else { continue };
        for (column, &variable) in atom.variables.iter().enumerate() {
            for entity in graph.schema().iter_column_types(relation, column).collect_vec() {
                let label = graph.label(entity);
                graph.attach_to_variable(&mut typed, variable, label, None);
            }
        }
    }
    typed.guards
}

/// An HML formula that is true wherever one of `patterns` has a match.
fn relax_to_positive(graph: &mut TermGraph, mut patterns: Vec<Pattern>) -> Formula {
    for pattern in &mut patterns {
        pattern.atoms.retain(Atom::is_fact);
    }
    let disjunction = graph.exists_any(patterns);
    graph.split_all_exists(disjunction)
}
