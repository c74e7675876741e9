//! A free model stored as a graph with shared nodes, and its unfoldings into finite databases.

use std::sync::Arc;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{ElementId, Fact, Facts, Relation, Schema, Tuple};
use dhncheck_core::term::Pattern;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::problem::Problem;
use crate::witness::Witness;

pub type NodeId = usize;
/// The nodes of the new values of one bag.
pub type Children = smallvec::SmallVec<NodeId, 2>;

/// The lengths of the path suffix that distinguishes copies of one node, in the order tried.
const HISTORY_LENGTHS: [usize; 11] = [0, 1, 2, 3, 4, 5, 6, 8, 12, 24, 64];
/// Unfolding aborts when the number of values exceeds the number of nodes by this much.
const MAX_EXTRA_VALUES: usize = 50_000;

/// Represents all values of the free model that have the same set of requirements.
#[derive(Default)]
pub struct Node {
    pub labels: Vec<Relation>,
    /// Each attached bag, with the nodes of its new values.
    pub bags: Vec<(Arc<Pattern>, Children)>,
    /// Whether it was returned from the memo table for another occurrence of its requirements.
    pub is_reused: bool,
}

pub struct Model {
    pub nodes: Vec<Node>,
    /// The root node of each tree. The first satisfies the goal.
    pub roots: Vec<NodeId>,
}

impl Model {
    /// Returns a finite unfolding that passes the replay. Sharing nodes can create a forbidden match, so each failure
    /// retries with a longer history. There may be none if every model is an infinite tree.
    pub fn find_witness(&self, problem: &Problem, budget: &Budget) -> Result<Option<Witness>, AbortReason> {
        let mut last_size = 0;
        for history_length in HISTORY_LENGTHS {
            let Some(facts) = self.unfold_to_facts(problem.graph.schema(), history_length, budget)? else {
                break;
            };
            if std::mem::replace(&mut last_size, facts.size) == facts.size {
                continue;
            }
            if let Some(witness) = Witness::replay(problem, facts, budget)? {
                return Ok(Some(witness));
            }
        }
        Ok(None)
    }

    /// Builds the database with one value per (node, last `history_length` steps, depth modulo `history_length + 1`).
    /// Returns `None` if it exceeds `MAX_EXTRA_VALUES`.
    fn unfold_to_facts(
        &self,
        schema: &Schema,
        history_length: usize,
        budget: &Budget,
    ) -> Result<Option<Facts>, AbortReason> {
        type Step = (NodeId, usize, usize);
        let mut values: IndexSet<(NodeId, Vec<Step>, usize), FxBuildHasher> =
            self.roots.iter().map(|&root| (root, Vec::new(), 0)).collect();
        let mut facts = Facts::default();
        while let Some((node, path, phase)) = values.get_index(facts.size).cloned() {
            budget.tick()?;
            if values.len() > self.nodes.len() + MAX_EXTRA_VALUES {
                return Ok(None);
            }
            let value = facts.add_value();
            for &label in &self.nodes[node].labels {
                facts.list.push(Fact::label(schema, label, value));
            }
            for (bag, (shape, children)) in self.nodes[node].bags.iter().enumerate() {
                let mut members = Tuple::from([value]);
                for (position, &child) in children.iter().enumerate() {
                    let path =
                        [(node, bag, position)].iter().chain(&path).take(history_length).copied().collect();
                    members.push(
                        values.insert_full((child, path, (phase + 1) % (history_length + 1))).0 as ElementId,
                    );
                }
                facts.list.extend(shape.atoms.iter().filter_map(|atom| atom.instantiate_fact(&members)));
            }
        }
        Ok(Some(facts))
    }
}
