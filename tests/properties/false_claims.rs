//! False claims about random dense networks. Hill climbing supplies a counterexample to each, so `holds` is always wrong.
//!
//! Each claim says that the score is never as close to an extreme as it is on the counterexample.

use std::time::Duration;

use dhncheck::{Bounds, EngineKind, Options, Question, Verdict, Workspace};
use fastrand::Rng;
use itertools::Itertools;
use rayon::prelude::*;

use super::dense::{DenseDatabase, DenseNetwork, choose, format_binder};
use super::get_seeds;
use crate::command::{build_tick_options, is_internal_error};
use crate::propagation::ATTACK_BLOCKER;

const HILL_CLIMB_STEP_COUNT: usize = 250;
const RELATIVE_EPSILON: f64 = 1e-8;
const MAX_TICKS: u64 = 100_000;
/// Z3 counts few ticks for arithmetic on long rationals, so the engines that call it also get a timeout. The count of
/// proved claims does not depend on it.
const Z3_TIMEOUT: Duration = Duration::from_millis(200);
const RULE_GUARDS: [&str; 5] = ["", " and Q(y)", " and not P(y)", " and guard(y)", " and not guard(y)"];

/// The declarations, assumptions and bounds of a case.
#[derive(Debug)]
struct Scope {
    is_symmetric: bool,
    is_irreflexive: bool,
    has_entities: bool,
    has_key: bool,
    has_features: bool,
    has_exclusive_labels: bool,
    max_successor_count: Option<usize>,
    bounds: Bounds,
}

impl Scope {
    fn generate(rng: &mut Rng, size: usize) -> Self {
        let max_degree = choose(rng, &[None, None, Some(1), Some(2), Some(2), Some(3)]);
        Self {
            is_symmetric: rng.bool(),
            is_irreflexive: rng.bool(),
            has_entities: rng.u8(..4) == 0,
            has_key: rng.u8(..3) == 0,
            has_features: rng.bool(),
            has_exclusive_labels: rng.u8(..5) == 0,
            max_successor_count: (rng.u8(..4) == 0).then(|| rng.usize(1..=3)),
            bounds: Bounds {
                max_degree,
                max_size: (size < 4 && rng.u8(..3) == 0).then_some(size),
                active_domain: false,
            },
        }
    }

    fn format_declarations(&self) -> String {
        let include = |condition: bool, text: &'static str| if condition { text } else { "" };
        let (type_a, type_b) = (include(self.has_entities, ": A"), include(self.has_entities, ": B"));
        let lines = [
            include(self.has_entities, "entity A, B").into(),
            format!(
                "relation E(a, b){}{}",
                include(self.is_symmetric, " symmetric"),
                include(self.is_irreflexive, " irreflexive")
            ),
            format!("relation F(a{type_a}, b{type_b}){}", include(self.has_key, " key(a)")),
            format!("relation P(id) relation Q(id) feature f[2](id{type_a}) in [-0.5, 1]"),
            format!("let guard(x) = {}", if self.has_features { "f(x)[0] > 0.25" } else { "false" }),
            include(self.has_exclusive_labels, "assume forall x { not (P(x) and Q(x)) }").into(),
            self.max_successor_count
                .map(|count| format!("assume forall x {{ count y {{ E(x, y) }} <= {count} }}"))
                .unwrap_or_default(),
        ];
        lines.join("\n") + "\n"
    }

    fn contains(&self, database: &DenseDatabase) -> bool {
        let [edges, f_edges] = &database.edges;
        let is_entity_a = |value: usize| database.labels[value][2];
        (0..database.size).all(|value| {
            let count = |is_counted: &dyn Fn(usize) -> bool| {
                (0..database.size).filter(|&other| is_counted(other)).count()
            };
            let is_adjacent = |other: usize| {
                other != value
                    && database.edges.iter().any(|matrix| matrix[value][other] || matrix[other][value])
            };
            let has_wrong_type =
                |other: usize| f_edges[value][other] && (!is_entity_a(value) || is_entity_a(other));
            let violations = [
                self.is_irreflexive && edges[value][value],
                self.has_key && count(&|other| f_edges[value][other]) > 1,
                self.has_entities && count(&has_wrong_type) > 0,
                (!self.has_features || self.has_entities && !is_entity_a(value))
                    && database.features[value] != [0.0; 2],
                self.has_exclusive_labels && database.labels[value][..2] == [true; 2],
                self.max_successor_count.is_some_and(|limit| count(&|other| edges[value][other]) > limit),
                self.bounds.max_degree.is_some_and(|limit| count(&is_adjacent) > limit),
            ];
            !violations.contains(&true)
        })
    }

