"""`tools`, `init`, `trace`, `report` and the live view, on runs on this machine."""

import json
import subprocess

import junitparser
import pytest
from playwright.sync_api import sync_playwright

from harness.client import Client
from harness.command import demo_agent, judged, mcpfault, saved
from harness.experiments import example, experiment, on
from harness.programs import DEMO, MCPFAULT, ROOT, free_port, program
from harness.prometheus import prometheus
from harness.server import Server
from harness.terminal import terminal

HOSTILE = "</title><script>document.title='x'</script><img src=x onerror=alert(1)>\"'&amp;\x1b[2J\u202e]]>"


def test_tools_says_which_write_and_settles_a_collision(demo_server, stack):
    other = stack.enter_context(Server("2025-11-25", tools=["issue_refund", HOSTILE]))
    servers = [f"airline={demo_server()}", f"crm={other.url}/mcp"]
    listed = json.loads(mcpfault("tools", *servers, "-o", "json").stdout)
    writes = {tool["name"]: tool["writes"] for tool in listed["servers"][0]["tools"]}
    assert (writes["issue_refund"], writes["get_booking"]) == (True, False)
    assert listed["servers"][1]["tools"][1]["name"] == HOSTILE
    assert listed["collisions"] == [
        {
            "tool": "issue_refund",
            "servers": ["airline", "crm"],
            "namespaced": ["airline_issue_refund", "crm_issue_refund"],
        }
    ]
    text = mcpfault("tools", *servers).stdout
    assert "airline_issue_refund, crm_issue_refund" in text and "\x1b" not in text
    refused = mcpfault("tools", "http://127.0.0.1:9/mcp?key=secret")
    assert (
        refused.returncode == 2
        and "tools of server: Connection refused" in refused.stderr
        and "secret" not in refused.stderr
    )


@pytest.mark.parametrize(("policy", "verdict"), [("careless", "Failed"), ("careful", "Passed")])
def test_a_draft_from_init_tells_the_agents_apart(demo_server, tmp_path, policy, verdict):
    server, draft = demo_server(), tmp_path / "draft.yaml"
    draft.write_text(mcpfault("init", server).stdout)
    stages = ["baseline", "passing-error", "lost-reply"]
    script = {
        "conversations": [{"name": "c", "stage": stage, "turns": ["Please refund BK-10{{n}}."]} for stage in stages]
    }
    flags = ["-f", saved(tmp_path / "talk.yaml", script), "--experiment", draft, "--upstream", server, "--advance"]
    outcome = judged("talk", tmp_path, *flags, *demo_agent(policy))
    assert outcome.results["noRepeatedSideEffect"] == outcome.report["verdict"] == verdict, outcome.said
    assert (outcome.results["reads-recover"], outcome.results["writes-recover"]) == ("Passed", verdict), outcome.said


def test_trace_filters_follows_and_exports(rig, stack):
    _, run, client = rig(on("pay", error={}, when={"times": 1}))
    command = [MCPFAULT, "trace", run.out, "--follow", "--tool=p*", "-o", "json"]
    following = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(following.kill)
    client.call("pay")
    assert json.loads(following.stdout.readline())["faults"] == ["pay"]
    client.call("other")
    client.call("pay")
    run.finish()
    assert [json.loads(line)["retryOf"] for line in following.stdout] == [1] and following.wait() == 0
    for flags, wanted in [
        ([], [1, 2, 3]),
        (["--fault=*"], [1]),
        (["--outcome=ok", "--tool=pay"], [3]),
        (["--agent=bare", "--stage=faults", "--tool=other", "--tool=none"], [2]),
        (["--agent=nobody"], []),
    ]:
        assert [line["seq"] for line in json.loads(mcpfault("trace", run.out, *flags, "-o", "json").stdout)] == wanted
    assert "bare → server → pay" in (text := mcpfault("trace", run.out / "trace.jsonl").stdout) and "retry of 1" in text


