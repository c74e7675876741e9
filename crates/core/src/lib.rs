//! The types that every stage of dhncheck shares: numbers, schemas and databases, the term graph and the questions.

pub mod budget;
pub mod data;
pub mod error;
pub mod files;
pub mod limits;
pub mod number;
pub mod query;
pub mod stack;
pub mod term;
