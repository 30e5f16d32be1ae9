//! The one clock that records, leases and stages are measured on.

use std::{
    ops::{Add, Sub},
    sync::LazyLock,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub i64);

impl Time {
    pub const MAX: Time = Time(i64::MAX);

    /// The wall clock as it stood at first use, moved on by the monotonic clock, so that setting the system's time
    /// neither stretches a lease nor reorders calls.
    pub fn now() -> Time {
        static ORIGIN: LazyLock<(Time, Instant)> = LazyLock::new(|| (Timestamp::now().into(), Instant::now()));
        let (wall_clock, monotonic) = *ORIGIN;
        wall_clock + monotonic.elapsed()
    }

    /// How long until this time comes; zero once it has.
    pub fn remaining(self) -> Duration {
        self - Time::now()
    }

    pub fn shifted(self, micros: i64) -> Time {
        Time(self.0.saturating_add(micros))
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        self.shifted(duration.as_micros().try_into().unwrap_or(i64::MAX))
    }
}

/// Saturates at zero.
impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Time) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Time {
        Time(timestamp.as_microsecond())
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Timestamp {
        Timestamp::from_microsecond(time.0).unwrap_or(Timestamp::MAX)
    }
}
