//! Compares the data scope with an exhaustive enumeration of edits on small random databases.

use std::collections::BTreeSet;
use std::fs;

use dhncheck::{Bounds, Check, DataOptions, Example, Kind, Options, Verdict, Workspace};
use dhncheck_core::number::Rational;
use fastrand::Rng;
use itertools::Itertools;
use rayon::prelude::*;

use super::engines::{ALL_AGGREGATES, create_generator, list_all_schemas};
use super::get_seeds;
use super::reference::{BoolExpr, NumberExpr};
use super::schema::{TestDatabase, TestSchema};
use crate::command::{TestDirectory, build_tick_options};

type TestFact = (&'static str, Vec<usize>);

/// A change of the reference model. An inserted row is a node above those of the data.
#[derive(Clone, Debug, PartialEq)]
enum Edit {
    Toggle(TestFact),
    DeleteRow(usize),
    /// The node, and its facts.
    InsertRow(usize, Vec<TestFact>),
}

struct DataCase {
    seed: u64,
    schema: TestSchema,
    goal: BoolExpr,
    assumption: Option<BoolExpr>,
    bounds: Bounds,
    data: TestDatabase,
    max_edits: usize,
    max_edits_per_value: Option<usize>,
    insertable: Vec<&'static str>,
    deletable: Vec<&'static str>,
    /// The absolute noise on each feature.
    noise: Option<Rational>,
}

/// An edited database, with the node of the data that each of its nodes is, if any.
struct EditedDatabase {
    database: TestDatabase,
    original_nodes: Vec<Option<usize>>,
}

impl DataCase {
    fn generate(seed: u64, schemas: &[TestSchema]) -> Self {
        let mut generator = create_generator(seed, schemas, 2, ALL_AGGREGATES);
        generator.allows_negation = true;
        generator.allows_disconnected = true;
        generator.allows_extreme_constants = seed.is_multiple_of(8);
        let schema = generator.schema;
        let goal = match generator.rng.bool() {
            true => generator.generate_formula(0, 2),
            false => {
                let neurons = [(); 2].map(|()| generator.generate_neuron(0, 2));
                BoolExpr::Compare(
                    neurons[0].clone().into(),
                    ">",
                    NumberExpr::Apply("relu", neurons[1].clone().into()).into(),
                )
            }
        };
        let assumption = generator.generate_formula(0, 1);
        let rng = &mut generator.rng;
        let databases = schema.get_small_databases();
        let data = databases[databases.len() - 1 - rng.usize(..databases.len().min(300))].clone();
        let bounds = Bounds {
            max_degree: (rng.u8(..5) == 0).then(|| rng.usize(1..=2)),
            max_size: (rng.u8(..6) == 0).then_some(data.size + rng.usize(..2)),
            active_domain: rng.u8(..6) == 0,
        };
        let is_satisfied =
            |assumption: &BoolExpr| (0..data.size).all(|node| assumption.evaluate(&data, &[node]));
        let relations =
            schema.get_labels().iter().copied().chain(schema.get_edge_relations().iter().map(|edge| edge.0));
        let [insertable, deletable] =
            [(); 2].map(|()| relations.clone().filter(|_| rng.bool()).collect_vec());
        Self {
            seed,
            schema,
            goal,
            assumption: Some(assumption).filter(is_satisfied),
            bounds: if schema.is_in_scope(&data, bounds) { bounds } else { Bounds::default() },
            max_edits: if insertable.is_empty() && deletable.is_empty() { 0 } else { rng.usize(1..=2) },
            max_edits_per_value: (rng.u8(..4) == 0).then_some(1),
            noise: (!schema.get_features().is_empty() && rng.u8(..4) > 0)
                .then(|| Rational::from(rng.u8(1..=3)) / Rational::from(6)),
            data,
            insertable,
            deletable,
        }
    }

    fn is_entity(&self, name: &str) -> bool {
        self.schema.get_declarations().starts_with("entity") && ["P", "Q"].contains(&name)
    }

    /// Whether `fact` is part of the row of `node`.
    fn is_row_fact(&self, (_, row): &TestFact, node: usize) -> bool {
        row[0] == node && (row.len() == 1 || self.schema.has_key())
    }

    fn list_possible_facts(&self, node_count: usize) -> Vec<TestFact> {
        let labels =
            self.schema.get_labels().iter().filter(|name| !self.is_entity(name)).map(|&name| (name, 1));
        let list_facts = |(name, arity)| {
            (0..arity).map(|_| 0..node_count).multi_cartesian_product().map(move |row| (name, row))
        };
        let facts = labels.chain(self.schema.get_edge_relations().iter().copied()).flat_map(list_facts);
        facts.filter(|(name, row)| !self.schema.is_symmetric(name) || row[0] <= row[1]).collect()
    }

    fn list_possible_edits(&self) -> Vec<Edit> {
        let growing_entities = self.insertable.iter().filter(|name| self.is_entity(name)).collect_vec();
        let node_count = self.data.size + if growing_entities.is_empty() { 0 } else { self.max_edits };
        let facts = self.list_possible_facts(node_count);
        let may_toggle = |fact: &&TestFact| match self.data.facts.contains(fact) {
            true => self.deletable.contains(&fact.0),
            false => {
                self.insertable.contains(&fact.0)
                    && !(self.data.size..node_count).any(|node| self.is_row_fact(fact, node))
            }
        };
        let mut edits = facts.iter().filter(may_toggle).cloned().map(Edit::Toggle).collect_vec();
        let may_delete = |&node: &usize| {
            self.deletable.iter().any(|&name| self.is_entity(name) && self.data.contains_fact(name, &[node]))
        };
        edits.extend((0..self.data.size).filter(may_delete).map(Edit::DeleteRow));
        for (node, &&entity) in (self.data.size..node_count).cartesian_product(&growing_entities) {
            let row_facts = facts.iter().filter(|fact| self.is_row_fact(fact, node)).cloned();
            let subsets = row_facts.powerset().filter(|subset| subset.len() <= 2);
            edits.extend(
                subsets.map(|subset| Edit::InsertRow(node, [vec![(entity, vec![node])], subset].concat())),
            );
        }
        edits
    }

    fn list_affected_nodes(&self, edit: &Edit) -> BTreeSet<usize> {
        match edit {
            Edit::Toggle((_, row)) => row.iter().copied().collect(),
            Edit::DeleteRow(node) => self
                .data
                .facts
                .iter()
                .filter(|fact| self.is_row_fact(fact, *node))
                .flat_map(|fact| fact.1.clone())
                .collect(),
            Edit::InsertRow(_, facts) => facts.iter().flat_map(|fact| fact.1.clone()).collect(),
        }
    }

    /// Returns `None` if the edits exceed the limit for each value, or leave a fact about a node that does not exist.
    fn apply_edits(&self, edits: &[&Edit]) -> Option<EditedDatabase> {
        let occurrences = edits.iter().flat_map(|edit| self.list_affected_nodes(edit)).counts();
        if self.max_edits_per_value.is_some_and(|limit| occurrences.values().any(|&count| count > limit)) {
            return None;
        }
        let mut facts = self.data.facts.clone();
        let mut nodes = (0..self.data.size).collect_vec();
        for edit in edits {
            match edit {
                Edit::Toggle((name, row)) => {
                    let reverse = self.schema.is_symmetric(name).then(|| vec![row[1], row[0]]);
                    for row in reverse.into_iter().chain([row.clone()]) {
                        if self.data.contains_fact(name, &row) {
                            facts.remove(&(*name, row))
                        } else {
                            facts.insert((name, row))
                        };
                    }
                }
                Edit::DeleteRow(node) => {
                    nodes.retain(|other| other != node);
                    facts.retain(|fact| !(self.is_row_fact(fact, *node) && self.data.facts.contains(fact)));
                }
                Edit::InsertRow(node, _) if nodes.contains(node) => return None,
                Edit::InsertRow(node, row_facts) => {
                    nodes.push(*node);
                    facts.extend(row_facts.iter().cloned());
                }
            }
        }
        let renumber = |node: &usize| nodes.iter().position(|other| other == node);
        let facts = facts
            .into_iter()
            .map(|(name, row)| Some((name, row.iter().map(renumber).collect::<Option<_>>()?)));
        let features = self
            .data
            .feature_values
            .iter()
            .filter_map(|((name, node), number)| Some(((*name, renumber(node)?), number.clone())));
        Some(EditedDatabase {
            database: TestDatabase {
                size: nodes.len(),
                facts: facts.collect::<Option<_>>()?,
                feature_values: features.collect(),
            },
            original_nodes: nodes.iter().map(|&node| (node < self.data.size).then_some(node)).collect(),
        })
    }

    /// Gives the inserted rows random features, and moves the others at random within the noise.
    fn sample_features(&self, edited: &EditedDatabase, rng: &mut Rng) -> TestDatabase {
        let mut database = self.schema.with_random_features(edited.database.clone(), rng);
        for (key, original) in &edited.database.feature_values {
            let noise = self.noise.clone().unwrap_or_default();
            let number = database.feature_values[key].clone().clamp(original - &noise, original + &noise);
            database.feature_values.insert(*key, number);
        }
        database
    }

    fn is_in_scope(&self, database: &TestDatabase) -> bool {
        self.schema.is_in_scope(database, self.bounds)
            && self
                .assumption
                .iter()
                .all(|assumption| (0..database.size).all(|node| assumption.evaluate(database, &[node])))
    }

    /// For each node of the data, the fewest edits after which its verdict was seen to change; and whether any node of
    /// any database was seen to be accepted.
    fn enumerate_databases(&self) -> (Vec<Option<usize>>, bool) {
        let mut rng = Rng::with_seed(self.seed);
        let mut fewest_edits = vec![None; self.data.size];
        let mut has_accepted_node = false;
        let verdicts = (0..self.data.size).map(|node| self.goal.evaluate(&self.data, &[node])).collect_vec();
        let possible_edits = self.list_possible_edits();
        let sample_count = if self.schema.get_features().is_empty() { 1 } else { 3 };
        for edits in (0..=self.max_edits).flat_map(|count| possible_edits.iter().combinations(count)) {
            let Some(edited) = self.apply_edits(&edits) else { continue };
            let samples = (0..sample_count).map(|_| self.sample_features(&edited, &mut rng));
            for database in samples.filter(|database| self.is_in_scope(database)) {
                for (node, original) in edited.original_nodes.iter().enumerate() {
                    if has_accepted_node && original.is_none_or(|original| fewest_edits[original].is_some()) {
                        continue;
                    }
                    let accepts = self.goal.evaluate(&database, &[node]);
                    has_accepted_node |= accepts;
                    if let Some(original) = original.filter(|&original| accepts != verdicts[original]) {
                        fewest_edits[original].get_or_insert(edits.len());
                    }
                }
            }
        }
        (fewest_edits, has_accepted_node || verdicts.contains(&true))
    }

    fn create_check(&self, kind: Kind, directory: &TestDirectory) -> Check {
        let assumption =
            self.assumption.iter().map(|formula| format!("assume forall v0 {{ {formula} }}\n")).join("");
        directory.write(
            "model.dhn",
            &format!("{}\n{assumption}accept(v0) = {}\n", self.schema.get_declarations(), self.goal),
        );
        directory.write("data.facts", &self.data.to_text());
        let to_strings = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        let data = DataOptions {
            data: Some(directory.path("data.facts")),
            edits: Some(self.max_edits),
            edits_per_value: self.max_edits_per_value.filter(|_| self.max_edits > 0),
            insert: to_strings(&self.insertable),
            delete: to_strings(&self.deletable),
            noise: Vec::from_iter(self.noise.iter().map(|amount| format!("all={amount}"))),
            ..DataOptions::default()
        };
        let options =
            Options { bounds: self.bounds, seed: self.seed, jobs: 1, ..build_tick_options(20_000_000) };
        let mut check =
            Check { data, ..Check::new(kind, vec![directory.path("model.dhn")], Vec::new(), options) };
        check.robustness.computes_radii = true;
        check
    }

    /// The verdict of the reference evaluator at the root of `example`, whose edits must be within the budget.
    fn evaluate_example(&self, example: &Example, workspace: &Workspace) -> bool {
        assert!(example.edits.as_ref().unwrap().edit_count <= self.max_edits);
        self.goal.evaluate(&self.schema.convert_witness(&example.database, workspace.schema()), &[0])
    }

    /// Returns the numbers of values that hold, that fail and that are unknown.
    fn compare_with_enumeration(&self) -> [usize; 3] {
        let directory = TestDirectory::with_files(&[]);
        let check = self.create_check(Kind::Robust, &directory);
        let [model, data] =
            ["model.dhn", "data.facts"].map(|name| fs::read_to_string(directory.path(name)).unwrap());
        let context = format!("seed {}: {:?} {:?}\n{model}{data}", self.seed, check.data, self.bounds);
        let mut workspace = Workspace::new();
        let robustness = match check.run_robustness(&mut workspace, &|_, _| {}) {
            Err(error) if error.message().starts_with("no row of") => return [0; 3],
            result => result.expect(&context),
        };
        let (fewest_edits, has_accepted_node) = self.enumerate_databases();
        // Features are only sampled, so the enumeration may miss a witness.
        let is_exhaustive = self.schema.get_features().is_empty();
        let mut counts = [0; 3];
        for value in &robustness.values {
            let node: usize = robustness.data.names[value.value as usize].parse().unwrap();
            match (&value.verdict, fewest_edits[node]) {
                (Verdict::Holds, None) => counts[0] += 1,
                (Verdict::Fails, Some(edit_count)) if is_exhaustive => {
                    assert_eq!(value.radius, Some(edit_count - 1), "node {node}, {context}");
                    counts[1] += 1;
                }
                (Verdict::Fails, _) if !is_exhaustive => counts[1] += 1,
                (Verdict::Unknown(_), _) if !is_exhaustive => counts[2] += 1,
                unexpected => panic!("node {node}: {unexpected:?}, {context}"),
            }
        }
        if let Some(example) = &robustness.example {
            let root: usize = example.database.names[0].parse().unwrap();
            assert_ne!(
                self.evaluate_example(example, &workspace),
                self.goal.evaluate(&self.data, &[root]),
                "{context}"
            );
        }
        let mut workspace = Workspace::new();
        let answer = self.create_check(Kind::Empty, &directory).run(&mut workspace).expect(&context);
        assert!(answer.verdict != Verdict::Holds || !has_accepted_node, "{context}");
        assert!(
            !is_exhaustive
                || answer.verdict == if has_accepted_node { Verdict::Fails } else { Verdict::Holds },
            "{context}"
        );
        assert!(answer.example.iter().all(|example| self.evaluate_example(example, &workspace)), "{context}");
        counts
    }
}

/// The library is called from every worker of the global pool, so this also tests that it does not deadlock there.
fn compare_cases(schemas: &[TestSchema], seed_count: u64) -> [usize; 3] {
    let counts = get_seeds(seed_count)
        .into_par_iter()
        .map(|seed| DataCase::generate(seed, schemas).compare_with_enumeration());
    let totals = counts.reduce(|| [0; 3], |a, b| [a[0] + b[0], a[1] + b[1], a[2] + b[2]]);
    println!("{totals:?} values hold, fail and are unknown");
    totals
}

#[test]
fn edits_of_facts_agree_with_enumeration() {
    let [holds, fails, _] = compare_cases(&list_all_schemas(), 250);
    assert!(holds >= 100 && fails >= 100, "only {holds} hold and {fails} fail");
}

#[test]
fn edits_of_rows_under_keys_agree_with_enumeration() {
    let [holds, fails, _] = compare_cases(&[TestSchema::TypedKeyed], 120);
    assert!(holds >= 40 && fails >= 40, "only {holds} hold and {fails} fail");
}

#[test]
fn noise_is_never_proved_harmless_if_a_sample_changes_the_verdict() {
    let [holds, fails, unknown] = compare_cases(&[TestSchema::Numeric, TestSchema::TypedNumeric], 120);
    assert!(
        holds >= 40 && fails >= 40 && unknown <= 6,
        "{holds} hold, {fails} fail and {unknown} are unknown"
    );
}
