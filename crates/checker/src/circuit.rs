//! A CNF builder with Tseitin gates and totalizers. Each output is equivalent to the function that it encodes.

use dhncheck_core::budget::{AbortReason, check_size};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// A DIMACS literal: a variable index starting at 1, negated for the negative literal.
pub type SatLiteral = i32;

pub const TRUE: SatLiteral = 1;

const MAX_CLAUSE_COUNT: usize = 10_000_000;

pub struct Circuit {
    pub clauses: Vec<Vec<SatLiteral>>,
    pub variable_count: SatLiteral,
    and_gates: FxHashMap<Vec<SatLiteral>, SatLiteral>,
    totalizers: FxHashMap<Vec<SatLiteral>, Vec<SatLiteral>>,
}

pub fn constant_literal(value: bool) -> SatLiteral {
    if value { TRUE } else { -TRUE }
}

impl Circuit {
    pub fn new() -> Self {
        Self {
            clauses: vec![vec![TRUE]],
            variable_count: TRUE,
            and_gates: FxHashMap::default(),
            totalizers: FxHashMap::default(),
        }
    }

    pub fn new_variable(&mut self) -> SatLiteral {
        self.variable_count += 1;
        self.variable_count
    }

    pub fn add_clause(&mut self, clause: impl IntoIterator<Item = SatLiteral>) {
        self.clauses.push(clause.into_iter().collect());
    }

    /// Fails if `additional_clauses` more clauses would exceed `MAX_CLAUSE_COUNT`.
    pub fn check_size_limit(&self, additional_clauses: usize) -> Result<(), AbortReason> {
        check_size("clauses", self.clauses.len().saturating_add(additional_clauses), MAX_CLAUSE_COUNT)
    }

    pub fn encode_and(&mut self, inputs: impl IntoIterator<Item = SatLiteral>) -> SatLiteral {
        let inputs =
            inputs.into_iter().filter(|&input| input != TRUE).sorted_unstable().dedup().collect_vec();
        match inputs[..] {
            [] => TRUE,
            [only] => only,
            _ if inputs.contains(&-TRUE) => -TRUE,
            _ if let Some(&cached) = self.and_gates.get(&inputs) => cached,
            _ => {
                let output = self.new_variable();
                inputs.iter().for_each(|&input| self.add_clause([-output, input]));
                self.add_clause(inputs.iter().map(|input| -input).chain([output]));
                self.and_gates.insert(inputs, output);
                output
            }
        }
    }

    pub fn encode_or(&mut self, inputs: impl IntoIterator<Item = SatLiteral>) -> SatLiteral {
        -self.encode_and(inputs.into_iter().map(|input| -input))
    }

    /// A literal that is true exactly if at least `min_count` of `inputs` are true.
    pub fn encode_at_least(
        &mut self,
        mut inputs: Vec<SatLiteral>,
        min_count: usize,
    ) -> Result<SatLiteral, AbortReason> {
        inputs.retain(|&input| input != -TRUE);
        if min_count > inputs.len() {
            return Ok(-TRUE);
        }
        if self.totalizers.get(&inputs).is_none_or(|totalizer| totalizer.len() <= min_count) {
            self.check_size_limit(inputs.len().saturating_mul(min_count + 2))?;
            // The extra output is reused by the upper bound of an `==` comparison.
            let totalizer = self.build_totalizer(&inputs, min_count + 1);
            self.totalizers.insert(inputs.clone(), totalizer);
        }
        Ok(self.totalizers[&inputs][min_count])
    }

    /// The totalizer outputs: for each `k` in `0..=min(max_count, inputs.len())`, a literal for "at least `k` inputs
    /// are true".
    fn build_totalizer(&mut self, inputs: &[SatLiteral], max_count: usize) -> Vec<SatLiteral> {
        if inputs.len() <= 1 {
            return [&[TRUE], inputs].concat();
        }
        let (left, right) = inputs.split_at(inputs.len() / 2);
        let (left, right) = (self.build_totalizer(left, max_count), self.build_totalizer(right, max_count));
        let outputs = [TRUE]
            .into_iter()
            .chain((0..max_count.min(inputs.len())).map(|_| self.new_variable()))
            .collect_vec();
        let get_output =
            |totalizer: &[SatLiteral], count: usize| totalizer.get(count).copied().unwrap_or(-TRUE);
        for (a, b) in (0..left.len()).cartesian_product(0..right.len()) {
            if let Some(&output) = outputs.get(a + b) {
                self.add_clause([-left[a], -right[b], output]);
            }
            if let Some(&output) = outputs.get(a + b + 1) {
                self.add_clause([get_output(&left, a + 1), get_output(&right, b + 1), -output]);
            }
        }
        outputs
    }

    /// Asserts that the vector of the first literals of `pairs` is lexicographically at least the vector of the
    /// second literals.
    pub fn assert_lex_greater_or_equal(&mut self, pairs: impl IntoIterator<Item = (SatLiteral, SatLiteral)>) {
        let mut is_prefix_equal = TRUE;
        for (first, second) in pairs {
            self.add_clause([-is_prefix_equal, first, -second]);
            let is_greater = self.encode_and([first, -second]);
            is_prefix_equal = self.encode_and([is_prefix_equal, -is_greater]);
        }
    }
}

impl Default for Circuit {
    fn default() -> Self {
        Self::new()
    }
}
