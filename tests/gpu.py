"""A stand-in for a GPU: it computes on the CPU, but keeps its tensors apart as a real one does."""

from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cuda:0")


class OnGpu(torch.Tensor):
    def __format__(self, form):
        return format(self.item(), form)

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a tensor on the GPU to numpy. Use Tensor.cpu() first.")
        return self.cpu().numpy()


class WithGpu(TorchFunctionMode):
    """While this is entered, a tensor can be made on DEVICE."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        options = dict(kwargs or {})
        if options.get("device") != DEVICE:
            return function(*args, **options)
        del options["device"]
        return function(*args, **options).as_subclass(OnGpu)


class NetworkOnGpu:
    device = DEVICE

    def __init__(self, network):
        self.network = network

    def __call__(self, ids):
        if not isinstance(ids, OnGpu):
            raise RuntimeError("Expected all tensors to be on the same device.")
        return SimpleNamespace(logits=self.network(ids.cpu()).logits.as_subclass(OnGpu))
