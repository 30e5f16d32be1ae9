//! Limits each sender's rate, memory and connections, so that one that floods the receiver shuts no other out.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::otlp::{ExportRefusal, decode::MAX_BODY_BYTES};

const BYTES_PER_SECOND: f64 = (16 << 20) as f64;
/// A smaller request is charged this much, which limits a sender to about 500 requests a second.
const MIN_COST_BYTES: usize = 32 << 10;
/// How far ahead of its rate a sender may get.
const BURST: Duration = Duration::from_secs(2);
/// The memory for bodies that are being read: for one sender, and then for all.
const MAX_BYTES_HELD_EACH: usize = 2 * MAX_BODY_BYTES;
const MAX_BYTES_HELD: usize = 8 * MAX_BODY_BYTES;
const MAX_CONNECTIONS: usize = 2048;
const MAX_CONNECTIONS_EACH: usize = 256;
/// It applies once half of all connections are taken, so that a few addresses cannot shut the others out.
const MAX_CONNECTIONS_EACH_WHEN_BUSY: usize = 4;

#[derive(Default)]
struct SenderQuota {
    bytes_held: usize,
    /// When all that it has sent would have been read, at `BYTES_PER_SECOND`.
    busy_until: Option<Instant>,
}

/// Each sender's quota, by its name.
#[derive(Clone, Default)]
pub struct SenderQuotas(Arc<Mutex<HashMap<String, SenderQuota>>>);

/// The memory that is set aside for one body. It is given back on drop.
pub struct Reservation {
    quotas: SenderQuotas,
    sender: String,
    bytes: usize,
}

impl SenderQuotas {
    pub fn reserve(&self, sender: &str, bytes: usize, now: Instant) -> Result<Reservation, ExportRefusal> {
        let mut quotas = self.0.lock();
        quotas.retain(|_, quota| quota.bytes_held > 0 || quota.busy_until.is_some_and(|until| until > now));
        if quotas.get(sender).and_then(|quota| quota.busy_until).is_some_and(|until| until > now + BURST) {
            return Err(ExportRefusal::TooFast);
        }
        drop(quotas);
        let mut reservation = Reservation { quotas: self.clone(), sender: sender.into(), bytes: 0 };
        reservation.grow(bytes)?;
        Ok(reservation)
    }
}

impl Reservation {
    pub fn grow(&mut self, bytes: usize) -> Result<(), ExportRefusal> {
        let mut quotas = self.quotas.0.lock();
        let held_by_all: usize = quotas.values().map(|quota| quota.bytes_held).sum();
        let quota = quotas.entry(self.sender.clone()).or_default();
        if quota.bytes_held + bytes > MAX_BYTES_HELD_EACH || held_by_all + bytes > MAX_BYTES_HELD {
            return Err(ExportRefusal::TooFast);
        }
        quota.bytes_held += bytes;
        self.bytes += bytes;
        Ok(())
    }

    /// Counts the work on this many bytes against the sender's rate.
    pub fn charge(&self, bytes: usize, now: Instant) {
        let mut quotas = self.quotas.0.lock();
        let quota = quotas.entry(self.sender.clone()).or_default();
        let cost = Duration::from_secs_f64(bytes.max(MIN_COST_BYTES) as f64 / BYTES_PER_SECOND);
        let free_from = quota.busy_until.unwrap_or(now).max(now);
        quota.busy_until = Some(free_from + cost);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(quota) = self.quotas.0.lock().get_mut(&self.sender) {
            quota.bytes_held -= self.bytes;
        }
    }
}

/// Counts the open connections of each address. A connection holds a clone of its address's `Arc` as its permit.
#[derive(Default)]
pub struct ConnectionLimiter(HashMap<IpAddr, Arc<()>>);

impl ConnectionLimiter {
    /// A permit to hold while the connection is open. None if a limit has been reached.
    pub fn admit(&mut self, address: IpAddr) -> Option<Arc<()>> {
        let open = |permit: &Arc<()>| Arc::strong_count(permit) - 1;
        self.0.retain(|_, permit| open(permit) > 0);
        let all: usize = self.0.values().map(open).sum();
        let own = self.0.entry(address).or_default();
        let limit = if all < MAX_CONNECTIONS / 2 { MAX_CONNECTIONS_EACH } else { MAX_CONNECTIONS_EACH_WHEN_BUSY };
        if all >= MAX_CONNECTIONS || open(own) >= limit {
            return None;
        }
        Some(own.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_past_its_rate_is_refused_until_it_has_paid_and_no_other_is() {
        let (quotas, now) = (SenderQuotas::default(), Instant::now());
        let send = |sender, at| {
            quotas.reserve(sender, 100, at).map(|reservation| reservation.charge(MAX_BODY_BYTES, at)).is_ok()
        };
        assert_eq!([(); 4].map(|()| send("loud", now)), [true, true, true, false]);
        assert!(send("quiet", now));
        assert!(send("loud", now + Duration::from_secs(1)));
    }

    #[test]
    fn room_for_bodies_is_bounded_and_given_back() {
        let (quotas, now) = (SenderQuotas::default(), Instant::now());
        let held = [(); 2].map(|()| quotas.reserve("slow", MAX_BODY_BYTES, now).unwrap());
        assert!(quotas.reserve("slow", 1, now).is_err() && quotas.reserve("other", MAX_BODY_BYTES, now).is_ok());
        drop(held);
        assert!(quotas.reserve("slow", MAX_BODY_BYTES, now).is_ok());
    }

    #[test]
    fn one_address_cannot_take_every_connection() {
        let mut connections = ConnectionLimiter::default();
        let [first, second] = [1, 2].map(|last| IpAddr::from([10, 0, 0, last]));
        let held: Vec<_> = std::iter::from_fn(|| connections.admit(first)).collect();
        assert!(held.len() == MAX_CONNECTIONS_EACH && connections.admit(second).is_some());
    }
}
