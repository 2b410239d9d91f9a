//! Flags, variables and files, on a small command of its own.

use super::*;
use crate::values;

#[derive(Debug, Parser)]
enum Program {
    Serve(Serve),
    Other {
        #[arg(long)]
        config: Option<PathBuf>,
        #[arg(long)]
        peer_port: Option<u16>,
    },
}

#[derive(Debug, clap::Args)]
struct Serve {
    #[arg(long)]
    config: Option<PathBuf>,
    #[arg(long)]
    zone: String,
    #[arg(long, default_value_t = 1)]
    http_port: u16,
    #[arg(long, default_value = "1", value_parser = values::size)]
    max_size: u64,
    #[arg(long, value_delimiter = ',', value_parser = values::address)]
    metastore: Vec<String>,
    #[arg(long)]
    strict: bool,
}

fn serve(flags: &str, variables: &[(&str, &str)], file: impl AsRef<[u8]>) -> Result<Serve, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("node.toml");
    std::fs::write(&path, file).unwrap();
    let mut environment: Environment = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    environment.insert("GEMINGA_CONFIG".into(), path.into());
    match parse(format!("geminga serve {flags}").split_whitespace().map(OsString::from).collect(), &environment) {
        Ok(Program::Serve(serve)) => Ok(serve),
        Ok(other) => panic!("{other:?}"),
        Err(Error::Flags(error)) => Err(error.to_string()),
        Err(Error::Setting(text)) => Err(text.replace(&format!("{}/", dir.path().display()), "")),
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let file = "zone = 'file'\nhttp_port = 3\nmax-size = '5MiB'\nmetastore = ['a:1', 'b:2']\nstrict = true";
    let got = serve("--zone flag", &[("GEMINGA_ZONE", "variable"), ("GEMINGA_HTTP_PORT", "2")], file).unwrap();
    assert_eq!((got.zone.as_str(), got.http_port, got.max_size, got.strict), ("flag", 2, 5 << 20, true));
    assert_eq!(got.metastore, ["a:1", "b:2"]);

    let got = serve("", &[("GEMINGA_METASTORE", "c:3, d:4"), ("GEMINGA_STRICT", "false")], file).unwrap();
    assert_eq!((got.zone.as_str(), got.strict), ("file", false));
    assert_eq!(got.metastore, ["c:3", "d:4"]);
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line() {
    for (file, expected) in [
        ("\nhttp-prot = 1", "\"http-prot\" in node.toml, line 2, is not a setting of `geminga serve`; did you mean"),
        ("zoen = 'a'", "did you mean \"zone\"?"),
        ("Max_Size = 1", "did you mean \"max-size\"?"),
        ("metastore-addresses = 'a:1'", "is not a setting of `geminga serve`; the nearest is \"metastore\""),
        ("config = 'x'", "\"config\" in node.toml, line 1, is not a setting"),
        ("http-port = 70000", "invalid value \"70000\" for the key \"http-port\" in node.toml, line 1: "),
        ("metastore = ['a:1', 'b']", "invalid value \"b\" for the key \"metastore\" in node.toml, line 1: write HOST"),
        ("zone = ['a', 'b']", "takes one value"),
        ("zone = 1.10", "must be text in quotes"),
        ("[serve]\nzone = 'a'", "\"serve\" in node.toml, line 1, starts a table"),
        ("http-port = 1\nhttp_port = 2", "line 2, repeats the key \"http-port\" in node.toml, line 1"),
        ("max-size = 5MiB", "node.toml is not valid: TOML parse error at line 1"),
    ] {
        let error = serve("--zone a --http-port 1", &[], file).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_bad_or_misspelt_variable_is_named() {
    let error = serve("--zone a", &[("GEMINGA_MAX_SIZE", "big")], "").unwrap_err();
    assert!(error.starts_with("invalid value \"big\" for the variable GEMINGA_MAX_SIZE: write a size"), "{error}");
    let error = serve("--zone a", &[("GEMINGA_HTTPPORT", "1")], "").unwrap_err();
    assert!(error.contains("GEMINGA_HTTPPORT") && error.ends_with("did you mean GEMINGA_HTTP_PORT?"), "{error}");
}

#[test]
fn variables_that_are_empty_or_meant_for_others_change_nothing() {
    let variables = [("GEMINGA_HTTP_PORT", ""), ("GEMINGA_PEER_PORT", "9"), ("GEMINGA_BROKER_SERVICE_HOST", "x")];
    assert_eq!(serve("--zone a", &variables, "").unwrap().http_port, 1);
}

#[test]
fn a_setting_that_is_given_nowhere_is_asked_for() {
    assert!(serve("", &[], "").unwrap_err().contains("--zone"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}# zone\r\nzone = '''\r\na\r\nb'''\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), &utf16] {
        assert_eq!(serve("", &[], file).unwrap().zone, "a\nb");
    }
    assert_eq!(serve("", &[], "\u{feff}\r\nzoen = 1\r\n").unwrap_err(), serve("", &[], "\nzoen = 1\n").unwrap_err());
    assert!(serve("", &[], b"zone = 'caf\xe9'").unwrap_err().contains("save it as UTF-8"));
}
