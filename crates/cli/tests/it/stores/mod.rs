//! The command against real S3 and Azure servers, which `scripts/test-stores.sh` starts.

/// Makes two ignored tests of each function named, one for each store.
macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {
        on_each_store!(s3, S3: $($test)*);
        on_each_store!(azure, Azure: $($test)*);
    };
    ($module:ident, $cloud:ident: $($test:ident)*) => {
        mod $module {
            $(
                #[test]
                #[ignore = "needs a server; run scripts/test-stores.sh"]
                fn $test() {
                    super::$test(crate::stores::Store::new(crate::stores::Cloud::$cloud));
                }
            )*
        }
    };
}

mod configuration;
mod faults;
mod proxy;
mod s3;
mod server;
mod sources;
mod store;
mod targets;
mod workers;

use store::{Cloud, Store};
