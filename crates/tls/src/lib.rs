//! The one set-up of TLS, for each crate that opens connections.

use std::sync::Arc;

pub use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::{Error, RootCertStore};

pub type Authority = CertificateDer<'static>;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Trusts only these authorities, or else the system's.
pub fn client(authorities: Option<&[Authority]>) -> Result<ClientConfig, Error> {
    let mut roots = RootCertStore::empty();
    match authorities {
        Some(authorities) => authorities.iter().try_for_each(|authority| roots.add(authority.clone()))?,
        None if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 > 0 => {}
        None => return Err(Error::General("the system has no root certificates".into())),
    }
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// For `url`'s server. An `http://` one needs no root certificates, which a small container may lack.
pub fn client_for(url: &str, authorities: Option<&[Authority]>) -> Result<ClientConfig, Error> {
    let is_secure = url.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"));
    client(if is_secure { authorities } else { Some(&[]) })
}

/// It follows no redirect and uses no proxy, so a credential goes only where it was configured to go.
pub fn http_client(tls: ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
}

/// The outer errors of a request repeat its URL, which can hold a secret.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
