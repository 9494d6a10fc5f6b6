"""Kernels' names as they were written."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from wattsmith.kernels.static import bounded

# In a child, as a short symbol can stand for a name of any length.
DEMANGLE = """
import ctypes, sys
demangle = ctypes.CDLL("libstdc++.so.6").__cxa_demangle
demangle.restype = ctypes.c_char_p
for symbol in open(sys.argv[1], "rb").read().split():
    print((demangle(symbol, None, None, None) or symbol).decode())
"""


def demangled(symbols: Sequence[str], folder: Path) -> list[str]:
    """Without their parameters, unless only those tell two apart."""
    full = dict(zip(symbols, symbols, strict=True))
    if mangled := [one for one in symbols if one.startswith("_Z")]:
        (folder / "symbols").write_text("\n".join(mangled), encoding="utf-8")
        worked, text = bounded.run([sys.executable, "-IS", "-c", DEMANGLE, str(folder / "symbols")], folder)
        if worked:
            plain = re.sub(r"^void |\(anonymous namespace\)::", "", text, flags=re.MULTILINE)
            full |= zip(mangled, plain.splitlines(), strict=False)
    short = {symbol: _without_parameters(name) for symbol, name in full.items()}
    times = Counter(short.values())
    return [short[one] if times[short[one]] == 1 else full[one] for one in symbols]


def _without_parameters(name: str) -> str:
    depth = 0
    for at in range(len(name) - 1, 0, -1):
        if name[at] == ")":
            depth += 1
        elif name[at] == "(":
            depth -= 1
        if not depth:
            return name[:at] if name[at] == "(" else name
    return name
