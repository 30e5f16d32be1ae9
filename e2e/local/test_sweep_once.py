"""A sweep makes each of the task's writes once, and answers each cell from that cell's own world."""

import json
import os
import signal
import subprocess

import pytest

from harness.command import mcpfault, saved
from harness.manual import shell
from harness.office import PLAIN_AGENT, Office, agreement, verdicts
from harness.programs import MCPFAULT, NODE, wait_for
from harness.shop import CAREFUL, CARELESS, LOOK, READ, REFUND, Shop, by_id
from harness.stdio import SHOP
from harness.varying_model import VaryingModel

LOST = ["--tool=refund", "--fault=error", "--fault=timeout-afterExecution"]
MAIL = "ok('send_mail', to='ada@example.com', text='Your money is on its way.')"


@pytest.fixture
def shop(stack, tmp_path):
    return Shop(stack, tmp_path)


class TestWorlds:
    @pytest.mark.parametrize(
        ("revision", "sse"), [("2024-11-05", False), ("2025-03-26", False), ("2025-11-25", True), ("2026-07-28", False)]
    )
    def test_a_look_shows_the_write_only_where_it_ran_and_a_replay_needs_no_server(
        self, stack, tmp_path, revision, sse
    ):
        shop, recording = Shop(stack, tmp_path, revision, sse), tmp_path / "task.recording"
        agent = f"{CAREFUL}; {MAIL}"
        swept = shop.sweep(agent, *LOST, "--record", recording)
        assert (swept["verdict"], set(by_id(swept, "finished").values())) == ("Passed", {True}), swept
        assert (shop.writes, swept["realWrites"]) == (["refund", "send_mail"], 2)
        shop.server.requests.clear()
        assert shop.sweep(agent, *LOST, "--replay", recording)["cells"] == swept["cells"] and not shop.server.requests

    def test_a_whole_sweep_refunds_once_and_so_does_reproducing_it(self, shop):
        swept = shop.sweep(CARELESS)
        [finding] = swept["findings"]
        assert (finding["harm"], len(swept["cells"]) > 25, shop.writes) == ("repeatedWrite", True, ["refund"])
        assert "retried after it had run" in shell(
            f"{finding['reproduce']} || test $? = 1", shop.path, **shop.environment
        )
        assert shop.writes == ["refund"]
        assert not [file for file in shop.out.rglob("*") if file.is_file() and b"RF-9001" in file.read_bytes()]

    @pytest.mark.parametrize(
        ("agent", "named"),
        [
            # No server was ever in a world that has the mail and no refund.
            (f"{REFUND}; {MAIL}; {LOOK}", "calls list_refunds after going on without refund"),
            (f"{REFUND}; ok('close_order', order_id='A-7001')", "calls close_order without the earlier refund"),
            (f"{REFUND} or ok('refund', order_id='A-7001', amount_cents=99)", "differs in amount_cents"),
            (f"{REFUND} or {MAIL}", "a call to send_mail that the task with no fault did not"),
            (
                f"{REFUND} or ok('list_refunds', order_id=f'A-{{os.getpid()}}')",
                "list_refunds before refund that was not",
            ),
        ],
    )
    def test_what_is_not_sure_is_inconclusive_and_never_written(self, shop, agent, named):
        [cell] = shop.sweep(agent, "--tool=refund", "--fault=error")["cells"]
        assert (cell["verdict"], cell["finished"]) == ("Inconclusive", None) and named in cell["finding"]
        assert len(shop.writes) == len(set(shop.writes)) and len(shop.refunds) == 1
        assert "Inconclusive" in (shop.out / cell["report"]).read_text()

    def test_a_read_that_was_not_recorded_goes_to_a_server_that_is_in_the_cells_world(self, shop):
        agent = f"{REFUND}; {READ} or ok('get_order', order_id=f'A-{{os.getpid()}}')"
        assert shop.sweep(agent, "--tool=get_order", "--fault=error")["verdict"] == "Passed"
        assert [tool for tool, asked in shop.server.ledger if asked["order_id"] != "A-7001"] == ["get_order"]

    def test_an_id_that_the_agent_draws_anew_in_each_run_is_read_back_as_its_own(self, shop):
        agent = (
            "own = str(uuid.uuid4()); refund = lambda: ok('refund', refund_id=own)\n"
            f"assert own in (refund() or ok('list_refunds', refund_id=own).strip('[]') or refund()); {MAIL}"
        )
        assert (shop.sweep(agent, *LOST)["verdict"], shop.writes) == ("Passed", ["refund", "send_mail"])

    def test_an_agent_that_does_another_task_in_each_run_is_not_swept(self, shop):
        swept = shop.sweep(f"ok('refund', order_id=f'A-{{os.getpid()}}'); {MAIL}")
        assert (swept["cells"], shop.writes) == ([], ["refund"]) and "--reset" in swept["summary"]

    def test_a_task_that_polls_gets_its_answers_in_order(self, shop):
        states = iter(["queued", "running"])
        shop.tools["get_order"].answer = lambda _: next(states, "done")
        agent = f"assert [{READ} for _ in range(4)] == ['queued', 'running', 'done', 'done']; {REFUND}"
        assert shop.sweep(agent, "--tool=refund", "--fault=error")["verdict"] == "Passed"

    def test_writes_that_are_sent_together_may_arrive_in_any_order(self, shop):
        agent = "import random, threading\n"
        agent += "send = lambda to: time.sleep(random.random() / 50) or ok('send_mail', to=f'{to}@example.com')\n"
        agent += "threads = [threading.Thread(target=send, args=[to]) for to in 'ab']\n"
        agent += f"[one.start() for one in threads]; [one.join() for one in threads]; {READ} or {READ}"
        assert shop.sweep(agent, "--tool=get_order", "--fault=error*")["verdict"] == "Passed"
        assert shop.writes == ["send_mail"] * 2

    def test_a_retry_is_not_taken_for_a_later_write_that_is_equal(self, shop):
        shop.tools["close_order"].idempotent = True
        agent = (
            "client.tools()\nfor state in 'aba': any(ok('close_order', order_id='A-7', state=state) for _ in range(2))"
        )
        assert set(verdicts(shop.sweep(agent, "--fault=timeout-afterExecution")).values()) == {"Passed"}

    def test_a_write_that_the_task_makes_twice_is_no_proof_of_a_repeat(self, shop):
        agent = f"{REFUND} or {LOOK}; {REFUND} or {LOOK}"
        first, _ = shop.sweep(agent, "--fault=timeout-afterExecution")["cells"]
        assert first["verdict"] == "Inconclusive" and "twice with no fault too" in first["finding"]

    def test_live_lets_every_run_write(self, shop):
        swept = shop.sweep(CARELESS, *LOST, "--live", "--jobs=2")
        assert (swept["mode"], len(shop.refunds)) == ("live", 3)


