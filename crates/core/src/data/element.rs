//! The ids of domain elements, and tuples of them.

use smallvec::SmallVec;

/// The id of a value (a domain element) of a database, in `0..size`.
pub type ElementId = u32;
/// The values in one fact.
pub type Tuple = SmallVec<ElementId, 4>;
