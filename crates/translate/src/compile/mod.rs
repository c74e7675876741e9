//! Compiles a formula to a DHN with one aggregate operator and positive patterns.
//!
//! Counts are rewritten as sums over positive patterns (`positive`), and each subformula becomes a neuron that is
//! exactly 0 or 1 (`circuit`). The neurons are then arranged in layers of dense matrices (`layers`), and written as
//! `.dhn` source (`write`).

mod circuit;
mod layers;
mod positive;
mod write;

use dhncheck_core::error::{ErrorKind, Result};
use dhncheck_core::term::{AggregateOp, Formula, TermGraph};
use itertools::Itertools;

use self::circuit::Circuit;
pub use self::layers::Network;
pub use self::write::{WeightStorage, encode_weights, format_network};

/// Returns a network with the aggregate `operator` that is equivalent to `formula` on every database of degree at most
/// `max_degree`.
pub fn compile_network(
    graph: &mut TermGraph,
    formula: Formula,
    operator: AggregateOp,
    max_degree: Option<usize>,
) -> Result<Network> {
    match Circuit::new(graph, formula, operator, max_degree) {
        Ok(circuit) => Network::new(&circuit),
        Err(error) if error.kind() != ErrorKind::Fragment => Err(error),
        Err(error) => {
            let can_compile = |&other: &AggregateOp| Circuit::new(graph, formula, other, max_degree).is_ok();
            let alternatives =
                [AggregateOp::Max, AggregateOp::Mean, AggregateOp::Sum].into_iter().filter(can_compile);
            let alternatives = alternatives.map(|other| format!("`--agg {other}`")).join(" or ");
            Err(error.with_help(match alternatives.is_empty() {
                true => {
                    "no aggregate would do; `dhncheck translate --to logic` turns a network into logic".into()
                }
                false => format!("{alternatives} would do"),
            }))
        }
    }
}
