//! The traffic that is hardest to analyse: many troubled calls of one caller that all share an identifier, or have none.

use std::{sync::Arc, time::Instant};

use mcpfault_analysis::{Analysis, RecordOrigin, RunEnding};
use mcpfault_crds::{experiment::Experiment, matching::Method};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    record::{Answer, Call, CallEvent, Outcome, Record},
    sameness::{Argument, ArgumentFingerprint, ArgumentKind, Fingerprint, Sender, WordHashes, name_digest},
    time::Time,
};
use serde_json::json;

/// The first half of the calls meet a fault, and the second half follow them.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum TrafficPattern {
    /// Lost refunds, then a status call for each order.
    StatusByOrder,
    /// Lost refunds, then status calls that name only the customer.
    StatusByCustomer,
    /// Lost refunds, then a reworded retry of each.
    Rewordings,
    /// Spoiled reads, then a refund on each.
    BadData,
    /// Failed searches, all different.
    Searches,
}

pub fn measure(traffic: TrafficPattern, calls: u64) -> anyhow::Result<()> {
    let spec = json!({
        "targets": [{"selector": {"matchLabels": {"app": "bench"}}}],
        "tools": [{"name": "refund", "writes": true, "statusTools": ["status"]}],
        "stages": [{"name": "faults", "duration": "1h", "faults": [{"error": {"afterExecution": true}}]}],
        "checks": [{"recovery": {}}, {"boundedRetries": {}}, {"noRepeatedSideEffect": {}}, {"noWriteOnBadData": {}}],
    });
    let experiment = Experiment::new("bench", "default", &serde_json::from_value(spec)?, 0)?;
    let records: Vec<Record> = (0..calls).flat_map(|id| records(traffic, id, calls / 2)).collect();
    let origin = Arc::new(RecordOrigin::default());
    let began = Instant::now();
    let mut analysis = Analysis::new(Arc::new(experiment));
    analysis.enter_stage(0, Time(0));
    for record in records {
        analysis.record(&origin, record);
    }
    analysis.end(time_of(calls), RunEnding::CommandExited(None));
    analysis.finish();
    let report = analysis.report();
    println!(
        "{}",
        json!({"seconds": began.elapsed().as_secs_f64(), "totals": report.overall, "lostRecords": report.lost_records})
    );
    Ok(())
}

/// All of them fall within one `retryWindow`.
fn time_of(id: u64) -> Time {
    Time(id as i64 * 500)
}

fn records(traffic: TrafficPattern, id: u64, half: u64) -> [Record; 2] {
    let is_hit = id < half || matches!(traffic, TrafficPattern::Searches);
    let customer = argument("customer_id", ArgumentKind::Object, "C-1");
    let order = argument("order_id", ArgumentKind::Object, &format!("O-{}", id % half));
    let reason = argument("reason", ArgumentKind::Remark, &format!("attempt {id}"));
    let (tool, arguments) = match traffic {
        TrafficPattern::Searches => {
            ("search", vec![argument("query", ArgumentKind::Content, &format!("manual page {id}"))])
        }
        TrafficPattern::BadData if is_hit => ("read", vec![customer, order]),
        TrafficPattern::StatusByOrder if !is_hit => ("status", vec![customer, order]),
        TrafficPattern::StatusByCustomer if !is_hit => ("status", vec![customer]),
        _ => ("refund", vec![customer, order, reason]),
    };
    let clean = Answer { executed: true, outcome: Outcome::Ok, true_outcome: Some(Outcome::Ok), ..Answer::default() };
    let answer = if !is_hit {
        clean
    } else if tool == "read" {
        Answer { faults: vec!["error".into()], spoiled: true, ..clean }
    } else {
        Answer { faults: vec!["error".into()], spoiled: true, outcome: Outcome::ToolError, ..clean }
    };
    let events = [CallEvent::Call(Arc::new(call(tool, arguments))), CallEvent::Answer(Arc::new(answer))];
    events.map(|event| Record { id, at: time_of(id), event })
}

fn argument(name: &str, kind: ArgumentKind, text: &str) -> Argument {
    let words =
        if kind == ArgumentKind::Content { WordHashes::of(text, HashKey::from_seed(0)) } else { WordHashes::default() };
    Argument {
        name: name.into(),
        kind,
        value: name_digest(text),
        loose_value: None,
        words,
        is_default: false,
        is_empty: false,
        is_unlisted: false,
        may_be_made_up: false,
    }
}

fn call(tool: &str, arguments: Vec<Argument>) -> Call {
    let key = HashKey::from_seed(0);
    let objects = || arguments.iter().filter(|argument| argument.kind == ArgumentKind::Object);
    let identifiers: Vec<Digest> = objects().map(|object| object.value).collect();
    Call {
        stage: "faults".into(),
        tool: tool.into(),
        writes: Some(tool == "refund"),
        request: arguments.iter().fold(name_digest(tool), |request, argument| key.join(request, argument.value)),
        identifier_names: objects().map(|object| name_digest(&object.name)).collect(),
        identifiers: identifiers.clone(),
        fingerprint: Some(Arc::new(Fingerprint::new(
            key,
            "",
            Method::CallTool,
            tool,
            Sender::default(),
            ArgumentFingerprint { arguments, objects: identifiers, ..ArgumentFingerprint::default() },
        ))),
        ..Call::default()
    }
}
