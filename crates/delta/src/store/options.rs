//! Refuses unknown storage options. With a misspelt endpoint option, requests would otherwise go to
//! the cloud's public endpoint.

use deltalake::logstore::StorageConfig;
use insert_new_common::{Result, invalid};

/// delta-rs's options for credentials and connections, which object_store does not know.
const AWS_PREFIXES: [&str; 7] = [
    "aws_profile",
    "aws_iam_role_",
    "aws_role_",
    "aws_s3_",
    "aws_sts_",
    "aws_ec2_metadata_",
    "aws_force_credential_load",
];

pub(crate) fn check_names(scheme: &str, config: &StorageConfig) -> Result<()> {
    match config.unknown_properties.keys().filter(|name| !is_known(scheme, &name.to_lowercase())).min() {
        Some(name) => Err(invalid!("{name} is not a storage option for {scheme}://; check its spelling")),
        None => Ok(()),
    }
}

fn is_known(scheme: &str, name: &str) -> bool {
    match scheme {
        "s3" | "s3a" if AWS_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => true,
        #[cfg(feature = "s3")]
        "s3" | "s3a" => name.parse::<datafusion::object_store::aws::AmazonS3ConfigKey>().is_ok(),
        #[cfg(feature = "azure")]
        "az" | "adl" | "azure" | "abfs" | "abfss" => {
            name.parse::<datafusion::object_store::azure::AzureConfigKey>().is_ok()
        }
        #[cfg(feature = "gcs")]
        "gs" => name.parse::<datafusion::object_store::gcp::GoogleConfigKey>().is_ok(),
        // Another crate registered this scheme, and only it knows its options.
        _ => true,
    }
}

#[cfg(all(test, feature = "s3"))]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_nothing_reads_is_refused() {
        let check = |name| check_names("s3", &StorageConfig::parse_options([(name, "3")]).unwrap());
        for name in ["aws_endpoint_url", "AWS_REGION", "aws_profile", "max_retries", "allow_http"] {
            check(name).unwrap();
        }
        assert!(check("aws_endpiont").unwrap_err().to_string().contains("aws_endpiont"));
    }
}
