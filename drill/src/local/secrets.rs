//! Gives a local cluster its own certificates and tokens, and its nodes the flags for them.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use geminga_auth::tokens::{self, Claims};
use geminga_node::secrets::{Secret, write_new};
use geminga_node::tls::Pair;
use geminga_node::tls::issue::{self, Holder, LONGEST_LIFE};

use super::{Error, Layout, Role};

const SUPERUSER: &str = "admin";

/// For a layout whose nodes have never run. Secrets that an earlier attempt has left in `dir` are used again.
pub(super) fn secure(layout: &mut Layout, dir: &Path) -> Result<(), Error> {
    let secrets = dir.join("secrets");
    if !secrets.exists() {
        let draft = tempfile::tempdir_in(dir).map_err(Error::io(format!("write in {}", dir.display())))?;
        let made = draft.path().join("secrets");
        fs::DirBuilder::new().mode(0o700).create(&made).map_err(Error::io(format!("create {}", made.display())))?;
        make(&made).map_err(|cause| Error::Invalid(cause.to_string()))?;
        fs::rename(made, &secrets).map_err(Error::io(format!("create {}", secrets.display())))?;
    }
    let of_all = [
        ("--node-cert", "node.pem"),
        ("--node-key", "node.key"),
        ("--node-ca", "node-ca.pem"),
        ("--tls-cert", "server.pem"),
        ("--tls-key", "server.key"),
    ];
    let with_tls = |url: &mut String| *url = url.replace("http://", "https://").replace("pulsar://", "pulsar+ssl://");
    for node in &mut layout.nodes {
        of_all.into_iter().for_each(|(flag, file)| node.set_flag(flag, secrets.join(file).display()));
        if matches!(node.role, Role::Broker | Role::Lookup) {
            node.set_flag("--tls-client-ca", secrets.join("ca.pem").display());
            node.set_flag("--token-secret-key", secrets.join("token.key").display());
            node.set_flag("--superusers", SUPERUSER);
            node.set_flag("--audit-dir", dir.join("audit").join(&node.name).display());
        }
        with_tls(&mut node.http_url);
    }
    let of_clusters =
        layout.clusters.iter_mut().chain(&mut layout.regions).flat_map(|it| [&mut it.service_url, &mut it.admin_url]);
    of_clusters.chain([&mut layout.service_url, &mut layout.admin_url]).for_each(with_tls);
    layout.ca_file = Some(secrets.join("ca.pem"));
    layout.token_secret_key = Some(secrets.join("token.key"));
    layout.admin_token_file = Some(secrets.join("admin.token"));
    Ok(())
}

fn make(dir: &Path) -> Result<(), geminga_node::Error> {
    let hosts = Holder::Server(vec!["localhost".into(), "127.0.0.1".into()]);
    for (authority, name, holder) in [("ca", "server", hosts), ("node-ca", "node", Holder::Node)] {
        let files = Pair::at(&dir.join(authority));
        files.write(&issue::authority(&format!("Geminga local {authority}"))?)?;
        Pair::at(&dir.join(name)).write(&files.issue(&holder, LONGEST_LIFE)?)?;
    }
    write_new(&dir.join("token.key"), tokens::new_secret()?)?;
    let (claims, key) = (Claims { role: SUPERUSER.into(), ..Claims::default() }, Secret::read(&dir.join("token.key"))?);
    write_new(&dir.join("admin.token"), tokens::sign_with_secret(&claims, &key)? + "\n")
}
