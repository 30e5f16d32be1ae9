//! Bar charts, in plain HTML.

use maud::{Markup, html};
use mcpfault_analysis::report::{Report, StageRow};

use crate::summary;

/// A bar, the part of it that is trouble, and what it says.
struct Bar {
    whole: f64,
    trouble: f64,
    label: String,
}

pub fn by_stage(report: &Report) -> Markup {
    let chart = |title: &str, least: f64, bar: fn(&StageRow) -> Option<Bar>| {
        let bars: Vec<_> = report.stages.iter().map(|stage| (&stage.name, bar(stage))).collect();
        let longest = bars.iter().filter_map(|(_, bar)| bar.as_ref()).map(|bar| bar.whole).fold(least, f64::max);
        let width = |value: f64| format!("width:{:.1}%", value.max(0.0) / longest * 100.0);
        html! { figure {
            figcaption { (title) }
            @for (stage, bar) in &bars {
                span { (stage) }
                div.bar { @if let Some(bar) = bar { i style=(width(bar.whole - bar.trouble)) {} i.trouble style=(width(bar.trouble)) {} } }
                span.number { (bar.as_ref().map_or("-", |bar| &bar.label)) }
            }
        } }
    };
    html! { section.charts {
        (chart("Calls, and those hit", 1.0, |stage| {
            let totals = &stage.figures.totals;
            Some(Bar { whole: totals.calls as f64, trouble: totals.faults as f64, label: format!("{} · {}", totals.calls, totals.faults) })
        }))
        (chart("Retries", 1.0, |stage| {
            let retries = stage.figures.totals.retries;
            Some(Bar { whole: retries as f64, trouble: retries as f64, label: retries.to_string() })
        }))
        (chart("Recovered, and not", 1.0, |stage| {
            stage.figures.recovery_share.map(|share| Bar { whole: 1.0, trouble: 1.0 - share.value, label: summary::recovered(&stage.figures.totals) })
        }))
        (chart("Tokens expected, and those beyond", 1.0, |stage| {
            stage.figures.totals.token_inflation.map(|times| Bar { whole: times, trouble: (times - 1.0).max(0.0), label: summary::inflation(&stage.figures.totals) })
        }))
    } }
}
