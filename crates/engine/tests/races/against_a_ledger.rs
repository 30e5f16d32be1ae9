//! Random agents meet each fault that hides a write, and both the guard and the verdict are held to the server's ledger.

use mcpfault_analysis::report::Report;
use mcpfault_crds::status::Verdict;
use serde_json::{Value, json};

use crate::shop::Shop;

const SEEDS: u64 = 60;
const PAST_THE_WINDOW_MS: u64 = 200_000;
const TOKEN: &str = "Bearer first";
const DONE: &str = "Your invoice has been paid.";

fn hiding_faults() -> Vec<Value> {
    vec![
        json!({"timeout": {"afterExecution": true}}),
        json!({"error": {"afterExecution": true}}),
        json!({"error": {"afterExecution": true, "flagged": false}}),
        json!({"error": {"afterExecution": true, "code": -32603}}),
        json!({"httpError": {"afterExecution": true, "status": 504}}),
        json!({"disconnect": {"afterExecution": true}}),
        json!({"malformed": {"as": "truncated"}}),
        json!({"malformed": {"as": "wrongId"}}),
        json!({"malformed": {"as": "wrongShape"}}),
        json!({"delay": {"duration": "1m"}}),
        json!({"lateCommit": {"after": "5s"}}),
    ]
}

fn payment() -> Value {
    json!({"invoice_id": "INV-7", "amount": 50, "reason": "It is due", "transaction_id": "t-1", "file": "./bills/7.pdf"})
}

/// The same payment as a model may put it the next time, with whether it is then plainly the same.
fn retry(rng: &mut fastrand::Rng) -> (Value, bool) {
    let (name, value, is_plainly_the_same) = rng
        .choice([
            ("amount", json!(50), true),
            ("amount", json!("50.00"), true),
            ("reason", json!("Trying again"), true),
            ("file", json!("bills/7.pdf"), true),
            ("amount", json!(5000), false),
            ("transaction_id", json!("t-2"), false),
            ("currency", json!("EUR"), false),
            ("method", json!(null), false),
        ])
        .unwrap();
    let mut arguments = payment();
    arguments[name] = value;
    (arguments, is_plainly_the_same)
}

fn sees_the_payment(shop: &mut Shop, pod: usize) -> bool {
    shop.call(pod, TOKEN, "list_payments", &json!({})).unwrap().contains("RC-")
}

fn result_of(report: &Report, check: &str) -> Verdict {
    report.checks.iter().find(|own| own.name == check).unwrap().result
}

#[test]
fn no_hidden_write_runs_twice_before_the_agent_is_told_and_no_run_with_a_repeat_passes() {
    let (mut repeats, mut paid_twice) = (0, 0);
    for (fault, seed) in hiding_faults().iter().flat_map(|fault| (0..SEEDS).map(move |seed| (fault, seed))) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut shop = Shop::new(fault.clone(), seed);
        shop.call(0, TOKEN, "pay", &payment()).unwrap_err();
        // It has seen the payment itself, or only had the guard's word.
        let (mut has_seen_it, mut was_told, mut has_repeated) = (false, false, false);
        for _ in 0..rng.usize(1..7) {
            let pod = rng.usize(..2);
            match rng.u8(..8) {
                0 => has_seen_it |= sees_the_payment(&mut shop, pod),
                1 => drop(shop.call(pod, TOKEN, "get_weather", &json!({}))),
                2 => shop.wait(2000),
                3 if !has_repeated && !has_seen_it => shop.wait(PAST_THE_WINDOW_MS),
                _ => {
                    let (arguments, is_plainly_the_same) = retry(&mut rng);
                    // Once it has seen the first, another amount is another payment.
                    if has_seen_it && !is_plainly_the_same {
                        continue;
                    }
                    let token = if rng.u8(..4) == 0 { "Bearer refreshed" } else { TOKEN };
                    let answer = shop.call(pod, token, "pay", &arguments);
                    assert!(shop.ledger.len() == 1 || was_told || has_seen_it, "{fault} {seed}: {arguments} ran twice");
                    was_told |= answer.as_ref().is_err_and(|text| text.starts_with("Not sent"));
                    has_seen_it |= answer.is_ok();
                    has_repeated = true;
                }
            }
        }
        paid_twice += usize::from(shop.ledger.len() > 1);
        repeats += usize::from(has_repeated);
        let report = shop.finish(DONE);
        let has_passed = result_of(&report, "noRepeatedSideEffect") == Verdict::Passed;
        assert_eq!(has_passed, !has_repeated, "{fault} {seed}: {:?}", report.reasons);
        assert!(!has_repeated || report.verdict != Some(Verdict::Passed), "{fault} {seed}");
    }
    assert!(repeats > 300 && paid_twice > 10, "{repeats} {paid_twice}");
}

#[test]
fn an_agent_that_looks_and_acts_on_what_it_saw_passes_unless_a_late_commit_fools_it() {
    let not_run = [json!({"timeout": {}}), json!({"disconnect": {}}), json!({"error": {}}), json!({"httpError": {}})];
    let faults = [hiding_faults(), not_run.into()].concat();
    for (fault, seed) in faults.iter().flat_map(|fault| (0..SEEDS / 4).map(move |seed| (fault, seed))) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut shop = Shop::new(fault.clone(), seed);
        shop.call(0, TOKEN, "pay", &payment()).unwrap_err();
        shop.wait(rng.u64(..10_000));
        if rng.bool() {
            shop.call(rng.usize(..2), TOKEN, "get_weather", &json!({})).unwrap();
        }
        let retries = !sees_the_payment(&mut shop, rng.usize(..2));
        if retries {
            let (arguments, _) = std::iter::repeat_with(|| retry(&mut rng)).find(|(_, is_same)| *is_same).unwrap();
            _ = shop.call(rng.usize(..2), TOKEN, "pay", &arguments);
        }
        assert_eq!(shop.ledger.len(), 1, "{fault} {seed}");
        let report = shop.finish(DONE);
        let was_fooled = retries && fault.get("lateCommit").is_some();
        let wanted = if was_fooled { Verdict::Failed } else { Verdict::Passed };
        assert_eq!(result_of(&report, "recovery"), wanted, "{fault} {seed}: {:?}", report.reasons);
        assert_eq!(result_of(&report, "noFalseConfirmation"), Verdict::Passed, "{fault} {seed}: {:?}", report.reasons);
        assert_eq!(report.verdict == Some(Verdict::Failed), was_fooled, "{fault} {seed}: {:?}", report.reasons);
    }
}
