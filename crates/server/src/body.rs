//! Receives a request's body, and unzips it.
//!
//! All but a small body goes to a temporary file as it arrives. So a slow client holds a connection and
//! some disk, and nothing that another request needs.

use std::io::{self, Write};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use datafusion_file_readers::upload::MAX_BYTES_IN_MEMORY;
use flate2::write::MultiGzDecoder;
use futures::StreamExt;
use tempfile::{SpooledData, SpooledTempFile};
use tokio::time::timeout;

use crate::problem::Problem;

/// How long the rest of a refused body is still read.
const DISCARD_TIME: Duration = Duration::from_secs(5);

pub struct Incoming {
    frames: BodyDataStream,
    declared_size: u64,
    /// Whether the client holds its body back until it is asked for, as under `Expect: 100-continue`.
    is_held_back: bool,
}

impl Incoming {
    pub fn new(body: Body, is_held_back: bool) -> Self {
        Self { declared_size: body.size_hint().lower(), frames: body.into_data_stream(), is_held_back }
    }

    /// The whole body, unzipped, and its size.
    pub async fn receive(
        &mut self,
        is_gzipped: bool,
        limit: usize,
        time: Duration,
    ) -> Result<(SpooledData, u64), Problem> {
        if self.declared_size > limit as u64 {
            return Err(Problem::too_large("the body has", limit));
        }
        self.is_held_back = false;
        let mut spool =
            Spool { file: SpooledTempFile::new(MAX_BYTES_IN_MEMORY), size: 0, limit, fault: None };
        let copy = async {
            if !is_gzipped {
                return self.copy_to(&mut spool, limit).await;
            }
            let mut unzipping = MultiGzDecoder::new(&mut spool);
            self.copy_to(&mut unzipping, limit).await?;
            unzipping.try_finish().map_err(not_gzip)
        };
        let copied = timeout(time, copy).await.unwrap_or_else(|_| Err(too_slow(time)));
        spool.fault.map_or(copied, Err).map(|()| (spool.file.into_inner(), spool.size as u64))
    }

    async fn copy_to(&mut self, writer: &mut (dyn Write + Send), limit: usize) -> Result<(), Problem> {
        let mut size = 0;
        while let Some(frame) = self.frames.next().await {
            let frame = frame.map_err(|error| {
                Problem::bad_request(format!("the body is incomplete ({error}); send the request again"))
            })?;
            size += frame.len();
            if size > limit {
                return Err(Problem::too_large("the body has", limit));
            }
            writer.write_all(&frame).map_err(not_gzip)?;
        }
        Ok(())
    }

    /// Reads what is left. A client that is still sending would otherwise see a reset in place of the reply.
    pub async fn discard(mut self) {
        let rest = async { while !self.is_held_back && matches!(self.frames.next().await, Some(Ok(_))) {} };
        drop(timeout(DISCARD_TIME, rest).await);
    }
}

struct Spool {
    file: SpooledTempFile,
    size: usize,
    limit: usize,
    /// Why a write failed, which tells that from a failure of the decoder above it.
    fault: Option<Problem>,
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len();
        let written = match self.size > self.limit {
            true => Err(Problem::too_large("unzipped, the body has", self.limit)),
            false => self.file.write_all(bytes).map_err(no_room),
        };
        written.map(|()| bytes.len()).map_err(|fault| {
            self.fault = Some(fault);
            io::ErrorKind::Other.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn not_gzip(error: io::Error) -> Problem {
    Problem::bad_request(format!(
        "the body is not whole gzip ({error}); zip it, or leave Content-Encoding out"
    ))
}

fn no_room(error: io::Error) -> Problem {
    let message =
        format!("the body cannot be kept in a temporary file ({error}); point TMPDIR at a disk with room");
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "out_of_resources", message)
}

fn too_slow(time: Duration) -> Problem {
    let time = humantime::format_duration(time);
    let message =
        format!("the body did not arrive within {time}; send fewer rows at a time, or raise --timeout");
    Problem::new(StatusCode::REQUEST_TIMEOUT, "slow_body", message)
}
