"""Read the LLVM IR that clang writes for SPIR, with typed or opaque pointers."""

import re

from wattsmith.kernels.static.program import GLOBAL, SHARED, UNCOUNTED, BasicBlock, Function, MemoryAccess, Step
from wattsmith.kernels.static.tally import arithmetic

NAME = r'(?:[-\w$.]+|"[^"]*")'
FUNCTION = re.compile(rf"^define ([^@\n]*)@({NAME})\([^\n]*\n(.*?)^\}}", re.MULTILINE | re.DOTALL)
LABEL = re.compile(rf"({NAME}):")
INSTRUCTION = re.compile(rf"\s+(?:(%{NAME}) = )?(?:(?:tail|musttail|notail) )?(\w+) ?(.*)")
TYPE = re.compile(r"(?:<(\d+) x )?(?<![\w%.@])(i\d+|half|bfloat|float|double|ptr)\b")
CALLEE = re.compile(rf"@({NAME})\(")
INCOMING = re.compile(rf"\[ (.*?), %({NAME}) \]")
CONSTANT_EXPRESSION = re.compile(r" (?:getelementptr|bitcast|addrspacecast|inttoptr)\b")
BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}
SPACES = {"1": GLOBAL, "3": SHARED, "4": ""}

CLASSES = {
    **dict.fromkeys(("add", "sub", "sadd", "uadd", "ssub", "usub"), ("int_add",)),
    **dict.fromkeys(("mul", "smul", "umul"), ("int_mul",)),
    **dict.fromkeys(("sdiv", "udiv", "srem", "urem"), ("int_div",)),
    **dict.fromkeys(("and", "or", "xor", "shl", "lshr", "ashr", "fshl", "fshr"), ("int_bw",)),
    **dict.fromkeys(("ctpop", "ctlz", "cttz", "bswap", "bitreverse"), ("int_bw",)),
    **dict.fromkeys(("fadd", "fsub"), ("flt_add",)),
    **dict.fromkeys(("fdiv", "frem"), ("flt_div",)),
    **dict.fromkeys(("fma", "fmuladd"), ("flt_add", "flt_mul")),
    **dict.fromkeys(("sqrt", "sin", "cos", "pow", "powi", "exp", "exp2", "log", "log2", "log10"), ("sp_fun",)),
    "fmul": ("flt_mul",),
}
OPERATIONS = {
    **{name: name for name in ("add", "sub", "mul", "and", "or", "xor", "shl", "udiv", "urem", "umin", "umax")},
    "lshr": "ushr",
    "ashr": "shr",
    "sdiv": "div",
    "srem": "rem",
    "smin": "min",
    "smax": "max",
    "select": "select",
    **dict.fromkeys(("sext", "zext", "trunc", "freeze", "bitcast", "ptrtoint", "inttoptr"), "mov"),
}


def read(text: str) -> dict[str, Function]:
    return {
        name.strip('"'): Function("spir_kernel" in head, _blocks(body)) for head, name, body in FUNCTION.findall(text)
    }


def shape(text: str) -> tuple[int, str]:
    """The lanes and the element of the first type in it."""
    found = TYPE.search(text)
    return (int(found[1] or 1), found[2]) if found else (1, "i32")


def fields(text: str) -> list[str]:
    """Split at the commas outside brackets, up to a closing bracket that was never opened."""
    found, depth, start = list[str](), 0, 0
    for token in re.finditer(r"[][(){}<>,]", text):
        if token[0] in "[({<":
            depth += 1
        elif token[0] in "])}>":
            depth -= 1
        if depth < 0:
            return [*found, text[start : token.start()].strip()]
        if token[0] == "," and not depth:
            found.append(text[start : token.start()].strip())
            start = token.end()
    return [*found, text[start:].strip()]


