//! The serialisable form of a witness, with names instead of ids.

use std::sync::Arc;

use dhncheck_solve::{Example, NamedEdits};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use smallvec::SmallVec;

use crate::data::{ElementId, Feature, Schema};
use crate::number::FeatureValue;

/// The maximum number of lines of a witness that a report lists.
pub(super) const MAX_LISTED_LINES: usize = 60;

/// The names of the values of one fact.
pub type Row = SmallVec<Arc<str>, 2>;
/// For each relation that has facts, its rows.
pub type Facts = IndexMap<String, Vec<Row>>;

/// For each feature, its coordinates at each value.
pub type Features = IndexMap<String, IndexMap<String, Vec<Json>>>;

/// The changes that lead from given data to a witness. A symmetric fact is listed in one direction.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Edits {
    /// The inserted facts, with the entity fact of each inserted row.
    #[cfg_attr(test, schemars(with = "IndexMap<String, Vec<Vec<String>>>"))]
    pub inserted: Facts,
    /// The deleted facts, with all facts of each deleted row.
    #[cfg_attr(test, schemars(with = "IndexMap<String, Vec<Vec<String>>>"))]
    pub deleted: Facts,
    /// The new coordinates of each changed feature, and each feature of an inserted row.
    pub features: Features,
}

impl Edits {
    fn new(edits: &NamedEdits, schema: &Schema) -> Self {
        let [inserted, deleted] = [&edits.inserted, &edits.deleted].map(|named_facts| {
            let mut facts = Facts::new();
            for (relation, names) in named_facts {
                let row = names.iter().map(|name| Arc::from(name.as_str())).collect();
                facts.entry(schema[*relation].name.clone()).or_default().push(row);
            }
            facts
        });
        let rows =
            edits.feature_rows.iter().map(|(feature, value, row)| (*feature, value.as_str(), &row[..]));
        Self { inserted, deleted, features: convert_features(rows, schema) }
    }

    /// Iterates over the changed facts, each with `+` or `-` and its relation.
    pub(super) fn iter_facts(&self) -> impl Iterator<Item = (char, &str, &Row)> {
        [('+', &self.inserted), ('-', &self.deleted)].into_iter().flat_map(|(sign, facts)| {
            facts
                .iter()
                .flat_map(move |(relation, rows)| rows.iter().map(move |row| (sign, relation.as_str(), row)))
        })
    }
}

fn convert_features<'a>(
    rows: impl Iterator<Item = (Feature, &'a str, &'a [FeatureValue])>,
    schema: &Schema,
) -> Features {
    // JSON parsers read numbers as floats, so a number that no float represents exactly is written as a string.
    let to_json_value = |coordinate: &FeatureValue| {
        coordinate.as_shortest_decimal().map_or_else(|| coordinate.to_string().into(), Json::from)
    };
    let mut features = Features::new();
    for (feature, value, row) in rows {
        let rows = features.entry(schema[feature].name().to_owned()).or_default();
        rows.insert(value.to_owned(), row.iter().map(to_json_value).collect());
    }
    features
}

/// Formats the coordinates of a feature, separated by commas.
pub(super) fn format_coordinates(coordinates: &[Json]) -> String {
    coordinates
        .iter()
        .map(|number| number.to_string().trim_matches('"').trim_end_matches(".0").to_owned())
        .join(", ")
}

/// A database in scope that decides a question at its root. It has been replayed, in exact arithmetic unless it is
/// `float32_only`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Witness {
    /// The value at which the question is decided.
    pub root: String,
    /// All values.
    pub domain: Vec<Arc<str>>,
    /// The rows of each relation that has any. Entities are unary facts, and symmetric facts go in both directions.
    #[cfg_attr(test, schemars(with = "IndexMap<String, Vec<Vec<String>>>"))]
    pub facts: Facts,
    /// The coordinates of each feature at each value. A number that no float represents exactly is a string, such as
    /// `1/3`.
    pub features: Features,
    /// The relations in `facts` that are symmetric.
    pub symmetric: Vec<String>,
    /// The facts of the match that decides the question at the root.
    #[cfg_attr(test, schemars(with = "IndexMap<String, Vec<Vec<String>>>"))]
    pub decisive: Facts,
    /// The maximum degree of a value.
    pub degree: usize,
    /// Whether shrinking finished, so that no single value or fact can be removed.
    pub minimal: bool,
    /// Whether inference in float32 gives the same verdicts at the root as exact arithmetic; `null` if time ran out.
    pub float32_agrees: Option<bool>,
    /// Whether it is a witness only in float32. `at_root` then has the float32 outputs.
    pub float32_only: bool,
    /// Whether it was derived from the cached witness of an earlier run.
    #[serde(rename = "kept")]
    pub from_cache: bool,
    /// If it comes from given data, how it differs from that. The fields above then describe a part of the edited data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edits: Option<Edits>,
    /// With `edits`, their number, in which a row counts once and noise does not count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit_count: Option<usize>,
    /// The first 60 lines of its `.facts` file, and then `...` if there are more.
    pub listing: Vec<String>,
}

impl Witness {
    /// Converts `example`, resolving ids to the names in `schema`.
    pub fn new(example: &Example, schema: &Schema) -> Self {
        let data = &example.database;
        let database = &data.database;
        let domain = data.names.iter().map(Arc::from).collect_vec();
        let resolve_names =
            |row: &[ElementId]| row.iter().map(|&value| Arc::clone(&domain[value as usize])).collect::<Row>();
        let mut facts = Facts::new();
        let mut symmetric = Vec::new();
        for relation in schema.relations() {
            let rows = database.iter_rows(relation).map(|row| resolve_names(&row)).collect_vec();
            let declaration = &schema[relation];
            if !rows.is_empty() {
                facts.insert(declaration.name.clone(), rows);
                symmetric.extend(declaration.symmetric.then(|| declaration.name.clone()));
            }
        }
        let mut decisive = Facts::new();
        for fact in &example.decisive_facts {
            decisive.entry(schema[fact.relation].name.clone()).or_default().push(resolve_names(&fact.values));
        }
        let feature_rows = database.feature_table().iter();
        let features = convert_features(
            feature_rows.map(|(feature, value, row)| (feature, &data.names[value as usize], row)),
            schema,
        );
        let mut listing = data.iter_lines(schema).take(MAX_LISTED_LINES + 1).collect_vec();
        if let Some(first_omitted_line) = listing.get_mut(MAX_LISTED_LINES) {
            *first_omitted_line = "...".into();
        }
        Self {
            root: domain[0].to_string(),
            domain,
            facts,
            features,
            symmetric,
            decisive,
            degree: example.degree,
            minimal: example.minimal,
            float32_agrees: example.float32_agrees,
            float32_only: example.float32_only,
            from_cache: false,
            edits: example.edits.as_ref().map(|edits| Edits::new(edits, schema)),
            edit_count: example.edits.as_ref().map(|edits| edits.edit_count),
            listing,
        }
    }

    /// Whether it comes from given data, and differs from that.
    pub(super) fn has_changes(&self) -> bool {
        self.edits
            .as_ref()
            .is_some_and(|edits| !edits.features.is_empty() || edits.iter_facts().next().is_some())
    }

    /// Iterates over the facts with their relation names. A symmetric fact is listed in one direction only.
    pub fn iter_distinct_facts(&self) -> impl Iterator<Item = (&str, &Row)> {
        self.facts.iter().flat_map(|(name, rows)| {
            let is_symmetric = self.symmetric.contains(name);
            rows.iter()
                .filter(move |row| !is_symmetric || row[0] <= row[1])
                .map(move |row| (name.as_str(), row))
        })
    }
}
