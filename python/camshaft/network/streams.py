"""Serialized bytes, and the streams that they are read from and written to."""

from typing import Any

from camshaft._errors import Code, Error
from camshaft.network.values import as_bytes

_PIECE_BYTES = 64 << 20


class IHostMemory(bytes):
    """The bytes of an engine or a cache."""

    @property
    def nbytes(self) -> int:
        return len(self)

    def __enter__(self) -> "IHostMemory":
        return self

    def __exit__(self, *exception: object) -> None:
        """It is freed with its last reference."""


class IStreamReader:
    def read(self, size: int) -> Any:
        """Up to so many bytes, and none at the end."""
        raise NotImplementedError


class IStreamReaderV2:
    def read(self, num_bytes: int, stream: int) -> Any:
        """Up to so many bytes, and none at the end. They are read once and in order, so `seek` is never called."""
        raise NotImplementedError


class IStreamWriter:
    def write(self, data: bytes) -> int:
        """Returns how many of the bytes it took."""
        raise NotImplementedError


def read_all(source: Any) -> bytes:
    """Takes bytes, a stream reader, or a file that is open for reading."""
    if not isinstance(source, (IStreamReader, IStreamReaderV2)):
        return as_bytes(source.read() if hasattr(source, "read") else source)
    pieces = []
    while piece := source.read(_PIECE_BYTES) if isinstance(source, IStreamReader) else source.read(_PIECE_BYTES, 0):
        pieces.append(as_bytes(piece))
    return b"".join(pieces)


def write_all(target: Any, data: bytes) -> None:
    """Takes a stream writer, or a file that is open for writing. Either may take part of the bytes at a time."""
    done = 0
    while done < len(data):
        piece = data[done : done + _PIECE_BYTES]
        taken = target.write(piece)
        if taken is not None and taken <= 0:
            raise Error(Code.DataLoss, f"the stream took {done} of {len(data)} bytes")
        done += len(piece) if taken is None else taken