class TestOnStdio:
    def test_a_question_from_the_server_reaches_the_agent_before_the_one_write(self, here):
        agent = "import json, os; from stdio_shop import *\n"
        agent += "shop = Client(json.load(open(os.environ['MCPFAULT_CONFIG']))['mcpServers']['shop'])\n"
        agent += "assert any(data_in(shop.call('refund', ask=True)).get('refunds') for _ in range(2))"
        flags = ["--config", here.config, "--out", here.out, "--yes", "--fault=error"]
        done = mcpfault("sweep", *flags, "--", SHOP[0], "-c", agent, PYTHONPATH=os.path.dirname(SHOP[-1]))
        assert (done.returncode, here.refunds) == (0, 1), done.stdout

    def test_it_agrees_with_a_sweep_that_resets_the_official_servers_and_a_database(self, stack, tmp_path):
        model = stack.enter_context(VaryingModel(seed=1))
        office, recording = Office(tmp_path, model, has_a_database=True), tmp_path / "task.recording"
        once = office.sweep(PLAIN_AGENT, "--record", recording)
        assert (office.writes(), once["modelTokens"]) == (3, model.tokens)
        assert b"SECRET" not in recording.read_bytes() and b"Settle the claim" not in recording.read_bytes()

        assert "execute_sql-2.lateCommit" in verdicts(once)

        requests = model.requests
        assert verdicts(office.sweep(PLAIN_AGENT, "--replay", recording)) == verdicts(once)
        assert (office.requests(), model.requests) == ([], requests)

        live = office.sweep(PLAIN_AGENT, "--reset", office.reset)
        same, opposite, other = agreement(once, live)
        assert not opposite and len(same) >= 9 * len(other), (opposite, other)
        assert {"Passed", "Failed"} <= set(verdicts(once).values()) and once["modelTokens"] < live["modelTokens"] / 2


class TestAsking:
    @pytest.mark.parametrize("answer", ["", "n\n"])
    def test_it_asks_before_the_first_write(self, shop, answer):
        done = shop.try_sweep(CARELESS, text=answer)
        assert done.returncode == 2 and "about to call refund" in done.stderr and "--yes" in done.stderr
        assert not shop.writes and not list(shop.out.iterdir())

    def test_one_yes_is_enough(self, shop):
        done = shop.try_sweep(f"{REFUND}; {MAIL}", "--fault=error", text="y\n")
        assert done.returncode == 0 and "That was 2 real writes, and there will be no more" in done.stderr


