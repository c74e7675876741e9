//! Different ids that may be two spellings of one, such as `00042` and `42`, or `Ann` and `ann`.
//!
//! An exporter formats all ids of one column alike, so two numbers or dates in one column are different values. So
//! are two strings, if some pair of confusable strings occurs in one table. Otherwise one id was probably formatted
//! in two ways and would fail to join, which is an error.

use std::hash::BuildHasher;

use dhncheck_core::data::{ElementId, Names};
use dhncheck_core::error::{Error, ErrorKind, Result};
use fixedbitset::FixedBitSet;
use itertools::Itertools;
use log::Level;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;
use unicode_normalization::UnicodeNormalization;

use super::assembly::Assembly;
use super::id_text::{DecimalText, normalise_id};
use super::request::Format;
use crate::Notice;

/// Two values, in ascending order.
type Pair = (usize, usize);

/// Whether `id` is an integer with thousands separators, such as `1,002`.
fn is_grouped_integer(id: &str) -> bool {
    let mut groups = id.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']);
    let has_digits = |group: &str, min_length| {
        (min_length..=3).contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_digit())
    };
    id.len() > 3
        && groups.next().is_some_and(|first| has_digits(first, 1) && !first.starts_with('0'))
        && groups.all(|group| has_digits(group, 3))
}

/// Returns the name of `value` without letter case, Unicode form, invisible characters, stray punctuation and the
/// formatting of a number.
fn fold_name(names: &Names, value: usize) -> String {
    let (prefix, id) = names.split_prefix(value);
    // SQLite text has not been normalised.
    let mut buffer = String::new();
    let id =
        normalise_id(id, Format::Sqlite, &mut buffer).ok().filter(|_| !is_grouped_integer(id)).unwrap_or(id);
    let mut id =
        if id.is_ascii() { id.to_ascii_lowercase() } else { id.nfkc().collect::<String>().to_lowercase() };
    id.retain(|c| !c.is_control() && !matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}'));
    if is_grouped_integer(&id) {
        id.retain(|c| c.is_ascii_digit());
    }
    let id = id.trim().trim_start_matches(['=', '+']).trim_matches(['"', '\'']).trim_end_matches('.');
    match DecimalText::parse(id) {
        Some(DecimalText { sign, integer_part, fraction, exponent: None, .. }) => {
            [prefix, sign, integer_part.trim_start_matches('0'), ".", fraction.trim_end_matches('0')].concat()
        }
        _ => [prefix, id].concat(),
    }
}

/// A fast filter: no two canonical ids are confusable.
fn is_canonical(id: &str) -> bool {
    let is_zero_padded = id.len() > 1 && id.starts_with('0') && id.bytes().all(|byte| byte.is_ascii_digit());
    let ends_with_year = matches!(id.as_bytes(), [.., b'-', _, _, _, _]) && parse_date_fields(id).is_some();
    !is_zero_padded
        && !ends_with_year
        && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'_' | b'-'))
}

fn find_confusable_pairs(names: &Names) -> Vec<Pair> {
    let hash_name = |value| (FxBuildHasher.hash_one(fold_name(names, value)), value);
    let mut hashes: Vec<_> = (0..names.len()).into_par_iter().map(hash_name).collect();
    hashes.par_sort_unstable();
    let pairs =
        hashes.into_iter().tuple_windows().filter_map(|((first_hash, first), (second_hash, second))| {
            (first_hash == second_hash && fold_name(names, first) == fold_name(names, second))
                .then_some((first, second))
        });
    pairs.sorted().collect()
}

/// Parses a date with the year first or last, and returns the year and the other two fields in ascending order.
fn parse_date_fields(id: &str) -> Option<[u16; 3]> {
    let fields = id.split(['-', '/', '.']).collect_array()?;
    let [year, first, second] = match fields {
        [year, first, second] | [first, second, year] if year.len() == 4 => [year, first, second],
        _ => return None,
    }
    .map(|field| field.parse::<u16>().ok());
    let (low, high) = (first?.min(second?), first?.max(second?));
    ((1..=12).contains(&low) && high <= 31).then_some([year?, low, high])
}

/// Finds ids of one entity that could be the same date in ISO 8601 and in another notation.
fn find_date_pairs(names: &Names) -> Vec<Pair> {
    let dates = (0..names.len()).filter_map(|value| {
        let (prefix, id) = names.split_prefix(value);
        Some(((prefix, parse_date_fields(id)?), value))
    });
    let is_iso = |&value: &usize| {
        matches!(names.split_prefix(value).1.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _])
    };
    let pairs = dates.into_group_map().into_values().filter_map(|values| {
        let iso = values.iter().copied().find(is_iso)?;
        let other = values.iter().copied().find(|value| !is_iso(value))?;
        Some((iso.min(other), iso.max(other)))
    });
    pairs.sorted().collect()
}

