//! Decides a question with the help of real data: its values are counted and tried first, and searched from last.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dhncheck_core::query::Question;
use dhncheck_float32 as float32;
use dhncheck_frontend::dhn::Loader;
use dhncheck_perturb::DataScope;
use dhncheck_solve::{
    Answer, NamedWitness, Options, Verdict, find_data_matches, find_witness_in_data, find_witness_near_data,
};
use itertools::Itertools;

use crate::error::Result;

/// The share of the remaining time that the engines get before the outward search.
const ENGINE_TIME_SHARE: f64 = 0.8;
/// The timeout of the outward search if the engines have a witness already.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(4);

/// Decides `question`. If `options` have a hint, or a data scope with all its roots, the answer has `data_matches`.
pub(crate) fn decide_with_data(loader: &Loader, question: Question, options: &Options) -> Result<Answer> {
    let data = match &options.data_scope {
        Some(DataScope { data, roots, .. }) => roots.is_none().then_some(data),
        None => options.hint_data.as_ref(),
    };
    let Some(data) = data else { return float32::decide(loader, question, options) };
    let started = Instant::now();
    let mut graph = loader.graph.clone();
    let goal = question.build_goal(&mut graph);
    let data_matches = find_data_matches(&graph, goal, &question.classifiers(), data).ok();
    let matching_values = data_matches.as_ref().map_or(&[][..], |matches| &matches.values);
    let allocate_time = |share: f64| options.with_remaining_timeout(started).with_timeout_share(share);
    let decide_with_hint = |witness: NamedWitness| {
        float32::decide(
            loader,
            question,
            &Options { named_witness_hint: Some(Arc::new(witness)), ..allocate_time(1.0) },
        )
    };
    let assumptions = loader.assumptions.iter().map(|assumption| assumption.formula).collect_vec();

    let answer = if let Some(scope) = &options.data_scope {
        // A real value that satisfies the goal needs no edit. For `nonempty`, float32 may need another value.
        let is_decisive = !matches!(question, Question::Nonempty(_));
        let roots = matching_values.first().filter(|_| is_decisive).map(|&root| vec![root]);
        let data_scope = Some(DataScope { roots, ..scope.clone() });
        float32::decide(loader, question, &Options { data_scope, ..allocate_time(1.0) })?
    } else if let Some(witness) =
        find_witness_in_data(&graph, &assumptions, goal, (data, matching_values), &allocate_time(0.5))
    {
        decide_with_hint(witness)?
    } else {
        let answer = float32::decide(loader, question, &allocate_time(ENGINE_TIME_SHARE))?;
        let outward_options = match (&answer.verdict, &answer.example) {
            (Verdict::Unknown(_), _) if !answer.holds_only_exactly => Some(allocate_time(0.9)),
            (_, Some(example)) if !example.float32_only => {
                Some(allocate_time(0.5).for_optional_search(REPLACEMENT_TIMEOUT))
            }
            _ => None,
        };
        let nearby = outward_options
            .and_then(|options| find_witness_near_data(&graph, &assumptions, goal, data, &options));
        nearby.map(decide_with_hint).transpose()?.filter(|nearby| nearby.example.is_some()).unwrap_or(answer)
    };
    Ok(Answer { data_matches, elapsed: started.elapsed(), ..answer })
}
