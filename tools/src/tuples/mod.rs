//! What is inside payloads: Storm's Kryo tuples, and a worker's batches by their recorded schemas.

mod archive;
mod layout;
mod values;

use std::fmt;
use std::sync::Arc;

use microburst::kryo::{self, StormTuple};
use microburst::recording::Connection;
use microburst::traffic::{Catalog, StreamEntry, TrafficError, TupleBatch};
use microburst::transport::{Handshake, Protocol};
use microburst::tuple::Schema;
use microburst::{Retained, Values};

use layout::Layout;

use crate::json::{push, push_joined, push_string};
use crate::message::{LOAD_REPORT_TASK, Message};

/// The most that a message's tuples may take as text: this, and this many times their bytes.
const TEXT_ALLOWANCE: (usize, usize) = (1 << 20, 64);

#[derive(Default)]
pub(crate) struct Decoder {
    /// The latest connection. The next one most likely has the same handshake.
    connection: Option<Arc<Connection>>,
    /// `None` unless that is a worker's.
    topology: Option<Result<Topology, TrafficError>>,
}

struct Topology {
    catalog: Catalog,
    /// For each of the catalog's streams.
    readings: Vec<Reading>,
}

enum Reading {
    Typed(Layout),
    Dynamic,
    Impossible(String),
}

/// Which stream a message belongs to.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StreamName {
    Ours {
        component: String,
        name: String,
    },
    /// Storm's wire has no names.
    Storm {
        source_task: i32,
        id: u32,
    },
    /// Acks, credits and the like.
    Control,
}

impl fmt::Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ours { component, name } => write!(f, "{component}/{name}"),
            Self::Storm { source_task, id } => write!(f, "{id} of task {source_task}"),
            Self::Control => f.write_str("(control)"),
        }
    }
}

impl Decoder {
    /// The message's stream and its number of tuples, if it can be told.
    pub(crate) fn stream_of(&mut self, message: &Message<'_>) -> Option<(StreamName, u64)> {
        if may_be_storms(message) {
            let StormTuple { source_task, stream, .. } =
                StormTuple::decode(message.payload).ok()?;
            return Some((StreamName::Storm { source_task, id: stream }, 1));
        }
        let topology = self.topology(message)?.as_ref().ok()?;
        Some(match topology.catalog.tuples(message.payload).ok()? {
            Some(batch) => (name_of(batch.stream), batch.tuple_count().into()),
            None => (StreamName::Control, 0),
        })
    }

    /// The component that the message is addressed to.
    pub(crate) fn component_of(&mut self, message: &Message<'_>) -> Option<&str> {
        let task = microburst::TaskId(message.task.try_into().ok()?);
        self.topology(message)?.as_ref().ok()?.catalog.component_of(task)
    }

