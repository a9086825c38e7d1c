//! SQL Server's data types, and exact values of each.

mod collation;
mod convert;
pub mod hierarchy;
pub mod spatial;
pub mod temporal;
mod value;

pub use collation::Collation;
pub use convert::{convert, display, rescale, store};
pub use value::{Row, Value, hex};

/// In order of precedence: where two kinds meet, the earlier converts to the later.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Kind {
    /// The literal `NULL`, which takes any type.
    Untyped,
    Binary,
    VarBinary,
    Char,
    VarChar,
    NChar,
    NVarChar,
    Guid,
    RowVersion,
    Image,
    Text,
    NText,
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    SmallMoney,
    Money,
    Decimal,
    Numeric,
    Real,
    Float,
    Time,
    Date,
    SmallDateTime,
    DateTime,
    DateTime2,
    DateTimeOffset,
    Xml,
    Variant,
    HierarchyId,
    Geometry,
    Geography,
}

/// Kinds whose values compare with each other as they are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Number,
    Text,
    Bytes,
    Moment,
    Other,
}

/// Each kind with its name and `user_type_id`.
pub const KINDS: [(Kind, &str, i32); 33] = [
    (Kind::Image, "image", 34),
    (Kind::Text, "text", 35),
    (Kind::Guid, "uniqueidentifier", 36),
    (Kind::Date, "date", 40),
    (Kind::Time, "time", 41),
    (Kind::DateTime2, "datetime2", 42),
    (Kind::DateTimeOffset, "datetimeoffset", 43),
    (Kind::TinyInt, "tinyint", 48),
    (Kind::SmallInt, "smallint", 52),
    (Kind::Int, "int", 56),
    (Kind::SmallDateTime, "smalldatetime", 58),
    (Kind::Real, "real", 59),
    (Kind::Money, "money", 60),
    (Kind::DateTime, "datetime", 61),
    (Kind::Float, "float", 62),
    (Kind::Variant, "sql_variant", 98),
    (Kind::NText, "ntext", 99),
    (Kind::Bit, "bit", 104),
    (Kind::Decimal, "decimal", 106),
    (Kind::Numeric, "numeric", 108),
    (Kind::SmallMoney, "smallmoney", 122),
    (Kind::BigInt, "bigint", 127),
    (Kind::HierarchyId, "hierarchyid", 128),
    (Kind::Geometry, "geometry", 129),
    (Kind::Geography, "geography", 130),
    (Kind::VarBinary, "varbinary", 165),
    (Kind::VarChar, "varchar", 167),
    (Kind::Binary, "binary", 173),
    (Kind::Char, "char", 175),
    (Kind::RowVersion, "timestamp", 189),
    (Kind::NVarChar, "nvarchar", 231),
    (Kind::NChar, "nchar", 239),
    (Kind::Xml, "xml", 241),
];

/// The length of `varchar(max)` and its like.
pub const MAX: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    /// In characters for Unicode text, otherwise in bytes.
    pub length: i32,
    pub precision: u8,
    pub scale: u8,
    /// `None` gives way to any other collation.
    pub collation: Option<&'static Collation>,
}

impl Type {
    pub const UNTYPED: Self = Self::of(Kind::Untyped);
    pub const BIT: Self = Self::of(Kind::Bit);
    pub const INT: Self = Self::of(Kind::Int);
    pub const BIGINT: Self = Self::of(Kind::BigInt);
    pub const FLOAT: Self = Self::of(Kind::Float);
    pub const DATETIME: Self = Self::of(Kind::DateTime);
    pub const VARIANT: Self = Self::of(Kind::Variant);
    pub const LSN: Self = Self::sized(Kind::Binary, 10);
    pub const NAME: Self = Self::sized(Kind::NVarChar, 128);
    pub const STRING: Self = Self::sized(Kind::NVarChar, 4000);
    pub const LONG_STRING: Self = Self::sized(Kind::NVarChar, MAX);
    pub const LONG_BYTES: Self = Self::sized(Kind::VarBinary, MAX);

    pub const fn of(kind: Kind) -> Self {
        let (length, precision, scale) = match kind {
            Kind::Bit => (1, 1, 0),
            Kind::TinyInt => (1, 3, 0),
            Kind::SmallInt => (2, 5, 0),
            Kind::Int | Kind::Untyped => (4, 10, 0),
            Kind::BigInt => (8, 19, 0),
            Kind::SmallMoney => (4, 10, 4),
            Kind::Money => (8, 19, 4),
            Kind::Decimal | Kind::Numeric => (0, 18, 0),
            Kind::Real => (4, 24, 0),
            Kind::Float => (8, 53, 0),
            Kind::Date => (3, 10, 0),
            Kind::SmallDateTime => (4, 16, 0),
            Kind::DateTime => (8, 23, 3),
            Kind::Time | Kind::DateTime2 | Kind::DateTimeOffset => (0, 0, 7),
            Kind::Guid => (16, 0, 0),
            Kind::RowVersion => (8, 0, 0),
            Kind::HierarchyId => (892, 0, 0),
            Kind::Variant => (8016, 0, 0),
            _ => (MAX, 0, 0),
        };
        Self { kind, length, precision, scale, collation: None }
    }

