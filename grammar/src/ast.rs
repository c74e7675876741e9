//! The syntax tree. Names and numbers are spans of the source, and expressions live in one flat list.

use std::ops::Range;
use std::sync::Arc;

use dhncheck_core::error::{Error, ErrorKind, Source, SourceSpan};
use dhncheck_core::term::AggregateOp;

/// A range of bytes in the source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn byte_range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// The name of a column or variable, and its optional entity type.
pub type TypedName = (Span, Option<Span>);

pub enum Item {
    Import {
        path: Span,
        alias: Option<Span>,
    },
    Entities(Vec<(Span, Option<FromClause>)>),
    Relation {
        name: Span,
        columns: Vec<TypedName>,
        traits: Vec<(Trait, Span)>,
        source: Option<FromClause>,
    },
    Feature(FeatureItem),
    Assume(ExprId),
    Weights(Span),
    Linear {
        name: Span,
        inputs: Span,
        outputs: Span,
        bias: bool,
    },
    Param {
        name: Span,
        shape: Vec<Span>,
        /// The span of the `init` keyword, and the initial value.
        init: Option<(Span, ExprId)>,
        /// Whether the keyword is `buffer` instead of `param`.
        is_buffer: bool,
    },
    Const {
        name: Span,
        body: ExprId,
    },
    Fn {
        name: Span,
        parameter: Span,
        body: ExprId,
    },
    Let {
        name: Span,
        parameters: Vec<Span>,
        body: ExprId,
    },
    Accept {
        parameter: TypedName,
        body: ExprId,
    },
}

pub struct FeatureItem {
    pub name: Span,
    pub width: Option<Span>,
    pub column: TypedName,
    /// The span of the `in` keyword, and the lower and upper bound. The grammar makes it optional only so that a
    /// missing range gets a specific error message.
    pub range: Option<(Span, ExprId, ExprId)>,
    pub source: Option<FromClause>,
}

/// `from "table"(columns)`. The span `table` includes the `from` keyword.
pub struct FromClause {
    pub table: Span,
    pub columns: Option<Vec<Span>>,
}

pub enum Trait {
    Symmetric,
    Irreflexive,
    Key(Vec<Span>),
}

#[derive(Clone, Copy, Debug)]
pub struct ExprId(u32);

/// A temporary operand list, used during parsing.
pub type ExprIds = smallvec::SmallVec<ExprId, 4>;

/// A half-open index range into `Tree::operands`.
#[derive(Clone, Copy)]
pub struct Operands(u32, u32);

pub enum Expr {
    Number(Span),
    Boolean(bool),
    Name(Span),
    Call(Span, Operands),
    List(Operands),
    /// `vector[start]`, or the half-open slice `vector[start..end]`.
    Index(ExprId, Span, Option<Span>),
    Negate(ExprId),
    Binary(ExprId, Operator, ExprId),
    Compare(ExprId, Comparison, ExprId),
    Not(ExprId),
    And(Operands),
    Or(Operands),
    Implies(ExprId, ExprId),
    Iff(ExprId, ExprId),
    Bind(Box<Binding>),
}

pub struct Binding {
    pub binder: Binder,
    pub variables: Vec<TypedName>,
    pub condition: Option<ExprId>,
    pub body: ExprId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binder {
    Exists,
    Forall,
    Count,
    Ratio,
    Sum,
    Mean,
    Max,
    Min,
}

impl From<AggregateOp> for Binder {
    fn from(operator: AggregateOp) -> Self {
        match operator {
            AggregateOp::Sum => Self::Sum,
            AggregateOp::Mean => Self::Mean,
            AggregateOp::Max => Self::Max,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// `@`
    Apply,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Less,
    AtMost,
    Greater,
    AtLeast,
    Equal,
    Unequal,
}

impl Comparison {
    /// The comparison that holds exactly where `self` does not: `a < b` becomes `a >= b`.
    pub fn negate(self) -> Self {
        match self {
            Self::Less => Self::AtLeast,
            Self::AtMost => Self::Greater,
            Self::Greater => Self::AtMost,
            Self::AtLeast => Self::Less,
            Self::Equal => Self::Unequal,
            Self::Unequal => Self::Equal,
        }
    }

    /// The equivalent comparison with its operands swapped: `a < b` becomes `b > a`.
    pub fn swap_operands(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            Self::Equal | Self::Unequal => self,
        }
    }
}

/// The expression arena of one file.
pub struct Tree {
    pub source: Arc<Source>,
    expressions: Vec<(Expr, Span)>,
    operands: Vec<ExprId>,
}

impl Tree {
    pub fn new(source: Arc<Source>) -> Self {
        Self { source, expressions: Vec::new(), operands: Vec::new() }
    }

    pub fn push(&mut self, expr: Expr, span: Span) -> ExprId {
        self.expressions.push((expr, span));
        ExprId(self.expressions.len() as u32 - 1)
    }

    pub fn push_operands(&mut self, operands: &[ExprId]) -> Operands {
        let start = self.operands.len() as u32;
        self.operands.extend_from_slice(operands);
        Operands(start, self.operands.len() as u32)
    }

    pub fn operands(&self, Operands(start, end): Operands) -> &[ExprId] {
        &self.operands[start as usize..end as usize]
    }

    pub fn expression_count(&self) -> usize {
        self.expressions.len()
    }

    pub fn has_comparison(&self) -> bool {
        self.expressions.iter().any(|(expr, _)| matches!(expr, Expr::Compare(..)))
    }

    pub fn expr(&self, id: ExprId) -> &Expr {
        &self.expressions[id.0 as usize].0
    }

    pub fn span(&self, id: ExprId) -> Span {
        self.expressions[id.0 as usize].1
    }

    /// The text of a name, number or string, without its quotes.
    pub fn text(&self, span: Span) -> &str {
        let text = &self.source.text[span.byte_range()];
        if text.starts_with(['`', '"']) { &text[1..text.len() - 1] } else { text }
    }

    pub fn to_source_span(&self, span: Span) -> SourceSpan {
        self.source.create_span(span.byte_range())
    }

    pub fn build_error(&self, kind: ErrorKind, message: impl Into<String>, span: Span) -> Error {
        Error::new(kind, message).with_span(self.to_source_span(span))
    }
}
