//! Tseitin gates and totalizers on top of the SAT solver. Each output literal is equivalent to its definition.

use dhncheck_core::budget::{AbortReason, Budget};
use rustc_hash::FxHashMap;

use crate::sat::{Lit, Sat};

pub struct Circuit {
    pub sat: Sat,
    gates: FxHashMap<Vec<Lit>, Lit>,
}

/// A tree that counts its true inputs in unary. Outputs are built on demand.
pub struct Totalizer {
    inputs: Vec<Lit>,
    /// Keyed by (start index, length, threshold) of a range of `inputs`.
    outputs: FxHashMap<(usize, usize, usize), Lit>,
}

impl Totalizer {
    pub fn new(inputs: Vec<Lit>) -> Self {
        Self { inputs, outputs: FxHashMap::default() }
    }
}

impl Circuit {
    pub fn new(budget: &Budget) -> Self {
        Self { sat: Sat::new(budget), gates: FxHashMap::default() }
    }

    pub fn and(&mut self, inputs: impl IntoIterator<Item = Lit>) -> Lit {
        let true_literal = self.sat.get_constant(true);
        let mut inputs: Vec<_> = inputs.into_iter().filter(|&input| input != true_literal).collect();
        inputs.sort_unstable();
        inputs.dedup();
        match inputs[..] {
            [] => true_literal,
            [only] => only,
            _ if inputs.contains(&!true_literal) => !true_literal,
            _ => *self.gates.entry(inputs).or_insert_with_key(|inputs| {
                let output = self.sat.new_var();
                for &input in inputs {
                    self.sat.add_clause([!output, input]);
                }
                self.sat.add_clause(inputs.iter().map(|&input| !input).chain([output]));
                output
            }),
        }
    }

    pub fn or(&mut self, inputs: impl IntoIterator<Item = Lit>) -> Lit {
        !self.and(inputs.into_iter().map(|input| !input))
    }

    /// Returns a literal that is true if and only if at least `threshold` inputs of `totalizer` are true.
    pub fn encode_at_least(
        &mut self,
        totalizer: &mut Totalizer,
        threshold: usize,
    ) -> Result<Lit, AbortReason> {
        self.encode_range_at_least(totalizer, 0, totalizer.inputs.len(), threshold)
    }

    /// Asserts that at most `max_count` of `inputs` are true.
    pub fn assert_at_most(&mut self, inputs: Vec<Lit>, max_count: usize) -> Result<(), AbortReason> {
        let exceeds_max = self.encode_at_least(&mut Totalizer::new(inputs), max_count.saturating_add(1))?;
        self.sat.add_clause([!exceeds_max]);
        Ok(())
    }

    fn encode_range_at_least(
        &mut self,
        totalizer: &mut Totalizer,
        start: usize,
        length: usize,
        threshold: usize,
    ) -> Result<Lit, AbortReason> {
        if threshold == 0 || threshold > length {
            return Ok(self.sat.get_constant(threshold == 0));
        }
        if length == 1 {
            return Ok(totalizer.inputs[start]);
        }
        if let Some(&cached) = totalizer.outputs.get(&(start, length, threshold)) {
            return Ok(cached);
        }
        self.sat.check_size_limit()?;
        let output = self.sat.new_var();
        let left = length / 2;
        let right = length - length / 2;
        for from_left in threshold.saturating_sub(right + 1)..=threshold.min(left) {
            let right_output =
                self.encode_range_at_least(totalizer, start + left, right, threshold - from_left)?;
            let enough =
                [!self.encode_range_at_least(totalizer, start, left, from_left)?, !right_output, output];
            self.sat.add_clause(enough);
            if from_left < threshold {
                let too_few = [
                    self.encode_range_at_least(totalizer, start, left, from_left + 1)?,
                    right_output,
                    !output,
                ];
                self.sat.add_clause(too_few);
            }
        }
        totalizer.outputs.insert((start, length, threshold), output);
        Ok(output)
    }

    /// Asserts that the vector of the first components of `pairs` is lexicographically at least that of the second
    /// components.
    pub fn assert_lex_greater_or_equal(&mut self, pairs: impl IntoIterator<Item = (Lit, Lit)>) {
        let mut equal_so_far = self.sat.get_constant(true);
        for (first, second) in pairs.into_iter().filter(|(first, second)| first != second) {
            let still_equal = self.sat.new_var();
            self.sat.add_clause([!equal_so_far, first, !second]);
            self.sat.add_clause([!equal_so_far, first, still_equal]);
            self.sat.add_clause([!equal_so_far, !second, still_equal]);
            equal_so_far = still_equal;
        }
    }
}
