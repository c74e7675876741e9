//! Hash-consing of nodes. The properties of a node are computed once, when it is added.

use super::{
    Activation, Aggregate, ConstructFlags, Formula, FormulaNode, Pattern, TermGraph, TermProperties, Vector,
    VectorNode,
};

impl TermGraph {
    /// Returns the id of `node`, and adds the node if it is new.
    pub(super) fn intern_formula(&mut self, node: FormulaNode) -> Formula {
        let index = self.formulas.get_index_of(&node).unwrap_or_else(|| {
            let properties = self.compute_formula_properties(&node);
            self.formulas.push(node, properties)
        });
        Formula(2 * index as u32)
    }

    /// Returns the id of `node`, which has `width` coordinates, and adds the node if it is new.
    pub(super) fn intern_vector(&mut self, node: VectorNode, width: usize) -> Vector {
        let index = self.vectors.get_index_of(&node).unwrap_or_else(|| {
            let properties = self.compute_vector_properties(&node);
            self.total_width += width;
            self.vectors.push(node, (properties, width))
        });
        Vector(index as u32)
    }

    fn compute_formula_properties(&self, node: &FormulaNode) -> TermProperties {
        let properties = match node {
            FormulaNode::Exists(pattern) => self.compute_pattern_properties(pattern),
            FormulaNode::Label(_) => {
                derive_parent_properties(TermProperties::default(), ConstructFlags::DATA)
            }
            FormulaNode::Positive(number) => {
                derive_parent_properties(self.get_properties(*number), ConstructFlags::COMPARISON)
            }
            FormulaNode::True => TermProperties::default(),
            FormulaNode::And(parts) => derive_parent_properties(
                self.merge_properties(parts.iter().copied()),
                ConstructFlags::empty(),
            ),
        };
        TermProperties { polynomial_degree: 0, ..properties }
    }

    fn compute_vector_properties(&self, node: &VectorNode) -> TermProperties {
        let properties = self.compute_base_properties(node);
        let product_degree = |factors: &[Option<Vector>]| {
            factors
                .iter()
                .flatten()
                .fold(0u32, |sum, &factor| sum.saturating_add(self.get_properties(factor).polynomial_degree))
        };
        let degree = match node {
            // These results have a fixed precision, so the degree restarts at 1.
            VectorNode::LayerNorm(..) => 1,
            VectorNode::Activate(activation, _) if matches!(**activation, Activation::Smooth(_)) => 1,
            &VectorNode::Multiply(a, b) => product_degree(&[Some(a), Some(b)]),
            VectorNode::Aggregate(aggregate) => {
                aggregate.cases.iter().map(|case| product_degree(&case.factors)).fold(1, u32::max)
            }
            VectorNode::Indicator(_) | VectorNode::Feature(_) => 1,
            VectorNode::Constant(tensor) => tensor.name().is_some().into(),
            _ => properties.polynomial_degree,
        };
        TermProperties { polynomial_degree: degree, ..properties }
    }

    /// Computes the properties of `node`, with `polynomial_degree` still that of its subterms.
    fn compute_base_properties(&self, node: &VectorNode) -> TermProperties {
        let is_literal = |&vector| self.as_literal_tensor(vector).is_some();
        let constructs = match node {
            VectorNode::Aggregate(aggregate) => return self.compute_aggregate_properties(aggregate),
            VectorNode::Constant(tensor) | VectorNode::Linear(tensor, _) if tensor.has_trained_entries() => {
                ConstructFlags::TRAINED | ConstructFlags::ARITHMETIC
            }
            VectorNode::Constant(tensor) if tensor.name().is_some() => ConstructFlags::ARITHMETIC,
            VectorNode::Constant(_) | VectorNode::Indicator(_) => ConstructFlags::empty(),
            VectorNode::Add(a, b) | VectorNode::Multiply(a, b) if is_literal(a) || is_literal(b) => {
                ConstructFlags::empty()
            }
            VectorNode::Feature(_) => {
                ConstructFlags::NUMERIC_FEATURE | ConstructFlags::DATA | ConstructFlags::ARITHMETIC
            }
            VectorNode::LayerNorm(..) => ConstructFlags::IRRATIONAL | ConstructFlags::ARITHMETIC,
            VectorNode::Activate(activation, _) if matches!(**activation, Activation::Smooth(_)) => {
                ConstructFlags::IRRATIONAL | ConstructFlags::ARITHMETIC
            }
            _ => ConstructFlags::ARITHMETIC,
        };
        derive_parent_properties(self.merge_properties(node.operands()), constructs)
    }

    fn compute_aggregate_properties(&self, aggregate: &Aggregate) -> TermProperties {
        let mut constructs = aggregate.operator.to_construct();
        constructs.set(ConstructFlags::ARITHMETIC, !aggregate.is_count() && !self.is_ratio(aggregate));
        let cases = aggregate.cases.iter().map(|case| self.compute_pattern_properties(case));
        derive_parent_properties(cases.fold(TermProperties::default(), TermProperties::merge), constructs)
    }

    fn compute_pattern_properties(&self, pattern: &Pattern) -> TermProperties {
        let variable_properties = |(variable, distance): (usize, Option<u32>)| {
            let subterms = self.merge_properties(pattern.iter_terms_at(variable));
            TermProperties {
                radius: distance.zip(subterms.radius).map(|(d, r)| d + r),
                binder_depth: subterms.binder_depth + 1,
                ..subterms
            }
        };
        let per_variable = pattern.compute_root_distances().into_iter().enumerate().map(variable_properties);
        let size_flag = if pattern.variable_count() > 2 {
            ConstructFlags::LARGE_PATTERN
        } else {
            ConstructFlags::empty()
        };
        derive_parent_properties(
            per_variable.fold(TermProperties::default(), TermProperties::merge),
            pattern.collect_constructs() | ConstructFlags::DATA | size_flag,
        )
    }
}

/// Returns the properties of a node that uses `constructs`, given the combined properties of its `operands`.
fn derive_parent_properties(operands: TermProperties, constructs: ConstructFlags) -> TermProperties {
    TermProperties { constructs: operands.constructs | constructs, height: operands.height + 1, ..operands }
}
