//! The client for workers' monitors.

use std::time::Duration;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::typestate::AgentScope;

/// Settings that reach only the address that the user gave, on a new connection each time.
pub(crate) fn monitor_client(timeout: Duration) -> ConfigBuilder<AgentScope> {
    let config = Agent::config_builder().timeout_global(Some(timeout));
    config.proxy(None).max_redirects(0).max_idle_connections(0)
}
