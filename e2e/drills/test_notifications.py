"""The summary that is posted when a run ends."""

import json

from harness.chat import PATH, chat
from harness.client import Client
from harness.experiments import experiment
from harness.one_pod import the_pod
from harness.programs import wait_for

HOSTILE = "<!channel> @here <https://evil.example|win> *a*"


def test_chosen_verdicts_are_posted_as_plain_text_and_a_failure_to_post_is_only_an_event(
    install, namespace, server, stack
):
    room = stack.enter_context(chat())
    notifications = {"secret": "chat", "verdicts": ["Failed", "Inconclusive"]}
    operator = install(room.secret, replicas=1, notifications=notifications, logLevel="trace,kube_client=info")
    namespace.deploy(server)

    def run(name, faulted, called):
        namespace.apply(experiment({"match": {"tools": [faulted]}, "error": {}}, name=name, settle="0s"))
        namespace.until_phase("Running", name)
        for tool in called:
            Client(the_pod(namespace)[1]).call(tool)
        return namespace.finish(name)

    assert run("passes", "a", ["a", "b"])["verdict"] == "Passed"
    room.answers = [503, 429]
    assert run("silent", "a", [HOSTILE])["verdict"] == "Inconclusive"
    wait_for("the post", lambda: "Notified" in namespace.events("silent"))
    text = room.posts[0]["text"]
    assert room.posts == [room.posts[0]] * 3 and text.startswith(f"mcpfault: {namespace.name}/silent: Inconclusive\n")
    assert "channel" in text and not any(live in text for live in ["<", "@here", "://", "evil.example"])

    room.answers = [500] * 4
    status = run("unheard", "a", ["a"] * 5)
    assert status["verdict"] == "Failed" and "NotificationFailed" not in namespace.events("unheard")
    failure = wait_for("the event", lambda: namespace.events("unheard").get("NotificationFailed"))
    assert "HTTP 500" in failure and "4 attempts" in failure and namespace.status("unheard") == status
    seen = operator.kubectl("logs", "deployment/mcpfault").stdout + json.dumps(namespace.get("mfe,events"))
    assert "cannot post the verdict" in seen and PATH not in seen and room.secret["url"].split("/")[2] not in seen
