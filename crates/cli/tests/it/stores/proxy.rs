//! Loopback endpoints that stand in for a broken store.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

/// A port that refuses connections.
pub struct ClosedPort {
    pub address: String,
    /// While this lasts, the system gives the port to no other listener.
    _connection: (TcpStream, TcpStream),
}

impl ClosedPort {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let connection = (TcpStream::connect(&address).unwrap(), listener.accept().unwrap().0);
        Self { address, _connection: connection }
    }
}

/// What a proxy does with one request.
pub enum Relay {
    Faithfully,
    /// Leaves out `If-None-Match`, as a store without conditional writes would ignore it.
    Unconditionally,
    /// Lets the server act, and hangs up in place of its reply.
    LosingTheReply,
    /// Hangs up without telling the server.
    Never,
    /// Answers 400 Bad Request, with this error code of S3's.
    Refusing(&'static str),
}

/// Relays HTTP to `server` as `decide` says for each request's head, which starts with its request line. Gives the proxy's address.
pub fn proxy(server: &str, decide: impl Fn(&str) -> Relay + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let shared = Arc::new((server.to_owned(), decide));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let shared = Arc::clone(&shared);
            thread::spawn(move || relay(&client, &shared.0, &shared.1));
        }
    });
    address
}

/// Serves one request, and asks both sides to close, so that no reply needs parsing.
fn relay(mut client: &TcpStream, server: &str, decide: impl Fn(&str) -> Relay) -> io::Result<()> {
    let mut request = BufReader::new(client);
    let head = request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let mut head: Vec<String> = head.collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    // Before deciding, so that a request which is held up can outlive its sender.
    let mut body = Vec::new();
    request.take(length.unwrap_or(0)).read_to_end(&mut body)?;
    let decision = if head.is_empty() { Relay::Never } else { decide(&head.join("\n")) };
    match decision {
        Relay::Refusing(code) => {
            let body = if head[0].starts_with("HEAD") {
                String::new()
            } else {
                format!("<Error><Code>{code}</Code></Error>")
            };
            let length = body.len();
            return write!(
                client,
                "HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
            );
        }
        Relay::Never => return Ok(()),
        Relay::Unconditionally => head.retain(|line| !line.starts_with("if-none-match:")),
        Relay::Faithfully | Relay::LosingTheReply => {}
    }

    // In one piece: a server that refuses early would reset the connection on a body that came late.
    let mut whole = format!("{}\r\nconnection: close\r\n\r\n", head.join("\r\n")).into_bytes();
    whole.extend(body);
    let mut server = TcpStream::connect(server)?;
    server.write_all(&whole)?;

    let (mut reply, mut status) = (BufReader::new(server), String::new());
    reply.read_line(&mut status)?;
    if !matches!(decision, Relay::LosingTheReply) {
        write!(client, "{status}connection: close\r\n")?;
        io::copy(&mut reply, &mut client)?;
    }
    client.shutdown(Shutdown::Both)
}
