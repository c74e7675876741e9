//! Bounds on the nodes of a circuit, over a region.
//!
//! Each node gets a range for each coordinate, and a lower and an upper affine function of the *symbols*: the free
//! choices and the inputs, scaled to `[0, 1]`. The extreme values of those functions under the budget of edits tighten
//! the ranges. A backward pass through the relaxations of the nodes, as in CROWN, then bounds one comparison.
//!
//! The intercept of an aggregate's relaxation is itself affine in the choices, and is zero if none is made. Its error
//! therefore shrinks with the budget, and each part of it is charged to the choice that causes it. Activations use the
//! shared rules of `dhncheck-bounds`.

mod backward;
mod form;
mod forward;
mod linear_aggregate;
mod max_aggregate;
mod members;
mod node_form;
mod operands;
mod pointwise;
pub mod ranges;

pub use self::backward::{BackwardPass, LinearBound};
pub use self::forward::{CircuitBounds, Tracking};
