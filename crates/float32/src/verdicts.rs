//! The verdicts that a classifier may give under some rounding.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use dhncheck_core::data::ElementId;
use dhncheck_core::query::{Classifier, Question};
use dhncheck_core::stack::run_on_threads;
use dhncheck_core::term::{Formula, TermGraph};
use dhncheck_frontend::dhn::Loader;
use dhncheck_perturb::DataScope;
use dhncheck_solve::{Cardinalities, Options};

use super::analysis::{Analysis, ErrorBounds, MinDeviations};
use super::deviation::{bound_deviations, list_layer_norms};
use super::models::{RoundedModels, lower_rounded_models};
use super::query::Query;
use super::rounding::UnboundedReason;
use super::weaken::{Weakener, remove_markers};

/// The largest errors of the roots of one group differ by at most this factor.
const GROUP_ERROR_RATIO: f64 = 2.0;

pub struct PossibleVerdicts {
    pub graph: TermGraph,
    /// The formulas that some rounding rejects a value, and that some rounding accepts it.
    pub formulas: [Formula; 2],
}

/// Some of the roots, by their indices, with verdicts that are valid at each of them.
pub struct RootGroup {
    pub indices: Vec<usize>,
    pub verdicts: PossibleVerdicts,
}

/// The rounding errors of one classifier in a data scope.
pub struct ScopeRounding {
    models: RoundedModels,
    cardinalities: Cardinalities,
    min_deviations: MinDeviations,
    /// Valid at every root of the scope.
    errors: ErrorBounds,
}

impl ScopeRounding {
    /// Analyses `classifier` in the data scope of `options`. The error says why rounding has no bound.
    pub fn new(loader: &Loader, classifier: &Classifier, options: &Options) -> Result<Self, String> {
        let query = Query { loader, question: Question::Empty(classifier), options, started: Instant::now() };
        let mut models = lower_rounded_models(loader, query.question, options).map_err(|error| {
            format!("its arithmetic cannot be analysed for float32 as written: {}", error.message())
        })?;
        let cardinalities = query.collect_cardinalities(&mut models.graph);
        let mut rounding = Self {
            models,
            cardinalities,
            min_deviations: MinDeviations::default(),
            errors: ErrorBounds::default(),
        };
        rounding.errors =
            rounding.create_analysis().bound_errors().map_err(UnboundedReason::format_message)?;
        if !list_layer_norms(&rounding.models).is_empty() {
            rounding.min_deviations =
                bound_deviations(&query, &mut rounding.models, &rounding.errors, Duration::ZERO);
            rounding.errors =
                rounding.create_analysis().bound_errors().map_err(UnboundedReason::format_message)?;
        }
        Ok(rounding)
    }

    fn create_analysis(&self) -> Analysis<'_> {
        // The data bounds every sum, unless the count overflows. The default limit then makes the analysis fail.
        Analysis::for_scope(&self.models, &self.cardinalities, u64::MAX, &self.min_deviations)
    }

    /// The largest rounding error of a comparison at any root.
    pub fn get_max_error(&self) -> f64 {
        self.errors.get_largest()
    }

    /// The verdicts that are possible at any root.
    pub fn weaken_verdicts(&self) -> PossibleVerdicts {
        self.weaken_by_errors(&self.errors)
    }

    fn weaken_by_errors(&self, errors: &ErrorBounds) -> PossibleVerdicts {
        let RoundedModels { graph, markers, classifiers, .. } = &self.models;
        let mut graph = graph.clone();
        let formulas = [!classifiers[0].accept, classifiers[0].accept].map(|verdict| {
            let weakened = Weakener::new(markers, errors).weaken(&mut graph, verdict);
            remove_markers(markers, errors).rewrite_formula(&mut graph, weakened)
        });
        PossibleVerdicts { graph, formulas }
    }

    /// The errors for the numbers that `root` reads, or `None` if there is no better bound than that for all roots.
    fn bound_local_errors(&self, scope: &DataScope, root: ElementId) -> Option<ErrorBounds> {
        if self.models.feature_ranges.is_empty() {
            return None;
        }
        let values = self.models.collect_receptive_field(scope, &[root])?;
        let feature_ranges = self.models.enclose_features(scope, &values);
        self.create_analysis().with_feature_ranges(feature_ranges).bound_errors().ok()
    }

    /// Partitions `roots` into groups with similar errors, the smallest errors first. A root that is not analysed
    /// before the timeout of `options` gets the errors for all roots.
    pub fn group_roots(&self, scope: &DataScope, roots: &[ElementId], options: &Options) -> Vec<RootGroup> {
        let deadline = options.compute_deadline();
        let local_errors = Mutex::new(vec![None; roots.len()]);
        let next_index = AtomicUsize::new(0);
        run_on_threads(options.jobs.min(roots.len()), || {
            while !options.is_expired(deadline)
                && let index = next_index.fetch_add(1, Ordering::Relaxed)
                && let Some(&root) = roots.get(index)
            {
                let errors = self.bound_local_errors(scope, root);
                local_errors.lock().unwrap_or_else(PoisonError::into_inner)[index] = errors;
            }
        });
        let mut groups = BTreeMap::<i64, (Vec<usize>, ErrorBounds)>::new();
        for (index, errors) in
            local_errors.into_inner().unwrap_or_else(PoisonError::into_inner).iter().enumerate()
        {
            let errors = errors.as_ref().unwrap_or(&self.errors);
            let level = errors.get_largest().log(GROUP_ERROR_RATIO).ceil() as i64;
            let (indices, joined_errors) = groups.entry(level).or_default();
            indices.push(index);
            joined_errors.join(errors);
        }
        let build_group = |(indices, errors)| RootGroup { indices, verdicts: self.weaken_by_errors(&errors) };
        groups.into_values().map(build_group).collect()
    }
}
