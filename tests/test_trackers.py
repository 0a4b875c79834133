import json
import struct
import sys
import threading

import numpy as np
import pytest
from helpers import small_spec
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

import jaxpg
from jaxpg.results import trackers

SPEC = small_spec({"lr": {"values": [1e-3, 1e-2, 3e-2]}})


def series(results, name):
    rates = results.runs.set_index("run_id")["lr"]
    curves = results.curves.dropna(subset=name).groupby("run_id")
    return {f"lr={rates[id]}_{id}": list(zip(rows["step"], rows[name], strict=True)) for id, rows in curves}


def test_tensorboard_reads_a_series_for_each_run(tmp_path):
    results = jaxpg.sweep(SPEC, out=tmp_path, track="tensorboard", quiet=True)
    events = EventMultiplexer().AddRunsFromDirectory(str(tmp_path / "tensorboard")).Reload()
    for name in ("eval_return", "entropy"):
        read = {run: [(x.step, x.value) for x in events.Scalars(run, name)] for run in events.Runs()}
        assert read == series(results, name)


def wandb_history(path):
    """The rows of an offline run, which is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (room := 32768 - at % 32768) < 7:
            at += room
            continue
        length, kind = struct.unpack_from("<HB", content, at + 4)
        pending, at = pending + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            items, pending = Record.FromString(pending).history.item, b""
            yield {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_wandb_offline_gets_a_series_for_each_run(tmp_path, python):
    (tmp_path / "s.json").write_text(json.dumps(SPEC))
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    status, _, errors = python("-m", "jaxpg", "sweep", "s.json", "--out", "out", "--track", "wandb", env=env)
    assert (status, "tracker" in errors) == (0, False), errors
    rows = list(wandb_history(*tmp_path.glob("out/wandb/offline-*/*.wandb")))
    for label, expected in series(jaxpg.load(tmp_path / "out"), "eval_return").items():
        key = f"eval_return/{label}"
        np.testing.assert_allclose([(row["step"], row[key]) for row in rows if key in row], expected)


def test_a_tracker_that_fails_or_hangs_does_not_end_training(tmp_path, capsys, monkeypatch):
    (tmp_path / "tensorboard").write_text("in the way")
    assert set(jaxpg.sweep(SPEC, out=tmp_path, track="tensorboard").runs["status"]) == {"finished"}
    assert "The tensorboard tracker failed" in capsys.readouterr().err
    release = threading.Event()
    monkeypatch.setattr(trackers._TensorBoard, "write", lambda *_: release.wait())
    monkeypatch.setattr(trackers, "_CLOSING_SECONDS", 0.1)
    assert set(jaxpg.sweep(SPEC, out=tmp_path / "b", track="tensorboard").runs["status"]) == {"finished"}
    assert "did not finish" in capsys.readouterr().err
    release.set()


def test_a_missing_tracker_is_named_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(jaxpg.JaxpgError, match="pip install wandb"):
        jaxpg.sweep(SPEC, out=tmp_path / "a", track=["wandb"])
    assert not list(tmp_path.iterdir())
