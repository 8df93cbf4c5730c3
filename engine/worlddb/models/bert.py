"""Builds the int8 ONNX graph of a BERT model from its safetensors weights. It runs one unpadded text at a time."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

_FUSED = "com.microsoft"
# Without VNNI, x86 adds two products of a byte and a weight in 16 bits, and larger weights would saturate that sum.
_LARGEST_WEIGHT = 64
_LARGEST_EMBEDDING = 127


def build_graph(weights: Path, config: dict[str, Any], *, classifies: bool) -> bytes:
    """The output is `logits` if the model classifies, or else `last_hidden_state`."""
    graph = _Graph(weights, config.get("layer_norm_eps", 1e-12))
    words = graph.node("Add", graph.lookup("word", "input_ids"), graph.lookup("token_type", "token_type_ids"))
    states = graph.add_and_normalise("embeddings", words, graph.lookup("position", "position_ids"))
    for number in range(config["num_hidden_layers"]):
        states = _layer(graph, f"encoder.layer.{number}", states, config["num_attention_heads"])
    if classifies:
        first = graph.node("Gather", states, graph.constant(np.array(0, np.int64)), axis=1)
        states = graph.exact_linear("classifier", graph.node("Tanh", graph.exact_linear("pooler.dense", first)))
    return graph.finish(states, "logits" if classifies else "last_hidden_state")


def _layer(graph: "_Graph", name: str, states: str, heads: int) -> str:
    projections = [graph.linear(f"{name}.attention.self.{part}", states) for part in ("query", "key", "value")]
    attended = graph.node("MultiHeadAttention", *projections, domain=_FUSED, num_heads=heads)
    attended = graph.linear(f"{name}.attention.output.dense", attended)
    states = graph.add_and_normalise(f"{name}.attention.output", states, attended)
    wide = graph.node("Gelu", graph.linear(f"{name}.intermediate.dense", states), domain=_FUSED)
    return graph.add_and_normalise(f"{name}.output", states, graph.linear(f"{name}.output.dense", wide))


class _Graph:
    """Each method adds to the graph, and returns the name of the value that it made."""

    def __init__(self, weights: Path, epsilon: float) -> None:
        self._tensors = {_plain_name(name): tensor for name, tensor in load_file(weights).items()}
        self._epsilon = epsilon
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, array: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return str(self._constants[-1].name)

    def lookup(self, table: str, ids: str) -> str:
        rows, scales = _quantise(self._tensor(f"embeddings.{table}_embeddings.weight"), _LARGEST_EMBEDDING)
        found = self.node("Cast", self.node("Gather", self.constant(rows), ids), to=TensorProto.FLOAT)
        return self.node("Mul", found, self.node("Gather", self.constant(scales), ids))

    def linear(self, name: str, states: str) -> str:
        rows, scales = _quantise(self._tensor(f"{name}.weight"), _LARGEST_WEIGHT)
        matrix, scale = self.constant(rows.T), self.constant(scales.ravel())
        bias = self.constant(self._tensor(f"{name}.bias"))
        return self.node("DynamicQuantizeMatMul", states, matrix, scale, "", bias, domain=_FUSED)

    def exact_linear(self, name: str, states: str) -> str:
        return self.node("Gemm", states, *self._weight_and_bias(name), transB=1)

    def add_and_normalise(self, name: str, left: str, right: str) -> str:
        total = self.node("Add", left, right)
        return self.node(
            "LayerNormalization", total, *self._weight_and_bias(f"{name}.LayerNorm"), epsilon=self._epsilon
        )

    def finish(self, value: str, name: str) -> bytes:
        inputs = [
            helper.make_tensor_value_info(each, TensorProto.INT64, [1, "tokens"])
            for each in ("input_ids", "token_type_ids", "position_ids")
        ]
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        nodes = [*self._nodes, helper.make_node("Identity", [value], [name])]
        graph = helper.make_graph(nodes, "bert", inputs, [output], self._constants)
        # Stated, because the newest onnx writes versions that the runtime does not read yet.
        operators = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        return bytes(helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString())

    def _weight_and_bias(self, name: str) -> list[str]:
        return [self.constant(self._tensor(f"{name}.{part}")) for part in ("weight", "bias")]

    def _tensor(self, name: str) -> NDArray[np.float32]:
        if name not in self._tensors:
            raise ValueError(f"model.safetensors lacks {name}, which the model in config.json needs")
        return self._tensors[name].astype(np.float32)


def _plain_name(name: str) -> str:
    """Models with a head prefix their tensors, and the first BERT models have other words for a norm's two."""
    return name.removeprefix("bert.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _quantise(matrix: NDArray[np.float32], largest: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return whole numbers up to `largest`, and a scale for each row."""
    scales = np.abs(matrix).max(1, keepdims=True) / largest
    scales[scales == 0] = 1
    return np.rint(matrix / scales).astype(np.int8), scales
