//! A loopback proxy whose connections can be cut or silenced.

use std::{
    io::{Read, Result, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

pub struct Proxy {
    pub port: u16,
    links: Arc<Mutex<Vec<Weak<Link>>>>,
}

pub struct Link {
    client: TcpStream,
    server: TcpStream,
    is_silent: AtomicBool,
}

impl Proxy {
    pub fn to(target: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self { port: listener.local_addr()?.port(), links: Arc::default() };
        let links = proxy.links.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) else { continue };
                _ = (client.set_nodelay(true), server.set_nodelay(true));
                let link = Arc::new(Link { client, server, is_silent: AtomicBool::new(false) });
                links.lock().unwrap().push(Arc::downgrade(&link));
                let back = link.clone();
                thread::spawn(move || link.pump(&link.client, &link.server));
                thread::spawn(move || back.pump(&back.server, &back.client));
            }
        });
        Ok(proxy)
    }

    /// The connections that are open.
    pub fn links(&self) -> Vec<Arc<Link>> {
        let mut links = self.links.lock().unwrap();
        links.retain(|link| link.strong_count() > 0);
        links.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Link {
    /// While silent, neither data nor the end of the connection gets through. Both come late.
    pub fn set_silent(&self, is_silent: bool) {
        self.is_silent.store(is_silent, Ordering::Relaxed);
    }

    /// The port that the server sees the connection come from.
    pub fn client_port(&self) -> Result<u16> {
        Ok(self.server.local_addr()?.port())
    }

    /// The server hears of it unless the link is silent.
    pub fn cut(&self) {
        _ = self.client.shutdown(Shutdown::Both);
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = [0; 16 << 10];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            while self.is_silent.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(20));
            }
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                _ = to.shutdown(Shutdown::Both);
                return;
            }
        }
    }
}
