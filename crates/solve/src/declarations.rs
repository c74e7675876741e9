//! Schema declarations as formulas, for the engines that do not encode them natively.

use dhncheck_core::data::Relation;
use dhncheck_core::term::{Atom, AtomPredicate, Formula, Pattern, TermGraph};
use itertools::Itertools;

/// The pattern that matches each fact of `relation` with the root in `column`.
pub(super) fn build_fact_pattern(graph: &TermGraph, relation: Relation, column: usize) -> Pattern {
    let arity = graph.schema()[relation].arity();
    Pattern::new(
        arity,
        vec![Atom::new(
            AtomPredicate::Fact(relation),
            (0..arity).map(|other| (other + arity - column) % arity),
        )],
    )
}

/// The formula that a value is in exactly one entity; true if the schema has no entities.
pub(super) fn build_entity_constraint(graph: &mut TermGraph) -> Formula {
    let entities =
        graph.schema().entities().to_vec().into_iter().map(|entity| graph.label(entity)).collect_vec();
    if entities.is_empty() { Formula::TRUE } else { graph.exactly_one(&entities) }
}

/// The global assumptions implied by the entities, and by the column types and one-column keys of `relations`.
pub(super) fn encode_declarations(graph: &mut TermGraph, relations: &[Relation]) -> Vec<Formula> {
    let mut formulas = vec![build_entity_constraint(graph)];
    for &relation in relations {
        let declaration = graph.schema()[relation].clone();
        for (index, column) in declaration.columns.iter().enumerate() {
            let facts = build_fact_pattern(graph, relation, index);
            if let Some(entity) = column.entity {
                // The self-loop is a separate disjunct, since not every engine derives the pattern's match from it.
                let occurs = [graph.exists(facts.clone()), graph.label(relation)];
                let implication = [!graph.or(occurs), graph.label(entity)];
                formulas.push(graph.or(implication));
            }
            if declaration.proper_keys().any(|key| key[..] == [index]) {
                let count = graph.count(&[facts]);
                formulas.push(!graph.at_least(count, 2.into()));
            }
        }
    }
    formulas
}
