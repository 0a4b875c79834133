"""Each peer's own Python environment. Run this file to download the wheels for a machine with no network."""

import argparse
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

HOME = Path(__file__).parent / ".peers"


def requirements(peer, extra=None):
    """Rejax needs a gymnax older than ours. It gets the same jax as jaxpg, with the same accelerator plug-ins."""
    if peer == "sb3":
        return ["stable-baselines3==2.9.2", "sb3-contrib==2.9.2", "torch==2.13.0"]
    installed = {dist.name.lower().replace("_", "-"): dist.version for dist in metadata.distributions()}
    ours = [
        f"{name}=={version}"
        for name, version in installed.items()
        if name.startswith(("jax-cuda", "nvidia-", "libtpu"))
    ]
    jax = f"jax{f'[{extra}]' if extra else ''}=={installed['jax']}"
    return ["rejax==0.1.3", "gymnax==0.0.9", jax, f"jaxlib=={installed['jaxlib']}", *ours]


def python_for(peer, wheels=None):
    """The interpreter of the peer's environment, which is built on first use."""
    folder, wanted = HOME / peer, "\n".join([*requirements(peer), sys.version])
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {peer} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        source = ["--no-index", "--find-links", wheels] if wheels else []
        subprocess.run([python, "-m", "pip", "install", "--quiet", *source, *requirements(peer)], check=True)
        stamp.write_text(wanted)
    return python


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", help="the folder to fill; use the same Python version as the other machine")
    parser.add_argument("--peer", choices=["rejax", "sb3"], default="rejax")
    parser.add_argument("--extra", help="jax's extra for the other machine, such as cuda13")
    args = parser.parse_args()
    wanted = requirements(args.peer, args.extra)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", args.wheels, *wanted], check=True)
