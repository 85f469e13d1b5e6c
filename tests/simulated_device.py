"""An accelerator with two devices, sim:0 and sim:1, that computes on the CPU. Importing this registers it for good.

It keeps CUDA's rules on which tensors may meet, counts the reads that would stall a GPU, and can lack float64 as
Apple's GPUs do.
"""

from collections import Counter
from types import SimpleNamespace

import peft
import torch
import transformers
from torch.utils import _pytree as pytree
from torch.utils import backend_registration

aten = torch.ops.aten
machine = SimpleNamespace(has_float64=True, free_bytes=2**36, reads=0, products=Counter())
"""`products` counts the matrix products on each device, which shows where a network ran."""

_INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)
_SIZED_BY_VALUES = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2)
_PRODUCTS = (aten.mm, aten.addmm, aten.bmm)


class _Backend(backend_registration._DummyBackendModule):
    def device_count(self):
        return 2

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        pass

    def empty_cache(self):
        pass


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, device):
        if values.dtype == torch.float64 and not machine.has_float64:
            raise TypeError("This device has no float64")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=_numbered(device), **layout)
        tensor.host = values
        return tensor

    def __repr__(self):
        return f"{self.host} on {self.device}"

    def tolist(self):
        return self.detach().cpu().tolist()

    def untyped_storage(self):
        return self.host.untyped_storage()

    def __tensor_flatten__(self):
        return ["host"], self.device

    @staticmethod
    def __tensor_unflatten__(parts, device, *_):
        return OnDevice(parts["host"], device)

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        device = _result_device(operator, args, tensors)
        if kwargs.get("device") is not None:
            device, kwargs["device"] = _numbered(kwargs["device"]), torch.device("cpu")
        if device.type == "cpu" or operator.overloadpacket in _SIZED_BY_VALUES:
            machine.reads += 1
        if operator.overloadpacket in _PRODUCTS:
            machine.products[str(device)] += 1
        plain_args, plain_kwargs = pytree.tree_map_only(OnDevice, lambda tensor: tensor.host, (args, kwargs))
        result = operator(*plain_args, **plain_kwargs)
        if device.type == "cpu":
            return result
        changed = {id(one.host): one for one in tensors if isinstance(one, OnDevice) and operator._schema.is_mutable}
        return pytree.tree_map_only(
            torch.Tensor,
            lambda values: changed[id(values)] if id(values) in changed else OnDevice(values, device),
            result,
        )


def _numbered(device):
    device = torch.device(device)
    return torch.device("sim", device.index or 0) if device.type == "sim" else device


def _result_device(operator, args, tensors):
    """Raises as CUDA does. A copy may cross devices, and indices and single numbers may be on the CPU."""
    if operator in (aten.copy_.default, aten._has_compatible_shallow_copy_type.default):
        return args[0].device
    if operator in _INDEXING:
        tensors = [args[0], *(index for index in args[1] if isinstance(index, OnDevice)), *args[2:3]]
    devices = {tensor.device for tensor in tensors if isinstance(tensor, OnDevice) or tensor.dim()}
    if len(devices) > 1:
        raise RuntimeError(f"{operator} got tensors on {sorted(map(str, devices))}")
    return devices.pop()


def _creating(operator):
    def create(*args, device, pin_memory=None, **kwargs):
        return OnDevice(operator(*args, device="cpu", **kwargs), device)

    return create


def _copy(source, target, non_blocking=False):
    getattr(target, "host", target).copy_(getattr(source, "host", source))
    return target


def _by_way_of_the_host(make):
    def create(data, *args, device=None, **kwargs):
        if device is None and isinstance(data, torch.Tensor):
            return make(data, *args, **kwargs)
        return make(data, *args, device="cpu", **kwargs).to(torch.empty(0).device if device is None else device)

    return create


def _gru(inputs, hidden, weights, *settings):
    """torch has a GRU kernel for each kind of device, and none for this one."""
    assert len({tensor.device for tensor in (inputs, hidden, *weights)}) == 1
    reads = machine.reads
    outputs = _stock_gru(inputs.cpu(), hidden.cpu(), [weight.cpu() for weight in weights], *settings)
    machine.reads = reads
    return tuple(output.to(inputs.device) for output in outputs)


backend_registration._setup_privateuseone_for_python_backend("sim", _Backend())
_library = torch.library.Library("aten", "IMPL")
for _operator in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.default, aten.arange.start_step):
    _library.impl(_operator, _creating(_operator), "PrivateUse1")
_library.impl("_copy_from", _copy, "PrivateUse1")
torch.tensor, torch.as_tensor = _by_way_of_the_host(torch.tensor), _by_way_of_the_host(torch.as_tensor)
_stock_gru, torch._VF.gru = torch._VF.gru, _gru
torch.accelerator.get_memory_info = lambda device: (machine.free_bytes, 2**36)
torch.accelerator.memory_reserved = torch.accelerator.memory_allocated = lambda device: 0
torch.accelerator.empty_cache = lambda: None
torch.autograd.set_multithreading_enabled(False)  # The engine would start a thread for one device only.
peft.peft_model.infer_device = lambda: "cpu"  # safetensors cannot load onto this one.
transformers.PreTrainedModel.set_use_kernels = lambda *args, **kwargs: None  # The hub has none for it.
