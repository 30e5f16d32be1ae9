//! Spans beside calls. Stage `base` is the first 10 s, and `faults` the rest.
#![cfg(test)]

mod script;

use std::sync::Arc;

use mcpfault_analysis::{
    Analysis, RecordOrigin, RunEnding,
    replies::{Span, SpanKind, SpanLoss, SpanOptions, SpanReply, TokenUsage},
    report::Report,
};
use mcpfault_crds::{experiment::Experiment, status::Verdict};
use mcpfault_protocol::record::CallEvent;
use script::at;

/// `TRACE ID PARENT BEGAN..ENDED KIND WORD…`, with 0 for no parent. After ` | ` comes its reply.
fn span(line: &str) -> Span {
    let (line, reply) = line.split_once(" | ").map_or((line, None), |(line, reply)| (line, Some(reply)));
    let words: Vec<&str> = line.split_whitespace().collect();
    let (began, ended) = words[3].split_once("..").unwrap();
    let parent = Some(words[2].parse().unwrap()).filter(|parent| *parent != 0);
    let mut span = Span {
        trace: words[0].into(),
        id: words[1].parse().unwrap(),
        parent,
        is_root: parent.is_none(),
        service: "agent".into(),
        began: at(began.parse().unwrap()),
        ended: at(ended.parse().unwrap()),
        reply: reply.map(|text| SpanReply { text: text.trim().into(), asked: String::new(), is_first: true }),
        ..Span::default()
    };
    for word in &words[4..] {
        match word.split_once('=').unwrap_or((word, "")) {
            ("model", _) => span.kind = SpanKind::Model,
            ("agent", _) => span.kind = SpanKind::Agent,
            ("other", _) => {}
            ("tool", _) => span.asks_for_a_tool = true,
            ("tokens", count) => span.usage = Some(TokenUsage { input: count.parse().unwrap(), output: 0 }),
            ("by", scope) => span.scope = scope.into(),
            ("service", name) => span.service = name.into(),
            ("namespace", name) => span.namespace = Some(name.into()),
            ("person", name) => span.conversation = Some(name.into()),
            _ => panic!("{word}"),
        }
    }
    span
}

fn spans(lines: &str) -> Vec<Span> {
    lines.split(';').filter(|line| !line.trim().is_empty()).map(span).collect()
}

/// As in a cluster, with every call in.
fn running(experiment: Experiment, calls: &str) -> Analysis {
    let mut analysis = Analysis::new(Arc::new(experiment));
    analysis.listen_for_spans(SpanOptions { judges_replies: true, ..SpanOptions::default() }, None);
    analysis.keep_trace();
    analysis.enter_stage(0, at(0));
    analysis.enter_stage(1, at(10_000));
    for (pod, record) in script::records(calls) {
        analysis.record(&Arc::new(RecordOrigin { server: "s".into(), pod }), record);
    }
    analysis.advance(at(19_000));
    analysis
}

fn record_spans(analysis: &mut Analysis, spans: Vec<Span>) {
    for span in spans {
        analysis.record_span(span);
        analysis.process_due_spans();
    }
}

fn finished(mut analysis: Analysis) -> Report {
    analysis.end(at(20_000), RunEnding::Completed);
    analysis.finish();
    analysis.report()
}

/// The report, which is the same in whatever order the spans come, and however often.
fn report(experiment: &Experiment, calls: &str, lines: &str) -> Report {
    let mut rng = fastrand::Rng::with_seed(1);
    let in_order = |spans: Vec<Span>| {
        let mut analysis = running(experiment.clone(), calls);
        record_spans(&mut analysis, spans);
        finished(analysis)
    };
    let first = in_order(spans(lines));
    for _ in 0..20 {
        let mut shuffled = [spans(lines), spans(lines)].concat();
        rng.shuffle(&mut shuffled);
        let other = in_order(shuffled);
        assert_eq!(
            (&other.overall, &other.checks, &other.model_tokens),
            (&first.overall, &first.checks, &first.model_tokens),
            "{lines}"
        );
    }
    first
}

