//! Settings that must not be printed whole: where a sink or a checkpoint store is, and how to sign in to it.

use std::fmt;

use serde::Deserialize;

/// An address as the user wrote it. It may hold a secret, so it prints only its scheme and host, or its local path.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Address(String);

impl Address {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The whole text, secrets included.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// What comes before the first colon. Empty if that is no scheme.
    pub fn scheme(&self) -> &str {
        let is_scheme = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        self.0.split_once(':').map(|(scheme, _)| scheme).filter(is_scheme).unwrap_or_default()
    }

    /// What follows the scheme and any `//`, secrets included.
    pub fn rest(&self) -> &str {
        let rest = self.0.split_once(':').map_or("", |(_, rest)| rest);
        rest.strip_prefix("//").unwrap_or(rest)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, rest) = (self.scheme(), self.rest());
        let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        match scheme {
            "file" | "stdout" => f.write_str(&self.0),
            "" => match self.0.split_once("=sb://") {
                Some((_, host)) => write!(f, "sb://{}", host.split(['/', ';']).next().unwrap_or_default()),
                None => f.write_str("an address with no scheme"),
            },
            // The `@` is either in a password or in a query, so either side of it could be secret.
            _ if credentials.contains(['/', '?', ';']) || !self.0.contains("://") => write!(f, "{scheme}:…"),
            _ => write!(f, "{scheme}://{}", place.split(['/', '?', '#', ';']).next().unwrap_or_default()),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A key or a password. It never prints.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printing_hides_secrets() {
        for (address, printed) in [
            ("file:out/a.jsonl", "file:out/a.jsonl"),
            ("postgres://app:s3cret@db:5432/shop?password=s3cret", "postgres://db:5432"),
            ("postgres://app:s3/cr@t@db/shop", "postgres:…"),
            ("https://example.com/hooks/s3cret?to=a@s3cret", "https:…"),
            ("https://example.com/hooks/s3cret", "https://example.com"),
            ("Endpoint=sb://host/;SharedAccessKey=s3cret", "sb://host"),
            ("AccountName=acme;AccountKey=s3cret", "an address with no scheme"),
        ] {
            assert_eq!(format!("{:?}", Address::new(address)), printed);
        }
    }
}
