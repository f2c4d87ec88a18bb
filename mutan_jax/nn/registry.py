"""Tables of kinds, to which users may add."""

from collections.abc import Mapping

from mutan_jax.errors import UserError


class Registry[Kind](dict[str, Kind]):
    """Holds things by the name that a config gives them. `what` they are is for messages."""

    def __init__(self, what: str, built_in: Mapping[str, Kind]) -> None:
        super().__init__(built_in)
        self.what, self.built_in = what, frozenset(built_in)

    def add(self, name: str, kind: Kind) -> None:
        if name in self.built_in:
            raise UserError(f"The {self.what} {name!r} is built in. Choose another name.")
        if not callable(kind):
            raise UserError(f"The {self.what} {name!r} must be a function or a class, not {kind!r:.60}.")
        self[name] = kind