    /// Appends keys that describe the payload to an open JSON object.
    pub(crate) fn describe(&mut self, message: &Message<'_>, out: &mut String) {
        let outcome = match self.topology(message) {
            Some(Ok(topology)) => topology.describe(message.payload, out),
            Some(Err(error)) => Err(error.to_string()),
            // Message lines may hold anything, so there it is no news that a payload is no tuple.
            None if may_be_storms(message) => describe_storms(message, out)
                .or_else(|why| message.connection.map_or(Ok(()), |_| Err(why))),
            None => Ok(()),
        };
        if let Err(why) = outcome {
            out.push_str(r#","undecoded":"#);
            push_string(out, &why);
        }
    }

    fn topology(&mut self, message: &Message<'_>) -> Option<&Result<Topology, TrafficError>> {
        let connection = message.connection?;
        if !self.connection.as_ref().is_some_and(|latest| Arc::ptr_eq(latest, connection)) {
            let previous = self.connection.replace(connection.clone());
            if previous.is_none_or(|previous| previous.handshake != connection.handshake) {
                let topology = connection.handshake.as_ref().map(Topology::new);
                self.topology = topology.filter(|it| !matches!(it, Err(TrafficError::NotAWorker)));
            }
        }
        self.topology.as_ref()
    }
}

fn name_of(stream: &StreamEntry) -> StreamName {
    StreamName::Ours { component: stream.component.clone(), name: stream.name.clone() }
}

fn may_be_storms(message: &Message<'_>) -> bool {
    message.connection.is_none_or(|connection| connection.protocol == Protocol::Storm)
}

fn describe_storms(message: &Message<'_>, out: &mut String) -> Result<(), String> {
    if message.task == LOAD_REPORT_TASK {
        let load = kryo::decode_values(message.payload).map_err(|error| error.to_string())?;
        out.push_str(r#","load":"#);
        values::push_list(out, &load);
        return Ok(());
    }
    let tuple = StormTuple::decode(message.payload).map_err(|error| error.to_string())?;
    let StormTuple { source_task, stream, .. } = tuple;
    push(
        out,
        format_args!(r#","tuple":{{"source_task":{source_task},"stream":{stream},"anchors":"#),
    );
    // As text, since most JSON readers would round these random 64-bit ids.
    push_joined(out, ['[', ']'], &tuple.anchors, |out, anchor| {
        push(out, format_args!(r#"["{}","{}"]"#, anchor.root, anchor.edge));
    });
    out.push_str(r#","values":"#);
    values::push_list(out, &tuple.values);
    out.push('}');
    Ok(())
}

impl Topology {
    fn new(handshake: &Handshake) -> Result<Self, TrafficError> {
        let (catalog, dynamic) = (Catalog::from_handshake(handshake)?, Schema::of::<Values>());
        let reading = |stream: &StreamEntry| match stream.schema == dynamic {
            true => Reading::Dynamic,
            false => Layout::of(&stream.schema).map_or_else(Reading::Impossible, Reading::Typed),
        };
        Ok(Self { readings: catalog.streams.iter().map(reading).collect(), catalog })
    }

    fn describe(&self, payload: &[u8], out: &mut String) -> Result<(), String> {
        let Some(batch) = self.catalog.tuples(payload).map_err(|error| error.to_string())? else {
            out.push_str(r#","control":true"#);
            return Ok(());
        };
        out.push_str(r#","stream":"#);
        push_string(out, &name_of(batch.stream).to_string());
        push(out, format_args!(r#","source_task":{}"#, batch.source.0));
        let start = out.len();
        let limit = start + TEXT_ALLOWANCE.0 + TEXT_ALLOWANCE.1 * payload.len();
        self.push_tuples(batch, limit, out).inspect_err(|_| out.truncate(start))
    }

    fn push_tuples(
        &self,
        batch: TupleBatch<'_>,
        limit: usize,
        out: &mut String,
    ) -> Result<(), String> {
        let stream = batch.stream;
        let mut readings = self.catalog.streams.iter().zip(&self.readings);
        let (_, reading) =
            readings.find(|(other, _)| std::ptr::eq(*other, stream)).ok_or("no such stream")?;
        out.push_str(r#","tuples":["#);
        for (n, archive) in batch.enumerate() {
            let archive = archive.map_err(|error| error.to_string())?;
            if n > 0 {
                out.push(',');
            }
            match reading {
                Reading::Typed(layout) => archive::push_archive(out, layout, archive, limit)?,
                Reading::Dynamic => push_dynamic(out, stream, archive)?,
                Reading::Impossible(why) => return Err(why.clone()),
            }
        }
        out.push(']');
        Ok(())
    }
}

fn push_dynamic(out: &mut String, stream: &StreamEntry, archive: &[u8]) -> Result<(), String> {
    let tuple =
        Retained::<Values>::from_bytes(archive).and_then(|tuple| tuple.as_input().deserialize());
    let tuple = tuple.map_err(|error| error.to_string())?;
    match stream.fields.as_ref().filter(|fields| fields.len() == tuple.len()) {
        Some(fields) => {
            values::push_object(out, fields.iter().map(String::as_str).zip(tuple.iter()))
        }
        None => values::push_list(out, &tuple),
    }
    Ok(())
}
