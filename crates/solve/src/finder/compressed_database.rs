//! A database whose values have multiplicities, so that a large star is as cheap to mutate as a small one.

use dhncheck_core::data::{ElementId, Fact, Facts};
use itertools::Itertools;

const MAX_FACT_COUNT: usize = 100_000;

#[derive(Clone)]
pub struct CompressedDatabase {
    pub facts: Facts,
    /// The number of copies of each value. A value beyond the end of the vector has one.
    pub multiplicities: Vec<usize>,
}

impl CompressedDatabase {
    /// Deletes a value other than the root.
    pub fn remove_value(&mut self, value: ElementId) {
        self.facts = self.facts.restrict_to(|other| other != value);
        if (value as usize) < self.multiplicities.len() {
            self.multiplicities.remove(value as usize);
        }
    }

    /// The number of values after expansion.
    pub fn expanded_size(&self) -> usize {
        self.multiplicities.iter().sum::<usize>() + self.facts.size - self.multiplicities.len()
    }

    /// Expands the multiplicities. Returns `None` if the result would exceed `MAX_FACT_COUNT` facts.
    pub fn expand_to_facts(&self) -> Option<Facts> {
        let mut facts = Facts::default();
        let copies = |multiplicity: usize| {
            facts.size += multiplicity;
            (facts.size - multiplicity) as ElementId..facts.size as ElementId
        };
        let copies =
            self.multiplicities.iter().copied().pad_using(self.facts.size, |_| 1).map(copies).collect_vec();
        facts.feature_table.copy_from(&self.facts.feature_table, |value| copies[value as usize].clone());
        for Fact { relation, values } in &self.facts.list {
            let distinct = values.iter().copied().sorted().dedup().collect_vec();
            let count = distinct
                .iter()
                .fold(1usize, |count, &value| count.saturating_mul(copies[value as usize].len()));
            if facts.list.len().saturating_add(count) > MAX_FACT_COUNT {
                return None;
            }
            for index in 0..count {
                // `index` is a mixed-radix number whose digits select one copy of each distinct value.
                let select_copy = |&value: &ElementId| {
                    let lower_values = distinct.iter().take_while(|&&other| other < value);
                    let stride: usize = lower_values.map(|&other| copies[other as usize].len()).product();
                    copies[value as usize].start
                        + (index / stride % copies[value as usize].len()) as ElementId
                };
                facts.list.push(Fact::new(*relation, values.iter().map(select_copy)));
            }
        }
        Some(facts)
    }
}
