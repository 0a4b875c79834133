"""A policy as a file that runs without jaxpg. It takes one batch for each array of an observation."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxpg.algorithms.policy import Policy
from jaxpg.errors import JaxpgError, needing


def export(policy: Policy, path: Path) -> None:
    def act(*obs: jax.Array) -> jax.Array:
        return policy.act(policy.observations.encode(obs))

    (batch,) = jax.export.symbolic_shape("batch")
    parts = zip(policy.observations.shapes, policy.observations.categories, strict=True)
    inputs = [jax.ShapeDtypeStruct((batch, *shape), jnp.int32 if n else jnp.float32) for shape, n in parts]
    content = _onnx(act, inputs) if path.suffix.lower() == ".onnx" else _stablehlo(act, inputs)
    try:
        path.write_bytes(content)
    except OSError as error:
        raise JaxpgError(f"Cannot write {path}: {error.strerror}.") from None


def _stablehlo(act: Any, inputs: list[jax.ShapeDtypeStruct]) -> bytes:
    return bytes(jax.export.export(jax.jit(act), platforms=("cpu", "cuda", "rocm", "tpu"))(*inputs).serialize())


def _onnx(act: Any, inputs: list[jax.ShapeDtypeStruct]) -> bytes:
    with needing("onnx", "Export to ONNX", "jax2onnx>=0.20"):
        from jax2onnx import to_onnx

    names = ["obs"] if len(inputs) == 1 else [f"obs{i}" for i in range(len(inputs))]
    return to_onnx(act, inputs, model_name="policy", input_names=names, output_names=["action"]).SerializeToString()
