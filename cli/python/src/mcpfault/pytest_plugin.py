"""The `mcpfault` fixture."""

import contextlib
import os
from collections.abc import Generator, Iterator, Sequence

import pytest

from .run import Run, RunError, Start, StrPath

RUNS = pytest.StashKey[list[Run]]()


@pytest.fixture
def mcpfault(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Start]:
    """Starts a run of an experiment. Unless its verdict is Passed, the test fails with the evidence.

    A test that calls `finish` on a run takes the verdict into its own hands.
    """
    runs: list[Run] = request.node.stash.setdefault(RUNS, [])

    def start(
        experiment: StrPath,
        *,
        upstream: str | Sequence[str] = (),
        config: StrPath | None = None,
        model_api: str | Sequence[str] = (),
        replay: StrPath | None = None,
        seed: int | None = None,
    ) -> Run:
        out = tmp_path_factory.mktemp("mcpfault")
        again = ["pytest", this_test(request)]
        runs.append(
            Run(
                experiment,
                out=out,
                upstream=upstream,
                config=config,
                model_api=model_api,
                replay=replay,
                seed=seed,
                reproduce=again,
            )
        )
        # A client that the test makes from here on must not go past the run, to the real model.
        for name, value in runs[-1].model_environment.items():
            monkeypatch.setenv(name, value)
        return runs[-1]

    yield start
    for run in runs:
        with contextlib.suppress(RunError):
            run.finish()


def this_test(request: pytest.FixtureRequest) -> str:
    """As an argument for pytest, from where it was started."""
    _, _, name = str(request.node.nodeid).partition("::")
    return f"{os.path.relpath(request.path, request.config.invocation_params.dir)}::{name}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """The verdict is taken here, since a failure in the fixture's own teardown would count as an error."""
    try:
        yield
    except Exception:
        item.add_report_section("call", "mcpfault", evidence(item))
        raise
    if found := evidence(item):
        pytest.fail(found, pytrace=False)


def evidence(item: pytest.Item) -> str:
    """Finishes the test's runs, and describes those that have not passed."""
    results = [run.finish() for run in item.stash.get(RUNS, []) if not run.is_finished]
    return "\n\n".join(
        f"mcpfault: {result.verdict}\n\n{result.summary}\n  report: {result.out / 'report.html'}"
        for result in results
        if result.verdict != "Passed"
    )
