"""One wrapper among a job's several, in real time: from meeting the others to the job's one result."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from wattsmith.control import summary
from wattsmith.control.controller import Controller
from wattsmith.control.measurer import Measurer
from wattsmith.control.options import ControlOptions
from wattsmith.meter.bill import Tariff
from wattsmith.nodes import merge
from wattsmith.nodes.channel import Channel
from wattsmith.nodes.leader import Leader
from wattsmith.nodes.messages import LEADER, DeviceUsage, NodeProfile, NodeUsage
from wattsmith.nodes.node import Node
from wattsmith.nodes.output import Output
from wattsmith.nodes.rendezvous import Rendezvous
from wattsmith.store.result import Result

if TYPE_CHECKING:
    from wattsmith.nodes.follower import Follower

# The most that the end of a command waits: for nodes that are still at work, for one that does not answer, and for
# anything once the job has failed or been told to end.
AT_WORK_S, SILENT_S, HURRIED_S = 60.0, 10.0, 3.0
LOADING_S = 10.0  # from the start: a short job can end before the other wrappers have started
POLL_S = 0.5


class NodeGroup:
    def __init__(
        self,
        rendezvous: Rendezvous,
        local: Controller | Measurer,
        follower: "Follower | None",
        options: ControlOptions | None,
        refusal: str | None,
        output: Output | None,
        on_mail: Callable[[], None],
    ) -> None:
        """`refusal` says why this node will not follow, where it has no follower."""
        self._rendezvous, self._monitor, self._options, self._output = rendezvous, local.monitor, options, output
        self._controller = local if isinstance(local, Controller) else None
        self._mail = threading.Event()
        self._host = self._machine = os.uname().nodename
        with suppress(OSError):  # containers on one machine have names of their own
            self._machine = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

        def ring() -> None:
            self._mail.set()
            on_mail()

        self._post = Channel(rendezvous, ring)
        profile = NodeProfile(self._host, self._machine, (), options.objective if options else None, refusal)
        self.node = Node(local, follower, self._post, rendezvous, profile, output.digest if output else None)

    def gather(self, own: Result, tariff: Tariff, hurried: Callable[[], bool]) -> Result:
        """Once the GPUs are restored. Returns the job's result on the leader, and this node's elsewhere."""
        node, monitor = self.node, self._monitor
        part = self._share(own)
        try:
            self._await(part, hurried)
        finally:
            self._post.close()
        if node.leader and (node.met or node.leader.wanted == 1):
            return own | self._merged(node.leader, part, tariff)
        if node.receipt and self._output:
            self._output.is_the_leaders = node.receipt.same_output
        if not node.receipt and (node.met or not node.alone):
            lost = "The leader has not taken this node's part, so this result is of one node alone."
            monitor.note(lost if node.met else node.unmet)
        return own | {
            "nodes": [merge.node(part)],
            "nodes_expected": self._rendezvous.size,
            "merged_on": node.receipt and node.receipt.host,
        }

    def _share(self, own: Result) -> NodeUsage:
        monitor = self._monitor
        readings = monitor.measurements()
        aside = monitor.uncounted
        devices = [
            DeviceUsage(
                *(identity, measurement, identity.id not in aside, gpu.shared, gpu.steered),
                *(gpu.found.power_limit_w, gpu.found.enforced_limit_w, tuple(sorted(gpu.throttled_by))),
            )
            for gpu, (identity, measurement) in zip(monitor.gpus, readings, strict=False)
        ]
        devices += [DeviceUsage(*reading) for reading in readings[len(devices) :]]
        return NodeUsage(
            *(
                self._host,
                self._machine,
                monitor.duration_s,
                own["exit_status"],
                self.node.progress,
                own.get("restored", True),
            ),
            *(tuple(devices), tuple(monitor.note.said), self.node.output),
        )

    def _await(self, part: NodeUsage, hurried: Callable[[], bool]) -> None:
        node, post = self.node, self._post
        ended_s, handed_s, called_s, admits = monotonic(), None, 0.0, True
        while True:
            self._mail.clear()
            failed, now_s = post.failure, monotonic()
            node.read_mail(now_s)
            node.end(now_s)  # it may have become the leader only now
            loading = now_s < self._monitor.began_s + LOADING_S
            if leader := node.leader:
                leader.seats[LEADER].part = part
                if admits and not loading:  # whoever comes now is of the job's next run
                    admits = False
                    post.stop_admitting()
                if now_s - called_s >= POLL_S:
                    called_s = now_s
                    leader.call(now_s)
                waits = leader.awaits(now_s - SILENT_S) or (loading and len(leader.seats) < leader.wanted)
            elif post.seat is None:
                waits = loading
            else:
                if handed_s is None:
                    handed_s = now_s
                    node.hand_in(part)
                waits = not node.receipt and now_s - handed_s < SILENT_S
            if failed or not waits or now_s - ended_s > (HURRIED_S if part.exit_status or hurried() else AT_WORK_S):
                return
            self._mail.wait(POLL_S)

    def _merged(self, leader: Leader, own: NodeUsage, tariff: Tariff) -> Result:
        monitor = self._monitor
        seats = [seat for _, seat in sorted(leader.seats.items())]
        parts, wanted = [seat.part for seat in seats if seat.part], leader.wanted
        lost = [seat.host or "?" for seat in seats if not seat.part]
        whole = len(parts) == wanted
        if not whole:
            monitor.note(merge.shortfall(parts, wanted, lost))
        if leader.policy and not leader.policy.terms and leader.obstacle and not leader.verdict:
            monitor.note(f"Only measuring: {leader.obstacle}")
        elif self._post.hint and len(seats) < wanted:
            monitor.note(f"Not all are counted: {self._post.hint}")
        content: Result = {}
        if options := self._options:
            gpus = [device for _, device in merge.devices(parts) if device.identity.kind == "gpu"]
            shares = [(gpu.steered, gpu.measurement) for gpu in gpus] if whole else []
            objective = leader.policy.terms.objective if leader.policy and leader.policy.terms else options.objective
            content = summary.governed(monitor, self._controller, objective, options.setting, shares)
            if not content["steered"] and any(gpu.steered for gpu in gpus):  # other nodes held a fixed setting
                content |= summary.UNKNOWN | {"steered": True}
            content["restored"] = all(part.restored for part in parts) and (whole or not content["steered"] or None)
            if content["restored"] is False:
                content |= summary.UNKNOWN  # a node that is stuck slows all, for longer than anybody has watched
        return {
            **content,
            **merge.measured(parts, wanted, tariff),
            "exit_status": next((part.exit_status for part in parts if part.exit_status), 0),
            "signal": summary.signal(self._controller, merge.progress(parts).signal),
            "scope": "job",
            "partial": not whole,
            "nodes": [*map(merge.node, parts)]
            + [{"host": host, "duration_s": None, "exit_status": None, "gpus": None} for host in lost],
            "nodes_expected": wanted,
            "notes": merge.notes(monitor.note.said, parts[1:]),
            "timeline": [asdict(point) for point in self.node.timeline.points],
        }
