"""Prometheus metrics. No label takes its values from a cluster, so each is bounded."""

from prometheus_client import Counter, Gauge, Histogram

from machines.remediation import FINISHED

_QUICK = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

LEADER = Gauge("nodemend_leader", "1 on the watcher that holds the Lease")
MACHINES = Gauge("nodemend_machines", "Machines by their worst state under any policy", ["state"])
HOLDS = Gauge("nodemend_holds", "Failed machines whose repair is held, by reason", ["reason"])
FROZEN = Gauge("nodemend_frozen_policies", "Frozen policies, by cause", ["reason"])
INVALID = Gauge("nodemend_invalid_policies", "Policies with Valid=False")
RUNNING = Gauge("nodemend_repairs_running", "Running Remediations, by their reason", ["reason"])
FREEZES = Counter("nodemend_freezes", "Times that a policy became frozen")
REPAIRS = Counter("nodemend_repairs", "Remediations that finished, by phase", ["phase"])
REQUESTS = Counter("nodemend_watcher_requests", "The watcher's requests besides lists and watches", ["result"])
FAULTS = Counter("nodemend_faults", "Errors in nodemend's own code")
DETECTION_LAG = Histogram(
    "nodemend_detection_lag_seconds", "From a deadline to its verdict being stored", buckets=_QUICK
)
STEP_DURATION = Histogram(
    "nodemend_step_duration_seconds", "One run of a repair step", ["step", "state"], buckets=_QUICK
)
QUEUE_AGE = Histogram("nodemend_queue_age_seconds", "From a task being sent to its start", ["queue"], buckets=_QUICK)

# Prometheus sees no increase in a series that is born at 1, so the first failure would raise no alert.
for _phase in FINISHED:
    REPAIRS.labels(_phase)
for _result in ("ok", "stale", "throttled", "failed"):
    REQUESTS.labels(_result)
