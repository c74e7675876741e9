//! The patterns of a generated architecture: single edges, all connected patterns up to a size, or user-written ones.

use dhncheck_core::data::{ElementId, Fact, Facts, Relation, Schema};
use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_frontend::dhn::outline::Outline;
use indexmap::IndexSet;
use itertools::Itertools;

/// A pattern, stored as a small database whose elements are the variables. Element 0 is the root.
pub type Pattern = Facts;

/// The maximum number of variables for [`enumerate_connected`], which tries every permutation of them.
const MAX_VARIABLES: usize = 6;
/// The maximum number of patterns that [`enumerate_connected`] returns.
const MAX_PATTERNS: usize = 200;

/// Returns a single-fact pattern for each non-unary relation and each column that can hold the root.
pub fn enumerate_edges(schema: &Schema) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    for relation in iter_non_unary_relations(schema) {
        let arity = schema[relation].arity();
        for root in 0..if schema[relation].symmetric { 1 } else { arity } {
            let mut variables = (1..arity as ElementId).collect_vec();
            variables.insert(root, 0);
            patterns
                .push(Pattern { list: vec![Fact::new(relation, variables)], ..Pattern::with_size(arity) });
        }
    }
    patterns.retain(|pattern| can_match(schema, &pattern.list));
    patterns
}

/// Returns the connected patterns of at most `max_variables` variables, one per isomorphism class, smallest first. No
/// fact repeats a variable, and no two facts have the same set of variables.
pub fn enumerate_connected(schema: &Schema, max_variables: usize) -> Result<Vec<Pattern>> {
    let help = "ask for fewer variables, or choose patterns with `--pattern`";
    limits::check_limit(max_variables, MAX_VARIABLES, "variables for `--patterns`")
        .map_err(|error| error.with_help(help))?;
    // The facts of a connected pattern can be ordered so that each contains the root or a variable of an earlier fact.
    let mut found = IndexSet::from([Vec::new()]);
    let mut next_index = 0;
    while let Some(smaller) = found.get_index(next_index).cloned() {
        for fact in iter_extensions(schema, &smaller, max_variables) {
            let larger = [&smaller[..], &[fact]].concat();
            if can_match(schema, &larger) {
                found.insert(canonicalise_pattern(schema, larger));
                limits::check_limit(found.len() - 1, MAX_PATTERNS, "patterns")
                    .map_err(|error| error.with_help(help))?;
            }
        }
        next_index += 1;
    }
    let patterns = found.into_iter().skip(1).map(|list| Pattern {
        size: count_variables(&list),
        list,
        ..Pattern::default()
    });
    Ok(patterns.sorted_by_key(|pattern| (pattern.size, pattern.list.len())).collect())
}

/// Parses `text` as a conjunction of facts with the root `x`.
pub fn parse_pattern(outline: &Outline, text: &str) -> Result<Pattern> {
    let facts = outline.parse_conjunction("--pattern", text)?;
    let mut variables = IndexSet::from(["x"]);
    let mut list = Vec::new();
    for fact in &facts {
        let indices = fact.variables.iter().map(|name| variables.insert_full(name).0 as ElementId);
        list.push(Fact::new(fact.relation, indices));
        if !can_match(&outline.schema, &list) {
            return Err(Error::new(ErrorKind::Schema, "with this fact, the pattern can never match")
                .with_span(fact.span.clone())
                .with_help(
                    "it puts a variable in two entities, or makes a loop of an irreflexive relation",
                ));
        }
    }
    if variables.len() == 1 || !list.iter().any(|fact| fact.values.contains(&0)) {
        return Err(Error::new(ErrorKind::Shape, "a pattern needs its root `x` and another variable")
            .with_span(facts[0].span.clone()));
    }
    Ok(Pattern { list, ..Pattern::with_size(variables.len()) })
}

fn iter_non_unary_relations(schema: &Schema) -> impl Iterator<Item = Relation> {
    schema.relations().filter(|&relation| schema[relation].arity() > 1)
}

fn count_variables(facts: &[Fact]) -> usize {
    facts.iter().flat_map(|fact| &fact.values).max().map_or(1, |&last| last as usize + 1)
}

/// Yields the facts that share a variable with `facts` and number their new variables consecutively.
fn iter_extensions<'a>(
    schema: &'a Schema,
    facts: &'a [Fact],
    max_variables: usize,
) -> impl Iterator<Item = Fact> + 'a {
    let variable_count = count_variables(facts) as ElementId;
    let iter_rows =
        move |relation: Relation| (0..max_variables as ElementId).permutations(schema[relation].arity());
    let candidates = iter_non_unary_relations(schema)
        .flat_map(move |relation| iter_rows(relation).map(move |row| Fact::new(relation, row)));
    candidates.filter(move |Fact { values, .. }| {
        values.iter().any(|&variable| variable < variable_count)
            && values
                .iter()
                .filter(|&&variable| variable >= variable_count)
                .zip(variable_count..)
                .all(|(&a, b)| a == b)
            && !facts.iter().any(|existing| existing.values.iter().sorted().eq(values.iter().sorted()))
    })
}

/// Whether the column types and `irreflexive` allow a match.
fn can_match(schema: &Schema, facts: &[Fact]) -> bool {
    let mut types = Vec::new();
    for &Fact { relation, ref values } in facts {
        if schema[relation].irreflexive && values[0] == values[1] {
            return false;
        }
        for (column, &variable) in values.iter().enumerate() {
            let self_entity = schema[relation].is_entity.then_some(relation);
            types.extend(
                schema
                    .iter_column_types(relation, column)
                    .chain(self_entity)
                    .map(|entity| (variable, entity)),
            );
        }
    }
    types.into_iter().unique().map(|(variable, _)| variable).all_unique()
}

/// Returns a canonical form of `list` that is invariant under renumbering of the bound variables.
fn canonicalise_pattern(schema: &Schema, list: Vec<Fact>) -> Vec<Fact> {
    let pattern = Pattern { size: count_variables(&list), list, ..Pattern::default() };
    let renumbered = (1..pattern.size as ElementId).permutations(pattern.size - 1).map(|mut indices| {
        indices.insert(0, 0);
        let mut image = pattern.map_values(pattern.size, |variable| Some(indices[variable as usize]));
        image.normalise(schema);
        image.list.sort_by_cached_key(compute_fact_sort_key);
        image.list
    });
    renumbered.min_by_key(|list| list.iter().map(compute_fact_sort_key).collect_vec()).unwrap_or_default()
}

/// Returns a key that sorts facts by their highest variable, so that a pattern is listed from the root outward.
fn compute_fact_sort_key(fact: &Fact) -> (Vec<ElementId>, Fact) {
    (fact.values.iter().copied().sorted().rev().collect(), fact.clone())
}
