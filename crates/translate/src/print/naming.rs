//! Selects the terms that get a `let` binding.

use dhncheck_core::term::{Formula, FormulaNode, Term, TermGraph, VectorNode};
use rustc_hash::{FxHashMap, FxHashSet};

/// A term with more atoms and operators than this gets a name, even if it is used once.
const MAX_INLINE_SIZE: usize = 14;

/// Returns the subterms of `roots` that would otherwise be printed twice or exceed `MAX_INLINE_SIZE`.
pub fn select_terms_to_name(graph: &TermGraph, roots: impl IntoIterator<Item = Formula>) -> FxHashSet<Term> {
    let terms = graph.collect_subterms(roots.into_iter().map(Term::from));
    let mut use_counts = FxHashMap::<Term, usize>::default();
    for &term in terms.iter().rev() {
        let is_repeated = is_trivial(graph, term) && use_counts.get(&term).is_some_and(|&count| count > 1);
        let copies = if is_repeated || repeats_its_operands(graph, term) { 2 } else { 1 };
        graph
            .get_children(term)
            .into_iter()
            .for_each(|operand| *use_counts.entry(operand).or_default() += copies);
    }
    let mut named = FxHashSet::default();
    let mut sizes = FxHashMap::<Term, usize>::default();
    for term in terms {
        let atom_count: usize = graph.get_patterns(term).iter().map(|pattern| pattern.atoms.len()).sum();
        let size =
            1 + atom_count + graph.get_children(term).iter().map(|operand| sizes[operand]).sum::<usize>();
        let is_shared = use_counts.get(&term).is_some_and(|&count| count > 1);
        let is_named = !is_trivial(graph, term) && (is_shared || size > MAX_INLINE_SIZE);
        named.extend(is_named.then_some(term));
        sizes.insert(term, if is_named { 1 } else { size });
    }
    named
}

/// Whether `term` is always printed inline: a leaf, an indicator, or an affine function of a scalar. Naming a shifted
/// count would also introduce arithmetic into a file of pure logic.
fn is_trivial(graph: &TermGraph, term: Term) -> bool {
    match term {
        Term::Formula(formula) => {
            matches!(graph.get_formula_node(formula), FormulaNode::True | FormulaNode::Label(_))
        }
        Term::Vector(vector) => match graph.get_vector_node(vector) {
            VectorNode::Constant(_) | VectorNode::Feature(_) | VectorNode::Indicator(_) => true,
            _ => graph.width(vector) == 1 && graph.decompose_affine(vector).1 != vector,
        },
    }
}

fn repeats_its_operands(graph: &TermGraph, term: Term) -> bool {
    term.as_vector().is_some_and(|vector| match graph.get_vector_node(vector) {
        VectorNode::IndexSelect(_, indices) => !is_contiguous(indices),
        VectorNode::Aggregate(aggregate) => aggregate.cases.len() > 1 && !aggregate.is_count(),
        _ => false,
    })
}

/// Whether `indices` are consecutive and ascending.
pub fn is_contiguous(indices: &[usize]) -> bool {
    indices.windows(2).all(|pair| pair[1] == pair[0] + 1)
}
