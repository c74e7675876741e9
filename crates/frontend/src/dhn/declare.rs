//! The `entity`, `relation` and `feature` items.

use dhncheck_core::data::{Column, Declaration, FeatureDeclaration, Relation, TableSource};
use dhncheck_core::error::{ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::number::FeatureValue;
use dhncheck_grammar::ast::{FeatureItem, FromClause, Item, Span, Trait, TypedName};
use itertools::Itertools;

use super::Loader;
use super::lower::Lowering;
use super::scope::{Definition, FileId};

impl Loader {
    fn build_plain_declaration(&self, file: FileId, name: Span, columns: Vec<Column>) -> Declaration {
        let tree = self.get_tree(file);
        Declaration::new(tree.text(name).to_owned(), columns, tree.to_source_span(name))
    }

    fn attach_table_source(
        &self,
        file: FileId,
        mut declaration: Declaration,
        source: Option<&FromClause>,
    ) -> Result<Declaration> {
        if let Some(FromClause { table, columns }) = source {
            let tree = self.get_tree(file);
            if columns.as_ref().is_some_and(|columns| columns.len() != declaration.arity()) {
                return Err(tree.build_error(
                    ErrorKind::Shape,
                    format!(
                        "the `from` clause must list one column for each of the {} declared columns",
                        declaration.arity()
                    ),
                    *table,
                ));
            }
            declaration.source = Some(TableSource {
                table: tree.text(*table).split('"').nth(1).unwrap_or_default().to_owned(),
                columns: columns
                    .as_ref()
                    .map(|names| names.iter().map(|&name| tree.text(name).to_owned()).collect()),
                span: tree.to_source_span(*table),
            });
        }
        Ok(declaration)
    }

    fn declare(
        &mut self,
        file: FileId,
        name: Span,
        declaration: Declaration,
        source: Option<&FromClause>,
    ) -> Result<()> {
        let relation = self.graph.schema.declare(self.attach_table_source(file, declaration, source)?)?;
        self.define(file, name, Definition::Relation(relation))
    }

    fn resolve_column(&self, file: FileId, &(name, entity): &TypedName) -> Result<Column> {
        let entity = entity.map(|entity| self.resolve_entity(file, entity)).transpose()?;
        Ok(Column { name: self.get_tree(file).text(name).to_owned(), entity })
    }

    /// Evaluates the lower and upper bound of the feature `item`.
    fn lower_feature_range(&mut self, file: FileId, item: &FeatureItem) -> Result<[FeatureValue; 2]> {
        let tree = &self.scopes[file].tree;
        let Some((keyword, low, high)) = item.range else {
            let error = tree.build_error(ErrorKind::Syntax, "a feature needs a range", item.name);
            return Err(
                error.with_help("proofs quantify over this range; write `feature age(id) in [0, 120]`")
            );
        };
        // The grammar accepts any name here, so that `in` is not a reserved word.
        if tree.text(keyword) != "in" {
            return Err(tree.build_error(ErrorKind::Syntax, "expected `in`", keyword));
        }
        let mut evaluate_bound = |id| {
            let bound = FeatureValue::from(
                Lowering::new(&mut self.graph, &self.scopes, file).lower_constant_scalar(id)?,
            );
            if bound.to_f64().abs() > limits::MAX_FEATURE_MAGNITUDE {
                let message =
                    format!("the ends of a range are at most {:e} in size", limits::MAX_FEATURE_MAGNITUDE);
                return Err(tree.build_error(ErrorKind::Limit, message, tree.span(id)));
            }
            Ok(bound)
        };
        let bounds = [evaluate_bound(low)?, evaluate_bound(high)?];
        if !bounds.is_sorted() {
            return Err(tree.build_error(
                ErrorKind::Shape,
                "the lower end is above the upper",
                tree.span(low),
            ));
        }
        Ok(bounds)
    }

    pub(super) fn declare_feature(&mut self, file: FileId, item: &FeatureItem) -> Result<()> {
        let [low, high] = self.lower_feature_range(file, item)?;
        let coordinates = match item.width {
            Some(width) => (0..self.parse_shape(file, &[width])?[0]).map(|index| index.to_string()).collect(),
            None => vec!["value".to_owned()],
        };
        let coordinates = coordinates.into_iter().map(|name| Column { name, entity: None });
        let columns = [self.resolve_column(file, &item.column)?].into_iter().chain(coordinates).collect();
        let table = self.attach_table_source(
            file,
            self.build_plain_declaration(file, item.name, columns),
            item.source.as_ref(),
        );
        let table = table
            .map_err(|error| error.with_help("list the column of the ids, then one for each coordinate"))?;
        let feature = self.graph.schema.declare_feature(FeatureDeclaration { table, low, high })?;
        self.define(file, item.name, Definition::Feature(feature))
    }

    pub(super) fn declare_entity(
        &mut self,
        file: FileId,
        name: Span,
        source: Option<&FromClause>,
    ) -> Result<()> {
        let declaration =
            self.build_plain_declaration(file, name, vec![Column { name: "id".into(), entity: None }]);
        self.declare(file, name, Declaration { is_entity: true, ..declaration }, source)
    }

    pub(super) fn declare_relation(
        &mut self,
        file: FileId,
        name: Span,
        columns: &[TypedName],
        traits: &[(Trait, Span)],
        source: Option<&FromClause>,
    ) -> Result<()> {
        let tree = self.get_tree(file);
        if let Some((duplicate, _)) = columns.iter().duplicates_by(|(column, _)| tree.text(*column)).next() {
            let message = format!("two columns have the name `{}`", tree.text(*duplicate));
            return Err(tree.build_error(ErrorKind::Name, message, *duplicate));
        }
        let resolve_column = |typed_name| self.resolve_column(file, typed_name);
        let mut declaration = self.build_plain_declaration(
            file,
            name,
            columns.iter().map(resolve_column).collect::<Result<_>>()?,
        );
        for (relation_trait, span) in traits {
            match relation_trait {
                Trait::Key(names) => {
                    let find_column_index = |&name: &Span| {
                        let found =
                            columns.iter().position(|(column, _)| tree.text(*column) == tree.text(name));
                        found.ok_or_else(|| {
                            tree.build_error(ErrorKind::Name, "the relation has no such column", name)
                        })
                    };
                    let key: Vec<_> = names.iter().map(find_column_index).collect::<Result<_>>()?;
                    declaration.keys.push(key.into_iter().sorted().dedup().collect());
                }
                _ if columns.len() != 2 => {
                    return Err(tree.build_error(
                        ErrorKind::Schema,
                        "this trait needs a relation of two columns",
                        *span,
                    ));
                }
                Trait::Symmetric => declaration.symmetric = true,
                Trait::Irreflexive => declaration.irreflexive = true,
            }
        }
        declaration.keys = declaration.keys.into_iter().sorted().dedup().collect();
        self.declare(file, name, declaration, source)
    }

    fn resolve_entity(&self, file: FileId, name: Span) -> Result<Relation> {
        self.scopes[file].resolve_entity(name, usize::MAX, &self.graph.schema)
    }

    /// Checks that `file` declares the same entities as every other file that declares any, since the entities
    /// partition the values.
    pub(super) fn check_entities(&mut self, file: FileId, items: &[(Item, Span)]) -> Result<()> {
        let lists = items
            .iter()
            .filter_map(|(item, _)| if let Item::Entities(names) = item { Some(names) } else { None });
        let names = lists.flatten().map(|(name, _)| *name).collect_vec();
        let Some(&first) = names.first() else { return Ok(()) };
        let entities =
            names.iter().map(|&name| self.resolve_entity(file, name)).collect::<Result<Vec<_>>>()?;
        let entities = entities.into_iter().sorted().dedup().collect_vec();
        let tree = &self.scopes[file].tree;
        let (expected, span) =
            self.entities.get_or_insert_with(|| (entities.clone(), tree.to_source_span(first)));
        if *expected == entities {
            return Ok(());
        }
        Err(tree
            .build_error(
                ErrorKind::Schema,
                format!("a different set of entities is declared at {span}"),
                first,
            )
            .with_help("declare all entities in one file, and import it"))
    }
}
