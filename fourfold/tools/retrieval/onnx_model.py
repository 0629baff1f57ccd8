"""Finding and running a sentence embedding model on ONNX Runtime. Everything here blocks."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import numpy as np
import onnxruntime
from huggingface_hub import constants
from tokenizers import Tokenizer, Truncation

from fourfold.errors import ConfigurationError
from fourfold.support.values import encodable, shorten
from fourfold.tools.retrieval.bert import Bert
from fourfold.tools.retrieval.results import Vectors

_ONNX, _SAFETENSORS = "onnx/model.onnx", "model.safetensors"
_CONFIG, _TOKENIZER, _POOLING = "config.json", "tokenizer.json", "1_Pooling/config.json"
_NEEDED = {_ONNX: [_ONNX, _TOKENIZER], _SAFETENSORS: [_SAFETENSORS, _CONFIG, _TOKENIZER]}
_TRUNCATION = Truncation(512)


class OnnxModel:
    def __init__(self, source: str, *, safetensors_only: bool) -> None:
        forms = [_SAFETENSORS] if safetensors_only else [_ONNX, _SAFETENSORS]
        # For a program that imported these libraries before the variables were set.
        onnxruntime.disable_telemetry_events()
        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            self._load(Path(source) if Path(source).is_dir() else _from_hub(source, forms), forms)
        except Exception as error:  # Several libraries, each with errors of its own.
            reason = shorten(" ".join(str(error).split()), 300)
            raise ConfigurationError(f"cannot load the embedder {source!r}: {reason}") from error

    def _load(self, folder: Path, forms: list[str]) -> None:
        weights = next((name for name in forms if (folder / name).exists()), None)
        if not weights:
            raise FileNotFoundError(f"it has no {' and no '.join(forms)}")
        if missing := [name for name in _NEEDED[weights] if not (folder / name).exists()]:
            raise FileNotFoundError(f"it has no {' and no '.join(missing)}")
        model: Path | bytes = folder / weights
        self._inputs: Callable[[Any], dict[str, Any]] = self._token_inputs
        if weights == _SAFETENSORS:
            bert = Bert(folder / weights, folder / _CONFIG)
            model, self._inputs = bert.graph(), lambda tokens: bert.inputs(tokens.ids)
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
            model, options, providers=["CPUExecutionProvider"]
        )

    def embed(self, texts: list[str]) -> Vectors:
        # One by one: on a CPU, a batch gains little and pays for its padding.
        return np.array([self._embed(text) for text in texts], np.float32)

    def _embed(self, text: str) -> Vectors:
        # macOS can write a Korean syllable as its letters, which a model does not know.
        text = unicodedata.normalize("NFC", encodable(text))
        tokens = self._tokenizer.encode(text, padding=None, truncation=_TRUNCATION)
        states = np.atleast_2d(self._session.run(None, self._inputs(tokens))[0][0])
        vector: Vectors = states[0] if self._first_token_only else states.mean(axis=0)
        return vector / np.linalg.norm(vector)

    def _token_inputs(self, tokens: Any) -> dict[str, Any]:
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        return {i.name: np.array([known[i.name]], np.int64) for i in self._session.get_inputs()}


def _from_hub(repo: str, forms: list[str]) -> Path:
    """A model that is in the cache needs no network. Only one form of its weights is fetched."""
    for weights in forms:
        cached = [hub.try_to_load_from_cache(repo, name) for name in _NEEDED[weights]]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[-1])).parent
    offered = hub.list_repo_files(repo)
    weights = next((name for name in forms if name in offered), forms[0])
    wanted = [*_NEEDED[weights], f"{weights}_data", _POOLING]
    return Path(hub.snapshot_download(repo, allow_patterns=wanted))
