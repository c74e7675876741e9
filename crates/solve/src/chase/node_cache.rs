//! A ring buffer of the most recently completed nodes at one depth, which may also satisfy new requirements.
//!
//! Each node is one bit of a `SlotSet`, so a formula is evaluated on all nodes in parallel. An incorrect reuse can only
//! make a model fail its replay; it cannot affect a proof.

use dhncheck_core::term::TermGraph;

use super::gates::{GateEncoder, GateId, GateKind};
use super::model::NodeId;
use super::requirement::Requirement;
use super::rules::Rules;

/// A bit set of cache slots.
pub type SlotSet = u128;

#[derive(Default)]
pub struct SatisfiableNodeCache {
    nodes: Vec<NodeId>,
    /// The slot for the next node. When the buffer is full, this is the slot of the oldest node.
    next_slot: usize,
    /// For each slot, the leaf gates that its node's type makes true.
    leaves: Vec<Vec<GateId>>,
    /// The slots whose nodes have no bags.
    childless: SlotSet,
    /// For each gate, the slots at which it is true. For an `And` or `Or` gate, the entry is valid only if its second
    /// component equals `version`.
    truths: Vec<(SlotSet, u64)>,
    version: u64,
}

impl SatisfiableNodeCache {
    /// A counter that is incremented whenever the cached nodes change.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn occupied_slots(&self) -> SlotSet {
        SlotSet::MAX.unbounded_shr(SlotSet::BITS - self.nodes.len() as u32)
    }

    /// The node in the lowest of `slots`, or `None` if the set is empty.
    pub fn first_node(&self, slots: SlotSet) -> Option<NodeId> {
        self.nodes.get(slots.trailing_zeros() as usize).copied()
    }

    pub fn clear(&mut self) {
        *self = Self { version: self.version + 1, ..Self::default() };
    }

    /// Caches `node`, whose type makes the gates in `leaves` true. Evicts the oldest node if the buffer is full.
    pub fn insert_node(
        &mut self,
        gates: &GateEncoder,
        node: NodeId,
        leaves: Vec<GateId>,
        is_childless: bool,
    ) {
        let slot = self.next_slot;
        let bit = 1 << self.next_slot;
        if slot == self.nodes.len() {
            self.nodes.push(node);
            self.leaves.push(Vec::new());
        }
        self.truths.resize(gates.gates.len(), (0, 0));
        for &leaf in &self.leaves[slot] {
            self.truths[leaf as usize].0 &= !bit;
        }
        for &leaf in &leaves {
            self.truths[leaf as usize].0 |= bit;
        }
        self.nodes[slot] = node;
        self.leaves[slot] = leaves;
        self.childless = if is_childless { self.childless | bit } else { self.childless & !bit };
        self.next_slot = (slot + 1) % SlotSet::BITS as usize;
        self.version += 1;
    }

    /// Returns the subset of `candidates` whose nodes satisfy all `requirements`.
    pub fn filter_satisfying(
        &mut self,
        graph: &TermGraph,
        rules: &Rules,
        gates: &mut GateEncoder,
        mut candidates: SlotSet,
        requirements: &[Requirement],
    ) -> SlotSet {
        for &Requirement { formula, needs_support } in requirements {
            if candidates == 0 {
                break;
            }
            candidates &= if needs_support {
                let gate = gates.intern_gate(graph, rules, formula);
                self.truths.resize(gates.gates.len(), (0, 0));
                self.evaluate_gate(rules, gates, gate)
            } else {
                !self.get_leaf_slots(gates.find_gate(!formula))
            };
        }
        candidates
    }

    fn get_leaf_slots(&self, leaf: Option<GateId>) -> SlotSet {
        leaf.and_then(|leaf| self.truths.get(leaf as usize)).map_or(0, |truth| truth.0)
    }

    /// Returns the slots at which gate `id` is definitely true. Bits of unoccupied slots are unspecified.
    fn evaluate_gate(&mut self, rules: &Rules, gates: &GateEncoder, id: GateId) -> SlotSet {
        let (gate, (cached, version)) = (&gates.gates[id as usize], self.truths[id as usize]);
        let truth = match gate.kind {
            GateKind::And | GateKind::Or if version == self.version => return cached,
            GateKind::And | GateKind::Or => {
                // Undecided slots: for `And`, those where all parts so far are true; for `Or`, those where none is.
                let negation_mask = if gate.kind == GateKind::Or { SlotSet::MAX } else { 0 };
                let mut undecided = self.occupied_slots();
                for &part in &gate.parts {
                    undecided &= self.evaluate_gate(rules, gates, part) ^ negation_mask;
                    if undecided == 0 {
                        break;
                    }
                }
                undecided ^ negation_mask
            }
            GateKind::NegatedLabel => return !self.get_leaf_slots(gates.find_gate(!gate.formula)),
            // Without dependencies on the parent, every match at a value uses one of that value's bags.
            GateKind::NegatedExists if !rules.depends_on_parent => return cached | self.childless,
            _ => return cached,
        };
        self.truths[id as usize] = (truth, self.version);
        truth
    }
}
