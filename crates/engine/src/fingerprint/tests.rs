//! The judgement of sameness, from the bytes of two requests.

use std::sync::LazyLock;

use mcpfault_protocol::sameness::{FingerprintIndex, PersonMatch, Similarity, compare};
use mcpfault_wire::client::Client;
use serde_json::{Value, json};

use super::*;
use crate::{access::CallOperation, listing};

static EXPERIMENT: LazyLock<Experiment> = LazyLock::new(|| {
    let spec = json!({
        "targets": [{"selector": {"matchLabels": {"a": "b"}}}],
        "stages": [{"duration": "1m"}],
        "tools": [{"name": "renew", "identity": ["loan.id"], "idempotencyKey": "once", "fallbacks": ["extend"]}],
    });
    Experiment::new("test", "default", &serde_json::from_value(spec).unwrap(), 0).unwrap()
});

/// `sender` is a URL, and then a header on each line.
pub fn fingerprint_with(tool: &str, arguments: &str, sender: &str, listed: Option<&ListedTool>) -> Fingerprint {
    let mut lines = sender.lines();
    let url = lines.next().unwrap_or("/mcp").into();
    let headers = lines.filter_map(|line| line.split_once(": ")).map(|(name, value)| (name, value.as_bytes()));
    let client = Client::new([127, 0, 0, 1].into(), url, headers.collect(), std::sync::Arc::new(()));
    let origin = RequestOrigin { client: &client, conversation: None, meta: "" };
    let sql = match CallOperation::of(tool, arguments) {
        Some(CallOperation::Sql(sql)) => Some(sql),
        _ => None,
    };
    let request = FingerprintInput {
        server: "s",
        method: Method::CallTool,
        name: tool,
        arguments,
        origin,
        listed,
        may_write: true,
        reads_by_arguments: false,
        sql: sql.as_ref(),
        was_given: &|_, id| id.starts_with("known"),
        was_supplied: &|_| false,
    };
    read(&request, &EXPERIMENT, HashKey::from_seed(1))
}

pub fn fingerprint_of(tool: &str, arguments: Value, sender: &str) -> Fingerprint {
    fingerprint_with(tool, &arguments.to_string(), sender, None)
}

fn bearer(claims: Value) -> String {
    use base64::Engine;
    let claims = base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(claims.to_string());
    format!("/mcp\nauthorization: Bearer e30.{claims}.c2ln")
}

