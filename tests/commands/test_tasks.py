"""Tasks sent by hand, with `celery call` and from Flower."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3
from redis import Redis

from machines.remediation import StepName
from nodemend import flower
from nodemend.lab import binaries, wait_for
from tests.support import await_repair, await_verdict, policy, repairs, steps

PASSWORD, LOGIN = "redis-hunter2", "oncall:flower-hunter2"
PAGE = Path(__file__).parents[2] / "docs/tasks.md"


class Site:
    def __init__(self, lab, redis, *flags, login=""):
        self.port, self.login = lab.scope.port(), login
        argv = [sys.executable, "-m", "nodemend", "flower", "--listen", f"127.0.0.1:{self.port}", *flags]
        env = {"NODEMEND_REDIS": redis, flower.LOGIN: login, "FLOWER_UNAUTHENTICATED_API": "true"}
        self.process = lab.spawn(f"flower-{self.port}", argv, env)
        wait_for("Flower serves", lambda: "Flower is serving" in self.process.log(), 120)

    def ask(self, path, body=None, login=None, **headers):
        if login := self.login if login is None else login:
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        url = f"http://127.0.0.1:{self.port}{path}"
        return urllib3.request("GET" if body is None else "POST", url, json=body, headers=headers, timeout=60)

    def result(self, task_id):
        return wait_for("Flower has the result", lambda: self.ask("/api/tasks").json().get(task_id, {}).get("result"))


def guarded_redis(lab):
    port = lab.scope.port()
    flags = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", PASSWORD, "--save", ""]
    server = lab.spawn("guarded-redis", [binaries.find("redis-server"), *flags, "--dir", lab.scope.folder])
    wait_for("Redis starts", lambda: "Ready to accept" in server.log())
    return f"redis://:{PASSWORD}@127.0.0.1:{port}/0"


def celery_call(redis, folder, task, arguments, queue="nodemend.steps"):
    """As docs/tasks.md has it. Returns the task's id."""
    argv = [sys.executable, "-P", "-m", "celery", "--loader", "app", "call", f"nodemend.{task}", "--queue", queue]
    argv += ["--args", json.dumps(arguments)]
    env = os.environ | {"CELERY_BROKER_URL": redis}
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, check=True).stdout.strip()


def test_with_the_watcher_stopped_tasks_sent_by_hand_advance_repairs(lab, tmp_path):
    for stray in ("tasks.py", "celeryconfig.py"):
        (tmp_path / stray).write_text("raise SystemExit('a stray file was imported')")
    redis, cluster = guarded_redis(lab), lab.cluster()
    first, second, *_ = names = cluster.add_workers(6)
    (waiting,) = cluster.add_workers(1, "careful")
    policy(cluster, maxInFlight=2)
    policy(cluster, "careful", "careful", mode="Approve")
    watcher, worker = (lab.service(command, args=["--redis", redis]) for command in ("watch", "worker"))
    site = Site(lab, redis, "--writable", login=LOGIN)
    await_verdict(cluster, [*names, waiting], seconds=120)
    (name,) = wait_for("Flower knows the worker", lambda: site.ask("/api/workers?refresh=1").json())

    # The repairs stall: no worker takes their steps, and then the queue is lost.
    assert site.ask(f"/api/worker/queue/cancel-consumer/{name}?queue=nodemend.steps", {}).status == 200
    for machine in (first, second, waiting):
        cluster.break_machine(machine)
    stalled = [await_repair(cluster, m, phase="Running", next="delete_machine") for m in (first, second)]
    unadmitted = await_repair(cluster, waiting, reason="AwaitingApproval")
    one, two, three = ([cluster.namespace, repair["metadata"]["name"]] for repair in (*stalled, unadmitted))
    watcher.kill()
    with Redis.from_url(redis) as client:
        assert client.delete("nodemend.steps")
    assert site.ask(f"/api/worker/queue/add-consumer/{name}?queue=nodemend.steps", {}).status == 200

    def send(task, **body):
        return site.ask(f"/api/task/send-task/nodemend.{task}", body).json()["task-id"]

    refusals = {
        send("delete_machine", args=three): "is not admitted: it is Waiting AwaitingApproval",
        send("delete_machine", args=[cluster.namespace, "nothing"]): "there is no Remediation",
        send("remove_member", args=one): "the step that is due",
        send("delete_machine", args=[*one, "more"]): "the arguments must be",
        send("delete_machine", args=one, kwargs={"force": True}): "the arguments must be",
        send("delete_machine", args=["<script>alert(1)</script>", None]): "the arguments must be",
        celery_call(redis, tmp_path, "delete_machine", [1, {}]): "the arguments must be",
    }
    for task_id, cause in refusals.items():
        assert re.search(f"refused: .*{cause}", site.result(task_id))
        assert re.search(f"{task_id}.*refused: .*{cause}", worker.log())
        assert b"<script>alert" not in site.ask(f"/task/{task_id}").data
    assert not cluster.deleted

    sent = {first: celery_call(redis, tmp_path, "delete_machine", one), second: send("delete_machine", args=two)}
    for machine, task_id in sent.items():
        assert f"Machine {machine} is deleted" in site.result(task_id)
        assert steps(repairs(cluster, machine)[0]) == ["delete_machine"]
    wait_for("both are deleted", lambda: sorted(cluster.deleted) == sorted(sent))
    assert "refused" in site.result(send("delete_machine", args=one))
    probe = celery_call(redis, tmp_path, "probe_api_server", [cluster.namespace, "workers"], "nodemend.probes")
    wait_for("the probe's answer is logged", lambda: re.search(f"{probe}.*the API server answers", worker.log()))

    tasks = site.ask("/api/tasks").json()
    assert {task["name"] for task in tasks.values()} == {"nodemend.delete_machine", "nodemend.remove_member"}
    assert one[1] in tasks[sent[first]]["args"]
    pages = ["/", "/workers?json=1", f"/worker/{name}", "/tasks", f"/task/{sent[first]}", "/broker"]
    for path in [*pages, "/api/workers?refresh=1", "/api/tasks", "/api/queues/length"]:
        reply = site.ask(path)
        assert reply.status == 200 and b"hunter2" not in reply.data, path
        assert site.ask(path, login="").status == site.ask(path, login="oncall:wrong").status == 401
    assert site.ask("/", login="oncall:wröng").status == 401
    assert site.ask("/api/task/send-task/nodemend.delete_machine", {"args": one}, login="").status == 401
    assert (site.ask("/healthcheck", login="").status, site.ask("/metrics", login="").status) == (200, 404)
    assert "hunter2" not in site.process.log() + worker.log()


