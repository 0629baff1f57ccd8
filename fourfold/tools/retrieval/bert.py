"""A BERT encoder from its published weights, for ONNX Runtime. Everything here blocks.

Many models are published as safetensors alone, and the usual way to run those needs PyTorch.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors import safe_open

from fourfold.tools.retrieval.results import Vectors

_SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
_OPSET = helper.make_opsetid("", 23)


class Bert:
    def __init__(self, weights: Path, config: Path) -> None:
        self._config = json.loads(config.read_bytes())
        for name, supported in _SUPPORTED.items():
            if (found := self._config.get(name, supported)) != supported:
                raise ValueError(f"its {name} is {found!r}, which runs only from an ONNX file")
        self._weights: Any = safe_open(weights, "numpy")

    def inputs(self, tokens: Sequence[int]) -> dict[str, Vectors]:
        """The table of words is most of the file, so it stays on disk and out of the graph."""
        words, positions, types = (
            self._weights.get_slice(f"embeddings.{table}_embeddings.weight")
            for table in ("word", "position", "token_type")
        )
        rows = np.concatenate([words[token : token + 1] for token in tokens], dtype=np.float32)
        return {"embedded": (rows + positions[: len(tokens)] + types[:1])[np.newaxis]}

    def graph(self) -> bytes:
        """An ONNX model from `inputs` to each token's last hidden state."""
        nodes: list[onnx.NodeProto] = []
        constants: list[onnx.TensorProto] = []

        def node(kind: str, *inputs: str, **attributes: Any) -> str:
            nodes.append(helper.make_node(kind, inputs, [f"{kind}{len(nodes)}"], **attributes))
            return nodes[-1].output[0]

        def constant(name: str) -> str:
            values = self._weights.get_tensor(name).astype(np.float32).T  # PyTorch's are turned.
            constants.append(numpy_helper.from_array(values, name))
            return name

        def linear(x: str, name: str) -> str:
            product = node("MatMul", x, constant(f"{name}.weight"))
            return node("Add", product, constant(f"{name}.bias"))

        def normalized(x: str, name: str) -> str:
            scale, bias = constant(f"{name}.LayerNorm.weight"), constant(f"{name}.LayerNorm.bias")
            epsilon = self._config["layer_norm_eps"]
            return node("LayerNormalization", x, scale, bias, epsilon=epsilon)

        def added(x: str, change: str, name: str) -> str:
            return normalized(node("Add", linear(change, f"{name}.dense"), x), name)

        heads = self._config["num_attention_heads"]
        x = normalized("embedded", "embeddings")
        for layer in (f"encoder.layer.{n}" for n in range(self._config["num_hidden_layers"])):
            parts = [linear(x, f"{layer}.attention.self.{p}") for p in ("query", "key", "value")]
            attended = node("Attention", *parts, q_num_heads=heads, kv_num_heads=heads)
            x = added(x, attended, f"{layer}.attention.output")
            x = added(x, node("Gelu", linear(x, f"{layer}.intermediate.dense")), f"{layer}.output")

        shape: list[int | str] = [1, "tokens", self._config["hidden_size"]]
        first, last = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name in ("embedded", x)
        )
        graph = helper.make_graph(nodes, "bert", [first], [last], constants)
        return helper.make_model_gen_version(graph, opset_imports=[_OPSET]).SerializeToString()
