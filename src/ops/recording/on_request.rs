//! Records streams of a running worker when its monitor is asked to.
//!
//! The tuples stay on the worker's disk, and a request chooses neither a path nor a limit, since
//! the monitor has no login.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::{Value, json};

use super::series::{Existing, Rotation, Series};
use super::{Clock, Compression, Error, Recorded, Recorder};
use crate::engine::base::lock;
use crate::engine::extension::AttachedTap;
use crate::engine::runtime::Control;
use crate::engine::traffic::{Catalog, handshake};

/// A recording that is never stopped keeps its last gigabyte.
const FILE_BYTES: u64 = 128 << 20;
const FILES_KEPT: usize = 8;
/// No recording starts in a folder that holds this much.
const MAX_FOLDER_BYTES: u64 = 4 << 30;

/// At most one recording at a time. Dropping this finishes it.
pub(crate) struct OnRequest {
    control: Control,
    folder: PathBuf,
    current: Mutex<Option<Recording>>,
}

struct Recording {
    /// Dropped first, so that the recorder is shown nothing after its end.
    taps: Vec<AttachedTap>,
    recorder: Recorder,
    path: PathBuf,
    streams: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    streams: Vec<String>,
}

/// An HTTP status, and why.
struct Refusal(u16, String);

impl OnRequest {
    pub(crate) fn new(control: Control, folder: PathBuf) -> Self {
        Self { control, folder, current: Mutex::new(None) }
    }

    /// Answers with an HTTP status and JSON. It may wait for the disk.
    pub(crate) fn respond(&self, method: &str, body: &[u8]) -> (u16, String) {
        let mut current = lock(&self.current);
        let answer = match (method, current.as_ref()) {
            ("GET" | "HEAD", Some(recording)) => Ok(recording.status()),
            ("GET" | "HEAD", None) => Ok(json!({ "recording": false })),
            ("PUT", Some(Recording { streams, .. })) => {
                Err(Refusal(409, format!("it is recording {} already", streams.join(", "))))
            }
            ("PUT", None) => self.start(body).map(|recording| current.insert(recording).status()),
            ("DELETE", _) => current
                .take()
                .map_or(Err(Refusal(409, "it is not recording".into())), Recording::stop),
            _ => Err(Refusal(405, "use GET, PUT or DELETE".into())),
        };
        match answer {
            Ok(status) => (200, status.to_string()),
            Err(Refusal(status, why)) => (status, json!({ "error": why }).to_string()),
        }
    }

    fn start(&self, body: &[u8]) -> Result<Recording, Refusal> {
        let bad = |why: String| Refusal(400, why);
        let Request { mut streams } = serde_json::from_slice(body).map_err(|error| {
            bad(format!(r#"expected {{"streams":["COMPONENT/STREAM"]}}: {error}"#))
        })?;
        streams.sort();
        streams.dedup();
        if streams.is_empty() {
            return Err(bad("name at least one stream".into()));
        }
        let run = &self.control.run;
        let handshake = handshake(&run.graph);
        let known = Catalog::from_handshake(&handshake).map_err(|it| bad(it.to_string()))?.streams;
        let names: Vec<_> =
            known.iter().map(|it| format!("{}/{}", it.component, it.name)).collect();
        let find = |stream: &String| {
            let found = names.iter().position(|name| name == stream).map(|nth| &known[nth]);
            found
                .ok_or_else(|| bad(format!("it has no stream {stream}, only {}", names.join(", "))))
        };
        let wanted = streams.iter().map(find).collect::<Result<Vec<_>, _>>()?;

        let worker = run.config.worker_index();
        let millis = Clock::start().now_ns() / 1_000_000;
        let path = self.folder.join(format!("{millis}-worker{worker}.mcap"));
        self.check_room()?;
        let rotation = Rotation::default().after_bytes(FILE_BYTES).keep(FILES_KEPT);
        let recorder = Series::create(&path, Compression::None, rotation, Existing::Refuse)
            .and_then(|series| Recorder::spawn(series, worker as u64, handshake))
            .map_err(|error| cannot_write(&path, error))?;
        let taps = wanted
            .iter()
            .map(|it| run.attach_tap(&it.component, &it.name, Arc::new(recorder.observer())));
        match taps.collect() {
            Ok(taps) => Ok(Recording { taps, recorder, path, streams }),
            Err(error) => {
                drop(recorder);
                // An empty file that is left behind does no harm.
                Series::files(&path)
                    .into_iter()
                    .flatten()
                    .for_each(|file| _ = fs::remove_file(file));
                Err(bad(error.to_string()))
            }
        }
    }

    fn check_room(&self) -> Result<(), Refusal> {
        let entries = fs::create_dir_all(&self.folder).and_then(|()| fs::read_dir(&self.folder));
        let entries = entries.map_err(|error| cannot_write(&self.folder, error.into()))?;
        // Even an empty recording takes a block of the disk.
        let sizes = entries.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len().max(4096)));
        if sizes.sum::<u64>() < MAX_FOLDER_BYTES {
            return Ok(());
        }
        let (folder, gibibytes) = (self.folder.display(), MAX_FOLDER_BYTES >> 30);
        Err(Refusal(
            507,
            format!("{folder} holds {gibibytes} GiB or more: move some recordings away"),
        ))
    }
}

impl Recording {
    fn status(&self) -> Value {
        describe(&self.path, &self.streams, self.recorder.counts(), json!({ "recording": true }))
    }

    fn stop(self) -> Result<Value, Refusal> {
        let Self { taps, recorder, path, streams } = self;
        drop(taps);
        let counts = recorder.finish().map_err(|error| cannot_write(&path, error))?;
        Ok(describe(&path, &streams, counts, json!({ "recording": false })))
    }
}

/// Adds the facts of a recording to `status`.
fn describe(path: &Path, streams: &[String], counts: Recorded, mut status: Value) -> Value {
    status["path"] = path.to_string_lossy().into();
    status["streams"] = streams.into();
    (status["written"], status["dropped"]) = (counts.written.into(), counts.dropped.into());
    status
}

fn cannot_write(path: &Path, error: Error) -> Refusal {
    Refusal(500, format!("cannot write {}: {error}", path.display()))
}
