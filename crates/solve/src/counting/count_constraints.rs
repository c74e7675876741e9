//! Valid constraints between the match counts of patterns that are larger than one edge.

use dhncheck_core::term::{Formula, Pattern, Term};
use itertools::Itertools;

use super::encoder::Encoder;
use crate::smt::LinearExpr;

/// Patterns with more variables than this are not compared under permutations of their variables.
const MAX_PERMUTED_PATTERN_SIZE: usize = 6;
/// The limit on the auxiliary patterns that are introduced to state constraints.
const MAX_DERIVED_PATTERN_COUNT: usize = 200;

impl Encoder<'_, '_> {
    /// Relates the count at `index` in `terms.counts` to the counts of its pattern's components, and to the earlier
    /// counts.
    pub fn add_count_constraints(&mut self, index: usize) {
        let (pattern, count) = self
            .terms
            .counts
            .get_index(index)
            .map(|(p, n)| (p.clone(), n.clone()))
            .expect("`index` is in range of `terms.counts`");
        let zero = LinearExpr::default();
        self.smt.assert(&zero.less_or_equal(&count));

        // The counts of independent components multiply, and a match exists if and only if each component has one.
        let total_count = self.graph.count(std::slice::from_ref(&pattern));
        if let Term::Vector(parts) = self.graph.split_node(total_count.into())
            && parts != total_count
        {
            self.smt.assert(&count.equal_to(&self.encode_coordinate(parts, 0, None)));
            let matched = self.graph.split_exists(pattern.clone());
            self.smt.assert(&count.greater_than(&zero).iff(&self.encode_formula(matched)));
        }
        for other in self.terms.counts.keys().take(index).cloned().collect_vec() {
            if other.variable_count() == pattern.variable_count()
                && pattern.variable_count() <= MAX_PERMUTED_PATTERN_SIZE
            {
                self.add_partition_constraints(&pattern, &other);
                self.add_partition_constraints(&other, &pattern);
            }
        }
    }

    /// If `specific` is `general` with extra conditions, asserts that the matches of `general` are partitioned into
    /// those of `specific` and, for each extra condition, those that violate it first.
    fn add_partition_constraints(&mut self, general: &Pattern, specific: &Pattern) {
        let orders = (1..specific.variable_count()).permutations(specific.variable_count() - 1);
        let renamed = orders
            .map(|order| specific.extract_subpattern(self.graph.schema(), &[&[0], &order[..]].concat()));
        let extends = |specific: &Pattern| {
            let implies = |(&strong, &weak): (&Formula, &Formula)| {
                let conjuncts = self.graph.collect_conjuncts(strong);
                self.graph.collect_conjuncts(weak).iter().all(|part| conjuncts.contains(part))
            };
            general.atoms.iter().all(|atom| specific.atoms.contains(atom))
                && specific.guards.iter().zip(&general.guards).all(implies)
        };
        for specific in renamed.filter(extends).unique().collect_vec() {
            let mut prefix = general.clone();
            let mut complements = Vec::new();
            for atom in specific.atoms.iter().filter(|atom| !general.atoms.contains(atom)) {
                let mut violating = prefix.clone();
                violating.atoms.push(atom.negated());
                complements.push(violating);
                prefix.atoms.push(atom.clone());
            }
            for variable in (1..general.variable_count())
                .filter(|&variable| general.guards[variable] != specific.guards[variable])
            {
                let mut violating = prefix.clone();
                self.graph.attach_to_variable(&mut violating, variable, !specific.guards[variable], None);
                complements.push(violating);
                prefix.guards[variable] = specific.guards[variable];
            }
            let general_count = self.encode_count(general);
            let specific_count = self.encode_count(&specific);
            self.terms.derived_pattern_count += complements.len();
            if self.terms.derived_pattern_count > MAX_DERIVED_PATTERN_COUNT {
                self.smt.assert(&specific_count.less_or_equal(&general_count));
                continue;
            }
            let parts = complements
                .iter()
                .fold(specific_count, |sum, violating| sum.add_expr(&self.encode_count(violating)));
            self.smt.assert(&general_count.equal_to(&parts));
        }
    }
}
