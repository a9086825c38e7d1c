//! Reading big-endian wire data without ever running past its end.

use wakeline_core::{Error, TooLarge};

#[derive(Debug, PartialEq)]
pub struct Malformed(pub &'static str);

impl From<Malformed> for Error {
    fn from(Malformed(what): Malformed) -> Self {
        Self::failed(format!("the server sent {what}"))
    }
}

impl From<TooLarge> for Malformed {
    fn from(_: TooLarge) -> Self {
        Self(TooLarge::WHAT)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

macro_rules! integers {
    ($($name:ident)*) => {$(
        #[inline]
        pub fn $name(&mut self) -> Result<$name, Malformed> {
            self.array().map(|bytes| $name::from_be_bytes(*bytes))
        }
    )*};
}

const SHORT: Malformed = Malformed("data that ends too soon");

impl<'a> Input<'a> {
    integers!(u8 i16 u16 i32 u32 i64 u64);

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<&'a [u8; N], Malformed> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(SHORT)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(SHORT)
    }

    /// A value after its length, which is -1 for NULL.
    #[inline]
    pub fn field(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        usize::try_from(self.i32()?).ok().map(|length| self.take(length)).transpose()
    }

    #[inline]
    pub fn value(&mut self) -> Result<Self, Malformed> {
        self.field()?.map(Self).ok_or(Malformed("a NULL where none can be"))
    }

    /// Text that ends in a zero byte.
    pub fn text(&mut self) -> Result<String, Malformed> {
        let length = self.0.iter().position(|&byte| byte == 0).ok_or(SHORT)?;
        Ok(String::from_utf8_lossy(&self.take(length + 1)?[..length]).into_owned())
    }
}
