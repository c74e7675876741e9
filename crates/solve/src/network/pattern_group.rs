//! Pattern groups: the tuples around a node that binders of one shape range over, and their numbering as
//! candidates.

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::data::{Relation, Schema};
use dhncheck_core::term::{Atom, AtomPredicate, Pattern, TermGraph, Variable};
use itertools::Itertools;
use smallvec::SmallVec;

const MAX_CANDIDATES: usize = 2_000_000;
const MAX_MATCH_COUNT: u64 = 10_000;
/// The maximum number of distinct atoms between two nodes in the neighbour group.
const MAX_EDGE_ATOMS: usize = 14;
/// The maximum number of edge types: subsets of those atoms that the column types allow.
const MAX_EDGE_TYPES: usize = 255;
/// The maximum number of variable maps that are tested for a homomorphism between two shapes.
const MAX_VARIABLE_MAPS: usize = 50_000;
const MAX_SYMMETRIES: usize = 6;

/// Pattern shapes whose matches are enumerated together: either one shape, or the *neighbour group*, which has one
/// shape per edge type.
pub struct PatternGroup {
    /// Patterns of equal size, without guards or factors. No tuple matches two of them.
    pub shapes: Vec<Pattern>,
    /// The maximum number of tuples, if the group is *counted*. If `None`, only their presence is tracked.
    pub max_count: Option<u64>,
    /// The variable permutations that fix the root and map tuples to tuples. The identity is first.
    pub symmetries: Vec<Vec<Variable>>,
}

impl PatternGroup {
    /// Creates the uncounted group for the shape of `pattern`.
    pub fn from_shape(graph: &TermGraph, pattern: &Pattern) -> Self {
        let shape = pattern.to_shape();
        let mut symmetries = find_homomorphisms(graph, &shape, &shape);
        symmetries.retain(|map| map[0] == 0 && map.iter().all_unique());
        // Averaging over a subset of the symmetries is also sound.
        symmetries.truncate(MAX_SYMMETRIES);
        Self { shapes: vec![shape], max_count: None, symmetries }
    }

    /// Creates the group of the non-root nodes that the one-edge `patterns` can match, of which there are at most
    /// `degree`. Returns `None` if there is no edge type, or more than the limits allow.
    pub fn from_edge_patterns<'a>(
        schema: &Schema,
        patterns: impl Iterator<Item = &'a Pattern>,
        degree: usize,
    ) -> Option<Self> {
        let as_fact = |atom: &Atom| {
            Some(Atom { predicate: AtomPredicate::Fact(atom.predicate.relation()?), ..atom.clone() })
        };
        let facts = patterns.flat_map(|pattern| &pattern.atoms).filter_map(as_fact);
        let facts = facts
            .flat_map(|fact| [fact.rename_variables(schema, |variable| 1 - variable), fact])
            .sorted()
            .dedup()
            .collect_vec();
        let build_edge_shape = |mask: usize| {
            let signed_atom = |(bit, fact): (usize, &Atom)| match mask >> bit & 1 {
                1 => fact.clone(),
                _ => fact.negated(),
            };
            let different = Atom::new(AtomPredicate::NotEqual, [0, 1]);
            Pattern::new(2, facts.iter().enumerate().map(signed_atom).chain([different]).sorted().collect())
        };
        let shapes =
            (facts.len() <= MAX_EDGE_ATOMS).then(|| (1..1 << facts.len()).map(build_edge_shape).collect())?;
        let mut group = Self { shapes, max_count: Some(degree as u64), symmetries: vec![vec![0, 1]] };
        let mut constraints = group.collect_entity_constraints(schema).into_iter();
        group.shapes.retain(|_| {
            constraints.next().is_some_and(|constraints| {
                constraints.iter().unique().map(|constraint| constraint.0).all_unique()
            })
        });
        (1..=MAX_EDGE_TYPES).contains(&group.shapes.len()).then_some(group)
    }

    /// Returns, for each shape, the (variable, entity) pairs that the column types require.
    pub fn collect_entity_constraints(&self, schema: &Schema) -> Vec<Vec<(Variable, Relation)>> {
        let get_atom_constraints = |atom: &Atom| {
            let AtomPredicate::Fact(relation) = atom.predicate else { return Vec::new() };
            let columns = atom.variables.iter().enumerate();
            columns
                .flat_map(|(column, &variable)| {
                    schema.iter_column_types(relation, column).map(move |entity| (variable, entity))
                })
                .collect()
        };
        self.shapes.iter().map(|shape| shape.atoms.iter().flat_map(get_atom_constraints).collect()).collect()
    }

    /// Returns the ordered pairs of variables that are bound to different nodes in every tuple.
    pub fn find_distinct_pairs(&self, graph: &TermGraph) -> Vec<[Variable; 2]> {
        let is_distinct = |pair: &[Variable; 2]| {
            let different = Atom::new(AtomPredicate::NotEqual, pair.iter().copied().sorted());
            self.shapes.iter().all(|shape| {
                shape.atoms.contains(&different) || graph.has_irreflexive_atom(&shape.atoms, pair)
            })
        };
        (0..self.shapes[0].variable_count())
            .array_combinations()
            .flat_map(|[a, b]| [[a, b], [b, a]])
            .filter(is_distinct)
            .collect()
    }

    /// Whether each match of `pattern`, other than the root itself, is a tuple of this neighbour group.
    pub fn covers_edge_pattern(&self, pattern: &Pattern) -> bool {
        let occurs_in_shape = |atom: &Atom| self.shapes.iter().any(|shape| shape.atoms.contains(atom));
        let is_determined = |atom: &Atom| occurs_in_shape(atom) || occurs_in_shape(&atom.negated());
        pattern.is_edge() && pattern.atoms.iter().all(is_determined)
    }
}

