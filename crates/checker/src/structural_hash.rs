//! Hashes of terms that depend only on their structure.
//!
//! Relations and features are hashed by name, tensors by their entries, commutative operands in sorted order, and
//! patterns up to renaming of their variables. Certificates store these hashes, so the hashed bytes must never change.
//! Soundness does not depend on them: a collision can only make a valid certificate fail.

use blake3::Hasher;
use dhncheck_core::number::{Rational, Smooth, Tensor};
use dhncheck_core::term::{
    Activation, AggregateOp, Atom, AtomPredicate, Formula, FormulaNode, Pattern, Term, TermGraph, Vector,
    VectorNode,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;

pub type Digest = [u8; 32];

/// The number of bytes of a digest that name a term in a certificate.
const NAME_BYTE_COUNT: usize = 8;

/// Hashes `tag` and `parts`, each with its length.
pub(crate) fn hash_parts(tag: &str, parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Digest {
    let mut hasher = Hasher::new();
    let mut append = |bytes: &[u8]| _ = hasher.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
    append(tag.as_bytes());
    parts.into_iter().for_each(|part| append(part.as_ref()));
    hasher.finalize().into()
}

pub(crate) fn hash_integers(tag: &str, integers: impl IntoIterator<Item = usize>) -> Digest {
    hash_parts(tag, integers.into_iter().map(|integer| (integer as u64).to_le_bytes()))
}

pub(crate) fn hash_rationals<'a>(tag: &str, rationals: impl IntoIterator<Item = &'a Rational>) -> Digest {
    let format_rational =
        |rational: &Rational| format!("{:x}/{:x}", rational.numerator(), rational.denominator());
    hash_parts(tag, rationals.into_iter().map(format_rational))
}

fn hash_tensor(tensor: &Tensor) -> Digest {
    let shape = hash_integers("columns", [tensor.column_count()]);
    hash_parts("tensor", [shape, hash_rationals("entries", &tensor.to_rationals())])
}

fn hash_activation(activation: &Activation) -> Digest {
    match activation {
        Activation::Leaky(slope) => hash_rationals("leaky", [slope.rational()]),
        Activation::Clamp(low, high) => hash_rationals("clamp", [low.rational(), high.rational()]),
        Activation::Smooth(Smooth::Sigmoid) => hash_rationals("sigmoid", []),
        Activation::Smooth(Smooth::Tanh) => hash_rationals("tanh", []),
        Activation::Smooth(Smooth::Gelu) => hash_rationals("gelu", []),
        Activation::Smooth(Smooth::Rsqrt) => hash_rationals("rsqrt", []),
    }
}

/// The digests of some terms and of all their subterms.
pub struct StructuralHashes {
    digests: FxHashMap<Term, Digest>,
}

impl StructuralHashes {
    pub fn new(graph: &TermGraph, roots: impl IntoIterator<Item = Term>) -> Self {
        let mut hashes = Self { digests: FxHashMap::default() };
        for term in graph.collect_subterms(roots.into_iter().chain([Formula::TRUE.into()])) {
            let digest = match term {
                Term::Formula(formula) => hashes.hash_formula_node(graph, formula),
                Term::Vector(vector) => hashes.hash_vector_node(graph, vector),
            };
            hashes.digests.insert(term, digest);
        }
        hashes
    }

    pub fn get_digest(&self, term: impl Into<Term>) -> Digest {
        self.digests[&term.into()]
    }

    /// The digest of `formula` with its sign.
    pub fn get_signed_digest(&self, formula: Formula) -> Digest {
        let digest = self.get_digest(formula);
        if formula.is_negated() { hash_parts("not", [digest]) } else { digest }
    }

    /// The name of `term` in a certificate, if it was hashed.
    pub fn get_name(&self, term: Term) -> Option<String> {
        let digest = self.digests.get(&term)?;
        Some(digest[..NAME_BYTE_COUNT].iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// Maps each name to its term.
    pub(crate) fn build_name_index(&self) -> FxHashMap<String, Term> {
        self.digests.keys().sorted().filter_map(|&term| Some((self.get_name(term)?, term))).collect()
    }

    fn hash_formula_node(&self, graph: &TermGraph, formula: Formula) -> Digest {
        match graph.get_formula_node(formula) {
            FormulaNode::True => hash_parts("and", [""; 0]),
            &FormulaNode::Label(relation) => hash_parts("label", [&graph.schema()[relation].name]),
            FormulaNode::And(parts) => {
                hash_parts("and", parts.iter().map(|&part| self.get_signed_digest(part)).sorted())
            }
            FormulaNode::Exists(pattern) => hash_parts("exists", [self.hash_pattern(graph, pattern)]),
            &FormulaNode::Positive(number) => hash_parts("positive", [self.get_digest(number)]),
        }
    }

    fn hash_vector_node(&self, graph: &TermGraph, vector: Vector) -> Digest {
        let operands = graph.get_operands(vector.into()).into_iter().map(|operand| self.get_digest(operand));
        match graph.get_vector_node(vector) {
            VectorNode::Constant(tensor) => hash_parts("constant", [hash_tensor(tensor)]),
            &VectorNode::Indicator(formula) => hash_parts("indicator", [self.get_signed_digest(formula)]),
            &VectorNode::Feature(feature) => hash_parts("feature", [graph.schema()[feature].name()]),
            VectorNode::Concat(_) => hash_parts("concat", operands),
            VectorNode::IndexSelect(_, indices) => {
                hash_parts("select", operands.chain([hash_integers("indices", indices.iter().copied())]))
            }
            VectorNode::Linear(matrix, _) => hash_parts("linear", operands.chain([hash_tensor(matrix)])),
            VectorNode::Add(..) => hash_parts("add", operands.sorted()),
            VectorNode::Multiply(..) => hash_parts("multiply", operands.sorted()),
            VectorNode::Activate(activation, _) => {
                hash_parts("activate", operands.chain([hash_activation(activation)]))
            }
            VectorNode::LayerNorm(_, epsilon) => {
                hash_parts("layer_norm", operands.chain([hash_rationals("epsilon", [epsilon.rational()])]))
            }
            VectorNode::Aggregate(aggregate) => {
                let tag = match aggregate.operator {
                    AggregateOp::Sum => "sum",
                    AggregateOp::Mean => "mean",
                    AggregateOp::Max => "max",
                };
                let cases = aggregate.cases.iter().map(|case| self.hash_pattern(graph, case)).sorted();
                hash_parts(tag, cases.chain([hash_integers("width", [aggregate.width])]))
            }
        }
    }

    /// Hashes `pattern` by colour refinement of its variables.
    fn hash_pattern(&self, graph: &TermGraph, pattern: &Pattern) -> Digest {
        let variables = 0..pattern.variable_count();
        let compute_initial_colour = |variable: usize| {
            let guard = match pattern.guards[variable] {
                Formula::TRUE => Digest::default(),
                guard => self.get_signed_digest(guard),
            };
            let factor = pattern.factors[variable].map(|factor| self.get_digest(factor)).unwrap_or_default();
            hash_parts(if variable == 0 { "root" } else { "variable" }, [guard, factor])
        };
        let mut colours = variables.clone().map(compute_initial_colour).collect_vec();
        for _ in variables.clone() {
            let refine_colour = |variable: usize| {
                let atoms = pattern.atoms.iter().filter(|atom| atom.variables.contains(&variable));
                let atoms = atoms.map(|atom| hash_atom(graph, atom, &colours, variable)).sorted();
                hash_parts("colour", atoms.chain([colours[variable]]))
            };
            colours = variables.clone().map(refine_colour).collect();
        }
        hash_parts("pattern", colours.into_iter().sorted())
    }
}

/// Hashes `atom` with the `colours` of its arguments, among which `marked_variable` is distinguished.
fn hash_atom(graph: &TermGraph, atom: &Atom, colours: &[Digest], marked_variable: usize) -> Digest {
    let get_colour =
        |&variable: &usize| if variable == marked_variable { Digest::default() } else { colours[variable] };
    let mut arguments = atom.variables.iter().map(get_colour).collect_vec();
    let declaration = atom.predicate.relation().map(|relation| &graph.schema()[relation]);
    if declaration.is_none_or(|declaration| declaration.symmetric) {
        arguments.sort_unstable();
    }
    let tag = match atom.predicate {
        AtomPredicate::Fact(_) => "fact",
        AtomPredicate::NegatedFact(_) => "negated_fact",
        AtomPredicate::NotEqual => "not_equal",
        AtomPredicate::Equal => "equal",
    };
    let relation = hash_parts("relation", declaration.map(|declaration| &declaration.name));
    hash_parts(tag, arguments.into_iter().chain([relation]))
}
