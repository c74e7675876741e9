"""Renders a traced classifier as `.dhn` source and the tensors of its weights file."""

from collections import Counter
from pathlib import Path
from typing import Any

from .._schema import Schema, quote_identifier, quote_path
from .decision import Classifier
from .declarations import Declarations, Namespace
from .expression import Expression, Operand, Part, StoredTensor, build_constant
from .state import ModelState

HEADER = "# Exported from PyTorch by dhncheck.\n"

#: An expression with more characters gets its own `let`.
_MAX_INLINE_LENGTH = 60


def render_classifier(
    classifier: Classifier,
    state: ModelState,
    schema: Schema,
    schema_path: Path | str,
    weights_name: str,
) -> tuple[str, dict[str, Any]]:
    order = classifier.score.collect_subexpressions()
    stored_tensors = [
        part
        for expression in order
        for part in expression.parts
        if isinstance(part, StoredTensor)
    ]
    namespace = Namespace(schema)
    declarations = Declarations(stored_tensors, state, namespace)
    writer = _Writer(declarations, namespace)
    operands = [
        operand for expression in order for operand in expression.iter_operand_parts()
    ]
    use_counts = Counter(operand.expression for operand in operands)
    used_at_bound_variable = {
        operand.expression for operand in operands if operand.variable != "x"
    }
    for expression in order[:-1]:
        writer.add_expression(
            expression,
            shared=use_counts[expression] > 1 or expression in used_at_bound_variable,
        )
    score = writer.format_expression(classifier.score)
    root = f"x: {quote_identifier(classifier.entity)}" if classifier.entity else "x"
    # The alias keeps the schema's own definitions from clashing with the names here.
    lines = [
        f"import {quote_path(schema_path)} as schema",
        f"weights {quote_path(weights_name)}",
        "",
        *declarations.lines,
        "",
    ]
    lines += [*writer.definitions, f"let score(x) = {score}"]
    comparison = ">=" if classifier.inclusive else ">"
    threshold = writer.format_expression(build_constant(classifier.threshold))
    lines.append(f"accept({root}) = score(x) {comparison} {threshold}")
    if comments := declarations.mapping.format_comments():
        lines += ["", "# `dhncheck.load_weights` reads these comments.", *comments]
    return HEADER + "\n".join(lines) + "\n", declarations.tensors


class _Writer:
    def __init__(self, declarations: Declarations, namespace: Namespace) -> None:
        self.definitions: list[str] = []
        self._declarations, self._namespace = declarations, namespace
        self._prefix_counts: Counter[str] = Counter()
        self._names: dict[Expression, str] = {}
        self._inline_texts: dict[Expression, str] = {}

    def add_expression(self, expression: Expression, *, shared: bool) -> None:
        """Defines a `let` for `expression`, or stores its text to be inlined at its only use."""
        text = self.format_expression(expression)
        if not (shared or expression.label or len(text) > _MAX_INLINE_LENGTH):
            self._inline_texts[expression] = text
            return
        entity = expression.nodes.entity if expression.nodes else None
        prefix = (f"{entity}." if entity else "") + (expression.label or "h")
        self._prefix_counts[prefix] += 1
        name = self._namespace.reserve_name(
            prefix
            if expression.label == "input"
            else f"{prefix}{self._prefix_counts[prefix]}"
        )
        self._names[expression] = quote_identifier(name)
        self.definitions.append(f"let {quote_identifier(name)}(x) = {text}")

    def format_expression(self, expression: Expression) -> str:
        return "".join(map(self._format_part, expression.parts))

    def _format_part(self, part: Part) -> str:
        if isinstance(part, StoredTensor):
            return self._declarations.get_name(part)
        if not isinstance(part, Operand):
            return part
        if part.expression in self._names:
            return f"{self._names[part.expression]}({part.variable})"
        text = self._inline_texts[part.expression]
        return f"({text})" if part.expression.precedence < part.precedence else text
