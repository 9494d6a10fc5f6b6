"""Which journal a tuner uses: its card's own, or one that all cards of a model share."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from wattsmith.commands.tune import identity as tune_identity
from wattsmith.commands.tune.worker import Ready
from wattsmith.job.user import User
from wattsmith.store.state import state_folder
from wattsmith.store.trials import Journal
from wattsmith.trials.pool.base import Card, Note
from wattsmith.tuning.problem import Data, Problem

YARDSTICK = "yardstick"  # in place of a trial's digest


@dataclass(frozen=True)
class Journals:
    journal: Journal
    name: str | None  # None if it will not last
    shared: bool
    own: dict[Card[Ready], Journal]  # beside a shared one: what cards have measured alone. These are closed


def open_journals(
    problem: Problem,
    data: Data,
    cards: Sequence[Card[Ready]],
    energy: bool,
    given: Path | None,
    fresh: bool,
    stack: ExitStack,
    note: Note,
) -> Journals:
    """Once a cluster has begun a shared journal, one machine goes on with it too."""
    identity, first = partial(tune_identity.of_problem, problem, tune_identity.of_data(data)), cards[0].facts
    own_ids = {card: identity(card.facts.device, _conditions(card.facts, energy)) for card in cards}
    alike = (bool(first.gpu_id), energy, first.likeness["power limit in watts"])
    shared_id = identity(replace(first.device, id=None), (alike, tune_identity.of_sizes(problem.kernel, problem)))

    def path_of(problem_id: str) -> Path:
        return given or state_folder("tuning") / f"{problem_id}.jsonl"

    def opened(path: Path, problem_id: str) -> Journal:
        return Journal(path, problem_id, (User.calling() if given else User()).give)

    def read(problem_id: str, forget: bool) -> Journal | None:
        if not os.path.exists(path_of(problem_id)):
            return None
        with closing(opened(path_of(problem_id), problem_id)) as journal:
            if forget:
                journal.forget()
            return journal

    shared = bool(cards[0].worker or ((begun := read(shared_id, False)) and begun.get(YARDSTICK)))
    own = {card: journal for card in cards if shared and (journal := read(own_ids[card], fresh))}
    problem_id = shared_id if shared else own_ids[cards[0]]
    path = path_of(problem_id)
    name: str | None = str(path)
    try:
        if not given:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        note(f"This run cannot be resumed: {path.parent} cannot be made ({error.strerror}). Give --journal.")
        path, name = Path(stack.enter_context(TemporaryDirectory()), path.name), None
    journal = stack.enter_context(closing(opened(path, problem_id)))
    if fresh:
        journal.forget()
    if journal.others - {shared_id, *own_ids.values()}:
        note(f"{journal.name} also holds trials of another source, arguments or device, which are not used.")
    if journal.damaged:
        note(f"{journal.name} has lines that are cut short or damaged. Their trials are measured again.")
    return Journals(journal, name, shared, own)


def _conditions(facts: Ready, energy: bool) -> object:
    return (facts.gpu_id, facts.limits_w[0]) if facts.gpu_id else (energy, facts.limits_w)
