//! Against Storm's own classes, run by `peer/StormPeer.java`. `MICROBURST_STORM_CLASSPATH` lists
//! the jars of `peer/pom.xml`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use microburst::kryo::{decode_values, encode_values};
use microburst::{Value, Values, values};
use microburst_transport::{Config, Event, Handshake, IContext, Protocol, Reason, TcpContext};

use crate::kryo::random_list;
use crate::{hex, unhex};

const MESSAGES: u32 = 100_000;
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

struct StormPeer {
    process: Child,
    answers: mpsc::Receiver<String>,
}

impl StormPeer {
    fn start(args: &[&str]) -> Self {
        let jars =
            env::var("MICROBURST_STORM_CLASSPATH").expect("MICROBURST_STORM_CLASSPATH is set");
        let mut process = Command::new("java")
            .args(["-XX:TieredStopAtLevel=1", "-cp", &jars])
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/storm/peer/StormPeer.java"))
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("java is installed");
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let (answer, answers) = mpsc::channel();
        thread::spawn(move || {
            let mut answers = lines.filter_map(|line| line.strip_prefix("= ").map(String::from));
            answers.try_for_each(|line| answer.send(line))
        });
        Self { process, answers }
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    fn answer(&self) -> String {
        self.answers.recv_timeout(PATIENCE).expect("Storm answers")
    }
}

impl Drop for StormPeer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn context() -> TcpContext {
    let mut config = Config::default();
    config.protocol = Protocol::Storm;
    TcpContext::new(config).unwrap()
}

fn numbered(number: u32) -> (u32, Values) {
    (number % 32_768, values![format!("word {number}"), i64::from(number)])
}

fn until(context: &mut TcpContext, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !done() {
        assert!(Instant::now() < deadline, "waited in vain");
        context.drive(Duration::from_millis(10)).unwrap();
    }
}

#[test]
#[ignore = "needs Java and MICROBURST_STORM_CLASSPATH"]
fn storms_client_sends_to_our_server() {
    let mut context = context();
    let mut server = context.bind(&Handshake::new("interop"), 0).unwrap();
    let port = server.local_addr().unwrap().port();
    let _storm = StormPeer::start(&["client", &port.to_string(), &MESSAGES.to_string()]);
    for number in 0..MESSAGES {
        let message = server.recv_timeout(PATIENCE).unwrap().expect("a message");
        assert_eq!((message.task, decode_values(&message.payload).unwrap()), numbered(number));
    }
    until(&mut context, || {
        matches!(server.next_event(), Some(Event::Down { reason: Reason::Closed, .. }))
    });
    assert_eq!(server.stats().received, u64::from(MESSAGES));
}

#[test]
#[ignore = "needs Java and MICROBURST_STORM_CLASSPATH"]
fn our_client_sends_to_storms_server() {
    let (mut context, mut storm) = (context(), StormPeer::start(&["server"]));
    let port = storm.answer().parse().unwrap();
    let mut client = context.connect(&Handshake::new("interop"), "127.0.0.1", port).unwrap();
    for (task, values) in (0..MESSAGES).map(numbered) {
        client.send(task, &encode_values(&values).unwrap()).unwrap();
    }
    for number in 0..MESSAGES {
        assert_eq!(storm.answer(), format!("{} [word {number}, {number}]", number % 32_768));
    }
    // Its back-pressure status came when it accepted us.
    storm.tell("report your load");
    until(&mut context, || client.stats().storm_reports == 2);
    assert!(client.close(PATIENCE).is_clean());
    assert_eq!((client.stats().connections, client.stats().last_failure), (1, None));
}

#[test]
#[ignore = "needs Java and MICROBURST_STORM_CLASSPATH"]
fn storm_reads_our_values_and_writes_the_same_bytes() {
    let mut storm = StormPeer::start(&["kryo"]);
    let read_only = values!["é", vec![Value::Int(7)], vec![Value::Short(258), Value::Byte(-2)]];
    assert_eq!(decode_values(&unhex(&storm.answer())), Ok(read_only));

    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..2000 {
        let values = Values(random_list(&mut random, 0));
        let ours = hex(&encode_values(&values).unwrap());
        storm.tell(&ours);
        assert_eq!(storm.answer(), ours, "{values:?}");
    }
}
