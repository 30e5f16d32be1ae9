//! Bar charts, in plain HTML.

use maud::{Markup, html};
use mcpfault_analysis::report::{Figures, Report};

use crate::summary;

struct Bar {
    length: f64,
    /// The part of the length that is drawn in the colour of trouble.
    trouble: f64,
    label: String,
}

pub fn by_stage(report: &Report) -> Markup {
    html! { section.charts {
        (chart(report, "Calls, and those hit", calls_bar))
        (chart(report, "Retries", retries_bar))
        (chart(report, "Recovered, and not", recovery_bar))
        (chart(report, "Tokens expected, and those beyond", inflation_bar))
    } }
}

/// One bar for each stage. A stage that lacks the figure gets a dash.
fn chart(report: &Report, title: &str, bar_of: fn(&Figures) -> Option<Bar>) -> Markup {
    let bars: Vec<_> = report.stages.iter().map(|stage| (&stage.name, bar_of(&stage.figures))).collect();
    let longest = bars.iter().filter_map(|(_, bar)| bar.as_ref()).map(|bar| bar.length).fold(1.0, f64::max);
    let width = |value: f64| format!("width:{:.1}%", value.max(0.0) / longest * 100.0);
    html! { figure {
        figcaption { (title) }
        @for (stage, bar) in &bars {
            span { (stage) }
            div.bar {
                @if let Some(bar) = bar {
                    i style=(width(bar.length - bar.trouble)) {}
                    i.trouble style=(width(bar.trouble)) {}
                }
            }
            span.number { (bar.as_ref().map_or("-", |bar| &bar.label)) }
        }
    } }
}

fn calls_bar(figures: &Figures) -> Option<Bar> {
    let (calls, faults) = (figures.totals.calls, figures.totals.faults);
    Some(Bar { length: calls as f64, trouble: faults as f64, label: format!("{calls} · {faults}") })
}

fn retries_bar(figures: &Figures) -> Option<Bar> {
    let retries = figures.totals.retries;
    Some(Bar { length: retries as f64, trouble: retries as f64, label: retries.to_string() })
}

fn recovery_bar(figures: &Figures) -> Option<Bar> {
    let share = figures.recovery_share?;
    Some(Bar { length: 1.0, trouble: 1.0 - share.value, label: summary::recovered(&figures.totals) })
}

fn inflation_bar(figures: &Figures) -> Option<Bar> {
    let times = figures.totals.token_inflation?;
    Some(Bar { length: times, trouble: (times - 1.0).max(0.0), label: summary::inflation(&figures.totals) })
}
