//! Generation of the `.dhn` text of a translated file.

use std::sync::Arc;

use dhncheck_core::data::Schema;
use dhncheck_core::error::{Source, SourceSpan};
use dhncheck_grammar::printer::{format_accept, format_assume, format_entities, format_relation};

use super::formula::{FormulaPrinter, SqlFormula, Variable};
use super::translator::Translator;

impl Translator<'_> {
    /// Generates the `.dhn` text. It repeats the declarations of `previous_schema` that it uses.
    pub(super) fn format_dhn_source(
        &self,
        source: &Arc<Source>,
        previous_schema: &Schema,
        assumptions: &[(SqlFormula, SourceSpan)],
        accept: Option<((Variable, SqlFormula), &SourceSpan)>,
    ) -> String {
        let schema = &self.schema;
        let mut prefix = "v".to_owned();
        while schema.relations().any(|relation| schema[relation].name.starts_with(&prefix)) {
            prefix.push('_');
        }
        let printer = FormulaPrinter::new(&prefix);
        let mut text = format_entities(schema);
        for declaration in self
            .used_relations
            .iter()
            .map(|&relation| &schema[relation])
            .filter(|declaration| !declaration.is_entity)
        {
            let is_new = previous_schema.find_relation(&declaration.name).is_none();
            text += &if is_new {
                declaration.span.format_marker()
            } else {
                source.create_span(0..0).format_marker()
            };
            text += &format_relation(schema, declaration);
        }
        for (formula, span) in assumptions {
            text += &span.format_marker();
            text += &format_assume(&printer.print_formula(formula));
        }
        if let Some(((variable, formula), span)) = accept {
            text += &span.format_marker();
            text +=
                &format_accept(&printer.format_variable(variable), None, &printer.print_formula(&formula));
        }
        text
    }
}
