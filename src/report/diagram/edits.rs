//! Prepares a witness so that its diagram shows how it differs from the data.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;

use crate::report::{Facts, Row, Witness};

/// If `witness` has changes, makes them its decisive facts, under relations named `+ R` and `- R`. The changed values
/// then follow the root, so that a truncated diagram includes them.
pub fn mark_changes(witness: &Witness) -> Cow<'_, Witness> {
    let Some(edits) = witness.edits.as_ref().filter(|_| witness.has_changes()) else {
        return Cow::Borrowed(witness);
    };
    let mut marked = Witness { decisive: Facts::new(), ..witness.clone() };
    for (sign, relation, row) in edits.iter_facts() {
        let name = format!("{sign} {relation}");
        let mut rows = vec![row.clone()];
        if witness.symmetric.iter().any(|symmetric| symmetric == relation) {
            rows.push(row.iter().rev().cloned().collect::<Row>());
            marked.symmetric.push(name.clone());
        }
        if let Some(unmarked_rows) = marked.facts.get_mut(relation) {
            unmarked_rows.retain(|other| !rows.contains(other));
        }
        marked.decisive.entry(name).or_default().extend(rows.into_iter().dedup());
    }
    marked.facts = marked.decisive.clone().into_iter().chain(marked.facts).collect();
    let edited_values = edits.iter_facts().flat_map(|(_, _, row)| row.iter().cloned());
    let noisy_values =
        edits.features.values().flat_map(|rows| rows.keys()).map(|name| Arc::from(name.as_str()));
    let root = witness.domain[0].clone();
    marked.domain =
        [root].into_iter().chain(edited_values).chain(noisy_values).chain(marked.domain).unique().collect();
    Cow::Owned(marked)
}
