"""The sections of a config: frozen values that read and check their own fields."""

import collections
import dataclasses
import decimal
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, dataclass_transform, get_args, get_origin

from mutan_jax.aliases import Settings
from mutan_jax.errors import UserError, unknown
from mutan_jax.nn.fields import Bounds


class UnknownKeyError(KeyError):
    """Only the whole config can suggest a better one."""


class UnknownKindError(UserError):
    """It may be one that a plugin registers."""


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Section:
    """A subclass is a dataclass. Each field is a section, or a plain value that its annotation bounds."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True)

    def items(self) -> Settings:
        return dict(vars(self))

    def to_dict(self) -> Settings:
        return {name: value.to_dict() if isinstance(value, Section) else value for name, value in self.items().items()}

    def updated(self, changes: Settings, prefix: str = "") -> Self:
        """Takes values by dotted key. `prefix` is the section's own place, for messages."""
        values = self.items()
        annotations = {field.name: field.type for field in dataclasses.fields(self._declarer())}
        nested = collections.defaultdict[str, dict[str, Any]](dict)
        for key, value in changes.items():
            name, _, rest = key.partition(".")
            if name not in values or bool(rest) != isinstance(values[name], Section):
                raise UnknownKeyError(prefix + key)
            if rest:
                nested[name][rest] = value
            else:
                values[name] = _checked(prefix + name, value, values[name], annotations.get(name))
        for name, own in nested.items():
            values[name] = values[name].updated(own, f"{prefix}{name}.")
        return self._holding(values)

    def _declarer(self) -> Any:
        """Returns the dataclass whose annotations bound the keys."""
        return self

    def _holding(self, values: Settings) -> Self:
        return type(self)(**values)


class ModuleSection(Section):
    """Builds the Flax module that its `kind` names. Its other keys are that module's fields."""

    KINDS: ClassVar[Mapping[str, Any]]
    GIVEN: ClassVar[set[str]]  # The fields that the task sets.

    kind: str
    changed: Settings = dataclasses.field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self.items():
            raise AttributeError(name)
        return self.items()[name]

    def build(self, **given: Any) -> Any:
        """A module of the user's own need not take all that is `given`."""
        module, keys = self.KINDS[self.kind], self.items()
        del keys["kind"]
        taken = {field.name for field in dataclasses.fields(module)}
        fields = {name: value for name, value in keys.items() if name not in self._settings()}
        return module(**fields, **{name: given[name] for name in taken & given.keys()})

    def items(self) -> Settings:
        defaults = {field.name: field.default for field in self._fields(self.kind)}
        return {"kind": self.kind, **self._settings(), **defaults, **self.changed}

    def updated(self, changes: Settings, prefix: str = "") -> Self:
        """Another kind starts from its own defaults."""
        kind = changes.get("kind", self.kind)
        if kind not in self.KINDS:
            raise UnknownKindError(*unknown(f"{prefix}kind", str(kind), self.KINDS).args)
        if kind != self.kind:
            return type(self)(kind=kind).updated(changes, prefix)
        of_others = {field.name for other in self.KINDS for field in self._fields(other)}
        for name in sorted(of_others & changes.keys() - self.items().keys()):
            raise UserError(
                f"{prefix[:-1]} is of the kind {kind!r}, which has no {name}. In a file, change a kind "
                f"with load_config(PRESET, {{'{prefix}kind': KIND}}), which also changes the keys."
            )
        return super().updated(changes, prefix)

    def _settings(self) -> Settings:
        """Returns the keys of a kind that are for its run, and no fields of the module."""
        return getattr(self.KINDS[self.kind], "SETTINGS", {})

    def _fields(self, kind: str) -> list[dataclasses.Field]:
        fields = dataclasses.fields(self.KINDS[kind])
        return [each for each in fields if each.name not in self.GIVEN and isinstance(each.default, int | float | str)]

    def _declarer(self) -> Any:
        return self.KINDS[self.kind]

    def _holding(self, values: Settings) -> Self:
        return type(self)(kind=values.pop("kind"), changed=values)


def _checked(key: str, value: Any, current: Any, annotation: Any) -> Any:
    plain, *bounds = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    value = _as_type(key, value, float if plain is float else type(current))
    if get_origin(plain) is Literal and value not in get_args(plain):
        raise unknown(f"value for {key}:", value, get_args(plain))
    for each in bounds:
        if isinstance(each, Bounds) and not each.hold(value):
            raise UserError(f"The config key {key} must be {each.wording}, not {value}.")
    return value


def _as_type(key: str, value: Any, kind: type) -> Any:
    """Goes through the text of a value, so that Python's 5, 5.0 and "5" and the command line's mean the same."""
    text = str(value)
    try:
        if kind is bool:
            return {"true": True, "false": False}[text.lower()]
        if kind is int and float(text).is_integer():
            return int(decimal.Decimal(text))
        return kind(text)
    except KeyError, ValueError:
        expected = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"The config key {key} must be {expected}, not {value!r}.") from None
