//! The input and the result of solving the subtree of one value.

use std::rc::Rc;

use dhncheck_core::data::{ElementId, Fact, Facts, Relation};
use dhncheck_core::term::{Atom, Formula, TermGraph};

use super::child_classes::ChildLiteral;

/// A condition under which a value is solved.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Precondition {
    /// The value satisfies this formula.
    Node(Formula),
    /// Its parent satisfies this formula.
    Parent(Formula),
    /// This atom holds between its parent, as variable 0, and the value.
    Link(Atom),
}

impl From<&ChildLiteral> for Precondition {
    fn from(literal: &ChildLiteral) -> Self {
        match literal {
            ChildLiteral::Formula(formula) => Self::Node(*formula),
            ChildLiteral::Link(atom) => Self::Link(atom.clone()),
        }
    }
}

/// A value with its subtrees.
pub struct Tree {
    pub size: u64,
    labels: Vec<Relation>,
    /// For each class of children: the atoms of its edge, the number of children, and their subtree.
    children: Vec<(Vec<Atom>, u64, Rc<Tree>)>,
}

impl Tree {
    pub fn new(labels: Vec<Relation>, children: Vec<(Vec<Atom>, u64, Rc<Self>)>) -> Rc<Self> {
        let size = children
            .iter()
            .map(|(_, count, tree)| tree.size.saturating_mul(*count))
            .fold(1, u64::saturating_add);
        Rc::new(Self { size, labels, children })
    }

    pub fn append_facts(&self, graph: &TermGraph, facts: &mut Facts) -> ElementId {
        let value = facts.add_value();
        facts.list.extend(self.labels.iter().map(|&label| Fact::label(graph.schema(), label, value)));
        for (links, count, tree) in &self.children {
            for _ in 0..*count {
                let pair = [value, tree.append_facts(graph, facts)];
                facts.list.extend(links.iter().filter_map(|atom| atom.instantiate_fact(&pair)));
            }
        }
        value
    }
}

#[derive(Clone)]
pub enum SubtreeResult {
    Tree(Rc<Tree>),
    /// These preconditions are jointly unsatisfiable.
    Conflict(Vec<Precondition>),
    Unknown,
}
