//! What Prometheus itself makes of the page.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::{BOLT, SPOUT, curl, eventually, first_of_two, get, monitored, reserve_port};

/// Whether promtool, which also lints, has no complaint.
fn check(page: &str) -> Result<(), String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, page).unwrap();
    let mut promtool = Command::new("promtool");
    let output = promtool.args(["check", "metrics"]).stdin(File::open(&file).unwrap()).output();
    let output = output.expect("promtool is installed");
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_page() {
    let (_simulation, _feed, monitor) = monitored();
    let page = get(&monitor, "/metrics").1;
    assert_eq!(check(&page), Ok(()));
    assert!(check(&page.replace("\\\"", "\"")).is_err(), "it would not notice a bare quote");

    let (_first, monitor, start_second) = first_of_two();
    let _second = start_second();
    eventually("a peer shows", || get(&monitor, "/metrics").1.contains("microburst_peer_up{"));
    assert_eq!(check(&get(&monitor, "/metrics").1), Ok(()));
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
#[ignore = "starts Prometheus"]
fn a_prometheus_server_gets_the_names_back_exactly() {
    let (_simulation, _feed, monitor) = monitored();
    let scratch = tempfile::tempdir().unwrap();
    let targets = json!([{ "targets": [monitor.local_addr()] }]);
    let job = json!({ "job_name": "workers", "scrape_interval": "1s", "static_configs": targets });
    let config = json!({ "scrape_configs": [job] }).to_string();
    fs::write(scratch.path().join("config.yml"), config).unwrap();
    let (_reserved, address) = reserve_port();
    let mut prometheus = Command::new("prometheus");
    prometheus.args(["--config.file=config.yml", "--storage.tsdb.path=data"]);
    prometheus.arg(format!("--web.listen-address={address}")).stderr(Stdio::null());
    let _server = Server(prometheus.current_dir(&scratch).spawn().expect("it is installed"));

    let query = |query: &str| {
        let url = format!("http://{address}/api/v1/query");
        let answer = curl(&url, &["--data-urlencode", &format!("query={query}")]).1;
        serde_json::from_str::<Value>(&answer).unwrap_or_default()["data"]["result"][0].clone()
    };
    eventually("a scrape", || !query("up").is_null());
    assert_eq!(query("up")["value"][1], "1");
    let emitted = query("microburst_task_emitted_total > 0");
    assert_eq!(
        (&emitted["metric"]["component"], &emitted["value"][1]),
        (&json!(SPOUT), &json!("10"))
    );
    assert_eq!(query("microburst_task_executed_total > 0")["metric"]["component"], BOLT);
    assert_eq!(query("microburst_bad_lines_total")["metric"]["why"], "a \"quote\"\n");
    let p99 = query("histogram_quantile(0.99, microburst_task_complete_latency_seconds_bucket)");
    assert!(p99["value"][1].as_str().unwrap().parse::<f64>().unwrap() <= 1e-6, "{p99}");
}
