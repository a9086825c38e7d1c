//! The server's side of TDS 7.4 and 8.0, as MS-TDS describes them.

mod connection;
mod decode;
mod encode;
mod login;
mod packet;
mod response;
mod tls;

pub use connection::serve;
pub use tls::Identity;
