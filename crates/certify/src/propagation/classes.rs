//! Translates the classes of a trace.

use dhncheck_bounds::program::{Messages, Source};
use dhncheck_bounds::tree::{Class, Simplex};
use dhncheck_checker::CheckError;
use dhncheck_checker::propagation::format::{
    ClassDefinition, ClassIndex, ClassStep, GroupDefinition, SimplexDefinition, TermDefinition,
};
use dhncheck_checker::structural_hash::StructuralHashes;
use dhncheck_core::term::{ConstructFlags, Formula, Term, Vector};
use dhncheck_solve::{ProofTrace, TraceStep};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::steps::StepTranslator;
use super::terms::{CoordinateTerms, TermTableBuilder};

const PRODUCT_ERROR: CheckError = CheckError::Unsupported("an aggregate has factors at several variables");

struct ClassTranslator<'a> {
    classes: &'a [Class],
    terms: TermTableBuilder<'a>,
    steps: Vec<ClassStep>,
    defined_count: usize,
    /// By class of the engine, its index in the certificate.
    class_indices: FxHashMap<usize, ClassIndex>,
    /// By class of the engine.
    coordinate_terms: FxHashMap<usize, CoordinateTerms>,
    contradictions: FxHashSet<Vec<Formula>>,
}

pub fn translate_trace(
    ProofTrace { graph, classes, steps }: ProofTrace,
    hashes: &StructuralHashes,
) -> Result<(Vec<TermDefinition>, Vec<ClassStep>), CheckError> {
    let mut translator = ClassTranslator {
        classes: &classes,
        terms: TermTableBuilder::new(graph, hashes),
        steps: Vec::new(),
        defined_count: 0,
        class_indices: FxHashMap::default(),
        coordinate_terms: FxHashMap::default(),
        contradictions: FxHashSet::default(),
    };
    let mut next_cut_id = 0;
    for step in steps {
        match step {
            TraceStep::Contradiction(formulas) => translator.add_contradiction(formulas)?,
            TraceStep::Define { class, conditions, messages, max_match_counts } => {
                translator.define_class(class, &conditions, &messages, &max_match_counts)?;
            }
            TraceStep::Refine { sites, recording } => {
                let class = *translator.class_indices.get(&sites[0].class).ok_or(PRODUCT_ERROR)?;
                let steps = StepTranslator::new(
                    &mut translator.terms,
                    &translator.coordinate_terms,
                    &mut next_cut_id,
                )
                .translate_refinement(&classes, &sites, &recording)?;
                translator.steps.push(ClassStep::Refine(class, steps));
            }
        }
    }
    Ok((translator.terms.definitions, translator.steps))
}

impl ClassTranslator<'_> {
    fn add_definition(&mut self, definition: ClassDefinition) -> ClassIndex {
        self.steps.push(ClassStep::Define(definition));
        self.defined_count += 1;
        self.defined_count - 1
    }

    /// Defines the class of the nodes that satisfy `formulas`, which intervals show to be empty.
    fn add_contradiction(&mut self, formulas: Vec<Formula>) -> Result<(), CheckError> {
        let conditions = self.terms.intern_formulas(&formulas)?;
        if self.contradictions.insert(formulas) {
            self.add_definition(ClassDefinition { conditions, ..ClassDefinition::default() });
        }
        Ok(())
    }

    fn define_class(
        &mut self,
        class: usize,
        conditions: &[Formula],
        messages: &[Vector],
        max_match_counts: &[Option<u64>],
    ) -> Result<(), CheckError> {
        let bounds = &self.classes[class].bounds;
        self.coordinate_terms.insert(class, self.terms.map_coordinates(&bounds.program));
        let conditions = conditions.iter().copied().unique().collect_vec();
        let groups = max_match_counts.iter().enumerate();
        let definition = ClassDefinition {
            conditions: self.terms.intern_formulas(&conditions)?,
            messages: messages.iter().map(|&message| self.terms.intern_term(message)).try_collect()?,
            groups: groups
                .map(|(group, &max_count)| self.define_group(class, group, max_count))
                .try_collect()?,
            simplices: bounds
                .simplices
                .iter()
                .map(|simplex| self.define_simplex(class, &conditions, simplex))
                .try_collect()?,
        };
        let index = self.add_definition(definition);
        self.class_indices.insert(class, index);
        Ok(())
    }

    fn define_group(
        &mut self,
        class: usize,
        group_index: usize,
        max_count: Option<u64>,
    ) -> Result<GroupDefinition, CheckError> {
        let Class { bounds, neighbours } = &self.classes[class];
        let (group, neighbours) = (&bounds.program.groups[group_index], &neighbours[group_index]);
        let Source::Matches(cases) = &group.source else { return Err(PRODUCT_ERROR) };
        if cases.iter().any(|case| matches!(case.messages, Messages::Products(_))) {
            return Err(PRODUCT_ERROR);
        }
        let translate_classes =
            |classes: &[usize]| classes.iter().map(|class| self.class_indices[class]).collect_vec();
        let binders = group.outputs.iter().filter_map(|&output| self.coordinate_terms[&class][output]);
        Ok(GroupDefinition {
            binders: binders
                .map(|(term, _)| term)
                .unique()
                .map(|term| self.terms.intern_term(term))
                .try_collect()?,
            is_unique: max_count == Some(1) && cases.len() == 1,
            any: translate_classes(&neighbours.any),
            required: neighbours
                .required
                .iter()
                .map(|required| (required.count, translate_classes(&required.classes)))
                .collect(),
        })
    }

    /// The checker confirms a simplex by logic. Where it comes from a sum of labels, this first adds those lemmas.
    fn define_simplex(
        &mut self,
        class: usize,
        conditions: &[Formula],
        simplex: &Simplex,
    ) -> Result<SimplexDefinition, CheckError> {
        let as_label = |&coordinate: &usize| match self.coordinate_terms[&class][coordinate] {
            Some((Term::Formula(label), _)) => Some(label),
            _ => None,
        };
        let labels = simplex.coordinates.iter().filter_map(as_label).collect_vec();
        let graph = &self.terms.graph;
        let is_label_comparison = |&condition: &Formula| {
            graph.is_arithmetic_comparison(condition)
                && graph.get_properties(condition).binder_depth == 0
                && !graph.uses_any(condition, ConstructFlags::NUMERIC_FEATURE | ConstructFlags::TRAINED)
        };
        let comparisons = conditions.iter().copied().filter(is_label_comparison).collect_vec();
        let all_false = simplex.is_exhaustive.then(|| labels.iter().map(|&label| !label).collect_vec());
        for excluded in
            labels.iter().copied().combinations(2).chain(all_false).filter(|_| !comparisons.is_empty())
        {
            self.add_contradiction([&comparisons[..], &excluded].concat())?;
        }
        Ok(SimplexDefinition {
            labels: labels.into_iter().map(|label| self.terms.intern_term(label)).try_collect()?,
            is_exhaustive: simplex.is_exhaustive,
        })
    }
}
