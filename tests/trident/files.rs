//! Files as a source.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use microburst::prelude::*;
use microburst::store::MemoryStore;
use microburst::trident::{Files, Transactional, TridentBuilder};

use crate::support::run;

/// One run in batches of two lines. If `fails`, it ends at its first line.
fn read(path: &Path, store: &MemoryStore, fails: bool) -> Result<Vec<(u64, String)>, String> {
    let files = Files::open([path]).map_err(|error| error.to_string())?.batch_lines(2);
    let topology = TridentBuilder::new("files").store(Arc::new(store.clone()));
    let lines =
        topology.stream("lines", 1, Transactional(files)).flat_map(move |line, out| match fails {
            true => Err(Failure::fatal("stop")),
            false => Ok(out.emit((line.number.to_native(), line.text.to_string()))?),
        });
    let lines = lines.output("output", 100);
    run(topology).map(|_| lines.collect()).map_err(|error| error.to_string())
}

fn numbered(first: u64, lines: &[&str]) -> Result<Vec<(u64, String)>, String> {
    Ok((first..).zip(lines.iter().map(|&line| line.into())).collect())
}

#[test]
fn any_line_ends_are_read_and_a_later_run_reads_what_was_appended() {
    let (file, store) = (tempfile::NamedTempFile::new().unwrap(), MemoryStore::new());
    assert_eq!(read(file.path(), &store, false), numbered(1, &[]));
    let text = "\u{feff}one\r\ntwo\r\n\rfour\nfünf\r";
    fs::write(&file, text).unwrap();
    assert_eq!(read(file.path(), &store, false), numbered(1, &["one", "two", "", "four", "fünf"]));
    assert_eq!(read(file.path(), &store, false), numbered(1, &[]));
    fs::write(&file, format!("{text}six\nno end")).unwrap();
    assert_eq!(read(file.path(), &store, false), numbered(6, &["six", "no end"]));
}

#[test]
fn a_file_that_shrank_or_changed_is_an_error_whether_or_not_its_batch_committed() {
    for fails in [false, true] {
        let (file, store) = (tempfile::NamedTempFile::new().unwrap(), MemoryStore::new());
        fs::write(&file, "one\ntwo\n").unwrap();
        assert_eq!(read(file.path(), &store, fails).is_err(), fails);
        for (text, cause) in
            [("one\n", "has shrunk to 4 bytes"), ("uno\ndos\ntres\n", "have changed")]
        {
            fs::write(&file, text).unwrap();
            let error = read(file.path(), &store, false).unwrap_err();
            assert!(
                error.contains(cause) && error.contains(file.path().to_str().unwrap()),
                "{error}"
            );
        }
    }
}

#[test]
fn what_is_not_a_text_file_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let (path, refusal) =
        (dir.path().join("text"), |it: &Path| read(it, &MemoryStore::new(), false).unwrap_err());
    assert!(refusal(&path).contains("No such file"));
    assert!(refusal(dir.path()).contains("not a regular file"));
    fs::write(&path, b"a\nb\nc\xff\n").unwrap();
    assert!(refusal(&path).contains("line 3 is not UTF-8"));
    fs::write(&path, b"\xff\xfea\0").unwrap();
    assert!(refusal(&path).contains("UTF-16"));
    assert!(Files::open([&path, &path]).unwrap_err().to_string().contains("named twice"));
}
