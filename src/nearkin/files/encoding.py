"""The decoding stage: from a file's bytes to blocks of UTF-8."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, NamedTuple

lazy import chardet

from nearkin.files.source import Notice

_CANDIDATE_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# Added to chardet's confidence in the commonest code page, so that it wins on a lone "£" or "°"; empirical.
_CONFIDENCE_BONUS_BY_ENCODING = {"cp1252": 0.002}
_SAMPLE_BLOCK_BYTES = 2**16
_MAX_SAMPLE_BLOCKS = 3
_MAX_SAMPLE_WORDS = 4
_NON_ASCII_WORD = re.compile(r"[\w]{0,15}[^\x00-\x7f][^\s,;|\"]{0,15}")


class Encoding(NamedTuple):
    codec: str
    notices: list[Notice]


def detect_encoding(file: IO[bytes]) -> Encoding:
    """Detect the encoding of `file` from the first blocks that the candidates would decode differently."""
    blocks = iter(lambda: file.read(_SAMPLE_BLOCK_BYTES) + file.readline(_SAMPLE_BLOCK_BYTES), b"")
    sample = b"".join(islice((block for block in blocks if not block.isascii() or b"\0" in block), _MAX_SAMPLE_BLOCKS))
    if not sample:
        return Encoding("utf-8", [])
    matches = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=len(sample), include_encodings=_CANDIDATE_ENCODINGS, compat_names=False
    )
    best_match = max(
        matches, key=lambda match: match["confidence"] + _CONFIDENCE_BONUS_BY_ENCODING.get(match["encoding"] or "", 0)
    )
    codec = codecs.lookup(best_match["encoding"] or "utf-8").name
    if codec.startswith("utf"):
        return Encoding(codec, [])
    message = f"The encoding {codec} is a guess. If its text is garbled, name the right one (--encoding)."
    return Encoding(codec, [Notice(message, _select_sample_words(sample.decode(codec, "replace")))])


def iter_utf8_blocks(file: IO[bytes], codec: str, block_bytes: int) -> Iterator[bytes]:
    """Yield `file` as UTF-8 without a byte-order mark, `block_bytes` at a time, or whole if that is -1."""
    "".encode(codec)  # raises LookupError unless it is a text encoding
    decoder = codecs.getincrementaldecoder(codec)()
    is_first = True
    while block := file.read(block_bytes):
        is_unchanged = codec == "utf-8" and not decoder.getstate()[0] and block.isascii()
        if not is_unchanged:
            block = decoder.decode(block).encode()
        if b"\0" in block:
            raise ValueError(
                "The file contains null bytes, so it is not plain text. "
                "If it is UTF-16, specify its encoding (--encoding)."
            )
        yield block.removeprefix(codecs.BOM_UTF8) if is_first else block
        is_first = False
    decoder.decode(b"", final=True)


def _select_sample_words(text: str) -> str:
    """Return the first words of `text` that each show another non-ASCII character. Code pages agree on some."""
    words: list[str] = []
    for word in _NON_ASCII_WORD.findall(text):
        if len(words) < _MAX_SAMPLE_WORDS and not "".join(set(word).difference(*words)).isascii():
            words.append(word)
    return ", ".join(words)
