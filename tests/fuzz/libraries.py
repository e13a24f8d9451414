"""Arguments in each array library, with the strides and the overlap that NumPy's have."""

from functools import partial

import numpy as np


class NumPy:
    def placed(self, memories, originals, views):
        """`memories` in this library, and the views of them that `views` are of `originals`."""
        ours = [self.put(memory) for memory in memories]

        def place(view):
            owners = [view is x or getattr(view, "base", None) is x for x in originals]
            if not any(owners):
                return view
            at = owners.index(True)
            offset = view.ctypes.data - originals[at].ctypes.data if view.size else 0
            return self.view(ours[at], view, offset)

        return ours, [place(view) for view in views]

    def put(self, memory):
        return memory

    def view(self, memory, like, offset):
        return np.ndarray(like.shape, like.dtype, memory, offset, like.strides)

    def fetched(self, array):
        return array

    def comparable(self, ours, theirs):
        return ours, theirs


class _Foreign(NumPy):
    def comparable(self, ours, theirs):
        """These libraries have no scalars."""
        if not isinstance(theirs, np.ndarray | np.generic):
            return ours, theirs
        is_numpys = isinstance(ours, np.ndarray | np.generic)
        return np.asarray(ours if is_numpys else self.fetched(ours)), np.asarray(theirs)


class Torch(_Foreign):
    def __init__(self, device):
        import torch

        self.torch, self.device = torch, device

    def put(self, memory):
        if memory.dtype.name == "bfloat16":
            return self.put(memory.view("i2")).view(self.torch.bfloat16)
        return self.torch.from_numpy(memory).to(self.device)

    def view(self, memory, like, offset):
        strides = [abs(stride) // like.itemsize for stride in like.strides]
        return memory.as_strided(like.shape, strides, offset // like.itemsize)

    def fetched(self, array):
        if array.dtype == self.torch.bfloat16:
            return self.fetched(array.view(self.torch.int16)).view("bfloat16")
        return array.cpu().numpy()


class CuPy(_Foreign):
    def __init__(self):
        import cupy

        self.cupy = cupy

    def put(self, memory):
        return self.cupy.asarray(memory)

    def view(self, memory, like, offset):
        return self.cupy.ndarray(like.shape, like.dtype, memory.data + offset, like.strides)

    def fetched(self, array):
        """By the bytes that it spans, since CuPy would compile a kernel for each strided copy."""
        if not array.size:
            return np.empty(array.shape, array.dtype)
        reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        below = -sum(reach for reach in reaches if reach < 0)
        size = sum(map(abs, reaches)) + array.itemsize
        span = self.cupy.ndarray(size, "u1", array.data - below).get()
        return np.ndarray(array.shape, array.dtype, span, below, array.strides)


LIBRARIES = {
    "numpy": NumPy,
    "torch": partial(Torch, "cuda"),
    "torch-cpu": partial(Torch, "cpu"),
    "cupy": CuPy,
}
