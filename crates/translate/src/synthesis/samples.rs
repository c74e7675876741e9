//! The samples for synthesis: elements of small databases, each with the classifier's decision, its labels and its
//! matches.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, Facts};
use dhncheck_core::query::Assumption;
use dhncheck_core::term::{ConstructFlags, Formula, FormulaNode, Pattern, Term, TermGraph};
use dhncheck_eval::evaluator::FilteredEvaluator;
use fixedbitset::FixedBitSet;
use itertools::Itertools;

use crate::language::LogicFragment;

/// A database is skipped if one of its elements has this many matches of one shape.
const MAX_MATCHES: usize = 2_000;

/// A pattern of the classifier, with its matches.
pub struct PatternMatches {
    pub pattern: Pattern,
    /// The match tuples, concatenated; each has one sample index per variable.
    pub flat_tuples: Vec<u32>,
    /// The number of matches rooted at each sample.
    pub match_counts: Vec<u32>,
}

/// The elements of all databases added so far, numbered consecutively.
pub struct Samples {
    model: Formula,
    /// The nesting depth of the classifier's binders.
    pub depth: u32,
    pub accepted: FixedBitSet,
    pub labels: Vec<(Formula, FixedBitSet)>,
    pub shapes: Vec<PatternMatches>,
}

impl Samples {
    /// Creates an empty sample set with the labels and the pattern shapes that `model` reads.
    pub fn new(graph: &mut TermGraph, model: Formula, language: LogicFragment) -> Self {
        let terms = graph.collect_subterms([model.into()]);
        let patterns = terms
            .iter()
            .flat_map(|&term| graph.get_patterns(term))
            .filter(|pattern| pattern.variable_count() > 1);
        let mut shapes = Vec::new();
        for pattern in patterns {
            let facts = pattern.atoms.iter().filter(|atom| atom.is_fact()).cloned().collect();
            shapes.push(if language.allows_pattern(pattern) {
                pattern.to_shape()
            } else {
                Pattern::new(pattern.variable_count(), facts)
            });
            // Labels in the `where` clause of a mean change its divisor, so the guarded pattern is a separate shape.
            let guards = graph.merge_properties(pattern.guards.iter().copied());
            if language.allows_ratios
                && guards.binder_depth == 0
                && !guards.constructs.contains(ConstructFlags::COMPARISON)
            {
                shapes.extend(
                    Some(pattern.without_factors()).filter(|guarded| language.allows_pattern(guarded)),
                );
            }
        }
        let label_relations = terms.iter().filter_map(|&term| match term {
            Term::Formula(formula) if let FormulaNode::Label(relation) = graph.get_formula_node(formula) => {
                Some(*relation)
            }
            _ => None,
        });
        let atom_relations =
            shapes.iter().flat_map(|shape| &shape.atoms).filter_map(|atom| atom.predicate.relation());
        let relations = label_relations.sorted().chain(atom_relations).unique().collect_vec();
        let create_empty_matches =
            |pattern| PatternMatches { pattern, flat_tuples: Vec::new(), match_counts: Vec::new() };
        Self {
            model,
            depth: graph.get_properties(model).binder_depth,
            accepted: FixedBitSet::new(),
            labels: relations
                .into_iter()
                .map(|relation| (graph.label(relation), FixedBitSet::new()))
                .collect(),
            shapes: shapes.into_iter().unique().map(create_empty_matches).collect(),
        }
    }

    /// Returns the number of samples.
    pub fn sample_count(&self) -> usize {
        self.accepted.len()
    }

    /// Adds the elements of the database `facts`, unless it violates an assumption or reaches `MAX_MATCHES`.
    pub fn add_database(
        &mut self,
        graph: &TermGraph,
        assumptions: &[Assumption],
        facts: &Facts,
        budget: &Budget,
    ) -> Result<(), AbortReason> {
        let database = Database::new(graph.schema(), facts);
        let offset = self.sample_count();
        let mut evaluator = FilteredEvaluator::new(graph, &database, budget);
        for assumption in assumptions {
            if !evaluator.evaluate_formula(assumption.formula, 0)? {
                return Ok(());
            }
        }
        let matches: Vec<_> = itertools::iproduct!(&self.shapes, database.values())
            .map(|(shape, value)| evaluator.collect_matches(&shape.pattern, value, MAX_MATCHES))
            .try_collect()?;
        if matches.iter().any(|tuples| tuples.len() >= MAX_MATCHES) {
            return Ok(());
        }
        for (shape, shape_matches) in self.shapes.iter_mut().zip(matches.chunks(facts.size)) {
            shape.match_counts.extend(shape_matches.iter().map(|tuples| tuples.len() as u32));
            shape
                .flat_tuples
                .extend(shape_matches.iter().flatten().flatten().map(|value| offset as u32 + value));
        }
        let labels = self.labels.iter_mut().map(|(label, set)| (*label, set));
        for (formula, set) in labels.chain([(self.model, &mut self.accepted)]) {
            set.grow(offset + facts.size);
            for value in database.values() {
                set.set(offset + value as usize, evaluator.evaluate_formula(formula, value)?);
            }
        }
        Ok(())
    }
}
