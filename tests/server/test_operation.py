"""Status, metrics, logs and versions."""

import http.client
import json
import re
from pathlib import Path

import click
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import augd
from augd_cli import main
from tests.support.plans import filter_job
from tests.support.servers import ROOT, Server, free_port, short_folder, wait_until
from tests.support.traffic import command, program, shift
from tests.support.wire import Wire


@pytest.mark.parametrize("name", ["serve", "status", "stop", "keygen"])
def test_every_flag_has_a_variable_and_both_are_in_the_manual(name):
    manual = (ROOT / "docs/server.md").read_text()
    options = [each for each in main.commands[name].params if isinstance(each, click.Option)]
    assert options
    for option in options:
        assert option.envvar == "AUGD_" + option.opts[0][2:].upper().replace("-", "_")
        assert option.opts[0] in manual
        assert option.envvar in manual


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--memory=lots", "like 512M"),
        ("--bind=localhost", "ipc://PATH"),
        ("--metrics=web", "HOST:PORT"),
        ("--device=tpu", "augd doctor"),
        ("--device=999", "no device matches"),
    ],
)
def test_a_bad_flag_says_what_to_write(flag, complaint, runtime_folder):
    result = command("serve", flag)
    assert result.returncode != 0
    assert complaint in result.stderr
    assert "Traceback" not in result.stderr


def test_status_answers_while_the_device_is_busy_and_counts_what_was_done(start_faulty, faults):
    server = start_faulty()
    with Wire(server.address) as wire:
        wire.run([filter_job()] * 3, [bytes(32)] * 3)
        report = server.status()
        assert report["samples_per_second"] > 0
        assert report["latency_ms"]["p99"] >= report["latency_ms"]["p50"] > 0
        with faults.holding():
            wire.submit([filter_job()], [bytes(32)])
            wait_until(faults.is_held)
            printed = json.loads(command("status", "--json", AUGD_SERVER=server.address).stdout)
            text = command("status", "--server", server.address).stdout
    assert printed.keys() == report.keys()
    assert (printed["pid"], printed["samples"], printed["requests"]) == (server.process.pid, 3, 1)
    assert (printed["clients"], printed["queue"]["requests"]) == (1, 1)
    assert printed["memory"]["in_use"] > 0
    rows = dict(line.split(maxsplit=1) for line in text.splitlines())
    assert rows.keys() >= {"device", "clients", "queue", "memory", "throughput", "latency"}
    assert report["device"] in rows["device"]
    assert rows["served"] == "3 samples in 1 requests, 0 errors"


def test_status_fails_without_a_server_and_starts_none(runtime_folder, server):
    result = command("status", AUGD_SERVER="")
    assert (result.returncode, result.stdout) == (1, "")
    assert "augd serve" in result.stderr
    assert not list(Path(runtime_folder).iterdir())
    with server.frozen(), pytest.raises(augd.ServerUnavailable, match="within 0.2 s"):
        augd.status(server.address, timeout=0.2)


def listening(server):
    return [tuple(each.laddr) for each in psutil.Process(server.process.pid).net_connections("inet")]


def test_metrics_are_off_by_default_and_on_loopback_when_asked_for(server):
    assert listening(server) == []
    port = free_port()
    with Server(f"--metrics={port}") as measured:
        assert listening(measured) == [("127.0.0.1", port)]
        shift(measured.address)
        scraper = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        scraper.request("GET", "/metrics")
        families = text_string_to_metric_families(scraper.getresponse().read().decode())
        samples = {sample.name: sample for family in families for sample in family.samples}
        scraper.close()
        assert samples["augd_info"].labels["device"] == measured.status()["device"]
    assert samples["augd_samples_total"].value == samples["augd_clients"].value == 1
    assert samples["process_resident_memory_bytes"].value > samples["augd_device_memory_bytes"].value > 0
    manual = (ROOT / "docs/server.md").read_text()
    assert [name for name in samples if name.startswith("augd_") and name not in manual] == []


def test_the_log_is_plain_lines_that_a_client_can_neither_forge_nor_flood():
    with Server() as server, Wire(server.address) as wire:
        for _ in range(300):
            wire.ask(b"\x81\xa4type\xa9\nforged\x1b[")
        lines = server.log.read_text().splitlines()
    assert 100 < len(lines) < 110
    assert all(re.match(r"[\d-]{10} [\d:]{8} (INFO|WARNING) ", line) and line.isprintable() for line in lines)


def test_a_server_of_another_release_gets_one_message_and_can_still_be_stopped():
    older = "import augd_protocol; augd_protocol.RELEASE = '0.1.9'; from augd_cli import main; main()"
    message = f"is augd 0.1.9, and this program has augd {augd.__version__}: restart your daemon"
    with short_folder() as folder, program(older, "serve", "--bind", address := f"ipc://{folder}/augd.sock") as daemon:
        for call in (shift, shift, augd.status):
            with pytest.raises(augd.ServerUnavailable, match=message):
                call(address)
        assert message in command("status", "--server", address).stderr
        assert command("stop", "--server", address).returncode == 0
        assert daemon.wait(60) == 0


def test_the_status_shows_the_packages_version(server):
    assert server.status()["version"] == augd.__version__
    assert f"version: {augd.__version__}" in (ROOT / "CITATION.cff").read_text().replace('"', "")
    assert f"## {augd.__version__}" in (ROOT / "CHANGELOG.md").read_text()