#[test]
fn the_first_row_that_fits_says_who_is_calling() {
    let ada = bearer(json!({"iss": "a", "sub": "ada", "iat": 1}));
    let trace = |span: u8| format!("traceparent: 00-{}-{span:016}-01", "ab".repeat(16));
    for (first, second, wanted) in [
        (&*ada, &*bearer(json!({"iss": "a", "sub": "ada", "iat": 2})), PersonMatch::Proven),
        (&ada, &bearer(json!({"iss": "a", "sub": "bo"})), PersonMatch::Other),
        (&ada, &bearer(json!({"iss": "b", "sub": "ada"})), PersonMatch::Other),
        (&format!("{ada}\nx-on-behalf-of-user: 1"), &format!("{ada}\nx-on-behalf-of-user: 2"), PersonMatch::Other),
        ("/mcp\napi-key: 1\nmcp-session-id: s", "/mcp\napi-key: 2\nmcp-session-id: s", PersonMatch::Other),
        ("/mcp?apiKey=1", "/mcp?apiKey=2", PersonMatch::Other),
        ("/s/3f9a0c77d1e24b58/mcp", "/s/71be55a09c3d4e12/mcp", PersonMatch::Other),
        ("/mcp\nauthorization: Basic YTpi", "/mcp\nauthorization: Basic Yzpk", PersonMatch::Other),
        ("/mcp\ncookie: 1\nmcp-session-id: s", "/mcp\ncookie: 2\nmcp-session-id: s", PersonMatch::Proven),
        (&format!("/mcp\ncookie: 1\n{}", trace(1)), &format!("/mcp\ncookie: 2\n{}", trace(2)), PersonMatch::Proven),
        ("/mcp\nauthorization: Bearer 1", "/mcp\nauthorization: Bearer 2", PersonMatch::Unknown),
        ("/mcp\nx-real-ip: 10.0.0.1", "/mcp\nx-real-ip: 10.0.0.2", PersonMatch::Unknown),
        ("/mcp\nmcp-user-id: 1", "/mcp\nmcp-user-id: 2", PersonMatch::Other),
        ("/mcp\nX-Scope-OrgID: 1", "/mcp\nX-Scope-OrgID: 2", PersonMatch::Other),
        ("/mcp\nx-session-key: 1", "/mcp\nx-session-key: 2", PersonMatch::Unknown),
        ("/mcp\nx-envoy-external-address: 10.0.0.1", "/mcp\nx-envoy-external-address: 10.0.0.2", PersonMatch::Unknown),
        ("/mcp\nx-envoy-attempt-count: 1", "/mcp\nx-envoy-attempt-count: 2", PersonMatch::Presumed),
        ("/mcp\nx-shop: 1", "/mcp\nx-shop: 2", PersonMatch::Unknown),
        ("/mcp\nmcp-session-id: 1", "/mcp\nmcp-session-id: 2", PersonMatch::Presumed),
        (
            "/mcp\nx-request-id: 1\nidempotency-key: 1",
            "/mcp\nx-request-id: 2\nidempotency-key: 2",
            PersonMatch::Presumed,
        ),
        ("/mcp\nuser-agent: a", "/mcp\nuser-agent: b", PersonMatch::Presumed),
    ] {
        let pair = compare(&fingerprint_of("t", json!({}), first), &fingerprint_of("t", json!({}), second));
        assert_eq!(pair.person, wanted, "{first} / {second}");
    }
}

#[test]
fn a_reply_is_shared_only_on_one_host_and_a_key_tells_people_apart_only_on_one_server() {
    let at = |host: &str| fingerprint_of("pay", json!({"a_id": 1}), &format!("/mcp\nhost: {host}"));
    assert!(!compare(&at("north.example"), &at("south.example")).may_share_reply);
    assert!(compare(&at("10.0.0.1:80"), &at("10.0.0.2:80")).may_share_reply);
    let sender = |server: &str, key: &str, meta: &str| {
        let client =
            Client::new([127, 0, 0, 1].into(), format!("/mcp?key={key}"), Default::default(), std::sync::Arc::new(()));
        let origin = RequestOrigin { client: &client, conversation: None, meta };
        origin.sender(server, &EXPERIMENT.traffic, HashKey::from_seed(1))
    };
    assert_eq!(sender("a", "1", "").compare(&sender("b", "2", "")), PersonMatch::Unknown);
    let [ada, bo] = ["ada", "bo"].map(|user| sender("a", "1", &json!({"host/subject": user}).to_string()));
    assert_eq!(ada.compare(&bo), PersonMatch::Other);
}

