"""Converts the output of a model to the comparison that accepts a node."""

import math
from dataclasses import dataclass

from .._errors import DhncheckError, Unsupported
from .._readout import Readout
from .expression import (
    Expression,
    Operand,
    Precedence,
    build_binary,
    build_call,
    build_constant,
    combine_parts,
    negate_vector,
    reduce_elementwise,
    select_columns,
)
from .head import Head, build_range_error, find_head
from .ranges import Range, infer_ranges

_SOFTMAX_OPERATORS = ("softmax", "log_softmax")
#: The margin that represents a tie which `argmax` resolves in favour of the class. Any positive number gives the same decisions.
_TIE_BREAK = 1e-30


@dataclass(frozen=True)
class Classifier:
    """The acceptance condition of a file: `score > threshold`, or `score >= threshold` if `inclusive`."""

    score: Expression
    threshold: float
    inclusive: bool = False

    @property
    def entity(self) -> str | None:
        return self.score.nodes.entity if self.score.nodes else None


@dataclass(frozen=True)
class Decision:
    """A rule on PyTorch's output, and the classifier that is equivalent to it."""

    classifier: Classifier
    #: The rule reads this column, minus the maximum of `other_columns` if there are any.
    column: int
    other_columns: list[int]
    #: In the units of the output. With `None`, the rule is `argmax == column`.
    threshold: float | None
    #: The final operations that the classifier omits, if the rule reads one column.
    head: Head | None = None

    @property
    def can_saturate(self) -> bool:
        """Whether the classifier's score is computed from the output of a saturating activation."""
        return bool(infer_ranges(self.classifier.score)[0].activations)


def build_decision(output: Expression, readout: Readout) -> Decision:
    column, other_columns = readout.get_class_columns(output.width)
    ranges = infer_ranges(output)
    is_softmax = output.operator in _SOFTMAX_OPERATORS
    are_logits = all(
        column_range.is_unbounded or not column_range.activations
        for column_range in ranges
    )
    has_column_threshold = readout.threshold is not None and (
        ranges[column].is_clamped_probability
        or (ranges[column].activations and not are_logits)
    )
    if not other_columns or has_column_threshold:
        decision = _build_column_decision(output, column, ranges[column], readout)
    elif is_softmax:
        decision = _build_margin_decision(output.operands[0], readout)
    elif are_logits:
        decision = _build_margin_decision(output, readout)
    else:
        names = sorted(
            {name for column_range in ranges for name in column_range.activations}
        )
        raise Unsupported(
            f"`argmax` over columns computed by `{'` and `'.join(names)}` cannot be exported, because "
            "they tie when they saturate; pass `positive` and `threshold` to compare one column, or "
            "return the logits from the model or from `call`"
        )
    for expression in decision.classifier.score.collect_subexpressions():
        if expression.operator in _SOFTMAX_OPERATORS:
            raise Unsupported(
                f"`{expression.operator}` anywhere but at the end cannot be exported; "
                "return its input or its output from the model or from `call`"
            )
    return decision


def _build_column_decision(
    output: Expression, column: int, output_range: Range, readout: Readout
) -> Decision:
    """`output[:, column] > threshold`, as a comparison of the logit where possible."""
    head, threshold = find_head(output, column), readout.threshold
    if threshold is None:
        threshold = _choose_threshold(output_range, head)
    if head is not None:
        score = head.logit
        score_threshold = head.invert_threshold(threshold, inclusive=readout.inclusive)
        if not head.is_increasing:
            score, score_threshold = negate_vector(score), 0 - score_threshold
    elif output_range.activations and not (
        output_range.low < threshold < output_range.high
    ):
        raise build_range_error(threshold, output_range)
    else:
        score, score_threshold = select_columns(output, [column]), threshold
    classifier = Classifier(score, score_threshold, readout.inclusive)
    return Decision(classifier, column, [], threshold, head)


def _choose_threshold(output_range: Range, head: Head | None) -> float:
    """The default threshold for one column, if its range makes that unambiguous."""
    if head is not None and head.activation == "logsigmoid" and not head.steps:
        return math.log(0.5)
    if output_range.is_probability and output_range.low < 0.5 < output_range.high:
        return 0.5
    if output_range.is_symmetric or not (
        output_range.activations or output_range.is_clamped_probability
    ):
        return 0.0
    names = "` and `".join(sorted(output_range.sources))
    raise DhncheckError(
        f"the model's output comes from `{names}` and has the range {output_range}, for which there is no "
        "default threshold; pass the `threshold` above which that output accepts a node"
    )


def _build_margin_decision(logits: Expression, readout: Readout) -> Decision:
    """Builds a threshold on one logit minus the largest other. With a threshold of 0, ties follow `argmax`."""
    column, other_columns = readout.get_class_columns(logits.width)

    def build_margin(columns: list[int]) -> Expression:
        maximum = reduce_elementwise(
            "max", [select_columns(logits, [index]) for index in columns]
        )
        return build_binary(select_columns(logits, [column]), "-", maximum)

    if readout.threshold or readout.inclusive:
        threshold = readout.threshold or 0.0
        classifier = Classifier(
            build_margin(other_columns), threshold, readout.inclusive
        )
        return Decision(classifier, column, other_columns, threshold)
    # `argmax` returns the first maximum: a class loses ties to lower indices and wins those with higher ones.
    lower, higher = other_columns[:column], other_columns[column:]
    if not lower or not higher:
        classifier = Classifier(build_margin(other_columns), 0.0, inclusive=not lower)
    else:
        # A conjunction of `>` and `>=` would have no score, so one comparison encodes both.
        margin = build_margin(higher)
        is_tie = combine_parts("==", ["(", Operand(margin), " == 0)"], Precedence.ATOM)
        margin = build_binary(
            margin, "+", build_binary(build_constant(_TIE_BREAK), "*", is_tie)
        )
        classifier = Classifier(build_call("min", build_margin(lower), margin), 0.0)
    return Decision(classifier, column, other_columns, None)
