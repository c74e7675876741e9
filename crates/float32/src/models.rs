//! The classifiers of a question as they are written, with the comparisons that are computed in float32.

use dhncheck_core::data::ElementId;
use dhncheck_core::error::Result;
use dhncheck_core::number::Interval;
use dhncheck_core::query::{Classifier, Question};
use dhncheck_core::term::{Formula, Term, TermGraph, Vector, VectorNode};
use dhncheck_frontend::dhn::{Loader, MarkedClassifiers, Markers, WeightPrecision};
use dhncheck_perturb::DataScope;
use dhncheck_solve::Options;
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// The range of each coordinate of some features. The others have their declared ranges.
pub(crate) type FeatureRanges = FxHashMap<Vector, Vec<Interval>>;

pub struct RoundedModels {
    pub graph: TermGraph,
    pub markers: Markers,
    pub classifiers: Vec<Classifier>,
    /// Each is unsigned, and comes after those that it reads.
    pub rounded_comparisons: Vec<Formula>,
    /// In a data scope, the ranges at the values that the roots read.
    pub(crate) feature_ranges: FeatureRanges,
}

/// Lowers as written the classifiers that have float32 weights, or all of them with `options.float32`.
pub fn lower_rounded_models(loader: &Loader, question: Question, options: &Options) -> Result<RoundedModels> {
    let is_rounded = |classifier: &Classifier| options.float32 || loader.has_float32_weights(classifier);
    Ok(RoundedModels::new(loader.lower_as_written(&question.classifiers(), is_rounded)?, question, options))
}

impl RoundedModels {
    pub fn new(marked: MarkedClassifiers, question: Question, options: &Options) -> Self {
        let MarkedClassifiers { mut graph, markers, classifiers } = marked;
        let goal = question.with_classifiers(&classifiers).build_goal(&mut graph);
        let mut models = Self {
            graph,
            markers,
            classifiers,
            rounded_comparisons: Vec::new(),
            feature_ranges: FxHashMap::default(),
        };
        let roots = if options.float32 {
            models.classifiers.iter().map(|classifier| classifier.accept).collect()
        } else {
            // A rule is a specification, so its comparisons are exact unless a model reads them.
            let reads_float32_weights = |&comparison: &Formula| {
                models.markers.get_weight_precision(&models.graph, [comparison.into()])
                    == Some(WeightPrecision::Single)
            };
            models.list_comparisons([goal]).into_iter().filter(reads_float32_weights).collect_vec()
        };
        models.rounded_comparisons = models.list_comparisons(roots);
        if let Some(scope) = &options.data_scope {
            let field = scope.roots.as_ref().and_then(|roots| models.collect_receptive_field(scope, roots));
            let values = field.unwrap_or_else(|| scope.data.database.values().collect());
            models.feature_ranges = models.enclose_features(scope, &values);
        }
        models
    }

    /// The values that the classifiers may read at `roots`, or `None` if they may read any.
    pub(crate) fn collect_receptive_field(
        &self,
        scope: &DataScope,
        roots: &[ElementId],
    ) -> Option<Vec<ElementId>> {
        let properties =
            self.graph.merge_properties(self.classifiers.iter().map(|classifier| classifier.accept));
        scope.collect_receptive_field(self.graph.schema(), roots, properties.radius?)
    }

    /// The ranges that `scope` permits at `values`.
    pub(crate) fn enclose_features(&self, scope: &DataScope, values: &[ElementId]) -> FeatureRanges {
        let enclose_feature = |vector| match self.graph.get_vector_node(vector) {
            &VectorNode::Feature(feature) => {
                Some((vector, scope.enclose_feature(self.graph.schema(), feature, values)?))
            }
            _ => None,
        };
        self.list_rounded_vectors().into_iter().filter_map(enclose_feature).collect()
    }

    /// The vectors that the rounded comparisons read, each after those that it reads.
    pub fn list_rounded_vectors(&self) -> Vec<Vector> {
        let terms =
            self.graph.collect_subterms(self.rounded_comparisons.iter().map(|&comparison| comparison.into()));
        terms.into_iter().filter_map(Term::as_vector).collect()
    }

    /// The marked comparisons in and below `formulas`.
    pub fn list_comparisons(&self, formulas: impl IntoIterator<Item = Formula>) -> Vec<Formula> {
        let as_comparison = |term| match term {
            Term::Formula(formula) => self.markers.comparisons.contains_key(&formula).then_some(formula),
            Term::Vector(_) => None,
        };
        self.graph
            .collect_subterms(formulas.into_iter().map(Term::from))
            .into_iter()
            .filter_map(as_comparison)
            .collect()
    }

    /// The rounded comparisons in and below `formula`.
    pub fn list_rounded_comparisons(&self, formula: Formula) -> Vec<Formula> {
        let comparisons = self.list_comparisons([formula]).into_iter();
        comparisons.filter(|comparison| self.rounded_comparisons.contains(comparison)).collect()
    }
}
