"""From flat, unchecked settings to a checked learner."""

import dataclasses
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from jaxcomp.errors import UsageError, unknown
from jaxcomp.protocol import Config, Learner, Location
from jaxcomp.sweep.checks import explained
from jaxcomp.sweep.experiment import SEED_LIMIT, Experiment
from jaxcomp.sweep.modules import Modules, find

_LARGEST = {int: 2**31 - 1, float: float(np.finfo(np.float32).max)}


@dataclasses.dataclass(frozen=True)
class Setting:
    """One key: its type, default and bounds. `words` are values that it takes beside those of its type."""

    name: str
    kind: type | None
    default: Any
    traced: bool = False
    low: float | None = None
    high: float | None = None
    words: tuple[Any, ...] = ()
    is_location: bool = False

    def parse(self, value: Any) -> Any:
        """`value`, which may be text from the command line, as this setting's type."""
        value = value.item() if getattr(value, "shape", None) == () else value
        for word in self.words:
            if str(value) == str(word) or {str(value), str(word)} == {"none", "None"}:
                return word
        if self.kind is bool and str(value).lower() in ("true", "false"):
            return str(value).lower() == "true"
        if self.kind is str and (isinstance(value, str) or hasattr(value, "__fspath__")):
            return str(value)
        if self.kind in (int, float) and isinstance(value, Real | str) and not isinstance(value, bool):
            try:
                number = float(value)
            except (ValueError, OverflowError):
                number = math.nan
            low = -_LARGEST[self.kind] if self.low is None else self.low
            high = _LARGEST[self.kind] if self.high is None else self.high
            if low <= number <= high and (self.kind is float or number.is_integer()):
                return self.kind(number)
        several = " For several values, use --grid." * (isinstance(value, str) and "," in value)
        raise UsageError(f"'{self.name}' cannot be {value!r}. It takes {self.takes()}.{several}")

    def takes(self) -> str:
        kinds: dict[type | None, str] = {
            bool: "true or false",
            str: "text",
            int: "a whole number",
            float: "a finite number",
        }
        text = kinds.get(self.kind, "")
        high = _LARGEST[int] if self.kind is int and self.high is None else self.high
        text += "" if self.low is None else f" from {self.low:,}"
        text += "" if high is None else f" up to {high:,}"
        return " or ".join(filter(None, [*(repr(word) for word in self.words if word is not None), text]))


# The sweep's own settings. The two seeds differ between runs of one program, so they count as traced.
OWN = (
    Setting("init_seed", int, None, True, 0, SEED_LIMIT - 1, (None,)),
    Setting("order_seed", int, None, True, 0, SEED_LIMIT - 1, (None,)),
    Setting("evaluate_every", int, None, low=1, words=(None,)),
    Setting("keep_weights", int, "all", low=1, words=("all", "none")),
    Setting("best_by", str, ""),
)


class Schema:
    """The classes of a learner and its parts, and the settings that they take together."""

    def __init__(self, parts: Mapping[str, str], source: str | None = None) -> None:
        self.modules = Modules(source)
        self.parts: dict[str, str] = {}
        self.classes: dict[str, Any] = {}
        self.settings = {setting.name: setting for setting in OWN}
        self._add("learner", parts["learner"], Learner, parts)
        for key in parts.keys() - self.parts.keys():
            if key in self.settings:
                raise UsageError(f"'{key}' is a setting. Move it under [settings].")
            raise unknown("key", key, [*self.parts, "description", "seeds"])

    def _add(self, role: str, name: str, base: type, chosen: Mapping[str, str]) -> None:
        if role in self.parts:
            raise UsageError(f"'{name}' cannot be the {role} of another part that is itself a {role}.")
        self.modules.note(name)
        cls = find(role, name)
        if not (isinstance(cls, type) and issubclass(cls, base) and issubclass(cls, Config)):
            fix = f"it must be a subclass of {base.__name__}"
            if hasattr(cls, "step_env"):
                fix = 'give a gymnax environment as the setting `environment`, with task = "gymnax"'
            raise UsageError(f"'{name}' cannot be the {role} here: {fix}.")
        self.parts[role], self.classes[role] = name, cls
        hints = get_type_hints(cls)
        # Parts come last, so that a clash is blamed on the task and not on the learner that it plugs into.
        for field in sorted(dataclasses.fields(cls), key=lambda field: "part" in field.metadata):
            if "part" in field.metadata:
                self._add(
                    field.name, chosen.get(field.name, field.metadata["part"]), hints[field.name], chosen
                )
            elif field.name in self.settings or field.name in _reserved(cls):
                raise UsageError(f"The name '{field.name}' is taken. Rename that setting in {cls.__name__}.")
            else:
                self.settings[field.name] = _setting(cls, field, hints[field.name])

    def parse(self, key: str, value: Any) -> Any:
        if key not in self.settings:
            raise unknown("setting", key, self.settings)
        if isinstance(value := self.settings[key].parse(value), str):
            self.modules.note(value)
        return value

    def defaults(self) -> dict[str, Any]:
        return {key: setting.default for key, setting in self.settings.items()}

    def build(self, values: Mapping[str, Any], role: str = "learner") -> Any:
        """The learner with these values, each part checked. Missing values are the defaults."""
        cls = self.classes[role]
        config = cls(
            **{
                field.name: self.build(values, field.name) if "part" in field.metadata else values[field.name]
                for field in dataclasses.fields(cls)
                if "part" in field.metadata or field.name in values
            }
        )
        with explained(config, "check"):
            config.check()
        return config


def describe(experiment: Experiment) -> str:
    """A line for each setting of an experiment: its value there, and what it takes."""
    schema = Schema(experiment.parts, experiment.source)
    values = schema.defaults() | experiment.settings | experiment.grid
    lines = [
        f"{f'{key} = {values[key]!r}':44} {'traced' if setting.traced else 'static'}: {setting.takes()}"
        for key, setting in schema.settings.items()
    ]
    return "\n".join([experiment.description, *lines])


def _reserved(cls: type) -> set[str]:
    methods = {name for name, member in vars(Learner).items() if callable(member)}
    return {"seed", "status", "step", "check", "replace", *(methods if issubclass(cls, Learner) else ())}


def _setting(cls: type, field: dataclasses.Field[Any], hint: Any) -> Setting:
    if field.type is Location:
        return Setting(field.name, str, field.default, is_location=True)
    traced = field.metadata.get("pytree_node", True)
    allowed = (int, float, bool) if traced else (int, float, bool, str)
    words = get_args(hint) if get_origin(hint) is Literal and not traced else ()
    if "low" not in field.metadata or not (words or hint in allowed):
        raise UsageError(
            f"Declare {cls.__name__}.{field.name} as `static(default)` with the type int, float, bool, "
            "str or a Literal, or as `traced(default)` with the type int, float or bool."
        )
    low, high = field.metadata["low"], field.metadata["high"]
    return Setting(field.name, None if words else hint, field.default, traced, low, high, words)