    /// A copy with one or two random changes, which may be out of scope.
    fn mutate(&self, database: &DenseDatabase, rng: &mut Rng) -> DenseDatabase {
        let mut copy = database.clone();
        for _ in 0..rng.usize(1..=2) {
            let (value, other) = (rng.usize(..copy.size), rng.usize(..copy.size));
            match rng.usize(..if self.has_features { 7 } else { 5 }) {
                relation @ 0..=2 => {
                    let matrix = &mut copy.edges[relation / 2];
                    matrix[value][other] ^= true;
                    if relation < 2 && self.is_symmetric {
                        matrix[other][value] = matrix[value][other];
                    }
                }
                3 | 4 => copy.labels[value][rng.usize(..3)] ^= true,
                _ => {
                    let number = &mut copy.features[value][rng.usize(..2)];
                    *number = (*number + f64::from(rng.i32(-96..=96)) / 64.0).clamp(-0.5, 1.0);
                }
            }
        }
        copy
    }
}

/// A condition on the root: at least `threshold` matches of `pattern` satisfy `guard`. If `is_ratio`, at least
/// `threshold / 4` of the matches do.
struct Rule {
    pattern: &'static str,
    guard: &'static str,
    threshold: usize,
    is_ratio: bool,
}

impl Rule {
    fn generate(rng: &mut Rng, network: &DenseNetwork) -> Self {
        let pattern = choose(rng, &[network.patterns[0], network.patterns[1], "E(x, y)"]);
        let pattern =
            if pattern.contains("active") || pattern.contains(" or ") { "E(x, y)" } else { pattern };
        Self {
            pattern,
            guard: choose(rng, &RULE_GUARDS),
            threshold: choose(rng, &[1, 1, 1, 2, 3]),
            is_ratio: rng.u8(..5) == 0,
        }
    }

    fn evaluate(&self, database: &DenseDatabase) -> bool {
        let hit_count = database.list_matches(&format!("{}{}", self.pattern, self.guard), 0, &[]).len();
        let match_count = database.list_matches(self.pattern, 0, &[]).len().max(1);
        if self.is_ratio {
            4 * hit_count >= self.threshold * match_count
        } else {
            hit_count >= self.threshold
        }
    }

