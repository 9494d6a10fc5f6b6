"""Bodies for OpenCL's built-in functions, which clang only declares. They are made to be counted, and never run.

Each is defined under its mangled name, so that it takes the place of exactly one overload.
"""

import re
from dataclasses import dataclass, replace

from wattsmith.kernels.static import ir, library

DECLARED = re.compile(r"^declare ([^@\n]*)@(_Z(\d+)(\w+))\((.*)$", re.MULTILINE)
FIRST_ELEMENT = re.compile(r"(?:P|U\dAS\d|U7_Atomic|[VK]|Dv\d+_)*(.?)")
NAMES = {"i1": "bool", "i8": "char", "i16": "short", "i32": "int", "i64": "long"}
QUALIFIERS = {"ir": {"1": "global", "2": "constant", "3": "local", "4": "generic"}}
QUALIFIERS["ptx"] = {"1": "global", "3": "local", "4": "constant"}

WORK_ITEMS = {
    "get_local_id": "{tid}",
    "get_group_id": "{ctaid}",
    "get_local_size": "{ntid}",
    "get_enqueued_local_size": "{ntid}",
    "get_num_groups": "{nctaid}",
    "get_global_id": "{ctaid} * {ntid} + {tid}",
    "get_global_size": "{nctaid} * {ntid}",
    "get_global_offset": "0",
}
# For one lane. `{f}` ends the name of a C function for this type, and `{fma}` is a fused multiply-add.
LANES = {
    "mad": "{fma}({a}, {b}, {c})",
    "fma": "{fma}({a}, {b}, {c})",
    "mix": "{fma}({b} - {a}, {c}, {a})",
    **{name: f"__builtin_{name}{{f}}({{a}})" for name in ("sqrt", "fabs", "floor", "ceil", "trunc", "rint")},
    **{name: f"__builtin_{name}{{f}}({{a}}, {{b}})" for name in ("fmin", "fmax", "copysign")},
    "min": "{min}",
    "max": "{max}",
    "clamp": "{max}",
    "step": "{b} < {a} ? 0 : 1",
    "sign": "{a} > 0 ? 1 : {a} < 0 ? -1 : 0",
    "fdim": "{a} > {b} ? {a} - {b} : 0",
    "degrees": "{a} * 57.29578f",
    "radians": "{a} * 0.017453292f",
    "recip": "1 / {a}",
    "divide": "{a} / {b}",
    "abs": "{a} < 0 ? -{a} : {a}",
    "abs_diff": "{a} < {b} ? {b} - {a} : {a} - {b}",
    "mul24": "{a} * {b}",
    "mad24": "{a} * {b} + {c}",
    "add_sat": "{a} + {b}",
    "sub_sat": "{a} - {b}",
    "mad_sat": "{a} * {b} + {c}",
    "hadd": "({a} + {b}) >> 1",
    "rhadd": "({a} + {b} + 1) >> 1",
    "upsample": "(long){a} << {bits} | {b}",
    "rotate": "__builtin_rotateleft{bits}({a}, {b})",
    "popcount": "__builtin_popcount{l}({a})",
    "clz": "__builtin_clz{l}({a})",
    "ctz": "__builtin_ctz{l}({a})",
    "select": "{c} ? {b} : {a}",
    "isnan": "{a} != {a}",
    "isinf": "__builtin_isinf({a})",
    "isfinite": "__builtin_isfinite({a})",
    "signbit": "{a} < 0",
    **{f"is{name}": f"{{a}} {sign} {{b}}" for name, sign in (("equal", "=="), ("less", "<"), ("greater", ">"))},
    **{f"is{name}equal": f"{{a}} {sign}= {{b}}" for name, sign in (("not", "!"), ("less", "<"), ("greater", ">"))},
}
ROUNDINGS = {"rte": "rint", "rtp": "ceil", "rtn": "floor"}


@dataclass(frozen=True)
class _ClType:
    element: str
    lanes: int
    bits: int
    space: str | None  # of a pointer, with the underscores

    def __str__(self) -> str:
        value = f"{self.element}{self.lanes if self.lanes > 1 else ''}"
        return value if self.space is None else f"{self.space} {value} *"

    @property
    def floating(self) -> bool:
        return self.element in ("half", "float", "double")


