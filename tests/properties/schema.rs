//! Test schemas, and the small databases over them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use dhncheck::Bounds;
use dhncheck::data::{NamedDatabase, Schema};
use dhncheck_core::number::Rational;
use fastrand::Rng;
use itertools::Itertools;

/// If a size allows at most this many facts, all its databases are enumerated. Otherwise `SAMPLE_COUNT` are sampled.
const MAX_ENUMERATED_FACTS: usize = 9;
const SAMPLE_COUNT: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TestSchema {
    Digraph,
    Graph,
    TwoRelations,
    Ternary,
    Typed,
    Keyed,
    /// Like `Typed`, with a key that ties each edge to its source.
    TypedKeyed,
    /// With the features `u` and `w`.
    Numeric,
    /// Like `Numeric`, but only one of two entities has `w`.
    TypedNumeric,
}

#[derive(Clone, Debug)]
pub struct TestDatabase {
    pub size: usize,
    pub facts: BTreeSet<(&'static str, Vec<usize>)>,
    /// The value for each feature name and node.
    pub feature_values: BTreeMap<(&'static str, usize), Rational>,
}

impl TestDatabase {
    pub fn contains_fact(&self, name: &'static str, row: &[usize]) -> bool {
        self.facts.iter().any(|fact| fact.1.iter().eq(row) && fact.0 == name)
    }

    pub fn to_text(&self) -> String {
        let facts = self.facts.iter().map(|(name, row)| format!("{name}({})", row.iter().join(", ")));
        let feature_values =
            self.feature_values.iter().map(|((name, value), number)| format!("{name}({value}) = {number}"));
        (0..self.size).map(|value| format!("value {value}")).chain(facts).chain(feature_values).join("\n")
    }
}

fn from_sixths(count: i32) -> Rational {
    Rational::from(count) / Rational::from(6)
}

impl TestSchema {
    pub const BINARY: [Self; 4] = [Self::Digraph, Self::Graph, Self::TwoRelations, Self::Typed];

    pub fn get_declarations(self) -> &'static str {
        match self {
            Self::Digraph => "relation E(a, b) relation P(id) relation Q(id)",
            Self::Graph => "relation E(a, b) symmetric irreflexive relation P(id) relation Q(id)",
            Self::TwoRelations => "relation E(a, b) irreflexive relation F(a, b) symmetric relation P(id)",
            Self::Ternary => "relation T(a, b, c) relation P(id)",
            Self::Typed => "entity P, Q relation E(a: P, b) relation L(id: Q)",
            Self::TypedKeyed => "entity P, Q relation E(a: P, b) key(a) relation L(id: Q)",
            Self::Keyed => "relation E(a, b) key(a) relation P(id)",
            Self::Numeric => {
                "relation E(a, b) relation P(id) feature u(id) in [-1, 2] feature w(id) in [1/2, 3]"
            }
            Self::TypedNumeric => {
                "entity P, Q relation E(a: P, b) feature u(id) in [-1, 2] feature w(id: P) in [1/2, 3]"
            }
        }
    }

    pub fn get_features(self) -> &'static [&'static str] {
        if matches!(self, Self::Numeric | Self::TypedNumeric) { &["u", "w"] } else { &[] }
    }

    /// Each feature and node to which it applies in `database`, with the limits of its range in units of 1/6.
    fn list_feature_ranges(self, database: &TestDatabase) -> Vec<((&'static str, usize), [i32; 2])> {
        let all = self.get_features().iter().copied().cartesian_product(0..database.size);
        let applicable = all.filter(|&(name, value)| {
            self == Self::Numeric || name == "u" || database.contains_fact("P", &[value])
        });
        applicable.map(|key| (key, if key.0 == "u" { [-6, 12] } else { [3, 18] })).collect()
    }

    pub fn with_random_features(self, database: TestDatabase, rng: &mut Rng) -> TestDatabase {
        let mut draw = |[low, high]: [i32; 2]| {
            from_sixths([low, high, rng.i32(low..=high), rng.i32(low..=high)][rng.usize(..4)])
        };
        TestDatabase {
            feature_values: self
                .list_feature_ranges(&database)
                .into_iter()
                .map(|(key, range)| (key, draw(range)))
                .collect(),
            ..database
        }
    }

    pub fn get_labels(self) -> &'static [&'static str] {
        match self {
            Self::Digraph | Self::Graph | Self::TypedNumeric => &["P", "Q"],
            Self::Typed | Self::TypedKeyed => &["P", "Q", "L"],
            _ => &["P"],
        }
    }

