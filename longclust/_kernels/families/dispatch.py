"""Calls to the families' kernels from another kernel, by address.

A direct call would compile every family into the caller, and a call from Python for each cell would
hold the interpreter lock for most of a sweep.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core.cgutils import unpack_tuple
from numba.extending import intrinsic, is_jitted, overload

from longclust._kernels.runtime import Floats

# `families.common` describes the arguments.
type FamilyKernel = Callable[[Floats, Floats, Floats, Floats, Floats, bool], None]

_AXIS_COUNTS = 3, 3, 3, 3, 4
_ARGUMENT_TYPES = (*(types.Array(types.float64, n, "C") for n in _AXIS_COUNTS), types.boolean)
_uncompiled_kernels: dict[int, FamilyKernel] = {}  # by `id`, under NUMBA_DISABLE_JIT


@cache
def get_address(family_kernel: Any) -> int:
    """Compile `family_kernel` if necessary, and return the address of its machine code."""
    if not is_jitted(family_kernel):
        _uncompiled_kernels[id(family_kernel)] = family_kernel
        return id(family_kernel)
    family_kernel.compile(_ARGUMENT_TYPES)
    compiled: Any = family_kernel.overloads[_ARGUMENT_TYPES]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def call_address(address: int, arguments: tuple[Any, ...]) -> None:
    """Call the kernel at `address`. The arrays in `arguments` must be contiguous."""
    _uncompiled_kernels[address](*arguments)


@intrinsic
def _emit_call(_: Any, address: Any, arguments: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> None:
        convention, values = context.call_conv, unpack_tuple(builder, operands[1])
        pointer_type = convention.get_function_type(types.none, _ARGUMENT_TYPES).as_pointer()
        function = builder.inttoptr(operands[0], pointer_type)
        status, _ = convention.call_function(builder, function, types.none, _ARGUMENT_TYPES, values)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)

    assert [x.ndim for x in arguments[:-1]] == list(_AXIS_COUNTS)
    return types.none(address, arguments), generate_code


@overload(call_address)
def _compile_call(address: Any, arguments: Any) -> Any:
    def call(address: Any, arguments: Any) -> None:
        _emit_call(address, arguments)  # type: ignore[call-arg]

    return call
