"""An iterator that other threads add to while it is being used."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Feed(Iterator[T]):
    """It stops whenever `take` gives nothing, and may have more when it is asked again.

    A consumer that knows of feeds takes up to a number of items at once, sets `wake`, gives its results by
    `hand_out`, and drops the items in `withdrawn`. Any other just ends.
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

    @classmethod
    def of(cls, items: Iterable[T | None]) -> Feed[T]:
        """`items` if it is a feed. In any other iterable, None means that there is nothing for now."""
        if isinstance(items, Feed):
            return items
        rest = iter(items)
        return cls(lambda most: list(islice(iter(lambda: next(rest, None), None), most)))

    def hand_out(self, results: Sequence[R]) -> Iterator[R]:
        """Yield a group of results, and keep `results_at_hand` true."""
        self.results_at_hand = len(results)
        for result in results:
            self.results_at_hand -= 1
            yield result

    def withdraw(self, item: T) -> None:
        self.withdrawn.append(item)
        self.wake()
