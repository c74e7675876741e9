//! Translates a network to a formula of pure logic.
//!
//! Each of three methods returns an exactly equivalent formula or fails. `solve::simplify` enumerates the possible
//! values of a hand-specified network. `synthesis` searches for a short formula and has the engines prove it. The
//! fallback converts the network engine's layer abstractions to a long formula.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::query::{Assumption, Bounds, Classifier};
use dhncheck_core::term::{ConstructFlags, Formula, TermGraph};
use dhncheck_solve::{Options, simplify_formulas, tabulate_as_logic};

use super::language::{LogicFragment, Target};
use super::print::make_printable;
use super::synthesis::{SynthesisResult, synthesise_formula};

/// Synthesis is skipped if simplification gives a formula of at most this many terms.
const MAX_SIZE_WITHOUT_SYNTHESIS: usize = 8;
const ARITHMETIC_FRAGMENT_HINT: &str = "`--fragment arithmetic` always works";

/// Returns a formula in `target` that is equivalent to `classifier` on every database in scope.
pub fn translate_to_logic(
    graph: &mut TermGraph,
    assumptions: &[Assumption],
    classifier: &Classifier,
    target: Option<Target>,
    options: &Options,
) -> Result<Formula> {
    let model = classifier.accept;
    let budget = options.create_budget(options.compute_deadline());
    // With no `target`, any pure logic is accepted as a fallback for the model's own fragment.
    let (preferred, fallback) = match target {
        Some(Target::Arithmetic) => return Ok(model),
        Some(Target::Hml | Target::Unfo) => (LogicFragment::HML, LogicFragment::HML),
        Some(Target::Unfoc) => (LogicFragment::UNFOC, LogicFragment::UNFOC),
        None => (LogicFragment::from_classifier(graph, model), LogicFragment::PURE),
    };
    for assumption in assumptions {
        if convert_to_fragment(graph, assumption.formula, LogicFragment::PURE).is_none() {
            return Err(
                build_fragment_error("this assumption is not pure logic").with_span(assumption.span.clone())
            );
        }
    }
    if let Some(formula) = convert_to_fragment(graph, model, preferred) {
        return Ok(formula);
    }
    if let Some(&feature) = graph.collect_features([model.into()]).first() {
        let span = graph.schema()[feature].table.span.clone();
        return Err(build_fragment_error("pure logic cannot read a numeric feature").with_span(span));
    }

    let simplified =
        simplify_formulas(graph, [model], options.bounds.into(), &budget).map_err(build_abort_error)?[0];
    let mut best = convert_to_fragment(graph, simplified, preferred);
    let mut approximation = None;
    let finiteness_check = require_finitely_many_values(graph, model, options);
    if finiteness_check.is_ok()
        && best.is_none_or(|formula| count_terms(graph, formula) > MAX_SIZE_WITHOUT_SYNTHESIS)
    {
        let options = Options { timeout: options.timeout / 2, ..options.clone() };
        match synthesise_formula(graph, assumptions, classifier, preferred, &options)? {
            SynthesisResult::Proved(candidate) => {
                best = [candidate].into_iter().chain(best).min_by_key(|&formula| count_terms(graph, formula))
            }
            SynthesisResult::Unproved(candidate) => approximation = candidate,
        }
    }
    let formula = match best.or_else(|| convert_to_fragment(graph, simplified, fallback)) {
        Some(formula) => formula,
        None => {
            finiteness_check?;
            let tabulated =
                translate_with_layer_abstractions(graph, simplified, approximation, options.bounds, &budget)
                    .map_err(build_abort_error)?;
            convert_to_fragment(graph, tabulated, fallback).ok_or_else(|| {
                build_fragment_error(
                    "no short formula of the fragment was proved, and the layer abstractions give none",
                )
            })?
        }
    };
    limits::check_limit(count_terms(graph, formula), limits::MAX_FORMULA_TERMS, "terms in the formula")
        .map_err(|error| error.with_help(ARITHMETIC_FRAGMENT_HINT))?;
    Ok(formula)
}

/// Returns the shorter of two corrected rules: `approximation`, and `false`, whose exceptions come from the layer
/// abstractions of `model` itself.
fn translate_with_layer_abstractions(
    graph: &mut TermGraph,
    model: Formula,
    approximation: Option<Formula>,
    bounds: Bounds,
    budget: &Budget,
) -> Result<Formula, AbortReason> {
    let rules = approximation.into_iter().chain([Formula::FALSE]);
    let attempts: Vec<_> =
        rules.map(|rule| add_rule_exceptions(graph, model, rule, bounds, budget)).collect();
    let shortest = attempts.iter().flatten().min_by_key(|&&formula| count_terms(graph, formula));
    shortest.map_or_else(|| attempts[0].clone(), |&formula| Ok(formula))
}

/// Returns a formula equivalent to `model`: `rule`, corrected by the layer abstractions of its false negatives and
/// false positives.
pub fn add_rule_exceptions(
    graph: &mut TermGraph,
    model: Formula,
    rule: Formula,
    bounds: Bounds,
    budget: &Budget,
) -> Result<Formula, AbortReason> {
    let false_negatives = graph.and([model, !rule]);
    let false_positives = graph.and([rule, !model]);
    let false_negatives = tabulate_as_logic(graph, false_negatives, bounds, budget)?;
    let false_positives = tabulate_as_logic(graph, false_positives, bounds, budget)?;
    let true_positives = graph.and([rule, !false_positives]);
    Ok(graph.or([true_positives, false_negatives]))
}

/// Returns the printable form of `formula`, or `None` if that is not in `language`.
fn convert_to_fragment(graph: &mut TermGraph, formula: Formula, language: LogicFragment) -> Option<Formula> {
    Some(make_printable(graph, formula)).filter(|&printed| language.allows(graph, printed))
}

fn count_terms(graph: &TermGraph, formula: Formula) -> usize {
    graph.collect_subterms([formula.into()]).len()
}

/// Sums and means take finitely many values only if their match counts are bounded.
fn require_finitely_many_values(graph: &TermGraph, model: Formula, options: &Options) -> Result<()> {
    let is_connected = graph.is_connected(model);
    let (message, option) = match options.bounds {
        _ if !graph.uses_any(model, ConstructFlags::SUM | ConstructFlags::MEAN) => return Ok(()),
        bounds if bounds.max_size.is_some() || is_connected && bounds.max_degree.is_some() => return Ok(()),
        _ if is_connected => ("sums and means become this logic only at bounded degree", "--max-degree"),
        _ => ("sums and means that are not connected become this logic only at bounded size", "--max-size"),
    };
    Err(Error::new(ErrorKind::Fragment, message)
        .with_help(format!("add `{option}`; or {ARITHMETIC_FRAGMENT_HINT}")))
}

fn build_fragment_error(message: &str) -> Error {
    Error::new(ErrorKind::Fragment, message).with_help(ARITHMETIC_FRAGMENT_HINT)
}

fn build_abort_error(reason: AbortReason) -> Error {
    Error::new(ErrorKind::Limit, format!("no formula was found: {reason}"))
        .with_help(ARITHMETIC_FRAGMENT_HINT)
}
