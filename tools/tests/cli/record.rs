//! `record` as a sink.

use crate::support::{Scratch, eventually, numbered};

#[test]
fn a_recording_holds_the_messages_and_who_sent_them() {
    let mut sizes = Vec::new();
    for options in ["", " --compress"] {
        let (scratch, messages) = (Scratch::new(), numbered(2000));
        let (recorder, address) = scratch.serve(&format!("record 0 --out r --count 2000{options}"));
        scratch.send(&format!("{address} --topology first"), &messages[..1500]).ok();
        scratch.send(&format!("{address} --topology second"), &messages[1500..]).ok();
        recorder.finish().ends(0, "recorded 2000 messages");

        assert!(scratch.run("inspect r --messages").ok().messages() == messages);
        let connections = &scratch.run("inspect r --json").ok().json()["connections"];
        assert_eq!([&connections[0]["topology"], &connections[1]["topology"]], ["first", "second"]);
        assert_eq!([&connections[0]["messages"], &connections[1]["messages"]], [1500, 500]);
        // MCAP does not compress the index, which has 16 bytes for each message.
        sizes.push(scratch.read("r").len() - 16 * messages.len());
    }
    assert!(sizes[1] < sizes[0] / 2, "{sizes:?}");
}

#[test]
fn a_signal_finishes_the_file_with_everything_that_was_confirmed() {
    for signal in ["INT", "TERM", "HUP"] {
        let scratch = Scratch::new();
        // The tests themselves may be running under `nohup`.
        let mut recorder = scratch.shell("exec env --default-signal=HUP $0 record 0 --out r");
        scratch.send(&recorder.address(), &numbered(30_000)).ok();
        recorder.stop(signal).ok();
        assert_eq!(scratch.run("inspect r --json").ok().json()["messages"], 30_000);
    }
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let scratch = Scratch::new();
    let mut recorder = scratch.shell("exec nohup $0 record 0 --out r --count 10");
    let address = recorder.address();
    recorder.signal("HUP");
    scratch.send(&format!("{address} --connect-timeout 5"), &numbered(10)).ok();
    recorder.finish().ends(0, "recorded 10 messages");
}

#[test]
fn a_recorder_writes_unprompted_so_that_a_kill_loses_nothing_old() {
    let scratch = Scratch::new();
    let (recorder, address) = scratch.serve("record 0 --out r --compress");
    scratch.send(&address, &numbered(10)).ok();
    eventually("a flush", || scratch.run("inspect r --messages").messages().len() == 10);
    recorder.stop("KILL");
    let complaint = format!("cut short: it is intact up to offset {}", scratch.read("r").len());
    assert_eq!(scratch.run("inspect r --messages").fails(&complaint).messages(), numbered(10));
}

#[test]
fn a_full_disk_is_an_error_and_what_was_written_stays_readable() {
    let (scratch, messages) = (Scratch::new(), numbered(10_000));
    let mut recorder = scratch.shell("ulimit -f 300; exec $0 record 0 --out r");
    scratch.send(&format!("{} --connect-timeout 0.2", recorder.address()), &messages);
    recorder.finish().fails("cannot write r: File too large");
    let kept = scratch.run("inspect r --messages").fails("cut short").messages();
    assert!(kept.len() > 4000 && messages.starts_with(&kept), "{}", kept.len());

    if cfg!(target_os = "linux") {
        scratch.run("record 0 --out /dev/full --force").fails("No space left on device");
    }
}

#[test]
fn an_existing_file_is_overwritten_only_by_force_and_only_once_listening() {
    let scratch = Scratch::new();
    scratch.write("r", "precious");
    scratch.run("record 0 --out r").fails("r already exists; --force overwrites it");
    let (_listener, taken) = scratch.serve("listen 0");
    scratch.run(&format!("record {taken} --out r --force")).fails("cannot listen on");
    assert_eq!(scratch.read("r"), b"precious");
    scratch.run("record 0 --out r --force --count 0").ok();
    scratch.run("inspect r").fails("r: no message could be read");
}