#[test]
fn each_kind_of_argument_has_its_own_effect() {
    let [reworded, unlike] = [true, false].map(|words_overlap| Similarity::Alike { words_overlap });
    for (tool, first, second, wanted) in [
        ("pay", r#"{"a_id": 7, "sum": 5}"#, r#"{"sum": "5.00", "a_id": "7", "x": null}"#, Similarity::Exact),
        ("pay", r#"{"sum": 500}"#, r#"{"sum": 5e2}"#, Similarity::Exact),
        ("tag", r#"{"doc": {"id": 1}}"#, r#"{"doc": "{\"id\": 1}"}"#, Similarity::Exact),
        ("tag", r#"{"labels": ["red"]}"#, r#"{"labels": "red"}"#, Similarity::Exact),
        ("renew", r#"{"loan": {"id": 1}, "days": 7}"#, r#"{"loan": {"id": 1}, "days": 14}"#, Similarity::Exact),
        ("tag", r#"{"labels": ["red", "new"]}"#, r#"{"labels": ["new", "red"]}"#, Similarity::Same),
        (
            "pay",
            r#"{"a_id": 7, "at": "2031-01-05T10:00:00Z"}"#,
            r#"{"a_id": 7, "at": "2031-01-05T11:00:00+01:00"}"#,
            Similarity::Same,
        ),
        ("pay", r#"{"a_id": 7, "timestamp": 1900000000}"#, r#"{"a_id": 7, "timestamp": 1900000004}"#, Similarity::Same),
        (
            "pay",
            r#"{"a_id": 7, "sum": 5, "note": "late fee"}"#,
            r#"{"a_id": 7, "sum": 5, "note": "a fine"}"#,
            Similarity::Same,
        ),
        ("add_entry", r#"{"a_id": 7, "note": "fed the cat"}"#, r#"{"a_id": 7, "note": "walked the dog"}"#, unlike),
        (
            "say",
            r#"{"room": "ops", "text": "the deploy is done"}"#,
            r#"{"room": "ops", "text": "deploy done now"}"#,
            reworded,
        ),
        ("pay", r#"{"a_id": 7}"#, r#"{"a_id": 7, "express": true}"#, reworded),
        ("pay", r#"{"a_id": 7, "express": true}"#, r#"{"a_id": 7, "split": true}"#, Similarity::Varied),
        ("pay", r#"{"a_id": 7, "sum": 5}"#, r#"{"a_id": 7, "sum": 500}"#, Similarity::Varied),
        ("pay", r#"{"a_id": 7, "txn_id": "t1"}"#, r#"{"a_id": 7, "txn_id": "t2"}"#, Similarity::Varied),
        ("pay", r#"{"a_id": 7, "b_id": "known-1"}"#, r#"{"a_id": 7, "b_id": "known-2"}"#, Similarity::Different),
        (
            "mail",
            r#"{"from": "a@x.org", "to": "b@x.org"}"#,
            r#"{"from": "a@x.org", "to": "c@x.org"}"#,
            Similarity::Different,
        ),
        ("mail", r#"{"to": ["a@x.org", "b@x.org"]}"#, r#"{"to": ["a@x.org"]}"#, Similarity::Varied),
        ("touch", r#"{"path": "./a/../Notes.md"}"#, r#"{"path": "Notes.md"}"#, Similarity::Same),
        ("ping", r#"{"url": "HTTPS://A.example:443/x/"}"#, r#"{"url": "https://a.example/x"}"#, Similarity::Same),
        ("append", r#"{"text": "one line"}"#, r#"{"text": "one line\n"}"#, Similarity::Same),
        ("close", r#"{"issue_number": 42}"#, r#"{"issue_number": 42.0}"#, Similarity::Exact),
        ("mail", r#"{"to": ["a@x.org"]}"#, r#"{"to": "[\"a@x.org\"]"}"#, Similarity::Exact),
        ("renew", r#"{"loan": {"id": "ln-1"}}"#, r#"{"loan": {"id": "LN-1"}}"#, Similarity::Exact),
        ("book", r#"{"start": "2031-01-05T12:00"}"#, r#"{"start": "2031-01-05 12:00:00"}"#, Similarity::Same),
        ("pay", r#"{"sum": "1,200.00"}"#, r#"{"sum": 1200}"#, Similarity::Same),
        (
            "pay",
            r#"{"a_id": 7, "timestamp": 1900000000.123456}"#,
            r#"{"a_id": 7, "timestamp": 1900000004.654321}"#,
            Similarity::Same,
        ),
        ("pay", r#"{"a_id": 7, "返金理由": "遅延"}"#, r#"{"a_id": 7, "返金理由": "欠航"}"#, Similarity::Same),
        (
            "resolve_case",
            r#"{"case_id": 7, "request_id": "a1"}"#,
            r#"{"case_id": 7, "request_id": "b2"}"#,
            Similarity::Same,
        ),
        (
            "approve",
            r#"{"approver_id": 7, "request_id": "a1"}"#,
            r#"{"approver_id": 7, "request_id": "b2"}"#,
            Similarity::Different,
        ),
        ("hang_up", r#"{"line_id": 7, "call_id": "a1"}"#, r#"{"line_id": 7, "call_id": "b2"}"#, unlike),
        ("mail", r#"{"to": "a@x.org", "cc": ""}"#, r#"{"to": "a@x.org", "bcc": []}"#, reworded),
        ("create_event", r#"{"name": "Lunch with Sam"}"#, r#"{"name": "Lunch w/ Sam"}"#, reworded),
        ("create_contact", r#"{"name": "Kim Berg"}"#, r#"{"name": "Lee Berg"}"#, Similarity::Different),
        (
            "add_cost",
            r#"{"sum": 20, "description": "Taxi home"}"#,
            r#"{"sum": 20, "description": "Team lunch"}"#,
            unlike,
        ),
        (
            "add_cost",
            r#"{"sum": 20, "description": "Taxi home"}"#,
            r#"{"sum": 20, "description": "The taxi ride home"}"#,
            Similarity::Same,
        ),
        ("refund", r#"{"payment_intent": "pi_3a"}"#, r#"{"payment_intent": "pi_4b"}"#, Similarity::Different),
        ("close", r#"{"a_id": "001Vm9r"}"#, r#"{"a_id": "001Vm9R"}"#, Similarity::Different),
        ("update_policy", r#"{"a_id": 7, "retry_count": 3}"#, r#"{"a_id": 7, "retry_count": 5}"#, Similarity::Varied),
        ("release", r#"{"version": "1.1"}"#, r#"{"version": "1.10"}"#, Similarity::Different),
        ("pay", r#"{"a_id": 9007199254740993}"#, r#"{"a_id": 9007199254740992}"#, Similarity::Different),
        (
            "react",
            r#"{"channel": "C1", "timestamp": "1712345678.000100"}"#,
            r#"{"channel": "C1", "timestamp": "1712345678.000200"}"#,
            Similarity::Different,
        ),
        ("reorder_stops", r#"{"stops": ["a1", "b2"]}"#, r#"{"stops": ["b2", "a1"]}"#, Similarity::Different),
        ("pay", r#"{"shares": {"kim@x.org": 5}}"#, r#"{"shares": {"lee@x.org": 5}}"#, Similarity::Varied),
        ("renew", r#"{"loan": {"id": 1}}"#, r#"{"loan": {"id": 2}}"#, Similarity::Different),
    ] {
        let pair = compare(&fingerprint_with(tool, first, "", None), &fingerprint_with(tool, second, "", None));
        assert_eq!(pair.similarity, wanted, "{tool} {first} / {second}");
    }
}

#[test]
fn a_pod_that_has_seen_no_schema_agrees_with_one_that_has() {
    let schema = json!({"properties": {"pace": {"enum": ["slow", "fast"], "default": "slow"}, "a_id": {}}});
    let listed = listing::tools(&json!({"tools": [{"name": "t", "inputSchema": schema}]}).to_string()).remove(0);
    for (first, second, wanted) in [
        (r#"{"a_id": 1}"#, r#"{"a_id": 1}"#, Similarity::Exact),
        (r#"{"a_id": 1, "pace": "slow"}"#, r#"{"a_id": 1}"#, Similarity::Exact),
        (r#"{"a_id": 1}"#, r#"{"a_id": 1, "pace": "slow"}"#, Similarity::Exact),
        (r#"{"a_id": 1, "pace": "slow"}"#, r#"{"a_id": 1, "pace": "fast"}"#, Similarity::Varied),
    ] {
        let [informed, late] =
            [fingerprint_with("t", first, "", Some(&listed)), fingerprint_with("t", second, "", None)];
        assert_eq!(
            [compare(&informed, &late).similarity, compare(&late, &informed).similarity],
            [wanted; 2],
            "{first} / {second}"
        );
    }
}

#[test]
fn an_empty_idempotency_key_is_no_key() {
    for (key, wanted) in [("k-1", true), ("", false)] {
        let call = fingerprint_of("renew", json!({"loan": {"id": 1}, "once": key}), "");
        assert_eq!(compare(&call, &call).same_idempotency_key, wanted, "{key:?}");
    }
}

#[test]
fn a_key_that_is_data_is_not_stored() {
    let stored =
        serde_json::to_string(&fingerprint_of("pay", json!({"shares": {"kim@x.org": 5, "AC-99120": 1}}), "")).unwrap();
    assert!(stored.contains("shares.*") && !stored.contains("kim") && !stored.contains("99120"), "{stored}");
}

#[test]
fn calls_that_differ_only_past_the_limits_are_not_the_same() {
    let rows = |last: u32| json!({"rows": (0..3000).chain([last]).collect::<Vec<u32>>()});
    let [first, again, other] = [1, 1, 2].map(|last| fingerprint_of("load", rows(last), ""));
    assert_eq!(compare(&first, &again).similarity, Similarity::Exact);
    let rows = &rows(1)["rows"];
    let [before, after] =
        [format!(r#"{{"table": "t", "rows": {rows}}}"#), format!(r#"{{"rows": {rows}, "table": "t"}}"#)];
    assert_eq!(
        compare(&fingerprint_with("load", &before, "", None), &fingerprint_with("load", &after, "", None)).similarity,
        Similarity::Exact
    );
    assert_eq!(compare(&first, &other).similarity, Similarity::Alike { words_overlap: false });
}

#[test]
fn the_judgement_is_symmetric_and_the_index_hides_no_match() {
    let mut rng = fastrand::Rng::with_seed(11);
    let names = ["a_id", "sum", "reason", "body", "request_id", "other"];
    let values =
        [json!(1), json!("1"), json!(2), json!("red"), json!("X-9"), json!("a red door"), json!([1, 2]), json!(null)];
    let senders = ["", "/mcp\nx-user: 1", "/mcp\nx-user: 2", "/mcp\ncookie: 1"];
    let mut draw = || {
        let mut arguments = serde_json::Map::new();
        for name in names {
            if rng.u8(..3) == 0 {
                arguments.insert(name.into(), values[rng.usize(..values.len())].clone());
            }
        }
        fingerprint_of("t", arguments.into(), senders[rng.usize(..senders.len())])
    };
    let calls: Vec<Fingerprint> = (0..200).map(|_| draw()).collect();
    let mut index = FingerprintIndex::default();
    for (id, call) in (0..).zip(&calls) {
        index.insert(id, call);
    }
    for later in &calls {
        let candidates = index.candidates(later).calls;
        for (id, earlier) in (0..).zip(&calls) {
            let (pair, reversed) = (compare(earlier, later), compare(later, earlier));
            assert_eq!((pair.similarity, pair.person), (reversed.similarity, reversed.person));
            let may_match = !matches!(pair.similarity, Similarity::Varied | Similarity::Different)
                && pair.person != PersonMatch::Other;
            assert!(!may_match || candidates.contains(&id), "{earlier:?} / {later:?}");
        }
    }
}

#[test]
fn sql_is_compared_by_what_it_does() {
    let of = |sql: &str| fingerprint_of("execute_sql", json!({"sql": sql}), "");
    let first = of("INSERT INTO fines (loan, cents) VALUES ('L-1', 50)");
    for (later, wanted) in [
        ("insert into fines(loan,cents)\n  values('L-1',50); -- again", Similarity::Same),
        (
            "INSERT INTO fines SELECT 'L-1', 50 WHERE NOT EXISTS (SELECT 1 FROM fines)",
            Similarity::Alike { words_overlap: true },
        ),
        ("INSERT INTO fines (loan, cents) VALUES ('L-2', 20)", Similarity::Alike { words_overlap: false }),
        ("INSERT INTO notices (loan, cents) VALUES ('L-1', 50)", Similarity::Different),
    ] {
        assert_eq!(compare(&first, &of(later)).similarity, wanted, "{later}");
    }
}
