"""What release 0.1.0 stored opens whole. That release wrote the files, in simulated histories."""

import json
from pathlib import Path

from clusters import objects
from workflows import store


def stored(name):
    return [json.loads(line) for line in (Path(__file__).parent / "stored" / name).read_text().splitlines()]


def test_its_remediations_are_read_and_would_be_written_back_unchanged():
    for raw in stored("remediations-0.1.0.jsonl"):
        repair = objects.remediation(raw)
        assert not repair.problem and not repair.status.model_extra
        assert "status" not in raw or repair.status.wire() == raw["status"]


def test_its_redis_records_are_read_whole():
    for field, data in stored("records-0.1.0.jsonl"):
        assert store.encode(store.decode(field, data.encode())).decode() == data
