"""A policy as a file that runs without jaxpg. It takes one batch for each array of an observation."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxpg.algorithms.policy import Policy
from jaxpg.errors import JaxpgError, needing


def export(policy: Policy, path: Path) -> None:
    def act(*obs: jax.Array) -> jax.Array:
        return policy.act(policy.initial_state(0), policy.observations.encode(obs))[1]

    def step(memory: jax.Array, *rest: jax.Array) -> tuple[jax.Array, jax.Array]:
        return policy.act(memory, policy.observations.encode(rest[:-1]), rest[-1])

    (batch,) = jax.export.symbolic_shape("batch")
    parts = list(zip(policy.observations.shapes, policy.observations.categories, strict=True))
    inputs = {
        f"obs{i}" if len(parts) > 1 else "obs": jax.ShapeDtypeStruct((batch, *shape), jnp.int32 if n else jnp.float32)
        for i, (shape, n) in enumerate(parts)
    }
    signature: Any = act, inputs, ["action"]
    if policy.recurrent:
        memory = jax.ShapeDtypeStruct((batch, policy.initial_state(0).shape[1]), jnp.float32)
        inputs = {"memory": memory} | inputs | {"done": jax.ShapeDtypeStruct((batch,), bool)}
        signature = step, inputs, ["next_memory", "action"]
    content = _onnx(*signature) if path.suffix.lower() == ".onnx" else _stablehlo(*signature[:2])
    try:
        path.write_bytes(content)
    except OSError as error:
        raise JaxpgError(f"Cannot write {path}: {error.strerror}.") from None


def _stablehlo(fn: Any, inputs: dict[str, jax.ShapeDtypeStruct]) -> bytes:
    exported = jax.export.export(jax.jit(fn), platforms=("cpu", "cuda", "rocm", "tpu"))(*inputs.values())
    return bytes(exported.serialize())


def _onnx(fn: Any, inputs: dict[str, jax.ShapeDtypeStruct], outputs: list[str]) -> bytes:
    with needing("onnx", "Export to ONNX", "jax2onnx>=0.20"):
        from jax2onnx import to_onnx

    model = to_onnx(fn, list(inputs.values()), model_name="policy", input_names=list(inputs), output_names=outputs)
    return model.SerializeToString()