    pub fn get_edge_relations(self) -> &'static [(&'static str, usize)] {
        match self {
            Self::TwoRelations => &[("E", 2), ("F", 2)],
            Self::Ternary => &[("T", 3)],
            _ => &[("E", 2)],
        }
    }

    pub fn has_key(self) -> bool {
        matches!(self, Self::Keyed | Self::TypedKeyed)
    }

    pub fn is_symmetric(self, name: &str) -> bool {
        matches!((self, name), (Self::Graph, "E") | (Self::TwoRelations, "F"))
    }

    fn build_database(
        self,
        size: usize,
        facts: impl Iterator<Item = (&'static str, Vec<usize>)>,
    ) -> TestDatabase {
        let mirrored = |(name, row): (&'static str, Vec<usize>)| {
            let mirror = self.is_symmetric(name).then(|| (name, vec![row[1], row[0]]));
            mirror.into_iter().chain([(name, row)])
        };
        TestDatabase { size, facts: facts.flat_map(mirrored).collect(), feature_values: BTreeMap::new() }
    }

    pub fn convert_witness(self, database: &NamedDatabase, schema: &Schema) -> TestDatabase {
        let names = self
            .get_labels()
            .iter()
            .copied()
            .chain(self.get_edge_relations().iter().map(|link| link.0))
            .collect_vec();
        let facts = database.facts().list.into_iter().map(|fact| {
            let name = names.iter().find(|&&name| name == schema[fact.relation].name).unwrap();
            (*name, fact.values.iter().map(|&value| value as usize).collect())
        });
        let feature_values = database.database.feature_table().iter().map(|(feature, value, row)| {
            ((self.get_features()[feature.index()], value as usize), row[0].to_rational())
        });
        TestDatabase {
            feature_values: feature_values.collect(),
            ..self.build_database(database.names.len(), facts)
        }
    }

    /// The subdatabases that lack one fact, or one node other than the root.
    pub fn list_subdatabases(self, database: &TestDatabase) -> Vec<TestDatabase> {
        let is_same_fact = |a: &(_, Vec<_>), b: &(_, Vec<_>)| {
            a == b || self.is_symmetric(a.0) && a.0 == b.0 && a.1.iter().rev().eq(&b.1)
        };
        let without_fact = |removed| TestDatabase {
            facts: database.facts.iter().filter(|fact| !is_same_fact(fact, removed)).cloned().collect(),
            ..database.clone()
        };
        let without_value = |removed: usize| {
            let renumber = |value: usize| value - usize::from(value > removed);
            let facts = database.facts.iter().filter(|fact| !fact.1.contains(&removed));
            let feature_values = database.feature_values.iter().filter(|(key, _)| key.1 != removed);
            TestDatabase {
                size: database.size - 1,
                facts: facts
                    .map(|(name, row)| (*name, row.iter().copied().map(renumber).collect()))
                    .collect(),
                feature_values: feature_values
                    .map(|(&(name, value), number)| ((name, renumber(value)), number.clone()))
                    .collect(),
            }
        };
        database.facts.iter().map(without_fact).chain((1..database.size).map(without_value)).collect()
    }

    /// Whether `database` satisfies the declarations and `bounds`.
    pub fn is_in_scope(self, database: &TestDatabase, bounds: Bounds) -> bool {
        let edges = || database.facts.iter().filter(|fact| fact.0 == "E").map(|fact| (fact.1[0], fact.1[1]));
        let satisfies_declarations = match self {
            Self::Digraph | Self::Ternary | Self::Numeric | Self::Keyed => true,
            Self::Graph | Self::TwoRelations => edges().all(|(a, b)| a != b),
            Self::Typed | Self::TypedKeyed | Self::TypedNumeric => {
                let is_p = |value| database.contains_fact("P", &[value]);
                let typed = |value| {
                    is_p(value) != database.contains_fact("Q", &[value])
                        && !(is_p(value) && database.contains_fact("L", &[value]))
                };
                (0..database.size).all(typed) && edges().all(|edge| is_p(edge.0))
            }
        };
        let iter_neighbours = |value| {
            database.facts.iter().filter(move |fact| fact.1.contains(&value)).flat_map(|fact| &fact.1)
        };
        let in_range = |(key, [low, high]): (_, [i32; 2])| {
            database
                .feature_values
                .get(&key)
                .is_none_or(|n| (from_sixths(low)..=from_sixths(high)).contains(n))
        };
        satisfies_declarations
            && (!self.has_key() || edges().map(|edge| edge.0).all_unique())
            && self.list_feature_ranges(database).into_iter().all(in_range)
            && bounds.max_size.is_none_or(|limit| database.size <= limit)
            && bounds.max_degree.is_none_or(|limit| {
                (0..database.size).all(|v| iter_neighbours(v).unique().count().saturating_sub(1) <= limit)
            })
            && (!bounds.active_domain || (0..database.size).all(|value| iter_neighbours(value).count() > 0))
    }

    /// Databases with up to three nodes, in order of size. They are generated once and cached.
    pub fn get_small_databases(self) -> &'static [TestDatabase] {
        static CACHE: [OnceLock<Vec<TestDatabase>>; 9] = [const { OnceLock::new() }; 9];
        CACHE[self as usize]
            .get_or_init(|| self.generate_databases(&mut Rng::with_seed(0), 3, Bounds::default()))
    }

    /// Databases within `bounds` with up to `max_size` nodes: all of them for small sizes, and a sample for larger
    /// ones.
    pub fn generate_databases(self, rng: &mut Rng, max_size: usize, bounds: Bounds) -> Vec<TestDatabase> {
        let mut all = Vec::new();
        for size in 1..=max_size {
            let rows = |arity| (0..arity).map(|_| 0..size).multi_cartesian_product();
            let relations = self
                .get_labels()
                .iter()
                .map(|&label| (label, 1))
                .chain(self.get_edge_relations().iter().copied());
            let possible_facts = relations.flat_map(|(name, arity)| rows(arity).map(move |row| (name, row)));
            let possible_facts = possible_facts
                .filter(|(name, row)| !self.is_symmetric(name) || row[0] <= row[1])
                .collect_vec();
            if possible_facts.len() <= MAX_ENUMERATED_FACTS {
                all.extend(
                    possible_facts
                        .into_iter()
                        .powerset()
                        .map(|facts| self.build_database(size, facts.into_iter())),
                );
                continue;
            }
            for _ in 0..SAMPLE_COUNT {
                let mut database =
                    TestDatabase { size, facts: BTreeSet::new(), feature_values: BTreeMap::new() };
                if matches!(self, Self::Typed | Self::TypedKeyed | Self::TypedNumeric) {
                    database
                        .facts
                        .extend((0..size).map(|value| (if rng.bool() { "P" } else { "Q" }, vec![value])));
                }
                let (density, relaxed_bounds) = (rng.f64(), Bounds { active_domain: false, ..bounds });
                for fact in rng.choose_multiple(&possible_facts, possible_facts.len()) {
                    let probability = if fact.1.len() == 1 { 0.5 } else { density * density };
                    let larger = (rng.f64() < probability)
                        .then(|| self.build_database(size, database.facts.iter().chain([fact]).cloned()));
                    database =
                        larger.filter(|larger| self.is_in_scope(larger, relaxed_bounds)).unwrap_or(database);
                }
                all.push(database);
            }
        }
        all.retain(|database| self.is_in_scope(database, bounds));
        let copies = if self.get_features().is_empty() { 1 } else { 6 };
        all.into_iter()
            .flat_map(|database| vec![database; copies])
            .map(|database| self.with_random_features(database, rng))
            .collect()
    }
}
