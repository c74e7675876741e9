//! Names of tables and columns. SQLite and DuckDB match them in any ASCII letter case. PostgreSQL folds an unquoted
//! name to lower case, and then matches exactly.

use std::fmt;

use sqlparser::ast::Ident;

/// Keywords that SQLite reads as values, even where a column has the name.
const CLOCK_KEYWORDS: &str = "current_date current_time current_timestamp";
/// Further keywords that PostgreSQL reads as values. It does not allow them unquoted in a `CREATE TABLE`.
const SESSION_KEYWORDS: &str = "user current_user session_user system_user current_role current_catalog \
    current_schema localtime localtimestamp";
/// Columns that some engine adds to every table.
const SYSTEM_COLUMNS: &str = "rowid oid _rowid_ ctid tableoid xmin xmax cmin cmax";
/// Words that the parser treats as an alias, but some engine treats as an operator or a join type.
const OPERATOR_KEYWORDS: &str = "isnull notnull positional asof semi anti";

/// The name that a table or a column is defined with.
#[derive(Clone, Default)]
pub(super) struct SqlName {
    pub text: String,
    /// The name on PostgreSQL. It is unknown for a relation with no `CREATE TABLE`.
    folded: Option<String>,
    is_unquoted_in_create_table: bool,
}

impl SqlName {
    pub fn from_declaration(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    pub fn from_query(name: &Ident) -> Self {
        Self { folded: Some(fold_name(name)), ..Self::from_declaration(&name.value) }
    }

    pub fn from_create_table(name: &Ident) -> Self {
        Self { is_unquoted_in_create_table: name.quote_style.is_none(), ..Self::from_query(name) }
    }

    pub fn matches(&self, reference: &Ident) -> bool {
        self.text.eq_ignore_ascii_case(&reference.value)
    }

    /// Whether a `reference` that [`Self::matches`] does so on PostgreSQL too.
    pub fn matches_on_postgresql(&self, reference: &Ident) -> bool {
        self.folded.as_ref().is_none_or(|folded| *folded == fold_name(reference))
    }

    /// Whether an engine that accepts this definition reads an unqualified `reference` to it as a value.
    pub fn is_shadowed_by_keyword(&self, reference: &Ident) -> bool {
        let is_session_value = is_listed(SESSION_KEYWORDS, reference) && !self.is_unquoted_in_create_table;
        reference.quote_style.is_none() && (is_session_value || is_listed(CLOCK_KEYWORDS, reference))
    }
}

impl fmt::Display for SqlName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The name as PostgreSQL stores it.
pub(super) fn fold_name(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

/// Whether some engine resolves `name` to a system column or keyword in a subquery before it searches the enclosing
/// query.
pub(super) fn is_implicit_column(name: &Ident) -> bool {
    [SYSTEM_COLUMNS, SESSION_KEYWORDS, CLOCK_KEYWORDS].iter().any(|words| is_listed(words, name))
}

/// Whether some engine does not parse `alias` as an alias. After a type name, `'text'` is a literal of that type.
pub(super) fn is_ambiguous_alias(alias: &Ident) -> bool {
    alias.quote_style.map_or_else(|| is_listed(OPERATOR_KEYWORDS, alias), |quote| quote == '\'')
}

pub(super) fn is_listed(words: &str, name: &Ident) -> bool {
    words.split_whitespace().any(|word| word.eq_ignore_ascii_case(&name.value))
}
