//! Values and their order.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{Collation, Type};

pub type Row = Arc<[Value]>;

/// An `i128` that does not make every value 32 bytes wide.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(Rust, packed(8))]
pub struct Units(i128);

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Int(i64),
    Float(f64),
    /// Units and scale, for decimals and money.
    Decimal(Units, u8),
    Text(Arc<str>),
    Bytes(Arc<[u8]>),
    /// In wire order.
    Guid([u8; 16]),
    /// Ticks of 100 ns since 0001-01-01, less the offset in minutes that follows. A `time` lies on 1900-01-01.
    Moment(i64, i16),
    Variant(Arc<(Type, Value)>),
}

impl Value {
    pub fn decimal(units: i128, scale: u8) -> Self {
        Self::Decimal(Units(units), scale)
    }

    pub fn variant(ty: Type, value: impl Into<Self>) -> Self {
        match value.into() {
            Self::Null => Self::Null,
            value => Self::Variant(Arc::new((ty, value))),
        }
    }

    pub fn new_guid() -> Self {
        let mut bytes = [0; 16];
        openssl::rand::rand_bytes(&mut bytes).expect("the system has random numbers");
        Self::Guid(bytes)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Int(1))
    }

    pub fn int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn ticks(&self) -> Option<i64> {
        if let Self::Moment(ticks, _) = self { Some(*ticks) } else { None }
    }

    /// Units and scale of an exact number.
    pub fn exact(&self) -> Option<(i128, u8)> {
        match self {
            Self::Int(number) => Some((i128::from(*number), 0)),
            Self::Decimal(units, scale) => Some((units.0, *scale)),
            _ => None,
        }
    }

    pub fn float(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(*number),
            _ => self.exact().map(|(units, scale)| units as f64 / 10f64.powi(scale.into())),
        }
    }

    /// Roughly the bytes that the value takes in a page or in the log.
    pub fn size(&self) -> usize {
        match self {
            Self::Null => 0,
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 8,
        }
    }

    /// Orders two values of one family, with NULL first.
    pub fn compare(&self, other: &Self, collation: &Collation) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) if a.len() == b.len() => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => without_padding(a).cmp(without_padding(b)),
            (Self::Text(a), Self::Text(b)) => collation.compare(a, b),
            (Self::Moment(a, _), Self::Moment(b, _)) => a.cmp(b),
            (Self::Guid(a), Self::Guid(b)) => GUID_ORDER.map(|at| a[at]).cmp(&GUID_ORDER.map(|at| b[at])),
            (Self::Null, _) | (_, Self::Null) => other.is_null().cmp(&self.is_null()),
            (Self::Variant(a), Self::Variant(b)) if a.0.family() == b.0.family() => a.1.compare(&b.1, collation),
            (Self::Variant(a), Self::Variant(b)) => (a.0.kind as u8).cmp(&(b.0.kind as u8)),
            _ => match (self.exact(), other.exact()) {
                (Some(a), Some(b)) => {
                    let scale = a.1.max(b.1);
                    let parts = |(units, own): (i128, u8)| {
                        let one = 10i128.pow(own.into());
                        (units / one, units % one * 10i128.pow((scale - own).into()))
                    };
                    parts(a).cmp(&parts(b))
                }
                _ => self.float().partial_cmp(&other.float()).unwrap_or(Ordering::Equal),
            },
        }
    }
}

/// SQL Server compares a GUID's last group first.
const GUID_ORDER: [usize; 16] = [10, 11, 12, 13, 14, 15, 8, 9, 6, 7, 4, 5, 0, 1, 2, 3];

fn without_padding(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}

macro_rules! from {
    ($($source:ty),+ => |$input:ident| $value:expr) => {
        $(impl From<$source> for Value {
            fn from($input: $source) -> Self {
                $value
            }
        })+
    };
}

from!(bool, u8, i16, i32 => |number| Self::Int(number.into()));
from!(i64 => |number| Self::Int(number));
from!(usize, u64 => |number| Self::Int(number as i64));
from!(f64 => |number| Self::Float(number));
from!(&str, String => |text| Self::Text(text.into()));
from!(&String => |text| Self::Text(text.as_str().into()));
from!(Vec<u8>, &[u8] => |bytes| Self::Bytes(bytes.into()));
from!(&Value => |value| value.clone());

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
