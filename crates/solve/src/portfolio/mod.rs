//! The engine portfolio. Each engine has a thread, the threads are time-sliced on the cores, and the first witness or
//! proof cancels the others.

mod run;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dhncheck_core::term::ConstructFlags;
use itertools::Itertools;

use self::run::{HeadStart, PortfolioRun, WeightedEngine};
pub(crate) use self::run::{PortfolioOutcome, PortfolioResult};
use crate::engine::{Engine, PartialResult, ProblemClass, ProblemProfile};
use crate::options::Options;
use crate::problem::Problem;
use crate::{chase, counting, degrees, enumeration, finder, ground, instances, network, propagation};

/// Every engine. Among equal weights, the earlier one starts first.
const ENGINES: &[&dyn Engine] = &[
    &chase::ChaseEngine,
    &ground::BallEngine,
    &network::NetworkEngine,
    &propagation::ProverEngine,
    &propagation::AttackEngine,
    &finder::AnnealingEngine,
    &finder::SatFinderEngine,
    &enumeration::EnumerationEngine,
    &degrees::DegreeSearchEngine,
    &counting::CountingEngine,
    &instances::InstantiationEngine,
];

/// Most problems without comparisons or counts are solved in less time than it takes to start the other engines.
const LOGIC_HEAD_START: HeadStart = HeadStart { engine_count: 1, duration: Duration::from_millis(3) };
/// On a wide model, some other engines run for a long time before they first yield.
const WIDE_MODEL_HEAD_START: HeadStart = HeadStart { engine_count: 2, duration: Duration::from_millis(50) };
/// With numeric features, the other engines rarely decide a wide model at all.
const FEATURE_MODEL_HEAD_START: HeadStart =
    HeadStart { engine_count: 2, duration: Duration::from_millis(300) };

/// Runs the engines until one solves `problem`, or until `deadline`, cancellation or the tick limit of `options`.
pub(crate) fn run_portfolio(
    problem: &Arc<Problem>,
    options: &Options,
    deadline: Instant,
    partial_result: &Arc<Mutex<PartialResult>>,
) -> PortfolioResult {
    let profile = ProblemProfile::new(problem);
    let engines = select_engines(&profile, options);
    log::debug!("running {}", engines.iter().map(|weighted| weighted.engine.kind()).unique().join(", "));
    PortfolioRun { problem, options, deadline, partial_result }
        .run_engines(&engines, select_head_start(&profile))
}

/// Returns the engines that apply, or those that `options` names, in order of decreasing weight.
fn select_engines(profile: &ProblemProfile, options: &Options) -> Vec<WeightedEngine> {
    let is_selected = |engine: &&dyn Engine| match options.engine {
        Some(kind) => engine.kind() == kind,
        None => engine.is_applicable(profile),
    };
    let selected = ENGINES.iter().copied().filter(is_selected);
    let weighted = selected.map(|engine| WeightedEngine { engine, weight: engine.get_weight(profile) });
    weighted.sorted_by_key(|weighted| Reverse(weighted.weight)).collect()
}

fn select_head_start(&ProblemProfile { problem, class, .. }: &ProblemProfile) -> Option<HeadStart> {
    match class {
        ProblemClass::WideModel if problem.has_features() => Some(FEATURE_MODEL_HEAD_START),
        ProblemClass::WideModel => Some(WIDE_MODEL_HEAD_START),
        _ if problem.uses_constructs(ConstructFlags::COMPARISON | ConstructFlags::COUNTING) => None,
        _ => Some(LOGIC_HEAD_START),
    }
}
