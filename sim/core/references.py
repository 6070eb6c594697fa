"""Passing a named tuple to kernels as one address.

Numba passes each array as seven words or more. For a whole state that is over a hundred, which
costs a call from one kernel to another as much as a simple step does.
"""

from typing import Any, TypeVar

from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

Class = TypeVar("Class", bound=type)


def by_reference(named_tuple: Class) -> Class:
    """Kernels can then read its fields by name and pass it on, but not make or unpack one."""
    as_tuple = typeof_impl.dispatch(tuple)
    typeof_impl.register(named_tuple)(lambda value, c: _Reference(as_tuple(value, c)))
    return named_tuple


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")

    @property
    def key(self) -> Any:
        return self.target


@register_model(_Reference)
class _Address(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@unbox(_Reference)  # type: ignore[untyped-decorator]
def _unbox(kind: _Reference, value: Any, c: Any) -> Any:
    """The tuple lies on the stack of the wrapper that Python called, so it outlasts the kernel."""
    native = c.unbox(kind.target, value)
    address = cgutils.alloca_once_value(c.builder, native.value)

    def release() -> None:
        if native.cleanup:
            native.cleanup()
        if c.context.enable_nrt:
            c.context.nrt.decref(c.builder, kind.target, c.builder.load(address))

    return NativeValue(address, native.is_error, release)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return dict(zip(kind.target.fields, kind.target, strict=True)).get(name)


@lower_getattr_generic(_Reference)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, kind: _Reference, address: Any, name: str) -> Any:
    index = kind.target.fields.index(name)
    field = builder.load(cgutils.gep_inbounds(builder, address, 0, index))
    return impl_ret_borrowed(context, builder, kind.target[index], field)
