"""Finding and running a sentence embedding model in ONNX form. Everything here blocks."""

from __future__ import annotations

import json
from pathlib import Path

import huggingface_hub as hub
import numpy as np
import onnxruntime
from huggingface_hub import constants
from tokenizers import Tokenizer, Truncation

from fourfold.errors import ConfigurationError
from fourfold.support.values import encodable, shorten
from fourfold.tools.retrieval.results import Vectors

_WEIGHTS, _TOKENIZER, _POOLING = "onnx/model.onnx", "tokenizer.json", "1_Pooling/config.json"
_TRUNCATION = Truncation(512)


class OnnxModel:
    def __init__(self, source: str) -> None:
        # For a program that imported these libraries before the variables were set.
        onnxruntime.disable_telemetry_events()
        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            self._load(Path(source) if Path(source).is_dir() else _from_hub(source))
        except Exception as error:  # Three libraries, each with errors of its own.
            reason = shorten(" ".join(str(error).split()), 300)
            raise ConfigurationError(f"cannot load the embedder {source!r}: {reason}") from error

    def _load(self, folder: Path) -> None:
        if missing := [name for name in (_WEIGHTS, _TOKENIZER) if not (folder / name).exists()]:
            raise FileNotFoundError(f"it has no {' and no '.join(missing)}")
        self._tokenizer = Tokenizer.from_file(folder / _TOKENIZER).compile()
        self.reads_cjk = "[UNK]" not in self._tokenizer.tokenize("检索")
        pooling = (
            json.loads((folder / _POOLING).read_bytes()) if (folder / _POOLING).exists() else {}
        )
        self._first_token_only = bool(pooling.get("pooling_mode_cls_token"))
        options = onnxruntime.SessionOptions()
        # Idle threads would otherwise spin, and take the processor from the event loop.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            folder / _WEIGHTS, options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [entry.name for entry in self._session.get_inputs()]

    def embed(self, texts: list[str]) -> Vectors:
        # One by one: on a CPU, a batch gains little and pays for its padding.
        return np.array([self._embed(text) for text in texts], np.float32)

    def _embed(self, text: str) -> Vectors:
        tokens = self._tokenizer.encode(encodable(text), padding=None, truncation=_TRUNCATION)
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        inputs = {name: np.array([known[name]], np.int64) for name in self._inputs}
        states = np.atleast_2d(self._session.run(None, inputs)[0][0])
        vector: Vectors = states[0] if self._first_token_only else states.mean(axis=0)
        return vector / np.linalg.norm(vector)


def _from_hub(repo: str) -> Path:
    """A model that is in the cache needs no network."""
    weights, tokenizer = (hub.try_to_load_from_cache(repo, f) for f in (_WEIGHTS, _TOKENIZER))
    if isinstance(weights, str) and isinstance(tokenizer, str):
        return Path(tokenizer).parent
    wanted = [_WEIGHTS, f"{_WEIGHTS}_data", _TOKENIZER, _POOLING]
    return Path(hub.snapshot_download(repo, allow_patterns=wanted))
