"""`tf.Example` records from a gzipped TFRecord file.

The multi-object sets store each byte of an image as a string of its own. A general reader makes a
million Python objects of one CLEVR scene; here they are every third byte of one buffer.
"""

import gzip
from collections.abc import Generator, Iterator
from pathlib import Path

import numpy as np

from slotkit_datasets.archives import require

_MAX_RECORD = 2**26
_BYTES, _FLOATS = 1, 2


def read_examples(path: Path) -> Generator[dict[str, np.ndarray], None, None]:
    """Each record's features as flat arrays. gzip's own checksum guards them all."""
    with gzip.open(path) as file:
        while header := file.read(12):  # the length, and its checksum
            length = int.from_bytes(header[:8], "little")
            require(length < _MAX_RECORD, "it is not a TFRecord file")
            record = memoryview(file.read(length + 4))
            require(len(record) == length + 4, "its last record is incomplete")
            ((_, features),) = _fields(record[:length])
            entries = (dict(_fields(entry)) for _, entry in _fields(features))
            yield {bytes(entry[1]).decode(): _values(entry[2]) for entry in entries}


def _values(feature: memoryview) -> np.ndarray:
    ((kind, content),) = _fields(feature)
    if kind == _FLOATS:
        return np.frombuffer(b"".join(packed for _, packed in _fields(content)), "<f4")
    strings = np.frombuffer(content, np.uint8)
    is_bytewise = kind == _BYTES and len(strings) % 3 == 0 and (strings[1::3] == 1).all()
    require(is_bytewise, "a feature is neither floats nor single bytes")
    return strings[2::3]


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and content of each field of a protocol buffer whose fields all have lengths."""
    place = 0
    while place < len(message):
        tag, length, shift = message[place], 0, 0
        require(tag & 7 == 2, "its records are not tf.Example")
        while True:
            place += 1
            length, shift = length | (message[place] & 127) << shift, shift + 7
            if message[place] < 128:
                break
        yield tag >> 3, message[place + 1 : place + 1 + length]
        place += 1 + length
