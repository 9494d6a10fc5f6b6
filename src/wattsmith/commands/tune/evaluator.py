"""Hand a search's configurations to cards, unless the journal has them.

Cards of one model differ by more than good variants do. Where several share a journal, each first measures one variant
as found, the *yardstick*, and its trials are scaled by what would bring that to the journal's.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from operator import methodcaller

from wattsmith.commands.tune import identity
from wattsmith.commands.tune.identity import digest
from wattsmith.commands.tune.journals import YARDSTICK, Journals
from wattsmith.commands.tune.worker import Ready
from wattsmith.core.outcome import Config, Failed, Failure, Outcome
from wattsmith.core.setting import Setting
from wattsmith.core.text import shown
from wattsmith.core.tuning import config_text, first_error
from wattsmith.kernels.base import Variant
from wattsmith.store.trials import Journal
from wattsmith.trials.pool.base import Card, Errand, Pool, Unfit
from wattsmith.trials.progress import Progress
from wattsmith.trials.settings import Settings
from wattsmith.tuning.campaign import Ask, Proposal
from wattsmith.tuning.goal import with_metrics
from wattsmith.tuning.problem import KNOBS, Problem


@dataclass(frozen=True, eq=False)
class _Trial:
    proposal: Proposal
    variant: Variant
    setting: Setting
    key: str
    hung_key: str  # it may end when given longer


class Trials:
    """A campaign's `Measurer`. `search` is a digest of what decides the search's course."""

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        pool: Pool[Ready],
        journals: Journals,
        progress: Progress,
        timeout_s: float,
        search: str,
    ) -> None:
        self.resumed_count = 0
        self._problem, self._settings, self._pool, self._progress = problem, settings, pool, progress
        self._journals, self._journal, self._timeout_s, self._search = journals, journals.journal, timeout_s, search
        self._kernel = identity.stamped(problem.kernel, problem.folder)
        self._waiting: deque[_Trial] = deque()
        self._factors: dict[Card[Ready], tuple[float, float]] = {}  # of time, and of power

    def recall(self, stage: str) -> Sequence[Config]:
        return list(self._journal.asked(digest(self._search, stage)))

    def remember(self, stage: str, config: Config) -> None:
        """What cards are asked for depends on which answers first, so a seed alone would not bring it back."""
        if self._journals.shared:
            self._journal.ask(digest(self._search, stage), config)

    def run(self, ask: Ask) -> None:
        self._pool.run(partial(self._take, ask))

    def adopt(self) -> None:
        """Bring what cards have measured alone into the shared journal."""
        own = dict(self._journals.own)

        def take(card: Card[Ready]) -> Errand | None:
            journal = own.pop(card, None)
            new = [key for key in journal.configs if not self._journal.get(key)] if journal else []
            worked = [key for key in new if journal and not journal.outcomes[key].failure]
            if not (journal and worked):
                return None
            try:
                errand = self._yardstick(card, journal.configs[worked[0]], lambda _: None)
            except Failed:  # the spec's sizes have changed since
                return None
            return replace(errand, done=partial(self._adopt, card, errand, journal, new))

        self._pool.run(take)

    def _adopt(self, card: Card[Ready], errand: Errand, journal: Journal, keys: Sequence[str], answer: Outcome) -> None:
        errand.done(answer)
        for key in keys if card in self._factors else ():
            self._add(card, key, journal.configs[key], journal.outcomes[key])

    def _take(self, ask: Ask, card: Card[Ready]) -> Errand | None:
        while not self._waiting:
            if not (proposal := ask()):
                return None
            self._consider(proposal)
        trial = self._waiting[0]
        if self._journals.shared and card not in self._factors:
            self._settings.check_reach(card.facts.reached)
            return self._yardstick(card, trial.proposal.config, partial(self._rule_out, card, trial))
        self._waiting.popleft()
        return Errand(
            config_text(trial.proposal.config, ()),
            methodcaller("measure", trial.variant, trial.setting),
            partial(self._measured, card, trial),
            undo=partial(self._waiting.appendleft, trial),
            give_up=lambda reason: self._measured(card, trial, Outcome(failure=Failure.CRASH, reason=reason)),
        )

    def _consider(self, proposal: Proposal) -> None:
        config, setting = proposal.config, self._settings.of(proposal.config)
        try:
            variant = self._kernel.variant(config, self._problem.domain.constants)
        except Failed as failed:
            self._tell(proposal, failed.outcome, resumed=False)
            return
        key = digest(sorted(_macros(config).items()), astuple(variant.geometry), astuple(setting))
        trial = _Trial(proposal, variant, setting, key, f"{key} in {self._timeout_s:g} s")
        earlier = self._journal.get(key) or self._journal.get(trial.hung_key)
        if earlier and earlier.failure is not Failure.SETTING:  # that was the GPU's state, and no fault of the variant
            self._tell(proposal, earlier, resumed=True)
        else:
            self._waiting.append(trial)

    def _measured(self, card: Card[Ready], trial: _Trial, outcome: Outcome) -> None:
        key = trial.hung_key if outcome.failure is Failure.HANG else trial.key
        self._tell(trial.proposal, self._add(card, key, trial.proposal.config, outcome), resumed=False)

    def _add(self, card: Card[Ready], key: str, config: Config, outcome: Outcome) -> Outcome:
        if not (factors := self._factors.get(card)):
            self._journal.add(key, config, outcome)
            return outcome
        outcome, name = _scaled(outcome, *factors), card.facts.gpu_id or card.facts.device.id or card.id or card.host
        self._journal.add(key, config, outcome, card=name, time_factor=factors[0], power_factor=factors[1])
        return outcome

    def _tell(self, proposal: Proposal, outcome: Outcome, resumed: bool) -> None:
        problem = self._problem
        self.resumed_count += resumed
        if not outcome.failure:
            outcome = with_metrics(outcome, problem.metrics, {**problem.domain.constants, **proposal.config})
        self._progress.report(proposal.config, outcome, resumed)
        proposal.tell(outcome)

    def _yardstick(self, card: Card[Ready], candidate: Config, failed: Callable[[Outcome], None]) -> Errand:
        """The first candidate that works becomes the journal's yardstick."""
        journal = self._journal
        known, macros = journal.get(YARDSTICK), journal.configs.get(YARDSTICK, _macros(candidate))

        def done(outcome: Outcome) -> None:
            if outcome.failure and known:
                raise Unfit(f"a variant that worked on another card failed: {shown(first_error(outcome.reason or ''))}")
            if outcome.failure:
                failed(outcome)
                return
            if not journal.get(YARDSTICK):
                journal.add(YARDSTICK, macros, outcome)
            if journal.configs[YARDSTICK] == macros:  # or else another card was quicker, with another
                usual = journal.outcomes[YARDSTICK]
                self._factors[card] = _ratio(usual.time_s, outcome.time_s), _ratio(usual.power_w, outcome.power_w)

        return Errand(
            f"{config_text(macros, ())} as found",
            methodcaller("yardstick", self._kernel.variant(macros, self._problem.domain.constants)),
            done,
            give_up=None if known else lambda reason: failed(Outcome(failure=Failure.CRASH, reason=reason)),
        )

    def _rule_out(self, card: Card[Ready], trial: _Trial, outcome: Outcome) -> None:
        """A variant that fails as found has failed."""
        if trial in self._waiting:
            self._waiting.remove(trial)
            self._measured(card, trial, outcome)


def _macros(config: Config) -> Config:
    return {name: value for name, value in config.items() if name not in KNOBS}


def _ratio(usual: float | None, own: float | None) -> float:
    return usual / own if usual and own else 1.0


def _scaled(outcome: Outcome, time: float, power: float) -> Outcome:
    return replace(
        outcome,
        time_s=outcome.time_s and outcome.time_s * time,
        energy_j=outcome.energy_j and outcome.energy_j * time * power,
        power_w=outcome.power_w and outcome.power_w * power,
        times_s=[time_s * time for time_s in outcome.times_s],
        power_error_w=outcome.power_error_w and outcome.power_error_w * power,
    )
