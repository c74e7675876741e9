"""The database that a question returns as its example or counterexample."""

from dataclasses import dataclass, field
from typing import Any

from ._database import Database, quote_value
from ._encoding import Encoding
from ._errors import DhncheckError


@dataclass(kw_only=True)
class Witness(Database):
    """A database that decides a question at its root, which is its first value."""

    root: str
    #: With `data` or `hint`, the `inserted` and `deleted` facts and the changed `features` that lead to it.
    edits: dict[str, Any] | None = None
    #: The encoding of the first exported model in the question, if there was one.
    encoding: Encoding | None = field(default=None, repr=False, compare=False)

    def to_pyg(self, encoding: Encoding | None = None) -> Any:
        """The witness as `Data` or `HeteroData`. The root is node 0 of its type."""
        encoding = encoding or self.encoding
        if encoding is None:
            raise DhncheckError(
                "no file of this question came from `export`, so pass an `Encoding`"
            )
        return encoding.to_pyg(self)

    def __str__(self) -> str:
        return f"root {quote_value(self.root)}\n{super().__str__()}"
