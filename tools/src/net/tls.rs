//! The options for mutual TLS, which are a worker's `[tls]` settings.

use std::path::PathBuf;

use anyhow::Result;
use microburst::transport::Config;

#[derive(Clone, clap::Args)]
pub(crate) struct TlsFiles {
    /// Use mutual TLS, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE", requires_all = ["tls_certificate", "tls_key"])]
    tls_authorities: Option<PathBuf>,
    /// The certificate to present, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_authorities")]
    tls_certificate: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_authorities")]
    tls_key: Option<PathBuf>,
    /// The name in the server's certificate [default: its host]
    #[arg(long, value_name = "NAME", requires = "tls_authorities")]
    tls_server_name: Option<String>,
}

impl TlsFiles {
    pub(crate) fn is_given(&self) -> bool {
        self.tls_authorities.is_some()
    }

    #[cfg(feature = "tls")]
    pub(super) fn secure(&self, config: &mut Config) -> Result<()> {
        let (Some(authorities), Some(certificate), Some(key)) =
            (&self.tls_authorities, &self.tls_certificate, &self.tls_key)
        else {
            return Ok(());
        };
        let tls = microburst::transport::Tls::from_pem_files(authorities, certificate, key)?;
        config.tls = Some(match &self.tls_server_name {
            Some(name) => tls.with_server_name(name)?,
            None => tls,
        });
        Ok(())
    }

    #[cfg(not(feature = "tls"))]
    pub(super) fn secure(&self, _: &mut Config) -> Result<()> {
        anyhow::ensure!(!self.is_given(), "this build has no TLS: install it with --features tls");
        Ok(())
    }
}
