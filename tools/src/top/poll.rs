//! Asks the workers for their pages, on a thread of its own, so that a silent one cannot freeze the keys.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ureq::Agent;

use super::load::{Load, Survey};
use super::page::Page;
use crate::net::{Address, monitor_client};

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_PAGE_BYTES: u64 = 64 << 20;

struct Worker {
    address: Address,
    last: Option<(Instant, Page)>,
}

/// Fails if no worker answers now. Later silences are part of the surveys.
pub(super) fn start(addresses: Vec<Address>, interval: Duration) -> Result<Receiver<Survey>> {
    let agent: Agent = monitor_client(TIMEOUT).build().into();
    let mut workers: Vec<_> =
        addresses.into_iter().map(|address| Worker { address, last: None }).collect();
    let mut began = Instant::now();
    let first = survey(&agent, &mut workers);
    if first.answers == 0 {
        bail!("{}", first.troubles.join("; "));
    }
    let (sender, surveys) = mpsc::sync_channel(0);
    thread::spawn(move || {
        loop {
            thread::sleep(interval.saturating_sub(began.elapsed()));
            began = Instant::now();
            if sender.send(survey(&agent, &mut workers)).is_err() {
                break;
            }
        }
    });
    Ok(surveys)
}

fn survey(agent: &Agent, workers: &mut [Worker]) -> Survey {
    let pages: Vec<_> = thread::scope(|scope| {
        let ask = |Worker { address, .. }: &'_ Worker| {
            let url = format!("http://{address}/metrics");
            scope.spawn(move || fetch(agent, &url))
        };
        let requests: Vec<_> = workers.iter().map(ask).collect();
        requests.into_iter().map(|it| it.join().expect("fetching does not panic")).collect()
    });

    let mut survey = Survey { workers: workers.len(), ..Survey::default() };
    for (Worker { address, last }, page) in workers.iter_mut().zip(pages) {
        let earlier = last.take();
        let (now, page) = match page {
            Ok(answer) => last.insert(answer),
            Err(error) => {
                survey.troubles.push(format!("{address}: {error:#}"));
                continue;
            }
        };
        survey.answers += 1;
        survey.peers.absorb(&page.peers);
        if !page.is_ready {
            survey.troubles.push(format!("{address}: draining, or cut off from another worker"));
        }
        let Some((then, earlier)) = earlier else { continue };
        for (key, task) in &page.tasks {
            let load = earlier.tasks.get(key).and_then(|old| Load::between(old, task, *now - then));
            survey.tasks.extend(load.map(|load| (key.clone(), load)));
        }
    }
    survey
}

fn fetch(agent: &Agent, url: &str) -> Result<(Instant, Page)> {
    let mut response = match agent.get(url).call() {
        Err(ureq::Error::Timeout(_)) => bail!("no answer within {TIMEOUT:?}"),
        response => response.context("no metrics")?,
    };
    let now = Instant::now();
    let text = response.body_mut().with_config().limit(MAX_PAGE_BYTES).read_to_string()?;
    Ok((now, Page::parse(&text)?))
}
