//! Copies formulas to a new graph whose numbering depends only on their structure.
//!
//! Declarations are sorted by name, and terms are created in the order of their structural hashes. Tensors lose their
//! names, so equal constants become one term.

use std::sync::Arc;

use dhncheck_core::data::{Declaration, FeatureDeclaration, Relation, Schema};
use dhncheck_core::term::{
    Atom, AtomPredicate, Formula, FormulaNode, Pattern, Term, TermGraph, Vector, VectorNode,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::structural_hash::StructuralHashes;

/// Formulas in a graph of their own, with a canonical numbering.
pub struct RenumberedTerms {
    pub graph: TermGraph,
    /// In their original order.
    pub roots: Vec<Formula>,
    /// Sorted by structural hash, without duplicates.
    pub assumptions: Vec<Formula>,
}

pub fn renumber_terms(source: &TermGraph, roots: &[Formula], assumptions: &[Formula]) -> RenumberedTerms {
    let hashes =
        StructuralHashes::new(source, roots.iter().chain(assumptions).map(|&formula| formula.into()));
    let assumptions =
        assumptions.iter().copied().sorted_by_key(|&formula| hashes.get_signed_digest(formula)).collect_vec();
    let list_sorted_children = |term| {
        source.get_children(term).into_iter().sorted_by_key(|&child| hashes.get_digest(child)).collect()
    };
    let order = source.collect_post_order(
        roots.iter().chain(&assumptions).map(|&formula| formula.into()),
        list_sorted_children,
    );

    let mut copier = TermCopier { source, target: TermGraph::default(), copies: FxHashMap::default() };
    copier.target.schema = sort_schema(source.schema());
    copier.copies.insert(Formula::TRUE.into(), Formula::TRUE.into());
    for term in order {
        let copy = match term {
            Term::Formula(formula) => Term::Formula(copier.copy_formula_node(formula)),
            Term::Vector(vector) => Term::Vector(copier.copy_vector_node(vector)),
        };
        copier.copies.insert(term, copy);
    }
    RenumberedTerms {
        roots: roots.iter().map(|&root| copier.get_formula(root)).collect(),
        assumptions: assumptions.iter().map(|&formula| copier.get_formula(formula)).unique().collect(),
        graph: copier.target,
    }
}

fn sort_schema(source: &Schema) -> Schema {
    let relations = source.relations().sorted_by_key(|&relation| &source[relation].name).collect_vec();
    let copy_declaration = |declaration: &Declaration| {
        let mut copy = declaration.clone();
        copy.keys.sort_unstable();
        copy.keys.dedup();
        for column in &mut copy.columns {
            let index = relations.iter().position(|&relation| Some(relation) == column.entity);
            column.entity = index.map(Relation::from_index);
        }
        copy
    };
    let mut target = Schema::default();
    for &relation in &relations {
        target.declare(copy_declaration(&source[relation])).expect("the names of a schema are unique");
    }
    for feature in source.features().sorted_by_key(|&feature| source[feature].name()) {
        let copy =
            FeatureDeclaration { table: copy_declaration(&source[feature].table), ..source[feature].clone() };
        target.declare_feature(copy).expect("the names of a schema are unique");
    }
    target
}

struct TermCopier<'a> {
    source: &'a TermGraph,
    target: TermGraph,
    /// The copy of each term so far. The copy of a formula may be negated.
    copies: FxHashMap<Term, Term>,
}

impl TermCopier<'_> {
    fn get_formula(&self, formula: Formula) -> Formula {
        match self.copies[&formula.into()] {
            Term::Formula(copy) => copy.with_polarity(!formula.is_negated()),
            Term::Vector(_) => unreachable!("the copy of a formula is a formula"),
        }
    }

    fn get_vector(&self, vector: Vector) -> Vector {
        self.copies[&vector.into()].as_vector().expect("the copy of a vector is a vector")
    }

    fn get_relation(&self, relation: Relation) -> Relation {
        let name = &self.source.schema()[relation].name;
        self.target.schema().find_relation(name).expect("every relation is copied")
    }

    fn copy_pattern(&self, pattern: &Pattern) -> Pattern {
        let copy_atom = |atom: &Atom| {
            let predicate = match atom.predicate {
                AtomPredicate::Fact(relation) => AtomPredicate::Fact(self.get_relation(relation)),
                AtomPredicate::NegatedFact(relation) => {
                    AtomPredicate::NegatedFact(self.get_relation(relation))
                }
                predicate => predicate,
            };
            Atom { predicate, ..atom.clone() }
        };
        Pattern {
            atoms: pattern.atoms.iter().map(copy_atom).collect(),
            guards: pattern.guards.iter().map(|&guard| self.get_formula(guard)).collect(),
            factors: pattern
                .factors
                .iter()
                .map(|factor| factor.map(|factor| self.get_vector(factor)))
                .collect(),
        }
    }

    fn copy_formula_node(&mut self, formula: Formula) -> Formula {
        match self.source.get_formula_node(formula) {
            FormulaNode::True => Formula::TRUE,
            &FormulaNode::Label(relation) => self.target.label(self.get_relation(relation)),
            FormulaNode::And(parts) => {
                self.target.and(parts.iter().map(|&part| self.get_formula(part)).collect_vec())
            }
            FormulaNode::Exists(pattern) => self.target.exists(self.copy_pattern(pattern)),
            &FormulaNode::Positive(number) => self.target.greater_than_zero(self.get_vector(number)),
        }
    }

    fn copy_vector_node(&mut self, vector: Vector) -> Vector {
        let operands = self.source.get_operands(vector.into()).into_iter().filter_map(Term::as_vector);
        let operands = operands.map(|operand| self.get_vector(operand)).collect_vec();
        match self.source.get_vector_node(vector) {
            VectorNode::Constant(tensor) => self.target.constant(Arc::new(tensor.without_name())),
            &VectorNode::Indicator(formula) => self.target.indicator(self.get_formula(formula)),
            &VectorNode::Feature(feature) => {
                let copy = self.target.schema().find_feature(self.source.schema()[feature].name());
                self.target.feature(copy.expect("every feature is copied"))
            }
            VectorNode::Concat(_) => self.target.concat(&operands),
            VectorNode::IndexSelect(_, indices) => self.target.index_select(operands[0], indices),
            VectorNode::Linear(matrix, _) => self.target.linear(Arc::new(matrix.without_name()), operands[0]),
            VectorNode::Add(..) => self.target.add(operands[0], operands[1]),
            VectorNode::Multiply(..) => self.target.multiply(operands[0], operands[1]),
            VectorNode::Activate(activation, _) => self.target.activate(Arc::clone(activation), operands[0]),
            VectorNode::LayerNorm(_, epsilon) => self.target.layer_norm(operands[0], Arc::clone(epsilon)),
            VectorNode::Aggregate(aggregate) => {
                let cases = aggregate.cases.iter().map(|case| self.copy_pattern(case)).collect();
                self.target.aggregate(aggregate.operator, aggregate.width, cases)
            }
        }
    }
}
