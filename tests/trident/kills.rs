//! `trident_word_count` under SIGKILL.

use std::fs::File;
use std::io::Write;

use crate::killing::{kill_thirty_times, recount};
use crate::support::{example, text};

#[test]
fn the_example_counts_exactly_through_thirty_kills_and_changes_of_parallelism() {
    let (dir, mut all) = (tempfile::tempdir().unwrap(), String::new());
    let mut files = ["a", "b", "c"].map(|name| File::create(dir.path().join(name)).unwrap());
    let counts = kill_thirty_times(|run| {
        for (file, seed) in files.iter_mut().zip(3 * run..) {
            let lines = text(seed, 60);
            file.write_all(lines.as_bytes()).unwrap();
            all += &lines;
        }
        let mut command = example("trident_word_count");
        command.args(["a", "b", "c", "--state", "state", "--batch-lines", "15", "--top", "0"]);
        command.args(["--parallelism", &(1 + run % 3).to_string()]).current_dir(&dir);
        command
    });
    assert_eq!(counts, recount(&all));
}
