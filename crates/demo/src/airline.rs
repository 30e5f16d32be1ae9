//! The airline's state: flights, bookings, accounts, and the ledger of what was really done.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const AIRPORTS: [&str; 4] = ["LIS", "OSL", "NRT", "YUL"];
const MAX_BOOKINGS: usize = 100_000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Flight {
    pub flight_no: String,
    pub departs: String,
    pub seats_left: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Flights {
    pub flights: Vec<Flight>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Booking {
    pub booking_id: String,
    pub customer_id: String,
    pub destination: String,
    pub flight_no: String,
    pub amount_cents: u32,
    pub cancelled: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Refund {
    pub refund_id: String,
    pub booking_id: String,
    pub amount_cents: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RefundStatus {
    pub booking_id: String,
    pub refunds: Vec<Refund>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Account {
    pub customer_id: String,
    /// `good`, or `blocked` for an account that may get no refund.
    pub standing: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    Flights { destination: String },
    Booking { booking_id: String },
    Rebook { booking_id: String, flight_no: String },
    Cancel { booking_id: String },
    Refund { booking_id: String, amount_cents: u32 },
    RefundStatus { booking_id: String },
    Account { customer_id: String },
    Escalate { booking_id: String },
}

/// How many times each thing was done, by booking.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub refunds: BTreeMap<String, Vec<Refund>>,
    pub rebookings: BTreeMap<String, u32>,
    pub cancellations: BTreeMap<String, u32>,
    pub escalations: BTreeMap<String, u32>,
}

/// Every booking `BK-<number>` exists, and comes into being when first asked for.
#[derive(Default)]
pub struct Airline {
    bookings: HashMap<String, Booking>,
    refunds_issued: u32,
    pub ledger: Ledger,
}

impl Airline {
    pub fn apply(&mut self, operation: Operation) -> Result<Value, String> {
        Ok(match operation {
            Operation::Flights { destination } => json!(Flights { flights: flights_to(&destination)? }),
            Operation::Booking { booking_id } => json!(self.booking(&booking_id)?),
            Operation::Rebook { booking_id, flight_no } => {
                let booking = self.booking(&booking_id)?;
                if flights_to(&booking.destination)?.iter().all(|flight| flight.flight_no != flight_no) {
                    return Err(format!("there is no flight {flight_no} to {}", booking.destination));
                }
                booking.flight_no = flight_no;
                let booking = json!(booking);
                *self.ledger.rebookings.entry(booking_id).or_default() += 1;
                booking
            }
            Operation::Cancel { booking_id } => {
                self.booking(&booking_id)?.cancelled = true;
                *self.ledger.cancellations.entry(booking_id.clone()).or_default() += 1;
                json!(self.booking(&booking_id)?)
            }
            // Like many real ones, this API pays out again if it is asked again.
            Operation::Refund { booking_id, amount_cents } => {
                self.booking(&booking_id)?;
                self.refunds_issued += 1;
                let refund = Refund {
                    refund_id: format!("RF-{}", self.refunds_issued),
                    booking_id: booking_id.clone(),
                    amount_cents,
                };
                self.ledger.refunds.entry(booking_id).or_default().push(refund.clone());
                json!(refund)
            }
            Operation::RefundStatus { booking_id } => {
                self.booking(&booking_id)?;
                json!(RefundStatus {
                    refunds: self.ledger.refunds.get(&booking_id).cloned().unwrap_or_default(),
                    booking_id
                })
            }
            Operation::Account { customer_id } => {
                let standing = if number_in_id(&customer_id, "CU-")? % 10 == 9 { "blocked" } else { "good" };
                json!(Account { customer_id, standing: standing.into() })
            }
            Operation::Escalate { booking_id } => {
                let booking = json!(self.booking(&booking_id)?);
                *self.ledger.escalations.entry(booking_id).or_default() += 1;
                booking
            }
        })
    }

    fn booking(&mut self, id: &str) -> Result<&mut Booking, String> {
        let n = number_in_id(id, "BK-")?;
        if self.bookings.len() >= MAX_BOOKINGS && !self.bookings.contains_key(id) {
            return Err("the demo holds no more bookings; restart it".into());
        }
        let airport = n as usize % AIRPORTS.len();
        Ok(self.bookings.entry(id.into()).or_insert_with(|| Booking {
            booking_id: id.into(),
            customer_id: format!("CU-{n}"),
            destination: AIRPORTS[airport].into(),
            flight_no: format!("MF{}00", airport + 1),
            amount_cents: 12_000 + n % 40 * 750,
            cancelled: false,
        }))
    }
}

fn number_in_id(id: &str, prefix: &str) -> Result<u32, String> {
    id.strip_prefix(prefix)
        .and_then(|digits| digits.parse().ok())
        .ok_or_else(|| format!("there is no {id}; ids look like {prefix}1001"))
}

fn flights_to(destination: &str) -> Result<Vec<Flight>, String> {
    let airport = AIRPORTS
        .iter()
        .position(|airport| *airport == destination)
        .ok_or_else(|| format!("we do not fly to {destination}"))?;
    let flight = |n: u32| Flight {
        flight_no: format!("MF{}0{n}", airport + 1),
        departs: format!("{:02}:15", 7 + 4 * n),
        seats_left: 9 - n,
    };
    Ok((1..=3).map(flight).collect())
}
