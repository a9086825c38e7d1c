//! A webhook receiver that keeps what it accepts, and can be made to fail.

use std::{
    io::{BufRead, BufReader, Read, Result, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use crate::Event;

#[derive(Clone, Copy, Default)]
pub enum Mood {
    #[default]
    Accepts,
    Unavailable,
    /// Keeps the events, and hangs up without saying so.
    HangsUp,
}

#[derive(Default)]
pub struct Receiver {
    pub mood: Mood,
    pub events: Vec<Event>,
}

pub struct Webhook {
    pub port: u16,
    pub receiver: Arc<Mutex<Receiver>>,
}

impl Webhook {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let webhook = Self { port: listener.local_addr()?.port(), receiver: Arc::default() };
        let receiver = webhook.receiver.clone();
        // One request at a time, so that a dead sender's last one is not overtaken by its successor's.
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = answer(&stream, &receiver)));
        Ok(webhook)
    }
}

fn answer(mut stream: &TcpStream, receiver: &Mutex<Receiver>) -> Result<()> {
    let mut request = BufReader::new(stream);
    let head = (&mut request).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = head.filter_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()).last();
    let mut body = vec![0; length.unwrap_or(0)];
    request.read_exact(&mut body)?;
    let events: Vec<Event> = serde_json::from_slice(&body)?;
    let mut receiver = receiver.lock().unwrap();
    let status = match receiver.mood {
        Mood::Unavailable => "503 Service Unavailable",
        Mood::Accepts => {
            receiver.events.extend(events);
            "200 OK"
        }
        Mood::HangsUp => {
            receiver.events.extend(events);
            return Ok(());
        }
    };
    stream.write_all(format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").as_bytes())
}