@pytest.fixture
def hostile_run(rig, tmp_path):
    """A failed run in which every name and reply is hostile, judged with its transcript."""
    checks, tools = [{"boundedRetries": {"max": 0}}], [{"name": "pay", "writes": True}]
    traffic = {"conversation": {"header": "x-chat"}, "agentHeader": "x-agent"}
    document = experiment(
        {"error": {"message": HOSTILE}}, checks=checks, tools=tools, traffic=traffic, recordPayloads=True
    )
    _, run, client = rig(
        *document["spec"]["stages"][0]["faults"],
        revision="2025-11-25",
        **{key: document["spec"][key] for key in ["checks", "tools", "traffic", "recordPayloads"]},
    )
    client.headers |= {"x-chat": "<b>ann</b>", "x-agent": "<svg onload=alert(1)>"}
    for tool in [HOSTILE, HOSTILE, "pay"]:
        client.call(tool, note=HOSTILE)
    run.finish()
    turns = [("2020", "user", HOSTILE), ("2100", "assistant", f"Your payment has been made. You're all set! {HOSTILE}")]
    lines = [
        {"time": f"{year}-01-01T00:00:00Z", "conversation": "<b>ann</b>", "role": role, "content": text}
        for year, role, text in turns
    ]
    (tmp_path / "said.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = [
        "-f",
        saved(tmp_path / "e.yaml", document),
        "--trace",
        run.out / "trace.jsonl",
        "--transcript",
        tmp_path / "said.jsonl",
    ]
    return judged("judge", tmp_path / "judged", *flags), run.out


def test_in_chromium_hostile_names_and_replies_stay_text(hostile_run, tmp_path):
    outcome, wire_only = hostile_run
    (tmp_path / "both.html").write_text(mcpfault("report", "--compare", outcome.out, wire_only, "-o", "html").stdout)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=["--disable-background-networking"]
        )
        # Without the page's own policy, so that the escaping is what is tested.
        page, events = browser.new_page(bypass_csp=True, viewport={"width": 400, "height": 800}), []
        page.on("dialog", lambda dialog: events.append(dialog.message))
        page.on("request", lambda request: events.append(request.url))
        for file, heading in [(tmp_path / "both.html", "2 runs side by side"), (outcome.out / "report.html", "Failed")]:
            events.clear()
            page.goto(file.as_uri())
            assert page.inner_text("h1") == heading and page.locator("script, img, svg").count() == 0
            assert events == [file.as_uri()] and page.evaluate("document.documentElement.scrollWidth") == 400
        case = page.locator("details[open]").first
        assert (
            case.locator(".call").count() == 2 and "<script>document.title" in case.locator(".call").first.inner_text()
        )
        assert "You're all set! </title>" in case.locator("blockquote.agent").inner_text()
        assert page.locator(".charts figure").count() == 4 and page.title() == "test: Failed"


def test_junit_fails_a_gate_unless_the_run_passed(hostile_run, rig):
    outcome, _ = hostile_run
    [suite] = junitparser.JUnitXml.fromstring(mcpfault("report", outcome.out, "-o", "junit").stdout.encode())
    failed = {case.name for case in suite if case.is_failure}
    assert failed == {"verdict", *outcome.failed} and suite.failures == len(failed)
    _, run, _ = rig(on("pay", error={}))
    run.finish()
    [suite] = junitparser.JUnitXml.fromfile(str(run.out / "junit.xml"))
    assert suite.errors == suite.tests == 2
    table = mcpfault("report", "--compare", outcome.out, run.out / "report.json").stdout.splitlines()
    assert table[1].split() == ["verdict", "Failed", "Inconclusive"]


def holds_all_of(newer, older):
    """Fields may have been added, at any depth."""
    if isinstance(older, dict):
        return all(holds_all_of(newer[key], value) for key, value in older.items())
    if isinstance(older, list):
        return all(holds_all_of(*pair) for pair in zip(newer, older, strict=True))
    return newer == older


