"""Which cards CUDA_VISIBLE_DEVICES selects. NVML itself ignores the variable."""

import re
from collections.abc import Callable, Mapping, Sequence

VARIABLE = "CUDA_VISIBLE_DEVICES"
_INDEX = re.compile(r"\+?([0-9]{1,9})")


def select(
    environment: Mapping[str, str], uuids: Sequence[str], alike: bool, parent_of: Callable[[str], str | None]
) -> list[int]:
    """Positions in `uuids`, which is in PCI order. `alike` says whether all the cards are of one model.

    As in CUDA, the first entry that names nothing ends the list, and a repeated entry empties it.
    """
    value = environment.get(VARIABLE)
    if value is None:
        return list(range(len(uuids)))
    chosen: list[int] = []
    named: set[object] = set()
    by_uuid = value.strip().startswith(("GPU-", "MIG-"))
    for entry in (part.strip() for part in value.split(",")):
        at = _by_uuid(entry, uuids, parent_of) if by_uuid else _by_index(entry, len(uuids))
        if at is None:
            break
        name = entry if entry.startswith("MIG-") else at  # instances may share a card
        if name in named:
            return []
        named.add(name)
        chosen.append(at)
    if chosen and not by_uuid and not alike and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        # CUDA then numbers the fastest card first, by a rule that it does not publish. Any card may be the one meant.
        return list(range(len(uuids)))
    return list(dict.fromkeys(chosen))


def _by_index(entry: str, count: int) -> int | None:
    digits = _INDEX.match(entry)  # CUDA reads the leading digits and ignores the rest
    return int(digits[1]) if digits and int(digits[1]) < count else None


def _by_uuid(entry: str, uuids: Sequence[str], parent_of: Callable[[str], str | None]) -> int | None:
    if entry.startswith("MIG-GPU-"):
        entry = entry.removeprefix("MIG-").partition("/")[0]
    elif entry.startswith("MIG-"):
        entry = parent_of(entry) or ""
    if not entry.startswith("GPU-") or entry == "GPU-":
        return None
    matches = [at for at, uuid in enumerate(uuids) if uuid.lower().startswith(entry.lower())]
    return matches[0] if len(matches) == 1 else None
