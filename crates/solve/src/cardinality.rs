//! Upper bounds on the number of matches of a pattern at one value.
//!
//! They come from keys, from `--max-degree` and `--max-size`, and from assumptions that limit a count.

use std::sync::Arc;

use dhncheck_core::query::{Assumption, Bounds};
use dhncheck_core::term::{Atom, AtomPredicate, Formula, FormulaNode, Pattern, TermGraph, Variable};
use itertools::Itertools;

/// The limits that hold on every database in scope.
#[derive(Clone, Default)]
pub struct Cardinalities {
    pub bounds: Bounds,
    assumed_limits: Arc<[CountLimit]>,
    /// The limit that is assumed for a pattern that the scope does not limit.
    default_limit: Option<u64>,
}

/// At each value, at most `max_count` matches of `pattern` meet the `conditions`.
pub(super) struct CountLimit {
    pattern: Pattern,
    /// For each variable, the conjuncts of its guard.
    conditions: Vec<Vec<Formula>>,
    max_count: u64,
}

impl From<Bounds> for Cardinalities {
    fn from(bounds: Bounds) -> Self {
        Self { bounds, ..Self::default() }
    }
}

impl Cardinalities {
    /// Each of `global_assumptions` is true of every value.
    pub(super) fn new(graph: &TermGraph, global_assumptions: &[Formula], bounds: Bounds) -> Self {
        let assumed =
            global_assumptions.iter().flat_map(|&formula| CountLimit::extract_limits(graph, formula, &[]));
        Self { bounds, assumed_limits: assumed.collect(), default_limit: None }
    }

    /// The result refers to terms that this adds to `graph`.
    pub fn from_assumptions(graph: &mut TermGraph, assumptions: &[Assumption], bounds: Bounds) -> Self {
        let formulas = assumptions
            .iter()
            .flat_map(|assumption| graph.build_global_assumptions(assumption.formula))
            .collect_vec();
        Self::new(graph, &formulas, bounds)
    }

    /// The limits on the databases in scope in which no other pattern has more than `default_limit` matches.
    pub fn with_default_limit(&self, default_limit: u64) -> Self {
        Self { default_limit: Some(default_limit), ..self.clone() }
    }

    /// The maximum number of matches of `pattern` at one value, if there is a limit.
    pub fn get_max_match_count(&self, graph: &TermGraph, pattern: &Pattern) -> Option<u64> {
        let by_variable = (1..pattern.variable_count()).try_fold(1u64, |product, variable| {
            product.checked_mul(self.get_max_choice_count(graph, pattern, variable)?)
        });
        let assumed = self.assumed_limits.iter().filter_map(|limit| limit.bound_matches(graph, pattern));
        assumed.chain(by_variable).min().or(self.default_limit)
    }

    /// The maximum number of values that `variable` can take once the earlier variables are fixed.
    fn get_max_choice_count(&self, graph: &TermGraph, pattern: &Pattern, variable: Variable) -> Option<u64> {
        let fixes_by_key = |atom: &Atom| {
            let AtomPredicate::Fact(relation) = atom.predicate else { return false };
            let is_fixed = |key: &Vec<usize>| key.iter().all(|&column| atom.variables[column] < variable);
            atom.variables.contains(&variable) && graph.schema()[relation].keys.iter().any(is_fixed)
        };
        let by_key = pattern.atoms.iter().any(fixes_by_key).then_some(1);
        let anchors = (0..variable).filter(|&anchor| pattern.are_adjacent(anchor, variable));
        let by_degree =
            anchors.filter_map(|anchor| self.count_remaining_neighbours(graph, pattern, anchor, variable));
        let by_assumption =
            self.assumed_limits.iter().cartesian_product(0..variable).filter_map(|(limit, anchor)| {
                limit.is_applicable(graph, pattern, anchor, variable..variable + 1).then_some(limit.max_count)
            });
        by_degree
            .chain(self.bounds.max_size)
            .chain(by_key)
            .map(|count| count as u64)
            .chain(by_assumption)
            .min()
    }

    /// How many of `anchor` and its neighbours are not known to be earlier variables that differ from `variable`.
    fn count_remaining_neighbours(
        &self,
        graph: &TermGraph,
        pattern: &Pattern,
        anchor: Variable,
        variable: Variable,
    ) -> Option<usize> {
        let are_different = |a: Variable, b: Variable| {
            pattern.atoms.contains(&Atom::new(AtomPredicate::NotEqual, [a.min(b), a.max(b)]))
                || graph.has_irreflexive_atom(&pattern.atoms, &[a, b])
        };
        let neighbours =
            (0..variable).filter(|&other| other != anchor && pattern.are_adjacent(other, anchor));
        let mut excluded = Vec::new();
        for other in [anchor].into_iter().chain(neighbours) {
            if are_different(other, variable) && excluded.iter().all(|&earlier| are_different(earlier, other))
            {
                excluded.push(other);
            }
        }
        Some(self.bounds.get_effective_max_degree()?.saturating_add(1).saturating_sub(excluded.len()))
    }
}

impl CountLimit {
    /// The limits that follow at a value if `formula` is true there whenever all of `premises` are.
    pub fn extract_limits(graph: &TermGraph, formula: Formula, premises: &[Formula]) -> Vec<Self> {
        let mut limits = Vec::new();
        for conjunct in graph.collect_conjuncts(formula).into_iter().filter(|conjunct| conjunct.is_negated())
        {
            if let Some((count, threshold)) = graph.as_at_least(conjunct) {
                let Ok(max_count) = u64::try_from(threshold - 1) else { continue };
                limits.extend(graph.get_patterns(count.into()).iter().map(|pattern| {
                    let mut conditions =
                        pattern.guards.iter().map(|&guard| graph.collect_conjuncts(guard)).collect_vec();
                    conditions[0].extend(premises);
                    Self { pattern: pattern.to_shape(), conditions, max_count }
                }));
            } else if let FormulaNode::And(parts) = graph.get_formula_node(conjunct) {
                // In a clause with one part that has a binder, the other parts are its premises.
                let (local, nested): (Vec<Formula>, Vec<_>) =
                    parts.iter().partition(|&&part| graph.get_properties(part).binder_depth == 0);
                if let [conclusion] = nested[..] {
                    limits.extend(Self::extract_limits(graph, !conclusion, &[premises, &local].concat()));
                }
            }
        }
        limits
    }

    /// Its `max_count`, if that limits the matches of `pattern` at the same value.
    pub fn bound_matches(&self, graph: &TermGraph, pattern: &Pattern) -> Option<u64> {
        self.is_applicable(graph, pattern, 0, 1..pattern.variable_count()).then_some(self.max_count)
    }

    /// Whether each match of `pattern` contains a counted match at `anchor` that determines the `variables`.
    fn is_applicable(
        &self,
        graph: &TermGraph,
        pattern: &Pattern,
        anchor: Variable,
        variables: std::ops::Range<Variable>,
    ) -> bool {
        let is_guaranteed = |condition: &Formula, variable: Variable| {
            let is_column_type = matches!(*graph.get_formula_node(*condition), FormulaNode::Label(entity)
                if !condition.is_negated() && graph.list_column_types(pattern, variable).contains(&entity));
            is_column_type || graph.collect_conjuncts(pattern.guards[variable]).contains(condition)
        };
        graph.find_homomorphisms(&self.pattern, pattern, anchor).iter().any(|images| {
            let mut conditions = self.conditions.iter().zip(images);
            variables.clone().all(|variable| images.contains(&variable))
                && conditions.all(|(conditions, &image)| {
                    conditions.iter().all(|condition| is_guaranteed(condition, image))
                })
        })
    }
}
