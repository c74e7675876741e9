//! Lowering of expressions to core terms, with name resolution, shape checks and the unary rule.

use std::sync::Arc;

use dhncheck_core::data::Relation;
use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::term::{Formula, Term, TermGraph, Vector};
use dhncheck_grammar::ast::{Comparison, Expr, ExprId, Span, Tree, TypedName};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::condition::{Condition, Var};
use super::lowered_expr::{Factor, LoweredExpr};
use super::markers::Markers;
use super::scope::{Definition, FileId, Scope, Template};

/// The `accept` item of a file.
#[derive(Clone)]
pub struct AcceptItem {
    /// The definition that `import ... as alias` binds to `alias`.
    pub definition: Definition,
    pub formula: Formula,
    pub score: Option<Vector>,
    pub entity: Option<Relation>,
}

/// The lexical environment of an expression.
pub struct Frame<'a> {
    pub scope: &'a Scope,
    pub visible_name_count: usize,
    pub locals: Vec<(&'a str, LoweredExpr)>,
}

/// The state for lowering one item.
pub struct Lowering<'a> {
    pub(super) graph: &'a mut TermGraph,
    pub(super) scopes: &'a [Scope],
    /// If set, markers prevent the algebraic simplification of arithmetic.
    pub(super) markers: Option<&'a mut Markers>,
    pub(super) frame: Frame<'a>,
    /// Whether this is the body of a `const`.
    pub(super) constant_only: bool,
    /// Memoised `fn` calls, keyed by template address and argument.
    pub(super) call_cache: FxHashMap<(usize, Factor), LoweredExpr>,
    pub(super) expansion_count: usize,
    /// The number of expressions in the file.
    pub(super) source_expression_count: usize,
    variable_count: u32,
    depth: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(graph: &'a mut TermGraph, scopes: &'a [Scope], file: FileId) -> Self {
        let frame = Frame { scope: &scopes[file], visible_name_count: usize::MAX, locals: Vec::new() };
        Self {
            graph,
            scopes,
            markers: None,
            frame,
            constant_only: false,
            call_cache: FxHashMap::default(),
            expansion_count: 0,
            source_expression_count: scopes[file].tree.expression_count(),
            variable_count: 0,
            depth: 0,
        }
    }

    pub(super) fn tree(&self) -> &'a Tree {
        &self.frame.scope.tree
    }

    pub(super) fn build_error(&self, kind: ErrorKind, message: impl Into<String>, id: ExprId) -> Error {
        self.tree().build_error(kind, message, self.tree().span(id))
    }

    /// Binds each of `names` to a fresh variable in the current frame.
    pub(super) fn bind_variables(&mut self, names: &[Span]) -> Result<SmallVec<Var, 4>> {
        limits::check_limit(names.len(), limits::MAX_PATTERN_VARIABLES, "variables in one pattern")?;
        let tree = self.tree();
        let mut bound = SmallVec::new();
        for (index, &name) in names.iter().enumerate() {
            if names[..index].iter().any(|&other| tree.text(other) == tree.text(name)) {
                let message = format!("the variable `{}` is listed twice", tree.text(name));
                return Err(tree.build_error(ErrorKind::Name, message, name));
            }
            self.variable_count += 1;
            bound.push(Var(self.variable_count));
            self.frame.locals.push((tree.text(name), LoweredExpr::Variable(Var(self.variable_count))));
        }
        Ok(bound)
    }

    /// Binds `variables`, and also returns the conjunction of their entity type constraints.
    pub(super) fn bind_typed_variables(
        &mut self,
        variables: &[TypedName],
    ) -> Result<(SmallVec<Var, 4>, Condition)> {
        let bound =
            self.bind_variables(&variables.iter().map(|typed_name| typed_name.0).collect::<Vec<_>>())?;
        let mut types = Vec::new();
        for (&variable, &typed_name) in bound.iter().zip(variables) {
            types.extend(
                self.resolve_entity(typed_name)?
                    .map(|entity| Condition::Unary(Some(variable), self.graph.label(entity))),
            );
        }
        Ok((bound, Condition::and(self.graph, types)))
    }

    fn resolve_entity(&self, (_, entity): TypedName) -> Result<Option<Relation>> {
        entity
            .map(|name| {
                self.frame.scope.resolve_entity(name, self.frame.visible_name_count, &self.graph.schema)
            })
            .transpose()
    }

    /// Lowers `body`, which has no free variable, as in an `assume`.
    pub fn lower_closed_formula(&mut self, body: ExprId) -> Result<Formula> {
        match self.lower_condition(body)? {
            Condition::Unary(_, formula) => Ok(formula),
            Condition::Compound(..) => unreachable!("no variable is in scope"),
        }
    }

    pub fn lower_accept(&mut self, parameter: TypedName, body: ExprId) -> Result<AcceptItem> {
        let conjuncts = [self.bind_typed_variables(&[parameter])?.1, self.lower_condition(body)?];
        let Condition::Unary(variable, formula) = Condition::and(self.graph, conjuncts) else {
            unreachable!("one variable is in scope")
        };
        let score = match *self.tree().expr(body) {
            Expr::Compare(a, Comparison::Greater | Comparison::AtLeast, b) => {
                match (self.lower_factor(a), self.lower_factor(b)) {
                    (Ok(a), Ok(b)) => Some(self.graph.subtract(a.1, b.1)),
                    // A count with nested binders in its pattern can be compared, but has no numeric term.
                    _ => None,
                }
            }
            _ => None,
        };
        let definition = Definition::Unary { term: Term::Formula(formula), closed: variable.is_none() };
        Ok(AcceptItem { definition, formula, score, entity: self.resolve_entity(parameter)? })
    }

    pub fn lower_const_definition(&mut self, body: ExprId) -> Result<Definition> {
        self.constant_only = true;
        if let &Expr::List(rows) = self.tree().expr(body)
            && let rows = self.tree().operands(rows)
            && rows.iter().all(|&row| matches!(self.tree().expr(row), Expr::List(_)))
        {
            return self.lower_matrix(rows).map(Definition::Matrix);
        }
        Ok(match self.lower_expression(body)? {
            LoweredExpr::Matrix(matrix) => Definition::Matrix(matrix),
            lowered => Definition::Constant(self.coerce_to_unary_term(lowered, body)?.1),
        })
    }

    pub fn lower_let_definition(&mut self, template: Template) -> Result<Definition> {
        self.bind_variables(&template.parameters)?;
        if template.parameters.len() <= 1 {
            let lowered = self.lower_expression(template.body)?;
            let (variable, term) = self.coerce_to_unary_term(lowered, template.body)?;
            return Ok(match template.parameters[..] {
                [] => Definition::Constant(term),
                _ => Definition::Unary { term, closed: variable.is_none() },
            });
        }
        // The unary rule is checked at each call site, where arguments may be the same variable.
        match self.lower_expression(template.body) {
            Err(error) if error.kind() != ErrorKind::UnaryRule => Err(error),
            _ => Ok(Definition::Macro(Arc::new(template))),
        }
    }

    pub fn lower_fn_definition(&mut self, template: Template) -> Result<Definition> {
        let argument = self.graph.constant_scalar(1.into());
        self.frame
            .locals
            .push((self.tree().text(template.parameters[0]), LoweredExpr::from_vector(None, argument)));
        // Shapes are checked at each call site, where the width of the argument is known.
        match self.lower_expression(template.body) {
            Err(error) if error.kind() == ErrorKind::Name || self.check_expansion_limit().is_err() => {
                Err(error)
            }
            _ => Ok(Definition::Function(Arc::new(template))),
        }
    }

    fn coerce_to_unary_term(&mut self, lowered: LoweredExpr, id: ExprId) -> Result<(Option<Var>, Term)> {
        match lowered {
            LoweredExpr::Boolean(Condition::Unary(variable, formula)) => {
                Ok((variable, Term::Formula(formula)))
            }
            other => {
                self.coerce_to_factor(other, id).map(|(variable, vector)| (variable, Term::Vector(vector)))
            }
        }
    }

    /// Lowers the expression `id`, which must be Boolean.
    pub(super) fn lower_condition(&mut self, id: ExprId) -> Result<Condition> {
        match self.lower_expression(id)? {
            LoweredExpr::Boolean(condition) => Ok(condition),
            LoweredExpr::Variable(_) => Err(self
                .build_error(ErrorKind::Shape, "expected a truth value, but this is a variable", id)
                .with_help("apply a relation to it, as in `P(x)`")),
            _ => Err(self
                .build_error(ErrorKind::Shape, "expected a truth value, but this is a number", id)
                .with_help("compare it, as in `... > 0`")),
        }
    }

    /// Lowers the operands of the `and` or `or` expression `id`, flattening nested uses of the same operator.
    fn lower_flattened_operands(&mut self, id: ExprId) -> Result<SmallVec<Condition, 4>> {
        let tree = self.tree();
        let mut stack = SmallVec::<_, 8>::from([id]);
        let mut operands = SmallVec::new();
        while let Some(next) = stack.pop() {
            match (tree.expr(id), tree.expr(next)) {
                (Expr::And(_), &Expr::And(inner)) | (Expr::Or(_), &Expr::Or(inner)) => {
                    stack.extend(tree.operands(inner).iter().rev().copied());
                }
                _ => operands.push(self.lower_condition(next)?),
            }
        }
        Ok(operands)
    }

    pub(super) fn lower_expression(&mut self, id: ExprId) -> Result<LoweredExpr> {
        self.depth += 1;
        let lowered = limits::check_limit(self.depth, limits::MAX_NESTING_DEPTH, "levels of nesting")
            .and_then(|()| self.lower_node(id))
            .and_then(|lowered| self.check_size_limits(&lowered).map(|()| lowered));
        self.depth -= 1;
        lowered.map_err(|error| error.with_span(self.tree().to_source_span(self.tree().span(id))))
    }

    fn check_size_limits(&self, lowered: &LoweredExpr) -> Result<()> {
        let height = match lowered {
            LoweredExpr::Boolean(Condition::Unary(_, formula)) => self.graph.get_properties(*formula).height,
            LoweredExpr::Product(factors) => {
                limits::check_limit(
                    self.graph.width(factors[0].1),
                    limits::MAX_VECTOR_WIDTH,
                    "coordinates in a vector",
                )?;
                limits::check_limit(
                    self.graph.total_width,
                    limits::MAX_TOTAL_COORDINATES,
                    "coordinates in all vectors together",
                )?;
                let properties = self.graph.get_properties(factors[0].1);
                limits::check_limit(
                    properties.polynomial_degree as usize,
                    limits::MAX_POLYNOMIAL_DEGREE,
                    "factors in a product, once it is multiplied out",
                )?;
                properties.height
            }
            _ => 0,
        };
        limits::check_limit(height as usize, limits::MAX_NESTING_DEPTH, "levels of nesting")
    }

    fn lower_node(&mut self, id: ExprId) -> Result<LoweredExpr> {
        let condition = match *self.tree().expr(id) {
            Expr::Number(text) => {
                return Ok(LoweredExpr::from_vector(
                    None,
                    self.graph.constant_scalar(self.tree().parse_number(text)?),
                ));
            }
            Expr::Name(name) => return self.lower_name(name),
            Expr::Call(name, arguments) => return self.lower_call(name, self.tree().operands(arguments)),
            Expr::List(operands) => return self.lower_list(self.tree().operands(operands)),
            Expr::Index(vector, start, end) => return self.lower_index(vector, start, end),
            Expr::Negate(operand) => return self.lower_negation(operand),
            Expr::Binary(left, operator, right) => return self.lower_binary(left, operator, right),
            Expr::Bind(ref binding) => {
                return self.lower_binder(binding, self.tree().to_source_span(self.tree().span(id)));
            }
            Expr::Compare(left, comparison, right) => self.lower_comparison(left, comparison, right)?,
            Expr::Boolean(value) => Condition::Unary(None, Formula::TRUE.with_polarity(value)),
            Expr::Not(operand) => !self.lower_condition(operand)?,
            Expr::And(_) => {
                self.lower_flattened_operands(id).map(|operands| Condition::and(self.graph, operands))?
            }
            Expr::Or(_) => {
                self.lower_flattened_operands(id).map(|operands| Condition::or(self.graph, operands))?
            }
            Expr::Implies(a, b) => {
                let operands = [!self.lower_condition(a)?, self.lower_condition(b)?];
                Condition::or(self.graph, operands)
            }
            Expr::Iff(a, b) => {
                let (a, b) = (self.lower_condition(a)?, self.lower_condition(b)?);
                Condition::iff(self.graph, a, b)
            }
        };
        Ok(LoweredExpr::Boolean(condition))
    }
}
