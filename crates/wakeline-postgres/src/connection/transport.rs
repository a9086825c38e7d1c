//! The socket under a connection, and TLS over it.

use std::{path::Path, time::Duration};

use native_tls::{Certificate, Identity, TlsConnector};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use wakeline_core::Error;

use super::{Failure, Host, Settings, settings::SslMode};

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

pub struct Transport {
    pub socket: Box<dyn Socket>,
    /// The hash of the server's certificate, which SCRAM binds to.
    pub binding: Option<Vec<u8>>,
}

pub async fn open(settings: &Settings, host: &Host, with_tls: bool) -> Result<Transport, Failure> {
    #[cfg(unix)]
    if host.name.starts_with('/') && host.address.is_none() {
        let socket = tokio::net::UnixStream::connect(format!("{}/.s.PGSQL.{}", host.name, host.port)).await?;
        return Ok(Transport { socket: Box::new(socket), binding: None });
    }
    let mut socket = TcpStream::connect((host.address.as_deref().unwrap_or(&host.name), host.port)).await?;
    socket.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(3));
    SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    if with_tls {
        let mut request = bytes::BytesMut::new();
        postgres_protocol::message::frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        if socket.read_u8().await? == b'S' {
            let connector = tokio_native_tls::TlsConnector::from(connector(settings)?);
            let socket = connector.connect(&host.name, socket).await.map_err(handshake_failure)?;
            let binding = socket.get_ref().tls_server_end_point().ok().flatten();
            return Ok(Transport { socket: Box::new(socket), binding });
        }
        if settings.ssl_mode >= SslMode::Require {
            let error = Error::usage("the server does not offer TLS, which sslmode requires");
            return Err(error.with_fix("set ssl = on there, or choose sslmode=prefer").into());
        }
    }
    Ok(Transport { socket: Box::new(socket), binding: None })
}

fn handshake_failure(error: native_tls::Error) -> Error {
    let message = format!("TLS failed: {error}");
    if !message.contains("certificate") {
        return Error::transient(message);
    }
    Error::usage(message).with_fix(
        "point sslrootcert at the authority that signed the server's certificate, and use a host name that it lists",
    )
}

fn connector(settings: &Settings) -> Result<TlsConnector, Error> {
    let bad =
        |path: &Path, error: &dyn std::fmt::Display| Error::usage(format!("cannot use {}: {error}", path.display()));
    let read = |path: &Path| std::fs::read(path).map_err(|error| bad(path, &error));
    // As in libpq, `require` checks the authority if there is a root certificate to check it by.
    let has_root = settings.root_certificate.as_ref().is_some_and(|path| path.exists());
    let verifies = settings.ssl_mode >= SslMode::VerifyCa || settings.ssl_mode == SslMode::Require && has_root;
    let mut builder = TlsConnector::builder();
    builder.danger_accept_invalid_certs(!verifies);
    builder.danger_accept_invalid_hostnames(settings.ssl_mode != SslMode::VerifyFull);
    builder.disable_built_in_roots(settings.root_certificate.is_some());
    if let Some(path) = settings.root_certificate.as_deref().filter(|_| verifies) {
        let pem = read(path)
            .map_err(|error| error.with_fix("set sslrootcert to the authority's certificate, or to `system`"))?;
        for certificate in Certificate::stack_from_pem(&pem).map_err(|error| bad(path, &error))? {
            builder.add_root_certificate(certificate);
        }
    }
    if settings.client_certificate.exists() {
        let identity = Identity::from_pkcs8(&read(&settings.client_certificate)?, &read(&settings.client_key)?);
        let fix = "give an unencrypted PKCS #8 key: openssl pkcs8 -topk8 -nocrypt";
        builder.identity(identity.map_err(|error| bad(&settings.client_key, &error).with_fix(fix))?);
    }
    builder.build().map_err(|error| Error::failed(format!("cannot set up TLS: {error}")))
}
