//! What no training can achieve: checks that contradict each other, and labels that contradict a check.
//!
//! Both are found for the checks that read the model only through its verdict at the root.

use std::path::Path;
use std::time::Duration;

use dhncheck_core::query::{Bounds, Classifier, Question};
use dhncheck_eval::evaluation::Precision;
use dhncheck_solve::{Options, decide};
use itertools::Itertools;

use super::Trainer;
use super::loaded_check::{LoadedCheck, substitute_model_output};
use crate::check::{Check, Kind};
use crate::data::{Label, NamedDatabase};
use crate::error::{Error, ErrorKind, Result};
use crate::gate::compute_schema_key;
use crate::report::format::{format_count, indent_lines};
use crate::stack::run_with_large_stack;
use crate::term::{Formula, FormulaNode, Term};

/// The timeout of the search for a value on which two checks contradict each other.
const CONTRADICTION_TIMEOUT: Duration = Duration::from_secs(2);
/// The maximum number of values that one warning names.
const MAX_LISTED_VALUES: usize = 5;

/// The values at which a check leaves the model only one verdict. The classifiers are in the check's workspace.
struct ForcedVerdicts {
    must_accept: Classifier,
    must_reject: Classifier,
}

/// Returns the forced verdicts of the check of `kind` about `classifiers`, which are loaded into the workspace of
/// `loaded_check`. Returns `None` unless it reads the model only through its verdict at the root.
fn find_forced_verdicts(
    loaded_check: &mut LoadedCheck,
    kind: Kind,
    classifiers: &[Classifier],
) -> Option<ForcedVerdicts> {
    let LoadedCheck { workspace, model, trainable_tensors, .. } = loaded_check;
    let model = model.as_ref().filter(|_| kind != Kind::Nonempty)?;
    let graph = &mut workspace.loader.graph;
    let goal = kind.build_question(classifiers).ok()?.build_goal(graph);
    let verdict_terms = graph.collect_local_subterms([model.accept.into()]);
    for term in graph.collect_local_subterms([goal.into()]) {
        let is_connective = matches!(term, Term::Formula(formula) if matches!(graph.get_formula_node(formula), FormulaNode::And(_)));
        if !is_connective && !verdict_terms.contains(&term) && trainable_tensors.is_read_by(graph, term) {
            return None;
        }
    }
    let [fails_if_rejected, fails_if_accepted] =
        [false, true].map(|accepts| substitute_model_output(graph, goal, model, accepts));
    let mut to_classifier = |conjuncts: [Formula; 2]| Classifier {
        accept: graph.and(conjuncts),
        score: None,
        entity: None,
        ..model.clone()
    };
    Some(ForcedVerdicts {
        must_accept: to_classifier([fails_if_rejected, !fails_if_accepted]),
        must_reject: to_classifier([fails_if_accepted, !fails_if_rejected]),
    })
}

fn intersect_bounds(first: Bounds, second: Bounds) -> Bounds {
    Bounds {
        max_degree: first.max_degree.into_iter().chain(second.max_degree).min(),
        max_size: first.max_size.into_iter().chain(second.max_size).min(),
        active_domain: first.active_domain || second.active_domain,
    }
}

impl Trainer {
    /// Fails, with a database that shows it, if one of `checks` requires the model to accept a value that another requires
    /// it to reject.
    pub fn require_consistent_checks(&self, checks: &[Check], output: &Path) -> Result<()> {
        let model_path = self.resolve_model_path(checks, output)?;
        for [first, second] in checks.iter().array_combinations() {
            let mut loaded_check = LoadedCheck::new(first, &self.model, &model_path)?;
            // Checks whose declarations conflict have no database in common.
            let Ok(second_classifiers) = second.load(&mut loaded_check.workspace) else { continue };
            let first_classifiers = loaded_check.classifiers.clone();
            let options = Options {
                bounds: intersect_bounds(first.options.bounds, second.options.bounds),
                timeout: CONTRADICTION_TIMEOUT,
                cancellation: self.settings.cancellation.clone(),
                ..Options::default()
            };
            run_with_large_stack(|| {
                let first_verdicts = find_forced_verdicts(&mut loaded_check, first.kind, &first_classifiers);
                let second_verdicts =
                    find_forced_verdicts(&mut loaded_check, second.kind, &second_classifiers);
                let Some((first_verdicts, second_verdicts)) = first_verdicts.zip(second_verdicts) else {
                    return Ok(());
                };
                let [first, second] = [(first, &first_verdicts), (second, &second_verdicts)];
                require_disjoint_verdicts(&loaded_check, first, second, &options)?;
                require_disjoint_verdicts(&loaded_check, second, first, &options)
            })?;
        }
        Ok(())
    }

