//! tokio with a length codec: a runtime per thread, and a flush only when the buffer is full.

use std::io;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_util::bytes::{BufMut, BytesMut};
use tokio_util::codec::{Encoder, FramedRead, FramedWrite, LengthDelimitedCodec};

use super::{BUFFER, check, numbered, socket_pair};
use crate::harness::time_stream;

/// Writes `LengthDelimitedCodec`'s frames from a slice, which spares it a `Bytes` per message.
struct SliceEncoder;

impl Encoder<&[u8]> for SliceEncoder {
    type Error = io::Error;

    fn encode(&mut self, payload: &[u8], out: &mut BytesMut) -> io::Result<()> {
        out.put_u32(payload.len() as u32);
        out.extend_from_slice(payload);
        Ok(())
    }
}

fn run(socket: std::net::TcpStream, task: impl AsyncFnOnce(TcpStream)) {
    socket.set_nonblocking(true).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    runtime.block_on(async { task(TcpStream::from_std(socket).unwrap()).await });
}

pub(super) fn small(count: u64) -> Duration {
    let [sender, receiver] = socket_pair();
    let receive = async |socket| {
        let mut frames = FramedRead::with_capacity(socket, LengthDelimitedCodec::new(), BUFFER);
        for number in 0..count {
            check(&frames.next().await.unwrap().unwrap(), number);
        }
    };
    let send = async |socket| {
        let mut frames = FramedWrite::new(socket, SliceEncoder);
        frames.set_backpressure_boundary(BUFFER);
        for number in 0..count {
            frames.feed(&numbered(number)).await.unwrap();
        }
        frames.flush().await.unwrap();
    };
    time_stream(|| run(receiver, receive), || run(sender, send))
}