    pub const fn sized(kind: Kind, length: i32) -> Self {
        Self { length, ..Self::of(kind) }
    }

    pub fn decimal(precision: u8, scale: u8) -> Self {
        Self { precision, scale, ..Self::of(Kind::Numeric) }
    }

    fn entry(self) -> (Kind, &'static str, i32) {
        KINDS.into_iter().find(|entry| entry.0 == self.kind).unwrap_or((Kind::Int, "int", 56))
    }

    pub fn name(self) -> &'static str {
        self.entry().1
    }

    pub fn user_type_id(self) -> i32 {
        self.entry().2
    }

    pub fn system_type_id(self) -> i32 {
        if self.is_clr() { 240 } else { self.user_type_id() }
    }

    pub fn family(self) -> Family {
        use Kind::*;
        match self.kind {
            Char | VarChar | NChar | NVarChar | Text | NText => Family::Text,
            Binary | VarBinary | RowVersion | Image => Family::Bytes,
            Time | Date | SmallDateTime | DateTime | DateTime2 | DateTimeOffset => Family::Moment,
            kind if kind >= Bit && kind <= Float => Family::Number,
            _ => Family::Other,
        }
    }

    pub fn is_integer(self) -> bool {
        self.kind >= Kind::Bit && self.kind <= Kind::BigInt
    }

    pub fn is_decimal(self) -> bool {
        matches!(self.kind, Kind::Decimal | Kind::Numeric)
    }

    pub fn is_unicode(self) -> bool {
        matches!(self.kind, Kind::NChar | Kind::NVarChar | Kind::NText | Kind::Xml)
    }

    pub fn is_clr(self) -> bool {
        self.kind >= Kind::HierarchyId
    }

    /// `text`, `ntext` or `image`.
    pub fn is_legacy_lob(self) -> bool {
        matches!(self.kind, Kind::Text | Kind::NText | Kind::Image)
    }

    /// `varchar(max)`, `nvarchar(max)` or `varbinary(max)`.
    pub fn is_max(self) -> bool {
        matches!(self.kind, Kind::VarChar | Kind::NVarChar | Kind::VarBinary) && self.length == MAX
    }

    pub fn is_comparable(self) -> bool {
        !self.is_legacy_lob() && !matches!(self.kind, Kind::Xml | Kind::Geometry | Kind::Geography)
    }

    pub fn collation(self) -> &'static Collation {
        self.collation.unwrap_or(Collation::DEFAULT)
    }

    /// `max_length` in the catalog.
    pub fn max_length(self) -> i32 {
        let time = [3, 3, 3, 4, 4, 5, 5, 5][usize::from(self.scale.min(7))];
        match self.kind {
            Kind::Text | Kind::NText | Kind::Image => 16,
            Kind::NChar | Kind::NVarChar if self.length != MAX => self.length * 2,
            Kind::Decimal | Kind::Numeric => match self.precision {
                ..=9 => 5,
                10..=19 => 9,
                20..=28 => 13,
                _ => 17,
            },
            Kind::Time => time,
            Kind::DateTime2 => time + 3,
            Kind::DateTimeOffset => time + 5,
            _ => self.length,
        }
    }

    /// `precision` in the catalog.
    pub fn catalog_precision(self) -> u8 {
        let fraction = if self.scale == 0 { 0 } else { self.scale + 1 };
        match self.kind {
            Kind::Time => 8 + fraction,
            Kind::DateTime2 => 19 + fraction,
            Kind::DateTimeOffset => 26 + fraction,
            _ => self.precision,
        }
    }

    /// The type that holds values of both, as for `CASE` and `UNION`.
    pub fn common(self, other: Self) -> Self {
        let (low, high) = if self.kind <= other.kind { (self, other) } else { (other, self) };
        if low.kind == Kind::Untyped || low.family() != high.family() {
            return if low.family() == Family::Bytes && high.family() == Family::Text {
                Self { length: MAX, ..high }
            } else {
                high
            };
        }
        match high.family() {
            Family::Text | Family::Bytes => {
                let length = if low.length == MAX || high.length == MAX { MAX } else { low.length.max(high.length) };
                Self { length, collation: self.collation.or(other.collation), ..high }
            }
            Family::Number if high.is_decimal() => {
                let whole = (low.precision - low.scale).max(high.precision - high.scale);
                let scale = low.scale.max(high.scale).min(38 - whole);
                Self { precision: whole + scale, scale, ..high }
            }
            Family::Moment if high.kind >= Kind::DateTime2 || high.kind == Kind::Time => {
                Self { scale: low.scale.max(high.scale), ..high }
            }
            _ => high,
        }
    }
}

/// A column of a result.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub ty: Type,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }
}

/// Whether two identifiers name the same thing.
pub fn same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}
