//! The options that name real data, and their resolution against a schema.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use dhncheck_perturb::{DataScope, Noise, Perturbation};
use dhncheck_solve::{Options, create_perturbation_problem};
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::data::{ElementId, Feature, FeatureValue, NamedDatabase, Notice, Relation, Schema};
use crate::error::{Error, ErrorKind, Result};
use crate::number::Rational;
use crate::workspace::Workspace;

/// The limit on `edits` if rows may be inserted. Each possible row is a copy of its part of the model.
const MAX_INSERTED_ROWS: usize = 1_000;
/// The number of names that a help text lists.
const MAX_LISTED_NAMES: usize = 12;

/// The options of a data scope or a hint, by name. `docs/data-scope.md` describes them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DataOptions {
    /// The scope is this database, and those that the options below reach from it.
    pub data: Option<PathBuf>,
    /// The values of this database are tried first. It excludes `data`.
    pub hint: Option<PathBuf>,
    /// The names of the values that are asked about; all values if it is empty.
    pub at: Vec<String>,
    /// The maximum number of facts or rows that are inserted or deleted.
    pub edits: Option<usize>,
    /// The maximum number of edits in which one value occurs.
    pub edits_per_value: Option<usize>,
    /// The relations that may gain facts, and the entities that may gain rows.
    pub insert: Vec<String>,
    /// The relations that may lose facts, and the entities that may lose rows.
    pub delete: Vec<String>,
    /// Items of the form `FEATURE=AMOUNT` or `FEATURE=AMOUNT%`. `all` names the features that no other item does.
    pub noise: Vec<String>,
}

fn build_usage_error(message: impl Into<String>, help: impl Into<String>) -> Error {
    Error::new(ErrorKind::Shape, message).with_help(help)
}

impl DataOptions {
    /// Fails if the options contradict each other, or one of them would have no effect.
    pub fn validate(&self) -> Result<()> {
        let names_relations = !self.insert.is_empty() || !self.delete.is_empty();
        let has_budget = self.edits.is_some() || self.edits_per_value.is_some();
        let needs_data = names_relations || has_budget || !self.at.is_empty() || !self.noise.is_empty();
        if self.data.is_some() && self.hint.is_some() {
            Err(build_usage_error(
                "the options `data` and `hint` exclude each other",
                "`data` tries the real values first too",
            ))
        } else if self.data.is_none() && needs_data {
            let message =
                "the options `at`, `edits`, `edits-per-value`, `insert`, `delete` and `noise` need `data`";
            Err(build_usage_error(message, "name the database that they refer to with `data`"))
        } else if names_relations && !has_budget {
            Err(build_usage_error(
                "`insert` and `delete` need a budget",
                "set `edits` to the maximum number of edits",
            ))
        } else if !names_relations && self.edits.or(self.edits_per_value).is_some_and(|limit| limit > 0) {
            Err(build_usage_error("no relation may be edited", "name one with `insert` or `delete`"))
        } else {
            self.noise.iter().try_for_each(|item| parse_noise(item).map(drop))
        }
    }

    fn resolve_perturbation(&self, schema: &Schema) -> Result<Perturbation> {
        let resolve_relations =
            |names: &[String]| names.iter().map(|name| resolve_relation(schema, name)).try_collect();
        let insertable: Vec<Relation> = resolve_relations(&self.insert)?;
        let max_edits = self.edits.unwrap_or(usize::MAX);
        if max_edits > MAX_INSERTED_ROWS && insertable.iter().any(|&relation| schema[relation].is_entity) {
            let help = format!("set `edits` to at most {MAX_INSERTED_ROWS}");
            return Err(Error::new(ErrorKind::Limit, "too many rows may be inserted").with_help(help));
        }
        Ok(Perturbation {
            max_edits,
            max_edits_per_value: self.edits_per_value,
            insertable,
            deletable: resolve_relations(&self.delete)?,
            noise: self.resolve_noise(schema)?,
        })
    }

    fn resolve_noise(&self, schema: &Schema) -> Result<Vec<(Feature, Noise)>> {
        let items: Vec<_> = self.noise.iter().map(|item| parse_noise(item)).try_collect()?;
        if let Some(name) = items.iter().map(|(name, _)| name).duplicates().next() {
            return Err(build_usage_error(
                format!("`noise` has two amounts for `{name}`"),
                "keep one of them",
            ));
        }
        let mut noise_by_feature = IndexMap::new();
        for (name, noise) in items {
            match schema.find_feature(name) {
                Some(feature) => _ = noise_by_feature.insert(feature, noise),
                None if name == "all" && schema.features().len() > 0 => {
                    schema
                        .features()
                        .for_each(|feature| _ = noise_by_feature.entry(feature).or_insert(noise.clone()));
                }
                None => {
                    let names = schema.features().map(|feature| schema[feature].name());
                    return Err(build_name_error("feature", name, names));
                }
            }
        }
        Ok(noise_by_feature.into_iter().collect())
    }

