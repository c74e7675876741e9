//! The Boolean skeleton of the formulas at one node. Its atoms are labels, `exists` and comparisons.

mod cube;
mod linear;
mod neighbours;
mod one_hot;
mod solver;

pub use self::cube::Cube;
pub use self::neighbours::{list_neighbour_formulas, list_required_matches};
pub use self::one_hot::OneHotGroup;
pub use self::solver::{CubeList, CubeSolver};
