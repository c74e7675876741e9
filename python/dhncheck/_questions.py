"""The four questions, robustness, and the scores of a model on one database."""

import warnings
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Unpack

from . import _native
from ._check import Check, Options
from ._database import Database
from ._errors import VacuityWarning
from ._files import File
from ._witness import Witness


@dataclass(frozen=True, repr=False)
class Result:
    """The answer to a question. It is true only if the verdict is `holds`.

    `not result` is also true of `unknown`, so test for a refutation with `result.verdict == "fails"`.
    """

    verdict: Literal["holds", "fails", "unknown"]
    witness: Witness | None
    #: The full JSON report, as documented in `docs/commands.md`.
    report: dict[str, Any]

    def __bool__(self) -> bool:
        return self.verdict == "holds"

    def __repr__(self) -> str:
        report = self.report
        lines = [report.get("summary") or f"unknown: {report['reason']}"]
        scope = report["scope"]
        lines += [
            f"  {option}={scope[option]}"
            for option in ("max_degree", "max_size", "float32_max_matches")
            if scope.get(option) is not None
        ]
        lines += ["  active_domain=True"] if scope["active_domain"] else []
        lines += [f"  {assumption['text']}" for assumption in scope["assumptions"]]
        if data := scope.get("data"):
            lines += [
                f"  {key}={value}" for key, value in data.items() if value or value == 0
            ]
        if in_data := report.get("in_data"):
            lines.append(
                f"  {in_data['count']} of {in_data['total']} real values are witnesses"
            )
        if self.witness is not None and data:
            lines.append(f"  at {self.witness.root}, edits={self.witness.edits}")
        elif self.witness is not None:
            lines += [f"  {line}" for line in str(self.witness).splitlines()]
        for output in report.get("at_root", []):
            score = "" if output["score"] is None else f", score {output['score']:.6g}"
            lines.append(
                f"  {output['file']} {'accepts' if output['accepts'] else 'rejects'}{score}"
            )
        lines += [f"  warning: {warning}" for warning in report["warnings"]]
        if "advice" in report:
            lines.append(f"  next: {report['advice']}")
        return "\n".join(lines)


def empty(model: File, **options: Unpack[Options]) -> Result:
    """Does the model reject every value of every database?"""
    return _run_question("empty", [model], options)


def nonempty(model: File, **options: Unpack[Options]) -> Result:
    """Does the model accept some value of some database?"""
    return _run_question("nonempty", [model], options)


def subsumes(wider: File, narrower: File, **options: Unpack[Options]) -> Result:
    """Does `wider` accept everything that `narrower` accepts?"""
    return _run_question("subsumes", [wider, narrower], options)


def equivalent(first: File, second: File, **options: Unpack[Options]) -> Result:
    """Do the two accept the same values of every database?"""
    return _run_question("equivalent", [first, second], options)


def robust(
    model: File,
    database: File | Database,
    /,
    *,
    at_least: float = 1.0,
    radius: bool = False,
    shard: str | None = None,
    **options: Unpack[Options],
) -> Result:
    """Does each value of `database` keep its verdict under the edits and the noise of `options`?

    The report has `counts`, and in `values` a row for each value.
    """
    options["data"] = database
    shard_option = {"shard": shard} if shard else {}
    return _run_question(
        "robust", [model], options, at_least=at_least, radius=radius, **shard_option
    )


def scores(model: File, database: Database) -> dict[str, float]:
    """The score of each value that has one."""
    return {
        value: prediction.score
        for value, prediction in evaluate_model(model, database).items()
    }


class Prediction(NamedTuple):
    """The verdict of a model on one value. `accepted` is exact, and `score` is rounded."""

    accepted: bool
    score: float


def evaluate_model(model: File, database: Database) -> dict[str, Prediction]:
    """The prediction for each value that has a score."""
    rows = _native.evaluate_model(model, str(database))
    return {value: Prediction(accepted, score) for value, accepted, score in rows}


def _run_question(
    question: str, files: list[File], options: Options, **command_options: object
) -> Result:
    report = Check(question, *files, **options).run(**command_options)
    for warning in report["warnings"]:
        warnings.warn(warning, VacuityWarning, stacklevel=3)
    witness = None
    if witness_json := report.get("witness"):
        witness = Witness(
            witness_json["domain"],
            {
                relation: [tuple(row) for row in rows]
                for relation, rows in witness_json["facts"].items()
            },
            {
                feature: {
                    value: [float(Fraction(number)) for number in row]
                    for value, row in rows.items()
                }
                for feature, rows in witness_json["features"].items()
            },
            root=witness_json["root"],
            edits=witness_json.get("edits"),
            encoding=next(
                filter(None, (getattr(file, "encoding", None) for file in files)), None
            ),
        )
    return Result(report["verdict"], witness, report)
