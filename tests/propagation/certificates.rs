//! Certificates from the `propagation` engine.
//!
//! Terms are named by structural hashes, which include only the name of a feature. So each threshold here is the range
//! of the feature `limit`, and the evidence of a true claim applies to a false one without any change.

use dhncheck::{Bounds, Certificate, CertificateError, EngineKind, Options, Question, Workspace};
use fastrand::Rng;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::{Extreme, Extremes, LONG_TICK_LIMIT, SHORT_TICK_LIMIT, TOLERANCE};
use crate::command::build_tick_options;
use crate::properties::forged_certificates::mutate_json;

/// The cases of `extremes.toml` whose proofs need a rule that the checker lacks.
const UNSUPPORTED_CASES: [&str; 3] =
    ["two sigmoids share their input", "layer_norm lies in a ball", "a product over a triangle"];
const MUTATION_COUNT: usize = 12;

/// The claim that the classifier in `text` is empty.
struct EmptinessClaim {
    text: String,
    options: Options,
}

impl EmptinessClaim {
    /// The claim that the number of `case` is at most its supremum plus `offset`.
    fn from_extreme(schema: &str, case: &Extreme, offset: f64) -> Self {
        let Extreme { items, number, .. } = case;
        let (condition, limit) = (case.condition.as_deref().unwrap_or("true"), case.supremum + offset);
        let text = format!(
            "{schema}feature limit(id) in [{limit}, 1000]\n{items}\naccept(x) = ({condition}) and {number} > limit(x)"
        );
        let bounds = Bounds { max_degree: case.max_degree, ..Bounds::default() };
        Self { text, options: Options { bounds, ..build_engine_options() } }
    }

    fn from_named_extreme(name: &str, offset: f64) -> Self {
        let Extremes { schema, case: cases } = toml::from_str(include_str!("extremes.toml")).unwrap();
        Self::from_extreme(&schema, cases.iter().find(|case| case.name == name).unwrap(), offset)
    }

    fn with_question<T>(&self, action: impl FnOnce(&Workspace, Question) -> T) -> T {
        let mut workspace = Workspace::new();
        let classifier = workspace.load_text("case.dhn", &self.text).unwrap();
        action(&workspace, Question::Empty(&classifier))
    }

    fn generate_evidence(&self) -> Result<Value, CertificateError> {
        let certificate = self.with_question(|workspace, question| {
            Certificate::generate(workspace, question, None, &self.options)
        })?;
        Ok(serde_json::to_value(certificate).unwrap()["evidence"].take())
    }

    /// Verifies `evidence` with the fingerprint of this claim. Returns `None` if it is malformed.
    fn verify_evidence(&self, evidence: &Value) -> Option<Result<(), CertificateError>> {
        self.with_question(|workspace, question| {
            let fingerprint = Certificate::compute_fingerprint(workspace, question, &self.options).unwrap();
            let certificate = json!({ "fingerprint": fingerprint, "evidence": evidence });
            Some(serde_json::from_value::<Certificate>(certificate).ok()?.verify(
                workspace,
                question,
                &self.options,
            ))
        })
    }

    #[track_caller]
    fn assert_refused(&self, evidence: &Value, expected_reason: &str) {
        let outcome = self.verify_evidence(evidence);
        assert!(
            matches!(outcome, Some(Err(CertificateError::InvalidProof(reason))) if reason.contains(expected_reason)),
            "expected `{expected_reason}`, found {outcome:?}"
        );
    }
}

fn build_engine_options() -> Options {
    Options { engine: Some(EngineKind::Propagation), ..build_tick_options(LONG_TICK_LIMIT) }
}

/// The reason why `case` fails the test, if it does.
fn find_extreme_error(schema: &str, case: &Extreme) -> Option<String> {
    let [true_claim, mut false_claim] =
        [TOLERANCE, -TOLERANCE].map(|offset| EmptinessClaim::from_extreme(schema, case, offset));
    let evidence = match true_claim.generate_evidence() {
        Ok(evidence) if evidence.get("propagation").is_some() => evidence,
        outcome => return Some(format!("no proof by propagation: {:?}", outcome.err())),
    };
    if true_claim.verify_evidence(&evidence) != Some(Ok(())) {
        return Some("its certificate was refused".into());
    }
    let mut rng = Rng::with_seed(0);
    for round in 0..MUTATION_COUNT {
        let mut forged = evidence.clone();
        (0..round % 4).for_each(|_| mutate_json(&mut forged["propagation"]["steps"], &mut rng));
        if false_claim.verify_evidence(&forged) == Some(Ok(())) {
            return Some(format!("a false claim was accepted in round {round}"));
        }
    }
    false_claim.options.max_ticks = Some(SHORT_TICK_LIMIT);
    false_claim.generate_evidence().ok().map(|_| "a false claim has a certificate".into())
}

#[test]
fn known_extremes_have_certificates_that_do_not_transfer_to_false_claims() {
    let Extremes { schema, case: cases } = toml::from_str(include_str!("extremes.toml")).unwrap();
    let supported = cases.par_iter().filter(|case| !UNSUPPORTED_CASES.contains(&case.name.as_str()));
    let errors: Vec<_> = supported
        .filter_map(|case| Some(format!("{}: {}", case.name, find_extreme_error(&schema, case)?)))
        .collect();
    assert_eq!(errors, [""; 0]);
}