    fn resolve_roots(&self, data: &NamedDatabase) -> Result<Option<Vec<ElementId>>> {
        if self.at.is_empty() {
            return Ok(None);
        }
        let ids: FxHashMap<&str, ElementId> = data.names.iter().zip(0..).collect();
        let resolve_name = |name: &String| {
            ids.get(name.as_str()).copied().ok_or_else(|| build_name_error("value", name, data.names.iter()))
        };
        self.at.iter().unique().map(resolve_name).try_collect().map(Some)
    }
}

fn parse_noise(item: &str) -> Result<(&str, Noise)> {
    let parse_item = || {
        let (name, amount) = item.rsplit_once('=')?;
        let percentage = amount.trim().strip_suffix('%');
        let number = FeatureValue::parse(percentage.unwrap_or(amount).trim())?.to_rational();
        let amount = if percentage.is_some() { number / Rational::from(100u8) } else { number };
        (amount >= Rational::ZERO).then(|| (name.trim(), Noise::new(amount, percentage.is_some())))
    };
    parse_item().ok_or_else(|| {
        let help = "write FEATURE=AMOUNT with an amount of at least 0, such as `age=2` or `all=1%`";
        Error::new(ErrorKind::Syntax, format!("invalid `noise`: `{item}`")).with_help(help)
    })
}

fn resolve_relation(schema: &Schema, name: &str) -> Result<Relation> {
    schema.find_relation(name).ok_or_else(|| match schema.find_feature(name) {
        Some(_) => {
            build_usage_error(format!("`{name}` is a feature, not a relation"), "let it move with `noise`")
        }
        None => build_name_error(
            "relation",
            name,
            schema.relations().map(|relation| schema[relation].name.as_str()),
        ),
    })
}

fn build_name_error<'a>(noun: &str, name: &str, known_names: impl Iterator<Item = &'a str>) -> Error {
    let listed = known_names.take(MAX_LISTED_NAMES).map(|known| format!("`{known}`")).join(", ");
    let help = if listed.is_empty() {
        format!("no {noun} is declared")
    } else {
        format!("the {noun}s include {listed}")
    };
    Error::new(ErrorKind::Name, format!("there is no {noun} `{name}`")).with_help(help)
}

impl Workspace {
    /// Reads the data that `data_options` name, and returns `options` with that scope or hint. Call it after loading all
    /// files of the question.
    pub fn load_data_options(&self, data_options: &DataOptions, options: Options) -> Result<Options> {
        data_options.validate()?;
        let hint_data = data_options.hint.as_ref().map(|path| self.read_shared_data(path)).transpose()?;
        let Some(path) = &data_options.data else {
            return Ok(Options { hint_data: hint_data.or(options.hint_data.clone()), ..options });
        };
        let perturbation = data_options.resolve_perturbation(self.schema())?;
        let data = self.read_shared_data(path)?;
        let scope = DataScope { roots: data_options.resolve_roots(&data)?, data, perturbation };
        self.require_deletable_rows(&scope, &options)?;
        Ok(Options { data_scope: Some(scope), ..options })
    }

    fn read_shared_data(&self, path: &Path) -> Result<Arc<NamedDatabase>> {
        let (data, notices) = self.read_data(path)?;
        notices.iter().for_each(Notice::log);
        Ok(Arc::new(data))
    }

    /// Fails if an entity may lose rows, but references keep all of them in place. A proof would then cover no deletion.
    fn require_deletable_rows(&self, scope: &DataScope, options: &Options) -> Result<()> {
        let schema = self.schema();
        let has_rows = |entity: Relation| scope.data.database.iter_rows(entity).next().is_some();
        let entities = scope
            .perturbation
            .deletable
            .iter()
            .filter(|&&relation| schema[relation].is_entity && has_rows(relation));
        for &entity in entities.filter(|_| scope.perturbation.has_edits()) {
            if !create_perturbation_problem(self.graph(), &[], &[], scope, options).has_deletable_row(entity)
            {
                let message = format!(
                    "no row of `{}` can be deleted, because other facts refer to each",
                    schema[entity].name
                );
                return Err(build_usage_error(
                    message,
                    "name the relations of those facts with `delete` too",
                ));
            }
        }
        Ok(())
    }
}
