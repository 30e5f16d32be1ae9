//! Durations as Go and Kubernetes spell them: `250ms`, `1h30m`.

use std::{borrow::Cow, fmt, str::FromStr, sync::LazyLock, time::Duration};

use jiff::fmt::friendly::{Designator, Spacing, SpanPrinter};
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The one rule for how a duration is spelled, which both the parser and the CRD apply.
const PATTERN: &str = "^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$";
/// About 584 years. Anything longer could overflow when it is added to a time.
const LONGEST: Duration = Duration::from_nanos(u64::MAX);
/// Of jiff's designators, only `HumanTime` writes microseconds as `us`.
static PRINTER: SpanPrinter = SpanPrinter::new().designator(Designator::HumanTime).spacing(Spacing::None);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GoDuration(pub Duration);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a duration such as 250ms, 30s or 1h30m")]
pub struct BadDuration(String);

impl FromStr for GoDuration {
    type Err = BadDuration;

    fn from_str(text: &str) -> Result<Self, BadDuration> {
        parse(text).map(GoDuration).ok_or_else(|| BadDuration(text.into()))
    }
}

/// kube does the conversion, since jiff refuses some of Go's spellings, such as `30s1m` and `1.5h30m`.
fn parse(text: &str) -> Option<Duration> {
    static SPELLING: LazyLock<Regex> = LazyLock::new(|| Regex::new(PATTERN).expect("the pattern is valid"));
    if !SPELLING.is_match(text) {
        return None;
    }
    let duration = Duration::from(text.parse::<kube::core::Duration>().ok()?);
    if duration <= LONGEST { Some(duration) } else { None }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&PRINTER.unsigned_duration_to_string(&self.0))
    }
}

impl TryFrom<String> for GoDuration {
    type Error = BadDuration;

    fn try_from(text: String) -> Result<Self, BadDuration> {
        text.parse()
    }
}

impl From<GoDuration> for String {
    fn from(duration: GoDuration) -> String {
        duration.to_string()
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": format!("self.matches('{PATTERN}') && duration(self) <= duration('720h')"),
                "message": "must be a duration such as 250ms, 30s or 1h30m, and at most 720h",
            }],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_spellings() {
        for (text, millis) in [("250ms", 250), ("1h30m", 5_400_000), ("1.5s", 1500), ("0s", 0), ("1m0.05s", 60_050)] {
            assert_eq!(text.parse(), Ok(GoDuration(Duration::from_millis(millis))), "{text}");
        }
    }

    #[test]
    fn refuses_everything_else() {
        for text in ["", "5", "s", "5 s", "5sec", "-1s", "1d", "1..2s", "1s5", "99999999999h"] {
            assert!(text.parse::<GoDuration>().is_err(), "{text}");
        }
    }

    #[test]
    fn units_may_come_in_any_order_and_each_may_have_a_fraction() {
        for (text, nanos) in [
            ("30s1m", 90_000_000_000),
            ("1s1s", 2_000_000_000),
            ("1.5h30m", 7_200_000_000_000),
            ("0.1h0.3ms", 360_000_300_000),
            ("2591999.999999999s", 2_591_999_999_999_999),
            ("999999999ms", 999_999_999_000_000),
        ] {
            assert_eq!(text.parse(), Ok(GoDuration(Duration::from_nanos(nanos))), "{text}");
        }
    }

    #[test]
    fn refuses_what_go_takes_but_the_crd_does_not() {
        for text in ["0", "+1s", ".5s", "1.s", "1µs", "1s\n", "1000000000ns", "0.0000000001s", "999999999h"] {
            assert!(text.parse::<GoDuration>().is_err(), "{text}");
        }
    }

    #[test]
    fn prints_whole_units_from_hours_down() {
        for text in ["0s", "1ns", "2us", "250ms", "1s500ms", "1m", "1h30m", "720h", "25h1m2s3ms4us5ns"] {
            assert_eq!(text.parse::<GoDuration>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn any_duration_reads_back_as_written() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let duration = GoDuration(Duration::from_nanos(rng.u64(..1 << 51) >> rng.u32(..51)));
            assert_eq!(duration.to_string().parse(), Ok(duration));
        }
    }
}
