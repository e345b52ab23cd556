"""Runs an ONNX sentence model, and caches its vectors. This needs the extra `search`."""

import hashlib
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy
import onnxruntime
import tokenizers
from numpy.typing import NDArray

from hermes_kernel.text import clean

Vectors = NDArray[numpy.float32]

_MAX_TOKENS = 128
_MAX_KEPT = 100_000
_ROWS_A_COMMIT = 200
_TABLE = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)"


class SentenceModel:
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Cells need the other cores.
        options.log_severity_level = 4
        content, rules = weights.read_bytes(), tokenizer.read_bytes()
        self._digest = hashlib.sha256(content + rules).digest()
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        editable = tokenizers.Tokenizer.from_file(tokenizer)
        editable.padding, editable.truncation = None, tokenizers.Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = editable.compile()

    def vector(self, text: str) -> Vectors:
        """Return a text's unit vector.

        Texts are not batched, because a quantised model's vector would depend on the other texts.
        """
        ids = numpy.array([self._tokenizer.encode(clean(text)).ids], numpy.int64)
        known = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        inputs = {each.name: known[each.name] for each in self._session.get_inputs()}
        mean: Vectors = self._session.run(None, inputs)[0][0].mean(axis=0)
        return mean / numpy.linalg.norm(mean)

    def vectors(self, texts: Sequence[str], file: Path, make: Callable[[str], Vectors]) -> Vectors:
        """Return a row for each text, calling `make` for those that the cache in `file` lacks."""
        keys = [hashlib.sha256(self._digest + ascii(text).encode()).digest() for text in texts]
        known, new = _read(file, keys), dict[bytes, bytes]()
        try:
            for key, text in zip(keys, texts, strict=True):
                if key not in known:
                    known[key] = new[key] = make(text).tobytes()
                if len(new) >= _ROWS_A_COMMIT:
                    _write(file, new)
                    new = {}
        finally:
            if new:
                _write(file, new)
        rows = numpy.frombuffer(b"".join(known[key] for key in keys), numpy.float32)
        return rows.reshape(len(keys), -1 if keys else 0)


def _read(file: Path, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    query, found = "SELECT key, vector FROM vectors WHERE key = ?", dict[bytes, bytes]()
    with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as database:
        for key in keys:
            found.update(database.execute(query, [key]))
    return found


def _write(file: Path, rows: dict[bytes, bytes]) -> None:
    oldest = "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?"
    with suppress(OSError, sqlite3.Error):
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(file)) as database, database:
            database.execute(_TABLE)
            database.executemany("REPLACE INTO vectors VALUES (?, ?)", rows.items())
            database.execute(oldest, [_MAX_KEPT])
