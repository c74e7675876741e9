//! The parts of a query: classifiers, assumptions, limits on databases, and the four questions.

use serde::{Deserialize, Serialize};

use crate::data::{Database, ElementId, Relation};
use crate::error::SourceSpan;
use crate::term::{Formula, TermGraph, Vector};

/// A rule that accepts or rejects each value of a database: the `accept` of a `.dhn` file.
#[derive(Clone, Debug)]
pub struct Classifier {
    /// The path that it was loaded from.
    pub name: String,
    /// The formula that holds at the accepted values.
    pub accept: Formula,
    /// `a - b`, if `accept` is written as `a > b` or `a >= b`.
    pub score: Option<Vector>,
    /// The entity `A` in `accept(x: A)`. Values of other entities are rejected regardless of their score.
    pub entity: Option<Relation>,
    /// The span of the first parameter without weights, if the classifier is an untrained architecture.
    pub untrained_parameter: Option<SourceSpan>,
    /// The file that defines it.
    pub origin: ClassifierOrigin,
}

/// Identifies one file of one workspace. The term ids of a classifier are valid only in that workspace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClassifierOrigin {
    /// Unique among the workspaces of a process.
    pub workspace_id: u64,
    /// The index of the file in the order of loading.
    pub file_index: usize,
}

impl Classifier {
    /// Whether `value` belongs to `self.entity`. Always true if the classifier has no entity.
    pub fn applies_to(&self, database: &Database, value: ElementId) -> bool {
        self.entity.is_none_or(|entity| database.has_label(entity, value))
    }
}

/// An `assume` item.
#[derive(Clone, Debug)]
pub struct Assumption {
    /// The assumed formula. It has the same truth value at every value.
    pub formula: Formula,
    /// The source span of the item.
    pub span: SourceSpan,
    /// The span of the first parameter without weights in its file.
    pub untrained_parameter: Option<SourceSpan>,
}

/// User-specified limits on the databases quantified over, in addition to declarations and assumptions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    /// The maximum degree: the number of other values that one value shares facts with.
    pub max_degree: Option<usize>,
    /// The maximum number of values.
    pub max_size: Option<usize>,
    /// Whether every value must occur in a fact.
    pub active_domain: bool,
}

impl Bounds {
    /// Returns the tighter of the degree bounds `max_degree` and `max_size - 1`.
    pub fn get_effective_max_degree(&self) -> Option<usize> {
        self.max_degree.into_iter().chain(self.max_size.map(|size| size.saturating_sub(1))).min()
    }
}

/// A question about classifiers of one workspace.
#[derive(Clone, Copy, Debug)]
pub enum Question<'a> {
    /// Does it reject every value of every database?
    Empty(&'a Classifier),
    /// Does it accept some value of some database?
    Nonempty(&'a Classifier),
    /// Does the first accept everything that the second accepts?
    Subsumes(&'a Classifier, &'a Classifier),
    /// Do the two accept the same values of every database?
    Equivalent(&'a Classifier, &'a Classifier),
}

impl<'a> Question<'a> {
    /// The classifiers, in argument order.
    pub fn classifiers(self) -> Vec<&'a Classifier> {
        match self {
            Self::Empty(classifier) | Self::Nonempty(classifier) => vec![classifier],
            Self::Subsumes(first, second) | Self::Equivalent(first, second) => vec![first, second],
        }
    }

    /// Returns the same kind of question about `classifiers`, which must have one element per argument.
    pub fn with_classifiers(self, classifiers: &[Classifier]) -> Question<'_> {
        match self {
            Self::Empty(_) => Question::Empty(&classifiers[0]),
            Self::Nonempty(_) => Question::Nonempty(&classifiers[0]),
            Self::Subsumes(..) => Question::Subsumes(&classifiers[0], &classifiers[1]),
            Self::Equivalent(..) => Question::Equivalent(&classifiers[0], &classifiers[1]),
        }
    }

    /// Builds the formula that holds exactly at a witness: an example for `Nonempty`, and otherwise a counterexample.
    pub fn build_goal(self, graph: &mut TermGraph) -> Formula {
        match self {
            Self::Empty(classifier) | Self::Nonempty(classifier) => classifier.accept,
            Self::Subsumes(superset, subset) => graph.and([subset.accept, !superset.accept]),
            Self::Equivalent(first, second) => !graph.iff(first.accept, second.accept),
        }
    }
}
