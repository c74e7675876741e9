//! Translates classifiers to logic, networks, SQL and SMT-LIB. Each translation is exact within its scope, or fails
//! with an error. `architecture` generates untrained networks.

pub mod architecture;
pub mod compile;
mod language;
pub mod logic;
pub mod print;
pub mod smtlib;
pub mod sql;
mod synthesis;
#[cfg(test)]
mod tests;

pub use self::language::Target;
