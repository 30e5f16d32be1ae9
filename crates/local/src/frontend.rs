//! What a run needs from the program around it.

use mcpfault_analysis::{report::Report, saved::SavedRun};

/// Speaks to the person, and makes the pages. The command line is the only one.
pub trait Frontend: Sync {
    /// A line of progress.
    fn tell(&self, text: &str);
    fn warn(&self, text: &str);
    /// A report as text for a terminal.
    fn summary(&self, report: &Report) -> String;
    /// `report.html`.
    fn report_page(&self, run: &SavedRun) -> String;
    /// `junit.xml`.
    fn junit(&self, report: &Report) -> String;
}
