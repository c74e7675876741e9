//! Selecting the columns to read from a table's header.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dhncheck_core::data::columns::{find_columns, find_name_matches};
use dhncheck_core::error::{Error, ErrorKind, Result};
use itertools::Itertools;

/// The name that pandas gives an unnamed index in a Parquet file.
pub(super) const PARQUET_INDEX_NAME: &str = "__index_level_0__";

/// How the cells of a column are converted.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Ids, which are normalised.
    Id,
    /// A coordinate of a feature. Floats keep their exact value.
    Number,
    /// Text that the caller interprets.
    Text,
    /// A column that is only inspected, so no cell of it is an error.
    Inspected,
}

/// The format that cells were read from.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// `delimiter` is `None` in a file with one column.
    Csv {
        delimiter: Option<u8>,
    },
    Parquet,
    Sqlite,
}

/// The columns to read from a table.
pub struct ColumnRequest<'a> {
    /// The columns that the table must have.
    pub required: Vec<(&'a str, Role)>,
    /// Maps the name of any other column to its role, or to `None` if it is ignored.
    pub get_optional_role: &'a (dyn Fn(&str) -> Option<Role> + Sync),
}

/// A column that is read.
pub struct SelectedColumn {
    /// Its index in the header.
    pub index: usize,
    pub name: String,
    pub role: Role,
}

/// The columns that are read from one file or SQLite table: the required ones in order, and then the optional ones.
pub struct Layout {
    /// The name of the file or table in messages.
    pub path: PathBuf,
    pub format: Format,
    pub columns: Vec<SelectedColumn>,
}

impl Layout {
    /// Creates an error that is located at `row`.
    pub fn create_error(&self, row: usize, message: impl Display) -> Error {
        Error::new(ErrorKind::Data, format!("{}, row {row}: {message}", self.path.display()))
    }
}

/// Whether pandas writes an unnamed index under this column name, in any format.
pub(super) fn is_index_name(name: &str) -> bool {
    matches!(name, "" | "Unnamed: 0" | "index" | PARQUET_INDEX_NAME)
}

impl ColumnRequest<'_> {
    pub(super) fn get_required_names(&self) -> Vec<&str> {
        self.required.iter().map(|&(name, _)| name).collect()
    }

    /// Finds the requested columns in `header` by name.
    pub(super) fn select_columns(
        &self,
        path: &Path,
        format: Format,
        header: &[String],
    ) -> Result<Arc<Layout>> {
        let mut names = self.get_required_names();
        if let Some(index_name) = self.find_index_as_id(header) {
            names[0] = index_name;
        }
        let indices = find_columns(path, header, &names)?;
        Ok(self.create_layout(path, format, header, &indices))
    }

    /// Creates the layout in which the required columns are at `indices` of `header`.
    pub(super) fn create_layout(
        &self,
        path: &Path,
        format: Format,
        header: &[String],
        indices: &[usize],
    ) -> Arc<Layout> {
        let required = indices.iter().zip(&self.required).map(|(&index, &(_, role))| (index, role));
        let optional = (0..header.len())
            .filter(|index| !indices.contains(index))
            .filter_map(|index| Some((index, (self.get_optional_role)(&header[index])?)));
        let columns = required.chain(optional).map(|(index, role)| SelectedColumn {
            index,
            name: header[index].clone(),
            role,
        });
        Arc::new(Layout { path: path.into(), format, columns: columns.collect() })
    }

    /// Returns the name of an unnamed index that replaces the table's one id column. An index may also be a row
    /// counter, so it qualifies only if every other column is in use and therefore cannot hold the ids.
    fn find_index_as_id<'h>(&self, header: &'h [String]) -> Option<&'h str> {
        let [(id_name, _), others @ ..] = &self.required[..] else { return None };
        if !find_name_matches(header, &[id_name]).is_empty()
            || others.iter().any(|&(_, role)| role == Role::Id)
        {
            return None;
        }
        let is_in_use = |name: &str| {
            others.iter().any(|(other, _)| other.eq_ignore_ascii_case(name))
                || (self.get_optional_role)(name) == Some(Role::Text)
        };
        let unused = header.iter().filter(|name| !is_in_use(name)).exactly_one().ok()?;
        is_index_name(unused).then_some(unused)
    }
}
