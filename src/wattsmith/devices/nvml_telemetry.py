"""What NVML records between two calls: its buffers of samples, and its activity counters (GPM)."""

import math
from time import monotonic, time
from typing import Any

import pynvml as nvml

from wattsmith.core.observation import Sample
from wattsmith.devices.base import Profile
from wattsmith.devices.nvml_calls import MAX_FAILURES, ask

MIN_SPAN_S = 0.15  # GPM wants its two samples more than 0.1 s apart
MAX_SPAN_S = 5.0  # an older sample is from the last time that counters were needed
RETRY_S = 300.0
METRICS = {
    "sm_active": nvml.NVML_GPM_METRIC_SM_UTIL,
    "sm_occupancy": nvml.NVML_GPM_METRIC_SM_OCCUPANCY,
    "dram_active": nvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
    "tensor_active": nvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "fp64_active": nvml.NVML_GPM_METRIC_FP64_UTIL,
    "fp32_active": nvml.NVML_GPM_METRIC_FP32_UTIL,
    "fp16_active": nvml.NVML_GPM_METRIC_FP16_UTIL,
    "integer_active": nvml.NVML_GPM_METRIC_INTEGER_UTIL,
}


class SampleBuffer:
    """One reader of one of the driver's ring buffers. Reading takes nothing out, so there may be several."""

    def __init__(self, handle: object, kind: int, scale: float) -> None:
        self._handle, self._kind, self._scale = handle, kind, scale
        self._stamp_us = 0

    def read(self) -> list[Sample]:
        """What is new, oldest first, on the monotonic clock."""
        wall_s = time()
        offset_s = monotonic() - wall_s
        if self._stamp_us > (wall_s + 1) * 1e6:  # the stamps are wall-clock time, which has been set back
            self._stamp_us = 0
        answer = ask(nvml.nvmlDeviceGetSamples, self._handle, self._kind, self._stamp_us)
        stamped = sorted((sample.timeStamp, sample.sampleValue.uiVal) for sample in answer[1]) if answer else []
        new = [(at_us / 1e6 + offset_s, value * self._scale) for at_us, value in stamped if at_us > self._stamp_us]
        if new:
            self._stamp_us = stamped[-1][0]
        return new


class GpmCounters:
    """Hopper and later. A driver can withdraw access to the counters at any time, and may give it back."""

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self._samples: list[Any] = []  # the older first; both are kept for the life of the process
        self._sampled_s = self._tried_s = -math.inf
        self._failures = 0

    def read(self) -> Profile | None:
        now_s = monotonic()
        since_s = self._sampled_s
        if now_s - since_s < MIN_SPAN_S or (self._failures >= MAX_FAILURES and now_s - self._tried_s < RETRY_S):
            return None
        self._tried_s = now_s
        self._failures += 1
        if not self._sample():
            return None
        self._sampled_s = now_s
        if now_s - since_s > MAX_SPAN_S:
            self._failures = min(self._failures, MAX_FAILURES - 2)  # so that the next sample is taken, which will tell
            return None
        read = zip(METRICS, self._metrics(tuple(METRICS.values())), strict=True)
        shares = {name: share for name, share in read if share is not None}
        if not shares:
            return None
        self._failures = 0
        return Profile(since_s, now_s, shares)

    def _sample(self) -> bool:
        if not self._samples:
            support = ask(nvml.nvmlGpmQueryDeviceSupport, self._handle)
            if not (support and support.isSupportedDevice):
                self._failures = MAX_FAILURES
                return False
            self._samples = [ask(nvml.nvmlGpmSampleAlloc) for _ in range(2)]
        if not all(self._samples) or not ask(nvml.nvmlGpmSampleGet, self._handle, self._samples[0]):
            return False
        self._samples.reverse()
        return True

    def _metrics(self, ids: tuple[int, ...]) -> list[float | None]:
        query = nvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = nvml.NVML_GPM_METRICS_GET_VERSION, len(ids)
        query.sample1, query.sample2 = self._samples
        metrics = query.metrics[: len(ids)]
        for metric, number in zip(metrics, ids, strict=True):
            metric.metricId = number
        if ask(nvml.nvmlGpmMetricsGet, query) is None:
            return [None] * len(ids)
        # The call succeeds even when a metric does not.
        return [
            m.value / 100 if m.nvmlReturn == nvml.NVML_SUCCESS and 0 <= m.value < math.inf else None for m in metrics
        ]
