//! The stores and tables that a session has open.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::ObjectStore;
use insert_new_common::{Result, invalid};
use parking_lot::Mutex;
use url::{Position, Url};

use super::table::Table;
use crate::store::{RequestTimeout, Store, TableRoot, parse_location, with_scheme};

/// How many tables keep their snapshot between statements.
const CACHED_TABLES: usize = 64;

#[derive(Default)]
pub struct TableCache {
    connections: Mutex<Vec<Connection>>,
    /// The most recently used comes first.
    tables: Mutex<VecDeque<Arc<Table>>>,
    timeout: RequestTimeout,
    default_options: Mutex<BTreeMap<String, String>>,
}

struct Connection {
    /// Scheme, container and host.
    authority: String,
    options: BTreeMap<String, String>,
    /// The store as the session's runtime holds it.
    registered: Arc<dyn ObjectStore>,
    store: Arc<Store>,
}

impl TableCache {
    pub fn of(session: &dyn Session) -> Result<Arc<Self>> {
        session.config().get_extension().ok_or_else(|| {
            invalid!("INSERT NEW is not installed in this session; call with_insert_new() when building it")
        })
    }

    /// Sets how long the session's object stores may leave a request unanswered.
    pub fn set_timeout(&self, timeout: Duration) {
        self.timeout.set(timeout);
    }

    /// Sets the options with which the session connects to a store for which a statement gives none.
    pub fn set_default_options(&self, options: BTreeMap<String, String>) {
        *self.default_options.lock() = options;
    }

    /// The table at a path or URL, on the store that the session has for it.
    pub fn at(session: &dyn Session, location: &str) -> Result<Arc<Table>> {
        Self::with_options(session, location, &BTreeMap::new())
    }

    /// Like [`at`](Self::at), but connects with `options`, which are named as in delta-rs.
    pub fn with_options(
        session: &dyn Session,
        location: &str,
        options: &BTreeMap<String, String>,
    ) -> Result<Arc<Table>> {
        let url = parse_location(location)?;
        if let Some(name) = options.keys().next().filter(|_| url.scheme() == "file") {
            return Err(invalid!("a table on a local disk takes no storage options; remove {name}"));
        }
        Self::of(session)?.table(&url, options, session.runtime_env())
    }

    /// Connects to the store of a URL, and spells the URL so that the session's runtime finds that store.
    pub fn connect(
        session: &dyn Session,
        location: &str,
        options: &BTreeMap<String, String>,
    ) -> Result<String> {
        let scheme = &Self::with_options(session, location, options)?.store.scheme;
        Ok(format!("{scheme}://{}", location.split_once("://").map_or(location, |(_, rest)| rest)))
    }

    /// Touches no storage: the table need not exist.
    pub fn table(
        &self,
        url: &Url,
        options: &BTreeMap<String, String>,
        runtime: &RuntimeEnv,
    ) -> Result<Arc<Table>> {
        let table = Table::new(TableRoot::new(url, self.store(url, options, runtime)?)?);
        let mut tables = self.tables.lock();
        let open =
            tables.iter().position(|open| open.url == table.url && Arc::ptr_eq(&open.store, &table.store));
        let table = open.and_then(|index| tables.remove(index)).unwrap_or_else(|| Arc::new(table));
        tables.push_front(Arc::clone(&table));
        tables.truncate(CACHED_TABLES);
        Ok(table)
    }

    /// Without options, the store that the session has for the URL. With options, a connection made
    /// from them, which is also registered with the session.
    pub fn store(
        &self,
        url: &Url,
        options: &BTreeMap<String, String>,
        runtime: &RuntimeEnv,
    ) -> Result<Arc<Store>> {
        let authority = &url[..Position::AfterPort];
        let mut connections = self.connections.lock();
        let registered = runtime.object_store_registry.get_store(url).ok();
        let known = registered
            .as_ref()
            .and_then(|store| connections.iter().find(|known| Arc::ptr_eq(&known.registered, store)));
        let defaults = self.default_options.lock();
        let wanted = if options.is_empty() { &*defaults } else { options };
        let (registered, objects, scheme) = match (&registered, known) {
            // The runtime tells stores apart by host alone, but Azure names its container before the host.
            (_, Some(known)) if options.is_empty() && known.authority == authority => {
                return Ok(Arc::clone(&known.store));
            }
            (Some(store), None) if options.is_empty() => {
                (Arc::clone(store), Arc::clone(store), url.scheme().to_owned())
            }
            _ => {
                let same = |known: &&Connection| known.authority == authority && known.options == *wanted;
                if let Some(known) = connections.iter().find(same) {
                    return Ok(Arc::clone(&known.store));
                }
                let store = Store::connect(url, wanted)?;
                let scheme = match registered {
                    None => url.scheme().to_owned(),
                    Some(_) => format!("{}-{}", url.scheme(), connections.len()),
                };
                // DataFusion's own readers and writers find the store here.
                let timed = self.timeout.apply_to(Arc::clone(&store));
                runtime.register_object_store(&with_scheme(url, &scheme), Arc::clone(&timed));
                (timed, store, scheme)
            }
        };
        let store = Arc::new(Store::registered(objects, &scheme, &self.timeout));
        let authority = authority.to_owned();
        let options = wanted.clone();
        connections.push(Connection { authority, options, registered, store: Arc::clone(&store) });
        Ok(store)
    }
}

/// Written by hand, since the options hold credentials.
impl fmt::Debug for TableCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableCache").finish_non_exhaustive()
    }
}
