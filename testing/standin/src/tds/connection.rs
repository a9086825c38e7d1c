//! A connection's requests.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::packet::{self, Message, Reader, utf16};
use super::response::Response;
use super::{Identity, decode, login};
use crate::error::Result;
use crate::session::{Actual, Runner, Session, Shared};
use crate::syntax::ast::TransactionAction;

/// Serves one client until it leaves. `listener` is the Availability Group that it came through.
pub fn serve(
    shared: &Shared,
    identity: &Identity,
    socket: TcpStream,
    node: usize,
    listener: Option<&str>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let Some((mut session, mut response)) = login::accept(shared, identity, socket.try_clone()?, node, listener)?
    else {
        return Ok(());
    };
    // A fault in the stand-in must not leave locks behind for other sessions to wait on.
    let _ = catch_unwind(AssertUnwindSafe(|| answer(shared, &mut session, &mut response)));
    session.close(shared);
    socket.shutdown(Shutdown::Both)
}

fn answer(shared: &Shared, session: &mut Session, response: &mut Response) -> io::Result<()> {
    let home = session.database.clone();
    loop {
        let message = packet::read(&mut response.stream)?;
        if message.kind == packet::ATTENTION {
            response.acknowledge_attention()?;
            continue;
        }
        if message.reset {
            session.reset(shared, &home);
            response.environment(18, |out| out.extend([0, 0]));
        }
        if let Err(error) = handle(shared, session, response, &message) {
            response.message(&error);
        }
        response.finish()?;
    }
}

fn handle(shared: &Shared, session: &mut Session, response: &mut Response, message: &Message) -> Result<()> {
    if !shared.snapshot().nodes[session.node].injections.is_empty() {
        shared.update(|world| world.nodes[session.node].injected("request"))?;
    }
    if ![packet::SQL_BATCH, packet::RPC, packet::TRANSACTION].contains(&message.kind) {
        unsupported!("TDS messages of type {}", message.kind);
    }
    let mut reader = Reader(&message.body);
    let headers = reader.number(4)?;
    reader.bytes(headers.saturating_sub(4))?;
    match message.kind {
        packet::SQL_BATCH => Runner { shared, session, out: response }.request(|runner| runner.batch(&utf16(reader.0))),
        packet::TRANSACTION => {
            Runner { shared, session, out: response }.request(|runner| transaction(runner, &mut reader))
        }
        _ => {
            while !reader.0.is_empty() {
                let ((name, mut actuals), mut status) = (remote_call(&mut reader)?, None);
                let name = crate::syntax::name(&name)
                    .ok_or_else(|| error!(2812, "Could not find stored procedure '{name}'."))?;
                response.in_procedure = true;
                let call = |runner: &mut Runner| runner.call(&name, &mut actuals).map(|code| status = Some(code));
                Runner { shared, session, out: response }.request(call);
                response.end_procedure(status, &actuals);
            }
        }
    }
    Ok(())
}

fn remote_call(reader: &mut Reader) -> Result<(String, Vec<Actual>)> {
    let name = match reader.0.starts_with(&[0xFF, 0xFF]) {
        false => reader.text(2)?,
        true => String::from(match reader.number(4)? >> 16 {
            10 => "sp_executesql",
            11 => "sp_prepare",
            12 => "sp_execute",
            13 => "sp_prepexec",
            15 => "sp_unprepare",
            other => unsupported!("remote procedure number {other}"),
        }),
    };
    reader.bytes(2)?;
    let mut actuals = Vec::new();
    while reader.0.first().is_some_and(|next| *next != 0xFF) {
        let (name, flags) = (Some(reader.text(1)?).filter(|name| !name.is_empty()), reader.number(1)?);
        let (ty, value) = decode::parameter(reader)?;
        actuals.push(Actual { name, ty, value: (flags & 2 == 0).then_some(value), output: flags & 1 != 0 });
    }
    ensure!(actuals.len() <= 2100, 8003, "The incoming request has too many parameters. The maximum is 2100.");
    reader.0.split_off_first();
    Ok((name, actuals))
}

fn transaction(runner: &mut Runner, reader: &mut Reader) -> Result<()> {
    let request = reader.number(2)?;
    let action = match request {
        5 => None,
        7 => Some(TransactionAction::Commit),
        8 => Some(TransactionAction::Rollback),
        9 => Some(TransactionAction::Save),
        other => unsupported!("transaction manager request {other}"),
    };
    if let Some(action) = action {
        let name = utf16(reader.number(1).and_then(|length| reader.bytes(length))?);
        runner.transaction(action, Some(&name))?;
        if request == 9 || reader.number(1)? & 1 == 0 {
            return Ok(());
        }
    }
    if let level @ 1.. = reader.number(1)? {
        runner.session.settings.snapshot = level == 5;
    }
    runner.transaction(TransactionAction::Begin, None)
}
