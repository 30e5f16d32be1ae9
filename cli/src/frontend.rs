//! Lets the libraries print to the terminal and render reports, without depending on this crate.

use mcpfault_analysis::{report::Report, saved::SavedRun};
use mcpfault_local::Frontend;

use crate::{pages, summary, terminal};

pub struct CommandLine;

impl Frontend for CommandLine {
    fn tell(&self, text: &str) {
        terminal::tell(text);
    }

    fn warn(&self, text: &str) {
        terminal::warn(text);
    }

    fn summary(&self, report: &Report) -> String {
        summary::report_text(report)
    }

    fn report_page(&self, run: &SavedRun) -> String {
        pages::report(run)
    }

    fn junit(&self, report: &Report) -> String {
        pages::junit(&[report])
    }
}