def bodies(declaring: str, code: str) -> str:
    """OpenCL C for the built-in functions that this IR declares. One that is not known stays a call."""
    found = ["#pragma OPENCL EXTENSION cl_khr_fp16 : enable"]
    for result, symbol, length, rest, parameters in DECLARED.findall(declaring):
        name, mangled = rest[: int(length)], rest[int(length) :]
        first = FIRST_ELEMENT.match(mangled)
        unsigned = bool(first and first[1] in ("h", "t", "j", "m"))
        types = [_type(one, code, unsigned) for one in ir.fields(parameters) if one]
        call = _BuiltinCall(name, _type(result, code, unsigned), types, code)
        if "ocl_" not in mangled and (body := call.body()):
            listed = ", ".join(f"{one} __{index}" for index, one in enumerate(types)) or "void"
            found += [*call.needs, f"__attribute__((always_inline)) {call.result} {symbol}({listed}) {{ {body}; }}"]
    return "\n".join([*dict.fromkeys(found), "#pragma OPENCL EXTENSION cl_khr_fp16 : disable", ""])


def _type(text: str, code: str, unsigned: bool) -> _ClType:
    lanes, element = (1, "void") if re.search(r"\bvoid\b", text) else ir.shape(text)
    bits = ir.BITS.get(element) or int(element[1:] if element in NAMES else 0)
    number = re.search(r"addrspace\((\d+)\)", text)
    space = f"__{QUALIFIERS[code].get(number[1], 'private')}" if number else ""
    name = ("u" if unsigned and bits > 1 else "") + NAMES[element] if element in NAMES else element
    return _ClType("void" if name == "ptr" else name, lanes, bits, space if "*" in text or element == "ptr" else None)


