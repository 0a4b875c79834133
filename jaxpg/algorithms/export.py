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

    fn, outputs = (step, ["next_memory", "action"]) if policy.recurrent else (act, ["action"])
    inputs = _inputs(policy)
    content = _onnx(fn, inputs, outputs) if path.suffix.lower() == ".onnx" else _stablehlo(fn, inputs)
    try:
        path.write_bytes(content)
    except OSError as error:
        raise JaxpgError(f"Cannot write {path}: {error.strerror}.") from None


def describe_inputs(policy: Policy) -> str:
    """What the file takes, in order, with the keys that a dictionary's arrays come from."""
    keys = {f"obs{i}": f" ({name})" for i, name in enumerate(policy.observations.names)}
    return ", ".join(
        f"{name}{keys.get(name, '')} {x.dtype}[{', '.join(map(str, x.shape))}]" for name, x in _inputs(policy).items()
    )


def _inputs(policy: Policy) -> dict[str, jax.ShapeDtypeStruct]:
    (batch,) = jax.export.symbolic_shape("batch")
    parts = list(zip(policy.observations.shapes, policy.observations.categories, strict=True))
    inputs = {
        f"obs{i}" if len(parts) > 1 else "obs": jax.ShapeDtypeStruct((batch, *shape), jnp.int32 if n else jnp.float32)
        for i, (shape, n) in enumerate(parts)
    }
    if not policy.recurrent:
        return inputs
    memory = jax.ShapeDtypeStruct((batch, policy.initial_state(0).shape[1]), jnp.float32)
    return {"memory": memory} | inputs | {"done": jax.ShapeDtypeStruct((batch,), bool)}


def _stablehlo(fn: Any, inputs: dict[str, jax.ShapeDtypeStruct]) -> bytes:
    exported = jax.export.export(jax.jit(fn), platforms=("cpu", "cuda", "rocm", "tpu"))(*inputs.values())
    return bytes(exported.serialize())


def _onnx(fn: Any, inputs: dict[str, jax.ShapeDtypeStruct], outputs: list[str]) -> bytes:
    with needing("onnx", "Export to ONNX", "jax2onnx>=0.20"):
        from jax2onnx import to_onnx

    model = to_onnx(fn, list(inputs.values()), model_name="policy", input_names=list(inputs), output_names=outputs)
    return model.SerializeToString()
