"""Proofs and counterexamples for PyTorch Geometric models. `docs/python.md` is the guide.

Importing this package does not import torch. Only `export`, `load_weights`, `dhncheck.nn` and the
conversions to and from PyTorch Geometric need it.
"""

from ._check import Check, Options
from ._database import Database
from ._encoding import Encoding
from ._errors import DhncheckError, Mismatch, Unsupported, VacuityWarning
from ._export import Exported, export
from ._questions import Result, empty, equivalent, nonempty, robust, scores, subsumes
from ._weights import load_weights
from ._witness import Witness

__all__ = [
    "Check",
    "Database",
    "DhncheckError",
    "Encoding",
    "Exported",
    "Mismatch",
    "Options",
    "Result",
    "Unsupported",
    "VacuityWarning",
    "Witness",
    "empty",
    "equivalent",
    "export",
    "load_weights",
    "nonempty",
    "robust",
    "scores",
    "subsumes",
]
