"""A spec as nested sections, in which every key remembers its line."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from jaxpg.errors import JaxpgError
from jaxpg.names import match
from jaxpg.settings import Setting

MOST_BYTES = 1_000_000
MOST_VALUES = 200_000
MOST_NESTING = 16
_LIMITS = f"a spec may hold at most {MOST_VALUES:,} values, aliases expanded, nested at most {MOST_NESTING} deep."
DECIMAL_COMMA = "looks like one number with a comma in it, but commas separate values. Write 0.001 or 100000."


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Say where a mistake is."""
    try:
        yield
    except JaxpgError as error:
        raise JaxpgError(f"{place}: {error}" if place else str(error)) from None


class Entry(NamedTuple):
    key: str
    """As it was typed."""
    value: Any
    place: str = ""


class Section(dict[str, Entry]):
    """A mapping whose keys may be in any letter case."""

    def add(self, entry: Entry) -> None:
        if (name := entry.key.lower()) in self:
            first = self[name].place.rpartition(", ")[2]
            with at(entry.place):
                raise JaxpgError(f"{entry.key} is given twice{f', also at {first}' if first else ''}.")
        self[name] = entry

    def allow(self, kind: str, known: Collection[str]) -> None:
        for entry in self.values():
            with at(entry.place):
                match(kind, entry.key, known)

    def read(self, name: str, kind: type, default: Any = None, choices: tuple[str, ...] = (), **bounds: float) -> Any:
        """The value of a key, checked like a setting's."""
        if name not in self or self[name].value is None:
            return default
        with at(self[name].place):
            return Setting(default, "", bounds, choices, name=name, kind=kind).check(plain(self[name].value))

    def section(self, name: str) -> "Section | None":
        if name not in self or self[name].value is None or str(self[name].value).lower() == "none":
            return None
        if not isinstance(self[name].value, Section):
            with at(self[name].place):
                raise JaxpgError(f"{name} must hold keys and values, as in `{name}: {{key: value}}`.")
        return self[name].value


def plain(value: Any) -> Any:
    if isinstance(value, Section):
        return {entry.key: plain(entry.value) for entry in value.values()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def from_mapping(mapping: Mapping[Any, Any], path: tuple[str, ...] = ()) -> Section:
    if len(path) > MOST_NESTING:
        raise JaxpgError(f"A spec may be nested at most {MOST_NESTING} deep.")
    section = Section()
    for key, value in mapping.items():
        inner = (*path, str(key))
        section.add(
            Entry(str(key), from_mapping(value, inner) if isinstance(value, Mapping) else value, ".".join(inner))
        )
    return section


def from_file(path: Path) -> Section:
    """YAML 1.2, of which JSON is a part."""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise JaxpgError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise JaxpgError(f"{path} is larger than {MOST_BYTES:,} bytes, the limit for a spec.")
    if max(map(content.count, (b",", b"- ", b":", b"["))) > MOST_VALUES:  # parsing so many would take a while
        raise JaxpgError(f"{path}: {_LIMITS}")
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(content.replace("\N{NO-BREAK SPACE}".encode(), b" "))  # as in text from a web page
        if not isinstance(root, MappingNode):
            raise JaxpgError(f"{path} is not a sweep spec, which has keys such as `method:` and `parameters:`.")
        return _Reader(path, yaml).value(root, 0)
    except RecursionError:
        raise JaxpgError(f"{path} is nested more than {MOST_NESTING} deep, the limit for a spec.") from None
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise JaxpgError(f"{path}{line}: not valid YAML in UTF-8: {problem or str(error).splitlines()[0]}.") from None


class _Reader:
    """Expands aliases, within the limits."""

    def __init__(self, path: Path, yaml: YAML) -> None:
        self._path, self._yaml, self._count = path, yaml, 0

    def value(self, node: Node, depth: int) -> Any:
        self._count += 1
        if self._count > MOST_VALUES or depth > MOST_NESTING:
            raise JaxpgError(f"{self._place(node)}: {_LIMITS}")
        if isinstance(node, ScalarNode):
            return self._scalar(node)
        if isinstance(node, MappingNode):
            return self._section(node, depth + 1)
        return [self.value(item, depth + 1) for item in node.value]

    def _scalar(self, node: ScalarNode) -> Any:
        if not node.style and re.fullmatch(r"0\d+", node.value):
            raise JaxpgError(f"{self._place(node)}: ,{node.value} {DECIMAL_COMMA}")
        try:
            return self._yaml.constructor.construct_object(node)
        except (ValueError, KeyError):  # such as a date that does not exist
            return node.value

    def _section(self, node: MappingNode, depth: int) -> Section:
        section, merged = Section(), []
        for key, value in node.value:
            held = self.value(value, depth)
            sources = held if isinstance(held, list) else [held]
            if key.value == "<<" and all(isinstance(source, Section) for source in sources):
                merged += sources
            elif isinstance(key, ScalarNode) and not re.fullmatch(r"\d+", key.value):
                section.add(Entry(key.value, held, self._place(key)))
            else:
                problem = f",{key.value} {DECIMAL_COMMA}" if isinstance(key, ScalarNode) else "a key must be a name."
                raise JaxpgError(f"{self._place(key)}: {problem}")
        for source in merged:
            section.update({name: entry for name, entry in source.items() if name not in section})
        return section

    def _place(self, node: Node) -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"
