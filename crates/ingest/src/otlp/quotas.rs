//! Shares the receiver out among senders, so that one that floods it keeps no other from being heard.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::otlp::{Refusal, decode::MAX_BODY_BYTES};

const BYTES_PER_SECOND: f64 = (16 << 20) as f64;
/// A smaller request costs as much, so that a sender gets 500 a second.
const MIN_COST_BYTES: usize = 32 << 10;
/// How far ahead of its rate a sender may get.
const BURST: Duration = Duration::from_secs(2);
/// The bodies that are being read, of one sender and of all.
const MAX_BYTES_HELD_EACH: usize = 2 * MAX_BODY_BYTES;
const MAX_BYTES_HELD: usize = 8 * MAX_BODY_BYTES;
const MAX_CONNECTIONS: usize = 2048;
const MAX_CONNECTIONS_EACH: usize = 256;
/// Once half of all connections are taken, so that a few addresses cannot shut the others out.
const MAX_CONNECTIONS_EACH_WHEN_BUSY: usize = 4;

#[derive(Default)]
struct SenderQuota {
    bytes_held: usize,
    /// When it will have paid for all that it has sent.
    busy_until: Option<Instant>,
}

/// By sender.
#[derive(Clone, Default)]
pub struct SenderQuotas(Arc<Mutex<HashMap<String, SenderQuota>>>);

/// Room for one body.
pub struct Reservation {
    quotas: SenderQuotas,
    sender: String,
    bytes: usize,
}

impl SenderQuotas {
    pub fn reserve(&self, sender: &str, bytes: usize, now: Instant) -> Result<Reservation, Refusal> {
        let mut quotas = self.0.lock();
        quotas.retain(|_, quota| quota.bytes_held > 0 || quota.busy_until.is_some_and(|until| until > now));
        if quotas.get(sender).and_then(|quota| quota.busy_until).is_some_and(|until| until > now + BURST) {
            return Err(Refusal::TooFast);
        }
        drop(quotas);
        let mut reservation = Reservation { quotas: self.clone(), sender: sender.into(), bytes: 0 };
        reservation.grow(bytes).map(|()| reservation)
    }
}

impl Reservation {
    pub fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        let mut quotas = self.quotas.0.lock();
        let held_by_all: usize = quotas.values().map(|quota| quota.bytes_held).sum();
        let quota = quotas.entry(self.sender.clone()).or_default();
        if quota.bytes_held + bytes > MAX_BYTES_HELD_EACH || held_by_all + bytes > MAX_BYTES_HELD {
            return Err(Refusal::TooFast);
        }
        quota.bytes_held += bytes;
        self.bytes += bytes;
        Ok(())
    }

    /// For the work on so many bytes.
    pub fn charge(&self, bytes: usize, now: Instant) {
        let mut quotas = self.quotas.0.lock();
        let quota = quotas.entry(self.sender.clone()).or_default();
        let cost = Duration::from_secs_f64(bytes.max(MIN_COST_BYTES) as f64 / BYTES_PER_SECOND);
        quota.busy_until = Some(quota.busy_until.map_or(now, |until| until.max(now)) + cost);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(quota) = self.quotas.0.lock().get_mut(&self.sender) {
            quota.bytes_held -= self.bytes;
        }
    }
}

/// The open connections, by address. Each holds a share of its address's count.
#[derive(Default)]
pub struct ConnectionLimiter(HashMap<IpAddr, Arc<()>>);

impl ConnectionLimiter {
    /// None past a limit.
    pub fn admit(&mut self, address: IpAddr) -> Option<Arc<()>> {
        let open = |share: &Arc<()>| Arc::strong_count(share) - 1;
        self.0.retain(|_, share| open(share) > 0);
        let all: usize = self.0.values().map(open).sum();
        let own = self.0.entry(address).or_default();
        let most = if all < MAX_CONNECTIONS / 2 { MAX_CONNECTIONS_EACH } else { MAX_CONNECTIONS_EACH_WHEN_BUSY };
        (all < MAX_CONNECTIONS && open(own) < most).then(|| own.clone())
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
