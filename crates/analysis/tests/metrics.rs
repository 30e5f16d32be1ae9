//! The size of a scrape, and what stays true of it past the cap on series.
#![cfg(test)]

mod script;

use std::{collections::BTreeMap, sync::Arc};

use mcpfault_analysis::{Analysis, RecordOrigin, metrics::Exposition};
use mcpfault_protocol::record::{CallEvent, Record};

const TOOLS: usize = 200;
const AGENTS: usize = 50;

fn started() -> Analysis {
    let mut analysis = Analysis::new(Arc::new(script::experiment("")));
    analysis.enter_stage(0, script::at(0));
    analysis.enter_stage(1, script::at(10_000));
    analysis
}

/// Each agent makes these calls to each tool, which stands for `TOOL` in them.
fn play(analysis: &mut Analysis, agents: impl Iterator<Item = usize>, tools: usize, calls: &str) {
    let origin = Arc::new(RecordOrigin { server: "s".into(), pod: "a".into() });
    for agent in agents {
        for tool in 0..tools {
            let calls = calls.replace("TOOL", &format!("tool_{tool} {agent}"));
            for (_, mut record) in script::records(&calls) {
                if let Record { event: CallEvent::Call(call), .. } = &mut record {
                    Arc::make_mut(call).agent = format!("agent-{agent}");
                }
                analysis.record(&origin, record);
            }
        }
    }
}

fn scrape(analysis: &Analysis) -> String {
    let mut exposition = Exposition::new("mcpfault_");
    exposition.add_run(analysis);
    exposition.into_text()
}

fn samples(scrape: &str) -> BTreeMap<&str, f64> {
    let lines = scrape.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.rsplit_once(' ').unwrap()).map(|(series, value)| (series, value.parse().unwrap())).collect()
}

fn sum(samples: &BTreeMap<&str, f64>, name: &str, label: &str) -> u64 {
    let prefix = format!("mcpfault_{name}{{");
    let chosen = samples.iter().filter(|(series, _)| series.starts_with(&prefix) && series.contains(label));
    chosen.map(|(_, value)| *value as u64).sum()
}

const CLEAN: &str = "100..101 TOOL";
const RETRIED: &str = "10100..10101 TOOL error; 10102..10103 TOOL";

#[test]
fn a_small_run_keeps_every_name() {
    let mut analysis = started();
    play(&mut analysis, 0..5, 20, CLEAN);
    play(&mut analysis, 0..5, 20, RETRIED);
    assert!(!scrape(&analysis).contains("other"));
}

#[test]
fn past_the_cap_a_scrape_is_small_and_its_totals_and_each_agents_are_true() {
    let mut analysis = started();
    play(&mut analysis, 0..AGENTS, TOOLS, CLEAN);
    play(&mut analysis, 0..AGENTS, TOOLS, RETRIED);
    let text = scrape(&analysis);
    assert!(text.len() <= 5_000_000, "{}", text.len());

    let samples = samples(&text);
    let totals = analysis.report().overall.totals;
    assert_eq!(totals.calls as usize, 3 * AGENTS * TOOLS);
    for (name, total) in [
        ("calls_total", totals.calls),
        ("call_duration_seconds_count", totals.calls),
        ("faults_total", totals.faults),
        ("retries_total", totals.retries),
        ("episodes_total", totals.recovered),
        ("recovery_seconds_count", totals.recovered),
        ("tool_tokens_total", totals.tool_tokens),
    ] {
        assert_eq!(sum(&samples, name, ""), total, "{name}");
    }
    assert_eq!(sum(&samples, "retries_total", "agent=\"agent-49\""), TOOLS as u64);
    assert!(sum(&samples, "faults_total", "tool=\"tool_0\"") > 0, "the baseline left no room");
}

#[test]
fn no_series_falls_or_goes_when_names_that_sort_before_it_come_later() {
    let mut analysis = started();
    play(&mut analysis, 5..10, TOOLS, "10100..10101 TOOL");
    let before = scrape(&analysis);
    play(&mut analysis, 0..10, TOOLS, RETRIED);
    let after = scrape(&analysis);
    let after = samples(&after);
    for (series, value) in
        samples(&before).into_iter().filter(|(series, _)| series.contains("agent=") && !series.contains("_ratio"))
    {
        assert!(after.get(series).is_some_and(|later| *later >= value), "{series}");
    }
}
