//! A server's process, and just enough of an HTTP client.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Process, Sandbox};

pub const SERVER_TOKEN: (&str, &str) = ("INSERT_NEW_SERVER_TOKEN", "for the clients of one test");
pub const JSON_LINES: &str = "Content-Type: application/x-ndjson";

pub struct ServerProcess {
    pub process: Process,
    pub client: Client,
}

#[derive(Clone)]
pub struct Client {
    /// Host and port.
    pub address: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub text: String,
}

impl Sandbox {
    pub fn with_server_token(mut self) -> Self {
        self.environment.insert(SERVER_TOKEN.0.into(), SERVER_TOKEN.1.into());
        self
    }

    /// Serves the sandbox as a warehouse, unless `flags` name another.
    pub fn serve(&self, flags: &[&str]) -> ServerProcess {
        let warehouse: &[_] = if flags.contains(&"--warehouse") { &[] } else { &["--warehouse", "."] };
        let mut process = self.start(&[&["serve", "--listen", "127.0.0.1:0"], warehouse, flags].concat());
        let mut address = String::new();
        process.run_until("the server's address", |stdout| {
            address = stdout.trim().rsplit('/').next().unwrap().to_owned();
            stdout.ends_with('\n')
        });
        ServerProcess { process, client: Client { address } }
    }
}

/// The head of a request that brings the token, and asks for the connection to be closed after it.
pub fn head(line: &str, headers: &[&str]) -> String {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    format!(
        "{line} HTTP/1.1\r\nAuthorization: Bearer {}\r\nConnection: close\r\n{headers}\r\n",
        SERVER_TOKEN.1
    )
}

/// A whole request to load `table`, which may end in a query string.
pub fn request(table: &str, headers: &[&str], body: &[u8]) -> Vec<u8> {
    let (name, query) = table.split_at(table.find('?').unwrap_or(table.len()));
    let length = format!("Content-Length: {}", body.len());
    [head(&format!("POST /v1/tables/{name}/rows{query}"), &[headers, &[&length]].concat()).as_bytes(), body]
        .concat()
}

impl Client {
    pub fn connect(&self) -> io::Result<TcpStream> {
        TcpStream::connect(&self.address)
    }

    pub fn try_send(&self, bytes: &[u8]) -> io::Result<Reply> {
        let mut connection = self.connect()?;
        connection.write_all(bytes)?;
        Reply::read(connection)
    }

    pub fn send(&self, bytes: impl AsRef<[u8]>) -> Reply {
        self.try_send(bytes.as_ref()).unwrap()
    }

    pub fn post(&self, table: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Reply {
        self.send(request(table, headers, body.as_ref()))
    }

    /// Sends JSON lines to the table `t`.
    pub fn load(&self, lines: &str) -> Reply {
        self.post("t", &[JSON_LINES], lines)
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send(head(&format!("GET {path}"), &[]))
    }
}

impl Reply {
    pub fn read(mut connection: impl Read) -> io::Result<Self> {
        let mut whole = String::new();
        connection.read_to_string(&mut whole)?;
        let (head, text) = whole.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(Self { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), text: text.to_owned() })
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.head.contains("content-type: application/json"), "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    /// The rows inserted and skipped by a request that must have succeeded.
    #[track_caller]
    pub fn counts(&self) -> [u64; 2] {
        assert_eq!(self.status, 200, "{self:?}");
        ["inserted", "skipped"].map(|count| self.json()[count].as_u64().unwrap())
    }

    /// Asserts the status and the code, and that the message holds `words`.
    #[track_caller]
    pub fn failed(&self, status: u16, code: &str, words: &str) -> Value {
        let error = self.json();
        assert_eq!((self.status, error["code"].as_str()), (status, Some(code)), "{self:?}");
        assert!(error["message"].as_str().unwrap().contains(words), "{self:?}");
        assert_eq!(self.head.contains("retry-after: "), status == 503, "{self:?}");
        assert_eq!(error["retryable"], matches!(status, 408 | 503), "{self:?}");
        error
    }
}
