//! A worker's stores. It is never told credentials, so it connects as its own environment says.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::object_store::ObjectStore;
use insert_new_delta::store::{Store, with_scheme};
use parking_lot::Mutex;
use url::{Position, Url};

pub struct OnDemand {
    registered: Arc<dyn ObjectStoreRegistry>,
    /// By scheme, container and host.
    connected: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

impl OnDemand {
    pub fn around(registered: Arc<dyn ObjectStoreRegistry>) -> Self {
        Self { registered, connected: Mutex::default() }
    }
}

impl ObjectStoreRegistry for OnDemand {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.registered.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        // A session calls its second connection to one host `s3-1`.
        let numbered = url.scheme().rsplit_once('-').filter(|(_, number)| number.parse::<usize>().is_ok());
        let url = &with_scheme(url, numbered.map_or(url.scheme(), |(scheme, _)| scheme));
        if let Ok(store) = self.registered.get_store(url) {
            return Ok(store);
        }
        let authority = &url[..Position::AfterPort];
        let mut connected = self.connected.lock();
        if let Some(store) = connected.get(authority) {
            return Ok(Arc::clone(store));
        }
        let store = Store::connect(url, &BTreeMap::new())?;
        connected.insert(authority.to_owned(), Arc::clone(&store));
        Ok(store)
    }
}

impl fmt::Debug for OnDemand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnDemand").finish_non_exhaustive()
    }
}
