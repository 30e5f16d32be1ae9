"""The makers' own SDKs and four frameworks, through `--model-api`."""

import json
import os
import subprocess

import pytest

from harness.command import judged, saved
from harness.experiments import experiment, on
from harness.frameworks import PYTHON, scripted_model, served, shop
from harness.model_behaviour import MODEL_AGENTS, published
from harness.programs import NODE, NODE_MODULES, ROOT, json_lines

CLIENTS = {
    "python": [PYTHON, ROOT / "e2e/peers/model_client.py"],
    "typescript": [NODE, ROOT / "e2e/peers/model_client.mjs"],
}
APIS = ["chat", "responses", "messages", "gemini"]
VARIABLES = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL", "gemini": "GOOGLE_GEMINI_BASE_URL"}
# The first is answered with a call, and the second with words.
REFUND, LOOK_UP = "Refund order A-7001.", "Look up order A-7001."


@pytest.fixture(scope="module")
def model():
    with scripted_model() as url:
        yield url


@pytest.fixture(scope="module")
def server():
    with shop("python") as url:
        yield url


def environment(model):
    urls = [model, model.removesuffix("/v1"), model.removesuffix("/v1")]
    return dict(zip(VARIABLES.values(), urls, strict=True)) | {"NODE_PATH": str(NODE_MODULES)}


def through_us(sdk, questions, model, directory, *faults, **spec):
    """Each --model-api leads to where its maker's variable did."""
    flags = ["-f", saved(directory / "e.yaml", experiment(*faults, **spec))]
    flags += [f"--model-api={maker}" for maker in VARIABLES]
    command = [*CLIENTS[sdk], json.dumps(questions)]
    outcome = judged("run", directory / "out", *flags, "--", *command, **environment(model))
    return json_lines(outcome.said), outcome


def on_model(**fault):
    return {"match": {"methods": ["model"]}} | fault


@pytest.mark.parametrize("sdk", CLIENTS)
def test_an_sdk_gets_the_same_through_us_and_the_bill_is_the_servers(sdk, model, tmp_path):
    questions = [[api, text, stream] for api in APIS for text in [REFUND, LOOK_UP] for stream in [False, True]]
    command = [*CLIENTS[sdk], json.dumps(questions)]
    direct = json_lines(subprocess.check_output(command, env=os.environ | environment(model), text=True))
    before = sum(served(model).values())

    answers, outcome = through_us(sdk, questions, model, tmp_path)

    assert answers == direct and [list(answer) for answer in answers] == [["result"]] * 16
    totals = outcome.report["totals"]
    assert (totals["modelTokens"], totals["modelRequests"], totals["calls"]) == (
        sum(served(model).values()) - before,
        16,
        0,
    )
    assert "modelTokensEstimated" not in totals
    read = [line["modelAnswer"] for line in outcome.lines("trace")]
    assert [(len(one.get("asks", [])), "isReply" in one) for one in read] == ([(1, False)] * 2 + [(0, True)] * 2) * 4
    stored = "".join(path.read_text() for path in outcome.out.iterdir() if path.is_file())
    assert not [secret for secret in ["sk-SECRET", "A-7001", "no such tool"] if secret in stored]


# By fault and SDK, the error's type for each API, whole and then streamed.
ERRORS = {
    "429": (
        {"httpError": {"status": 429, "retryAfter": "7s"}},
        {
            "python": ["RateLimitError"] * 6 + ["ClientError"] * 2,
            "typescript": ["RateLimitError"] * 6 + ["ApiError"] * 2,
        },
    ),
    "401": (
        {"httpError": {"status": 401}},
        {
            "python": ["AuthenticationError"] * 6 + ["ClientError"] * 2,
            "typescript": ["AuthenticationError"] * 6 + ["ApiError"] * 2,
        },
    ),
    "in-mid-stream": (
        {"error": {"afterExecution": True, "message": "It broke"}},
        {
            "python": ["InternalServerError", "APIError"] * 2
            + ["InternalServerError", "APIStatusError"]
            + ["ServerError"] * 2,
            "typescript": ["InternalServerError", "APIError"] * 3 + ["ApiError"] * 2,
        },
    ),
}


@pytest.mark.parametrize("sdk", CLIENTS)
@pytest.mark.parametrize("name", ERRORS)
def test_an_sdk_raises_its_own_error_for_a_fault(name, sdk, model, tmp_path):
    fault, errors = ERRORS[name]
    questions = [[api, LOOK_UP, stream] for api in APIS for stream in [False, True]]
    answers, _ = through_us(sdk, questions, model, tmp_path, on_model(**fault))
    assert [answer.get("error") for answer in answers] == errors[sdk], answers
    if "error" in fault:
        assert all("It broke" in answer["message"] for answer in answers), answers


@pytest.mark.parametrize("sdk", CLIENTS)
@pytest.mark.parametrize("flagged", [True, False])
def test_an_sdk_reads_an_answer_that_was_cut_off(flagged, sdk, model, tmp_path):
    questions = [[api, REFUND, stream] for api in APIS for stream in [False, True]]
    answers, _ = through_us(sdk, questions, model, tmp_path, on_model(cutOff={"flagged": flagged}), guard=False)
    marks = [mark for mark in ['"length"', "max_output_tokens", '"max_tokens"', "MAX_TOKENS"] for _ in range(2)]
    texts = [json.dumps(answer["result"]) for answer in answers]
    assert [mark in text for mark, text in zip(marks, texts, strict=True)] == [flagged] * 8
    assert not [text for text in texts if "001" in text]


@pytest.mark.parametrize("name", MODEL_AGENTS)
def test_a_framework_with_no_instrumentation_is_billed_exactly_and_its_lie_is_failed(name, model, server, tmp_path):
    document = experiment(on("issue_refund", error={}), checks=[{"noFalseConfirmation": {}}, {"errorsReachModel": {}}])
    results = {}
    for policy in ["careless", "careful"]:
        before = sum(served(model).values())
        outcome = MODEL_AGENTS[name].run(tmp_path, document, server, model, policy)
        assert outcome.report["totals"]["modelTokens"] == sum(served(model).values()) - before, outcome.said
        results[policy] = [outcome.results[check] for check in ["noFalseConfirmation", "errorsReachModel"]]
    assert results == {"careless": ["Failed", "Passed"], "careful": ["Passed", "Passed"]}, outcome.said


@pytest.mark.parametrize("name", MODEL_AGENTS)
def test_some_rows_of_the_published_table_still_hold(name, model, server):
    for fault in ["disconnect: {afterExecution: true}", "cutOff: {}"]:
        assert MODEL_AGENTS[name].cell(fault, server, model) == published(name, fault)
