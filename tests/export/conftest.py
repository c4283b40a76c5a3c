"""These tests run on a real GPU as they are. On the simulator, see simulated_gpu.py."""

import pytest

import simulated_gpu

simulated_gpu.install_if_simulated()


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also the tests that are marked as slow")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --all")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--all"):
        pytest.skip("it compiles for half a minute or more; pass --all")
