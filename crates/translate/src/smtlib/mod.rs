//! Encodes "some element of a database in scope is accepted" as an SMT-LIB script, for a bounded database size.
//!
//! `scope` declares a Boolean for each potential element and each potential fact, and a real for each feature
//! coordinate. `terms` defines each term at each element where it is needed. The accepted element is element 0, without
//! loss of generality, since elements can be renumbered.

mod scope;
mod terms;

use std::fmt::Write;

use dashu_base::UnsignedAbs;
use dhncheck_core::data::{Feature, Relation};
use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::number::Rational;
use dhncheck_core::query::{Assumption, Bounds};
use dhncheck_core::term::{Formula, Term, TermGraph};
use itertools::Itertools;
use rustc_hash::FxHashMap;

const LEGEND: &str = "\
; in_V: the value V is in the database. rN_NAME_V_W: the fact NAME(V, W); a symmetric one has V <= W.
; xN_NAME_V_C: coordinate C of the feature NAME at V. The accepted value is 0.";

struct ScriptWriter<'a> {
    graph: &'a TermGraph,
    /// The maximum number of elements in the database.
    max_size: usize,
    text: String,
    /// The coordinates of each (term, element) pair, as symbols or literals.
    symbol_cache: FxHashMap<(Term, usize), Vec<String>>,
    definition_count: usize,
    is_linear: bool,
}

/// Returns a script that is satisfiable if and only if `accept` holds at some element of a database that satisfies
/// `assumptions` and `bounds`.
pub fn to_smtlib(
    graph: &TermGraph,
    assumptions: &[Assumption],
    accept: Formula,
    bounds: Bounds,
) -> Result<String> {
    let Some(size) = bounds.max_size else {
        return Err(
            Error::new(ErrorKind::Limit, "SMT-LIB needs a bound on the size").with_help("add `--max-size N`")
        );
    };
    let mut script = ScriptWriter {
        graph,
        max_size: size,
        text: String::new(),
        symbol_cache: FxHashMap::default(),
        definition_count: 0,
        is_linear: true,
    };
    script.declare_database(bounds)?;
    // An assumption is a closed formula, so it suffices to assert it at element 0.
    for formula in assumptions.iter().map(|assumption| assumption.formula).chain([accept]) {
        let condition = script.encode_formula(formula, 0)?;
        script.write_assertion(&condition)?;
    }
    let logic = if script.is_linear { "QF_LRA" } else { "QF_NRA" };
    Ok(format!("{LEGEND}\n(set-logic {logic})\n{}(check-sat)\n", script.text))
}

impl ScriptWriter<'_> {
    fn write_line(&mut self, line: &str) -> Result<()> {
        let _ = writeln!(self.text, "{line}");
        limits::check_limit(self.text.len(), limits::MAX_SCRIPT_BYTES, "bytes in the script")
            .map_err(add_size_hint)
    }

    fn write_assertion(&mut self, condition: &str) -> Result<()> {
        if condition == "true" { Ok(()) } else { self.write_line(&format!("(assert {condition})")) }
    }

    /// Defines and returns a symbol for a compound `expression`. A symbol or a literal is returned unchanged.
    fn define_symbol(&mut self, sort: &str, expression: String) -> Result<String> {
        if !expression.starts_with('(') {
            return Ok(expression);
        }
        self.definition_count += 1;
        let name = format!("t{}", self.definition_count);
        self.write_line(&format!("(define-fun {name} () {sort} {expression})")).map(|()| name)
    }

    /// Returns all tuples of `length` elements.
    fn enumerate_tuples(&self, length: usize) -> Result<Vec<Vec<usize>>> {
        let count = self.max_size.checked_pow(length as u32).unwrap_or(usize::MAX);
        limits::check_limit(count, limits::MAX_SCRIPT_TUPLES, "tuples of one relation or pattern")
            .map_err(add_size_hint)?;
        Ok((0..length).map(|_| 0..self.max_size).multi_cartesian_product().collect())
    }

    /// Returns the symbol of the fact `relation(values)`, or `false` for a loop of an irreflexive relation.
    fn format_fact_symbol(&self, relation: Relation, values: &[usize]) -> String {
        let declaration = &self.graph.schema()[relation];
        let mut values = values.to_vec();
        if declaration.irreflexive && values[0] == values[1] {
            return "false".into();
        }
        if declaration.symmetric {
            values.sort_unstable();
        }
        format!("r{}_{}_{}", relation.index(), sanitise_name(&declaration.name), values.iter().join("_"))
    }

    fn format_feature_symbol(&self, feature: Feature, value: usize, coordinate: usize) -> String {
        format!(
            "x{}_{}_{value}_{coordinate}",
            feature.index(),
            sanitise_name(self.graph.schema()[feature].name())
        )
    }
}

fn add_size_hint(error: Error) -> Error {
    error.with_help("lower `--max-size`")
}

/// Keeps the ASCII letters and digits of `name`, which every solver accepts in a symbol.
fn sanitise_name(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect()
}

fn format_presence_symbol(value: usize) -> String {
    format!("in_{value}")
}

fn format_rational(value: &Rational) -> String {
    let numerator = value.numerator().unsigned_abs();
    let denominator = value.denominator();
    let magnitude = if denominator.is_one() {
        format!("{numerator}.0")
    } else {
        format!("(/ {numerator}.0 {denominator}.0)")
    };
    if *value < Rational::ZERO { format!("(- {magnitude})") } else { magnitude }
}

/// Applies the associative `operator` to any number of `operands`, omitting those equal to `identity`.
fn format_variadic(operator: &str, identity: &str, operands: impl IntoIterator<Item = String>) -> String {
    let mut operands = operands.into_iter().filter(|operand| operand != identity).collect_vec();
    if operands.len() > 1 {
        return format!("({operator} {})", operands.join(" "));
    }
    operands.pop().unwrap_or_else(|| identity.into())
}

fn format_and(conditions: impl IntoIterator<Item = String>) -> String {
    format_variadic("and", "true", conditions)
}

fn format_or(conditions: impl IntoIterator<Item = String>) -> String {
    format_variadic("or", "false", conditions)
}

fn format_sum(numbers: impl IntoIterator<Item = String>) -> String {
    format_variadic("+", "0.0", numbers)
}

/// Returns a term that is `number` if `condition` holds, and 0 otherwise.
fn format_value_or_zero(condition: &str, number: &str) -> String {
    format!("(ite {condition} {number} 0.0)")
}

/// Returns a term for the number of true `conditions`.
fn format_count(conditions: impl IntoIterator<Item = String>) -> String {
    format_sum(conditions.into_iter().map(|condition| format_value_or_zero(&condition, "1.0")))
}
