//! Detecting proofs that hold only because one part of the question is constant.

use std::time::{Duration, Instant};

use dhncheck_core::query::{Classifier, Question};
use dhncheck_frontend::dhn::Loader;
use dhncheck_solve::{Options, SearchOutcome, Vacuity, search_witness};
use itertools::Itertools;

use crate::data::Facts;
use crate::term::{Formula, TermGraph};

/// Each search gets as much time as the proof took, and at least this much.
const MIN_SEARCH_TIMEOUT: Duration = Duration::from_secs(1);

/// A formula that some value in scope must meet for the proof to be meaningful.
struct Requirement {
    formula: Formula,
    /// The message to report if no value satisfies `formula`.
    violation: String,
}

/// Why the proof of `question`, which took `proof_time`, is or may be vacuous. `options` has the time that is left.
pub(crate) fn check_vacuity(
    loader: &Loader,
    question: Question,
    options: &Options,
    proof_time: Duration,
) -> Option<Vacuity> {
    // With `float32`, `equivalent M M` asks whether two runs of one model agree.
    if let [first, second] = question.classifiers()[..]
        && first.origin == second.origin
        && !(options.float32 && matches!(question, Question::Equivalent(..)))
    {
        return Some(Vacuity::Proved("it compares a file with itself".into()));
    }
    let started = Instant::now();
    let (graph, requirements) = list_requirements(loader, question)?;
    let mut suspicion = None;
    let assumptions = loader.assumptions.iter().map(|assumption| assumption.formula).collect_vec();
    for Requirement { formula, violation } in requirements {
        let half_remaining = options.with_remaining_timeout(started).with_timeout_share(0.5).with_all_roots();
        let options = Options {
            engine: None,
            witness_hint: Some(build_single_value(&graph, question)),
            ..half_remaining.for_optional_search(proof_time.max(MIN_SEARCH_TIMEOUT))
        };
        match search_witness(&graph, &assumptions, formula, &options).outcome {
            SearchOutcome::Sat(..) => {}
            SearchOutcome::Unsat(_) => return Some(Vacuity::Proved(violation)),
            SearchOutcome::Unknown(_) => {
                suspicion.get_or_insert(Vacuity::Suspected(format!("it was not ruled out that {violation}")));
            }
        }
    }
    suspicion
}

/// The requirements and the graph that they are in; `None` if the question has no parts.
fn list_requirements(loader: &Loader, question: Question) -> Option<(TermGraph, Vec<Requirement>)> {
    let (wider, narrower) = match question {
        Question::Nonempty(_) => return None,
        Question::Empty(property) => return list_property_requirements(loader, property),
        Question::Subsumes(first, second) | Question::Equivalent(first, second) => (first, second),
    };
    let mut graph = loader.graph.clone();
    let requirements = vec![require_accepted(narrower), require_rejected(&mut graph, wider)];
    Some((graph, requirements))
}

/// Some models must meet `property`, and no model that it calls may be constant.
fn list_property_requirements(
    loader: &Loader,
    property: &Classifier,
) -> Option<(TermGraph, Vec<Requirement>)> {
    let models = loader.list_imported_classifiers(property);
    if models.is_empty() {
        return None;
    }
    let (mut graph, for_any_model) = loader.abstract_models(property).ok()?;
    let violation = format!(
        "{} accepts nothing in this scope, whatever the models that it imports compute",
        property.name
    );
    let mut requirements = vec![Requirement { formula: for_any_model, violation }];
    for model in &models {
        if model.accept != property.accept && reads_verdict(&graph, property, model)
            || model.accept == Formula::FALSE
        {
            requirements.extend([require_accepted(model), require_rejected(&mut graph, model)]);
        }
    }
    Some((graph, requirements))
}

fn require_accepted(classifier: &Classifier) -> Requirement {
    Requirement {
        formula: classifier.accept,
        violation: format!("{} accepts nothing in this scope", classifier.name),
    }
}

/// A model must reject a value of its own entity. A rule may just select an entity.
fn require_rejected(graph: &mut TermGraph, classifier: &Classifier) -> Requirement {
    let entity = classifier.entity.filter(|_| classifier.score.is_some()).map(|entity| graph.label(entity));
    Requirement {
        formula: graph.and(entity.into_iter().chain([!classifier.accept])),
        violation: format!("{} accepts everything in this scope", classifier.name),
    }
}

/// Whether `property` may depend on the verdict of `model`, and not just on its score or definitions.
fn reads_verdict(graph: &TermGraph, property: &Classifier, model: &Classifier) -> bool {
    let terms = graph.collect_subterms([property.accept.into()]);
    let is_read = |conjunct: Formula| conjunct == Formula::FALSE || terms.contains(&conjunct.into());
    property.accept == Formula::FALSE
        || graph.collect_conjuncts(model.accept.without_negation()).into_iter().all(is_read)
}

/// The database of one value, which meets about half of all requirements without a search.
fn build_single_value(graph: &TermGraph, question: Question) -> Facts {
    let mut facts = Facts::with_size(1);
    let classifier_entity = question.classifiers().into_iter().find_map(|classifier| classifier.entity);
    if let Some(entity) = classifier_entity.or(graph.schema().entities().first().copied()) {
        facts.add(entity, [0]);
    }
    facts
}
