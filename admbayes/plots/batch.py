"""Drawing a figure or two for each of many sources, in little time and memory."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_OBJECTS_BETWEEN_COLLECTIONS = 150_000  # several figures' worth


class Deferred(Mapping[str, Any]):
    """Figures by name, each drawn when it is looked up, so that whoever only saves them holds one at a time."""

    def __init__(self, drawers: Mapping[str, Callable[[], Any]]) -> None:
        self._drawers = drawers

    def __getitem__(self, name: str) -> Any:
        return self._drawers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._drawers)

    def __len__(self) -> int:
        return len(self._drawers)


@contextmanager
def rare_collections() -> Iterator[None]:
    """A figure is so many objects that the garbage collector would spend a quarter of the time rescanning the heap."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], _OBJECTS_BETWEEN_COLLECTIONS))
    try:
        yield
    finally:
        gc.set_threshold(*usual)
