//! Checks the definition of a class, and derives its first ranges and its match counts.

use std::rc::Rc;

use dhncheck_core::term::{AggregateOp, Formula, FormulaNode, Pattern, Term, Variable, VectorNode};
use itertools::Itertools;

use super::class::{Class, Group, Simplex};
use super::format::{ClassDefinition, ClassIndex, GroupDefinition, SignedTerm, SimplexDefinition};
use super::network::{Network, Operation, Operator};
use super::problem::Binder;
use super::terms::TermTable;
use crate::error::{CheckError, require};
use crate::exact::Exact;
use crate::logic::NodeLogic;
use crate::matches::MatchFormulas;
use crate::range::Range;

/// The classes of neighbours may nest at most this deeply, which limits the recursion of the checker.
const MAX_CLASS_DEPTH: usize = 10_000;

/// A class with the conditions that define it.
pub struct DefinedClass {
    pub conditions: Vec<Formula>,
    pub bounds: Rc<Class>,
    /// The length of the longest path to a class of neighbours.
    depth: usize,
}

/// Some matches of one case of a group.
struct MatchSet<'a> {
    case: &'a (Pattern, Variable),
    formulas: MatchFormulas,
}

pub struct ClassBuilder<'a, 'b> {
    pub logic: &'a mut NodeLogic<'b>,
    pub network: &'a Network,
    pub terms: &'a TermTable,
    pub earlier_classes: &'a [DefinedClass],
}

