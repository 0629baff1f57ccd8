"""SmolLM2 checkpoints as GGUF files, without torch. Their publisher's main repos hold no GGUF."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray
from platformdirs import user_cache_path

from fourfold.errors import ConfigurationError
from fourfold.support.values import Json, digest

SETTINGS = ("config.json", "tokenizer.json", "tokenizer_config.json")
WEIGHTS = "model.safetensors"
_Q8 = gguf.GGMLQuantizationType.Q8_0


def check(folder: Path) -> None:
    """Refuse other families, which would convert without an error and then write nonsense."""
    config, tokenizer = _read(folder / "config.json"), _read(folder / "tokenizer.json")
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if (
        config.get("model_type") != "llama"
        or config.get("rope_scaling")
        or "bfloat16" not in (config.get("torch_dtype"), config.get("dtype"))
        or [splitter["type"] for splitter in splitters] != ["Digits", "ByteLevel"]
    ):
        raise ConfigurationError("it has no .gguf file, and only SmolLM2 checkpoints are converted")


def converted(folder: Path) -> Path:
    """The checkpoint in `folder` as a Q8_0 GGUF in the user's cache, written on first use."""
    weights = (folder / WEIGHTS).resolve()
    version = digest(str(weights), str(weights.stat().st_mtime_ns))
    target = user_cache_path("fourfold") / "models" / f"{version}.gguf"
    if not target.exists():
        check(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(f".{os.getpid()}.partial")
        try:
            _write(folder, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    return target


def _write(folder: Path, target: Path) -> None:
    config = _read(folder / "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    _add_shape(writer, config)
    _add_tokenizer(writer, folder)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in SafetensorsLocal(folder / WEIGHTS).tensors.items():
        values = _floats(tensor)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Transformers rotates a head's two halves; llama.cpp rotates neighbouring rows.
            halves = np.arange(len(values)).reshape(-1, 2, head_size // 2)
            values = values[halves.transpose(0, 2, 1).ravel()]
        renamed = f"{names[name.removesuffix('.weight')]}.weight"
        if values.ndim == 1:
            writer.add_tensor(renamed, values)
        else:
            writer.add_tensor(renamed, gguf.quantize(values, _Q8), raw_dtype=_Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    for key, add in {
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rope_theta": writer.add_rope_freq_base,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
    }.items():
        add(config[key])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in range(len(tokens))])
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _floats(tensor: LocalTensor) -> NDArray[Any]:
    bf16 = gguf.GGMLQuantizationType.BF16
    return gguf.dequantize(np.asarray(tensor.mmap_bytes()), bf16).reshape(tensor.shape)


def _read(path: Path) -> Json:
    return dict(json.loads(path.read_bytes()))
