//! Hands the spans that agents send to the runs that their senders may speak for.

mod token_review;

use std::{net::IpAddr, sync::Arc};

use mcpfault_analysis::replies::{Span, SpanLoss};
use mcpfault_conductor::driver::SharedConductor;
use mcpfault_ingest::otlp::{ExportRefusal, SpanDestination};
use tokio::runtime::Handle;

use self::token_review::TokenReviewer;
use crate::context::Context;

#[derive(clap::Args)]
#[group(id = "otlp-settings")]
pub struct OtlpFlags {
    /// Take agents' spans over OTLP/HTTP, on port 4318.
    #[arg(long = "otlp")]
    pub is_enabled: bool,
    /// A namespace whose service accounts, such as a Collector's, may send spans for every experiment.
    #[arg(long = "otlp-namespace", id = "otlp-namespace", requires = "is_enabled")]
    pub trusted: Vec<String>,
}

/// Finds the runs that a sender's spans are for. A sender is named by the namespace of its service account.
pub struct SpanRouter {
    context: Arc<Context>,
    reviewer: TokenReviewer,
    trusted: Vec<String>,
}

impl SpanRouter {
    pub fn new(context: Arc<Context>, trusted: Vec<String>) -> SpanRouter {
        SpanRouter { reviewer: TokenReviewer::new(context.client.clone(), Handle::current()), context, trusted }
    }

    fn runs_for(&self, sender: &str) -> Vec<SharedConductor> {
        let is_trusted = self.trusted.iter().any(|trusted| trusted == sender);
        self.context.runs.running(|namespace| is_trusted || namespace == sender)
    }
}

impl SpanDestination for SpanRouter {
    async fn sender(&self, token: Option<&str>, address: IpAddr) -> Result<String, ExportRefusal> {
        if !self.context.leadership.is_held() {
            return Err(ExportRefusal::Unavailable("this replica does not lead just now"));
        }
        let token = token
            .ok_or(ExportRefusal::UnknownSender("send a service account's token, as `Authorization: Bearer TOKEN`"))?;
        self.reviewer.namespace_of(token, address).await
    }

    fn is_listening_to(&self, sender: &str) -> bool {
        !self.runs_for(sender).is_empty()
    }

    fn take(&self, sender: &str, spans: &[Span]) {
        for run in self.runs_for(sender) {
            // Copied first, so that the run is locked for as short a time as can be.
            let copies = spans.to_vec();
            let mut conductor = run.lock();
            for span in copies {
                conductor.analysis_mut().record_span(span);
            }
        }
    }

    fn refused_a_sender(&self) {
        for run in self.context.runs.running(|_| true) {
            run.lock().analysis_mut().count_unadmitted_sender();
        }
    }

    fn turned_away(&self, sender: &str, loss: Option<SpanLoss>) {
        for run in self.runs_for(sender) {
            run.lock().analysis_mut().count_refused_spans(loss);
        }
    }
}
