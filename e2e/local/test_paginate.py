"""`paginate`: the true list in pages, with cursors that the server never sees."""

import pytest

from harness.client import LATEST_WITH_SESSIONS, LEGACY, MODERN, Client
from harness.experiments import experiment
from harness.programs import wait_for
from harness.run import remarks
from harness.server import Server

IN_TWOS = {"paginate": {"pageSize": 2}}
WIRES = [(LEGACY, True, None), (LATEST_WITH_SESSIONS, False, "gzip"), (MODERN, False, None), (MODERN, True, "gzip")]


class PagedServer(Server):
    """Has two pages of its own. An empty cursor is a valid one."""

    def result(self, method, params, answer):
        result = super().result(method, params, answer)
        if "cursor" in params:
            return result | {"tools": result["tools"][3:]}
        return result | {"tools": result["tools"][:3], "nextCursor": ""}


def pages(client, kind="tools", **params):
    """The names on each page, from the one that `params` asks for."""
    result = client.request(f"{kind}/list", params).result
    names = "".join(item["name"] for item in result[kind])
    return [names, *(pages(client, kind, cursor=result["nextCursor"]) if "nextCursor" in result else [])]


def cursors(server):
    return {request["params"]["cursor"] for request in server.requests if "cursor" in request["params"]}


@pytest.mark.parametrize(("revision", "sse", "encoding"), WIRES)
def test_the_true_list_comes_in_pages(rig, revision, sse, encoding):
    server, run, client = rig(IN_TWOS, revision=revision, sse=sse, encoding=encoding)
    server.tools = list("abcde")
    assert pages(client) == ["ab", "cd", "e"] and not cursors(server)
    assert pages(client, "prompts") == ["abcde"] and client.call("e").result["structuredContent"]["runs"] == 1
    totals = run.finish()["totals"]
    assert (totals["faults"], totals["retries"]) == (3, 0)


def test_other_lists_come_in_pages_if_they_are_named(rig):
    server, _, client = rig(IN_TWOS | {"match": {"methods": ["prompts/list", "resources/list"]}})
    server.tools = list("abcd")
    assert [pages(client, kind) for kind in ["prompts", "resources", "tools"]] == [["ab", "cd"], ["ab", "cd"], ["abcd"]]


def test_the_servers_own_cursors_go_on_working(stack, start):
    server = stack.enter_context(PagedServer(tools="abcdef"))
    client = Client(start(experiment(IN_TWOS), server.url).url)
    assert pages(client) == ["ab", "c", "de", "f"] and cursors(server) == {""}


def test_a_list_that_fits_one_page_is_left_alone(rig):
    server, run, client = rig(IN_TWOS)
    server.tools = list("ab")
    assert client.request("tools/list").result == Client(server.url).request("tools/list").result
    report = run.finish()
    assert report["totals"]["faults"] == 0 and remarks(report)["paginate"] == {"nothingToChange"}


def test_a_walk_that_has_begun_is_finished_though_the_fault_is_spent(rig):
    server, _, client = rig(IN_TWOS | {"when": {"times": 1}})
    server.tools = list("abcde")
    walk = pages(client)
    assert (walk[0], "".join(walk)) == ("ab", "abcde")
    assert pages(client) == ["abcde"] and not cursors(server)


def test_our_cursor_outlives_its_stage(rig):
    server, _, client = rig(stages=[{"duration": "2s", "faults": [IN_TWOS]}, {"duration": "10m"}])
    server.tools = list("abcde")
    cursor = client.request("tools/list").result["nextCursor"]
    wait_for("the fault to end", lambda: len(client.tools()) == 5)
    assert "".join(pages(client, cursor=cursor)) == "cde" and not cursors(server)


def test_pages_hold_what_other_faults_left_of_the_list(rig):
    hidden = {"match": {"tools": ["b"]}, "hideTool": {}}
    server, _, client = rig(hidden, {"phantomTool": {"name": "z"}}, IN_TWOS)
    server.tools = list("abcde")
    assert pages(client) == ["ac", "de", "z"]


@pytest.mark.parametrize(("listed", "phantoms"), [("abcbe", ""), ("abc", "yz")])
def test_the_pages_end_though_one_ends_on_a_repeated_name_or_a_phantom(rig, listed, phantoms):
    server, _, client = rig(*({"phantomTool": {"name": name}} for name in phantoms), IN_TWOS)
    server.tools = list(listed)
    assert "".join(pages(client)) == listed + phantoms


def test_the_pages_together_are_expected_to_cost_one_list(rig):
    server, run, client = rig({"paginate": {"pageSize": 1}})
    server.tools = list("abcde")
    assert len(pages(client)) == 5
    assert 0.9 < run.finish()["totals"]["tokenInflation"] < 1.5
