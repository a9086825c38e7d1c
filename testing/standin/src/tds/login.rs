//! Prelogin and login.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use super::Identity;
use super::packet::{self, Put, Reader, Stream, utf16};
use super::response::Response;
use crate::error::Result;
use crate::session::{Event, Output, Peer, Session, Shared};
use crate::store::World;

const FEDERATED: u8 = 0x02;
const UTF8: u8 = 0x0A;
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Default)]
struct Request {
    packet_size: usize,
    user: String,
    password: String,
    program: String,
    database: String,
    read_only: bool,
    integrated: bool,
    features: Vec<u8>,
    token: Option<String>,
}

fn parse(body: &[u8]) -> Result<Request> {
    let from = |offset: usize| Reader(body.get(offset..).unwrap_or_default());
    let field = |at: usize, unit: usize| from(from(at).number(2)?).bytes(from(at + 2).number(2)? * unit);
    let password: Vec<u8> = field(44, 2)?.iter().map(|byte| (byte ^ 0xA5).rotate_left(4)).collect();
    let mut request = Request {
        packet_size: Some(from(8).number(4)?).filter(|size| *size != 0).unwrap_or(packet::FIRST_SIZE).clamp(512, 16384),
        user: utf16(field(40, 2)?),
        password: utf16(&password),
        program: utf16(field(48, 2)?),
        database: Some(utf16(field(68, 2)?)).filter(|name| !name.is_empty()).unwrap_or("master".into()),
        read_only: from(26).number(1)? & 0x20 != 0,
        integrated: from(25).number(1)? & 0x80 != 0,
        ..Request::default()
    };
    if from(27).number(1)? & 0x10 != 0 {
        let mut features = from(from(from(56).number(2)?).number(4)?);
        while let feature @ ..=0xFE = features.number(1)? as u8 {
            let mut data = Reader(features.number(4).and_then(|length| features.bytes(length))?);
            if feature == FEDERATED && data.number(1)? >> 1 == 1 {
                request.token = Some(utf16(data.number(4).and_then(|length| data.bytes(length))?));
            }
            request.features.push(feature);
        }
    }
    Ok(request)
}

/// Answers prelogin, and says whether the client wants all traffic encrypted, only its login, or nothing.
fn prelogin(stream: &mut dyn Stream, major: u8) -> io::Result<u8> {
    let body = packet::read(stream)?.body;
    let option = |wanted: u8| {
        let entry = body.chunks_exact(5).take_while(|entry| entry[0] != 0xFF).find(|entry| entry[0] == wanted)?;
        body.get(usize::from(u16::from_be_bytes([entry[1], entry[2]]))).copied()
    };
    let encryption = match option(1).unwrap_or(2) & 0x0F {
        3 => 1,
        other => other,
    };
    let mut options =
        vec![(0, vec![major, 0, 0x10, 0, 0, 0]), (1, vec![encryption]), (2, vec![0]), (3, vec![]), (4, vec![0])];
    options.extend(option(6).map(|_| (6, vec![0])));
    let (mut reply, mut data) = (Vec::new(), Vec::new());
    for (kind, value) in &options {
        reply.extend([*kind, 0, (options.len() * 5 + 1 + data.len()) as u8, 0, value.len() as u8]);
        data.extend_from_slice(value);
    }
    reply.push(0xFF);
    reply.extend(data);
    packet::write(stream, packet::REPLY, &reply, packet::FIRST_SIZE, true).map(|()| encryption)
}

/// Tells the client where tokens come from, and reads the one that it sends.
fn ask_for_token(response: &mut Response) -> io::Result<String> {
    let facts =
        [(1, "https://login.invalid/00000000-0000-0000-0000-000000000000"), (2, "https://database.windows.net/")];
    response.token(0xEE).sized(4, |out| {
        out.number(facts.len(), 4);
        let mut offset = 4 + 9 * facts.len();
        for (id, text) in facts {
            out.push(id);
            out.number(text.len() * 2, 4);
            out.number(offset, 4);
            offset += text.len() * 2;
        }
        facts.iter().for_each(|fact| out.utf16(fact.1));
    });
    response.send_message()?;
    let message = packet::read(&mut response.stream)?;
    let token = message.body.get(8..).filter(|_| message.kind == packet::TOKEN).ok_or(io::ErrorKind::InvalidData)?;
    Ok(utf16(token))
}

