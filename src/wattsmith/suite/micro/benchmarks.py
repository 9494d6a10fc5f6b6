"""Which micro-benchmarks there are. After Fan, Cosenza and Juurlink, Computation 8(2):37, 2020."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from wattsmith.core.errors import BadInput
from wattsmith.core.text import shown
from wattsmith.suite.micro.patterns import PATTERNS, Pattern, Type

# A GPU makes some 30 to 300 cheap operations while it loads and stores a value, and several times fewer costly ones.
CHEAP = (1, 4, 16, 32, 64, 128, 256)
INTEGER = (1, 4, 8, 16, 32, 64)
COSTLY = (1, 2, 4, 8, 16, 32)
# A family's rounds in straight code, and then its loops: the rounds in a trip, and the trips. Longer straight code
# takes compilers too long, so it is the last loop that is far past the ridge of every GPU.
LEVELS: Mapping[str, tuple[Sequence[int], Sequence[tuple[int, int]]]] = {
    "mem_gl": (COSTLY, ()),
    "mem_loc": (COSTLY, [(8, 32)]),
    "int_add": (INTEGER, [(16, 128)]),
    "int_bw": (INTEGER, [(16, 64)]),
    "int_mul": (INTEGER, [(16, 64)]),
    "int_div": (COSTLY, [(8, 16)]),
    "flt_add": (CHEAP, [(32, 64)]),
    "flt_mul": (CHEAP, [(32, 64)]),
    "flt_div": (COSTLY, [(8, 32)]),
    "sp_fun": (COSTLY, [(4, 64)]),
    "flt_fma": (CHEAP, [(4, 4), (4, 64), (32, 64)]),
    "dbl_add": ((1, 16), [(16, 64)]),
    "dbl_div": ((1,), [(4, 16)]),
    "dbl_fma": ((1, 16), [(16, 64)]),
    "mix_int": ((1, 4), [(1, 128)]),
    "mix_flt": ((1, 8), [(2, 128)]),
    "mix_index": ((2, 32), [(8, 128)]),
    "mix_tile": ((1, 16), [(4, 128)]),
    "mix_wave": ((2, 8), [(2, 256)]),
    "mix_all": ((1,), [(4, 64)]),
}
MIXES: Mapping[str, Mapping[str, int]] = {  # the rounds of each pattern in one of theirs
    "mix_int": {"int_add": 8, "int_bw": 4, "int_mul": 4, "int_div": 1},
    "mix_flt": {"flt_add": 4, "flt_mul": 4, "flt_fma": 8, "flt_div": 1},
    "mix_index": {"flt_fma": 2, "int_add": 1},
    "mix_tile": {"flt_fma": 4, "mem_loc": 1},
    "mix_wave": {"flt_fma": 4, "sp_fun": 1},
    "mix_all": dict.fromkeys(list(LEVELS)[1:10], 1),
}


@dataclass(frozen=True)
class Part:
    """Four values that each thread loads, works on and stores."""

    pattern: Pattern
    rounds: int


@dataclass(frozen=True)
class Benchmark:
    family: str
    level: str
    rounds: Mapping[str, int]  # by pattern. A round of `mem_gl` copies four more values
    trips: int = 1  # of a loop around them

    @property
    def name(self) -> str:
        return f"{self.family}-{self.level}"

    @property
    def kernel(self) -> str:
        return self.name.replace("-", "_")

    @property
    def parts(self) -> dict[Type, list[Part]]:
        """Those of a type share an input and an output."""
        parts: dict[Type, list[Part]] = {}
        for name, rounds in self.rounds.items():
            pattern = PATTERNS[name]
            parts.setdefault(pattern.type, []).extend(
                [Part(pattern, rounds)] if pattern.rounds else [Part(pattern, 0)] * rounds
            )
        return parts


def _generate() -> Iterator[Benchmark]:
    for family, (straight, loops) in LEVELS.items():
        for rounds, trips in (*((rounds, 1) for rounds in straight), *loops):
            each = {name: rounds * share for name, share in MIXES.get(family, {family: 1}).items()}
            yield Benchmark(family, f"{rounds}x{trips}".removesuffix("x1"), each, trips)


BENCHMARKS = {benchmark.name: benchmark for benchmark in _generate()}


def named(asked: Sequence[str]) -> list[Benchmark]:
    """By name or by family. All of them, if none is asked for."""
    known = {name: [one] for name, one in BENCHMARKS.items()}
    for one in BENCHMARKS.values():
        known.setdefault(one.family, []).append(one)
    known = {name.replace("-", "_"): ones for name, ones in known.items()}
    chosen: dict[str, Benchmark] = {}
    for name in (word for words in asked for word in words.replace(",", " ").split() or [""]):
        if (spelled := name.lower().replace("-", "_")) not in known:
            near = get_close_matches(name.lower(), {*BENCHMARKS, *LEVELS}, 1)
            hint = f"Is it {near[0]}?" if near else "--list lists them."
            raise BadInput(f"there is no micro-benchmark or family {shown(name)!r}. {hint}")
        chosen |= {one.name: one for one in known[spelled]}
    return list((chosen or BENCHMARKS).values())
