//! Long recordings: rotation, sets of files and seeking.

use std::fs;
use std::time::Duration;

use crate::support::{Scratch, numbered};

#[test]
fn a_rotation_reads_as_one_by_its_name_its_folder_or_its_files() {
    let (scratch, messages) = (Scratch::new(), numbered(1000));
    let record = |options: &str| {
        let (recorder, address) =
            scratch.serve(&format!("record 0 --out r.mcap --count 1000 {options}"));
        scratch.send(&address, &messages).ok();
        recorder.finish().ok()
    };
    record("--rotate-size 5kB");
    for files in ["r.mcap", ".", "$(ls -r r.*)"] {
        let found = scratch.shell(&format!("$0 inspect {files} --messages")).finish().ok();
        assert!(found.messages() == messages, "{files}");
    }
    scratch.run("record 0 --out r.mcap --rotate-time 1h").fails("r.mcap already exists");
    fs::remove_file(scratch.path("r.part000004.mcap")).unwrap();
    scratch.run("inspect r.mcap").fails("r.mcap lacks 1 file, between numbers 3 and 5");

    record("--rotate-size 5kB --keep 3 --force")
        .ends(0, "--keep deleted the first 9 of its 12 files");
    let kept = scratch.run("inspect r.mcap --messages").ok().messages();
    assert!((173..=258).contains(&kept.len()) && messages.ends_with(&kept), "{}", kept.len());
    scratch.run("record 0 --out other --keep 3").ends(2, "--rotate-size");
}

#[test]
fn recordings_that_overlap_are_merged_by_time_and_damage_names_its_file() {
    let (scratch, messages) = (Scratch::new(), numbered(5));
    scratch.record("a", &messages[..3], Duration::from_secs(3));
    scratch.record("b", &messages[3..], Duration::from_secs(4));
    let found = scratch.run("inspect a b --messages").ok().messages();
    assert_eq!(found, [0, 3, 1, 4, 2].map(|n| messages[n].clone()));
    let found = scratch.run("inspect a b --messages --from 3 --until 5").ok().messages();
    assert_eq!(found, [1, 4].map(|n| messages[n].clone()));

    scratch.write("c", "");
    scratch.write("d", r#"{"task":1,"text":""}"#);
    assert_eq!(
        scratch.run("inspect a c --messages").fails("c: the file is empty").messages(),
        messages[..3]
    );
    scratch.run("inspect a d").fails("d: only recordings can be read as a set");
    scratch.run("inspect a b ./a").fails("./a is given twice");
}

#[test]
fn a_range_of_times_is_found_without_reading_the_rest() {
    let (scratch, messages) = (Scratch::new(), numbered(20_000));
    scratch.record("r", &messages, Duration::from_millis(1));
    let mut file = scratch.read("r");
    for text in ["message 6000", "message 19000"] {
        let at = file.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
        file[at] ^= 1;
    }
    scratch.write("r", file);
    scratch.run("inspect r").fails("the first of 2 places");
    let found = scratch.run("inspect r --messages --from 12 --until 12.5").ok();
    assert_eq!(found.messages(), messages[12_000..12_500]);
    scratch.run("inspect r --from 20").fails("the filters leave none");
}
