"""What the package shares with the rest of its process."""

import logging
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import in_new_process, load

import devbound

HEADER = Path(__file__).parents[3] / "include/devbound.h"
PRINT_COPIES = "print(*{line.split()[-1] for line in open('/proc/self/maps') if %r in line})"


def test_a_host_that_comes_later_shares_the_bundled_library() -> None:
    code = """
import ctypes, support
model = support.load("et16-mlp")
print(ctypes.CDLL("libdevbound.so.0").devbound_health(1))"""
    assert in_new_process(code) == "0\n"


def test_a_hosts_earlier_copy_is_the_only_one(tmp_path: Path) -> None:
    copy = shutil.copy(Path(devbound.SIMULATOR).with_name("libdevbound.so.0"), tmp_path)
    code = f"import ctypes; ctypes.CDLL({copy!r}); import support; support.load('et16-mlp')\n"
    assert in_new_process(code + PRINT_COPIES % "libdevbound.so") == f"{copy}\n"


def test_pips_nvidia_libraries_are_opened_at_the_first_load(tmp_path: Path) -> None:
    library = tmp_path / "nvidia/cu13/lib/libcufft.so.12"
    library.parent.mkdir(parents=True)
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-Wl,-soname,libcufft.so.12", "-o", library], check=True)
    mapped = PRINT_COPIES % "libcufft"
    code = f"import support\n{mapped}\nsupport.load('et16-mlp')\n{mapped}"
    assert in_new_process(code, PYTHONPATH=str(tmp_path)) == f"\n{library}\n"


def test_log_lines_reach_logging(caplog: pytest.LogCaptureFixture) -> None:
    devbound.forward_logs(logging.DEBUG)
    with caplog.at_level(logging.DEBUG, "devbound"), pytest.raises(devbound.InvalidFileError):
        load("et16-mlp", sha256="0" * 64)
    devbound.forward_logs()
    assert any(record.levelno == logging.DEBUG and "SHA-256" in record.message for record in caplog.records)


def test_another_thread_runs_during_a_call() -> None:
    code = """
import sys, threading, support
model, given = support.load("pt2-stateful"), support.first_case("pt2-stateful")[0]
# Now a thread gives the GIL up only by itself.
sys.setswitchinterval(1000)
started, calls, seen = threading.Event(), [], []
threading.Thread(target=lambda: started.wait() and seen.append(len(calls))).start()
started.set()
while not seen:
    calls.append(None)
    model(given)
print(seen[0] > 0)"""
    assert in_new_process(code) == "True\n"


def test_exit_with_live_objects_is_quiet() -> None:
    code = """
import os, peer, support
os.dup2(1, 2)
given, model = peer.Produced(support.first_case("et16-mlp")[0], 1), support.load("et16-mlp")
capsule, pending = model(given).__dlpack__(), model.submit(given)"""
    assert in_new_process(code) == ""


def test_exit_with_daemon_threads_in_calls_is_quiet() -> None:
    code = """
import os, threading, support
os.dup2(1, 2)
given, model, running = support.first_case("et16-mlp")[0], support.load("et16-mlp"), threading.Semaphore(0)
def call_for_ever():
    while True:
        model(given)
        running.release()
for _ in range(4):
    threading.Thread(target=call_for_ever, daemon=True).start()
for _ in range(20):
    running.acquire()"""
    assert in_new_process(code) == ""


def test_each_status_of_the_header_has_a_class() -> None:
    statuses = re.findall(r"#define DEVBOUND_ERROR_(\w+) (\d+)", HEADER.read_text())
    assert len(statuses) == len(devbound.Error.__subclasses__())
    for name, number in statuses:
        expected = name.replace("TIMEOUT", "TIMED_OUT").title().replace("_", "") + "Error"
        assert getattr(devbound, expected).status == int(number)
