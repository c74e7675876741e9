"""Comparing the logits, outputs and decisions of an exported file with those of PyTorch."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Batch, Data, HeteroData

from ._convert import to_pyg
from ._database import Database
from ._encoding import Encoding
from ._errors import Mismatch
from ._probes import Probe, write_probes
from ._questions import evaluate_model
from ._readout import Readout
from ._reference import ForwardPass, ReferenceModel
from ._sample import generate_databases
from ._tracing import Trace
from ._tracing.decision import Classifier, Decision

#: The allowed difference, relative to the largest score on the database, by `ForwardPass.precision`.
_SCORE_TOLERANCE = {torch.float64: 1e-5, torch.float32: 1e-3}
#: Decisions may differ if the score is within this distance of the threshold, on the same scale.
_DECISION_TOLERANCE = {torch.float64: 1e-7, torch.float32: 1e-5}
#: Added to the largest score, since a score near 0 may be the difference of larger numbers.
_MIN_SCALE = 0.01
#: Above this difference between logits, a float32 softmax may underflow, so the difference cannot be recovered.
_MAX_LOGIT_MARGIN = 80
#: A database with more values is not quoted in a message.
_MAX_QUOTED_VALUES = 30

_TRACING_HINT = (
    "The model may read something that tracing cannot see, such as the number of nodes, an edge weight "
    "or a hook's state, or call a TorchScript function."
)
_SATURATION_HINT = (
    "PyTorch's output equals the threshold because an activation saturates. "
    "Return logits from the model or from `call`, or pass another `threshold`."
)


@dataclass(frozen=True)
class _ComparisonCase:
    """One input of the comparison, as a database and as a graph."""

    database: Database
    graph: Any
    source: str

    def list_nodes(self, classifier: Classifier) -> list[str]:
        """Returns the name of the node for each row of PyTorch's tensor."""
        if classifier.score.nodes:
            return self.database.members(classifier.entity)
        return self.database.domain[:1]

    def evaluate_file(self, file: Path, classifier: Classifier) -> tuple[Any, Any]:
        """For each row, `score - threshold` and whether the file accepts."""
        predictions = evaluate_model(file, self.database)
        rows = [predictions[value] for value in self.list_nodes(classifier)]
        margins = torch.tensor([row.score for row in rows], dtype=torch.float64)
        return margins, torch.tensor([row.accepted for row in rows])

    def reshape_rows(self, tensor: Any, classifier: Classifier, width: int) -> Any:
        row_count = len(self.list_nodes(classifier))
        if tensor.numel() != row_count * width:
            raise Mismatch(
                f"on {self.source}, PyTorch gives shape {list(tensor.shape)} for {row_count} rows"
            )
        return tensor.reshape(row_count, width)

    def check_rows(
        self,
        agrees: Any,
        classifier: Classifier,
        quantity: str,
        expected: Any,
        actual: Any,
        hint: str = _TRACING_HINT,
    ) -> None:
        """Raises `Mismatch` for the first row in which `agrees` is false."""
        if agrees.all():
            return
        row = int(agrees.int().argmin())
        is_quoted = len(self.database.domain) <= _MAX_QUOTED_VALUES
        facts = f":\n{self.database}" if is_quoted else ".\n"
        raise Mismatch(
            f"PyTorch gives {float(expected[row]):.9g} but the export {float(actual[row]):.9g} as {quantity}, "
            f"at `{self.list_nodes(classifier)[row]}` of {self.source}{facts}{hint} Nothing was written."
        )


def compare_with_pytorch(
    model: Any,
    file: Path,
    encoding: Encoding,
    readout: Readout,
    trace: Trace,
    data: Any,
) -> None:
    """Raises `Mismatch` unless `file` agrees with `model` on random databases and on `data`."""
    cases = [
        _ComparisonCase(encoding.from_pyg(graph), graph, "your data")
        for graph in _iter_graphs(data)
    ]
    for database in generate_databases(
        encoding.schema, nonempty_entities=trace.uses_pooling
    ):
        graph = to_pyg(encoding, database, torch.float64)
        cases.append(_ComparisonCase(database, graph, "a random database"))
    reference = ReferenceModel(model, encoding, readout)
    classifier = trace.decision.classifier
    can_saturate = trace.decision.can_saturate
    with tempfile.TemporaryDirectory(dir=file.parent) as directory:
        probes = list(write_probes(trace, encoding.schema, Path(directory)))
        for case in cases:
            if not case.list_nodes(classifier):
                continue
            margins, accepted = case.evaluate_file(file, classifier)
            run = reference.run_model(case.graph, torch.float64)
            _compare_logits(case, trace, run, probes)
            _compare_outputs(case, trace, run, margins)
            _compare_decisions(case, trace, run, margins, accepted)
            if can_saturate:
                # Float32 saturates at much smaller logits than float64.
                run = reference.run_model(case.graph, torch.float32)
                _check_saturation(case, trace, run, accepted)


