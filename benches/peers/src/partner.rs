//! Cases that need two processes. Each is this program again, and takes its jobs from its standard input.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Mutex;
use std::thread;

use crate::harness::Size;

/// What each of two processes does. It answers with two numbers, whose meaning is its own.
pub(crate) struct Job {
    pub(crate) name: &'static str,
    pub(crate) run: fn(&Seat) -> [f64; 2],
}

/// One process's part in a job.
pub(crate) struct Seat {
    /// 0 or 1.
    pub(crate) process: usize,
    pub(crate) size: Size,
    /// A free loopback address for each process.
    pub(crate) addresses: Vec<String>,
    /// An empty folder that both share.
    pub(crate) folder: PathBuf,
}

/// Marks a partner's own lines, since the peers print too.
const ANSWER: &str = "answer ";

/// A process that ends when its input does. It serves every run, so that it makes its text only once.
struct Partner {
    orders: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Partner {
    #[expect(clippy::zombie_processes, reason = "it lives as long as this process")]
    fn spawn(size: Size) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("--partner").args(matches!(size, Size::Brief).then_some("--brief"));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { orders: child.stdin.unwrap(), answers: BufReader::new(child.stdout.unwrap()) }
    }

    fn answer(&mut self) -> [f64; 2] {
        let lines = (&mut self.answers).lines();
        let mut numbers = lines.filter_map(|line| line.unwrap().strip_prefix(ANSWER)?.parse().ok());
        [(); 2].map(|()| numbers.next().expect("the partner's run is correct"))
    }
}

/// Runs the job of that name in both processes, and gives their answers.
pub(crate) fn in_two_processes(size: Size, job: &str) -> [[f64; 2]; 2] {
    static PARTNERS: Mutex<Option<[Partner; 2]>> = Mutex::new(None);
    let mut partners = PARTNERS.lock().unwrap();
    let partners = partners.get_or_insert_with(|| [(); 2].map(|()| Partner::spawn(size)));

    let folder = tempfile::tempdir().unwrap();
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = listeners.map(|it| it.local_addr().unwrap().to_string()).join(",");
    for (process, partner) in partners.iter_mut().enumerate() {
        let folder = folder.path().display();
        writeln!(partner.orders, "{job} {process} {addresses} {folder}").unwrap();
    }
    // Both are heard at once, since one that has failed leaves the other waiting.
    thread::scope(|scope| {
        partners.each_mut().map(|it| scope.spawn(|| it.answer())).map(|it| it.join().unwrap())
    })
}

pub(crate) fn serve(jobs: &[&[Job]], size: Size) {
    // A job may spin for good once the other process is gone, so this thread only waits for the input's end.
    for order in std::io::stdin().lines().map(Result::unwrap) {
        let [name, process, addresses, folder] = order.splitn(4, ' ').collect::<Vec<_>>()[..]
        else {
            panic!("an order has four parts");
        };
        let run = jobs.iter().copied().flatten().find(|job| job.name == name).unwrap().run;
        let addresses = addresses.split(',').map(String::from).collect();
        let seat =
            Seat { process: process.parse().unwrap(), size, addresses, folder: folder.into() };
        thread::spawn(move || run(&seat).iter().for_each(|number| println!("{ANSWER}{number}")));
    }
}
