//! Where a `wrap` puts what its run has found: `--out`, standard error, and the guard's file.

use std::io;

use mcpfault_analysis::RunEnding;

use crate::{
    frontend::Frontend,
    run::{guard_file::GuardFile, local_run::LocalRun, out_dir::OutDir, reproduce, trace_file::TraceFile},
};

pub struct Reporter {
    out: Option<OutDir>,
    /// Whether this run has taken the place of the last in `out`.
    has_started_trace: bool,
    guard_file: io::Result<GuardFile>,
    /// The ids of the writes that are in that file.
    saved_write_ids: Vec<u64>,
    frontend: &'static dyn Frontend,
}

impl Reporter {
    /// Call this before the run is first polled, so that no line of the trace is lost.
    pub fn new(
        run: &mut LocalRun,
        out: Option<OutDir>,
        guard_file: io::Result<GuardFile>,
        frontend: &'static dyn Frontend,
    ) -> Reporter {
        if out.is_some() {
            run.buffer_trace();
        }
        Reporter { out, has_started_trace: false, guard_file, saved_write_ids: Vec::new(), frontend }
    }

    /// To be called often, since the host may kill us with no warning.
    pub fn save_progress(&mut self, run: &mut LocalRun) {
        self.start_trace_if_due(run);
        if run.guarded().ids() != self.saved_write_ids {
            self.save_guard(run);
        }
    }

    /// Standard error is the server's, so nothing is said there unless there is news that would otherwise be missed.
    pub async fn conclude(&mut self, run: &mut LocalRun, ending: RunEnding) {
        // The guard is saved at once, since the host may be starting the next server already. It is saved again with
        // whatever the run's end has shown.
        self.save_guard(run);
        let mut report = run.finish(ending).await;
        self.save_guard(run);
        report.reproduce_with(&reproduce::this_command(Some(report.seed)));
        self.start_trace_if_due(run);
        let saved = match &self.out {
            Some(out) if self.has_started_trace => out.save(run, &report),
            Some(_) => {
                self.frontend.tell("mcpfault: no call came, so --out keeps the last report");
                Ok(())
            }
            None => Ok(()),
        };
        if report.overall.totals.faults > 0 || self.out.is_none() || saved.is_err() {
            self.frontend.tell(&self.frontend.summary(&report));
        }
        if let Err(error) = saved {
            self.frontend.tell(&format!("mcpfault: {error:#}"));
        }
    }

    /// An IDE starts its servers whenever it opens, and a start with no call must not erase the last one's report.
    fn start_trace_if_due(&mut self, run: &mut LocalRun) {
        let Some(out) = &self.out else { return };
        if self.has_started_trace || (out.has_a_report() && !run.has_buffered_lines()) {
            return;
        }
        run.write_trace_to(out.start_trace().unwrap_or_else(|error| TraceFile::failed(&out.path, error)));
        self.has_started_trace = true;
    }

    fn save_guard(&mut self, run: &LocalRun) {
        let guarded = run.guarded();
        self.saved_write_ids = guarded.ids();
        let written = match &self.guard_file {
            Ok(file) => file.write(&guarded).map_err(|error| error.to_string()),
            Err(_) if guarded.is_empty() => Ok(()),
            Err(error) => Err(error.to_string()),
        };
        if let Err(error) = written {
            self.frontend
                .tell(&format!("mcpfault: the next start of this server will not be guarded against a retry: {error}"));
        }
    }
}
