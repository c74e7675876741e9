//! Changes to a database.

use dhncheck_core::data::{ElementId, Fact, Feature};
use dhncheck_core::number::FeatureValue;
use indexmap::IndexMap;

/// A change that is either made or not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Choice {
    InsertRow(ElementId),
    /// Deletes the value, with its labels, its features and the facts that a key ties to it.
    DeleteRow(ElementId),
    InsertFact(Fact),
    DeleteFact(Fact),
    /// A label of an inserted row, or a fact that a key ties to it. It is part of the edit that inserts the row.
    RowFact(Fact),
    /// A fact of a relation that an analysis has added to the schema. The scope does not constrain it.
    AuxiliaryFact(Fact),
}

impl Choice {
    /// Whether it counts towards the maximum number of edits.
    pub fn is_edit(&self) -> bool {
        !matches!(self, Self::RowFact(_) | Self::AuxiliaryFact(_))
    }

    /// The fact that it adds, if any.
    pub fn get_added_fact(&self) -> Option<&Fact> {
        match self {
            Self::InsertFact(fact) | Self::RowFact(fact) | Self::AuxiliaryFact(fact) => Some(fact),
            Self::InsertRow(_) | Self::DeleteRow(_) | Self::DeleteFact(_) => None,
        }
    }
}

/// The changes that lead to one database. Values have their ids in the domain.
#[derive(Clone, Debug, Default)]
pub struct Edits {
    pub choices: Vec<Choice>,
    /// The changed rows of features, and those of inserted rows. An inserted row has defaults for the others.
    pub feature_rows: IndexMap<(Feature, ElementId), Vec<FeatureValue>>,
}

impl Edits {
    pub fn count_edits(&self) -> usize {
        self.choices.iter().filter(|choice| choice.is_edit()).count()
    }
}

/// The difference between the data and a witness. An id at or above the size of the data is that of an inserted row.
#[derive(Clone, Debug, Default)]
pub struct EditList {
    /// The number of edits, in which a row counts once.
    pub edit_count: usize,
    /// The inserted facts, with the entity fact of each inserted row. A symmetric fact has one direction.
    pub inserted: Vec<Fact>,
    /// The deleted facts, with all facts of each deleted row.
    pub deleted: Vec<Fact>,
    /// The new coordinates of each changed feature, and each feature of an inserted row.
    pub feature_rows: Vec<(Feature, ElementId, Vec<FeatureValue>)>,
}
