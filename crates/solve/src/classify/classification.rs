//! The result of classifying a question.

use std::fmt;

use dhncheck_core::error::SourceSpan;
use dhncheck_core::term::Fragment;

/// The decidability of a class of questions. A question in an undecidable class often still gets a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decidability {
    /// A complete procedure exists, and runs.
    Decidable,
    /// No procedure can answer every question of the class.
    Undecidable,
    /// To our knowledge, decidability is an open problem.
    Open,
}

impl fmt::Display for Decidability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Decidable => "decidable",
            Self::Undecidable => "undecidable",
            Self::Open => "open",
        })
    }
}

/// The class of a question within its scope.
#[derive(Clone, Debug)]
pub struct Classification {
    /// The smallest fragment that contains the classifiers and the assumptions.
    pub fragment: Fragment,
    /// The decidability of its row in the table.
    pub decidability: Decidability,
    /// The reason that it is decidable, or the construct that prevents that.
    pub cause: String,
    /// The source span of that construct.
    pub span: Option<SourceSpan>,
    /// The option that would make it decidable, if it is not.
    pub suggested_option: Option<&'static str>,
}

/// The description and source span of a construct that prevents decidability.
pub(super) type Obstacle = (String, Option<SourceSpan>);
