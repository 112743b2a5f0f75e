"""`tf.Example` records from a TFRecord file, gzipped or not.

The multi-object sets store each byte of an image as a string of its own. A general reader makes a
million Python objects of one CLEVR scene; this one slices every third byte out of one buffer.
"""

import gzip
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path

import google_crc32c
import numpy as np

from slotkit_datasets.archives import require

_MAX_RECORD, _SAMPLE = 2**26, 2**20  # bytes
_HEADER, _CHECKSUM = 12, 4  # a header is a record's length, and that length's checksum
_BYTES, _FLOATS = 1, 2


def read_examples(path: Path) -> Generator[dict[str, np.ndarray]]:
    """Each record's features as flat arrays."""
    is_zipped = _is_zipped(path)
    with gzip.open(path) if is_zipped else path.open("rb") as file:
        while header := file.read(_HEADER):
            length = int.from_bytes(header[:8], "little")
            require(length < _MAX_RECORD, "it is not a TFRecord file")
            record = memoryview(file.read(length + _CHECKSUM))
            require(len(record) == length + _CHECKSUM, "its last record is incomplete")
            # gzip has a checksum of its own.
            require(is_zipped or _is_intact(record), "a record does not match its checksum")
            yield {name: _values(feature) for name, feature in _features(record).items()}


def list_records(path: Path) -> Iterator[tuple[int, int, str]]:
    """The start, length and checksum of each record in a file that is not zipped, by seeking."""
    with path.open("rb") as file:
        while header := file.read(_HEADER):
            require(len(header) == _HEADER and _is_intact(memoryview(header)), "it is damaged")
            start, length = file.tell(), int.from_bytes(header[:8], "little")
            file.seek(start + length)
            require(len(checksum := file.read(_CHECKSUM)) == _CHECKSUM, "it ends within a record")
            yield start, length, checksum.hex()


def read_strings(path: Path, start: int, length: int, *names: str) -> list[list[bytes]]:
    """The strings of these features, in one of the records of `list_records`."""
    with path.open("rb") as file:
        file.seek(start)
        record = memoryview(file.read(length + _CHECKSUM))
    require(_is_intact(record), "a record does not match its checksum")
    lists = (dict(_fields(_features(record)[name]))[_BYTES] for name in names)
    return [[bytes(string) for _, string in _fields(strings)] for strings in lists]


def _features(record: memoryview) -> dict[str, memoryview]:
    ((_, features),) = _fields(record[:-_CHECKSUM])
    entries = (dict(_fields(entry)) for _, entry in _fields(features))
    return {bytes(entry[1]).decode(): entry[2] for entry in entries}


def estimate_records(path: Path) -> int:
    """Estimate the number of records from the length and compression of the first few."""
    with path.open("rb") as file:
        start = file.read(_SAMPLE)
    size: float = path.stat().st_size
    if _is_zipped(path):
        stream = zlib.decompressobj(wbits=31)
        unzipped = stream.decompress(start, 32 * _SAMPLE)
        size *= len(unzipped) / (len(start) - len(stream.unused_data or stream.unconsumed_tail))
        start = unzipped
    return max(1, round(size / (_HEADER + int.from_bytes(start[:8], "little") + _CHECKSUM)))


def _is_zipped(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(_HEADER)
    # A record's length can start with the same bytes as gzip does.
    return header.startswith(b"\x1f\x8b") and not _is_intact(memoryview(header))


def _is_intact(block: memoryview) -> bool:
    """Whether a block ends with the masked CRC-32C of the rest, as TensorFlow writes it."""
    crc = google_crc32c.value(bytes(block[:-_CHECKSUM]))
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    return masked == int.from_bytes(block[-_CHECKSUM:], "little")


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
            require(place < len(message) and shift < 64, "its records are not tf.Example")
            length, shift = length | (message[place] & 127) << shift, shift + 7
            if message[place] < 128:
                break
        require(place + length < len(message), "its records are not tf.Example")
        yield tag >> 3, message[place + 1 : place + 1 + length]
        place += 1 + length