impl<'a> ClassBuilder<'a, '_> {
    pub fn define_class(&mut self, definition: &ClassDefinition) -> Result<DefinedClass, CheckError> {
        let network = self.network;
        let conditions = self.terms.get_formulas(&definition.conditions)?;
        let mut roots: Vec<_> =
            conditions.iter().map(|&condition| network.get_id(condition)).try_collect()?;
        for &message in &definition.messages {
            roots.push(network.get_id(self.terms.get_term(message)?)?);
        }
        let mut class = Class {
            ranges: Default::default(),
            groups: Vec::new(),
            simplices: Vec::new(),
            cuts: Default::default(),
            is_empty: self.logic.is_refuted(&conditions)?,
            plane_cache: Default::default(),
        };
        for id in network.collect_dependencies(roots) {
            let operator = &network.operators[id];
            class
                .ranges
                .insert(id, Rc::new(vec![self.derive_initial_range(&conditions, operator)?; operator.width]));
            if let Some(Term::Formula(formula)) = operator.term
                && let Some(truth) = self.logic.decide_formula(&conditions, formula)?
            {
                class.restrict_coordinate(
                    network,
                    (id, 0),
                    &Range::from_point(Exact::from_integer(u8::from(truth))),
                );
            }
        }
        for group in &definition.groups {
            class.groups.push(self.define_group(&conditions, &class, group)?);
        }
        for simplex in &definition.simplices {
            class.simplices.push(self.define_simplex(&conditions, &class, simplex)?);
        }
        let children = class.groups.iter().flat_map(|group| &group.children);
        let depth = children.map(|&(child, _)| self.earlier_classes[child].depth + 1).max().unwrap_or(0);
        require(depth <= MAX_CLASS_DEPTH, "the classes nest too deeply")?;
        class.propagate_intervals(network);
        Ok(DefinedClass { conditions, bounds: Rc::new(class), depth })
    }

    fn derive_initial_range(
        &mut self,
        conditions: &[Formula],
        operator: &Operator,
    ) -> Result<Range, CheckError> {
        let graph = &mut self.logic.graph;
        Ok(match operator.term {
            Some(Term::Formula(_)) => Range::UNIT,
            Some(Term::Vector(vector))
                if let VectorNode::Feature(feature) = *graph.get_vector_node(vector) =>
            {
                let entity =
                    graph.schema()[feature].entity().map_or(Formula::TRUE, |entity| graph.label(entity));
                let has_entity = self.logic.decide_formula(conditions, entity)?;
                Range::from_feature(&self.logic.graph.schema()[feature], has_entity)
            }
            // The Euclidean norm of its output is below the square root of its width.
            Some(Term::Vector(vector)) if let VectorNode::LayerNorm(..) = graph.get_vector_node(vector) => {
                let radius = Exact::from_integer(operator.width.isqrt() + 1);
                Range { low: -&radius, high: radius }
            }
            _ => Range::UNBOUNDED,
        })
    }

    fn define_simplex(
        &mut self,
        conditions: &[Formula],
        class: &Class,
        definition: &SimplexDefinition,
    ) -> Result<Simplex, CheckError> {
        let formulas = self
            .terms
            .get_formulas(&definition.labels.iter().map(|&label| SignedTerm(label, true)).collect_vec())?;
        let mut labels = Vec::new();
        for &formula in &formulas {
            let id = self.network.get_id(formula)?;
            class.require_operator(id)?;
            let is_source = matches!(self.network.operators[id].operation, Operation::Source);
            require(is_source && !formula.is_negated(), "a member of a simplex is not a label")?;
            labels.push(id);
        }
        for pair in formulas.iter().copied().array_combinations::<2>() {
            require(
                self.logic.is_refuted(&[conditions, &pair].concat())?,
                "two labels of a simplex may both be true",
            )?;
        }
        let all_false = conditions.iter().copied().chain(formulas.iter().map(|&label| !label)).collect_vec();
        require(
            !definition.is_exhaustive || self.logic.is_refuted(&all_false)?,
            "all labels of an exhaustive simplex may be false",
        )?;
        Ok(Simplex { labels, is_exhaustive: definition.is_exhaustive })
    }

    fn define_group(
        &mut self,
        conditions: &[Formula],
        class: &Class,
        definition: &GroupDefinition,
    ) -> Result<Group, CheckError> {
        let (mut group, cases) = self.resolve_group(class, definition)?;
        let (mut all_matches, mut required_matches) = (Vec::new(), Vec::new());
        for case @ (pattern, _) in &cases {
            let formulas = self.logic.derive_match_formulas(conditions, pattern)?;
            for required in self.logic.derive_required_matches(conditions, pattern, &formulas)? {
                group.min_count = group.min_count.max(required.count);
                required_matches.push((required.count, MatchSet { case, formulas: required.formulas }));
            }
            let matches = MatchSet { case, formulas };
            if !self.is_covered(&matches, &[])? {
                let max_count = self.logic.bound_match_count(pattern, &matches.formulas)?;
                group.max_count =
                    group.max_count.zip(max_count).and_then(|(sum, count)| sum.checked_add(count));
                all_matches.push(matches);
            }
        }
        if definition.is_unique {
            require(group.max_count.is_some_and(|count| count <= 1), "a unique match may not be unique")?;
            group.operator = AggregateOp::Sum;
            // The only match is each of the required ones.
            for matches in &mut all_matches {
                for (_, required) in
                    required_matches.iter().filter(|(_, required)| required.case == matches.case)
                {
                    matches
                        .formulas
                        .iter_mut()
                        .zip(&required.formulas)
                        .for_each(|(own, more)| own.extend(more));
                }
            }
        }
        require(
            self.are_all_covered(&all_matches, &definition.any)?,
            "the classes of a group do not cover its matches",
        )?;
        for (count, classes) in &definition.required {
            let mut is_valid =
                group.operator == AggregateOp::Max && self.are_all_covered(&all_matches, classes)?;
            for (_, matches) in required_matches.iter().filter(|(required_count, _)| required_count >= count)
            {
                is_valid = is_valid || self.is_covered(matches, classes)?;
            }
            require(is_valid, "the conditions of a class do not imply one of its required matches")?;
        }
        Ok(group)
    }

    /// Returns the group with a match count of zero, and the cases that its binders share.
    fn resolve_group(
        &mut self,
        class: &Class,
        definition: &GroupDefinition,
    ) -> Result<(Group, Vec<(Pattern, Variable)>), CheckError> {
        let (mut binders, mut signatures) = (Vec::new(), Vec::new());
        for &index in &definition.binders {
            let term = self.terms.get_term(index)?;
            let Binder { operator, cases, message } = Binder::new(&mut self.logic.graph, term)
                .ok_or(CheckError::Invalid("a member of a group is not a binder with one message"))?;
            class.require_operator(self.network.get_id(term)?)?;
            binders.push((self.network.get_id(term)?, self.network.get_id(message)?));
            signatures.push((operator, cases));
        }
        let (operator, cases) = signatures.into_iter().all_equal_value().map_err(|_| {
            CheckError::Invalid("a group has no binder, or binders with different operators or patterns")
        })?;
        let mut children = Vec::new();
        let mut add_children = |indices: &[ClassIndex]| {
            for &index in indices {
                let child = &self.get_class(index)?.bounds;
                binders.iter().try_for_each(|&(_, message)| child.require_operator(message))?;
                children.push((index, Rc::clone(child)));
            }
            Ok::<_, CheckError>(children.len() - indices.len()..children.len())
        };
        let any = add_children(&definition.any)?;
        let required = definition
            .required
            .iter()
            .map(|(count, indices)| add_children(indices).map(|range| (*count, range)))
            .try_collect()?;
        let nonempty_ranges = Vec::new();
        Ok((
            Group {
                operator,
                binders,
                min_count: 0,
                max_count: Some(0),
                children,
                any,
                required,
                nonempty_ranges,
            },
            cases,
        ))
    }

    fn get_class(&self, index: ClassIndex) -> Result<&'a DefinedClass, CheckError> {
        self.earlier_classes.get(index).ok_or(CheckError::Invalid("a group refers to an undefined class"))
    }

    fn are_all_covered(
        &mut self,
        match_sets: &[MatchSet],
        classes: &[ClassIndex],
    ) -> Result<bool, CheckError> {
        match_sets
            .iter()
            .try_fold(true, |are_covered, matches| Ok(are_covered && self.is_covered(matches, classes)?))
    }

    /// Whether, in each of `matches`, the node that computes the message lies in one of `classes`.
    fn is_covered(&mut self, matches: &MatchSet, classes: &[ClassIndex]) -> Result<bool, CheckError> {
        let MatchSet { case: (pattern, variable), formulas } = matches;
        let mut uncovered = formulas[*variable].clone();
        for &index in classes {
            let conditions = &self.get_class(index)?.conditions;
            uncovered.push(!self.logic.graph.and(conditions.iter().copied()));
            // The match itself may satisfy an `exists` at that node, by the edge back to the root.
            for &condition in conditions.iter().filter(|condition| !condition.is_negated()) {
                if let FormulaNode::Exists(source) = self.logic.graph.get_formula_node(condition).clone()
                    && self.logic.implies_match(pattern, formulas, *variable, &source)?
                {
                    uncovered.push(condition);
                }
            }
        }
        formulas
            .iter()
            .chain([&uncovered])
            .try_fold(false, |is_refuted, formulas| Ok(is_refuted || self.logic.is_refuted(formulas)?))
    }
}
