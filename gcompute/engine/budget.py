"""Keeps a model's latest plans, as many as `plan_bytes` allows."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from gcompute.core import Storage
from gcompute.engine.plan import Plan
from gcompute.engine.slots import Slot
from gcompute.engine.specialiser import Request

_MAX_IDLE_SLOTS = 4  # of one plan and kind


@dataclass
class Kept:
    plan: Plan
    idle: dict[bool, list[Slot]] = field(default_factory=lambda: defaultdict(list))  # by `Slot.overlaps`
    copies: int = 1  # of the inputs and outputs: the most that its idle slots have held at once


class Budget:
    """What several plans share is counted once, for as long as any of them is kept.

    A weight is free in as many bytes as one plan has needed of it. Plans for other shapes may need it cut or laid out
    in other ways, and those copies count.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self.nbytes = max_bytes, 0
        self._kept: OrderedDict[Request, Kept] = OrderedDict()  # the least recently used first
        self._users: Counter[Hashable] = Counter()  # of each arena, and of each copy of a weight
        self._held: Counter[Storage] = Counter()  # the bytes of each weight's copies
        self._free: Counter[Storage] = Counter()

    def __iter__(self) -> Iterator[Kept]:
        return iter(list(self._kept.values()))

    def get(self, request: Request) -> Kept | None:
        if kept := self._kept.get(request):
            self._kept.move_to_end(request)
        return kept

    def add(self, plan: Plan) -> Kept:
        kept = self._kept[plan.request] = Kept(plan)
        self._count(kept, 1)
        self._evict()
        return kept

    def keep_idle(self, slot: Slot) -> None:
        """For its plan's next run, if that is still kept."""
        kept = self.get(slot.plan.request)
        if not kept or kept.plan is not slot.plan or len(kept.idle[slot.overlaps]) == _MAX_IDLE_SLOTS:
            return
        kept.idle[slot.overlaps].append(slot)
        copies = len(kept.idle[False]) + 2 * len(kept.idle[True])
        if copies > kept.copies:
            self.nbytes += (copies - kept.copies) * kept.plan.staging_bytes
            kept.copies = copies
            self._evict()

    def remove(self, kept: Kept) -> None:
        self._count(self._kept.pop(kept.plan.request), -1)

    def _evict(self) -> None:
        while self.nbytes > self._max_bytes and len(self._kept) > 1:
            self.remove(next(iter(self._kept.values())))

    def _count(self, kept: Kept, sign: int) -> None:
        """A plan that comes, with a sign of 1, or goes."""
        plan = kept.plan
        self.nbytes += sign * (plan.own_bytes + kept.copies * plan.staging_bytes)
        self.nbytes += sum(self._used(arena, arena.nbytes, sign) for arena in plan.program.arenas)
        for weight, copies in plan.weights.items():
            self.nbytes -= self._excess(weight)
            self._held[weight] += sum(self._used(copy, copy.nbytes, sign) for copy in copies)
            self._free[weight] = max(self._free[weight], sum(copy.nbytes for copy in copies))
            self.nbytes += self._excess(weight)

    def _used(self, shared: Hashable, nbytes: int, sign: int) -> int:
        """The change in the bytes that are held when something gains a user, or loses one."""
        before = self._users.pop(shared, 0)
        if before + sign:
            self._users[shared] = before + sign
        return 0 if before and before + sign else sign * nbytes

    def _excess(self, weight: Storage) -> int:
        return max(self._held[weight] - self._free[weight], 0)