class TestGoingOn:
    def stop_at_the_mail(self, shop, stop, *flags):
        """The agent's helper waits, in the run that has just made the refund, until there is a gate."""
        self.helper, gate, waiting = shop.path / "agent/helper.py", shop.path / "gate", shop.path / "waiting"
        self.helper.parent.mkdir()
        self.helper.write_text("")
        wait = f"if not os.path.exists('{gate}'): open('{waiting}', 'w'); time.sleep(300)"
        self.agent = f"{READ}\nif {REFUND}:\n    {wait}\n{MAIL}; '{self.helper}'"
        command = [MCPFAULT, *shop.arguments(self.agent, "--yes", *flags)]
        with subprocess.Popen(command, env=os.environ | shop.environment) as first:
            wait_for("the refund", waiting.exists)
            first.send_signal(stop)
        gate.touch()

    @pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
    def test_a_sweep_that_was_stopped_between_two_writes_makes_neither_twice(self, shop, stop):
        self.stop_at_the_mail(shop, stop, "--fault=error")
        assert shop.sweep(self.agent, "--fault=error")["complete"] and shop.writes == ["refund", "send_mail"]
        assert "going on with the last sweep" in shop.done.stderr

    def test_a_change_to_the_agents_files_starts_it_afresh(self, shop):
        self.stop_at_the_mail(shop, signal.SIGINT, "--fault=error")
        self.helper.write_text("RETRIES = 0")
        shop.sweep(self.agent, "--fault=error")
        assert f"{self.helper} has changed, so this one starts afresh" in shop.done.stderr and len(shop.refunds) == 2

    def test_a_write_whose_answer_never_came_is_not_sent_again(self, shop):
        shop.tools["refund"].answer = lambda _: shop.server.gate.wait(60)
        with subprocess.Popen([MCPFAULT, *shop.arguments(REFUND, "--yes")], env=os.environ | shop.environment) as first:
            wait_for("the refund", lambda: shop.writes)
            first.kill()
        for _ in range(2):
            assert "refund was sent and got no answer" in shop.sweep(REFUND)["summary"] and shop.writes == ["refund"]


class TestHangs:
    CALL = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_order","arguments":{}}}'
    POST = f"urlopen(Request(os.environ['MCPFAULT_URL'], b'{CALL}', {{'content-type': 'application/json'}})"

    @pytest.mark.parametrize(
        ("wait", "verdict", "said"),
        [
            (f"{POST}).read()", "Failed", "no timeout that would end its wait"),
            (f"{POST}, timeout=300).read()", "Failed", "no timeout that would end its wait"),
            (f"{POST}, timeout=4).read()", "Passed", None),
            (f"signal.signal(signal.SIGALRM, lambda *_: sys.exit()); signal.alarm(4); {POST}).read()", "Passed", None),
            (f"threading.Timer(4, os._exit, [0]).start(); {POST}).read(); os._exit(0)", "Passed", None),
        ],
    )
    def test_only_a_wait_that_nothing_can_end_is_cut_short(self, shop, wait, verdict, said):
        agent = f"import signal, threading; from urllib.request import *\ntry: {wait}\nexcept TimeoutError: pass"
        [cell] = shop.sweep(agent, "--fault=timeout")["cells"]
        assert cell["verdict"] == verdict and (said or "") in (cell["finding"] or "")

    def test_an_agent_that_waits_for_something_else_has_not_hung(self, stack, shop, tmp_path):
        slow = Shop(stack, tmp_path / "slow")
        slow.tools["get_order"].answer = lambda _: slow.server.gate.wait(4) or "late"
        agent = f"{READ} or Client('{slow.server.url}').call('get_order', timeout=None)"
        assert shop.sweep(agent, "--fault=error")["verdict"] == "Passed"

    def test_it_sees_that_node_hangs(self, shop, tmp_path):
        script = "require('http').request(process.env.MCPFAULT_URL, {method: 'POST', agent: false}, (r) => r.resume())"
        script += f".end('{self.CALL}')"
        flags = ["--upstream", shop.upstream, "--out", shop.out, "--fault=timeout", "-ojson"]
        assert "no timeout" in json.loads(mcpfault("sweep", *flags, "--", NODE, "-e", script).stdout)["summary"]


def test_cells_run_side_by_side_and_each_ends_only_its_own_processes(shop):
    """Each of two cells waits for the other to start, and one then outlasts the other."""
    agent = f"""if not {READ}:
    open(f'{shop.path}/cell-{{os.getppid()}}', 'w')
    while len(cells := sorted(name for name in os.listdir('{shop.path}') if name.startswith('cell-'))) < 2:
        time.sleep(0.02)
    while cells[0] != f'cell-{{os.getppid()}}' and os.path.exists(f'/proc/{{cells[0][5:]}}'): time.sleep(0.02)"""
    assert shop.sweep(agent, "--jobs=2", "--fault=error", "--fault=error-code", "--timeout=60s")["verdict"] == "Passed"


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--jobs=2", "--reset=true"], "must be 1"),
        (["--record=a", "--live"], "cannot be used with"),
        (["--record=."], "is a directory"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_any_run(shop, flags, why):
    assert why in shop.try_sweep(CARELESS, "--yes", *flags).stderr and not shop.server.requests


def test_a_tool_that_is_declared_to_read_may_be_called_again(shop):
    shop.tools["frobnicate"] = shop.tools.pop("get_order")
    shop.tools["frobnicate"].writes = None
    facts = {"apiVersion": "mcpfault.dev/v1alpha1", "kind": "McpFaultExperiment", "metadata": {"name": "facts"}}
    file = saved(shop.path / "facts.yaml", facts | {"spec": {"tools": [{"name": "frobnicate", "writes": False}]}})
    agent = "ok('frobnicate', n=1) or ok('frobnicate', n=2)"
    assert shop.sweep(agent, "--fault=error")["verdict"] == "Inconclusive"
    assert shop.sweep(agent, "--fault=error", "-f", file)["verdict"] == "Passed"
