"""What every result has in common: it cannot be changed by accident."""

from typing import Any

from fastkern.arrays import read_only


class Frozen:
    """A base for frozen dataclasses whose arrays stay read-only, also after pickling or copying."""

    def __post_init__(self) -> None:
        self.__setstate__(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({name: read_only(value) for name, value in state.items()})
