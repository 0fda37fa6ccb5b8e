"""Reads a file that a person names, whatever its size."""

import contextlib
import io
import os
from collections.abc import Iterator

from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.common.text import plain

FileName = str | os.PathLike[str]
MIB = 2**20


def read_bytes(file: FileName, limit: int) -> bytes:
    """Return a file's content. Raises :class:`InvalidFile` if it has more than ``limit`` bytes."""
    content = io.BytesIO()
    with open(file, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        # A pipe has no size. One read up to the limit would set that much memory aside.
        while size <= limit and (piece := stream.read(MIB)):
            content.write(piece)
            size = max(size, content.tell())
    if size > limit:
        raise InvalidFile(f"is larger than the limit of {limit // MIB} MiB")
    return content.getvalue()


@contextlib.contextmanager
def naming(file: FileName) -> Iterator[None]:
    """Turn whatever keeps a file from being read into an :class:`InvalidFile` with its name."""
    try:
        yield
    except InvalidFile as error:
        raise InvalidFile(f"{plain(file)}: {error}") from None
    except OSError as error:
        raise InvalidFile(f"{plain(file)}: {error.strerror or error}") from None
    except MemoryError:
        raise InvalidFile(f"{plain(file)}: does not fit into this process's memory") from None
