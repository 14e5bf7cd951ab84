//! Shows the SQL planner a few extra tables for one statement, leaving the session's catalog alone.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, CatalogProviderList, SchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;

/// Tables of the default catalog, by schema and then by name.
type ExtraTables = HashMap<String, HashMap<String, Arc<dyn TableProvider>>>;

pub fn overlay(
    state: &mut SessionState,
    extra: impl IntoIterator<Item = (TableReference, Arc<dyn TableProvider>)>,
) {
    let mut tables = ExtraTables::new();
    for (name, provider) in extra {
        let schema = name.schema().unwrap_or(&state.config_options().catalog.default_schema);
        tables.entry(schema.to_owned()).or_default().insert(name.table().to_owned(), provider);
    }
    if tables.is_empty() {
        return;
    }
    let inner = Arc::clone(state.catalog_list());
    let default = state.config_options().catalog.default_catalog.clone();
    let catalog = Arc::new(Catalog { inner: inner.catalog(&default), tables });
    state.register_catalog_list(Arc::new(Catalogs { inner, default, catalog }));
}

#[derive(Debug)]
struct Catalogs {
    inner: Arc<dyn CatalogProviderList>,
    default: String,
    catalog: Arc<dyn CatalogProvider>,
}

impl CatalogProviderList for Catalogs {
    fn register_catalog(
        &self,
        name: String,
        catalog: Arc<dyn CatalogProvider>,
    ) -> Option<Arc<dyn CatalogProvider>> {
        self.inner.register_catalog(name, catalog)
    }

    fn catalog_names(&self) -> Vec<String> {
        self.inner.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        if name == self.default { Some(Arc::clone(&self.catalog)) } else { self.inner.catalog(name) }
    }
}

#[derive(Debug)]
struct Catalog {
    inner: Option<Arc<dyn CatalogProvider>>,
    tables: ExtraTables,
}

impl CatalogProvider for Catalog {
    fn schema_names(&self) -> Vec<String> {
        self.inner.iter().flat_map(|inner| inner.schema_names()).collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let inner = self.inner.as_ref().and_then(|inner| inner.schema(name));
        match self.tables.get(name) {
            Some(tables) => Some(Arc::new(Schema { inner, tables: tables.clone() })),
            None => inner,
        }
    }
}

#[derive(Debug)]
struct Schema {
    inner: Option<Arc<dyn SchemaProvider>>,
    tables: HashMap<String, Arc<dyn TableProvider>>,
}

#[async_trait]
impl SchemaProvider for Schema {
    fn table_names(&self) -> Vec<String> {
        self.inner.iter().flat_map(|inner| inner.table_names()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match (self.tables.get(name), &self.inner) {
            (None, Some(inner)) => inner.table(name).await,
            (extra, _) => Ok(extra.cloned()),
        }
    }

    fn table_exist(&self, name: &str) -> bool {
        self.tables.contains_key(name) || self.inner.as_ref().is_some_and(|inner| inner.table_exist(name))
    }
}
