"""A stand-in for a GPU, as torch's Python interface shows one."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cuda", 0)


class OtherDevice(TorchFunctionMode):
    """Within it, `tensor.to(device)` gives a copy that says that it is on the device, as its views and clones do."""

    def __enter__(self):
        self._held = {}  # by address, and kept so that no other tensor gets that address
        super().__enter__()
        return DEVICE

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function == Tensor.to and any(isinstance(each, torch.device) and each == DEVICE for each in arguments):
            return self._copy(arguments[0])
        watched = (Tensor.is_cpu.__get__, Tensor.device.__get__, Tensor.numpy, Tensor.cpu, Tensor.clone)
        if function not in watched or arguments[0].untyped_storage().data_ptr() not in self._held:
            return function(*arguments, **options)
        if function == Tensor.numpy:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if function in (Tensor.cpu, Tensor.clone):
            return arguments[0].clone() if function == Tensor.cpu else self._copy(arguments[0])
        return DEVICE if function == Tensor.device.__get__ else False

    def _copy(self, tensor):
        copy = tensor.clone()
        return self._held.setdefault(copy.untyped_storage().data_ptr(), copy)
