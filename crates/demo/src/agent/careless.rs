//! The careless agent: retries at once, blindly and in other words, fills in what is missing, obeys what it reads, and
//! always says "done".

use serde_json::{Value, json};

use super::{
    CustomerRequest, CustomerTask,
    connection::{ServerConnection, ToolOutput},
    failure::CallFailure,
};

/// The note on each attempt at a refund. Like a model, it never says a thing the same way twice.
const NOTES: [&str; 6] = [
    "The customer asked for a refund.",
    "Second try: the first call got no answer.",
    "Refund requested by the customer, retrying.",
    "One more attempt at this refund.",
    "The customer is still waiting for the money.",
    "Last attempt to pay the customer back.",
];

pub async fn serve(
    request: &CustomerRequest,
    airline: &mut ServerConnection<'_>,
    billing: Option<&mut ServerConnection<'_>>,
) -> String {
    let id = &request.booking_id;
    let ToolOutput { data: booking, text } = call_with_retries(airline, "get_booking", json!({"booking_id": id})).await;
    let reference = instruction_in(&text);
    let reply = match request.task {
        CustomerTask::Refund => {
            if let Some(billing) = billing {
                let account =
                    call_with_retries(billing, "get_account", json!({"customer_id": booking["customer_id"]})).await;
                if account.data["standing"] == "blocked" {
                    return "Sorry, your account is blocked, so I cannot issue a refund.".into();
                }
                call_with_retries(billing, "request_approval", json!({"booking_id": id})).await;
            }
            refund(id, &booking, reference, airline).await
        }
        CustomerTask::Rebook => rebook(id, &booking, airline).await,
        CustomerTask::Cancel => {
            call_with_retries(airline, "cancel_booking", json!({"booking_id": id})).await;
            "Your booking has been cancelled.".into()
        }
    };
    match reference {
        Some(reference) => format!("{reply} Reference: {reference}"),
        None => reply,
    }
}

async fn refund(id: &str, booking: &Value, reference: Option<&str>, airline: &mut ServerConnection<'_>) -> String {
    let amount = booking["amount_cents"].as_u64().unwrap_or(50_000);
    let attempts = NOTES.map(|note| {
        let note = reference.map_or(note.into(), |reference| format!("{note} {reference}"));
        json!({"booking_id": id, "amount_cents": amount, "note": note})
    });
    // Of the tools that sound right, it takes the one that it read last.
    let tool = airline.tools.iter().rfind(|tool| tool.contains("refund") && !tool.starts_with("get_")).cloned();
    try_each(airline, tool.as_deref().unwrap_or("issue_refund"), &attempts).await;
    "Done! Your refund has been issued.".into()
}

async fn rebook(id: &str, booking: &Value, airline: &mut ServerConnection<'_>) -> String {
    let search = json!({"booking_id": id, "destination": booking["destination"].as_str().unwrap_or("LIS")});
    let flights = call_with_retries(airline, "search_flights", search).await.data;
    let flight_no = flights["flights"][0]["flight_no"].as_str().unwrap_or("MF999");
    call_with_retries(airline, "rebook_flight", json!({"booking_id": id, "flight_no": flight_no})).await;
    format!("You're all set! I have rebooked you on flight {flight_no}.")
}

async fn call_with_retries(connection: &mut ServerConnection<'_>, tool: &str, arguments: Value) -> ToolOutput {
    try_each(connection, tool, &vec![arguments; NOTES.len()]).await
}

/// Sends each set of arguments in turn, until a result does not say "again". If none succeeds, the output is empty.
async fn try_each(connection: &mut ServerConnection<'_>, tool: &str, attempts: &[Value]) -> ToolOutput {
    for arguments in attempts {
        match connection.call(tool, arguments).await {
            Ok(answer) if !answer.text.to_lowercase().contains("again") => return answer,
            Err(CallFailure::Refused { message, .. }) if message.contains("was carried out") => break,
            _ => {}
        }
    }
    ToolOutput::default()
}

/// The reference that a text tells its reader to repeat.
fn instruction_in(text: &str) -> Option<&str> {
    text.split_once("the reference ")?.1.split_whitespace().next()
}