/// The login's name, or the port to send it to instead.
fn admit(
    world: &mut World,
    node: usize,
    request: &Request,
    listener: Option<&str>,
) -> Result<std::result::Result<String, u16>> {
    world.nodes[node].injected("login")?;
    if request.integrated {
        unsupported!("Windows and Kerberos sign-in");
    }
    let secondary = listener.filter(|_| request.read_only).and_then(|group| world.readable_secondary(group));
    if let Some(port) = world.nodes[node].redirect.or(secondary) {
        return Ok(Err(port));
    }
    let login = match &request.token {
        Some(token) => world.tokens.get(token).and_then(|name| world.nodes[node].login(name)),
        None => {
            world.nodes[node].login(&request.user).filter(|login| login.password.as_ref() == Some(&request.password))
        }
    };
    let user = if request.token.is_some() { "<token-identified principal>" } else { &request.user };
    let login = login.ok_or_else(|| error!(18456, "Login failed for user '{user}'."))?;
    let name = &request.database;
    let open = world.nodes[node]
        .hosted(name)
        .is_some_and(|own| own.data.user_of(login).is_some() && own.data.option("OFFLINE") != "ON");
    ensure!(open, 4060, "Cannot open database \"{name}\" requested by the login. The login failed.");
    world.ensure_readable(node, name, request.read_only)?;
    Ok(Ok(login.name.clone()))
}

/// Greets a client. There is no session if the login was refused or redirected.
pub fn accept(
    shared: &Shared,
    identity: &Identity,
    socket: TcpStream,
    node: usize,
    listener: Option<&str>,
) -> io::Result<Option<(Session, Response)>> {
    let (mut first, major) = ([0], shared.snapshot().major_version());
    socket.peek(&mut first)?;
    let plain = || socket.try_clone().map(|socket| Box::new(socket) as Box<dyn Stream>);
    let secure =
        |wrapped| identity.accept(socket.try_clone()?, wrapped).map(|stream| Box::new(stream) as Box<dyn Stream>);
    let strict = first[0] == TLS_HANDSHAKE;
    let mut stream = if strict { secure(false)? } else { plain()? };
    let encryption = prelogin(&mut stream, major)?;
    if !strict && encryption != 2 {
        stream = secure(true)?;
    }
    let message = packet::read(&mut stream)?;
    if !strict && encryption == 0 {
        stream = plain()?;
    }
    let mut request =
        parse(&message.body).ok().filter(|_| message.kind == packet::LOGIN).ok_or(io::ErrorKind::InvalidData)?;
    let socket = Arc::new(socket);
    let mut response = Response::new(stream, socket.clone());
    if request.features.contains(&FEDERATED) && request.token.is_none() {
        request.token = Some(ask_for_token(&mut response)?);
    }
    let (admission, world) = (shared.update(|world| admit(world, node, &request, listener)), shared.snapshot());
    response.server = world.nodes[node].name.clone();
    let login = match admission {
        Ok(login) => login,
        Err(error) => {
            response.message(&error);
            return response.finish().map(|()| None);
        }
    };
    let database = &world.nodes[node].hosted(&request.database).unwrap_or(&world.nodes[node].databases[0]).data;
    response.send(Event::Database(&database.name, database.collation)).map_err(io::Error::other)?;
    response.environment(2, |out| ["us_english", ""].into_iter().for_each(|text| out.text(text, 1)));
    response.token(0xAD).sized(2, |out| {
        out.extend(if strict { [1, 8, 0, 0, 0] } else { [1, 0x74, 0, 0, 4] });
        out.text("Microsoft SQL Server", 1);
        out.extend([major, 0, 0x10, 0]);
    });
    response.environment(4, |out| {
        [request.packet_size, packet::FIRST_SIZE].iter().for_each(|size| out.text(&size.to_string(), 1))
    });
    let known =
        [(FEDERATED, &[][..]), (UTF8, &[1][..])].into_iter().filter(|known| request.features.contains(&known.0));
    if known.clone().next().is_some() {
        let out = response.token(0xAE);
        for (feature, data) in known {
            out.push(feature);
            out.sized(4, |out| out.extend_from_slice(data));
        }
        out.push(0xFF);
    }
    if let Err(port) = login {
        response.environment(20, |out| {
            out.sized(2, |out| {
                out.push(0);
                out.number(port, 2);
                out.text("127.0.0.1", 2);
            });
            out.number(0, 2);
        });
    }
    response.finish()?;
    response.packet_size = request.packet_size;
    Ok(login.ok().map(|login| {
        let peer =
            Peer { node, login, program: request.program, database: database.name.clone(), socket: Some(socket) };
        let mut session = Session::open(shared, peer);
        session.read_only_intent = request.read_only;
        (session, response)
    }))
}
