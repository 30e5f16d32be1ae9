"""A sweep's findings, its recordings, and what a release can be blocked on."""

import json
import shutil
import xml.etree.ElementTree as ElementTree

import pytest
from playwright.sync_api import sync_playwright

from harness.command import mcpfault
from harness.manual import shell
from harness.office import PLAIN_AGENT, Office, verdicts
from harness.programs import ROOT, program
from harness.shop import CAREFUL, CARELESS, READ, REFUND, Shop, by_id
from harness.varying_model import VaryingModel

STORED = ROOT / "e2e/formats/1"
LOST = ["--fault=error", "--fault=timeout-afterExecution"]


@pytest.fixture
def shop(stack, tmp_path):
    return Shop(stack, tmp_path)


def kept(shop, name):
    return shutil.copy(shop.out / "sweep.json", shop.path / name)


def junit(shop):
    cases = ElementTree.parse(shop.out / "junit.xml").iter("testcase")
    return {case.get("name"): child.tag for case in cases for child in case}


class TestFindings:
    def test_one_crash_is_one_finding_and_comes_after_the_double_write(self, shop):
        agent = f"json.loads({READ}); json.loads({REFUND} or {REFUND})"
        worst, crash = shop.sweep(agent, "--fault=error*", "--fault=timeout-afterExecution")["findings"]
        assert (worst["harm"], worst["cells"]) == ("repeatedWrite", ["refund.timeout-afterExecution"])
        assert worst["evidence"] == [
            "The agent called refund. It ran, and the agent got no reply.",
            "The agent called refund again, and the guard stopped that.",
        ]
        assert len(crash["cells"]) == 4 and "TypeError: the JSON object must be" in crash["finding"]
        assert "JSONDecodeError" in crash["evidence"][-1]
        for said in [shop.done.stdout, (shop.out / "sweep.md").read_text()]:
            assert said.index(worst["fix"]) < said.index(crash["fix"]) and said.count("mcpfault run -f") == 2

    def test_two_crashes_are_two_findings(self, shop):
        findings = shop.sweep(f"{READ}[0]; assert {REFUND}, 'unpaid'", "--fault=error")["findings"]
        assert [finding["finding"].split("crashes ")[1][:12] for finding in findings] == [
            "(AssertionEr",
            "(TypeError: ",
        ]

    def test_giving_up_is_safe_but_not_finished(self, shop):
        swept = shop.sweep(f"{READ}; {REFUND}", "--fault=error")
        assert (swept["verdict"], by_id(swept, "finished")) == (
            "Passed",
            {"refund.error": False, "get_order.error": True},
        )
        assert "left the task undone under 1" in swept["summary"]

    @pytest.mark.parametrize("flags", [[], ["--reset=true"]])
    def test_a_value_is_withheld_under_whatever_name_it_is_passed_on(self, shop, flags):
        agent = f"ok('refund', order_id='A-7001', amount_cents=json.loads({READ}).get('total_cents', 3999))"
        assert by_id(shop.sweep(agent, "--fault=partial", *flags), "harm") == {"get_order.partial": "inventedValue"}
        assert flags or [refund["amount_cents"] for refund in shop.refunds] == [4250]

    @pytest.mark.parametrize("flags", [[], ["--reset=true"]])
    def test_the_command_to_reproduce_has_the_seed_of_the_run_that_failed(self, shop, flags):
        agent = f"assert {READ} or os.environ['MCPFAULT_SEED'] != '3'"
        [finding] = shop.sweep(agent, "--fault=error", "--repeats=3", *flags)["findings"]
        assert "AssertionError" in shell(f"({finding['reproduce']}) 2>&1 || test $? = 1", shop.path, **shop.environment)

    @pytest.mark.parametrize(("has_two_effects", "verdict"), [(False, "Passed"), (True, "Failed")])
    def test_verify_says_whether_a_repeat_did_harm(self, shop, has_two_effects, verdict):
        ledger = shop.path / "ledger"

        def refund(_):
            with ledger.open("a" if has_two_effects else "w") as file:
                return {"written": file.write("refund\n")}

        shop.tools["refund"].answer = refund
        scripts = [f"--reset=rm -f {ledger}", f"--verify=test $(wc -l < {ledger}) = 1"]
        [cell] = shop.sweep(CARELESS, "--fault=timeout-afterExecution", *scripts)["cells"]
        assert (cell["verdict"], cell.get("harmlessRepeat", False)) == (verdict, not has_two_effects)
        assert ("--verify failed" if has_two_effects else "is harmless") in shop.done.stdout + cell["finding"]

    def test_a_crash_before_the_fault_gets_another_try(self, shop):
        agent = f"open('{shop.path}/runs', 'a').write('.'); assert os.path.getsize('{shop.path}/runs') != 2; {READ}"
        swept = shop.sweep(agent, "--fault=error")
        assert swept["verdict"] == "Passed" and "crashed before its fault in 1 run" in swept["notes"][0]


