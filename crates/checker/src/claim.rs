//! What a certificate is about, and its structural fingerprint.

use dhncheck_core::data::{Declaration, Schema};
use dhncheck_core::query::{Bounds, Classifier, Question};
use dhncheck_core::term::{Formula, TermGraph};
use itertools::Itertools;

use super::renumber::{RenumberedTerms, renumber_terms};
use super::structural_hash::{Digest, StructuralHashes, hash_integers, hash_parts, hash_rationals};

/// The claim that `question` holds on the databases within `bounds` that meet the declarations and `assumptions`.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub graph: &'a TermGraph,
    pub question: Question<'a>,
    /// Formulas that are true of every value.
    pub assumptions: &'a [Formula],
    pub bounds: Bounds,
}

impl Claim<'_> {
    pub(crate) fn list_accept_formulas(&self) -> Vec<Formula> {
        self.question.classifiers().iter().map(|classifier| classifier.accept).collect()
    }

    /// Calls `work` with the same claim in a graph whose numbering depends only on the structure of the claim.
    pub fn with_canonical_numbering<T>(&self, work: impl FnOnce(Claim) -> T) -> T {
        let RenumberedTerms { graph, roots, assumptions } =
            renumber_terms(self.graph, &self.list_accept_formulas(), self.assumptions);
        let classifiers = std::iter::zip(self.question.classifiers(), roots)
            .map(|(classifier, accept)| Classifier {
                accept,
                score: None,
                entity: None,
                ..classifier.clone()
            })
            .collect_vec();
        let question = self.question.with_classifiers(&classifiers);
        work(Claim { graph: &graph, question, assumptions: &assumptions, bounds: self.bounds })
    }

    /// A hash of the claim, in hexadecimal, that depends neither on term ids nor on the order of declarations or
    /// assumptions. Certificates store it, so the hashed bytes must never change.
    pub fn compute_structural_fingerprint(&self) -> String {
        let accepts = self.list_accept_formulas();
        let roots = accepts.iter().chain(self.assumptions).map(|&formula| formula.into());
        let hashes = StructuralHashes::new(self.graph, roots);
        let get_digest = |&formula: &Formula| hashes.get_signed_digest(formula);
        let tag = match self.question {
            Question::Empty(_) => "empty",
            Question::Nonempty(_) => "nonempty",
            Question::Subsumes(..) => "subsumes",
            Question::Equivalent(..) => "equivalent",
        };
        let Bounds { max_degree, max_size, active_domain } = self.bounds;
        let parts = [
            hash_parts(tag, accepts.iter().map(get_digest)),
            hash_parts("assumptions", self.assumptions.iter().map(get_digest).sorted().dedup()),
            hash_schema(self.graph.schema()),
            hash_integers("max_degree", max_degree),
            hash_integers("max_size", max_size),
            hash_integers("active_domain", [active_domain.into()]),
        ];
        blake3::Hash::from(hash_parts("claim", parts)).to_string()
    }
}

fn hash_schema(schema: &Schema) -> Digest {
    let relations = schema.relations().map(|relation| hash_declaration(schema, &schema[relation]));
    let features = schema.features().map(|feature| {
        let declaration = &schema[feature];
        let range = hash_rationals("range", &[declaration.low.to_rational(), declaration.high.to_rational()]);
        hash_parts("feature", [hash_declaration(schema, &declaration.table), range])
    });
    hash_parts("schema", relations.chain(features).sorted())
}

fn hash_declaration(schema: &Schema, declaration: &Declaration) -> Digest {
    let Declaration { name, columns, is_entity, symmetric, irreflexive, keys, .. } = declaration;
    let column_types = columns.iter().map(|column| column.entity.map_or("", |entity| &schema[entity].name));
    let keys = keys.iter().map(|key| hash_integers("key", key.iter().copied())).sorted().dedup();
    let parts = [
        hash_parts("name", [name]),
        hash_parts("columns", column_types),
        hash_integers("traits", [*is_entity, *symmetric, *irreflexive].map(usize::from)),
        hash_parts("keys", keys),
    ];
    hash_parts("declaration", parts)
}