#[test]
fn evidence_is_refused_once_a_declaration_or_an_assumption_is_weakened() {
    for (name, original, weakened, expected_reason) in [
        ("a key makes required matches one neighbour", "key(a) key(b)", "key(b)", "may not be unique"),
        ("exclusive labels form a simplex", "not (P(x) and R(x)) and ", "", "may both be true"),
        ("a count requires several matches", "E(a, b) irreflexive", "E(a, b)", "do not cover the goal"),
    ] {
        let mut claim = EmptinessClaim::from_named_extreme(name, TOLERANCE);
        let evidence = claim.generate_evidence().unwrap();
        claim.text = claim.text.replace(original, weakened);
        claim.assert_refused(&evidence, expected_reason);
    }
}

/// The definition of the last class of `evidence` that has a group.
fn get_root_definition(evidence: &mut Value) -> &mut Value {
    let steps = evidence["propagation"]["steps"].as_array_mut().unwrap().iter_mut();
    steps
        .filter_map(|step| step.get_mut("define"))
        .rfind(|definition| definition.get("groups").is_some())
        .unwrap()
}

#[test]
fn forged_groups_are_refused() {
    let claim = EmptinessClaim::from_named_extreme("a count requires several matches", TOLERANCE);
    let mut evidence = claim.generate_evidence().unwrap();
    let group = get_root_definition(&mut evidence)["groups"][0].clone();
    let required_classes = &group["required"][0][1];
    for (field, value, expected_reason) in [
        ("any", required_classes.clone(), "do not cover its matches"),
        ("required", json!([[3, required_classes]]), "required matches"),
        ("is_unique", json!(true), "may not be unique"),
        ("any", json!([1000]), "undefined class"),
    ] {
        let mut forged = evidence.clone();
        get_root_definition(&mut forged)["groups"][0][field] = value;
        claim.assert_refused(&forged, expected_reason);
    }
}

#[test]
fn forged_steps_are_refused() {
    let name = "a required neighbour does not stand for all of them";
    let mut evidence = EmptinessClaim::from_named_extreme(name, TOLERANCE).generate_evidence().unwrap();
    let root = get_root_definition(&mut evidence).clone();
    let steps = evidence["propagation"]["steps"].as_array_mut().unwrap();
    steps.retain(|step| step.get("define").is_some());
    let (root_index, child_index) = (steps.len() - 1, root["groups"][0]["any"][0].as_u64().unwrap() as usize);
    let (aggregate, message) = (
        json!([root["groups"][0]["binders"][0], 0]),
        json!([steps[child_index]["define"]["messages"][0], 0]),
    );
    let refute_with = |kind, value| json!([{ "refute": [[[], kind, [[aggregate, value]]]] }]);
    let cut = json!({ "cut": { "id": 0, "site": [[0, 0]], "terms": [[message, 1]], "bound": 5 } });
    for (bound_steps, expected_reason) in [
        (json!([]), "do not cover the goal"),
        (refute_with(json!({ "range_multiplier": "lower" }), -1), "negative"),
        (refute_with(json!({ "share": 0 }), 2), "outside [0, 1]"),
        (refute_with(json!({ "cut_multiplier": 0 }), 1), "no cut"),
        (json!([{ "split_range": [[[0, 0]], message, 0.5] }]), "several nodes"),
        (json!([{ "tighten": [[[0, 0]], [[message, "lower", []]]] }]), "several nodes"),
        (json!([{ "split_range": [[], aggregate, -5] }]), "has no `close`"),
        (json!([{ "split_range": [[], aggregate, 5] }, "close"]), "do not refute it"),
        (json!([cut, { "refute": [] }, "close"]), "do not refute it"),
    ] {
        let mut forged = evidence.clone();
        forged["propagation"]["steps"]
            .as_array_mut()
            .unwrap()
            .push(json!({ "refine": [root_index, bound_steps] }));
        EmptinessClaim::from_named_extreme(name, -TOLERANCE).assert_refused(&forged, expected_reason);
    }
}

#[test]
fn float32_margins_are_rechecked() {
    let build_claim = |limit: &str, float32| EmptinessClaim {
        text: format!(
            "relation E(a, b) feature f(id) in [0, 1] feature limit(id) in [{limit}, 2]\n\
             accept(x) = mean y where E(x, y) {{ 0.3 * f(y) }} > limit(x)"
        ),
        options: Options { float32, ..build_engine_options() },
    };
    let claim = build_claim("0.31", true);
    let evidence = claim.generate_evidence().unwrap();
    assert_eq!(claim.verify_evidence(&evidence), Some(Ok(())));
    assert_eq!(evidence["propagation"]["float32"]["max_matches"], 256);
    for (field, value, expected_reason) in [
        ("max_matches", json!(512), "exceeds every float32 margin"),
        ("max_matches", json!(0), "below the minimum"),
        ("max_matches", json!(null), "no `max_matches`"),
        ("margins", json!([1e-6]), "exceeds every float32 margin"),
        ("all_arithmetic", json!(false), "does not cover all arithmetic"),
    ] {
        let mut forged = evidence.clone();
        forged["propagation"]["float32"][field] = value;
        claim.assert_refused(&forged, expected_reason);
    }
    // Without `all_arithmetic`, nothing in a model of constants is rounded, so the certificate would cover nothing.
    let mut unrounded = evidence.clone();
    unrounded["propagation"]["float32"]["all_arithmetic"] = json!(false);
    build_claim("0.31", false).assert_refused(&unrounded, "not stored in float32");
    // This holds in exact arithmetic, by less than the rounding error.
    let near_tie = build_claim("0.30000001", true);
    near_tie.assert_refused(&evidence, "do not cover the goal");
    assert!(near_tie.generate_evidence().is_err());
    assert_eq!(
        build_claim("0.30000001", false).generate_evidence().unwrap()["propagation"]["float32"],
        json!(null)
    );
}