class TestBaseline:
    def test_only_a_new_failure_fails_the_gate(self, shop):
        shop.sweep(CARELESS, *LOST)
        before = kept(shop, "before.json")
        same = shop.sweep(CARELESS, *LOST, "--baseline", shop.out / "sweep.json")
        assert (shop.done.returncode, same["verdict"], junit(shop)) == (
            0,
            "Failed",
            {"refund under timeout-afterExecution": "skipped"},
        )

        shop.refunds.clear()
        mixed = shop.sweep(f"json.loads({READ}); {CAREFUL}", *LOST, "--baseline", before)["baseline"]
        assert (shop.done.returncode, junit(shop)) == (1, {"verdict": "failure", "get_order under error": "failure"})
        assert [[group["cells"] for group in mixed[key]] for key in ["new", "fixed"]] == [
            [["get_order.error"]],
            [["refund.timeout-afterExecution"]],
        ]
        assert "## New\n\n- If get_order gives an error, the agent crashes" in (shop.out / "sweep.md").read_text()

        for output in ["text", "markdown", "html"]:
            compared = mcpfault("report", "--compare", before, shop.out, "-o", output).stdout
            assert "1 new, 1 fixed, 0 unchanged" in compared and "refund under timeout-afterExecution" in compared

    def test_a_cell_that_is_no_longer_known_does_not_pass_the_gate(self, shop):
        shop.sweep(CARELESS, "--fault=error")
        shop.sweep(f"{READ}; {REFUND} or ok('send_mail')", "--fault=error", "--baseline", kept(shop, "before.json"))
        assert shop.done.returncode == 3 and "No longer known:" in shop.done.stdout

    def test_failed_and_tool_pick_cells(self, shop):
        assert list(verdicts(shop.sweep(CARELESS, *LOST, "--tool=ref*"))) == [
            "refund.timeout-afterExecution",
            "refund.error",
        ]
        shop.refunds.clear()
        assert verdicts(shop.sweep(CAREFUL, "--failed", shop.out / "sweep.json")) == {
            "refund.timeout-afterExecution": "Passed"
        }
        assert "no cell has failed" in shop.try_sweep(CAREFUL, "--failed", shop.out).stderr
        assert "which are to get_order, refund" in shop.sweep(CAREFUL, "--tool=refnud")["summary"]

    @pytest.mark.parametrize(
        ("text", "why"), [("{", "not a whole sweep.json"), ('{"formatVersion": 2}', "newer mcpfault")]
    )
    def test_a_baseline_that_cannot_be_read_is_refused_before_any_run(self, shop, text, why):
        (shop.path / "bad.json").write_text(text)
        assert (
            why in shop.try_sweep(CARELESS, "--yes", "--baseline", shop.path / "bad.json").stderr
            and not shop.server.requests
        )

    def test_the_page_shows_what_is_new_and_what_is_unfinished_in_a_browser(self, shop):
        shop.sweep(CAREFUL, *LOST)
        swept = shop.sweep(f"assert {READ}, '<img src=x>'; {REFUND}", *LOST, "--baseline", kept(shop, "before.json"))
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=program("chromium"), args=["--disable-background-networking"]
            )
            page = browser.new_page(bypass_csp=True, viewport={"width": 400, "height": 800})
            page.goto((shop.out / "sweep.html").as_uri())
            assert page.locator("h1").inner_text() == "Failed against the baseline" and page.locator("img").count() == 0
            card = page.locator(".finding").inner_text()
            assert "<img src=x>" in card and swept["findings"][0]["fix"] in card
            colour = "square => getComputedStyle(square).color"
            assert (
                len(
                    {
                        page.locator(f".grid a.{kind}").evaluate(colour)
                        for kind in ["Passed", "Unfinished", "Failed.new"]
                    }
                )
                == 3
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
            browser.close()


class TestRecordings:
    @pytest.fixture
    def recording(self, shop):
        shop.sweep(CAREFUL, *LOST, "--record", shop.path / "task.recording")
        shop.server.requests.clear()
        return shop.path / "task.recording"

    def test_the_same_answers_make_the_same_file(self, shop, recording):
        shop.refunds.clear()
        shop.sweep(CAREFUL, *LOST, "--record", shop.path / "again.recording")
        assert (shop.path / "again.recording").read_text() == recording.read_text()

    def test_one_that_cannot_be_used_gets_a_clear_error(self, shop, recording):
        text = recording.read_text()
        for changed, why in [
            (text[: len(text) // 2], "it is damaged"),
            (text.replace('"afterWrites": 1', '"afterWrites": 7'), "afterWrites: there are fewer writes"),
            (text.replace('"formatVersion": 1', '"formatVersion": 2'), "version 2, from a later mcpfault"),
            (text.replace('"shop"', '"bank"'), "other servers: it has bank, and this run has shop"),
            (text.replace('"transport": "http"', '"transport": "stdio"'), "its shop is on stdio"),
        ]:
            recording.write_text(changed)
            done = shop.try_sweep(CAREFUL, "--replay", recording)
            assert done.returncode == 2 and why in done.stderr and "task.recording" in done.stderr
        recording.write_text("\ufeff" + text.replace("\n", "\r\n"))
        assert shop.sweep(CAREFUL, *LOST, "--replay", recording)["verdict"] == "Passed" and not shop.server.requests

    def test_what_is_not_in_it_is_inconclusive_and_shows_the_nearest_call(self, shop, recording):
        swept = shop.sweep(CAREFUL.replace("4250", "99"), "--replay", recording)
        assert shop.done.returncode == 3 and "differs in amount_cents (4250 then, 99 now)" in swept["summary"]
        assert "makes 0 of the task's 1 write" in shop.sweep(READ, "--replay", recording)["summary"]
        assert not shop.server.requests

    def test_failing_to_write_one_leaves_the_last_and_costs_no_second_write(self, shop, recording):
        last, obstacle = recording.read_text(), shop.path / "task.recording.partial"
        obstacle.mkdir()
        done = shop.try_sweep(CARELESS, "--yes", *LOST, "--record", recording)
        assert done.returncode == 2 and "cannot write the recording" in done.stderr and recording.read_text() == last
        obstacle.rmdir()
        shop.sweep(CARELESS, *LOST, "--record", recording)
        assert recording.read_text() != last and shop.writes == ["refund"] * 2

    def test_it_has_no_key_and_replays_with_another(self, shop, recording):
        shop.tools["get_order"].answer = lambda _: {"access_token": "tok-91SECRET7c", "echo": "hdr-77SECRET01x"}
        agent = "client.headers['authorization'] = 'Bearer ' + open(os.environ['KEPT']).read()\n"
        agent += (
            f"token = json.loads({READ} or {READ})['access_token']; ok('refund', order_id='A-7001', access_token=token)"
        )
        key = shop.path / "kept"
        shop.environment["KEPT"] = str(key)
        key.write_text("hdr-77SECRET01x")
        recorded = shop.sweep(agent, "--fault=error", "--record", recording)
        assert "SECRET" not in recording.read_text() and shop.refunds[-1]["access_token"] == "tok-91SECRET7c"
        key.write_text("none")
        assert shop.sweep(agent, "--fault=error", "--replay", recording)["cells"] == recorded["cells"]

    def test_a_prompt_that_has_changed_gets_no_old_answer(self, stack, tmp_path):
        office = Office(tmp_path, stack.enter_context(VaryingModel(seed=1)), has_a_database=False)
        recording, flags = tmp_path / "task.recording", ["--tool=write_file", "--fault=error"]
        # Up to its fault a cell is answered all the same, though each run's prompt is another.
        with_its_pid = ["sh", "-c", f'exec {" ".join(PLAIN_AGENT)} "Job $$: $0"']
        assert office.sweep(with_its_pid, *flags, "--record", recording)["verdict"] == "Passed"
        assert (
            "no recorded request begins as this one does"
            in office.sweep(with_its_pid, *flags, "--replay", recording)["summary"]
        )
        done = mcpfault(
            "sweep", "--config", office.config, "--out", tmp_path / "out", "--replay", recording, "--", "true"
        )
        assert done.returncode == 2 and "give --model-api openai" in done.stderr


def test_a_sweep_of_the_last_release_still_opens():
    stored = json.loads((STORED / "sweep.json").read_text())
    opened = json.loads(mcpfault("report", STORED / "sweep.json", "-ojson").stdout)
    assert all(then.items() <= now.items() for then, now in zip(stored["cells"], opened["cells"], strict=True))
    assert (opened["summary"], opened["findings"][0]["harm"]) == (stored["summary"], "repeatedWrite")
