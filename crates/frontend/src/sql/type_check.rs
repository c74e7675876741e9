//! The types of columns, and the check that two columns can be compared.

use dhncheck_core::data::Relation;
use dhncheck_core::error::{Result, SourceSpan};

use super::scope::ValueType;
use super::translator::Translator;
use super::unsupported::build_unsupported_error;

impl Translator<'_> {
    pub(super) fn get_value_type(&self, relation: Relation, column_index: usize) -> ValueType {
        let declaration = &self.schema[relation];
        ValueType {
            entity: if declaration.is_entity {
                Some(relation)
            } else {
                declaration.columns[column_index].entity
            },
            column_type: self
                .get_table(relation)
                .map(|table| table.get_column(column_index).column_type.clone()),
            nullable_keys: Vec::new(),
        }
    }

    /// Fails unless SQL equality between columns of types `a` and `b` coincides with identity of values.
    pub(super) fn check_comparable(&self, a: &ValueType, b: &ValueType, span: &SourceSpan) -> Result<()> {
        if let Some((a, b)) = a.entity.zip(b.entity).filter(|(a, b)| a != b) {
            let construct =
                format!("mixing ids of `{}` and of `{}`", self.schema[a].name, self.schema[b].name);
            return Err(build_unsupported_error(&construct, span)
                .with_help("equal ids of two entities are different values, but not to SQL"));
        }
        let types = [&a.column_type, &b.column_type];
        if let Some(unsupported) = types.into_iter().flatten().find(|column_type| !column_type.is_supported())
        {
            return Err(build_unsupported_error(
                &format!("comparing columns of the type {unsupported}"),
                span,
            )
            .with_help("use an integer type, TEXT, VARCHAR or UUID"));
        }
        match types {
            [Some(a), Some(b)] if a != b => Err(build_unsupported_error(
                &format!("mixing columns of the types {a} and {b}"),
                span,
            )
            .with_help(
                "engines convert one side, so that different values are equal; give both columns one type",
            )),
            _ => Ok(()),
        }
    }
}
