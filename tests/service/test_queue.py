"""Steps that have waited in Redis."""

import time

from celery import Celery
from redis import Redis

from nodemend.lab import wait_for
from tests.commands.test_tasks import celery_call
from tests.support import UNLIMITED, await_repair, await_verdict, policy, stays

STEPS = "nodemend.steps"
GOOD_FOR_S = 10


def test_a_step_that_waited_too_long_does_not_act_unless_a_person_sent_it(lab, tmp_path):
    cluster = lab.cluster()
    queued, asked, *_ = names = cluster.add_workers(5)
    policy(cluster, **UNLIMITED)
    watcher, _ = lab.service("watch"), lab.service("worker")
    await_verdict(cluster, names, seconds=120)

    with Celery(broker=lab.redis.url, set_as_current=False) as celery, Redis.from_url(lab.redis.url) as redis:
        wait_for("the worker takes no steps", lambda: celery.control.cancel_consumer(STEPS, reply=True, limit=1), 60)
        for name in (queued, asked):
            cluster.break_machine(name)
        due = [await_repair(cluster, name, next="delete_machine")["metadata"]["name"] for name in (queued, asked)]
        wait_for("both are in the queue", lambda: all(name in str(redis.lrange(STEPS, 0, -1)) for name in due))

        # No watcher is left to call them off when the outage shows.
        watcher.kill()
        for name in names:
            cluster.break_machine(name)
        celery_call(lab.redis.url, tmp_path, "delete_machine", [cluster.namespace, due[1]])
        time.sleep(GOOD_FOR_S + 0.5)
        celery.control.add_consumer(STEPS)
        wait_for("the queue is worked off", lambda: not redis.llen(STEPS) and asked in cluster.deleted, 60)
    stays(lambda: cluster.deleted == [asked])
