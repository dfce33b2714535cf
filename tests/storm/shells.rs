//! The `storm_shell` example inside Storm's `LocalCluster`, run by `peer/ShellTopologies.java`.

use std::collections::BTreeMap;
use std::env;
use std::process::Command;

const LINES: u32 = 2000;

/// The cluster's ZooKeeper listens on every address, so it gets a network of its own. The process
/// namespace ends the shell components with it.
const ISOLATED: &str = r#"exec timeout 240 unshare --map-root-user --net --uts --pid --kill-child \
    sh -c 'hostname localhost && ip link set lo up && exec "$@"' sh "$@""#;

#[test]
#[ignore = "needs Java, namespaces, the built examples and MICROBURST_STORM_CLASSPATH"]
fn a_spout_and_two_bolts_run_acked_in_a_storm_topology() {
    let scratch = tempfile::tempdir().unwrap();
    let jars = env::var("MICROBURST_STORM_CLASSPATH").expect("MICROBURST_STORM_CLASSPATH is set");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/storm/peer/ShellTopologies.java");
    let mut javac = Command::new("javac");
    javac.args(["-proc:none", "-cp", &jars, "-d", ".", source]).current_dir(&scratch);
    assert!(javac.status().expect("javac is installed").success());

    let example =
        env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/storm_shell");
    assert!(example.exists(), "run `cargo build --examples` with this test's features first");
    let mut java = Command::new("sh");
    java.args(["-c", ISOLATED, "sh", "java", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    java.args(["-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]);
    java.arg(format!("-Djava.io.tmpdir={}", scratch.path().display()));
    java.args(["-cp", &format!("{jars}:."), "ShellTopologies"]).arg(example);
    let output = java.current_dir(&scratch).output().unwrap();
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{log}");

    let mut totals = BTreeMap::new();
    totals.extend(["café", "\"quoted\"", "end"].map(|word| (word.to_owned(), LINES)));
    totals.extend(["poison", "last"].map(|word| (word.to_owned(), 1)));
    totals.extend((0..LINES).flat_map(|n| [(n.to_string(), 1), (format!("sentence {n}"), 1)]));
    let mut expected: Vec<_> = totals.iter().map(|(text, n)| format!("{n} {text}")).collect();
    // `split` fails the number itself. The word's failure comes from downstream, by way of two anchors.
    expected
        .extend(["failed line 42", "failed line poison", "failed sentences 1"].map(String::from));
    let results: Vec<_> = log.lines().filter_map(|line| line.strip_prefix("= ")).collect();
    assert_eq!(results, expected);
    // That is several times what the pipe of standard error holds.
    let is_logged =
        |line: &&str| line.contains("ShellLog") && line.contains("splitting line=\"caf");
    assert_eq!(log.lines().filter(is_logged).count(), LINES as usize);
    assert!(
        log.contains("Shell Process Exception: the tuple's first value is not a string"),
        "{log}"
    );
}
