"""Expressions of the `.dhn` language, as a DAG with shared subexpressions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from .._errors import Unsupported
from .._layout import NodeSet


class Precedence(IntEnum):
    """Operator precedence, lowest first."""

    SUM = 0
    PRODUCT = 1
    ATOM = 2


@dataclass(frozen=True)
class Operand:
    """A reference to an operand, evaluated at `variable`."""

    expression: "Expression"
    #: The operand is parenthesised if its precedence is lower than this.
    precedence: Precedence = Precedence.SUM
    variable: str = "x"


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """A constant vector, or a linear layer if there is a matrix. The layer's `vector` is its bias or `None`."""

    vector: Any
    matrix: Any = None

    def list_tensors(self) -> list[Any]:
        return [tensor for tensor in (self.matrix, self.vector) if tensor is not None]


Part = str | Operand | StoredTensor


@dataclass(eq=False)
class Expression:
    """A vector-valued expression in the node `x`."""

    parts: Sequence[Part]
    width: int
    #: The nodes that it has a row for; `None` if it is one row for the whole graph.
    nodes: NodeSet | None
    precedence: Precedence = Precedence.ATOM
    #: If set, the expression gets its own `let`, whose name starts with this label.
    label: str | None = None
    #: The function, operator or aggregate that is applied to `operands`, such as `sigmoid` or `+`.
    operator: str | None = None
    #: For the operator `select_columns`, the selected column indices of the operand.
    columns: Sequence[int] = ()
    #: For a constant or an input, the minimum and maximum of each column.
    bounds: Sequence[tuple[float, float]] = ()

    @property
    def operands(self) -> list["Expression"]:
        return [part.expression for part in self.iter_operand_parts()]

    def iter_operand_parts(self) -> Iterator[Operand]:
        return (part for part in self.parts if isinstance(part, Operand))

    def collect_subexpressions(self) -> list["Expression"]:
        """Returns this expression and all its subexpressions, in post-order."""
        order: dict[Expression, None] = {}
        stack = [self]
        while stack:
            unvisited = [
                part.expression
                for part in stack[-1].iter_operand_parts()
                if part.expression not in order
            ]
            if unvisited:
                stack.append(unvisited[0])
            else:
                order[stack.pop()] = None
        return list(order)


def combine_parts(
    operator: str,
    parts: Sequence[Part],
    precedence: Precedence = Precedence.ATOM,
    width: int | None = None,
) -> Expression:
    """Builds an expression from `parts`, whose operands are evaluated at `x`. They broadcast unless `width`
    is given.
    """
    operands = [part.expression for part in parts if isinstance(part, Operand)]
    node_sets = {operand.nodes for operand in operands if operand.nodes}
    if len(node_sets) > 1:
        raise Unsupported("combining the rows of different node types")
    widths = {operand.width for operand in operands}
    if width is None and len(widths - {1}) > 1:
        raise Unsupported(f"combining vectors of the widths {sorted(widths)}")
    nodes = next(iter(node_sets), None)
    return Expression(parts, width or max(widths), nodes, precedence, operator=operator)


def intersperse(items: Sequence[Part], separator: str = ", ") -> list[Part]:
    return [part for item in items for part in (separator, item)][1:]


def build_constant(value: float) -> Expression:
    text = repr(float(value)).removesuffix(".0")
    if text.lstrip("-") in ("inf", "nan"):
        raise Unsupported(f"the number {text}")
    precedence = Precedence.PRODUCT if value < 0 else Precedence.ATOM
    return Expression(
        [text], 1, None, precedence, bounds=[(float(value), float(value))]
    )


def build_call(name: str, *arguments: Expression | float) -> Expression:
    """Builds a call of the elementwise built-in function `name`."""
    operands = [
        Operand(
            argument if isinstance(argument, Expression) else build_constant(argument)
        )
        for argument in arguments
    ]
    return combine_parts(name, [f"{name}(", *intersperse(operands), ")"])


def build_binary(left: Expression, operator: str, right: Expression) -> Expression:
    precedence = Precedence.SUM if operator in "+-" else Precedence.PRODUCT
    parts: list[Part] = [
        Operand(left, precedence),
        f" {operator} ",
        Operand(right, Precedence(precedence + 1)),
    ]
    return combine_parts(
        operator, parts, precedence, width=1 if operator == "@" else None
    )


def negate_vector(vector: Expression) -> Expression:
    return combine_parts(
        "negate", ["-", Operand(vector, Precedence.ATOM)], Precedence.PRODUCT
    )


def concatenate(items: Sequence[Expression]) -> Expression:
    if len(items) == 1:
        return items[0]
    return combine_parts(
        "concatenate",
        ["[", *intersperse([Operand(item) for item in items]), "]"],
        width=sum(item.width for item in items),
    )


def select_columns(vector: Expression, columns: Sequence[int]) -> Expression:
    if list(columns) == list(range(vector.width)):
        return vector
    first, last = columns[0], columns[-1]
    if list(columns) != list(range(first, last + 1)):
        return concatenate([select_columns(vector, [column]) for column in columns])
    index = f"[{first}]" if first == last else f"[{first}..{last + 1}]"
    selected = combine_parts(
        "select_columns", [Operand(vector, Precedence.ATOM), index], width=len(columns)
    )
    selected.columns = columns
    return selected


def reduce_elementwise(name: str, items: Sequence[Expression]) -> Expression:
    """Reduces `items` elementwise with `name`: `sum`, `mean`, `max` or `min`."""
    total = items[0]
    for item in items[1:]:
        total = (
            build_binary(total, "+", item)
            if name in ("sum", "mean")
            else build_call(name, total, item)
        )
    return (
        build_binary(total, "/", build_constant(len(items)))
        if name == "mean" and len(items) > 1
        else total
    )


def build_aggregate(
    name: str,
    binder: str,
    factors: Sequence[tuple[Expression, str]],
    nodes: NodeSet | None,
) -> Expression:
    """Builds `name binder { product }`, where `factors` pairs each factor with its variable."""
    operands = [
        Operand(factor, Precedence.ATOM, variable) for factor, variable in factors
    ]
    width = max(factor.width for factor, _ in factors)
    parts = [f"{name} {binder} {{ ", *intersperse(operands, " * "), " }"]
    label = "gathered" if nodes else "pooled"
    return Expression(parts, width, nodes, label=label, operator=f"aggregate_{name}")
