"""Celery's settings. `tasks.app` imports this module and hands it over, so a file of the same name cannot shadow it."""

import socket

# A Redis whose machine has died closes no connection. Without these, a worker would wait on it for many minutes.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 11_000}

broker_connection_retry_on_startup = True
broker_connection_max_retries = None
broker_channel_error_retry = True  # Redis answers with an error when it is demoted or full
# `tasks.broker` makes broker_url, broker_use_ssl and broker_transport_options from this and the Redis URL.
transport = {
    "socket_timeout": 5,
    "socket_connect_timeout": 3,
    "socket_keepalive": True,
    "socket_keepalive_options": {getattr(socket, name): n for name, n in _KEEPALIVE.items() if hasattr(socket, name)},
    "max_connections": 4096,  # made on demand; past the limit, a thread's command fails instead of waiting
    "health_check_interval": 5,
    "max_retries": 0,  # of a publisher's connection; a worker's own tries for ever
    "priority_steps": [0],
    "ack_emulation": False,  # see task_acks_late
}

task_default_queue = "nodemend.steps"
task_routes = {"nodemend.probe_*": {"queue": "nodemend.probes"}}
task_queues = {name: {"exchange": name, "routing_key": name} for name in ("nodemend.probes", "nodemend.steps")}
accept_content = ["json"]

# The watcher sends again whatever is still due, so the broker need not: tasks are acknowledged early,
# a failed publish is not repeated, and results live in the Remediation and in the events that Flower reads.
task_acks_late = False
task_publish_retry = False
task_ignore_result = True
result_backend_thread_safe = True  # else each new thread searches the installed packages for one

# With a limit, repairs that are waiting for a thread would keep the probes in the queue.
worker_prefetch_multiplier = 0
worker_disable_rate_limits = True
worker_send_task_events = True
worker_hijack_root_logger = False
