//! Classification of terms into logical fragments.

use std::fmt;

use super::{AggregateOp, ConstructFlags};

/// A class of classifiers. `docs/language.md` defines each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fragment {
    /// Boolean operators, and `exists` over patterns. The same queries as UNFO.
    Hml,
    /// HML and counts of matches compared with constants.
    GhmlMinus,
    /// HML with counts nested inside patterns. The same queries as UNFOC.
    Ghml,
    /// HML and ratios compared with constants.
    Rhml,
    /// HML whose patterns may hold negated facts and `!=`.
    Uqafo,
    /// A network with one kind of aggregate.
    Dhn {
        /// The aggregate.
        operator: AggregateOp,
        /// Whether its patterns use `!=`.
        injective: bool,
    },
    /// Any arithmetic over aggregates.
    ArithmeticHml,
}

impl Fragment {
    /// Returns the smallest fragment that contains a term that uses `constructs`.
    pub fn from_constructs(constructs: ConstructFlags) -> Self {
        let uses_any = |flags| constructs.intersects(flags);
        let has_negation = uses_any(ConstructFlags::NEGATED_FACT | ConstructFlags::INEQUALITY);
        if uses_any(ConstructFlags::ARITHMETIC) {
            let mut operators = [AggregateOp::Sum, AggregateOp::Mean, AggregateOp::Max]
                .into_iter()
                .filter(|operator| uses_any(operator.to_construct()));
            return match (operators.next(), operators.next()) {
                (Some(operator), None) if !uses_any(ConstructFlags::NEGATED_FACT) => {
                    Self::Dhn { operator, injective: has_negation }
                }
                _ => Self::ArithmeticHml,
            };
        }
        match (uses_any(ConstructFlags::SUM), uses_any(ConstructFlags::MEAN)) {
            (_, false)
                if uses_any(ConstructFlags::NESTED_COUNT) && !uses_any(ConstructFlags::NEGATED_FACT) =>
            {
                Self::Ghml
            }
            (false, false) if has_negation => Self::Uqafo,
            (false, false) => Self::Hml,
            (true, false) if !has_negation => Self::GhmlMinus,
            (false, true) if !has_negation => Self::Rhml,
            _ => Self::ArithmeticHml,
        }
    }
}

impl fmt::Display for Fragment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hml => f.write_str("HML"),
            Self::GhmlMinus => f.write_str("GHML⁻"),
            Self::Ghml => f.write_str("GHML"),
            Self::Rhml => f.write_str("RHML"),
            Self::Uqafo => f.write_str("UQAFO"),
            Self::Dhn { operator, injective: false } => write!(f, "{operator}-DHN"),
            Self::Dhn { operator, injective: true } => write!(f, "injective {operator}-DHN"),
            Self::ArithmeticHml => f.write_str("arithmetic HML"),
        }
    }
}