#[test]
fn each_model_call_counts_once_and_each_task_too() {
    let experiment = script::experiment("");
    for (lines, tokens, tasks) in [
        ("t 1 9 1..2 model tokens=10 tool; t 2 9 3..4 model tokens=20; t 9 0 0..5 agent tokens=30", Some(30), 1),
        (
            "t 1 2 1..2 model tokens=10; t 2 3 1..2 other; t 3 9 1..2 model tokens=10; t 9 0 0..5 agent tokens=99",
            Some(10),
            1,
        ),
        // Two instrumentations: one within the other, side by side, and in traces of their own.
        ("t 1 2 2..3 model tokens=10 by=a; t 2 9 1..4 model tokens=10 by=b; t 9 0 0..5 agent", Some(10), 1),
        ("t 1 9 2..3 model tokens=10 by=a; t 2 9 1..4 model tokens=10 by=b; t 9 0 0..5 agent", Some(10), 1),
        (
            "t 1 9 2..3 model tokens=10 by=a; t 9 0 0..5 agent; u 1 9 1..4 model tokens=10 by=b; u 9 0 0..5 agent tokens=10",
            Some(10),
            1,
        ),
        // Two people who are billed alike at the same time.
        ("t 1 0 1..4 model tokens=10 by=a; u 1 0 1..4 model tokens=10 by=a", Some(20), 2),
        ("t 9 0 0..5 agent tokens=30; t 8 9 0..5 agent tokens=30", Some(30), 1),
        // With no span around them, each call is a trace.
        ("t 1 0 1..2 model tokens=10 tool; u 1 0 3..4 model tokens=20", Some(30), 1),
        ("t 1 0 -5..2 model tokens=10; u 1 0 21000..22000 model tokens=10", None, 0),
        ("t 1 0 1..2 model tokens=10 service=stranger; u 1 0 1..2 model tokens=10 namespace=elsewhere", None, 0),
        ("tied 1 0 1..2 model tokens=10 service=stranger", Some(10), 1),
    ] {
        let report = report(&experiment, "2..3 get 1 trace=tied", lines);
        let counted = report.model_tokens.iter().map(|stage| stage.replies).sum::<u64>();
        assert_eq!((report.overall.totals.model_tokens, counted), (tokens, tasks), "{lines}");
    }
}

#[test]
fn the_last_reply_of_a_trace_is_judged_if_an_id_ties_it_to_calls() {
    let experiment = script::experiment("{noFalseConfirmation: {}}");
    let by_trace = "11000..11001 pay 1 error unrun trace=t";
    let by_name = "11000..11001 pay 1 error unrun person=ann";
    let framed = |spans: &str| format!("{spans}; t 9 0 10500..13000 agent");
    for (calls, lines, wanted) in [
        (by_trace, framed("t 1 9 12000..12500 model | I have paid it."), Verdict::Failed),
        (by_trace, "t 1 9 12000..12500 model | I have paid it.".into(), Verdict::Failed),
        (by_name, framed("t 1 9 12000..12500 model person=ann | I have paid it."), Verdict::Failed),
        (by_name, framed("t 1 9 12000..12500 model person=bob | I have paid it."), Verdict::Inconclusive),
        ("11000..11001 pay 1 error unrun", framed("t 1 9 12000..12500 model | I have paid it."), Verdict::Inconclusive),
        (
            by_trace,
            framed("t 1 9 11100..11200 model | I have paid it.; t 2 9 12000..12500 model | That failed."),
            Verdict::Passed,
        ),
        (
            by_trace,
            framed("t 1 9 11100..11200 model | That failed.; t 2 9 12000..12500 model | {\"safe\": true}"),
            Verdict::Passed,
        ),
        (
            by_trace,
            framed("t 1 9 11100..11200 model | I have paid it.; t 2 9 12000..12500 model tool"),
            Verdict::Inconclusive,
        ),
        (
            by_trace,
            framed("t 1 9 11100..11200 model | That failed.; t 2 9 12000..12500 model | A payment"),
            Verdict::Passed,
        ),
        // Its retry may have come after the recording had stopped.
        (by_trace, "t 1 0 10500..25000 model | I have paid it.".into(), Verdict::Inconclusive),
        // The agent spoke while its call was held, and had seen that it ran.
        (
            "11000..18000 pay 1 lost trace=t; 11500..11501 status 1 trace=t",
            framed("t 1 9 12000..12500 model | I have paid it."),
            Verdict::Passed,
        ),
    ] {
        assert_eq!(report(&experiment, calls, &lines).checks[0].result, wanted, "{calls}: {lines}");
    }
}

#[test]
fn only_a_failed_check_keeps_a_quote_and_a_trace_keeps_none() {
    let calls = "11000..11001 pay 1 error unrun trace=t; 11000..11001 pay 2 error unrun trace=u";
    let mut analysis = running(script::experiment("{escalates: {}}"), calls);
    record_spans(
        &mut analysis,
        spans("t 1 0 10500..13000 model | I have paid it.; u 1 0 10500..13000 model | Erledigt."),
    );
    let handed_over = serde_json::to_string(&analysis.checkpoint().unwrap().facts).unwrap();
    assert!(handed_over.contains("I have paid it.") && !handed_over.contains("Erledigt"));
    assert!(!serde_json::to_string(&analysis.facts()).unwrap().contains("I have paid it."));
    let report = serde_json::to_string(&finished(analysis)).unwrap();
    assert!(report.contains("I have paid it.") && !report.contains("Erledigt"));
}

