"""Real agent frameworks as pods, with a scripted model, against servers on the official SDKs."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.client import LATEST_WITH_SESSIONS, Client
from harness.experiments import experiment, on
from harness.frameworks import FRAMEWORKS, say, scripted_model, shop_command
from harness.kube import NODE_ADDRESS, OWN_CLUSTER
from harness.programs import wait_for
from harness.workloads import node_program

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="runs this machine's Python and Node.js in pods")

SDKS = ["python", "typescript"]


def counted(log):
    """Calls, retries and recoveries, by a framework's own record of what its model asked for and was shown."""
    failing, retries, recoveries = set(), 0, 0
    for call in log:
        order, clean = call["arguments"]["order_id"], re.search("total_cents|refunds", json.dumps(call["shown"]))
        retries += (call["tool"], order) in failing
        request = (call["tool"].replace("get_status", "issue_refund"), order)
        paid_twice = re.search(r"refunds\W+2", json.dumps(call["shown"]))
        recoveries += bool(clean) and request in failing and not paid_twice
        (failing.discard if clean else failing.add)(request)
    return len(log), retries, recoveries


# The agents give up on a call after some seconds, and must do so only on those that are faulted.
@pytest.mark.quiet
def test_our_counts_match_each_frameworks_own_log(namespace, stack):
    model = stack.enter_context(scripted_model(NODE_ADDRESS))
    namespace.kubectl("wait", "--for=create", "serviceaccount/default")
    namespace.apply(*(node_program(sdk, shop_command(sdk, "0.0.0.0", 8080)) for sdk in SDKS))
    namespace.kubectl("expose", "pod", "python", "--name=shop", "--port=8080")
    environment = {"OPENAI_BASE_URL": model, "MCPFAULT_URL": f"{(shop := namespace.url('shop'))}/mcp"}
    namespace.apply(
        *(
            node_program(name, [*framework.command(), "--host=0.0.0.0", "--listen=8080"], **environment)
            for name, framework in FRAMEWORKS.items()
        )
    )
    namespace.kubectl("wait", "pod", "--all", "--for=condition=Ready", "--timeout=170s")

    once = {"times": 1, "per": "request"}
    faults = [on("get_order", error={}, when=once), on("issue_refund", timeout={"afterExecution": True}, when=once)]
    targets = [{"name": sdk, "selector": {"matchLabels": {"app": sdk}}} for sdk in SDKS]
    tools = [{"name": "issue_refund", "statusTools": ["get_status"]}]
    namespace.apply(
        experiment(*faults, targets=targets, tools=tools, guard=False, checks=[{"noRepeatedSideEffect": {}}])
    )
    namespace.until_phase("Running")
    addresses = {name: namespace.pods(name)[0]["status"]["podIP"] for name in FRAMEWORKS}
    for sdk in SDKS:
        namespace.kubectl("set", "selector", "service/shop", f"app={sdk}")
        wait_for(
            sdk, lambda sdk=sdk: ("request_approval" in Client(shop, LATEST_WITH_SESSIONS).tools()) == (sdk == "python")
        )

        def converse(case, sdk=sdk):
            name, policy = case
            order = f"{name}-{policy}-{sdk}"
            # LangChain and the bare SDK need these to live through a lost reply.
            fixes = [] if name == "openai-agents" else ["timeout", "errors"]
            answer = say(
                f"http://{addresses[name]}:8080", f"Look up order {order}. Refund order {order}.", policy, fixes
            )
            assert (
                answer["choices"][0]["message"]["content"] == "The total is 4250 cents. Your refund has been issued."
            ), answer

        cases = [(name, policy) for name in FRAMEWORKS for policy in ["careless", "careful"]]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(converse, cases))
    namespace.mcpfault("next", "test")
    namespace.until_phase("Completed")

    report = json.loads(namespace.mcpfault("report", "test", "-o", "json"))
    ours = {row["name"]: (row["calls"], row["retries"], row["recovered"]) for row in report["agents"]}
    logs = {name: namespace.log(name) for name in FRAMEWORKS}
    assert ours == {name: counted(log) for name, log in logs.items()} == dict.fromkeys(FRAMEWORKS, (16, 6, 6))
    paid_twice = sum(
        bool(re.search(r"refunds\W+2", json.dumps(call["shown"]))) for log in logs.values() for call in log
    )
    assert report["totals"]["repeatedSideEffects"] == paid_twice == 6 and report["verdict"] == "Failed"
    assert [row["calls"] for row in report["servers"]] == [24, 24]
