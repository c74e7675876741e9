//! Witness diagrams. The root has a double border, and the decisive match, or the changes to the data, are bold and orange.

mod dot;
mod edits;
mod layout;
mod mermaid;
mod svg;

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::format::sanitise_text;
use super::witness::format_coordinates;
use super::{Row, Witness};

/// The maximum number of values drawn. Those nearest to the root are drawn first.
const MAX_DRAWN_VALUES: usize = 60;
/// The maximum number of non-unary facts drawn.
const MAX_DRAWN_FACTS: usize = 300;
/// The maximum number of annotation lines under a value's name.
const MAX_NOTE_COUNT: usize = 8;
const MAX_LABEL_LENGTH: usize = 40;
const DECISIVE_COLOUR: &str = "#c2410c";

/// A graph with a node for each value, and for each fact of more than two columns.
pub struct WitnessDiagram {
    /// The root comes first.
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    /// A caption that says that the diagram is truncated, if it is.
    caption: Option<String>,
}

struct Node {
    name: Label,
    is_fact: bool,
    /// Its unary facts and features.
    notes: Vec<Label>,
}

#[derive(Clone)]
struct Label {
    text: String,
    is_decisive: bool,
}

/// All facts between two nodes that agree in direction and decisiveness, merged into one edge.
struct Edge {
    endpoints: [usize; 2],
    is_directed: bool,
    label: Label,
}

impl Label {
    fn new(text: &str, is_decisive: bool) -> Self {
        let ellipsis = if text.chars().count() > MAX_LABEL_LENGTH { "…" } else { "" };
        Self {
            text: sanitise_text(&format!("{text:.MAX_LABEL_LENGTH$}{ellipsis}")).replace(['\n', '\t'], " "),
            is_decisive,
        }
    }
}

impl WitnessDiagram {
    /// Builds the diagram of `witness`, truncated to the part near its root if it is large.
    pub fn new(witness: &Witness) -> Self {
        let witness = &*edits::mark_changes(witness);
        let drawn_values = witness.domain.iter().take(MAX_DRAWN_VALUES);
        let node_indices: FxHashMap<&str, usize> =
            drawn_values.clone().map(|name| &**name).zip(0..).collect();
        let is_in_decisive_match =
            |name: &Arc<str>| witness.decisive.values().flatten().any(|row| row.contains(name));
        let build_node = |name: &Arc<str>| Node {
            name: Label::new(name, is_in_decisive_match(name)),
            is_fact: false,
            notes: Vec::new(),
        };
        let mut nodes = drawn_values.map(build_node).collect_vec();
        let mut edge_labels = IndexMap::<_, Vec<String>>::new();
        let mut drawn_fact_count = 0;
        let mut add_edge = |endpoints, is_directed, is_decisive, text: String| {
            edge_labels.entry((endpoints, is_directed, is_decisive)).or_default().push(text);
        };
        let to_indices =
            |row: &Row| row.iter().map(|name| node_indices.get(&**name).copied()).collect::<Option<Vec<_>>>();
        for (relation, row) in witness.iter_distinct_facts() {
            let Some(values) =
                to_indices(row).filter(|values| values.len() == 1 || drawn_fact_count < MAX_DRAWN_FACTS)
            else {
                continue;
            };
            let is_symmetric = witness.symmetric.iter().any(|name| name == relation);
            let is_same = |other: &Row| other == row || is_symmetric && other.iter().rev().eq(row);
            let is_decisive = witness.decisive.get(relation).is_some_and(|rows| rows.iter().any(is_same));
            drawn_fact_count += usize::from(values.len() > 1);
            match values[..] {
                [value] => nodes[value].notes.push(Label::new(relation, is_decisive)),
                [from, to] => add_edge([from, to], !is_symmetric, is_decisive, relation.into()),
                _ => {
                    for (column, to) in (1..).zip(values) {
                        add_edge([nodes.len(), to], false, is_decisive, format!("{column}"));
                    }
                    nodes.push(Node {
                        name: Label::new(relation, is_decisive),
                        is_fact: true,
                        notes: Vec::new(),
                    });
                }
            }
        }
        for (feature, rows) in &witness.features {
            for (name, coordinates) in rows {
                let Some(&index) = node_indices.get(name.as_str()) else { continue };
                let text = format!("{feature} = {}", format_coordinates(coordinates));
                let changed_rows = witness.edits.as_ref().and_then(|edits| edits.features.get(feature));
                nodes[index]
                    .notes
                    .push(Label::new(&text, changed_rows.is_some_and(|rows| rows.contains_key(name))));
            }
        }
        for Node { notes, .. } in nodes.iter_mut().filter(|node| node.notes.len() > MAX_NOTE_COUNT) {
            notes.sort_by_key(|note| !note.is_decisive);
            let hidden_count = notes.drain(MAX_NOTE_COUNT - 1..).count();
            notes.push(Label::new(&format!("and {hidden_count} more"), false));
        }
        let build_edge = |((endpoints, is_directed, is_decisive), texts): (_, Vec<String>)| Edge {
            endpoints,
            is_directed,
            label: Label::new(&texts.join(", "), is_decisive),
        };
        let is_partial = witness.domain.len() > MAX_DRAWN_VALUES || drawn_fact_count == MAX_DRAWN_FACTS;
        let caption = is_partial.then(|| format!("the part near the root of {}", witness.describe_size()));
        Self { nodes, edges: edge_labels.into_iter().map(build_edge).collect(), caption }
    }
}
