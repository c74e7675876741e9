//! A partition of a value's children into classes, refined lazily as solutions require.
//!
//! A class is a conjunction of literals, with an integer variable for its number of children. For each pattern that its
//! literals do not decide, another variable counts the children that match.

use dhncheck_core::term::{Atom, AtomPredicate, Formula, FormulaNode, Pattern, TermGraph};
use rustc_hash::FxHashMap;

use crate::smt::{LinearExpr, Model, SmtSolver};

/// Classes are split eagerly up to this number. Each eager split saves one solver round.
const MAX_EAGER_CLASS_COUNT: usize = 24;

/// A condition on a child.
#[derive(Clone, PartialEq)]
pub enum ChildLiteral {
    /// A fact or a negated fact between the value, as variable 0, and the child.
    Link(Atom),
    /// A formula other than a conjunction.
    Formula(Formula),
}

impl ChildLiteral {
    pub fn as_link(&self) -> Option<&Atom> {
        if let Self::Link(atom) = self { Some(atom) } else { None }
    }

    fn negated(&self) -> Self {
        match self {
            Self::Link(atom) => Self::Link(atom.negated()),
            Self::Formula(formula) => Self::Formula(!*formula),
        }
    }
}

/// A truth value, or as `Err` a literal to split on in order to decide it.
type PartialTruth = Result<bool, ChildLiteral>;

fn evaluate_conjunction(parts: impl Iterator<Item = PartialTruth>) -> PartialTruth {
    let mut result = Ok(true);
    for part in parts {
        match part {
            Ok(false) => return part,
            _ => result = result.and(part),
        }
    }
    result
}

pub struct ChildClass {
    pub literals: Vec<ChildLiteral>,
    pub count: LinearExpr,
    /// For each pattern, the number of children in this class that match it.
    match_counts: Vec<LinearExpr>,
}

fn evaluate_literal(literals: &[ChildLiteral], literal: ChildLiteral) -> PartialTruth {
    if literals.contains(&literal) || literals.contains(&literal.negated()) {
        Ok(literals.contains(&literal))
    } else {
        Err(literal)
    }
}

/// Evaluates `formula` under `literals`. `cache` memoises conjunctions, since formulas share subterms.
fn evaluate_formula(
    graph: &TermGraph,
    literals: &[ChildLiteral],
    formula: Formula,
    cache: &mut FxHashMap<Formula, PartialTruth>,
) -> PartialTruth {
    match graph.get_formula_node(formula) {
        FormulaNode::True => Ok(formula == Formula::TRUE),
        FormulaNode::And(parts) => {
            if !cache.contains_key(&formula.without_negation()) {
                let truth = evaluate_conjunction(
                    parts.iter().map(|&part| evaluate_formula(graph, literals, part, cache)),
                );
                cache.insert(formula.without_negation(), truth);
            }
            cache[&formula.without_negation()].clone().map(|holds| holds != formula.is_negated())
        }
        _ => evaluate_literal(literals, ChildLiteral::Formula(formula)),
    }
}

/// Whether a child that satisfies `literals` matches the atoms of `pattern` and the guard of its bound variable.
fn evaluate_match(graph: &TermGraph, literals: &[ChildLiteral], pattern: &Pattern) -> PartialTruth {
    let links = pattern.atoms.iter().filter(|atom| atom.predicate != AtomPredicate::NotEqual);
    let links = links.map(|atom| evaluate_literal(literals, ChildLiteral::Link(atom.clone())));
    evaluate_conjunction(links.chain([evaluate_formula(
        graph,
        literals,
        pattern.guards[1],
        &mut FxHashMap::default(),
    )]))
}

#[derive(Default)]
pub struct ChildPartition {
    pub classes: Vec<ChildClass>,
    patterns: Vec<Pattern>,
    /// The facts that can link a value to a child.
    links: Vec<Atom>,
}

