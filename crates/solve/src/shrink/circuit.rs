//! A circuit of threshold gates with event-driven simulation: disabling inputs only costs time for the gates that
//! change.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Not;

/// A gate, or its negation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Wire(u32);

impl Wire {
    pub const TRUE: Self = Self(0);
    pub const FALSE: Self = Self(1);

    fn gate_index(self) -> usize {
        self.0 as usize / 2
    }

    fn is_negated(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn with_sign(self, is_positive: bool) -> Self {
        Self(self.0 ^ u32::from(!is_positive))
    }
}

impl Not for Wire {
    type Output = Self;

    fn not(self) -> Self {
        self.with_sign(false)
    }
}

#[derive(Clone, Copy)]
struct Gate {
    /// The number of true inputs minus the threshold. The gate is false if this is negative.
    slack: i32,
    /// The truth value that has been propagated to its fanouts.
    is_true: bool,
    /// Whether the output became false in a trial in which all remaining changes passed through this gate.
    is_critical: bool,
    /// The index of its most recent entry in `Circuit::fanouts`, or 0 if it has none.
    last_fanout: u32,
}

/// A node of a gate's linked list of fanouts: the reading gate (negated if it reads the negation), and the index of the
/// previous node.
struct FanoutEdge(Wire, u32);

/// The gates are in topological order.
pub struct Circuit {
    gates: Vec<Gate>,
    fanouts: Vec<FanoutEdge>,
    /// Scratch space for one trial: the gates to re-evaluate, the previous states of modified gates, and the gates
    /// through which all remaining changes passed.
    event_queue: BinaryHeap<Reverse<usize>>,
    undo_log: Vec<(usize, Gate)>,
    dominators: Vec<usize>,
    /// The highest index of a gate that the current trial has modified.
    max_touched_gate: usize,
}

impl Circuit {
    pub fn new() -> Self {
        let mut circuit = Self {
            gates: Vec::new(),
            fanouts: vec![FanoutEdge(Wire::TRUE, 0)],
            event_queue: BinaryHeap::new(),
            undo_log: Vec::new(),
            dominators: Vec::new(),
            max_touched_gate: 0,
        };
        circuit.add_input();
        circuit
    }

    /// The number of connections between gates.
    pub fn connection_count(&self) -> usize {
        self.fanouts.len()
    }

    fn add_gate(&mut self, slack: i32) -> Wire {
        self.gates.push(Gate { slack, is_true: slack >= 0, is_critical: false, last_fanout: 0 });
        Wire(2 * (self.gates.len() as u32 - 1))
    }

    /// Adds an input, which is initially true.
    pub fn add_input(&mut self) -> Wire {
        self.add_gate(0)
    }

    pub fn is_true(&self, wire: Wire) -> bool {
        self.gates[wire.gate_index()].is_true != wire.is_negated()
    }

    /// Returns a wire that is true if at least `threshold` of `wires` are. No element of `wires` may be constant.
    pub fn add_threshold_gate(&mut self, threshold: usize, wires: &[Wire]) -> Wire {
        match (threshold, wires) {
            (0, _) => return Wire::TRUE,
            _ if threshold > wires.len() => return Wire::FALSE,
            (_, &[only]) => return only,
            _ => {}
        }
        let gate =
            self.add_gate(wires.iter().filter(|&&wire| self.is_true(wire)).count() as i32 - threshold as i32);
        for wire in wires {
            let previous =
                std::mem::replace(&mut self.gates[wire.gate_index()].last_fanout, self.fanouts.len() as u32);
            self.fanouts.push(FanoutEdge(gate.with_sign(!wire.is_negated()), previous));
        }
        gate
    }

    /// Resets `is_critical`, which can become stale when inputs are disabled.
    pub fn clear_critical_flags(&mut self) {
        for gate in &mut self.gates {
            gate.is_critical = false;
        }
    }

    /// Disables `inputs` if `output` stays true, and returns whether it did. It may return a spurious false if inputs
    /// have been disabled since the last [`Self::clear_critical_flags`].
    pub fn try_disable_inputs(&mut self, inputs: impl IntoIterator<Item = Wire>, output: Wire) -> bool {
        for input in inputs {
            self.adjust_slack(input.gate_index(), -1);
        }
        let mut is_output_true = true;
        while let Some(Reverse(index)) = self.event_queue.pop() {
            let gate = self.gates[index];
            if gate.is_true == (gate.slack >= 0) {
                continue;
            }
            // A gate may have been queued several times.
            while self.event_queue.peek() == Some(&Reverse(index)) {
                self.event_queue.pop();
            }
            let is_dominator = self.max_touched_gate == index;
            if index == output.gate_index() || is_dominator && gate.is_critical {
                is_output_true = false;
                break;
            }
            self.dominators.extend(is_dominator.then_some(index));
            self.gates[index].is_true = !gate.is_true;
            let mut next = gate.last_fanout;
            while next != 0 {
                let FanoutEdge(reader, previous) = self.fanouts[next as usize];
                self.adjust_slack(
                    reader.gate_index(),
                    if gate.is_true == reader.is_negated() { 1 } else { -1 },
                );
                next = previous;
            }
        }
        if !is_output_true {
            for &(index, saved_state) in self.undo_log.iter().rev() {
                self.gates[index] = saved_state;
            }
            for &index in &self.dominators {
                self.gates[index].is_critical = true;
            }
        }
        self.max_touched_gate = 0;
        self.event_queue.clear();
        self.undo_log.clear();
        self.dominators.clear();
        is_output_true
    }

    fn adjust_slack(&mut self, index: usize, change: i32) {
        self.undo_log.push((index, self.gates[index]));
        self.max_touched_gate = self.max_touched_gate.max(index);
        let gate = &mut self.gates[index];
        gate.slack += change;
        if gate.is_true != (gate.slack >= 0) {
            self.event_queue.push(Reverse(index));
        }
    }
}
