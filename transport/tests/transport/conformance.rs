//! Every context, put to the public suite.

use microburst_transport::{Config, Driver, IContext, LocalNetwork, TcpContext, conformance_tests};

fn tcp(driver: Driver, mut config: Config) -> Box<dyn IContext> {
    config.driver = driver;
    Box::new(TcpContext::new(config).unwrap())
}

mod local {
    use super::*;
    conformance_tests!(|config| Box::new(LocalNetwork::new().context(config).unwrap()));
}

mod tcp_background {
    use super::*;
    conformance_tests!(|config| tcp(Driver::Background, config));
}

mod tcp_caller {
    use super::*;
    conformance_tests!(|config| tcp(Driver::Caller, config));
}