def _blocks(body: str) -> list[BasicBlock]:
    blocks, labels, jumps = [BasicBlock()], {}, [list[str]()]
    arriving = []
    for number, line in enumerate(body.splitlines()):
        if label := LABEL.match(line):
            if number:
                blocks.append(BasicBlock())
                jumps.append([])
            labels[label[1]] = len(blocks) - 1
        elif "label %" in line:  # a branch, a switch or one of its cases
            jumps[-1] += re.findall(rf"label %({NAME})", line)
            if line.startswith("  br i1 "):
                blocks[-1].condition = line.split()[2].rstrip(",")
        elif found := INSTRUCTION.match(line):
            target, opcode, rest = found.groups()
            if opcode == "phi":  # becomes a move at the end of each block that leads here
                arriving += [(label, Step("mov", (f"{target} in",), (one,))) for one, label in INCOMING.findall(rest)]
                blocks[-1].steps.append(Step("mov", (target,), (f"{target} in",)))
            else:
                blocks[-1].steps += _steps((target,) if target else (), opcode, rest)
    for block, names in zip(blocks, jumps, strict=True):
        block.successors = [labels[name] for name in names if name in labels]
    for name, step in arriving:
        blocks[labels.get(name, 0)].steps.append(step)  # the first block need not have a label
    return blocks


def _steps(targets: tuple[str, ...], opcode: str, rest: str) -> list[Step]:
    if opcode == "call":
        callee = CALLEE.search(rest)
        if not callee or not callee[1].startswith("llvm."):
            return [Step("", targets, callee=callee[1].strip('"') if callee else "a function pointer or assembly")]
        opcode, rest = callee[1].split(".")[1], rest[callee.end() :]
    parts = [one for one in fields(rest) if not one.startswith(("!", "align "))] or [""]
    lanes, element = shape(parts[1] if opcode == "select" else parts[0])
    bits = _bits(element)
    operands = tuple(_operand(one) for one in parts)
    match opcode:
        case "load":
            return [Step("", targets, accesses=(_access(parts[1], parts[0]),))]
        case "store":
            return [Step(accesses=(_access(parts[1], parts[0]),))]
        case "atomicrmw" | "cmpxchg":
            return [Step("", targets, accesses=(_access(parts[0], parts[1]),))]
        case "memcpy" | "memmove" | "memset":
            size = int(operands[2]) if operands[2].isdigit() else 4
            ends = parts[: 1 if opcode == "memset" else 2]
            return [Step(accesses=tuple(MemoryAccess(_space(one), size / 4, size, _operand(one)) for one in ends))]
        case "icmp":
            relation = re.search(r"\b(?:s?([lg][te])|(eq|ne|u[lg][te]))\b", rest)
            return [Step(relation[1] or relation[2] if relation else "", targets, operands, bits)]
        case "addrspacecast":
            return [Step(_space(parts[0].rpartition(" to ")[0]) or "mov", targets, operands)]
        case "getelementptr" if len(parts) == 3 and not re.search(r"[\[%{*]", parts[0]):
            return [Step("mad", targets, (operands[2], str(lanes * bits // 8), operands[1]))]
        case "getelementptr":
            return [Step("derived", targets, operands[1:])]
    counts = arithmetic(CLASSES.get(opcode, ()) if bits > 1 else (), lanes, bits)  # logic on i1 is control flow
    operation = OPERATIONS.get(opcode, "") if lanes == 1 else ""
    return [Step(operation, targets, operands if operation else (), min(bits, 128), counts)]


def _bits(element: str) -> int:
    return BITS.get(element) or int(element[1:])


def _operand(part: str) -> str:
    return (part.rpartition(" to ")[0] or part).rpartition(" ")[2]


def _space(pointer: str) -> str:
    """That of the outermost pointer, or for a generic constant, that of the variable which it was cast from."""
    kind, *constant = CONSTANT_EXPRESSION.split(pointer, maxsplit=1)
    number = re.search(r"addrspace\((\d+)\)\*?(?: [^*]*)?$", kind)
    if not number:
        return UNCOUNTED
    inner = [one for one in re.findall(r"addrspace\((\d+)\)", "".join(constant)) if one != "4"]
    return SPACES.get(inner[0] if number[1] == "4" and inner else number[1], UNCOUNTED)


def _access(pointer: str, value: str) -> MemoryAccess:
    lanes, element = (1, "ptr") if "*" in value else shape(value)
    return MemoryAccess(_space(pointer), lanes, lanes * max(_bits(element), 8) / 8, _operand(pointer))
