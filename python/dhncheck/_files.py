"""The type of a file argument."""

import os

File = str | os.PathLike[str]