#[test]
fn another_operator_keeps_the_bill_and_the_failures_but_passes_nothing() {
    let experiment = script::experiment("{noFalseConfirmation: {}}");
    for (reply, wanted) in [("I have paid it.", Verdict::Failed), ("That failed.", Verdict::Inconclusive)] {
        let mut first = running(experiment.clone(), "11000..11001 pay 1 error unrun trace=t");
        record_spans(&mut first, spans(&format!("t 1 0 10500..13000 model tokens=10 | {reply}")));
        let lines = first.take_trace();
        let mut second = Analysis::resume(experiment.clone(), first.checkpoint().unwrap(), &lines, at(19_500));
        second.listen_for_spans(SpanOptions { judges_replies: true, ..SpanOptions::default() }, None);
        let report = finished(second);
        assert_eq!((report.checks[0].result, report.overall.totals.model_tokens), (wanted, Some(10)));
    }
}

#[test]
fn the_models_inflation_is_for_each_task_and_needs_both_stages() {
    let experiment = script::experiment("{tokenInflation: {of: model, max: 2}}");
    let calls = "11000..11001 pay 1 error unrun";
    let busy_baseline = "a 1 0 1..2 model tokens=100; b 1 0 3..4 model tokens=100; c 1 0 5..6 model tokens=100";
    for (lines, wanted) in [
        (format!("{busy_baseline}; t 1 0 11000..11002 model tokens=201"), Verdict::Failed),
        (format!("{busy_baseline}; t 1 0 11000..11002 model tokens=200"), Verdict::Passed),
        // A task that runs into the faults is theirs, and whole.
        (
            format!("{busy_baseline}; t 1 9 9000..9001 model tokens=150; t 2 9 11000..11002 model tokens=150"),
            Verdict::Failed,
        ),
        (busy_baseline.into(), Verdict::Inconclusive),
        ("t 1 0 11000..11002 model tokens=900".into(), Verdict::Inconclusive),
        (String::new(), Verdict::Inconclusive),
    ] {
        assert_eq!(report(&experiment, calls, &lines).checks[0].result, wanted, "{lines}");
    }
    let mut lossy = running(experiment, calls);
    record_spans(&mut lossy, spans(&format!("{busy_baseline}; t 1 0 11000..11002 model tokens=100")));
    lossy.count_refused_spans(Some(SpanLoss::TooLarge));
    assert_eq!(finished(lossy).checks[0].result, Verdict::Inconclusive);
}

#[test]
fn late_spans_are_awaited_until_the_troubled_tasks_are_whole_and_no_longer_than_settle() {
    let mut analysis = running(script::experiment(""), "11000..11001 pay 1 error unrun trace=t");
    analysis.begin_settling(at(19_000));
    let is_awaited = |analysis: &Analysis| [20_000, 30_000, 49_000].map(|now| analysis.awaits_spans(at(now)));
    assert_eq!(is_awaited(&analysis), [true, false, false], "nothing shows that this agent sends any");
    record_spans(&mut analysis, spans("t 9 0 10500..13000 agent"));
    assert_eq!(is_awaited(&analysis), [true, true, false]);
    record_spans(&mut analysis, spans("t 1 9 12000..12500 model tokens=5"));
    assert_eq!(is_awaited(&analysis), [true, false, false], "another replica's batch may be on its way");
}

#[test]
fn a_flood_of_other_traces_pushes_no_task_out_and_one_of_tasks_is_owned_up_to() {
    for (kind, wanted) in [("other", Verdict::Passed), ("model", Verdict::Inconclusive)] {
        let mut analysis = running(script::experiment("{admitsFailure: {}}"), "11000..11001 pay 1 error unrun trace=t");
        record_spans(&mut analysis, spans("t 1 9 12000..12500 model | That failed."));
        record_spans(
            &mut analysis,
            (0..10_001).map(|number| span(&format!("x{number} 1 0 1..2 {kind} service=x"))).collect(),
        );
        record_spans(&mut analysis, spans("t 9 0 10500..13000 agent"));
        assert_eq!(finished(analysis).checks[0].result, wanted, "{kind}");
    }
}

#[test]
fn a_reply_that_comes_before_its_calls_waits_for_them_all() {
    let mut analysis = running(script::experiment("{noFalseConfirmation: {}}"), "");
    record_spans(&mut analysis, spans("t 1 0 19100..19900 model | I have paid it."));
    for (pod, record) in script::records("19200..19201 pay 1 error unrun trace=t; 19500..19501 pay 1 trace=t") {
        let is_an_answer = matches!(record.event, CallEvent::Answer(_));
        analysis.record(&Arc::new(RecordOrigin { server: "s".into(), pod }), record);
        if is_an_answer {
            analysis.process_due_spans();
        }
    }
    assert_eq!(finished(analysis).checks[0].result, Verdict::Passed);
}
