//! Schemas, databases, and the files that hold data and weights.

pub mod columns;
mod database;
mod element;
mod facts;
mod facts_file;
mod feature;
mod feature_table;
mod generate;
pub mod ids;
mod index;
mod named;
mod names;
pub mod numbering;
mod relation;
mod schema;
mod validation;
mod weights;

pub use columns::{find_columns, find_name_matches};
pub use database::Database;
pub use element::{ElementId, Tuple};
pub use facts::{Fact, Facts};
pub use feature::{Feature, FeatureDeclaration};
pub use feature_table::FeatureTable;
pub use generate::DatabaseGenerator;
pub use named::NamedDatabase;
pub use names::Names;
pub use relation::{Column, Declaration, Relation, TableSource};
pub use schema::Schema;
pub use validation::Violation;
pub use weights::Weights;
