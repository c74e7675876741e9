//! Bound propagation: intervals and linear relaxations (CROWN) of terms.
//!
//! | Module | Contents |
//! |---|---|
//! | [`rules`] | The interval rule and the linear relaxation of each operator. Every analysis uses these. |
//! | [`program`] | The terms at one node, compiled to steps over a flat array of coordinates. |
//! | [`tree`] | Bounds over a computation tree of node classes, with optimised slopes and multipliers. |
//! | [`lanes`], [`matrix`] | The vectorised arithmetic of those passes. |

pub mod lanes;
pub mod matrix;
pub mod program;
pub mod rules;
pub mod tree;
