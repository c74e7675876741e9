//! A database with named values, and its serialisation in the `.facts` format.

use std::borrow::Cow;

use itertools::Itertools;

use super::facts_file::is_word;
use super::{Database, ElementId, Fact, Facts, Feature, Names, Schema, Violation};

/// An indexed database whose values have names.
#[derive(Clone, Debug)]
pub struct NamedDatabase {
    /// The name of each value.
    pub names: Names,
    /// The facts, indexed.
    pub database: Database,
    /// The value that the file marks with `root`.
    pub root: Option<ElementId>,
}

impl NamedDatabase {
    /// Returns the facts as an editable list, sorted and deduplicated, with each symmetric fact in one direction only.
    pub fn facts(&self) -> Facts {
        self.database.facts()
    }

    /// The text of a `.facts` file.
    pub fn to_text(&self, schema: &Schema) -> String {
        self.iter_lines(schema).map(|line| line + "\n").collect()
    }

    /// Iterates over the lines of the `.facts` file: the root, isolated values, facts ordered by their largest value,
    /// and then features.
    pub fn iter_lines(&self, schema: &Schema) -> impl Iterator<Item = String> {
        let mut list = self.facts().list;
        let mut mentioned = vec![false; self.names.len()];
        list.sort_by_cached_key(|fact| {
            (fact.values.iter().copied().max(), fact.values.iter().copied().min())
        });
        let in_facts = list.iter().flat_map(|fact| fact.values.iter().copied());
        in_facts.chain(self.root).for_each(|value| mentioned[value as usize] = true);
        let root = self.root.map(|root| format!("root {}", self.format_value(root)));
        let isolated = mentioned
            .into_iter()
            .positions(|is_mentioned| !is_mentioned)
            .map(|v| format!("value {}", self.format_value(v as ElementId)));
        let facts = list.into_iter().map(|fact| self.format_fact(&fact, schema));
        let feature_rows = self.database.feature_table().iter();
        let features = feature_rows.map(|(feature, value, _)| self.format_feature(feature, value, schema));
        root.into_iter().chain(isolated).chain(facts).chain(features)
    }

    /// Formats `feature` of `value` in `.facts` syntax.
    pub fn format_feature(&self, feature: Feature, value: ElementId, schema: &Schema) -> String {
        let numbers = match self.database.feature_table().get(feature, value) {
            None => "0".into(),
            Some([number]) => number.to_string(),
            Some(row) => format!("[{}]", row.iter().join(", ")),
        };
        format!("{} = {numbers}", self.format_application(schema[feature].name(), &[value]))
    }

    /// Formats `fact` in `.facts` syntax.
    pub fn format_fact(&self, fact: &Fact, schema: &Schema) -> String {
        self.format_application(&schema[fact.relation].name, &fact.values)
    }

    fn format_application(&self, name: &str, values: &[ElementId]) -> String {
        let quote = if is_word(name) { "" } else { "`" };
        format!("{quote}{name}{quote}({})", values.iter().map(|&value| self.format_value(value)).join(", "))
    }

    fn format_value(&self, value: ElementId) -> Cow<'_, str> {
        let name = &self.names[value as usize];
        if is_word(name) { name.into() } else { serde_json::Value::from(name).to_string().into() }
    }

    /// Returns the error message for `violation`.
    pub fn describe_violation(&self, violation: &Violation, schema: &Schema) -> String {
        let format_fact = |fact| self.format_fact(fact, schema);
        match violation {
            Violation::Entities(value) => {
                let entities = schema.entities().iter().map(|&entity| &schema[entity].name).join(", ");
                format!("`{}` must be in exactly one of the entities {entities}", self.format_value(*value))
            }
            Violation::Type(invalid_fact, value, entity) => {
                format!(
                    "{} needs `{}` to be in {}",
                    format_fact(invalid_fact),
                    self.format_value(*value),
                    schema[*entity].name
                )
            }
            &Violation::Feature(feature, value) => {
                let declaration = &schema[feature];
                let name = self.format_value(value);
                match self.database.feature_table().get(feature, value) {
                    None => format!("`{name}` has no `{}`", declaration.name()),
                    Some(row) => declaration.find_row_error(row).unwrap_or_else(|| {
                        format!("`{name}` is not of the entity that has `{}`", declaration.name())
                    }),
                }
            }
            Violation::Loop(invalid_fact) => {
                format!("{} is a loop, but the relation is irreflexive", format_fact(invalid_fact))
            }
            Violation::Key(first, second) => {
                format!("{} and {} agree on a key", format_fact(first), format_fact(second))
            }
        }
    }
}
