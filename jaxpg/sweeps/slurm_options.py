"""What a job asks of SLURM."""

import re

from jaxpg.errors import JaxpgError
from jaxpg.settings import Configurable, Setting, setting


class Slurm(Configurable):
    """For `slurm=` in `train` and `sweep`. The command line has an option for each."""

    jobs: int = setting(1, "Workers that share the runs, as a job array.", at_least=1)
    nodes: int = setting(1, "Nodes of each job. Several divide each run's environments.", at_least=1)
    tasks_per_node: int = setting(1, "Processes on each of those nodes.", at_least=1)
    gpus: int = setting(0, "GPUs on each node.", at_least=0)
    cpus: int | None = setting(None, "Cores for each process. By default 4 for each GPU, or SLURM's.", at_least=1)
    mem: str | None = setting(None, "Memory on each node, such as 32G.")
    time: str = setting("60", "Time limit: minutes, H:MM:SS or D-H:MM:SS. A job that reaches it requeues.")
    partition: str | None = setting(None, "The partition.")
    account: str | None = setting(None, "The account.")
    qos: str | None = setting(None, "The quality of service.")
    constraint: str | None = setting(None, "The features that nodes must have.")

    def _checked(self, declaration: Setting, value: object) -> object:
        if declaration.kind is str and value is not None:
            value = plain_text(declaration.name, str(value))
        return declaration.check(value)

    def validate(self) -> None:
        if self.minutes < 2:
            raise JaxpgError(f"time must be at least 2 minutes, to leave room to save; got {self.time}.")
        if self.gpus % self.tasks_per_node:
            raise JaxpgError(f"tasks_per_node={self.tasks_per_node} must divide gpus={self.gpus}.")

    @property
    def minutes(self) -> int:
        if self.time.isdecimal():
            return int(self.time)
        if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", self.time)):
            raise JaxpgError(f"time must be minutes, H:MM:SS or D-H:MM:SS; got {self.time}.")
        days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
        return 1440 * days + 60 * hours + minutes + (seconds > 0)


def plain_text(name: str, text: str, forbidden: str = "") -> str:
    """Quotes keep all else in a batch script as text, but a new line would begin a command."""
    if found := [character for character in text if not character.isprintable() or character in "\\" + forbidden]:
        raise JaxpgError(f"SLURM cannot take {found[0]!r} in {name}; got {text!r}.")
    return text
