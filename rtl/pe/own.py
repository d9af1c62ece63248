"""A user's own PE, in place of the built-in one."""

import copy
from typing import Any

from amaranth.hdl import Fragment, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from macgrid.spec.errors import MacgridError


def plug_in(m: Module, pe: Any, slot: wiring.Component, *, only_one: bool) -> None:
    """Wire the user's instance, or one from their class or function, to the slot's ports."""
    is_instance = hasattr(pe, "elaborate") and not isinstance(pe, type)
    if not is_instance:
        component = pe()
    elif only_one:
        component = pe
    else:
        component = _copy(pe)

    members = getattr(getattr(component, "signature", None), "members", {})
    for port, wanted in slot.signature.members.items():
        has_port = port in members and members[port].is_port
        theirs = Value.cast(getattr(component, port)) if has_port else None
        if theirs is None or members[port].flow != wanted.flow or len(theirs) != wanted.shape:
            raise MacgridError(f"your PE needs the port {port}: {wanted!r}, but has {members.get(port, 'none')}")
        ours = getattr(slot, port)
        if wanted.flow == In:
            m.d.comb += theirs.eq(ours)
        else:
            m.d.comb += ours.eq(theirs)
    m.submodules.own = Fragment.get(component, None)  # Our platforms are no business of the user's code.


def _copy(pe: Any) -> Any:
    copies: dict[int, Any] = {}
    try:
        component = copy.deepcopy(pe, copies)
    except (RecursionError, TypeError) as error:  # Views of layouts, among others, cannot be copied.
        raise MacgridError(
            "this back end needs a PE per cell, and cannot copy yours; pass its class or a function"
        ) from error
    for copied in copies.values():
        if isinstance(copied, Signal):
            copied.duid = Signal().duid  # Amaranth tells signals apart by this number.
    return component
