//! Time zones, by IANA or Windows name.

use jiff::tz::TimeZone;

use crate::error::Result;

const WINDOWS: [(&str, &str); 9] = [
    ("UTC", "UTC"),
    ("Eastern Standard Time", "America/New_York"),
    ("Central Standard Time", "America/Chicago"),
    ("Pacific Standard Time", "America/Los_Angeles"),
    ("GMT Standard Time", "Europe/London"),
    ("W. Europe Standard Time", "Europe/Berlin"),
    ("India Standard Time", "Asia/Kolkata"),
    ("Tokyo Standard Time", "Asia/Tokyo"),
    ("AUS Eastern Standard Time", "Australia/Sydney"),
];

pub fn named(name: &str) -> Result<TimeZone> {
    let iana = WINDOWS.iter().find(|zone| zone.0.eq_ignore_ascii_case(name)).map_or(name, |zone| zone.1);
    TimeZone::get(iana).map_err(|_| error!(9820, "The time zone parameter '{name}' is invalid."))
}

/// The name that `CURRENT_TIMEZONE_ID()` gives.
pub fn id(zone: &TimeZone) -> &str {
    let iana = zone.iana_name().unwrap_or("UTC");
    WINDOWS.iter().find(|zone| zone.1 == iana).map_or(iana, |zone| zone.0)
}