    fn format(&self, is_true: bool) -> String {
        let (binder, divisor) = if self.is_ratio { ("ratio", " / 4") } else { ("count", "") };
        let aggregate = format_binder(binder, self.pattern, &format!("true{}", self.guard));
        format!(" and {aggregate} {} {}{divisor}", if is_true { ">=" } else { "<" }, self.threshold)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ClaimKind {
    /// The score exceeds a threshold just below the extreme.
    Extreme,
    /// The score lies in a narrow interval around the extreme.
    Window,
    /// The score exceeds that threshold, while the score of a perturbed network stays below its own threshold.
    Difference,
    /// The score reaches its extreme under float32 rounding.
    Float32,
    /// The extreme lies within the range that `bounds` proves.
    Range,
}

/// Checks one false claim. Returns whether `propagation` proves a claim with a much wider margin, which may be true.
fn check_false_claim(seed: u64) -> bool {
    use ClaimKind::{Difference, Extreme, Float32, Range, Window};
    let rng = &mut Rng::with_seed(seed);
    let size = rng.usize(2..=6);
    let scope = Scope::generate(rng, size);
    let is_bounded = scope.bounds.max_degree.or(scope.bounds.max_size).is_some();
    let allows_sums = is_bounded || rng.u8(..3) == 0;
    let network = DenseNetwork::generate(rng, scope.has_features, allows_sums);
    let other_network = network.perturb(rng);
    let claim_kind = choose(
        rng,
        &[Extreme, Extreme, Extreme, Window, Difference, Range, if is_bounded { Float32 } else { Extreme }],
    );
    let sign = choose(rng, &[1.0, -1.0]);
    let round: fn(f64) -> f64 =
        if claim_kind == Float32 { |number| f64::from(number as f32) } else { |number| number };

    let mut database = DenseDatabase {
        size,
        edges: Default::default(),
        labels: Default::default(),
        features: Default::default(),
    };
    for _ in 0..60 {
        database = Some(scope.mutate(&database, rng)).filter(|next| scope.contains(next)).unwrap_or(database);
    }
    let rules = (0..rng.usize(..=2))
        .map(|_| Rule::generate(rng, &network))
        .map(|rule| (rule.evaluate(&database), rule))
        .collect_vec();
    let compute_objective = |database: &DenseDatabase| {
        sign * (network.compute_score(database, round)
            - if claim_kind == Difference { other_network.compute_score(database, round) } else { 0.0 })
    };
    let mut best = compute_objective(&database);
    for _ in 0..HILL_CLIMB_STEP_COUNT {
        let next = scope.mutate(&database, rng);
        if scope.contains(&next) && rules.iter().all(|(truth, rule)| rule.evaluate(&next) == *truth) {
            let objective = compute_objective(&next);
            (database, best) = if objective >= best { (next, objective) } else { (database, best) };
        }
    }

    let [score, other_score] =
        [&network, &other_network].map(|network| sign * network.compute_score(&database, round));
    let epsilon = RELATIVE_EPSILON * (1.0 + score.abs());
    let rule_text = rules.iter().map(|(truth, rule)| rule.format(*truth)).join("");
    let mut workspace = Workspace::new();
    let mut load = |network: &DenseNetwork, condition: String| {
        let text = format!(
            "{}{}{ATTACK_BLOCKER}accept(x) = {condition}",
            scope.format_declarations(),
            network.format_definitions()
        );
        let name = format!("{}.dhn", fastrand::u64(..));
        (
            workspace.load_text(&name, &text).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}")),
            text,
        )
    };
    let condition = match claim_kind {
        Window => format!("abs({sign} * score(x) - {score}) < {epsilon}"),
        Float32 => format!("score(x) {} {}", if sign > 0.0 { ">=" } else { "<=" }, sign * score),
        _ => format!("{sign} * score(x) > {}", score - epsilon),
    };
    let (claim, text) = load(&network, format!("{condition}{rule_text}"));
    let blocked_claim = load(&network, format!("{condition}{rule_text} and blocks_attack(x)")).0;
    let wide_claim =
        load(&network, format!("{sign} * score(x) > {}{rule_text}", score + 1.0 + score.abs())).0;
    let other = load(&other_network, format!("{sign} * score(x) > {}", other_score + epsilon)).0;
    let model = load(&network, format!("{sign} * score(x) > 0")).0;
    let filter = load(&network, format!("true{rule_text}")).0;

    let options =
        Options { bounds: scope.bounds, float32: claim_kind == Float32, ..build_tick_options(MAX_TICKS) };
    let context = format!("seed {seed}, {claim_kind:?}, {:?}\n{text}\n{database:?}", scope.bounds);
    if claim_kind == Range {
        let options = Options { engine: Some(EngineKind::Propagation), ..options.clone() };
        let range = workspace.compute_score_range(&model, Some(&filter), 1e-6, &options).unwrap();
        assert!(
            range.upper.certified_bound.is_none_or(|bound| bound >= score - epsilon),
            "{score} is above the proved range: {context}"
        );
    }
    let logic_engine = choose(
        rng,
        &[
            EngineKind::Network,
            EngineKind::Network,
            EngineKind::Chase,
            EngineKind::Ball,
            EngineKind::Counting,
        ],
    );
    for (engine, claim) in [(EngineKind::Propagation, &blocked_claim), (logic_engine, &claim)] {
        let timeout = if engine == EngineKind::Propagation { options.timeout } else { Z3_TIMEOUT };
        let question =
            if claim_kind == Difference { Question::Subsumes(&other, claim) } else { Question::Empty(claim) };
        let verdict = workspace
            .decide(question, &Options { engine: Some(engine), timeout, ..options.clone() })
            .unwrap()
            .verdict;
        assert_ne!(verdict, Verdict::Holds, "{engine} proves a false claim: {context}");
        assert!(!is_internal_error(&verdict), "{verdict:?}: {context}");
    }
    let options = Options { engine: Some(EngineKind::Propagation), float32: false, ..options };
    workspace.decide(Question::Empty(&wide_claim), &options).unwrap().verdict == Verdict::Holds
}

#[test]
fn no_engine_proves_a_false_claim_about_a_dense_network() {
    let seed_count = get_seeds(400).count();
    let proved_count = get_seeds(400).into_par_iter().filter(|&seed| check_false_claim(seed)).count();
    println!("of {seed_count} claims with a wide margin, {proved_count} were proved");
    assert!(
        2 * proved_count >= seed_count,
        "`propagation` proved only {proved_count} of {seed_count} claims"
    );
}