impl ChildPartition {
    /// Partitions `total` children. `counts` gives the number that match each pattern.
    pub fn new(
        graph: &TermGraph,
        smt: &SmtSolver,
        total: &LinearExpr,
        counts: Vec<(Pattern, LinearExpr)>,
        links: &[Atom],
    ) -> Self {
        let (patterns, counts): (Vec<_>, Vec<_>) = counts.into_iter().unzip();
        let mut partition = Self { classes: Vec::new(), patterns, links: links.to_vec() };
        let root_class = partition.build_class(graph, smt, Vec::new(), total.clone());
        for (match_count, count) in root_class.match_counts.iter().zip(counts) {
            smt.assert(&match_count.equal_to(&count));
        }
        partition.classes.push(root_class);
        while partition.classes.len() < MAX_EAGER_CLASS_COUNT
            && let Some((index, literal)) = (0..partition.classes.len())
                .find_map(|i| Some((i, partition.find_undecided_literal(graph, i)?)))
        {
            partition.split_class(graph, smt, index, literal);
        }
        partition
    }

    fn build_class(
        &self,
        graph: &TermGraph,
        smt: &SmtSolver,
        literals: Vec<ChildLiteral>,
        count: LinearExpr,
    ) -> ChildClass {
        let zero = LinearExpr::default();
        let is_unlinked = self
            .links
            .iter()
            .all(|link| evaluate_literal(&literals, ChildLiteral::Link(link.clone())) == Ok(false));
        smt.assert(&if is_unlinked { count.equal_to(&zero) } else { zero.less_or_equal(&count) });
        let matching = |pattern| match evaluate_match(graph, &literals, pattern) {
            Ok(true) => count.clone(),
            Ok(false) => zero.clone(),
            Err(_) => {
                let match_count = LinearExpr::fresh_integer();
                smt.assert(&zero.less_or_equal(&match_count));
                smt.assert(&match_count.less_or_equal(&count));
                match_count
            }
        };
        ChildClass { match_counts: self.patterns.iter().map(matching).collect(), literals, count }
    }

    /// A literal that class `index` leaves undecided, and that its edge or one of the patterns depends on.
    fn find_undecided_literal(&self, graph: &TermGraph, index: usize) -> Option<ChildLiteral> {
        let literals = &self.classes[index].literals;
        let links =
            self.links.iter().map(|link| evaluate_literal(literals, ChildLiteral::Link(link.clone())));
        links
            .chain(self.patterns.iter().map(|pattern| evaluate_match(graph, literals, pattern)))
            .find_map(Result::err)
    }

    fn split_class(&mut self, graph: &TermGraph, smt: &SmtSolver, index: usize, literal: ChildLiteral) {
        let original = self.classes.remove(index);
        let [with, without] = [literal.clone(), literal.negated()].map(|literal| {
            self.build_class(
                graph,
                smt,
                original.literals.iter().cloned().chain([literal]).collect(),
                LinearExpr::fresh_integer(),
            )
        });
        let list_counts =
            |class: &ChildClass| class.match_counts.iter().chain([&class.count]).cloned().collect::<Vec<_>>();
        for (total, first, second) in
            itertools::izip!(list_counts(&original), list_counts(&with), list_counts(&without))
        {
            smt.assert(&total.equal_to(&first.add_expr(&second)));
        }
        self.classes.extend([with, without]);
    }

    /// Splits each class that is non-empty in `model` and has an undecided literal. Returns whether any was split.
    pub fn refine_used_classes(&mut self, graph: &TermGraph, smt: &SmtSolver, model: &Model) -> bool {
        let previous_class_count = self.classes.len();
        for index in (0..previous_class_count).rev() {
            if model.evaluate_count(&self.classes[index].count) > 0
                && let Some(literal) = self.find_undecided_literal(graph, index)
            {
                self.split_class(graph, smt, index, literal);
            }
        }
        self.classes.len() > previous_class_count
    }
}
