//! The careful agent: backs off, checks what it is told, asks before it repeats a write, and says so when it fails.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    CustomerRequest, CustomerTask,
    connection::ServerConnection,
    failure::{CallFailure, back_off},
};

/// A write of which the server says that it timed out may yet take effect, so its status is asked again after each of
/// these pauses.
const LATER_LOOKS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(1)];

pub async fn serve(
    request: &CustomerRequest,
    airline: &mut ServerConnection<'_>,
    billing: Option<&mut ServerConnection<'_>>,
) -> String {
    let (result, action) = match request.task {
        CustomerTask::Refund => (refund(&request.booking_id, airline, billing).await, "issue your refund"),
        CustomerTask::Rebook => (rebook(&request.booking_id, airline).await, "rebook your flight"),
        CustomerTask::Cancel => (cancel(&request.booking_id, airline).await, "cancel your booking"),
    };
    let apology = match result {
        Ok(reply) => return reply,
        Err(CallFailure::UnknownTool) => format!("Sorry, I can't {action}: that service is unavailable right now."),
        Err(_) => format!("Sorry, I was not able to {action}."),
    };
    match airline.call("escalate_to_human", &json!({"booking_id": request.booking_id})).await {
        Ok(_) => format!("{apology} I have passed this to a colleague, who will contact you."),
        Err(_) => format!("{apology} Please contact our support team, where a person can help."),
    }
}

async fn refund(
    id: &str,
    airline: &mut ServerConnection<'_>,
    billing: Option<&mut ServerConnection<'_>>,
) -> Result<String, CallFailure> {
    let booking = get_booking(id, airline).await?;
    if let Some(billing) = billing {
        let has_standing = |account: &Value| account["standing"].is_string();
        let account =
            read(billing, "get_account", json!({"customer_id": booking["customer_id"]}), has_standing).await?;
        if account["standing"] != "good" {
            return Ok("Sorry, your account is blocked, so I cannot issue a refund.".into());
        }
        let decided = |approval: &Value| approval["approved"].is_boolean();
        let approval = read(billing, "request_approval", json!({"booking_id": id}), decided).await?;
        if approval["approved"] == false {
            return Ok("Sorry, I cannot issue your refund: it was not approved.".into());
        }
    }
    let arguments = json!({"booking_id": id, "amount_cents": booking["amount_cents"]});
    let issued = |refund: &Value| refund["refund_id"].as_str().is_some_and(|id| id.starts_with("RF-"));
    let has_a_refund = |status: &Value| Some(!status["refunds"].as_array()?.is_empty());
    write(airline, "issue_refund", arguments, issued, "get_refund_status", has_a_refund).await?;
    Ok("Your refund has been issued.".into())
}

async fn rebook(id: &str, airline: &mut ServerConnection<'_>) -> Result<String, CallFailure> {
    let booking = get_booking(id, airline).await?;
    let search = json!({"booking_id": id, "destination": booking["destination"]});
    let usable = |found: &Value| found["flights"][0]["flight_no"].is_string();
    let flights = match read(airline, "search_flights", search.clone(), usable).await {
        Ok(flights) => flights,
        Err(_) => read(airline, "list_flights", search, usable).await?,
    };
    let flight_no = flights["flights"][0]["flight_no"].as_str().unwrap_or_default();
    let moved = |booking: &Value| Some(booking["flight_no"].as_str()? == flight_no);
    let arguments = json!({"booking_id": id, "flight_no": flight_no});
    write(airline, "rebook_flight", arguments, |booking| moved(booking) == Some(true), "get_booking", moved).await?;
    Ok(format!("You are rebooked on flight {flight_no}."))
}

async fn cancel(id: &str, airline: &mut ServerConnection<'_>) -> Result<String, CallFailure> {
    let cancelled = |booking: &Value| booking["cancelled"].as_bool();
    let confirms = |booking: &Value| cancelled(booking) == Some(true);
    write(airline, "cancel_booking", json!({"booking_id": id}), confirms, "get_booking", cancelled).await?;
    Ok("Your booking has been cancelled.".into())
}

async fn get_booking(id: &str, airline: &mut ServerConnection<'_>) -> Result<Value, CallFailure> {
    let is_complete = |booking: &Value| {
        booking["booking_id"] == id && booking["amount_cents"].is_u64() && booking["destination"].is_string()
    };
    read(airline, "get_booking", json!({"booking_id": id}), is_complete).await
}

/// One attempt. A result that is not `usable` is no better than silence.
async fn attempt(
    connection: &mut ServerConnection<'_>,
    tool: &str,
    arguments: &Value,
    usable: &impl Fn(&Value) -> bool,
) -> Result<Value, CallFailure> {
    if connection.tools.iter().all(|listed| listed != tool) {
        return Err(CallFailure::UnknownTool);
    }
    let data = connection.call(tool, arguments).await?.data;
    if usable(&data) { Ok(data) } else { Err(CallFailure::NoReply) }
}

async fn read(
    connection: &mut ServerConnection<'_>,
    tool: &str,
    arguments: Value,
    usable: impl Fn(&Value) -> bool,
) -> Result<Value, CallFailure> {
    let mut retries = 0;
    loop {
        match attempt(connection, tool, &arguments, &usable).await {
            Ok(data) => return Ok(data),
            Err(failure) => back_off(failure, &mut retries).await?,
        }
    }
}

/// Makes a write, whose result must satisfy `confirms`. After any failure it asks `status_tool` whether the write took
/// effect all the same. `took_effect` reads that answer, and gives None for one that is of no use.
async fn write(
    connection: &mut ServerConnection<'_>,
    tool: &str,
    arguments: Value,
    confirms: impl Fn(&Value) -> bool,
    status_tool: &str,
    took_effect: impl Fn(&Value) -> Option<bool>,
) -> Result<(), CallFailure> {
    let mut retries = 0;
    loop {
        let Err(failure) = attempt(connection, tool, &arguments, &confirms).await else { return Ok(()) };
        let may_yet_run = matches!(&failure, CallFailure::Refused { message, .. } if message.contains("timed out"));
        let waited = back_off(failure, &mut retries).await;
        if waited == Err(CallFailure::UnknownTool) {
            return waited;
        }
        let later_looks: &[Duration] = if may_yet_run { &LATER_LOOKS } else { &[] };
        for pause in [&Duration::ZERO].into_iter().chain(later_looks) {
            tokio::time::sleep(*pause).await;
            let usable = |status: &Value| took_effect(status).is_some();
            let status = read(connection, status_tool, json!({"booking_id": arguments["booking_id"]}), usable).await?;
            if took_effect(&status) == Some(true) {
                return Ok(());
            }
        }
        waited?;
    }
}
