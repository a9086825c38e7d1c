//! TLS with a self-signed certificate. Before TDS 8.0, the handshake travels inside prelogin packets.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{AlpnError, Ssl, SslContext, SslMethod, SslStream, SslVersion, select_next_proto};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};

use super::packet;

pub struct Identity {
    context: SslContext,
    pub certificate: String,
}

/// A socket that wraps the handshake in packets, and afterwards passes bytes through.
pub struct Handshake {
    socket: TcpStream,
    wrapped: bool,
    incoming: VecDeque<u8>,
}

impl Read for Handshake {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.wrapped && self.incoming.is_empty() {
            self.incoming = packet::read(&mut self.socket)?.body.into();
        }
        if self.incoming.is_empty() { self.socket.read(buffer) } else { self.incoming.read(buffer) }
    }
}

impl Write for Handshake {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.wrapped {
            return self.socket.write(bytes);
        }
        packet::write(&mut self.socket, packet::PRELOGIN, bytes, packet::FIRST_SIZE, true).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Identity {
    /// A new key, with a certificate for `localhost` and 127.0.0.1.
    pub fn new() -> Result<Self, ErrorStack> {
        let key = PKey::from_ec_key(EcKey::generate(EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?.as_ref())?)?;
        let mut name = X509Name::builder()?;
        name.append_entry_by_text("CN", "localhost")?;
        let (name, mut builder) = (name.build(), X509::builder()?);
        builder.set_version(2)?;
        builder.set_serial_number(BigNum::from_u32(1)?.to_asn1_integer()?.as_ref())?;
        builder.set_subject_name(&name)?;
        builder.set_issuer_name(&name)?;
        builder.set_pubkey(&key)?;
        builder.set_not_before(Asn1Time::from_unix(0)?.as_ref())?;
        builder.set_not_after(Asn1Time::days_from_now(365)?.as_ref())?;
        let hosts = SubjectAlternativeName::new()
            .dns("localhost")
            .ip("127.0.0.1")
            .build(&builder.x509v3_context(None, None))?;
        builder.append_extension(hosts)?;
        builder.sign(&key, MessageDigest::sha256())?;
        let (certificate, mut context) = (builder.build(), SslContext::builder(SslMethod::tls_server())?);
        context.set_private_key(&key)?;
        context.set_certificate(&certificate)?;
        context.set_max_proto_version(Some(SslVersion::TLS1_2))?;
        context
            .set_alpn_select_callback(|_, offered| select_next_proto(b"\x07tds/8.0", offered).ok_or(AlpnError::NOACK));
        Ok(Self { context: context.build(), certificate: String::from_utf8_lossy(&certificate.to_pem()?).into_owned() })
    }

    pub fn accept(&self, socket: TcpStream, wrapped: bool) -> io::Result<SslStream<Handshake>> {
        let handshake = Handshake { socket, wrapped, incoming: VecDeque::new() };
        let mut stream = SslStream::new(Ssl::new(&self.context)?, handshake)?;
        stream.accept().map_err(io::Error::other)?;
        stream.get_mut().wrapped = false;
        Ok(stream)
    }
}
