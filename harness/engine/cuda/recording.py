"""Records a pass as CUDA graphs, with a cut wherever Python has to run in between."""

import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from harness.model.blocks import Place

_idle_streams: dict[int, list[torch.cuda.Stream]] = defaultdict(list)  # of each device


class GraphPool:
    """The memory of some recordings, and a stream of their own, since its cuBLAS workspace dies with them."""

    def __init__(self) -> None:
        torch.cuda.empty_cache()  # nothing else frees the pools of earlier calls
        idle = _idle_streams[torch.cuda.current_device()]
        self.handle, self.stream = torch.cuda.graph_pool_handle(), idle.pop() if idle else torch.cuda.Stream()
        weakref.finalize(self, idle.append, self.stream)


class Recording:
    """Those that share a pool overwrite each other's tensors, so use an output before the next replay."""

    def __init__(self, pool: GraphPool) -> None:
        self.pool = pool
        self.graphs: list[torch.cuda.CUDAGraph] = []
        self.cuts: list[tuple[Place, Tensor]] = []

    def record(self, run: Callable[[], Tensor]) -> None:
        """Raises a RuntimeError if `run` reads a tensor's values, which a replay would not do again."""
        mode = torch.cuda.get_sync_debug_mode()
        with torch.cuda.stream(self.pool.stream), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the mode is a prototype, and that a graph is empty
            self._begin()
            try:
                # Such a read then fails in torch. In CUDA it would spoil the random generator's state too.
                torch.cuda.set_sync_debug_mode("error")
                self.output = run()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                self.graphs[-1].capture_end()

    def cut(self, place: Place, hidden: Tensor) -> None:
        self.graphs[-1].capture_end()
        self.cuts.append((place, hidden))
        self._begin()

    def replay(self, at_cut: Callable[[Place, Tensor], None]) -> Tensor:
        self.graphs[0].replay()
        for cut, graph in zip(self.cuts, self.graphs[1:], strict=True):
            at_cut(*cut)
            graph.replay()
        return self.output

    def _begin(self) -> None:
        self.graphs.append(torch.cuda.CUDAGraph())
        self.graphs[-1].capture_begin(self.pool.handle, capture_error_mode="thread_local")
