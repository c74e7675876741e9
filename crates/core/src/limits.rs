//! Size limits on input and generated output. `docs/language.md` lists them for users.

use crate::error::{Error, ErrorKind, Result};

/// Bytes in a `.dhn` file.
pub const MAX_SOURCE_BYTES: usize = 2_000_000_000;
/// Nesting depth of an expression, including the definitions that it references.
pub const MAX_NESTING_DEPTH: usize = 50_000;
/// Length of a chain of imports.
pub const MAX_IMPORT_DEPTH: usize = 200;
/// Names in one file, including imported ones, in addition to one per expression in the loaded files.
pub const MAX_NAMES: usize = 200_000;
/// Variables in one pattern, the free one included.
pub const MAX_PATTERN_VARIABLES: usize = 64;
/// Patterns that the disjunctions under one binder split into.
pub const MAX_CASES: usize = 100_000;
/// Products in one sum that depends on several variables.
pub const MAX_SUMMANDS: usize = 1_000;
/// Steps to expand the `fn`s and multi-variable `let`s of one item, in addition to one per expression in its file.
pub const MAX_EXPANSION_STEPS: usize = 200_000;
/// Factors in a product after expanding every definition. The size of exact numbers is proportional to it.
pub const MAX_POLYNOMIAL_DEGREE: usize = 100_000;
/// Coordinates in one vector.
pub const MAX_VECTOR_WIDTH: usize = 1 << 20;
/// Total coordinates of the distinct vectors in the files that are loaded together.
pub const MAX_TOTAL_COORDINATES: usize = 1 << 28;
/// Coordinates under `argmax`, which compares all pairs.
pub const MAX_ARGMAX_WIDTH: usize = 256;
/// Entries in all the tensors of one file.
pub const MAX_TENSOR_ENTRIES: usize = 1 << 27;
/// Decimal digits in a number, and the absolute value of its exponent.
pub const MAX_DECIMAL_DIGITS: usize = 5_000;
/// Bits in a constant that is computed from other constants.
pub const MAX_CONSTANT_BITS: usize = 1 << 18;
/// Absolute value of either endpoint of a feature's range, so that searching the range in `f64` does not overflow.
pub const MAX_FEATURE_MAGNITUDE: f64 = 1e300;
/// Values in a witness.
pub const MAX_WITNESS_SIZE: usize = 2_000_000;
/// Terms in a formula that `translate` writes.
pub const MAX_FORMULA_TERMS: usize = 10_000;
/// Positive patterns that `compile` turns the counts of one comparison into.
pub const MAX_EXCLUSION_PATTERNS: usize = 20_000;
/// Weights in a network that `compile` writes.
pub const MAX_COMPILED_WEIGHTS: usize = 5_000_000;
/// Tuples of one relation or pattern in an SMT-LIB script.
pub const MAX_SCRIPT_TUPLES: usize = 1_000_000;
/// Bytes in an SMT-LIB script.
pub const MAX_SCRIPT_BYTES: usize = 200_000_000;

/// Fails if `count` exceeds `limit`. `description` is the plural noun for what is counted.
pub fn check_limit(count: usize, limit: usize, description: &str) -> Result<()> {
    (count <= limit).ok_or_else(|| create_limit_error(limit, description))
}

/// Creates the error "too many `description`: the limit is `limit`".
pub fn create_limit_error(limit: usize, description: &str) -> Error {
    Error::new(ErrorKind::Limit, format!("too many {description}: the limit is {limit}"))
}
