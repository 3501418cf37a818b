"""What DWARF's entries say of a variable and its type."""

from collections.abc import Iterator
from math import prod
from typing import Any

from laneprobe.frontends.native.spelled_types import NAMED, VOID, Element

POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type")
_ALIASES = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type")
_RECORDS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
# By DW_AT_encoding.
_ENCODINGS = {4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint"}
_POINTER_BYTES = 8


def origin_of(entry: Any) -> Any:
    """The entry that declares an inlined function, or one of its variables. Any other is its own."""
    return _linked(entry, "DW_AT_abstract_origin") or entry


def linkage_name_of(entry: Any) -> str:
    declared = _linked(entry, "DW_AT_specification") or entry
    return str((_value(declared, "DW_AT_linkage_name") or b"").decode(errors="replace"))


def shape_of(kind: Any) -> tuple[tuple[int, ...], Any]:
    """An array's lengths, and the type of its elements. Any other type has no lengths."""
    if kind.tag != "DW_TAG_array_type":
        return (), kind
    inner, element = shape_of(type_of(kind))
    return (*(_value(axis, "DW_AT_count") for axis in kind.iter_children()), *inner), element


def size_of(kind: Any) -> int:
    shape, element = shape_of(kind)
    return prod(shape) * int(_value(element, "DW_AT_byte_size") or _POINTER_BYTES)


def alignment_of(entry: Any) -> int:
    """What a variable or its type asks for with `alignas`, or 0."""
    kind = _linked(entry, "DW_AT_type")
    return max(int(_value(entry, "DW_AT_alignment")), alignment_of(kind) if kind is not None else 0)


def holds_pointers(kind: Any) -> bool:
    return any(leaf.tag in POINTERS for _, _, leaf in leaves_of(kind))


def element_of(kind: Any) -> Element:
    if kind is None:
        return VOID
    found = {_number(leaf) for _, _, leaf in leaves_of(kind)}
    if len(found) == 1 and (only := found.pop()):
        return only
    return f"struct {name_of(kind)}".strip(), _value(kind, "DW_AT_byte_size") or 1


def _number(kind: Any) -> Element | None:
    if kind.tag in POINTERS:
        return "int64", 8
    size, family = _value(kind, "DW_AT_byte_size"), _ENCODINGS.get(_value(kind, "DW_AT_encoding"))
    return NAMED.get(name_of(kind)) or (family and (f"{family}{8 * size}", size)) or None


def leaves_of(kind: Any, offset: int = 0, path: str = "") -> Iterator[tuple[int, str, Any]]:
    """The numbers and pointers in a type, with their offsets. The first element of an array stands for all."""
    if kind.tag in ("DW_TAG_array_type", "DW_TAG_enumeration_type") and type_of(kind):
        yield from leaves_of(type_of(kind), offset, path + "[0]" * (kind.tag == "DW_TAG_array_type"))
    elif kind.tag in _RECORDS and name_of(kind) not in NAMED:
        for child in kind.iter_children():
            if child.tag in ("DW_TAG_member", "DW_TAG_inheritance") and "DW_AT_declaration" not in child.attributes:
                place = offset + _value(child, "DW_AT_data_member_location")
                yield from leaves_of(type_of(child), place, path + f".{name_of(child)}" * bool(name_of(child)))
    else:
        yield offset, path, kind


def type_of(entry: Any) -> Any:
    kind = _linked(entry, "DW_AT_type")
    return type_of(kind) if kind is not None and kind.tag in _ALIASES else kind


def _linked(entry: Any, attribute: str) -> Any:
    return entry.get_DIE_from_attribute(attribute) if attribute in entry.attributes else None


def _value(entry: Any, attribute: str) -> Any:
    return entry.attributes[attribute].value if attribute in entry.attributes else 0


def name_of(entry: Any) -> str:
    return str((_value(entry, "DW_AT_name") or b"").decode(errors="replace"))
