"""Stand-ins for a GPU and for CUDA graphs, with which a CPU can count a training's copies and test its captures."""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import pairwise
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from paperdesk.broker.broker import Broker
from paperdesk.learning import device

aten = torch.ops.aten
META = torch.device("meta")
_NEEDS_THE_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or else torch imports its compiler, which takes seconds


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def waits_for_values(operator, arguments):
    """Whether the host needs a tensor's values for this call, either as its result or for the result's shape."""
    if operator.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        return any(index.dtype == torch.bool for index in tensors_in(arguments[1]))
    return bool(_NEEDS_THE_HOST.intersection(operator.tags))


class Traffic(_Mode):
    """Treats the meta device as a GPU, and counts the `uploads`, the `read-backs` and all `launches` of work on it.

    Each read-back makes the host wait for a GPU. Meta tensors have no values, so whatever is read back is all ones.
    """

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        tensors = tensors_in(arguments, options)
        on_gpu = any(tensor.is_meta for tensor in tensors)
        on_host = any(tensor.is_cpu and tensor.ndim for tensor in tensors)
        if operator is aten._to_copy.default and options.get("device", tensors[0].device) != tensors[0].device:
            self.counts["read-backs" if on_gpu else "uploads"] += 1
            return torch.ones_like(tensors[0], device=options["device"], dtype=options.get("dtype"))
        if operator is aten.copy_.default and tensors[0].device != tensors[1].device:
            self.counts["uploads" if tensors[0].is_meta else "read-backs"] += 1
            return tensors[0] if tensors[0].is_meta else tensors[0].fill_(1)
        if on_gpu and operator is aten._local_scalar_dense.default:
            self.counts["read-backs"] += 1
            return torch.ones((), dtype=tensors[0].dtype).item()
        if operator is aten._thnn_fused_lstm_cell.default:  # unlike CUDA's kernel, the meta one needs its biases
            arguments = *arguments[:3], *[tensors[0].new_empty(tensors[0].shape[1])] * 2
        assert not (on_gpu and on_host), f"{operator} mixes the host's tensors with the device's"
        if on_gpu and not operator.is_view:
            self.counts["launches"] += 1
            self.counts["read-backs"] += waits_for_values(operator, arguments)
        return operator(*arguments, **options)


class Graph(_Mode):
    """Records a block's operators and runs them again on the same memory, with no Python, as a CUDA graph does.

    It refuses what a CUDA graph cannot capture. Recording does the work once, so the first replay does nothing.
    """

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        assert not waits_for_values(operator, arguments), f"{operator} waits for the device"
        assert operator is not aten.lift_fresh.default, "a tensor is made of the host's values"
        assert torch.Tag.nondeterministic_seeded not in operator.tags, f"{operator} draws random numbers"
        result = operator(*arguments, **options)
        inputs, outputs = tensors_in(arguments, options), tensors_in(result)
        assert len({tensor.device for tensor in inputs + outputs if tensor.ndim}) < 2, f"{operator} copies"
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags or any(part.is_meta for part in inputs)):
            call = tree_map_only(Tensor, Tensor.detach, (arguments, options, result))
            self.calls.append((operator, *call, torch.is_grad_enabled()))
        return result

    def replay(self):
        self.replays += 1
        for operator, arguments, options, recorded, grad_mode in self.calls if self.replays > 1 else ():
            with torch.set_grad_enabled(grad_mode):  # it decides what the CPU's LSTM returns
                result = operator(*arguments, **options)
            for old, new in zip(tensors_in(recorded), tensors_in(result), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@contextmanager
def replacing(name, replacement):
    """Replace a function of `paperdesk.learning.device` in every module that has imported it."""
    original = getattr(device, name)
    modules = [module for key, module in list(sys.modules.items()) if key.startswith("paperdesk.")]
    with ExitStack() as stack:
        for module in modules:
            if vars(module).get(name) is original:
                stack.enter_context(mock.patch.object(module, name, replacement))
        yield


@contextmanager
def emulated_graphs():
    """Make `captured` use a `Graph` on any device, and yield the list to which each is added."""
    graphs = []

    def new_graph():
        graphs.append(Graph())
        return graphs[-1]

    stream = mock.Mock(wait_stream=lambda other: None)
    cuda = {"Stream": lambda gpu: stream, "current_stream": lambda: stream, "stream": nullcontext}
    with (
        mock.patch.multiple(torch.cuda, **cuda, CUDAGraph=new_graph, graph=lambda graph, **_: graph),
        mock.patch.object(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, create=True),
        mock.patch.object(torch, "inference_mode", torch.no_grad),  # which hides no operators inside others
        replacing("captured", device.GraphedStep),
    ):
        yield graphs


def counts_by_round(train, training):
    """Run `train(training)` on an emulated GPU, and return the counts between each two reports of its progress.

    They are those of `Traffic`, where a graph's replay is one launch, and the broker's `steps`.
    """
    traffic, totals = Traffic(), []

    def note_totals(*_):
        replays = sum(graph.replays for graph in graphs)
        totals.append(traffic.counts + Counter(launches=replays, steps=advance.call_count))

    with (
        mock.patch.object(Broker, "advance", autospec=True, side_effect=Broker.advance) as advance,
        replacing("choose_device", lambda *_: META),
        emulated_graphs() as graphs,
        traffic,
    ):
        train(replace(training, progress=note_totals))
    return [after - before for before, after in pairwise(totals)]
