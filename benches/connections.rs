//! One server over loopback, by the number of clients that share the traffic.

use std::thread;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use microburst::transport::{Batch, Config, Handshake, IContext, TcpContext};

/// Messages of 64 B per iteration, dealt to the clients in turn.
const MESSAGES: usize = 200_000;

fn transfer(clients: usize, iterations: u64) -> Duration {
    let handshake = Handshake::new("bench");
    let [mut near, mut far] = [(); 2].map(|()| TcpContext::new(Config::default()).unwrap());
    let mut server = far.bind(&handshake, 0).unwrap();
    let port = server.local_addr().unwrap().port();
    let mut batch = Batch::new();
    let mut receive = |count: usize| {
        let mut received = 0;
        while received < count {
            received += server.recv_batch(&mut batch, Duration::MAX).unwrap();
        }
        assert_eq!(received, count);
    };
    let mut clients: Vec<_> =
        (0..clients).map(|_| near.connect(&handshake, "127.0.0.1", port).unwrap()).collect();
    clients.iter_mut().for_each(|client| client.send(1, b"connected").unwrap());
    receive(clients.len());

    let (total, began) = (iterations as usize * MESSAGES, Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| {
            for client in (0..clients.len()).cycle().take(total) {
                clients[client].send(1, &[0; 64]).unwrap();
            }
        });
        receive(total);
    });
    began.elapsed()
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut group = criterion.benchmark_group("connections");
    group.throughput(Throughput::Elements(MESSAGES as u64));
    for clients in [1, 10, 200] {
        group.bench_function(BenchmarkId::from_parameter(clients), |bencher| {
            bencher.iter_custom(|iterations| transfer(clients, iterations));
        });
    }
    group.finish();
    criterion.final_summary();
}