/// Returns variable maps under which every match of `to` is a match of `from`. The list is complete unless there
/// are more than `MAX_VARIABLE_MAPS` maps to test.
pub fn find_homomorphisms(graph: &TermGraph, from: &Pattern, to: &Pattern) -> Vec<Vec<Variable>> {
    let preserves_atoms = |map: &Vec<Variable>| {
        from.atoms.iter().map(|atom| atom.rename_variables(graph.schema(), |variable| map[variable])).all(
            |image| {
                to.atoms.contains(&image)
                    || image.predicate == AtomPredicate::NotEqual
                        && !image.is_diagonal()
                        && graph.has_irreflexive_atom(&to.atoms, &image.variables)
            },
        )
    };
    let maps = (0..from.variable_count()).map(|_| 0..to.variable_count()).multi_cartesian_product();
    let identity = (from == to).then(|| (0..from.variable_count()).collect());
    identity.into_iter().chain(maps.take(MAX_VARIABLE_MAPS).filter(preserves_atoms)).unique().collect()
}

/// The numbering of a group's *candidates*, each of which is a shape and a node type for each bound variable. A
/// counted group has one extra candidate, the last, which represents an empty slot.
#[derive(Clone, Copy, Default)]
pub struct CandidateEncoding {
    pub type_count: usize,
    /// The number of bound variables.
    pub variable_count: usize,
    /// The number of candidates, excluding the empty slot.
    pub tuple_count: usize,
    pub len: usize,
}

impl CandidateEncoding {
    pub fn new(group: &PatternGroup, type_count: usize) -> Result<Self, AbortReason> {
        check_size(
            "counted matches at one value",
            group.max_count.unwrap_or(0) as usize,
            MAX_MATCH_COUNT as usize,
        )?;
        let variable_count = group.shapes[0].variable_count() - 1;
        let tuple_count = type_count
            .checked_pow(variable_count as u32)
            .and_then(|count_per_shape| count_per_shape.checked_mul(group.shapes.len()));
        let tuple_count = tuple_count.unwrap_or(usize::MAX);
        check_size("tuples of node types", tuple_count, MAX_CANDIDATES)?;
        Ok(Self {
            type_count,
            variable_count,
            tuple_count,
            len: tuple_count + usize::from(group.max_count.is_some()),
        })
    }

    /// Returns the index of the candidate with this `shape` and these `types` of its bound variables.
    pub fn encode(&self, shape: usize, types: impl IntoIterator<Item = usize>) -> usize {
        types.into_iter().fold(shape, |index, node_type| index * self.type_count + node_type)
    }

    /// Returns the shape of `candidate` and the type of each variable. Variable 0 has the type `root`.
    pub fn decode(&self, mut candidate: usize, root: usize) -> (usize, SmallVec<usize, 4>) {
        let mut types: SmallVec<_, 4> = std::iter::repeat_n(root, self.variable_count + 1).collect();
        for node_type in types[1..].iter_mut().rev() {
            (candidate, *node_type) = (candidate / self.type_count, candidate % self.type_count);
        }
        (candidate, types)
    }
}
