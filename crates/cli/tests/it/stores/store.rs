//! One test's own folder on a server, and the settings that reach it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use crate::support::{Process, Sandbox};

/// Valid Base64, as Azure requires of a key.
pub const WRONG_KEY: &str = "WrongKeyWrongKeyWrongKeyWrongKey";

#[derive(Clone, Copy)]
pub enum Cloud {
    S3,
    Azure,
}

#[derive(Clone)]
pub struct Store {
    pub cloud: Cloud,
    /// Host and port.
    pub address: String,
    /// The name and value of the setting that holds the secret.
    pub credential: (&'static str, String),
    folder: String,
}

fn from_script(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run scripts/test-stores.sh"))
}

impl Store {
    pub fn new(cloud: Cloud) -> Self {
        let (address, credential) = match cloud {
            Cloud::S3 => ("TEST_S3_PORT", ("aws_secret_access_key", from_script("TEST_S3_KEY"))),
            Cloud::Azure => ("TEST_AZURE_PORT", ("azure_storage_account_key", from_script("TEST_AZURE_KEY"))),
        };
        let folder = format!("{:016x}", RandomState::new().hash_one(()));
        Self { cloud, address: format!("127.0.0.1:{}", from_script(address)), credential, folder }
    }

    /// Azure with a shared access signature, which travels in each request's URL.
    pub fn azure_with_signature() -> Self {
        let credential = ("azure_storage_sas_token", from_script("TEST_AZURE_SAS"));
        Self { credential, ..Self::new(Cloud::Azure) }
    }

    pub fn at(&self, address: &str) -> Self {
        Self { address: address.to_owned(), ..self.clone() }
    }

    pub fn with_secret(&self, secret: &str) -> Self {
        Self { credential: (self.credential.0, secret.to_owned()), ..self.clone() }
    }

    /// The URL of `name`, in quotes.
    pub fn url(&self, name: &str) -> String {
        let scheme = match self.cloud {
            Cloud::S3 => "s3",
            Cloud::Azure => "az",
        };
        format!("'{scheme}://lake/{}/{name}'", self.folder)
    }

    /// A sandbox whose environment reaches the store.
    pub fn sandbox(&self) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox
            .environment
            .extend(self.settings().into_iter().map(|(name, value)| (name.to_uppercase(), value)));
        sandbox
    }

    /// The same settings as an `OPTIONS` clause.
    pub fn options(&self) -> String {
        let options = Vec::from_iter(self.settings().iter().map(|(name, value)| format!("{name} '{value}'")));
        format!("OPTIONS ({})", options.join(", "))
    }

    /// A statement that registers the Delta table `name` under that name, with the settings as options.
    pub fn register(&self, name: &str) -> String {
        format!("CREATE EXTERNAL TABLE {name} STORED AS DELTA LOCATION {} {}", self.url(name), self.options())
    }

    /// Every object in this test's folder, relative to it, as the server itself lists them.
    pub fn files(&self) -> Vec<String> {
        let (address, folder, sandbox) = (&self.address, &self.folder, Sandbox::new());
        let mut curl = sandbox.program("curl");
        let tag = match self.cloud {
            Cloud::S3 => {
                curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user"]);
                curl.arg(format!("tester:{}", self.credential.1));
                curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
                curl.arg(format!("http://{address}/lake?list-type=2&prefix={folder}"));
                "Key"
            }
            Cloud::Azure => {
                let query = format!("restype=container&comp=list&prefix={folder}");
                curl.arg(format!("http://{address}/tester/lake?{query}&{}", from_script("TEST_AZURE_SAS")));
                "Name"
            }
        };
        let listing = Process::start(curl.args(["--silent", "--show-error", "--fail"])).finish();
        let start = format!("<{tag}>{folder}/");
        let names = listing.succeeded().stdout.split(&start).skip(1);
        names.map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn assert_no_secret_in(&self, text: &str) {
        // Of a signed URL only the signature is secret, and it may be shown in any escaping.
        let secret = self.credential.1.rsplit("sig=").next().unwrap();
        let longest_word = secret.split(['%', '+', '/']).max_by_key(|word| word.len()).unwrap();
        assert!(!text.contains(longest_word), "the secret is in: {text}");
    }

    fn settings(&self) -> BTreeMap<&'static str, String> {
        let address = &self.address;
        let mut settings = match self.cloud {
            Cloud::S3 => BTreeMap::from([
                ("aws_endpoint_url", format!("http://{address}")),
                ("aws_allow_http", "true".into()),
                ("aws_region", "us-east-1".into()),
                ("aws_access_key_id", "tester".into()),
            ]),
            Cloud::Azure => BTreeMap::from([
                ("azure_storage_endpoint", format!("http://{address}/tester")),
                ("azure_allow_http", "true".into()),
                ("azure_storage_account_name", "tester".into()),
            ]),
        };
        settings.extend([self.credential.clone()]);
        settings
    }
}
