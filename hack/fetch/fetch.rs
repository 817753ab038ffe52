//! Downloads conda-forge packages, checks their digests and unpacks them into one folder.
//!
//! `hack/tools` runs this and holds the pins. The programs it wants are static binaries, so there are no
//! dependencies to solve and no prefixes to rewrite.

use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use sha2::{Digest, Sha256};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

const USAGE: &str = "usage: fetch FOLDER [PACKAGE-FILE=SHA256]...";
const ATTEMPTS: u32 = 3;

fn main() -> Result<()> {
    let mut args = std::env::args();
    let folder = PathBuf::from(args.nth(1).context(USAGE)?);
    let config = ChannelConfig::default_with_root_dir(folder.clone());
    let packages = Channel::from_name("conda-forge", &config).platform_url(Subdir::Linux64);
    let agent = agent();

    for pin in args {
        let (file, pinned) = pin.split_once('=').context(USAGE)?;
        let url = packages.join(file)?;
        eprintln!("Downloading {file}");
        let archive = download(&agent, url.as_str()).with_context(|| format!("cannot download {url}"))?;
        let digest = hex::encode(Sha256::digest(&archive));
        ensure!(digest == pinned, "{url} has SHA-256 {digest}, but {pinned} is pinned");
        unpack(file, &archive, &folder).with_context(|| format!("cannot unpack {file}"))?;
    }
    Ok(())
}

/// Trusts the system's certificates, so that it works behind a proxy that the system trusts.
fn agent() -> Agent {
    Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(Duration::from_mins(2)))
        .timeout_recv_body(Some(Duration::from_mins(20)))
        .build()
        .into()
}

fn download(agent: &Agent, url: &str) -> Result<Vec<u8>, ureq::Error> {
    let get = || agent.get(url).call()?.body_mut().with_config().read_to_vec();
    for _ in 1..ATTEMPTS {
        match get() {
            Ok(body) => return Ok(body),
            Err(error) => eprintln!("{error}; trying again"),
        }
        std::thread::sleep(Duration::from_secs(2));
    }
    get()
}

/// A package is either a bzip2 tarball, or a zip that holds its files in `pkg-NAME.tar.zst`.
fn unpack(file: &str, archive: &[u8], folder: &Path) -> Result<()> {
    let untar = |tarball: &mut dyn Read| tar::Archive::new(tarball).unpack(folder);
    if let Some(name) = file.strip_suffix(".conda") {
        let mut zip = zip::ZipArchive::new(Cursor::new(archive))?;
        untar(&mut zstd::Decoder::new(zip.by_name(&format!("pkg-{name}.tar.zst"))?)?)?;
    } else if file.ends_with(".tar.bz2") {
        untar(&mut bzip2::read::MultiBzDecoder::new(archive))?;
    } else {
        bail!("expected a .conda or .tar.bz2 file");
    }
    Ok(())
}
