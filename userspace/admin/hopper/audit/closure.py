"""Where paths lead in a large directed graph, in memory that grows with the graph and not with its square."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice

# A set of targets is the bits of a number. Those of one pass take this many bits together, and more take more passes.
_BITS_A_PASS = 1 << 27
# The target of a vertex that stands for none.
NO_TARGET = -1


class Closure:
    """Vertices that all lead to each other form a component. Each component comes after those that it leads to."""

    def __init__(self, successors: Sequence[Sequence[int]]) -> None:
        self.component = [0] * len(successors)
        self.members: list[tuple[int, ...]] = []
        self._next: list[tuple[int, ...]] = []
        for own, members in enumerate(_components(successors)):
            for vertex in members:
                self.component[vertex] = own
            self.members.append(members)
            self._next.append(tuple({self.component[to] for vertex in members for to in successors[vertex]} - {own}))

    def count(self, counted: Sequence[bool]) -> list[int]:
        """For each component, how many of the counted vertices it has or leads to."""
        targets, order = [NO_TARGET] * len(counted), (at for members in self.members for at in members if counted[at])
        for target, vertex in enumerate(order):
            targets[vertex] = target
        counts = [sum(counted[at] for at in members) for members in self.members]
        for _, component, beyond in self._passes(targets):
            counts[component] += beyond.bit_count()
        return counts

    def listed(self, targets: Sequence[int], most: int) -> tuple[list[int], list[tuple[int, ...]], set[int]]:
        """With a target for each of the first vertices, which several may share.

        For each component, how many targets it has or leads to, and the lowest of them. Then the vertices that lead
        to no other with their own target.
        """
        targets = [*targets, *[NO_TARGET] * (len(self.component) - len(targets))]
        counts, lowest = [0] * len(self.members), list[tuple[int, ...]]([()] * len(self.members))
        alone = {at for members in self.members for at in _unique(members, targets)}

        @lru_cache(1 << 10)
        def extended(known: tuple[int, ...], first: int, bits: int) -> tuple[int, ...]:
            return known + tuple(first + at for at in islice(_ones(bits), most - len(known)))

        for span, component, beyond in self._passes(targets):
            own = [at for at in self.members[component] if targets[at] in span]
            alone.difference_update(at for at in own if beyond >> targets[at] - span.start & 1)
            bits = beyond | _bits({targets[at] - span.start for at in own})
            counts[component] += bits.bit_count()
            if bits and len(lowest[component]) < most:
                lowest[component] = extended(lowest[component], span.start, bits)
        return counts, lowest, alone

    def _passes(self, targets: Sequence[int]) -> Iterator[tuple[range, int, int]]:
        """For each span of targets, each component that has or leads to any, with those that it leads to."""
        width = max(_BITS_A_PASS // max(len(self.members), 1), 1)
        owners: dict[int, list[int]] = {}
        for vertex, target in enumerate(targets):
            if target != NO_TARGET:
                owners.setdefault(target // width, []).append(vertex)
        for number, vertices in sorted(owners.items()):
            span, reached = range(number * width, (number + 1) * width), [0] * len(self.members)
            for vertex in vertices:
                reached[self.component[vertex]] |= 1 << targets[vertex] - span.start
            for component in range(min(self.component[at] for at in vertices), len(reached)):
                beyond = 0
                for other in self._next[component]:
                    beyond |= reached[other]
                if beyond or reached[component]:
                    reached[component] |= beyond
                    yield span, component, beyond


def _unique(members: Iterable[int], targets: Sequence[int]) -> list[int]:
    """Those with a target that no other of them has."""
    owner: dict[int, int | None] = {}
    for at in members:
        owner[targets[at]] = None if targets[at] in owner else at
    return [at for target, at in owner.items() if at is not None and target != NO_TARGET]


def _bits(places: set[int]) -> int:
    return sum(1 << at for at in places)


def _ones(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _components(successors: Sequence[Sequence[int]]) -> Iterator[tuple[int, ...]]:
    """Tarjan's search, with no recursion. A vertex's number is its height on the stack of unfinished ones."""
    unseen, finished = -1, len(successors)
    low, stack = [unseen] * len(successors), list[int]()
    for start in range(len(successors)):
        if low[start] != unseen:
            continue
        low[start], path = 0, [(start, 0, iter(successors[start]))]
        stack.append(start)
        while path:
            vertex, height, ahead = path[-1]
            for other in ahead:
                if low[other] == unseen:
                    low[other] = len(stack)
                    path.append((other, len(stack), iter(successors[other])))
                    stack.append(other)
                    break
                low[vertex] = min(low[vertex], low[other])
            else:
                path.pop()
                if low[vertex] < height:
                    low[path[-1][0]] = min(low[path[-1][0]], low[vertex])
                    continue
                members = tuple(stack[height:])
                del stack[height:]
                for member in members:
                    low[member] = finished
                yield members
