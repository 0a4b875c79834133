"""The machine's float32 matrix rate: large square products, on every core."""

import jax
import jax.numpy as jnp
from serve import JOB, serve

x = jnp.full((JOB["size"], JOB["size"]), 1 / JOB["size"])
product = jax.jit(lambda x: jax.lax.fori_loop(0, JOB["products"], lambda _, y: y @ x, x)).lower(x).compile()
serve(0, lambda: product(x).block_until_ready())
