"""An iterator that other threads add to while it is being used."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Feed(Iterator[T]):
    """It stops whenever `take` gives nothing, and may have more when it is asked again.

    A consumer that knows of feeds takes up to a number of items at once, sets `wake` and `results_at_hand`,
    and drops the items in `withdrawn`. Any other just ends.
    """

    def __init__(self, take: Callable[[int], list[T]]) -> None:
        self.take = take
        self.wake: Callable[[], None] = lambda: None
        #: How many more results the consumer will give without waiting or taking an item.
        self.results_at_hand = 0
        self.withdrawn: deque[T] = deque()

    def __next__(self) -> T:
        for item in self.take(1):
            return item
        raise StopIteration

    def withdraw(self, item: T) -> None:
        self.withdrawn.append(item)
        self.wake()