class _BuiltinCall:
    def __init__(self, name: str, result: _ClType, types: list[_ClType], code: str) -> None:
        self.name, self.result, self.types, self.code = name, result, types, code
        self.needs: list[str] = []  # declarations of what `library` counts

    def body(self) -> str | None:
        name, on_gpu = self.name, self.code == "ptx"
        if name in WORK_ITEMS:
            return self._work_item()
        if name in ("barrier", "work_group_barrier") and on_gpu:
            return "__syncthreads()"
        if name.endswith("mem_fence") and on_gpu:
            return "__nvvm_membar_cta()"
        if not self.types:
            return None
        if found := re.fullmatch(r"v(load|store)a?(_half)?\d*(?:_rt.)?", name):
            return self._vector_access(found[1] == "load", bool(found[2]))
        if found := re.fullmatch(r"atom(?:ic)?_(?:fetch_)?([a-z]+)(?:_explicit)?", name):
            return self._atomic(found[1])
        if whole := self._across_lanes(name.removeprefix("fast_")):
            return f"return {whole}"
        lanes = [self._lane(index) for index in range(self.result.lanes)]
        return f"return {self._vector([str(one) for one in lanes])}" if all(lanes) else None

    def _part(self, argument: int, lane: int) -> str:
        is_vector = argument < len(self.types) and self.types[argument].lanes > 1
        return f"__{argument}.s{lane:x}" if is_vector else f"__{argument}"

    def _vector(self, lanes: list[str], kind: _ClType | None = None) -> str:
        kind = kind or self.result
        return f"({kind})(" + ", ".join(f"({kind.element})({one})" for one in lanes) + ")"

    def _counted(self, name: str, result: str, *arguments: str) -> str:
        """A call to a function that `library` knows the cost of."""
        kind = self.types[0].element
        symbol = f"{library.PREFIX}{name}__{kind}"
        self.needs.append(f"__attribute__((const)) {result} {symbol}({', '.join([kind] * len(arguments))});")
        return f"{symbol}({', '.join(arguments)})"

    def _work_item(self) -> str:
        if self.code == "ir":  # as an int, or `int i = get_global_id(0)` would cost two shifts
            return f"return {self._counted(self.name, 'int', '__0')}"
        registers = ("tid", "ctaid", "ntid", "nctaid")
        x, y, z = (
            WORK_ITEMS[self.name].format(**{one: f"(uint)__nvvm_read_ptx_sreg_{one}_{axis}()" for one in registers})
            for axis in "xyz"
        )
        return f"return __0 == 0 ? {x} : __0 == 1 ? {y} : {z}"

    def _vector_access(self, loads: bool, halves: bool) -> str:
        kind, (offset, pointer) = (self.result, ("__0", "__1")) if loads else (self.types[0], ("__1", "__2"))
        space, element = self.types[-1].space, "half" if halves else kind.element
        if halves or kind.lanes == 3:
            places = [f"(({space} {element} *){pointer})[{offset} * {kind.lanes} + {n}]" for n in range(kind.lanes)]
            stores = (f"{place} = {self._part(0, lane)}" for lane, place in enumerate(places))
            return f"return {self._vector(places)}" if loads else "; ".join(stores)
        place = f"(({space} {kind} *){pointer})[{offset}]"
        return f"return {place}" if loads else f"{place} = __0"

    def _atomic(self, action: str) -> str | None:
        kind = self.result if self.result.element != "void" else self.types[-1]
        pointer = f"({self.types[0].space} {'int' if kind.floating else kind.element} *)__0"
        if action in ("and", "or", "xor"):
            return f"return __sync_fetch_and_{action}({pointer}, __1)"
        if action in ("add", "sub", "min", "max", "inc", "dec"):  # which all count alike
            return f"return __sync_fetch_and_add({pointer}, {'__1' if self.types[1:] else 1})"
        return {
            "xchg": f"return __sync_lock_test_and_set({pointer}, __1)",
            "exchange": f"return __sync_lock_test_and_set({pointer}, __1)",
            "cmpxchg": f"return __sync_val_compare_and_swap({pointer}, __1, __2)",
            "load": f"return *{pointer}",
            "store": f"*{pointer} = __1",
        }.get(action)

    def _across_lanes(self, name: str) -> str | None:
        kind = self.types[0]
        a, b = ([self._part(argument, lane) for lane in range(kind.lanes)] for argument in (0, 1))
        if name == "distance":
            a = [f"({x} - {y})" for x, y in zip(a, b, strict=True)]
        total = " + ".join(f"{x} * {y}" for x, y in zip(a, b if name == "dot" else a, strict=True))
        match name:
            case "dot":
                return total
            case "length" | "distance":
                return f"__builtin_sqrt{'' if kind.bits == 64 else 'f'}({total})"
            case "normalize":
                return f"__0 * {self._counted('rsqrt', kind.element, total)}"
            case "cross":
                terms = [f"{a[i]} * {b[j]} - {a[j]} * {b[i]}" for i, j in ((1, 2), (2, 0), (0, 1))]
                return self._vector([*terms, "0"][: kind.lanes])
            case "any" | "all":
                return (" | " if name == "any" else " & ").join(f"({x} < 0)" for x in a)
            case "bitselect":
                whole = replace(kind, element=NAMES[f"i{kind.bits}"])
                x, y, z = (f"as_{whole}(__{n})" for n in range(3))
                return f"as_{kind}(({whole})(({x} & ~{z}) | ({y} & {z})))"
            case "shuffle":
                return self._vector([f"__0[{self._part(1, lane)}]" for lane in range(self.result.lanes)])
        return None

    def _lane(self, lane: int) -> str | None:
        kind, name = self.types[0], re.sub("^half_", "native_", self.name)
        a, b, c = (self._part(argument, lane) for argument in range(3))
        f = "" if kind.bits == 64 else "f"
        if name.startswith("convert_"):
            rounding = ROUNDINGS.get(name[-3:]) if kind.floating and not self.result.floating else None
            return f"__builtin_{rounding}{f}({a})" if rounding else a
        if name in ("sincos", "fract", "modf"):
            whole = self._counted("cos", kind.element, a) if name == "sincos" else f"__builtin_floor{f}({a})"
            rest = self._counted("sin", kind.element, a) if name == "sincos" else f"{a} - {whole}"
            return f"((({self.types[1].space} {kind.element} *)__1)[{lane}] = {whole}, {rest})"
        if name == "smoothstep":
            t = f"__builtin_fmin{f}(__builtin_fmax{f}(({c} - {a}) / ({b} - {a}), 0), 1)"
            return f"{t} * {t} * (3 - 2 * {t})"
        if name in ("mul_hi", "mad_hi"):
            return self._counted("mul_hi", kind.element, a, b) + (f" + {c}" if name == "mad_hi" else "")
        if library.knows(name):
            values = [one for one, given in zip((a, b, c), self.types, strict=False) if given.space is None]
            return self._counted(name, kind.element, *values)
        template = LANES.get(name.removeprefix("native_"))
        if not template:
            return None

        def pick(which: str, x: str, y: str) -> str:
            sign = "<" if which == "min" else ">"
            return f"__builtin_f{which}{f}({x}, {y})" if kind.floating else f"({x} {sign} {y} ? {x} : {y})"

        fma = "__builtin_fma" + ("f16" if kind.bits == 16 else f)
        upper = pick("min", pick("max", a, b), c) if name == "clamp" else pick("max", a, b)
        wide = "l" if kind.bits == 64 else ""
        return template.format(a=a, b=b, c=c, f=f, l=wide, bits=kind.bits, fma=fma, min=pick("min", a, b), max=upper)
