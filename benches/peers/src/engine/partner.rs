//! Word count in two processes. The second is this program again, told its job over its standard input.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;

use microburst::Cluster;

use super::text::Text;
use super::{timely_words, words};
use crate::harness::{Size, millions_per_second};

#[derive(Clone, Copy)]
pub(super) enum Job {
    Ours,
    OursAcked,
    TimelyColumnar,
    TimelyStrings,
}

impl Job {
    const ALL: [Self; 4] = [Self::Ours, Self::OursAcked, Self::TimelyColumnar, Self::TimelyStrings];

    /// Gives the words that this process counted, and its time.
    fn run(self, text: &'static Text, process: usize, addresses: Vec<String>) -> (u64, Duration) {
        let ours = |acks| words::as_process(text, Cluster::new(process, &addresses), acks);
        let timely =
            |dataflow| timely_words::as_process(text, process, addresses.clone(), dataflow);
        let (table, elapsed) = match self {
            Self::Ours => ours(false),
            Self::OursAcked => ours(true),
            Self::TimelyColumnar => timely(timely_words::columnar),
            Self::TimelyStrings => timely(timely_words::strings),
        };
        (text.check_part(&table), elapsed)
    }
}

/// The longer of the two processes' times counts.
pub(super) fn in_two_processes(size: Size, job: Job) -> f64 {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg("--partner").args(matches!(size, Size::Brief).then_some("--brief"));
    let mut partner = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(partner.stdout.take().unwrap()).lines().map(Result::unwrap);
    let text = Text::of(size);
    assert_eq!(answers.next().as_deref(), Some("ready"));

    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = Vec::from(listeners.map(|it| it.local_addr().unwrap().to_string()));
    writeln!(partner.stdin.take().unwrap(), "{} {}", job as usize, addresses.join(" ")).unwrap();
    let (words, elapsed) = job.run(text, 0, addresses);

    let [its_words, its_ns] = [(); 2].map(|()| answers.next().unwrap().parse::<u64>().unwrap());
    assert!(partner.wait().unwrap().success());
    assert_eq!(words + its_words, text.words());
    millions_per_second(text.words(), elapsed.max(Duration::from_nanos(its_ns)))
}

pub(crate) fn serve(size: Size) {
    let text = Text::of(size);
    println!("ready");
    let order = std::io::stdin().lines().next().unwrap().unwrap();
    let mut parts = order.split(' ').map(String::from);
    let job = Job::ALL[parts.next().unwrap().parse::<usize>().unwrap()];
    let (words, elapsed) = job.run(text, 1, parts.collect());
    println!("{words}\n{}", elapsed.as_nanos());
}