/// The values in one id column.
struct ColumnValues<'a> {
    table: &'a str,
    name: &'a str,
    values: FixedBitSet,
}

fn collect_columns<'a>(assembly: &Assembly<'a>) -> Vec<ColumnValues<'a>> {
    let schema = assembly.schema;
    let mut columns = Vec::new();
    for relation in schema.relations().filter(|relation| assembly.locations[relation.index()].is_some()) {
        let declaration = &schema[relation];
        for (index, name) in declaration.table_columns().into_iter().enumerate() {
            let rows = assembly.cells[relation.index()].chunks_exact(declaration.arity());
            let values = rows.map(|row| row[index] as usize).collect();
            columns.push(ColumnValues { table: &declaration.name, name, values });
        }
    }
    for feature in schema.features() {
        let has_row = |&value: &usize| assembly.feature_table.get(feature, value as ElementId).is_some();
        let declaration = &schema[feature].table;
        let values = (0..assembly.names.len()).filter(has_row).collect();
        columns.push(ColumnValues { table: &declaration.name, name: declaration.table_columns()[0], values });
    }
    columns
}

/// Fails if one of `numeric_pairs` shares no column, or if none of `text_pairs` shares a table.
fn reject_inconsistent_ids(assembly: &Assembly, numeric_pairs: &[Pair], text_pairs: &[Pair]) -> Result<()> {
    if numeric_pairs.is_empty() && text_pairs.is_empty() {
        return Ok(());
    }
    let columns = collect_columns(assembly);
    let find_columns = |value: usize| columns.iter().filter(move |column| column.values.contains(value));
    let shares_column =
        |&(first, second): &Pair| find_columns(first).any(|column| column.values.contains(second));
    let shares_table = |&(first, second): &Pair| {
        find_columns(first).any(|column| find_columns(second).any(|other| other.table == column.table))
    };
    let text_pair = text_pairs.first().filter(|_| !text_pairs.iter().any(shares_table));
    let Some(&(first, second)) = numeric_pairs.iter().find(|pair| !shares_column(pair)).or(text_pair) else {
        return Ok(());
    };
    let describe_value = |value: usize| match find_columns(value).next() {
        Some(ColumnValues { table, name, .. }) => format!("{:?} in `{table}.{name}`", &assembly.names[value]),
        None => format!("{:?}", &assembly.names[value]),
    };
    let message = format!("{} and {} could be one id or two", describe_value(first), describe_value(second));
    Err(Error::new(ErrorKind::Data, message).with_help(
        "spell an id the same way in every column or, if these are two, list both in their entity's table",
    ))
}

/// Fails if two columns seem to spell one id differently. Otherwise returns warnings about ids that look alike.
/// If `is_sqlite`, only numbers and dates can fail: the database itself defines which strings are equal.
pub(super) fn check_confusable_ids(assembly: &Assembly, is_sqlite: bool) -> Result<Vec<Notice>> {
    let names = &assembly.names;
    let get_id = |value| names.split_prefix(value).1;
    if (0..names.len()).map(get_id).all(is_canonical) {
        return Ok(Vec::new());
    }
    let pairs = find_confusable_pairs(names);
    let date_pairs = find_date_pairs(names);
    let is_numeric = |value| !get_id(value).contains(char::is_alphabetic);
    let (numeric_pairs, text_pairs): (Vec<Pair>, Vec<Pair>) = pairs
        .iter()
        .chain(&date_pairs)
        .partition(|&&(first, second)| is_numeric(first) || is_numeric(second));
    reject_inconsistent_ids(assembly, &numeric_pairs, if is_sqlite { &[] } else { &text_pairs })?;

    let grouped_value = (0..names.len()).find(|&value| is_grouped_integer(get_id(value)));
    let grouping_warning = grouped_value.map(|value| {
        format!("{:?} looks like a number with grouped digits, but is read as text", &names[value])
    });
    let similarity_warning = pairs.iter().chain(&date_pairs).next().map(|&(first, second)| {
        let pair_count = pairs.len() + date_pairs.len();
        let suffix =
            if pair_count > 1 { format!(" (one of {pair_count} such pairs)") } else { String::new() };
        format!("{:?} and {:?} look alike, but are different values{suffix}", &names[first], &names[second])
    });
    Ok(grouping_warning
        .into_iter()
        .chain(similarity_warning)
        .map(|message| Notice { level: Level::Warn, message })
        .collect())
}