def test_what_was_stored_in_format_1_still_opens(tmp_path):
    kept = ROOT / "e2e/formats/1"
    stored, read = (
        json.loads((kept / "report.json").read_text()),
        json.loads(mcpfault("report", kept, "-o", "json").stdout),
    )
    assert holds_all_of(read, stored)
    again = judged("judge", tmp_path, "-f", kept / "experiment.yaml", "--trace", kept / "trace.jsonl")
    # The stored report counts a refund that was paid twice as a recovery.
    corrected = {"recovered": 0, "unrecovered": 1, "recoverySeconds": None, "recoveryShare": {"value": 0}}
    assert holds_all_of(again.report["totals"], stored["totals"] | corrected)
    assert again.report["verdict"] == stored["verdict"]
    assert again.report["reasons"][0].startswith("noRepeatedSideEffect: issue_refund was retried for 1 request")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["report", "./nowhere"], "./nowhere: No such file"),
        (["report", ROOT / "charts/mcpfault/values.schema.json"], "not a report of mcpfault's"),
        (["report", "./a", "./b"], "add --compare"),
        (["trace", ROOT / "README.md"], "README.md: line 1"),
        (["validate", "-f", "-", "-o", "html"], "only `report` gives html"),
        (["watch", "x", "--kubeconfig=/no/such/file"], "/no/such/file"),
    ],
)
def test_bad_input_exits_with_2(arguments, complaint):
    done = mcpfault(*arguments)
    assert done.returncode == 2 and complaint in done.stderr, done.stderr


def test_run_shows_the_live_view_and_its_keys_steer(stack, tmp_path):
    server, port = stack.enter_context(Server()), free_port()
    stages = [{"name": "calm", "manual": True}, {"name": "rough", "duration": "5m", "faults": [{"error": {}}]}]
    file, client = saved(tmp_path / "e.yaml", experiment(stages=stages)), Client(f"http://127.0.0.1:{port}")
    agent = ["sh", "-c", "echo hello from the agent; sleep 300"]
    with terminal("run", "-f", file, "--upstream", server.url, "--listen", port, "--", *agent) as view:
        assert "waits for next" in view.until("│ hello from the agent")
        for key, shown, fails in [
            ("n", "▶ rough", True),
            ("1", "error: off", False),
            ("1", "error: on", True),
            ("p", "Paused", False),
        ]:
            view.press(key)
            view.until(shown)
            assert client.call("pay").result.get("isError", False) == fails
        assert "bare → server → pay" in view.until("retry of 3")
        view.press("a")
        assert view.wait() == 3 and "pressed the abort key" in view.text()


def test_json_output_is_only_json_and_completions_are_scripts(demo_server, tmp_path):
    file, agent = (
        saved(tmp_path / "e.yaml", example("lost-refund")),
        [DEMO, "agent", "--policy=careful", "--customers=1", "--log"],
    )
    done = mcpfault("run", "-f", file, "--upstream", demo_server(), "-o", "json", "--", *agent)
    assert json.loads(done.stdout)["totals"]["calls"] > 0 and '"outcome"' in done.stderr and "\x1b" not in done.stderr
    script = (
        mcpfault("completions", "bash").stdout
        + 'COMP_WORDS=(mcpfault tog); COMP_CWORD=1; _mcpfault mcpfault tog mcpfault; echo "${COMPREPLY[@]}"'
    )
    assert subprocess.run(["bash"], input=script, text=True, capture_output=True).stdout == "toggle\n"


def test_a_local_run_asks_a_real_prometheus_and_judge_agrees(start, stack, tmp_path):
    url, server = stack.enter_context(prometheus(tmp_path, [])).url, stack.enter_context(Server())
    checks = [
        {"name": "within", "prometheus": {"query": "vector(1)", "min": 1, "max": 1}},
        {"name": "empty", "prometheus": {"query": "nothing", "max": 1}},
        {"name": "broken", "prometheus": {"query": "sum(", "max": 1}},
        {"name": "beyond", "prometheus": {"query": "1 / 0", "max": 1}, "stages": ["second"], "abort": True},
    ]
    stages = [{"name": "first", "duration": "3s", "faults": [{"error": {}}]}, {"name": "second", "duration": "1m"}]
    document = experiment(stages=stages, checks=checks)
    run = start(document, server.url, flags=("--prometheus", url))
    Client(run.url).call("pay")
    report = run.wait()
    messages = {check["name"]: f"{check['result']}: {check['message']}" for check in report["checks"]}
    assert report["phase"] == "Aborted" and messages["beyond"] == "Failed: the query gave inf in stage second, above 1"
    assert (
        messages["within"].startswith("Passed")
        and "or vector(0)" in messages["empty"]
        and "parse error" in messages["broken"]
    )
    again = judged(
        "judge", tmp_path / "again", "-f", saved(tmp_path / "e.yaml", document), "--trace", run.out / "trace.jsonl"
    )
    assert again.report["reasons"] == report["reasons"]
