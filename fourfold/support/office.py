"""What the files of Word and Excel have in common: each is a ZIP archive of XML and pictures."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

_MAX_UNPACKED_MIB = 256


class TooLargeError(ValueError):
    def __init__(self, limit: str) -> None:
        super().__init__(f"it unpacks to more than {limit}: split it")


@contextmanager
def reading(file: IO[bytes], suffix: str, max_xml_mib: int = _MAX_UNPACKED_MIB) -> Iterator[None]:
    """Refuses a file that unpacks to too much, and turns any failure into a `ValueError`."""
    try:
        with zipfile.ZipFile(file) as archive:
            parts = archive.infolist()
        for ending, limit in ((".xml", max_xml_mib), ("", _MAX_UNPACKED_MIB)):
            if sum(p.file_size for p in parts if p.filename.endswith(ending)) > limit * 2**20:
                raise TooLargeError(f"{limit} MiB")
        yield
    except TooLargeError:
        raise
    except Exception as error:  # The libraries let through whatever a damaged part causes.
        raise ValueError(
            f"it is damaged, protected by a password, or not really {suffix} ({error})"
        ) from error
