"""pytest --gradcheck. It lies outside gradcheck_ext, so that without the flag nothing is imported."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gradcheck", "checking hand-written gradients").addoption
    add("--gradcheck", action="store_true", help="check each hand-written op that the tests call")
    add(
        "--gradcheck-skip",
        action="append",
        default=[],
        metavar="NAME",
        help="an op that is not meant to be a derivative",
    )
    add(
        "--gradcheck-save",
        metavar="FOLDER",
        help="write each failure's inputs, and a script that shows it",
    )
    parser.addini("gradcheck_skip", "ops that are not meant to be derivatives", type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_gradcheck: --gradcheck leaves this test's ops alone")
    if config.getoption("gradcheck"):
        from .checking import Checking
        from .summary import Summary

        config.pluginmanager.register(Checking(config))
        config.pluginmanager.register(Summary())
