"""Networks by name, and a user's own Flax module."""

import ast
import dataclasses
import re
import shlex
from typing import Any

import flax.linen as nn
from jax import Array

from jaxpg.errors import JaxpgError, first_line
from jaxpg.names import import_object, match, reference_to

NETWORKS = ("mlp", "cnn", "gru")


@dataclasses.dataclass(frozen=True)
class OwnNetwork:
    """A module from a batch of observations to [batch, features]."""

    name: str
    module: nn.Module = dataclasses.field(hash=False)

    def __repr__(self) -> str:
        return self.name

    def features(self, parts: list[Array], names: tuple[str, ...]) -> Array:
        """Call the module, as a part of the one that is running."""
        module, batch = self.module.copy(name="own"), parts[0].shape[0]
        try:
            features: Any = module(dict(zip(names, parts, strict=True)) if names else parts[0])
        except Exception as error:
            shapes = ", ".join(str(part.shape) for part in parts)
            raise JaxpgError(f"The network {self} fails on a batch of {shapes}: {first_line(error)}") from error
        if getattr(features, "shape", ())[:-1] != (batch,):
            got = getattr(features, "shape", type(features).__name__)
            raise JaxpgError(f"The network {self} must return one array of [batch, features]; got {got}.")
        if module.is_initializing() and (others := sorted(set(module.variables) - {"params"})):
            raise JaxpgError(f"The network {self} keeps {others[0]}, and jaxpg carries only params. Try LayerNorm.")
        return features


_named: dict[str, OwnNetwork] = {}
"""Those that this process has been given. No other is loaded for a stored policy."""


def find_network(network: Any) -> str | OwnNetwork:
    """`network` is a built-in name, `module:Name`, `module:Name(width=8)`, a Linen module or its class."""
    if isinstance(network, str) and ":" not in network:
        return match("network", network, NETWORKS)
    own = network if isinstance(network, OwnNetwork) else _own(network)
    _named[own.name] = own
    return own


def stored_network(name: str) -> str | OwnNetwork:
    """The network of a stored policy. Nothing in a folder may choose code to run."""
    if name not in NETWORKS and name not in _named:
        argument = shlex.quote(f"network={name}")
        raise JaxpgError(f"The policy's network is {name}, which is code to import. To allow that, add {argument}.")
    return _named.get(name, name)


def _own(network: Any) -> OwnNetwork:
    reference, bracket, arguments = network.partition("(") if isinstance(network, str) else ("", "", "")
    module = import_object(reference) if reference else network
    if isinstance(module, type) and issubclass(module, nn.Module):
        try:
            module = module(**_literals(network, arguments) if bracket else {})
        except TypeError as error:
            raise JaxpgError(f"Give the network {network!r} defaults, or name an instance: {error}") from None
    elif bracket:
        raise JaxpgError(f"{reference} is not a flax.linen.Module class, so it takes no arguments.")
    if not isinstance(module, nn.Module):
        raise JaxpgError(f"network must be {', '.join(NETWORKS)}, or a flax.linen.Module; got {network!r}.")
    return OwnNetwork(network if isinstance(network, str) else _name(module), module)


def _literals(network: str, arguments: str) -> dict[Any, Any]:
    try:
        call: Any = ast.parse(f"f({arguments}", mode="eval").body
        if call.args:
            raise ValueError
        return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise JaxpgError(f"{network} can take only name=value with plain values. In Python, pass the object.") from None


def _name(module: nn.Module) -> str:
    """Its class, and the attributes that differ from their defaults, as the same text in every process."""
    fields = (field for field in dataclasses.fields(module) if field.name not in ("parent", "name"))
    given = [f"{f.name}={getattr(module, f.name)!r}" for f in fields if getattr(module, f.name) != f.default]
    arguments = re.sub(r" at 0x[0-9a-f]+|\n\s*", "", ",".join(given))
    return reference_to(type(module)) + (f"({arguments})" if given else "")
