"""Where a training runs: the choice of its device, copies to it, and the capture of its steps in CUDA graphs."""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..errors import InputError, gpu_memory_errors

Result = TypeVar("Result")

CPU = torch.device("cpu")
_MIN_UPDATE_WORK = 2e6  # multiply-adds; a CPU does fewer in the time that a GPU takes to start an update's kernels
_MIN_TOTAL_WORK = 1e10  # a CPU does fewer in the seconds that CUDA takes to start
_WARM_UP_CALLS = 3
_ONE_CAPTURE_AT_A_TIME = threading.Lock()


def choose_device(name: str, work: float, updates: float) -> torch.device:
    """Return the device that `--device` names. "auto" is a GPU if there is one and the job is large enough to gain.

    The job makes so many `updates`, and `work` counts the multiply-adds of one forward pass over all seeds' batches.
    """
    if name == "auto":
        gains = work >= _MIN_UPDATE_WORK and work * updates >= _MIN_TOTAL_WORK
        name = "cuda" if gains and torch.cuda.is_available() else "cpu"
    if name.startswith("cuda"):
        # cuDNN's LSTM and GRU repeat only with cuBLAS workspaces of one size, which must be set before CUDA starts.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        if torch.device(name).type in ("cpu", "cuda"):
            with gpu_memory_errors():
                return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError):
        pass
    raise InputError(f"--device {name}: torch finds no such CUDA device here. Use auto or cpu.")


@contextmanager
def on_device(device: torch.device, tf32: bool = False) -> Iterator[None]:
    """Make a GPU the current one inside the block, with cuDNN's repeatable algorithms. On a CPU, do nothing.

    With `tf32`, cuDNN may round its inputs to about three digits, which is faster and still repeats.
    """
    if device.type != "cuda":
        yield
        return
    cudnn = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=tf32)
    with torch.cuda.device(device), cudnn:
        yield


@contextmanager
def deterministic_algorithms(device: torch.device) -> Iterator[None]:
    """Make torch use its deterministic algorithms inside the block, and warn where it has none. On a CPU, do nothing.

    Without them, a GPU adds up an embedding's gradient in any order. The setting is the whole process's.
    Keep `captured` steps outside the block, since its indexed writes are not known to be safe in a capture.
    """
    mode = torch.get_deterministic_debug_mode()
    if device.type != "cuda" or mode:
        yield
        return
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Return the array as a tensor on the device. A CPU shares the array's memory.

    Torch does not wait for a GPU after the copy, but CUDA may wait during it, since the array's memory is not pinned.
    """
    return torch.from_numpy(array).to(device, non_blocking=True)


def captured(step: Callable[..., Result], device: torch.device) -> Callable[..., Result]:
    """Return a function that does what `step` does, on a GPU by replaying a CUDA graph.

    Call that function inside `on_device`. A replay runs no Python, so `step` must keep to these rules:
    - Its arguments are tensors on the device, of the same shapes each time, or always None. It does not change them.
    - Any other tensor that it uses stays in place: it is changed by `copy_` and the like, and never replaced.
    - Whatever changes between calls is in a tensor, and not in a Python number or a branch.
    - It copies nothing to or from the host (`item`, `new_tensor`, `nonzero`, a mask or a list as an index).
    - It draws no random numbers, and returns no tensor that needs gradients.
    - It adds no two values to one indexed place, as an embedding's gradient does, since their order would vary.
    """
    return GraphedStep(step, device) if device.type == "cuda" else step


class GraphedStep(Generic[Result]):
    """Runs a step as it is for its first calls, then captures it in a CUDA graph, and from then on replays that.

    The first calls are the warm-up that a capture needs. They are real steps, so no state has to be put back.
    """

    def __init__(self, step: Callable[..., Result], device: torch.device) -> None:
        self._step = step
        self._stream = torch.cuda.Stream(device)  # on another GPU's stream, the graph would capture nothing
        self._graph = torch.cuda.CUDAGraph()
        self._calls = 0
        self._inputs: list[Tensor | None] = []

    def __call__(self, *arguments: Tensor | None) -> Result:
        if not self._calls:
            self._inputs = [None if part is None else part.new_empty(part.shape) for part in arguments]
        for static, part in zip(self._inputs, arguments, strict=True):
            if static is not None and part is not None:
                static.copy_(part)
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            self._warm_up()
        else:
            if self._calls == _WARM_UP_CALLS + 1:
                self._capture()
            self._graph.replay()
        return tree_map_only(Tensor, torch.clone, self._outputs)  # the next call overwrites the originals

    def _warm_up(self) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._outputs = self._step(*self._inputs)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self) -> None:
        capture = torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local")
        with _ONE_CAPTURE_AT_A_TIME, _apart_from_other_graphs(), capture:
            self._outputs = self._step(*self._inputs)


@contextmanager
def _apart_from_other_graphs() -> Iterator[None]:
    """Keep the freeing of other graphs from harming the one that is captured inside the block.

    The collector could free one in mid-capture. Freeing one also frees its stream's cuBLAS workspace, and torch
    reuses streams, so this graph must allocate a workspace of its own, as those of torch's compiler do.
    """
    clear_workspaces = torch._C._cuda_clearCublasWorkspaces
    was_collecting = gc.isenabled()
    gc.disable()
    clear_workspaces()
    try:
        yield
    finally:
        clear_workspaces()
        if was_collecting:
            gc.enable()
