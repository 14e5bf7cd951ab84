#!/usr/bin/env bash
# Runs the ignored tests against an S3 server (SeaweedFS) and an Azure server (Azurite) on loopback.
#
#   scripts/test-stores.sh               runs every ignored test
#   scripts/test-stores.sh COMMAND...    runs COMMAND instead, while the servers are up
#
# The servers are installed once, outside the checkout. Their data and keys last for one run.
set -euo pipefail
cd "$(dirname "$0")/.."

seaweedfs_version=4.18
azurite_version=3.35.0 # Later ones ask for Node.js 21 or newer.
cache="${XDG_CACHE_HOME:-$HOME/.cache}/insert-new/stores"
seaweedfs="$cache/seaweedfs-$seaweedfs_version"
azurite="$cache/azurite-$azurite_version"

fail() {
  echo "test-stores: $*" >&2
  exit 1
}

need() {
  command -v "$1" >/dev/null || fail "$1 is not on the PATH; $2"
}

# The mark is written last, so an interrupted installation is done again.
install_once() {
  local folder=$1
  shift
  [[ -e $folder/.installed ]] && return
  echo "test-stores: installing $folder" >&2
  rm -rf "$folder"
  mkdir -p "$cache"
  "$@" >&2 || fail "cannot install $folder"
  touch "$folder/.installed"
}

install_seaweedfs() {
  need micromamba "it installs SeaweedFS from conda-forge. Install micromamba, and run this again"
  micromamba create --quiet --yes --prefix "$seaweedfs" --override-channels --channel conda-forge \
    "seaweedfs=$seaweedfs_version"
}

install_azurite() {
  need npm "it installs Azurite. Install Node.js with npm, and run this again"
  npm install --prefix "$azurite" --ignore-scripts --no-audit --no-fund --loglevel=error \
    "azurite@$azurite_version"
}

# Below the range that outgoing connections use, so that none takes a port before its server does.
free_ports() {
  node - "$1" <<'JS'
const isFree = (port) => new Promise((answer) => {
  const server = require('net').createServer().on('error', () => answer(false));
  server.listen(port, '127.0.0.1', () => server.close(() => answer(true)));
});
(async () => {
  const ports = [];
  for (let port = 20000 + require('crypto').randomInt(10000); ports.length < process.argv[2]; port++) {
    if (await isFree(port)) ports.push(port);
  }
  console.log(ports.join(' '));
})();
JS
}

random_key() {
  node -p "require('crypto').randomBytes(30).toString('base64')"
}

# A shared access signature for the whole `account`, or for the `container` named lake.
azure_sas() {
  node - "$1" "$account" "$TEST_AZURE_KEY" <<'JS'
const [scope, account, key] = process.argv.slice(2);
const [sv, sp, se] = ['2019-12-12', 'racwdl', new Date(Date.now() + 86400e3).toISOString().replace(/\.\d+/, '')];
const [terms, signed] = {
  account: [{ ss: 'b', srt: 'c' }, [account, sp, 'b', 'c', '', se, '', '', sv, '']],
  container: [{ sr: 'c' }, [sp, '', se, `/blob/${account}/lake`, '', '', '', sv, 'c', '', '', '', '', '', '']],
}[scope];
const hmac = require('crypto').createHmac('sha256', Buffer.from(key, 'base64')).update(signed.join('\n'));
console.log(new URLSearchParams({ sv, sp, se, ...terms, sig: hmac.digest('base64') }).toString());
JS
}

request() {
  curl --silent --show-error --fail --noproxy '*' --max-time 60 --output /dev/null "$@"
}

s3_put() {
  request --request PUT --aws-sigv4 aws:amz:us-east-1:s3 --user "$account:$TEST_S3_KEY" \
    --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --url "http://127.0.0.1:$TEST_S3_PORT/$1" "${@:2}"
}

# SeaweedFS takes a first write at once, and holds the second for some 20 seconds while it adds volumes.
prepare_s3() {
  s3_put lake --data '' || true
  s3_put lake/first --data ready && s3_put lake/second --data ready
}

prepare_azure() {
  request --request PUT --header 'Content-Length: 0' \
    "http://127.0.0.1:$TEST_AZURE_PORT/$account/lake?restype=container&$(azure_sas account)"
}

wait_for() {
  local name=$1 pid=$2 prepare=$3 deadline=$((SECONDS + 120))
  until "$prepare" 2>"$scratch/request.log"; do
    if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
      tail -n 30 "$scratch/$name.log" "$scratch/request.log" >&2
      fail "$name did not start"
    fi
    sleep 0.5
  done
}

# Nothing of the servers is kept, so there is no need to wait for an orderly shutdown.
stop() {
  for pid in ${s3_pid:-} ${azure_pid:-}; do
    kill -KILL "$pid" || true
    wait "$pid" || true
  done 2>/dev/null
  rm -rf "$scratch"
  # SeaweedFS has no setting for where these go.
  for port in ${ports[@]+"${ports[@]}"}; do
    rm -f /tmp/seaweedfs-*-grpc-"$port".sock
  done
}

need node "Azurite runs on it. Install Node.js, and run this again"
need curl "it creates the bucket. Install curl 7.75 or later, and run this again"
install_once "$seaweedfs" install_seaweedfs
install_once "$azurite" install_azurite

scratch=$(mktemp -d)
trap stop EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

account=tester
read -r -a ports <<<"$(free_ports 9)"
TEST_S3_PORT=${ports[0]}
TEST_S3_KEY=$(random_key)
TEST_AZURE_PORT=${ports[1]}
TEST_AZURE_KEY=$(random_key)
# Under a signature for the account, Azurite cannot delete in batches.
TEST_AZURE_SAS=$(azure_sas container)
export TEST_S3_PORT TEST_S3_KEY TEST_AZURE_PORT TEST_AZURE_KEY TEST_AZURE_SAS
export AWS_EC2_METADATA_DISABLED=true

# An empty environment keeps the user's proxy and cloud settings away from the servers.
mkdir "$scratch/s3"
env -i HOME="$scratch" AWS_ACCESS_KEY_ID="$account" AWS_SECRET_ACCESS_KEY="$TEST_S3_KEY" \
  AWS_EC2_METADATA_DISABLED=true "$seaweedfs/bin/weed" server -dir="$scratch/s3" \
  -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=50 \
  -s3 -s3.port.iceberg=0 -s3.port="$TEST_S3_PORT" -s3.port.grpc="${ports[2]}" \
  -master.port="${ports[3]}" -master.port.grpc="${ports[4]}" \
  -volume.port="${ports[5]}" -volume.port.grpc="${ports[6]}" \
  -filer.port="${ports[7]}" -filer.port.grpc="${ports[8]}" \
  -s3.localSocket="$scratch/s3.sock" -filer.localSocket="$scratch/filer.sock" \
  >"$scratch/SeaweedFS.log" 2>&1 </dev/null &
s3_pid=$!

env -i PATH="$PATH" HOME="$scratch" AZURITE_ACCOUNTS="$account:$TEST_AZURE_KEY" \
  node "$azurite/node_modules/.bin/azurite-blob" --blobHost 127.0.0.1 --blobPort "$TEST_AZURE_PORT" \
  --disableTelemetry --inMemoryPersistence --silent >"$scratch/Azurite.log" 2>&1 </dev/null &
azure_pid=$!

wait_for SeaweedFS "$s3_pid" prepare_s3
wait_for Azurite "$azure_pid" prepare_azure

(($#)) || set -- cargo test --workspace --locked --test it -- --ignored
"$@"
