"""Writing a report's script beside it, without replacing a file that the user wrote or edited."""

import hashlib
import os
import warnings
from itertools import count
from pathlib import Path

from longclust.io.atomic import replace_atomically

CHECKSUM_PREFIX = b"# longclust replaces this file only while it matches this checksum: "
MAX_SCRIPT_BYTES = 10_000_000


def write_script_beside(report_path: Path, text: str) -> None:
    """Write <stem>_analysis.py or, if that is the user's, the first free <stem>_analysis_<n>.py."""
    suffixes = (f"_{n}" if n > 1 else "" for n in count(1))
    paths = (report_path.with_name(f"{report_path.stem}_analysis{x}.py") for x in suffixes)
    path = preferred_path = next(paths)
    while not is_replaceable(path):
        path = next(paths)
    if path != preferred_path:
        message = f"{preferred_path.name} was written or edited by you. The script is {path.name}."
        warnings.warn(message, stacklevel=4)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_script(text))


def encode_script(text: str) -> bytes:
    """`text` in UTF-8, followed by a comment with its checksum."""
    return _append_checksum(text.encode())


def is_replaceable(path: Path) -> bool:
    """Whether `path` is absent, or is a script from `encode_script` that nobody has changed."""
    if not os.path.lexists(path):
        return True
    if not path.is_file() or not os.access(path, os.R_OK) or path.stat().st_size > MAX_SCRIPT_BYTES:
        return False
    content = path.read_bytes()
    return content == _append_checksum(content.rpartition(CHECKSUM_PREFIX)[0])


def _append_checksum(content: bytes) -> bytes:
    return content + CHECKSUM_PREFIX + hashlib.sha256(content).hexdigest()[:16].encode() + b"\n"
