//! Translates a classifier to SQL.
//!
//! Each coordinate of a term is an expression over *stages*: intermediate tables with one row per domain element, keyed
//! by `v`. Arithmetic is fused into one expression, which is materialised in a new stage when it would be duplicated or
//! nest too deeply. A binder becomes a join and a `GROUP BY`.

mod activations;
mod arithmetic;
mod binders;
mod dialect;
mod expression;
mod inserts;
mod joins;
mod numbers;
mod program;
mod sources;
mod stages;
mod subquery;
mod terms;
mod validation;
mod writer;

use std::cell::Cell;

use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::query::Classifier;
use dhncheck_core::term::TermGraph;
use rustc_hash::FxHashMap;

pub use self::dialect::Dialect;
use self::expression::Expression;
pub use self::inserts::to_inserts;
use self::program::Program;
use self::writer::SqlWriter;

/// Returns SQL that selects `value`, `accept` and `score` for each element of the declared tables.
///
/// The result is a single query or, if that would be too large for the engine, a script that ends in one. The SQL
/// raises an error if the tables violate the declarations.
pub fn to_sql(graph: &TermGraph, classifier: &Classifier, dialect: Dialect) -> Result<String> {
    let mut program = Program::new(dialect, graph.schema());
    let (domain, fact_tables) = sources::define_input_tables(&mut program, graph.schema())?;
    let mut writer = SqlWriter {
        graph: graph.clone(),
        dialect,
        program,
        domain,
        fact_tables,
        formula_cache: FxHashMap::default(),
        vector_cache: FxHashMap::default(),
        has_float_comparison: false,
        has_out_of_range_constant: Cell::new(false),
    };

    let score = match classifier.score {
        Some(score) => writer.materialise_vector(score).map(|score| writer.convert_to_float(&score[0]))?,
        None => Expression::constant(format!("CAST(NULL AS {})", dialect.get_float_type())),
    };
    let accept = writer.translate_formula(classifier.accept)?;
    let (key, from) = writer.join_stages([&accept, &score]);
    let is_valid = writer.validate_tables()?;
    let result =
        format!("SELECT {key} AS value, {accept} AS accept, {score} AS score\n{from}\nWHERE {is_valid}");
    if writer.has_out_of_range_constant.get() {
        let message = format!("{} has a constant outside the range of float64", classifier.name);
        return Err(Error::new(ErrorKind::Limit, message));
    }

    let arithmetic =
        if writer.has_float_comparison { "in float64, so a near tie may fall either way" } else { "exact" };
    let header = format!("-- Written by dhncheck for {dialect:?}. Comparisons are {arithmetic}.\n");
    Ok(header + &writer.program.finish(&result)?)
}
