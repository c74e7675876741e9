//! Lowering of `.dhn` source to core terms. No other module reads the syntax tree.
//!
//! `load` processes a file's items and imports. `lower` and `binders` convert expressions to terms, using `condition`,
//! `summands` and `cases` for expressions with several free variables. `relower` lowers a file a second time, with the
//! `markers` that the float32 analysis needs.

mod arithmetic;
mod binders;
mod built_in;
mod calls;
mod cases;
mod condition;
mod declare;
mod frozen;
mod imports;
mod load;
mod lower;
mod lowered_expr;
mod markers;
mod marking;
mod model_file;
pub mod outline;
mod parameters;
mod relower;
mod scope;
mod summands;

pub use load::Loader;
pub use markers::{Markers, WeightPrecision};
pub use model_file::{ModelFile, Parameter, WeightInit};
pub use relower::MarkedClassifiers;
