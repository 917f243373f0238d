//! The one set-up of TLS, for each crate that opens connections.

use std::sync::Arc;

use http::Uri;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, Error, RootCertStore};

pub type Authority = CertificateDer<'static>;
pub type Connector = HttpsConnector<HttpConnector>;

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

/// For `uri`'s server. An `http://` one needs no root certificates, which a small container may lack.
pub fn connector(
    uri: &Uri,
    authorities: Option<&[Authority]>,
    mut tcp: HttpConnector,
) -> Result<Connector, Error> {
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let authorities = if uri.scheme_str() == Some("https") { authorities } else { Some(&[][..]) };
    Ok((tcp, client(authorities)?).into())
}