    /// Returns one warning for each of `checks` that forces the opposite of some of `labels`. `data` was read from
    /// `data_path`.
    pub fn find_contradicting_labels(
        &self,
        (data, data_path): (&NamedDatabase, &Path),
        labels: &[Label],
        checks: &[Check],
        output: &Path,
    ) -> Result<Vec<String>> {
        let model_path = self.resolve_model_path(checks, output)?;
        let mut warnings = Vec::new();
        for check in checks {
            let mut loaded_check = LoadedCheck::new(check, &self.model, &model_path)?;
            let classifiers = loaded_check.classifiers.clone();
            let forced =
                run_with_large_stack(|| find_forced_verdicts(&mut loaded_check, check.kind, &classifiers));
            let Some(ForcedVerdicts { must_accept, must_reject }) = forced else { continue };
            let workspace = &loaded_check.workspace;
            let reread_data;
            let check_data =
                if compute_schema_key(workspace.schema()) == compute_schema_key(self.workspace.schema()) {
                    data
                } else {
                    // `compare_with_scopes` warns of data that does not meet the check's declarations.
                    let Ok((read_data, _)) = workspace.read_data(data_path) else { continue };
                    reread_data = read_data;
                    &reread_data
                };
            let must_accept = workspace.evaluate(&must_accept, check_data, Precision::Float)?;
            let must_reject = workspace.evaluate(&must_reject, check_data, Precision::Float)?;
            let find_contradicted_name = |label: &Label| {
                let name = &data.names[label.value as usize];
                let opposite = if label.positive { &must_reject } else { &must_accept };
                opposite[check_data.names.find(name)? as usize].accepts.then_some(name)
            };
            let names = labels.iter().filter_map(find_contradicted_name).collect_vec();
            if !names.is_empty() {
                let listed_names =
                    names.iter().take(MAX_LISTED_VALUES).map(|name| format!("`{name}`")).join(", ");
                let ellipsis = if names.len() > MAX_LISTED_VALUES { ", ..." } else { "" };
                warnings.push(format!(
                    "check `{}` forces the opposite of {} of {}: {listed_names}{ellipsis}",
                    check.name,
                    format_count(names.len(), "label"),
                    labels.len()
                ));
            }
        }
        Ok(warnings)
    }
}

/// Fails if some value in scope must be accepted under the first check and rejected under the second.
fn require_disjoint_verdicts(
    loaded_check: &LoadedCheck,
    (accepting_check, accepting): (&Check, &ForcedVerdicts),
    (rejecting_check, rejecting): (&Check, &ForcedVerdicts),
    options: &Options,
) -> Result<()> {
    let workspace = &loaded_check.workspace;
    let mut graph = workspace.graph().clone();
    let accept = graph.and([accepting.must_accept.accept, rejecting.must_reject.accept]);
    let overlap = Classifier { accept, ..accepting.must_accept.clone() };
    // An error means that the two scopes have no database in common.
    let answer = decide(&graph, workspace.assumptions(), Question::Empty(&overlap), options).ok();
    let Some(example) = answer.and_then(|answer| answer.example) else { return Ok(()) };
    let message = format!(
        "the checks `{}` and `{}` contradict each other, so no model satisfies both",
        accepting_check.name, rejecting_check.name
    );
    let facts = example.database.to_text(workspace.schema());
    let help = format!(
        "`{}` requires the model to accept the root of this database, and `{}` to reject it:\n{}",
        accepting_check.name,
        rejecting_check.name,
        indent_lines(&facts, 2)
    );
    Err(Error::new(ErrorKind::Contradiction, message).with_help(help))
}
