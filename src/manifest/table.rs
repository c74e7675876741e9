//! The keys of a manifest, as they are deserialised.

use std::fmt;
use std::num::{NonZeroU32, NonZeroUsize};
use std::ops::Range;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;
use toml::Spanned;

use crate::check::Kind;

/// The top-level table, or one `[[check]]` table. One type serves both, since serde's `flatten` would lose the source
/// spans and accept unknown keys.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Table {
    // Top-level keys.
    pub schema: Option<Spanned<String>>,
    pub total_timeout: Option<Spanned<f64>>,
    pub certificate_directory: Option<Spanned<String>>,
    pub check: Option<Spanned<Vec<Spanned<Table>>>>,
    // Per-check keys.
    pub name: Option<Spanned<String>>,
    pub certificate: Option<Spanned<String>>,
    pub empty: Option<Spanned<String>>,
    pub nonempty: Option<Spanned<String>>,
    pub subsumes: Option<Spanned<Vec<Spanned<String>>>>,
    pub equivalent: Option<Spanned<Vec<Spanned<String>>>>,
    pub robust: Option<Spanned<String>>,
    pub data: Option<Spanned<String>>,
    pub at: Option<Spanned<Names>>,
    pub edits: Option<Spanned<usize>>,
    pub edits_per_value: Option<Spanned<usize>>,
    pub insert: Option<Spanned<Names>>,
    pub delete: Option<Spanned<Names>>,
    pub noise: Option<Spanned<NoiseItems>>,
    pub at_least: Option<Spanned<f64>>,
    pub radius: Option<Spanned<bool>>,
    // Keys that are valid at both levels.
    pub hint: Option<Spanned<String>>,
    pub max_degree: Option<u32>,
    pub max_size: Option<NonZeroU32>,
    pub active_domain: Option<bool>,
    #[serde(default)]
    pub assume: Vec<Spanned<String>>,
    pub timeout: Option<Spanned<f64>>,
    pub max_ticks: Option<u64>,
    pub engine: Option<Spanned<String>>,
    pub jobs: Option<NonZeroUsize>,
    pub seed: Option<u64>,
    pub float32: Option<Spanned<bool>>,
    pub exact: Option<bool>,
    pub allow_vacuous: Option<bool>,
    pub write_certificate: Option<bool>,
    pub require_certificate: Option<bool>,
}

/// A name, which may be written as a number.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Name {
    Text(String),
    Integer(i64),
    Float(f64),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name, or a list of names")]
pub enum Names {
    One(Name),
    Several(Vec<Name>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected items such as `[\"age=2\", \"amount=1%\"]`, or a table of amounts")]
pub enum NoiseItems {
    Items(Names),
    Amounts(IndexMap<String, Name>),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
        }
    }
}

impl Names {
    pub fn to_strings(&self) -> Vec<String> {
        match self {
            Self::One(name) => vec![name.to_string()],
            Self::Several(names) => names.iter().map(Name::to_string).collect(),
        }
    }
}

impl NoiseItems {
    pub fn to_strings(&self) -> Vec<String> {
        match self {
            Self::Items(items) => items.to_strings(),
            Self::Amounts(amounts) => {
                amounts.iter().map(|(feature, amount)| format!("{feature}={amount}")).collect()
            }
        }
    }
}

impl Table {
    /// The span of a key of the data scope or of `robust`, if one is set.
    pub fn find_data_key(&self) -> Option<Range<usize>> {
        fn get_span<T>(key: &Option<Spanned<T>>) -> Option<Range<usize>> {
            key.as_ref().map(Spanned::span)
        }
        let budget_spans = [get_span(&self.edits), get_span(&self.edits_per_value), get_span(&self.noise)];
        let name_spans =
            [get_span(&self.data), get_span(&self.at), get_span(&self.insert), get_span(&self.delete)];
        name_spans
            .into_iter()
            .chain(budget_spans)
            .chain([get_span(&self.at_least), get_span(&self.radius)])
            .flatten()
            .next()
    }

    /// Lists the question keys that are set, each with its files, in source order.
    pub fn list_questions(&self) -> Vec<(Kind, Spanned<&[Spanned<String>]>)> {
        let unary_questions =
            [(Kind::Empty, &self.empty), (Kind::Nonempty, &self.nonempty), (Kind::Robust, &self.robust)];
        let binary_questions = [(Kind::Subsumes, &self.subsumes), (Kind::Equivalent, &self.equivalent)];
        let unary_questions = unary_questions.into_iter().filter_map(|(kind, file)| {
            file.as_ref().map(|file| (kind, Spanned::new(file.span(), std::slice::from_ref(file))))
        });
        let binary_questions = binary_questions.into_iter().filter_map(|(kind, files)| {
            files.as_ref().map(|files| (kind, Spanned::new(files.span(), files.get_ref().as_slice())))
        });
        unary_questions.chain(binary_questions).sorted_by_key(|(_, files)| files.span().start).collect()
    }
}
