//! Merging of universal modalities over one edge pattern: `box f and box g` becomes `box (f and g)`.
//!
//! A universal modality is a negated `exists`. Without merging, each one is propagated to every neighbour separately,
//! so merging makes deep formulas much smaller.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Atom, Formula, FormulaNode, Pattern, TermGraph};

/// Merging can undo sharing, so it is aborted after visiting this many conjuncts per formula node and binder level.
const FUEL_PER_NODE: usize = 2;
/// The absolute limit on the number of visited conjuncts.
const MAX_FUEL: usize = 5_000_000;

impl TermGraph {
    /// Returns an equivalent formula in which no conjunction of three or more conjuncts has two negated `exists` over
    /// the same edge. Returns `formula` unchanged if the result would be too large.
    pub fn merge_universal_modalities(&mut self, formula: Formula) -> Formula {
        let fuel = (FUEL_PER_NODE * self.get_node_counts().0)
            .saturating_mul(1 + self.get_properties(formula).binder_depth as usize)
            .min(MAX_FUEL);
        ModalityMerger { graph: self, cache: FxHashMap::default(), fuel }
            .rewrite_formula(formula)
            .unwrap_or(formula)
    }
}

struct ModalityMerger<'a> {
    graph: &'a mut TermGraph,
    cache: FxHashMap<Formula, Formula>,
    /// The number of conjuncts that may still be visited.
    fuel: usize,
}

impl ModalityMerger<'_> {
    fn rewrite_formula(&mut self, formula: Formula) -> Option<Formula> {
        let node = formula.without_negation();
        if self.graph.get_properties(node).binder_depth == 0 {
            return Some(formula);
        }
        if let Some(result) = self.cache.get(&node) {
            return Some(result.with_polarity(!formula.is_negated()));
        }
        let result = match self.graph.get_formula_node(node).clone() {
            FormulaNode::And(_) => self.rewrite_conjunction(node)?,
            FormulaNode::Exists(pattern) => {
                let guards = pattern
                    .guards
                    .iter()
                    .map(|&guard| self.rewrite_formula(guard))
                    .collect::<Option<Vec<_>>>()?;
                if guards == pattern.guards {
                    node
                } else {
                    self.graph.exists(Pattern { guards, ..pattern.to_shape() })
                }
            }
            _ => node,
        };
        self.cache.insert(node, result);
        Some(result.with_polarity(!formula.is_negated()))
    }

    fn rewrite_conjunction(&mut self, node: Formula) -> Option<Formula> {
        let conjuncts = self.graph.collect_conjuncts(node);
        self.fuel = self.fuel.checked_sub(conjuncts.len())?;
        // A negated pair is a binary clause, which is better for propagation and counting if left unmerged.
        let is_pair = conjuncts.len() == 2;
        let mut parts = Vec::new();
        let mut modalities_by_edge = IndexMap::<&[Atom], Vec<_>, FxBuildHasher>::default();
        for part in conjuncts {
            match self.graph.get_formula_node(part) {
                FormulaNode::Exists(edge) if part.is_negated() && edge.is_edge() && !is_pair => {
                    modalities_by_edge.entry(&edge.atoms).or_default().push((part, edge.guards[1]));
                }
                _ => parts.push(part),
            }
        }
        let mut groups = Vec::new();
        for (atoms, modalities) in modalities_by_edge {
            match modalities[..] {
                [(modality, _)] => parts.push(modality),
                _ => groups.push((Pattern::new(2, atoms.to_vec()), modalities)),
            }
        }
        for (mut edge, modalities) in groups {
            edge.guards[1] = self.graph.or(modalities.into_iter().map(|(_, guard)| guard));
            parts.push(!self.graph.exists(edge));
        }
        let parts = parts.into_iter().map(|part| self.rewrite_formula(part)).collect::<Option<Vec<_>>>()?;
        Some(self.graph.and(parts))
    }
}
