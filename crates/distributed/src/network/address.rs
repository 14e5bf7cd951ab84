//! `HOST:PORT`, and the URL that datafusion-distributed knows a worker by.

use url::{Host, Position, Url};

use crate::SetupError;

pub fn parse_address(scheme: &str, address: &str) -> Result<Url, SetupError> {
    let address = address.trim();
    let has_port =
        address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok_and(|port| port > 0));
    let url = Url::parse(&format!("{scheme}://{address}")).ok();
    url.filter(|_| has_port && !address.contains(['/', '@', '?', '#'])).ok_or_else(|| {
        SetupError(format!(
            "'{address}' is not a worker's address; write it as HOST:PORT, such as 10.0.0.7:7733"
        ))
    })
}

pub fn address_of(url: &Url) -> String {
    format!(
        "{}:{}",
        &url[Position::BeforeHost..Position::AfterHost],
        url.port_or_known_default().unwrap_or(0)
    )
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}
