//! Prints message lines.

use anyhow::Result;

use crate::message::Message;
use crate::tuples::Decoder;
use crate::{console, json};

#[derive(Default)]
pub(crate) struct LinePrinter {
    unwritten: String,
    decoder: Decoder,
}

impl LinePrinter {
    const BUFFER_BYTES: usize = 64 << 10;

    pub(crate) fn print(&mut self, message: &Message<'_>) -> Result<()> {
        let line = &mut self.unwritten;
        json::push(line, format_args!(r#"{{"task":{},"payload":"#, message.task));
        json::push_hex(line, message.payload);
        if let Some(time_ns) = message.time_ns {
            json::push(line, format_args!(r#","time_ns":{time_ns}"#));
            if let Some(connection) = message.connection {
                json::push(line, format_args!(r#","connection":{}"#, connection.id));
            }
        }
        self.decoder.describe(message, line);
        line.push_str("}\n");
        if line.len() >= Self::BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        let outcome = console::print(self.unwritten.as_bytes());
        self.unwritten.clear();
        outcome
    }
}
