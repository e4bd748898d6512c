"""A network's Numba type.

The indexes of users' disk caches name `NetworkType` in this module, so it must stay here.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.imputils import lower_constant
from numba.extending import (
    NativeValue,
    box,
    intrinsic,
    make_attribute_wrapper,
    models,
    register_model,
    unbox,
)

from numbann.kernels.caching import source_digest
from numbann.kernels.cpu.compiling.pointers import RecordPointer, memory_of
from numbann.kernels.cpu.embedded.entries import Handle

constants: list[Any] = []  # networks that compiled code has as globals, and needs for good


class NetworkType(types.Type):  # type: ignore[misc]
    """One for each dtype. Its name has the sources' hash, so an upgrade compiles callers again."""

    def __init__(self, real: Any) -> None:
        self.real = real
        super().__init__(f"Network({real}, {source_digest()})")


@cache
def network_type(dtype: np.dtype[Any]) -> NetworkType:
    return NetworkType(from_dtype(dtype))


@register_model(NetworkType)
class NetworkModel(models.StructModel):  # type: ignore[misc]
    """The `meminfo` counts references to the Python object, which keeps the handle alive."""

    def __init__(self, manager: Any, kind: NetworkType) -> None:
        members = [
            ("meminfo", types.MemInfoPointer(types.uint8)),
            ("network", types.pyobject),
            ("handle", RecordPointer(Handle, kind.real)),
        ]
        super().__init__(manager, kind, members)


make_attribute_wrapper(NetworkType, "handle", "_handle")


@unbox(NetworkType)
def unbox_network(kind: NetworkType, network: Any, c: Any) -> Any:
    """Numba has just asked the network for its type, so it has a handle."""
    value = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    native = c.pyapi.object_getattr_string(network, "_native")
    record = c.pyapi.object_getattr_string(native, "record")
    value.handle = memory_of(c.context, c.builder, record, RecordPointer(Handle, kind.real))
    value.meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(value.handle, network)
    value.network = network
    c.pyapi.decref(record)
    c.pyapi.decref(native)
    return NativeValue(value._getvalue())


@box(NetworkType)
def box_network(kind: NetworkType, value: Any, c: Any) -> Any:
    network = cgutils.create_struct_proxy(kind)(c.context, c.builder, value=value).network
    c.pyapi.incref(network)
    c.context.nrt.decref(c.builder, kind, value)
    return network


@lower_constant(NetworkType)
def constant_network(context: Any, code: Any, kind: NetworkType, network: Any) -> Any:
    """A global or a closure's variable. Its address goes into the code, which cannot be cached."""
    constants.append(network)
    value = cgutils.create_struct_proxy(kind)(context, code)
    value.handle = context.add_dynamic_addr(
        code, ctypes.addressof(network._native.record), "handle"
    )
    value.network = context.add_dynamic_addr(code, id(network), "network")
    return value._getvalue()


def new_vector(context: Any, code: Any, kind: Any, data: Any, count: Any, meminfo: Any) -> Any:
    """The LLVM value of a contiguous array on this memory."""
    array = context.make_array(kind)(context, code)
    itemsize = context.get_constant(types.intp, kind.dtype.bitwidth // 8)
    context.populate_array(
        array, data=data, shape=[count], strides=[itemsize], itemsize=itemsize, meminfo=meminfo
    )
    return array._getvalue()


@intrinsic
def vector_of(_: Any, net: Any, at: Any, count: Any) -> Any:
    """A read-only array on a network's memory, which keeps the network alive."""
    kind = types.Array(at.dtype, 1, "C", readonly=True)

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        owner = cgutils.create_struct_proxy(net)(context, code, value=arguments[0])
        vector = new_vector(context, code, kind, arguments[1], arguments[2], owner.meminfo)
        context.nrt.incref(code, kind, vector)
        return vector

    return kind(net, at, count), emit