def _iter_graphs(data: Any) -> Iterator[Any]:
    if isinstance(data, Batch):
        yield from data.to_data_list()
    elif isinstance(data, Data | HeteroData):
        yield data
    elif data is not None:
        yield from data


def _compare_logits(
    case: _ComparisonCase, trace: Trace, run: ForwardPass, probes: list[Probe]
) -> None:
    expected_names = [name for name, _ in run.activations]
    actual_names = [name for name, _ in trace.activations]
    if expected_names != actual_names:
        raise Mismatch(
            f"on {case.source}, PyTorch calls the activations {expected_names} but tracing saw "
            f"{actual_names}. {_TRACING_HINT} Nothing was written."
        )
    for probe in probes:
        classifier = probe.classifier
        if not case.list_nodes(classifier):
            continue
        name, logits = run.activations[probe.call_index]
        logits = case.reshape_rows(logits, classifier, len(probe.weights))
        expected = logits @ probe.weights
        actual = case.evaluate_file(probe.file, classifier)[0] + classifier.threshold
        # The terms of a weighted sum can cancel, so their magnitudes set the scale.
        scale = _measure_scale(logits.abs() @ probe.weights)
        agrees = (actual - expected).abs() <= _SCORE_TOLERANCE[run.precision] * scale
        agrees &= expected.isfinite()
        case.check_rows(agrees, classifier, f"the input of `{name}`", expected, actual)


def _compare_outputs(
    case: _ComparisonCase, trace: Trace, run: ForwardPass, margins: Any
) -> None:
    decision = trace.decision
    tolerance = _SCORE_TOLERANCE[run.precision]
    classifier, head = decision.classifier, decision.head
    output = case.reshape_rows(run.output, classifier, trace.output.width).double()
    actual = margins + classifier.threshold
    if decision.other_columns and trace.output.operator == "softmax":
        # The differences between the logarithms of a softmax are those between its logits.
        expected = _read_output(output.log(), decision)
        expected = expected.clamp(-_MAX_LOGIT_MARGIN, _MAX_LOGIT_MARGIN)
        actual = actual.clamp(-_MAX_LOGIT_MARGIN, _MAX_LOGIT_MARGIN)
    else:
        expected = _read_output(output, decision)
    max_difference = tolerance * _measure_scale(actual)
    if head is not None:
        logits = actual if head.is_increasing else -actual
        actual = head.compute_output(logits)
        max_difference = (
            head.compute_output(logits + max_difference)
            - head.compute_output(logits - max_difference)
        ).abs() + tolerance * _measure_scale(actual)
    # Written so that a NaN is a mismatch.
    agrees = (actual - expected).abs() <= max_difference
    case.check_rows(agrees, classifier, "the output", expected, actual)


def _compare_decisions(
    case: _ComparisonCase, trace: Trace, run: ForwardPass, margins: Any, accepted: Any
) -> None:
    """Decisions must agree, except within rounding error of the threshold. Exact ties must agree too."""
    decision = trace.decision
    classifier = decision.classifier
    output = case.reshape_rows(run.output, classifier, trace.output.width)
    expected, is_tie = _decide_rows(output, decision)
    scale = _measure_scale(margins + classifier.threshold)
    is_near = margins.abs() <= _DECISION_TOLERANCE[run.precision] * scale
    is_rounding = is_near & ~(is_tie & (margins == 0))
    agrees = (expected == accepted) | is_rounding
    case.check_rows(agrees, classifier, "the decision", expected, accepted)


def _check_saturation(
    case: _ComparisonCase, trace: Trace, run: ForwardPass, accepted: Any
) -> None:
    """Saturation makes PyTorch tie on a whole region of inputs, which is more than a rounding error."""
    classifier = trace.decision.classifier
    output = case.reshape_rows(run.output, classifier, trace.output.width)
    expected, is_tie = _decide_rows(output, trace.decision)
    agrees = (expected == accepted) | ~is_tie
    case.check_rows(
        agrees, classifier, "the decision", expected, accepted, _SATURATION_HINT
    )


def _read_output(output: Any, decision: Decision) -> Any:
    """The column, or its margin over the other columns, that `decision.threshold` applies to."""
    others = decision.other_columns
    return output[:, decision.column] - (output[:, others].amax(dim=1) if others else 0)


def _decide_rows(output: Any, decision: Decision) -> tuple[Any, Any]:
    """For each row, whether PyTorch accepts, and whether it is exactly on the decision boundary."""
    values = _read_output(output, decision)
    if decision.threshold is None:
        return output.argmax(dim=1) == decision.column, values == 0
    is_tie = values == decision.threshold
    accepted = (values > decision.threshold) | (is_tie & decision.classifier.inclusive)
    return accepted, is_tie


def _measure_scale(values: Any) -> Any:
    return _MIN_SCALE + values.abs().max()
