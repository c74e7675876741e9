//! What the conditions at a node imply about the matches of a pattern there: their formulas and their number.
//!
//! Each rule uses a homomorphism between two patterns, which maps the matches of its target to those of its source.

use dhncheck_core::term::{Atom, AtomPredicate, Formula, FormulaNode, Pattern, Variable};
use itertools::Itertools;

use super::error::CheckError;
use super::logic::NodeLogic;

/// For each variable of a pattern, formulas that are true of its value.
pub type MatchFormulas = Vec<Vec<Formula>>;

/// At least `count` different matches satisfy `formulas`.
pub struct RequiredMatches {
    pub count: u64,
    pub formulas: MatchFormulas,
}

impl NodeLogic<'_> {
    /// The formulas that each match of `pattern` satisfies, at a node that satisfies `conditions`.
    pub fn derive_match_formulas(
        &mut self,
        conditions: &[Formula],
        pattern: &Pattern,
    ) -> Result<MatchFormulas, CheckError> {
        let mut formulas = MatchFormulas::new();
        for (variable, &guard) in pattern.guards.iter().enumerate() {
            let column_types = self.build_labels(self.graph.list_column_types(pattern, variable));
            formulas.push([column_types, vec![guard]].concat());
        }
        formulas[0].extend(conditions);
        for &condition in conditions.iter().filter(|condition| condition.is_negated()) {
            let FormulaNode::Exists(forbidden) = self.graph.get_formula_node(condition).clone() else {
                continue;
            };
            for images in self.graph.find_homomorphisms(&forbidden, pattern, 0) {
                // Each match falsifies one of these guards.
                match self.list_open_guards(&forbidden, &images, &formulas)?[..] {
                    [] => formulas[0].push(Formula::FALSE),
                    [(guard, image)] => formulas[image].push(!guard),
                    _ => {}
                }
            }
        }
        for (required, _) in self.list_required_patterns(conditions) {
            // If its shape has only one match, then that one satisfies the guards.
            let shape = required.to_shape();
            let mut shape_formulas = self.derive_match_formulas(&[], &shape)?;
            shape_formulas[0].extend(conditions);
            if self.bound_match_count(&shape, &shape_formulas)? == Some(1) {
                for images in self.graph.find_homomorphisms(&required, pattern, 0) {
                    required
                        .guards
                        .iter()
                        .zip(images)
                        .for_each(|(&guard, image)| formulas[image].push(guard));
                }
            }
        }
        Ok(formulas)
    }

    /// Whether, in each match of `pattern` that satisfies `formulas`, `source` has a match rooted at `variable`.
    pub fn implies_match(
        &mut self,
        pattern: &Pattern,
        formulas: &MatchFormulas,
        variable: Variable,
        source: &Pattern,
    ) -> Result<bool, CheckError> {
        Ok(!self.find_guarded_homomorphisms(source, pattern, formulas, variable)?.is_empty())
    }

    /// The matches of `pattern` that exist at each node that satisfies `conditions`. Every match satisfies `formulas`.
    pub fn derive_required_matches(
        &mut self,
        conditions: &[Formula],
        pattern: &Pattern,
        formulas: &MatchFormulas,
    ) -> Result<Vec<RequiredMatches>, CheckError> {
        let mut required = Vec::new();
        let root_alone = (Pattern::new(1, Vec::new()), 1);
        for (target, count) in self.list_required_patterns(conditions).into_iter().chain([root_alone]) {
            let target_formulas = self.derive_match_formulas(conditions, &target)?;
            for images in self.find_guarded_homomorphisms(pattern, &target, &target_formulas, 0)? {
                let join_formulas =
                    |(own, &image): (&Vec<Formula>, &Variable)| [&own[..], &target_formulas[image]].concat();
                required.push(RequiredMatches {
                    count: if covers_bound_variables(&images, &target) { count } else { 1 },
                    formulas: formulas.iter().zip(&images).map(join_formulas).collect(),
                });
            }
        }
        Ok(required)
    }

    /// An upper bound on the number of matches of `pattern` at one node, if all of them satisfy `formulas`.
    pub fn bound_match_count(
        &mut self,
        pattern: &Pattern,
        formulas: &MatchFormulas,
    ) -> Result<Option<u64>, CheckError> {
        let mut limits = Vec::from_iter((1..pattern.variable_count()).try_fold(1u64, |product, variable| {
            product.checked_mul(self.bound_choice_count(pattern, variable)?)
        }));
        for threshold in self.count_thresholds.clone() {
            let Some((counted, min_count)) = self.as_counted_pattern(threshold) else { continue };
            if self.is_implied(&formulas[0], !threshold)? {
                let homomorphisms = self.find_guarded_homomorphisms(&counted, pattern, formulas, 0)?;
                if homomorphisms.iter().any(|images| covers_bound_variables(images, pattern)) {
                    limits.push(min_count - 1);
                }
            }
        }
        Ok(limits.into_iter().min())
    }

    /// An upper bound on the number of values of `variable`, once the earlier variables of `pattern` are fixed.
    fn bound_choice_count(&self, pattern: &Pattern, variable: Variable) -> Option<u64> {
        let is_determined_by_key = |atom: &Atom| {
            let AtomPredicate::Fact(relation) = atom.predicate else { return false };
            let is_fixed = |key: &Vec<usize>| key.iter().all(|&column| atom.variables[column] < variable);
            atom.variables.contains(&variable) && self.graph.schema()[relation].keys.iter().any(is_fixed)
        };
        // The value is `anchor` or one of its neighbours.
        let bound_by_degree = |anchor: Variable| {
            let is_different =
                pattern.atoms.contains(&Atom::new(AtomPredicate::NotEqual, [anchor, variable]))
                    || self.graph.has_irreflexive_atom(&pattern.atoms, &[anchor, variable]);
            self.bounds.get_effective_max_degree()?.checked_add(usize::from(!is_different))
        };
        let anchors = (0..variable).filter(|&anchor| pattern.are_adjacent(anchor, variable));
        let key_limit = pattern.atoms.iter().any(is_determined_by_key).then_some(1);
        let limits = anchors.filter_map(bound_by_degree).chain(self.bounds.max_size).chain(key_limit);
        limits.min().map(|limit| limit as u64)
    }

    /// Returns `(pattern, n)` if the node of `formula` states that `pattern` has at least `n >= 1` matches.
    fn as_counted_pattern(&self, formula: Formula) -> Option<(Pattern, u64)> {
        if let FormulaNode::Exists(pattern) = self.graph.get_formula_node(formula) {
            return Some((Pattern::clone(pattern), 1));
        }
        let (count, min_count) = self.graph.as_at_least(formula)?;
        let pattern = self.graph.get_patterns(count.into()).iter().exactly_one().ok()?;
        Some((pattern.clone(), u64::try_from(min_count).ok().filter(|&min_count| min_count > 0)?))
    }

    /// The patterns that `conditions` require matches of, each with the minimum number of those.
    fn list_required_patterns(&self, conditions: &[Formula]) -> Vec<(Pattern, u64)> {
        let asserted = conditions.iter().filter(|condition| !condition.is_negated());
        asserted.filter_map(|&condition| self.as_counted_pattern(condition)).collect()
    }

    /// The homomorphisms from `source` to `target` under which the `formulas` of `target` imply the guards of `source`.
    fn find_guarded_homomorphisms(
        &mut self,
        source: &Pattern,
        target: &Pattern,
        formulas: &MatchFormulas,
        root_image: Variable,
    ) -> Result<Vec<Vec<Variable>>, CheckError> {
        let mut homomorphisms = Vec::new();
        for images in self.graph.find_homomorphisms(source, target, root_image) {
            if self.list_open_guards(source, &images, formulas)?.is_empty() {
                homomorphisms.push(images);
            }
        }
        Ok(homomorphisms)
    }

    /// The guards of `source` that the `formulas` at their `images` do not imply, each with its image.
    fn list_open_guards(
        &mut self,
        source: &Pattern,
        images: &[Variable],
        formulas: &MatchFormulas,
    ) -> Result<Vec<(Formula, Variable)>, CheckError> {
        let mut open_guards = Vec::new();
        for (&guard, &image) in source.guards.iter().zip(images) {
            if !self.is_implied(&formulas[image], guard)? {
                open_guards.push((guard, image));
            }
        }
        Ok(open_guards)
    }
}

/// Whether `images` contains each bound variable of `target`, so that different matches of it stay different.
fn covers_bound_variables(images: &[Variable], target: &Pattern) -> bool {
    (1..target.variable_count()).all(|variable| images.contains(&variable))
}
