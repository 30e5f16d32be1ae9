//! Hands the spans that agents send to the runs that their senders may speak for.

mod senders;

use std::{net::IpAddr, sync::Arc};

use mcpfault_analysis::replies::{Span, SpanLoss};
use mcpfault_conductor::driver::SharedConductor;
use mcpfault_ingest::otlp::{ExportRefusal, SpanDestination};
use tokio::runtime::Handle;

use self::senders::Senders;
use crate::context::Context;

#[derive(clap::Args)]
#[group(id = "otlp-settings")]
pub struct Settings {
    /// Take agents' spans over OTLP/HTTP, on port 4318.
    #[arg(long = "otlp")]
    pub is_enabled: bool,
    /// A namespace whose service accounts, such as a Collector's, may send spans for every experiment.
    #[arg(long = "otlp-namespace", id = "otlp-namespace", requires = "is_enabled")]
    pub trusted: Vec<String>,
}

/// A sender's name is its namespace.
pub struct Runs {
    context: Arc<Context>,
    senders: Senders,
    trusted: Vec<String>,
}

impl Runs {
    pub fn new(context: Arc<Context>, trusted: Vec<String>) -> Runs {
        Runs { senders: Senders::new(context.client.clone(), Handle::current()), context, trusted }
    }

    fn of(&self, sender: &str) -> Vec<SharedConductor> {
        let is_trusted = self.trusted.iter().any(|trusted| trusted == sender);
        self.context.board.running(|namespace| is_trusted || namespace == sender)
    }
}

impl SpanDestination for Runs {
    async fn sender(&self, token: Option<&str>, address: IpAddr) -> Result<String, ExportRefusal> {
        if !self.context.lead.is_held() {
            return Err(ExportRefusal::Unavailable("this replica does not lead just now"));
        }
        let token = token
            .ok_or(ExportRefusal::UnknownSender("send a service account's token, as `Authorization: Bearer TOKEN`"))?;
        self.senders.namespace_of(token, address).await
    }

    fn is_listening_to(&self, sender: &str) -> bool {
        !self.of(sender).is_empty()
    }

    fn take(&self, sender: &str, spans: &[Span]) {
        for run in self.of(sender) {
            let own = spans.to_vec();
            let mut conductor = run.lock();
            own.into_iter().for_each(|span| conductor.analysis_mut().record_span(span));
        }
    }

    fn refused_a_sender(&self) {
        self.context.board.running(|_| true).iter().for_each(|run| run.lock().analysis_mut().count_unadmitted_sender());
    }

    fn turned_away(&self, sender: &str, loss: Option<SpanLoss>) {
        self.of(sender).iter().for_each(|run| run.lock().analysis_mut().count_refused_spans(loss));
    }
}
