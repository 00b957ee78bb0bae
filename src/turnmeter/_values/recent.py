"""Bounded memory of ids."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic

from typing_extensions import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", default=None)

_CAPACITY = 1024


class Recent(OrderedDict[K, V], Generic[K, V]):
    """A dict that keeps the 1,024 keys that were put in it last, and any older one that `is_in_use`.

    Sessions share a reader, so what a slow session still needs must outlast any amount of the others' traffic.
    """

    def __init__(self, *, is_in_use: Callable[[K], bool] = lambda key: False) -> None:
        super().__init__()
        self._is_in_use = is_in_use

    def put(self, key: K, value: V) -> None:
        """Set a key, and make it the newest."""
        self[key] = value
        self.move_to_end(key)
        # Two tries for each key that comes let the dict shrink again, once its old keys are out of use.
        if len(self) > _CAPACITY:
            self._try_to_drop_the_oldest()
        if len(self) > _CAPACITY:
            self._try_to_drop_the_oldest()

    def _try_to_drop_the_oldest(self) -> None:
        oldest = next(iter(self))
        if self._is_in_use(oldest):
            self.move_to_end(oldest)
        else:
            del self[oldest]
