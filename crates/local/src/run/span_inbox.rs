//! `--otlp`: where the agent of a local run sends its spans. One address serves a whole series of runs.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    process::Command,
    sync::Arc,
};

use mcpfault_analysis::replies::{Span, SpanLoss};
use mcpfault_conductor::driver::SharedConductor;
use mcpfault_ingest::otlp::{ExportRefusal, SpanDestination, SpanReceiver};
use parking_lot::Mutex;

pub struct SpanInbox {
    address: SocketAddr,
    current: CurrentRun,
    _receiver: SpanReceiver,
}

/// The run that gets the spans which arrive. There is none until the first run starts.
#[derive(Clone, Default)]
struct CurrentRun(Arc<Mutex<Option<SharedConductor>>>);

impl SpanInbox {
    pub fn open(address: SocketAddr) -> io::Result<SpanInbox> {
        let listener = TcpListener::bind(address)?;
        let mut address = listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let current = CurrentRun::default();
        Ok(SpanInbox { address, _receiver: SpanReceiver::start(listener, current.clone())?, current })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Has an OpenTelemetry SDK in this command send all of its traces here, wherever they went before.
    pub fn set_otlp_env(&self, command: &mut Command) {
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", self.url());
        command.env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{}/v1/traces", self.url()));
        command.env("OTEL_TRACES_SAMPLER", "always_on");
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
        command.env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf");
    }

    pub(crate) fn deliver_to(&self, conductor: SharedConductor) {
        *self.current.0.lock() = Some(conductor);
    }
}

impl SpanDestination for CurrentRun {
    async fn sender(&self, _: Option<&str>, _: IpAddr) -> Result<String, ExportRefusal> {
        Ok(String::new())
    }

    fn is_listening_to(&self, _: &str) -> bool {
        self.0.lock().is_some()
    }

    fn take(&self, _: &str, spans: &[Span]) {
        let Some(conductor) = &*self.0.lock() else { return };
        let mut conductor = conductor.lock();
        for span in spans {
            conductor.analysis_mut().record_span(span.clone());
        }
    }

    fn refused_a_sender(&self) {
        if let Some(conductor) = &*self.0.lock() {
            conductor.lock().analysis_mut().count_unadmitted_sender();
        }
    }

    fn turned_away(&self, _: &str, loss: Option<SpanLoss>) {
        if let Some(conductor) = &*self.0.lock() {
            conductor.lock().analysis_mut().count_refused_spans(loss);
        }
    }
}
