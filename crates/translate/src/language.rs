//! The target logics of a translation.

use dhncheck_core::term::{ConstructFlags, Formula, FormulaNode, Pattern, Term, TermGraph};

/// A logic to translate into.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::EnumString,
    strum::VariantArray,
    strum::IntoStaticStr,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Target {
    /// Boolean operators, and `exists` over positive patterns
    Hml,
    /// The unary negation fragment; every HML formula is one of its formulas
    Unfo,
    /// UNFO, and counts of one variable compared with constants
    Unfoc,
    /// The classifier's own arithmetic, with exact constants; always works
    Arithmetic,
}

/// The constructs that a formula may use in addition to HML.
#[derive(Clone, Copy)]
pub struct LogicFragment {
    /// The maximum number of bound variables in a count; 0 disallows counts.
    pub max_counted_variables: usize,
    pub allows_ratios: bool,
    /// Whether patterns may contain negated facts and `!=`.
    pub allows_negative_atoms: bool,
}

impl LogicFragment {
    pub const HML: Self =
        Self { max_counted_variables: 0, allows_ratios: false, allows_negative_atoms: false };
    pub const UNFOC: Self = Self { max_counted_variables: 1, ..Self::HML };
    /// Pure logic: every construct except arithmetic.
    pub const PURE: Self =
        Self { max_counted_variables: usize::MAX, allows_ratios: true, allows_negative_atoms: true };

    /// Returns the fragment that corresponds to the aggregates and patterns in `formula`.
    pub fn from_classifier(graph: &TermGraph, formula: Formula) -> Self {
        let terms = graph.collect_subterms([formula.into()]);
        Self {
            max_counted_variables: if graph.uses_any(formula, ConstructFlags::SUM) { usize::MAX } else { 0 },
            allows_ratios: graph.uses_any(formula, ConstructFlags::MEAN),
            allows_negative_atoms: !terms
                .into_iter()
                .flat_map(|term| graph.get_patterns(term))
                .all(Pattern::is_positive),
        }
    }

    pub fn allows_pattern(self, pattern: &Pattern) -> bool {
        self.allows_negative_atoms || pattern.is_positive()
    }

    pub fn allows_count(self, pattern: &Pattern) -> bool {
        (pattern.variable_count() - 1).max(1) <= self.max_counted_variables
    }

    pub fn allows(self, graph: &TermGraph, formula: Formula) -> bool {
        graph.collect_subterms([formula.into()]).into_iter().all(|term| {
            graph.get_patterns(term).iter().all(|pattern| self.allows_pattern(pattern))
                && self.allows_node(graph, term)
        })
    }

    /// Every vector is a subterm of some comparison, so only comparisons need checking.
    fn allows_node(self, graph: &TermGraph, term: Term) -> bool {
        let Term::Formula(formula) = term else { return true };
        let &FormulaNode::Positive(number) = graph.get_formula_node(formula) else { return true };
        let (scale, inner, _) = graph.decompose_affine(number);
        match graph.as_count(inner) {
            _ if scale.is_zero() => false,
            Some(count) => count.cases.iter().all(|case| self.allows_count(case)),
            None => self.allows_ratios && graph.as_ratio(inner).is_some(),
        }
    }
}
