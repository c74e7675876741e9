//! Lowering names and calls.

use std::sync::Arc;

use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::term::{AtomPredicate, ConstructFlags};
use dhncheck_grammar::ast::{Expr, ExprId, Span};

use super::built_in::BUILT_IN_FUNCTIONS;
use super::condition::{Condition, Vars};
use super::lower::{Frame, Lowering};
use super::lowered_expr::LoweredExpr;
use super::scope::{Definition, Template};

impl<'a> Lowering<'a> {
    fn find_definition(&self, name: Span) -> Option<&'a Definition> {
        self.frame.scope.find(self.tree().text(name), self.frame.visible_name_count)
    }

    fn find_local(&self, name: Span) -> Option<&LoweredExpr> {
        let text = self.tree().text(name);
        self.frame.locals.iter().rfind(|(local_name, _)| *local_name == text).map(|(_, lowered)| lowered)
    }

    pub(super) fn build_undefined_name_error(&self, name: Span) -> Error {
        let locals = self.frame.locals.iter().map(|(candidate, _)| *candidate);
        self.frame.scope.build_undefined_name_error(
            name,
            locals.chain(BUILT_IN_FUNCTIONS.map(|(candidate, _)| candidate)),
        )
    }

    pub(super) fn lower_name(&mut self, name: Span) -> Result<LoweredExpr> {
        if let Some(lowered) = self.find_local(name) {
            return Ok(lowered.clone());
        }
        match self.find_definition(name).ok_or_else(|| self.build_undefined_name_error(name))? {
            &Definition::Constant(term) => {
                if self.graph.uses_any(term, ConstructFlags::DATA) {
                    self.check_data_access_allowed()?;
                }
                Ok(LoweredExpr::from_term(term, None))
            }
            Definition::Matrix(matrix) => Ok(LoweredExpr::Matrix(Arc::clone(matrix))),
            _ => {
                let text = self.tree().text(name);
                Err(Error::new(ErrorKind::Name, format!("`{text}` needs arguments"))
                    .with_help(format!("write `{text}(...)`")))
            }
        }
    }

    /// Fails inside a `const`, whose body must not depend on the database.
    pub(super) fn check_data_access_allowed(&self) -> Result<()> {
        if self.constant_only {
            return Err(Error::new(ErrorKind::Shape, "a `const` mentions no relation and no binder")
                .with_help("write `let name(x) = ...` for what depends on the database"));
        }
        Ok(())
    }

    pub(super) fn check_argument_count(
        &self,
        name: Span,
        arguments: &[ExprId],
        expected_count: usize,
    ) -> Result<()> {
        if arguments.len() == expected_count {
            return Ok(());
        }
        let text = self.tree().text(name);
        let plural = if expected_count == 1 { "" } else { "s" };
        Err(Error::new(
            ErrorKind::Shape,
            format!("`{text}` takes {expected_count} argument{plural}, not {}", arguments.len()),
        ))
    }

    pub(super) fn lower_variable_arguments(
        &mut self,
        name: Span,
        arguments: &[ExprId],
        expected_count: usize,
    ) -> Result<Vars> {
        self.check_data_access_allowed()?;
        self.check_argument_count(name, arguments, expected_count)?;
        let mut variables = Vars::new();
        for &argument in arguments {
            if let Expr::Name(name) = *self.tree().expr(argument)
                && let Some(&LoweredExpr::Variable(variable)) = self.find_local(name)
            {
                variables.push(variable);
                continue;
            }
            // An error inside `argument` is more specific, so it takes priority.
            self.lower_expression(argument)?;
            return Err(self
                .build_error(ErrorKind::Shape, "expected a variable", argument)
                .with_help("relations and `let`s apply to variables; `fn` defines a function of a vector"));
        }
        Ok(variables)
    }

    pub(super) fn lower_call(&mut self, name: Span, arguments: &[ExprId]) -> Result<LoweredExpr> {
        let build_not_callable_error =
            || self.tree().build_error(ErrorKind::Name, "this name takes no arguments here", name);
        if self.find_local(name).is_some() {
            return Err(
                build_not_callable_error().with_help("a variable shadows any definition of the same name")
            );
        }
        let Some(definition) = self.find_definition(name) else {
            return self.lower_built_in_call(name, arguments);
        };
        match definition {
            Definition::Constant(_) => Err(build_not_callable_error()),
            Definition::Matrix(_) => {
                Err(build_not_callable_error().with_help("multiply by a matrix with `@`"))
            }
            &Definition::Relation(relation) => {
                let variables =
                    self.lower_variable_arguments(name, arguments, self.graph.schema[relation].arity())?;
                Ok(LoweredExpr::Boolean(Condition::from_atom(
                    self.graph,
                    AtomPredicate::Fact(relation),
                    variables,
                )))
            }
            &Definition::Feature(feature) => {
                let variable = self.lower_variable_arguments(name, arguments, 1)?[0];
                Ok(LoweredExpr::from_vector(Some(variable), self.graph.feature(feature)))
            }
            &Definition::Unary { term, closed } => {
                let variable = self.lower_variable_arguments(name, arguments, 1)?[0];
                Ok(LoweredExpr::from_term(term, (!closed).then_some(variable)))
            }
            Definition::Macro(template) => {
                let variables = self.lower_variable_arguments(name, arguments, template.parameters.len())?;
                self.expand_template(template, variables.into_iter().map(LoweredExpr::Variable))
            }
            Definition::Function(template) => {
                self.check_argument_count(name, arguments, 1)?;
                let argument = self.lower_factor(arguments[0])?;
                let key = (Arc::as_ptr(template).addr(), argument);
                // With markers the cache is bypassed: two expressions with the same term may round differently.
                if self.markers.is_some() || !self.call_cache.contains_key(&key) {
                    let result =
                        self.expand_template(template, [LoweredExpr::from_vector(argument.0, argument.1)])?;
                    self.call_cache.insert(key, result);
                }
                Ok(self.call_cache[&key].clone())
            }
            Definition::Linear { weight, bias } => {
                self.check_argument_count(name, arguments, 1)?;
                let (variable, product) = self.apply_matrix(weight, arguments[0])?;
                Ok(LoweredExpr::from_vector(
                    variable,
                    bias.map_or(product, |bias| self.graph.add(product, bias)),
                ))
            }
        }
    }

    fn expand_template(
        &mut self,
        template: &Template,
        arguments: impl IntoIterator<Item = LoweredExpr>,
    ) -> Result<LoweredExpr> {
        self.expansion_count += 1;
        self.check_expansion_limit()?;
        let scope = &self.scopes[template.file];
        let locals = template.parameters.iter().map(|&name| scope.tree.text(name)).zip(arguments).collect();
        let caller_frame = std::mem::replace(
            &mut self.frame,
            Frame { scope, visible_name_count: template.visible_name_count, locals },
        );
        let result = self.lower_expression(template.body);
        self.frame = caller_frame;
        result
    }

    pub(super) fn check_expansion_limit(&self) -> Result<()> {
        limits::check_limit(
            self.expansion_count.saturating_sub(self.source_expression_count),
            limits::MAX_EXPANSION_STEPS,
            "expansions of definitions",
        )
    }
}