def test_flower_is_read_only_unless_told_otherwise(lab):
    send = "/api/task/send-task/nodemend.delete_machine"
    default, with_login = Site(lab, lab.redis.url), Site(lab, lab.redis.url, login=LOGIN)
    assert default.ask("/tasks").status == 200
    assert default.ask("/tasks", Host="rebound.example").status == 403
    assert default.ask(send, {"args": []}).status == 401
    assert with_login.ask(send, {"args": []}).status == 403
    assert with_login.ask("/api/worker/shutdown/anyone", {}).status == 403
    with Redis.from_url(lab.redis.url) as client:
        assert not client.llen("nodemend.steps")
    assert "Traceback" not in default.process.log() + with_login.process.log()


@pytest.mark.parametrize(
    ("host", "login", "writable", "allowed"),
    [
        *((host, "", False, True) for host in ("127.0.0.1", "127.0.0.2", "::1", "localhost")),
        *((host, "", False, False) for host in ("0.0.0.0", "::", "0", "192.0.2.1", "localhost.example", "")),
        ("127.0.0.1", "", True, False),
        ("0.0.0.0", "user:pass:word, with more", True, True),
        *(("127.0.0.1", login, False, False) for login in ("user", "user:", ":password", " ", "usér:password")),
    ],
)
def test_what_needs_a_login(host, login, writable, allowed):
    assert (not flower.refusal(host, login, writable=writable)) == allowed


def test_the_command_applies_that_guard_before_anything_else(lab, nodemend, monkeypatch):
    monkeypatch.delenv(flower.LOGIN, raising=False)
    monkeypatch.setattr("nodemend.logs.configure", lambda *_: None)
    # With a Redis URL that is none, even a broken guard would stop before it binds.
    assert nodemend("flower --redis none --listen 0.0.0.0:5555").fails(2, "0.0.0.0 needs a login")
    assert nodemend("flower --redis none --writable").fails(2, "--writable needs a login")
    assert nodemend("flower --redis none").fails(1, "--redis must be a URL")


def test_the_page_lists_every_task():
    assert not [name for name in StepName if f"`{name}`" not in PAGE.read_text()]


def test_the_settings_that_flower_shows_hide_sentinel_passwords():
    urls = [f"sentinel://:{PASSWORD}@127.0.0.1:{port}/0" for port in (1, 2)]
    script = "import sys; from tasks import app; app.configure(sys.argv[1]); print(app.app.conf.table())"
    url = f"{';'.join(urls)}?master_name=main&sentinel_password=other-hunter2"
    shown = subprocess.run([sys.executable, "-c", script, url], capture_output=True, text=True, check=True).stdout
    assert "master_name" in shown and "hunter2" not in shown
