"""The exceptions of the package."""


class DhncheckError(Exception):
    """Bad input: a file, an option, an encoding or data."""


class Unsupported(DhncheckError):
    """The model uses a layer, an option or an operation that cannot be exported."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        #: How to avoid the operation. Tracing appends it to the message, after the module's name.
        self.hint = hint


class Mismatch(DhncheckError):
    """The exported model and PyTorch gave different logits, scores or decisions."""


class VacuityWarning(UserWarning):
    """A property holds, or may hold, only because one part of the question is constant."""
