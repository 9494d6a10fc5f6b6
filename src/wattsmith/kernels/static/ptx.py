"""Read PTX, as nvcc, NVRTC, clang and Triton write it."""

import re
from functools import lru_cache

from wattsmith.core.errors import BadInput
from wattsmith.kernels.static import opcodes
from wattsmith.kernels.static.program import BasicBlock, Function, Step
from wattsmith.kernels.static.values import BINARY, COMPARISONS

IGNORED = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|(?:\.pragma\s*)?"[^"\n]*"(?:\s*;)?|\.(?:loc|file)\s[^\n]*', re.DOTALL)
HEAD = re.compile(r"\.(entry|func)\b([^{;]*)([{;]?)")
NAME = re.compile(r"\s*+(?:\.attribute\s*\((?:[^()]|\([^()]*\))*+\)\s*+)?(?:\([^()]*\)\s*+)?([\w$%]+)")
STATEMENT = re.compile(r"\s*+(?:([{}])|([\w$%]++)\s*+:(?!:)|([^;]*+);)")
INSTRUCTION = re.compile(r"(?:@\s*+(!?)\s*+([\w$%]++)\s++)?([\w.:]*)(.*)", re.DOTALL)
OPERAND = re.compile(r"\{[^}]*\}?|\[[^\]]*\]?|\([^)]*\)?|[^,\s][^,]*")
REGISTER = re.compile(r"[\w$%]+")
UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
MAX_STATEMENTS = 200_000
MAX_DELIMITERS = 5 * MAX_STATEMENTS  # with their operands
MAX_SCOPES = 64
MAX_OPCODE_LENGTH = 200
DAMAGED = "the PTX is cut short or damaged. Compile or copy it again."

Scope = tuple[int, ...]  # inline assembly repeats its labels, each time in new braces


def read(text: str) -> dict[str, Function]:
    text = IGNORED.sub(" ", text)
    if sum(map(text.count, ";:{,")) > MAX_DELIMITERS or text.count(";") + text.count(":") > MAX_STATEMENTS:
        raise BadInput(f"the PTX is over the limit of {MAX_STATEMENTS:,} statements. Give fewer or smaller kernels.")
    functions, at = {}, 0
    while head := HEAD.search(text, at):
        at, name = head.end(), NAME.match(head[2])
        if not name or not head[3]:
            raise BadInput(DAMAGED)
        if head[3] == "{":
            body = _Body(head[1] == "entry")
            at = body.read(text, at)
            functions[name[1]] = Function(body.is_kernel, body.blocks)
    return functions


class _Body:
    def __init__(self, is_kernel: bool) -> None:
        self.is_kernel, self.blocks = is_kernel, [BasicBlock()]
        self._labels: dict[tuple[Scope, str], int] = {}
        self._tables: dict[str, list[str]] = {}
        self._jumps: list[tuple[BasicBlock, Scope, list[str], int]] = []

    def read(self, text: str, at: int) -> int:
        """From after the opening brace. Returns where the body ends."""
        scope: Scope = (at,)
        label = ""
        while scope:
            found = STATEMENT.match(text, at)
            if not found or len(scope) > MAX_SCOPES:
                raise BadInput(DAMAGED)
            at = found.end()
            if found[1]:
                scope = (*scope, at) if found[1] == "{" else scope[:-1]
            elif found[2]:
                label = found[2]
                self._labels[scope, label] = self._split(falls_through=True)
            elif found[3].startswith(".branchtargets"):
                self._tables[label] = REGISTER.findall(found[3])[1:]
            elif not found[3].startswith("."):
                self._instruction(found[3], scope)
        for block, scope, labels, place in self._jumps:
            block.successors[place:place] = [self._find(scope, one) for one in labels]
        return at

    def _find(self, scope: Scope, label: str) -> int:
        for depth in range(len(scope), 0, -1):
            if (scope[:depth], label) in self._labels:
                return self._labels[scope[:depth], label]
        raise BadInput(DAMAGED)

    def _split(self, falls_through: bool) -> int:
        if falls_through:
            self.blocks[-1].successors.append(len(self.blocks))
        self.blocks.append(BasicBlock())
        return len(self.blocks) - 1

    def _instruction(self, text: str, scope: Scope) -> None:
        found = INSTRUCTION.match(text)
        if not found or len(found[3]) > MAX_OPCODE_LENGTH:
            raise BadInput(DAMAGED)
        negated, guard, opcode, rest = found.groups()
        first, block = opcode.partition(".")[0], self.blocks[-1]
        operands = [one.strip() for one in OPERAND.findall(rest)]
        if first in ("bra", "brx"):
            labels = self._tables.pop("".join(operands[1:]), []) if first == "brx" else operands[:1]
            self._jumps.append((block, scope, labels, len(negated or "")))
            block.condition = guard or ""
            if not guard:  # the recorded sets count no conditional branch
                block.steps.append(Step(counts=opcodes.counts(opcode)))
            self._split(falls_through=bool(guard))
        elif first in ("ret", "exit", "trap"):
            self._split(falls_through=bool(guard))
        elif first == "call":
            callee = next((one for one in operands if not one.startswith("(")), "%")
            block.steps.append(Step(callee="a function pointer" if callee.startswith("%") else callee))
        else:
            block.steps.append(self._step(opcode, operands, bool(guard)))

    def _step(self, opcode: str, operands: list[str], guarded: bool) -> Step:
        targets = tuple(REGISTER.findall(operands[0])) if operands and not operands[0].startswith("[") else ()
        if opcode.startswith(("bar", "nanosleep")) and ".red" not in opcode:
            targets = ()
        operation, bits = _operation(opcode) if len(targets) == 1 and not guarded else ("", 64)
        sources = tuple(operands[1:5]) if operation else ()
        if opcode.startswith(("ld.param", "st.param")):
            if opcode.startswith("st") or not self.is_kernel or "retval" in "".join(operands[1:]):
                return Step("", targets)  # as if the call were inlined
            operation, sources = ("mov", tuple(operands[1:])) if len(targets) == 1 else ("", ())
        if operation == "select":
            sources = sources[2:] + sources[:2]
        accesses = opcodes.accesses(opcode, operands) if any(one[0] == "[" for one in operands) else ()
        return Step(operation, targets, sources, bits, opcodes.counts(opcode), accesses, note=opcodes.caveat(opcode))


@lru_cache(maxsize=4096)
def _operation(opcode: str) -> tuple[str, int]:
    """As `values` names it, and its width."""
    first, *rest = opcodes.parts(opcode)
    types = opcodes.types(opcode)
    if not rest or any(floating or packed > 1 for floating, _, packed in types):
        return "", 64
    bits = types[0][1] * (2 if "wide" in rest else 1) if types else 1
    sign = "u" if rest[-1].startswith(("u", "b")) else ""
    if first == "setp" and (relation := UNSIGNED.get(rest[0], rest[0])) in COMPARISONS:
        return (relation if relation in ("eq", "ne") else sign + relation), bits
    if first == "cvta":
        return next((opcodes.SPACES[one] for one in rest if one in opcodes.SPACES), ""), bits
    if first in ("shr", "div", "rem", "min", "max"):
        return sign + first, bits
    if first in ("mov", "cvt", "selp"):
        return "select" if first == "selp" else "mov", bits
    if first in ("add", "sub", "mad", "neg", "not", *BINARY) and "hi" not in rest:
        return first, bits
    return ("derived" if first in ("mul", "mad", "bfe", "bfi", "abs", "shf", "prmt") else ""), bits
