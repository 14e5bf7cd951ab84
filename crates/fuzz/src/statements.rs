//! The grammars of `INSERT NEW`, Delta SQL, parameters and the readers' calls.

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::common::ScalarValue;
use datafusion::execution::context::SQLOptions;
use datafusion::prelude::SessionContext;
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_file_readers::FileReadersExt;
use datafusion_insert_new::prelude::*;
use tempfile::TempDir;

use crate::{RUNTIME, require_explained};

/// A session in a scratch folder that has the table `t` and the file `f`.
static SESSION: LazyLock<(SessionContext, TempDir)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    std::fs::write("f", "id,name\n1,ash\n").unwrap();
    let context = SessionContext::new().with_delta_sql(Destructive::ALL.iter().copied()).with_file_readers();
    for sql in ["SET insert_new.warehouse = '.'", "INSERT NEW INTO t KEYS (id) SELECT * FROM read_csv('f')"] {
        RUNTIME.block_on(async { context.run_sql(sql).await.unwrap().collect().await.unwrap() });
    }
    (context, folder)
});

/// Statements are planned and never run. They cannot spell a path outside the folder, or a URL.
pub fn sql(input: &[u8]) {
    let sql = String::from_utf8_lossy(input).replace(['/', '\\', '~', '&'], " ").replace("..", " ");
    let nothing = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    let params = HashMap::from([("a", ScalarValue::from("t")), ("n", ScalarValue::from(1))]);
    if let Err(error) = RUNTIME.block_on(SESSION.0.run_sql(sql).params(params).options(nothing).into_future())
    {
        require_explained(&error);
    }
}
