"""Distributed runs: the group of processes that a launcher such as `torchrun` started."""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import attrs
import torch
import torch.distributed as dist
from torch import Tensor

from slotkit._utils.console import stderr
from slotkit._utils.devices import best_device
from slotkit._utils.errors import SlotkitError

# The timeout is long, since one process may wait while another fills much more of the cache.
_TIMEOUT = timedelta(hours=2)


class SharedError(SlotkitError):
    """An error that every process raises at the same point, so that all can handle it alike."""


@attrs.frozen
class ProcessGroup:
    """The processes of one job. Without a launcher, the group has a single process.

    Every process must call the same methods in the same order, or the others will hang.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    device: str = "cpu"

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """This process's slice of `items`, which may be empty. Nothing is padded or dropped."""
        start, stop = (len(items) * rank // self.size for rank in (self.rank, self.rank + 1))
        return items[start:stop]

    def shares_of_disk_work[T](self, items: Sequence[T]) -> Iterator[tuple[Sequence[T], int]]:
        """Yield this process's share of `items`, and how many processes share them.

        The items are first divided among all processes. With several machines, they are then
        divided again among each machine's processes, since the machines may not share a disk.
        """
        yield self.share(items), self.size
        if self.local_size < self.size:
            yield items[self.local_rank :: self.local_size], self.local_size

    def each[T](self, work: Callable[[], T]) -> list[T]:
        """Run `work` in every process, and return all the results.

        A SlotkitError or OSError in one process is raised in all, so that none is left waiting.
        """
        if self.size == 1:
            return [work()]
        try:
            outcome: Any = work()
        except (SlotkitError, OSError) as error:
            outcome = SharedError(str(error))
        outcomes: list[Any] = [None] * self.size
        dist.all_gather_object(outcomes, outcome)
        for outcome in outcomes:
            if isinstance(outcome, SharedError):
                raise outcome
        return outcomes

    def on_main[T](self, work: Callable[[], T]) -> T:
        """Run `work` in the first process only, and return its result in every process."""
        return self.each(work if self.is_main else lambda: None)[0]  # type: ignore[return-value]

    def any(self, flag: bool) -> bool:
        if self.size == 1:
            return flag
        count = torch.tensor(float(flag), device=self.device)
        self.add_up([count])
        return bool(count)

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over several processes, in one message."""
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        pieces = flat.split([tensor.numel() for tensor in tensors])
        torch._foreach_copy_(
            list(tensors), [p.view_as(t) for p, t in zip(pieces, tensors, strict=True)]
        )


_joined: ProcessGroup | None = None


def process_group(device: str = "auto") -> ProcessGroup:
    """This process's group. The first call joins it, with the backend for `device`.

    From then on, only the first process prints notes and progress bars.
    """
    global _joined
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        return ProcessGroup()
    if _joined is None:
        from accelerate import PartialState  # slow to import

        is_ours, kind = not dist.is_initialized(), best_device(device).type
        state = PartialState(cpu=kind == "cpu", timeout=_TIMEOUT)
        if is_ours:
            atexit.register(state.destroy_process_group)
        stderr.quiet = not state.is_main_process
        ranks = (state.process_index, state.num_processes, state.local_process_index)
        _joined = ProcessGroup(
            *ranks, int(os.environ.get("LOCAL_WORLD_SIZE", state.num_processes)), kind
        )
    return _joined
