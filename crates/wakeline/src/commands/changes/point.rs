//! The ends of a range of history.

use std::{mem::discriminant, str::FromStr};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use wakeline_core::{Commit, Error, Position, Result, Start, units::parse_duration};

#[derive(Clone, Copy)]
pub enum Point {
    Position(Position),
    Time(Timestamp),
}

impl FromStr for Point {
    type Err = &'static str;

    /// A time with no offset is local.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
        // The duration parser would take a time of day, such as 07:30:00, for an age.
        let age = || parse_duration(text.trim_end_matches(" ago")).ok().filter(|_| !text.contains(':'));
        let time = || match text {
            "now" => Some(Timestamp::now()),
            _ => text.parse().ok().or_else(local).or_else(|| Timestamp::now().checked_sub(age()?).ok()),
        };
        let point = text.parse().ok().map(Self::Position).or_else(|| time().map(Self::Time));
        point.ok_or("write a time (2027-01-02 07:30, or 2027-01-02T07:30Z), an age (15m) or a position (0/1BAF048)")
    }
}

impl Point {
    pub fn start(self) -> Start {
        match self {
            Self::Position(position) => Start::At(position),
            Self::Time(time) => Start::Time(time),
        }
    }

    /// Whether a range that ends here includes `commit`.
    pub fn covers(self, commit: &Commit) -> bool {
        match self {
            Self::Position(end) => commit.position <= end,
            Self::Time(end) => commit.time <= end,
        }
    }

    /// Whether a range that ends here is over for a reader that has read all there is, up to `head`.
    pub fn is_reached(self, head: Position) -> bool {
        match self {
            Self::Position(end) => head >= end,
            Self::Time(end) => Timestamp::now() > end,
        }
    }
}

/// `sample` is any position of the feed that is being read.
pub fn check_range(since: Option<Point>, until: Option<Point>, sample: Position) -> Result<()> {
    for point in [since, until] {
        if let Some(Point::Position(position)) = point
            && discriminant(&position) != discriminant(&sample)
        {
            return Err(Error::usage(format!("{position} is not a position in this table's history"))
                .with_fix(format!("positions here look like {sample}; a date looks like 2027-01-02")));
        }
    }
    let is_backwards = match (since, until) {
        (Some(Point::Position(since)), Some(Point::Position(until))) => since > until,
        (Some(Point::Time(since)), Some(Point::Time(until))) => since > until,
        _ => false,
    };
    if is_backwards { Err(Error::usage("--since is later than --until").with_fix("swap them")) } else { Ok(()) }
}
