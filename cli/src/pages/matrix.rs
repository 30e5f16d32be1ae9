//! A matrix as a page.

use maud::html;
use mcpfault_sweep::matrix::MatrixRow;

use super::{page, plain_table};
use crate::matrix_table;

pub fn matrix(rows: &[MatrixRow]) -> String {
    let body = html! {
        p.meta { "mcpfault" }
        h1 { "Agents under faults" }
        h2 { "Verdicts" }
        div.scroll { table.checks { @for row in rows { @if let Some(verdict) = row.verdict {
            tr { th { (row.agent) " · " (row.experiment) } td { span class={ "result " (verdict) } { (matrix_table::verdict_text(row)) } } }
        } } } }
        h2 { "Task success" }
        figure {
            @for row in rows {
                @if let Some(share) = row.task_success {
                    span { (row.agent) " · " (row.experiment) }
                    div.range {
                        i style=(format!("left:{:.1}%;width:{:.1}%", share.low * 100.0, (share.high - share.low) * 100.0)) {}
                        b style=(format!("left:{:.1}%", share.value * 100.0)) {}
                    }
                    span.number { (crate::summary::share(share)) }
                }
            }
        }
        h2 { "All figures" }
        (plain_table(&matrix_table::headings(rows), matrix_table::cells(rows)))
        footer {
            p { "Ranges are 95% intervals. A task succeeded if its command exited with 0, even if a check failed. Retries, tokens and inflation are means over runs." }
            p { "Recovery pools the episodes of all runs, so its range is on the narrow side. Tool tokens are not a model's bill." }
        }
    };
    page("mcpfault: agents under faults", body)
}
