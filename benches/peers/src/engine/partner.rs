//! Word count in two processes. Each is this program again, told its job over its standard input.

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

/// Marks a partner's own lines, since timely prints too.
const ANSWER: &str = "answer ";

/// The longer of the two processes' times counts.
pub(super) fn in_two_processes(size: Size, job: Job) -> f64 {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg("--partner").args(matches!(size, Size::Brief).then_some("--brief"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut partners = [(); 2].map(|()| command.spawn().unwrap());
    let mut answers = partners.each_mut().map(|partner| {
        let lines = BufReader::new(partner.stdout.take().unwrap()).lines();
        lines.filter_map(|line| line.unwrap().strip_prefix(ANSWER)?.parse::<u64>().ok())
    });
    let mut next_answers = || answers.each_mut().map(|answers| answers.next().unwrap());

    let [total, _] = next_answers();
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = listeners.map(|it| it.local_addr().unwrap().to_string()).join(" ");
    for (process, partner) in partners.iter_mut().enumerate() {
        writeln!(partner.stdin.take().unwrap(), "{} {process} {addresses}", job as usize).unwrap();
    }
    let (counted, [first_ns, second_ns]) = (next_answers(), next_answers());
    assert!(partners.iter_mut().all(|partner| partner.wait().unwrap().success()));
    assert_eq!(counted.iter().sum::<u64>(), total);
    millions_per_second(total, Duration::from_nanos(first_ns.max(second_ns)))
}

/// Says how many words there are once it has them, and then waits for its job.
pub(crate) fn serve(size: Size) {
    let text = Text::of(size);
    println!("{ANSWER}{}", text.words());
    let order = std::io::stdin().lines().next().unwrap().unwrap();
    let mut parts = order.split(' ').map(String::from);
    let [job, process] = [(); 2].map(|()| parts.next().unwrap().parse::<usize>().unwrap());
    let (counted, elapsed) = Job::ALL[job].run(text, process, parts.collect());
    println!("{ANSWER}{counted}\n{ANSWER}{}", elapsed.as_nanos());
}
