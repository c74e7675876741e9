//! The bound rules of each operator. All results are rounded outward, so they hold in exact arithmetic.

pub mod activation;
pub mod aggregate;
pub mod layer_norm;
pub mod product;
mod relaxation;
pub mod rounding;
#[cfg(test)]
mod tests;

pub use relaxation::{Plane, Relaxation};
