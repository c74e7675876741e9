//! Names the terms and the coordinates of the engine in a certificate.

use dhncheck_bounds::program::{Input, Operation, Program};
use dhncheck_checker::CheckError;
use dhncheck_checker::propagation::format::{
    AtomDefinition, SignedTerm, TermCoordinate, TermDefinition, TermIndex,
};
use dhncheck_checker::structural_hash::StructuralHashes;
use dhncheck_core::term::{Atom, AtomPredicate, Formula, FormulaNode, Term, TermGraph, VectorNode};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// For each coordinate of a program, the term and the index that it holds. The steps within a `layer_norm` have none.
pub type CoordinateTerms = Vec<Option<(Term, usize)>>;

pub struct TermTableBuilder<'a> {
    pub graph: TermGraph,
    pub definitions: Vec<TermDefinition>,
    hashes: &'a StructuralHashes,
    indices: FxHashMap<Term, TermIndex>,
}

impl<'a> TermTableBuilder<'a> {
    pub fn new(graph: TermGraph, hashes: &'a StructuralHashes) -> Self {
        Self { graph, definitions: Vec::new(), hashes, indices: FxHashMap::default() }
    }

    /// Adds `term` to the table unless it is there, and returns its index.
    pub fn intern_term(&mut self, term: impl Into<Term>) -> Result<TermIndex, CheckError> {
        let term = term.into();
        if let Some(&index) = self.indices.get(&term) {
            return Ok(index);
        }
        let definition = match (self.hashes.get_name(term), term) {
            (Some(name), _) => TermDefinition::Hash(name),
            (None, Term::Formula(formula)) => self.define_formula(formula)?,
            (None, Term::Vector(_)) => {
                return Err(CheckError::Unsupported("the proof uses a vector that the question lacks"));
            }
        };
        self.indices.insert(term, self.definitions.len());
        self.definitions.push(definition);
        Ok(self.definitions.len() - 1)
    }

    pub fn intern_formulas(&mut self, formulas: &[Formula]) -> Result<Vec<SignedTerm>, CheckError> {
        formulas
            .iter()
            .map(|&formula| Ok(SignedTerm(self.intern_term(formula)?, !formula.is_negated())))
            .collect()
    }

    pub fn intern_coordinate(&mut self, (term, index): (Term, usize)) -> Result<TermCoordinate, CheckError> {
        Ok(TermCoordinate(self.intern_term(term)?, index))
    }

    /// Whether `term` is a product whose operands the checker orders the other way.
    pub fn has_swapped_operands(&self, term: Term) -> bool {
        let node = term.as_vector().map(|vector| self.graph.get_vector_node(vector));
        matches!(node, Some(&VectorNode::Multiply(left, right)) if self.hashes.get_digest(left) > self.hashes.get_digest(right))
    }

    /// Where several terms share a coordinate, it gets the one that the others copy.
    pub fn map_coordinates(&mut self, program: &Program) -> CoordinateTerms {
        let graph = &mut self.graph;
        let mut terms = vec![None; program.coordinate_count];
        for (&input, &coordinate) in &program.inputs {
            terms[coordinate] = Some(match input {
                Input::Label(relation) => (graph.label(relation).into(), 0),
                Input::Feature(feature, index) => (graph.feature(feature).into(), index),
            });
        }
        for (&formula, &coordinate) in &program.truth_values {
            terms[coordinate].get_or_insert((formula.into(), 0));
        }
        let vectors = program.vectors.iter().chain(&program.operator_outputs);
        for (&vector, &start) in
            vectors.sorted_by_key(|&(&vector, _)| (graph.get_properties(vector).height, vector))
        {
            for index in 0..graph.width(vector) {
                terms[start + index].get_or_insert((vector.into(), index));
            }
        }
        for step in &program.steps {
            if let (Operation::Activation(_, operand), Some((conjunction @ Term::Formula(_), _))) =
                (&step.operation, terms[step.outputs.start])
            {
                terms[*operand].get_or_insert((conjunction, 1));
            }
        }
        terms
    }

    fn define_formula(&mut self, formula: Formula) -> Result<TermDefinition, CheckError> {
        Ok(match self.graph.get_formula_node(formula).clone() {
            FormulaNode::True => TermDefinition::And(Vec::new()),
            FormulaNode::Label(relation) => TermDefinition::Label(self.graph.schema()[relation].name.clone()),
            FormulaNode::And(parts) => TermDefinition::And(self.intern_formulas(&parts)?),
            FormulaNode::Exists(pattern) => TermDefinition::Exists {
                atoms: pattern.atoms.iter().map(|atom| self.define_atom(atom)).collect(),
                guards: self.intern_formulas(&pattern.guards)?,
            },
            FormulaNode::Positive(_) => {
                return Err(CheckError::Unsupported("the proof uses a comparison that the question lacks"));
            }
        })
    }

    fn define_atom(&self, atom: &Atom) -> AtomDefinition {
        AtomDefinition {
            relation: atom.predicate.relation().map(|relation| self.graph.schema()[relation].name.clone()),
            is_true: matches!(atom.predicate, AtomPredicate::Fact(_) | AtomPredicate::Equal),
            variables: atom.variables.to_vec(),
        }
    }
}
