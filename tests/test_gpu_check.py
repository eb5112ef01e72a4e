"""`make gpu-check` keeps to its time, and to what it has learned."""

import json

from click.testing import CliRunner

from benchmarks.gpu_check import __main__ as gpu_check


def test_steps_that_hang_fit_the_visit_and_keep_their_results(tmp_path, monkeypatch):
    given = {}

    def run_step(step, journal, seconds, _):
        given[step] = 0 if step == "doctor" else seconds
        with journal.open("a") as file:
            print(json.dumps({"step": step, "result": f"{step} so far", "value": 7}), file=file)
        return None if step == "doctor" else "stopped"

    monkeypatch.setattr(gpu_check, "run_step", run_step)
    monkeypatch.setattr(gpu_check, "time", type("Clock", (), {"monotonic": lambda: sum(given.values())}))
    result = CliRunner().invoke(gpu_check.main, ["--out", tmp_path])
    assert result.exit_code == 1
    assert 500 < sum(given.values()) < 9 * 60
    assert given["tests"] == gpu_check.STEPS["doctor"] + gpu_check.STEPS["tests"]
    assert all(given[step] >= share for step, share in gpu_check.STEPS.items() if step != "doctor")
    assert all(f"{step} so far" in result.output for step in gpu_check.STEPS)
