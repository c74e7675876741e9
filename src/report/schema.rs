//! The JSON form of a schema.

use serde_json::{Value, json};

use crate::data::{Declaration, FeatureDeclaration, Relation, Schema};

/// Returns the `schema` object of `info --json`.
pub fn schema_to_json(schema: &Schema) -> Value {
    let get_name = |entity: Relation| &schema[entity].name;
    let relation_to_json = |declaration: &Declaration| {
        let columns: Vec<_> = declaration.columns.iter().map(|column| column.entity.map(get_name)).collect();
        json!({
            "name": declaration.name, "columns": columns,
            "symmetric": declaration.symmetric, "irreflexive": declaration.irreflexive, "keys": declaration.keys,
        })
    };
    let feature_to_json = |declaration: &FeatureDeclaration| {
        json!({
            "name": declaration.name(), "entity": declaration.entity().map(get_name), "width": declaration.width(),
            "low": declaration.low.to_f64(), "high": declaration.high.to_f64(),
        })
    };
    json!({
        "entities": schema.entities().iter().copied().map(get_name).collect::<Vec<_>>(),
        "relations": schema.relations().map(|id| &schema[id]).filter(|declaration| !declaration.is_entity).map(relation_to_json).collect::<Value>(),
        "features": schema.features().map(|id| feature_to_json(&schema[id])).collect::<Value>(),
    })
}
