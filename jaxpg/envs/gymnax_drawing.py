"""Episodes of gymnax environments as GIFs."""

import importlib
import os
from pathlib import Path
from typing import Any
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
from gymnax.visualize import Visualizer
from PIL import Image

from jaxpg.errors import JaxpgError, needing

_THROUGH_GYMNASIUM = ("Acrobot-v1", "CartPole-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0")
_BY_GYMNAX = ("Catch-bsuite", "Pong-misc", "PointRobot-misc", "MetaMaze-misc", "FourRooms-misc")


# Otherwise pygame looks for a screen and a sound card at every frame, and complains of each that it misses.
@mock.patch.dict(os.environ, SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy", PYGAME_HIDE_SUPPORT_PROMPT="1")
def draw(name: str, env: Any, params: Any, states: list[Any], returns: list[float], gif: Path) -> None:
    if name in _THROUGH_GYMNASIUM:
        with needing("gif", f"Drawing {name}", "gymnax[visualize]"):
            importlib.import_module("pygame")
    if name in (*_THROUGH_GYMNASIUM, *_BY_GYMNAX) or name.endswith("-MinAtar"):
        Visualizer(env, params, states, returns).animate(str(gif))
    elif hasattr(env, "render"):
        first, *rest = (_picture(env.render(state, params)) for state in states)
        first.save(gif, save_all=True, append_images=rest, duration=100, loop=0)
    else:
        raise JaxpgError(f"{name} cannot be drawn: it has no render(state, params).")


def _picture(rendered: Any) -> Image.Image:
    """From an array of bytes, or from a figure and its axes, which is what gymnax's own environments return."""
    if not isinstance(rendered, tuple):
        return Image.fromarray(np.asarray(rendered, np.uint8))
    figure = rendered[0]
    figure.canvas.draw()
    plt.close(figure)
    return Image.fromarray(np.asarray(figure.canvas.buffer_rgba()))
