//! The numerical parts of training: gradients of an evaluation plan, the Adam optimiser, and metrics.

pub mod adam;
pub mod gradient;
pub mod metrics;
pub mod penalty;
mod scatter;
#[cfg(test)]
mod tests;
