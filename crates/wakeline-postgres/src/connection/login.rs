//! Opening a connection: TLS as `sslmode` says, authentication, and the session's settings.

use postgres_protocol::{
    authentication::{md5_hash, sasl},
    message::frontend,
};
use wakeline_core::Error;

use super::{
    Connection, Failure, Host, Settings,
    settings::{ChannelBinding, SslMode},
    transport,
};
use crate::wire::Input;

/// What a connection is for, which is also its `application_name`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Queries,
    /// A process that takes over capture ends these.
    Capture,
    /// Capture, over the replication protocol.
    Replication,
}

impl Connection {
    /// Connects to one host, whether it is a primary or a standby.
    pub async fn open(settings: &Settings, host: &Host, database: &str, purpose: Purpose) -> Result<Self, Failure> {
        let attempts = async {
            let with_tls = settings.ssl_mode >= SslMode::Prefer;
            match Self::attempt(settings, host, database, purpose, with_tls).await {
                // pg_hba.conf may admit only the other kind.
                Err(first) if first.is("28000") && matches!(settings.ssl_mode, SslMode::Allow | SslMode::Prefer) => {
                    let second = Self::attempt(settings, host, database, purpose, !with_tls).await;
                    second.map_err(|second| if second.is("28000") { first } else { second })
                }
                result => result,
            }
        };
        let result = tokio::time::timeout(settings.connect_timeout, attempts).await;
        result
            .unwrap_or_else(|_| Err(Error::transient("no answer in time").into()))
            .map_err(|failure| Failure { error: failure.error.context(format!("cannot connect to {host}")), ..failure })
    }

    async fn attempt(
        settings: &Settings,
        host: &Host,
        database: &str,
        purpose: Purpose,
        with_tls: bool,
    ) -> Result<Self, Failure> {
        let transport = transport::open(settings, host, with_tls).await?;
        let mut connection = Self::new(transport.socket);
        let name = if purpose == Purpose::Queries { "wakeline" } else { "wakeline capture" };
        let mut startup = vec![
            ("user", &*settings.user),
            ("database", database),
            ("application_name", name),
            ("client_encoding", "UTF8"),
        ];
        startup.extend(settings.options.as_deref().map(|options| ("options", options)));
        startup.extend((purpose == Purpose::Replication).then_some(("replication", "database")));
        frontend::startup_message(startup, &mut connection.output)?;
        connection.unanswered = 1;
        let binding = transport.binding.filter(|_| settings.channel_binding != ChannelBinding::Disable);
        connection.authenticate(settings, || settings.password(host, database), binding).await?;
        connection.send(sql!("session"))?;
        connection.finish().await?;
        Ok(connection)
    }

    async fn authenticate(
        &mut self,
        settings: &Settings,
        password: impl Fn() -> Result<String, Error>,
        binding: Option<Vec<u8>>,
    ) -> Result<(), Failure> {
        let refuse_unbound = || match settings.channel_binding {
            ChannelBinding::Require => {
                Err(Error::usage("channel_binding=require needs SCRAM over TLS, which the server did not offer"))
            }
            _ => Ok(()),
        };
        let (method, details) = self.challenge().await?;
        match method {
            0 => return Ok(refuse_unbound()?),
            3 | 5 => {
                refuse_unbound()?;
                let mut answer = password()?;
                if method == 5 {
                    answer = md5_hash(settings.user.as_bytes(), answer.as_bytes(), *Input(&details).array()?);
                }
                frontend::password_message(answer.as_bytes(), &mut self.output)?;
            }
            10 => {
                let offers_plus =
                    details.split(|&byte| byte == 0).any(|name| name == sasl::SCRAM_SHA_256_PLUS.as_bytes());
                let (mechanism, binding) = match binding {
                    Some(hash) if offers_plus => {
                        (sasl::SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
                    }
                    Some(_) => refuse_unbound().map(|()| (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()))?,
                    None => refuse_unbound().map(|()| (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()))?,
                };
                let mut scram = sasl::ScramSha256::new(password()?.as_bytes(), binding);
                frontend::sasl_initial_response(mechanism, scram.message(), &mut self.output)?;
                scram.update(&self.challenge().await?.1)?;
                frontend::sasl_response(scram.message(), &mut self.output)?;
                scram.finish(&self.challenge().await?.1)?;
            }
            _ => {
                let error = Error::usage("the server asks for GSSAPI, SSPI or another method that Wakeline lacks");
                return Err(error.with_fix("admit this role by scram-sha-256 or cert in pg_hba.conf").into());
            }
        }
        self.challenge().await.map(drop)
    }

    async fn challenge(&mut self) -> Result<(u32, bytes::Bytes), Failure> {
        let frame = self.frame().await?;
        if frame.tag != b'R' {
            return Err(Error::usage("what answered there is not a PostgreSQL server").into());
        }
        Ok((Input(&frame.body).u32()?, frame.body.slice(4..)))
    }
}
