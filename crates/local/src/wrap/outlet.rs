//! Where a `wrap` puts what its run has found: `--out`, standard error, and the guard's file.

use std::io;

use mcpfault_analysis::Ending;

use crate::{
    frontend::Frontend,
    run::{guard_file::GuardFile, local_run::LocalRun, out_dir::OutDir, reproduce, trace_file::TraceFile},
};

pub struct Outlet {
    out: Option<OutDir>,
    /// Whether this run has taken the place of the last in `out`.
    has_begun: bool,
    guard_file: io::Result<GuardFile>,
    /// The ids of the writes that are in that file.
    kept: Vec<u64>,
    frontend: &'static dyn Frontend,
}

impl Outlet {
    /// To be called before the run is first kept going.
    pub fn new(
        run: &mut LocalRun,
        out: Option<OutDir>,
        guard_file: io::Result<GuardFile>,
        frontend: &'static dyn Frontend,
    ) -> Outlet {
        if out.is_some() {
            run.hold_trace();
        }
        Outlet { out, has_begun: false, guard_file, kept: Vec::new(), frontend }
    }

    /// To be called often, since the host may kill us with no warning.
    pub fn keep_up(&mut self, run: &mut LocalRun) {
        self.begin_if_due(run);
        if run.guarded().ids() != self.kept {
            self.keep_guard(run);
        }
    }

    /// Standard error is the server's, so nothing is said there unless there is news that would otherwise be missed.
    pub async fn conclude(&mut self, run: &mut LocalRun, ending: Ending) {
        // At once, since the host may be starting the next already, and again with all that the run's end has shown.
        self.keep_guard(run);
        let mut report = run.finish(ending).await;
        self.keep_guard(run);
        report.reproduce_with(&reproduce::this_command(Some(report.seed)));
        self.begin_if_due(run);
        if self.out.is_some() && !self.has_begun {
            self.frontend.tell("mcpfault: no call came, so --out keeps the last report");
        }
        let saved = self.out.as_ref().filter(|_| self.has_begun).map_or(Ok(()), |out| out.save(run, &report));
        if report.totals.totals.faults > 0 || self.out.is_none() || saved.is_err() {
            self.frontend.tell(&self.frontend.summary(&report));
        }
        if let Err(error) = saved {
            self.frontend.tell(&format!("mcpfault: {error:#}"));
        }
    }

    /// An IDE starts its servers whenever it opens, and a start with no call must not erase the last one's report.
    fn begin_if_due(&mut self, run: &mut LocalRun) {
        let Some(out) = &self.out else { return };
        if self.has_begun || (out.has_a_report() && !run.holds_lines()) {
            return;
        }
        run.write_trace_to(out.start_trace().unwrap_or_else(|error| TraceFile::failed(&out.path, error)));
        self.has_begun = true;
    }

    fn keep_guard(&mut self, run: &LocalRun) {
        let guarded = run.guarded();
        self.kept = guarded.ids();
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
