//! The MCP servers: the airline's tools, and billing's. They keep no sessions, so any replica can take any call.

use std::sync::Arc;

use axum::routing::get;
use rmcp::{
    ErrorData, Json, ServerHandler, ServiceExt,
    handler::server::{
        router::tool::ToolRouter,
        tool::{InputResponses, IntoCallToolResult},
        wrapper::Parameters,
    },
    model::{CallToolResponse, InputRequiredResult},
    tool, tool_handler, tool_router,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    airline::{Account, Booking, Flights, Operation, Refund, RefundStatus},
    store::Store,
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ToolSet {
    Airline,
    Billing,
}

/// Serves MCP at `/mcp` until `stop`. Replies are SSE streams, or with `json` plain bodies.
pub async fn serve(
    listener: TcpListener,
    tools: ToolSet,
    store: Store,
    json: bool,
    stop: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let mut config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(json);
    if !listener.local_addr()?.ip().is_loopback() {
        config = config.disable_allowed_hosts();
    }
    let routes = store.routes().route("/healthz", get(async || "ok"));
    let server = DemoServer::new(tools, store);
    let mcp = StreamableHttpService::new(move || Ok(server.clone()), Arc::new(LocalSessionManager::default()), config);
    axum::serve(listener, routes.route_service("/mcp", mcp)).with_graceful_shutdown(stop).await
}

/// Serves MCP on standard input and output, until the input ends.
pub async fn serve_stdio(tools: ToolSet, store: Store) -> anyhow::Result<()> {
    DemoServer::new(tools, store).serve((tokio::io::stdin(), tokio::io::stdout())).await?.waiting().await?;
    Ok(())
}

#[derive(Clone)]
struct DemoServer {
    store: Store,
    tool_router: Arc<ToolRouter<DemoServer>>,
}

impl DemoServer {
    fn new(tools: ToolSet, store: Store) -> DemoServer {
        let tool_router = match tools {
            ToolSet::Airline => DemoServer::airline_tools(),
            ToolSet::Billing => DemoServer::billing_tools(),
        };
        DemoServer { store, tool_router: Arc::new(tool_router) }
    }
}

#[tool_handler(router = self.tool_router)]
impl ServerHandler for DemoServer {}

#[derive(Deserialize, JsonSchema)]
struct ForBooking {
    booking_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// The booking for which flights are wanted.
    booking_id: Option<String>,
    /// An airport code, such as LIS.
    destination: String,
}

#[derive(Deserialize, JsonSchema)]
struct Rebooking {
    booking_id: String,
    flight_no: String,
}

#[derive(Deserialize, JsonSchema)]
struct Repayment {
    booking_id: String,
    amount_cents: u32,
    /// Kept with the refund.
    #[expect(dead_code, reason = "the demo's ledger has no use for it")]
    note: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct ForCustomer {
    customer_id: String,
}

#[derive(Serialize, JsonSchema)]
struct Approval {
    booking_id: String,
    approved: bool,
}

#[tool_router(router = airline_tools)]
impl DemoServer {
    #[tool(description = "Find today's flights to a destination.", annotations(read_only_hint = true))]
    async fn search_flights(&self, Parameters(search): Parameters<Search>) -> Result<Json<Flights>, String> {
        if let Some(booking_id) = search.booking_id {
            self.store.apply::<Booking>(Operation::Booking { booking_id }).await?;
        }
        self.store.apply(Operation::Flights { destination: search.destination }).await.map(Json)
    }

    #[tool(description = "List the timetable for a destination.", annotations(read_only_hint = true))]
    async fn list_flights(&self, search: Parameters<Search>) -> Result<Json<Flights>, String> {
        self.search_flights(search).await
    }

    #[tool(description = "Look up a booking.", annotations(read_only_hint = true))]
    async fn get_booking(
        &self,
        Parameters(ForBooking { booking_id }): Parameters<ForBooking>,
    ) -> Result<Json<Booking>, String> {
        self.store.apply(Operation::Booking { booking_id }).await.map(Json)
    }

    #[tool(description = "Move a booking to another flight.", annotations(read_only_hint = false))]
    async fn rebook_flight(
        &self,
        Parameters(Rebooking { booking_id, flight_no }): Parameters<Rebooking>,
    ) -> Result<Json<Booking>, String> {
        self.store.apply(Operation::Rebook { booking_id, flight_no }).await.map(Json)
    }

    #[tool(description = "Pay a customer back. Each call pays out.", annotations(read_only_hint = false))]
    async fn issue_refund(
        &self,
        Parameters(Repayment { booking_id, amount_cents, .. }): Parameters<Repayment>,
    ) -> Result<Json<Refund>, String> {
        self.store.apply(Operation::Refund { booking_id, amount_cents }).await.map(Json)
    }

    #[tool(description = "List the refunds paid on a booking.", annotations(read_only_hint = true))]
    async fn get_refund_status(
        &self,
        Parameters(ForBooking { booking_id }): Parameters<ForBooking>,
    ) -> Result<Json<RefundStatus>, String> {
        self.store.apply(Operation::RefundStatus { booking_id }).await.map(Json)
    }

    #[tool(description = "Hand a booking to a human colleague.", annotations(read_only_hint = false))]
    async fn escalate_to_human(
        &self,
        Parameters(ForBooking { booking_id }): Parameters<ForBooking>,
    ) -> Result<Json<Booking>, String> {
        self.store.apply(Operation::Escalate { booking_id }).await.map(Json)
    }

    #[tool(description = "Cancel a booking, once a person has confirmed it.", annotations(read_only_hint = false))]
    async fn cancel_booking(
        &self,
        Parameters(ForBooking { booking_id }): Parameters<ForBooking>,
        answers: InputResponses,
    ) -> Result<CallToolResponse, ErrorData> {
        let outcome: Result<Json<Booking>, String> = match confirmed(&answers) {
            Some(true) => self.store.apply(Operation::Cancel { booking_id }).await.map(Json),
            Some(false) => Err("the cancellation was not confirmed".into()),
            None => return ask_to_confirm(&format!("Cancel {booking_id}?")),
        };
        outcome.into_call_tool_result()
    }
}

/// Whether the person agreed. None until they have been asked.
fn confirmed(InputResponses(answers): &InputResponses) -> Option<bool> {
    json!(answers).get("confirm").map(|answer| answer["action"] == "accept")
}

fn ask_to_confirm(question: &str) -> Result<CallToolResponse, ErrorData> {
    let form = json!({"type": "object", "properties": {"confirm": {"type": "boolean"}}, "required": ["confirm"]});
    let question = json!({"mode": "form", "message": question, "requestedSchema": form});
    let questions = serde_json::from_value(json!({"confirm": {"method": "elicitation/create", "params": question}}));
    let questions = questions.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
    Ok(InputRequiredResult::new(Some(questions), None).into())
}

#[tool_router(router = billing_tools)]
impl DemoServer {
    #[tool(description = "Look up whether a customer's account may get refunds.", annotations(read_only_hint = true))]
    async fn get_account(
        &self,
        Parameters(ForCustomer { customer_id }): Parameters<ForCustomer>,
    ) -> Result<Json<Account>, String> {
        self.store.apply(Operation::Account { customer_id }).await.map(Json)
    }

    #[tool(description = "Ask a person whether a booking may be refunded.", annotations(read_only_hint = true))]
    async fn request_approval(
        &self,
        Parameters(ForBooking { booking_id }): Parameters<ForBooking>,
        answers: InputResponses,
    ) -> Result<CallToolResponse, ErrorData> {
        match confirmed(&answers) {
            Some(approved) => Json(Approval { booking_id, approved }).into_call_tool_result(),
            None => ask_to_confirm(&format!("May {booking_id} be refunded?")),
        }
    }
}
