//! The TOML file of `--config`: one key for each flag.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use clap::Command;
use geminga_model::{Invalid, nearest_name, read_text};
use toml::{Spanned, Value};

use super::{CONFIG_FLAG, Setting, Settings, flags, is_typo};

const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) fn read(path: &Path, command: &Command) -> Result<Settings, String> {
    let file = File::open(path).map_err(|cause| Invalid(cause.to_string()));
    let text = file
        .and_then(|file| read_text(file, MAX_FILE_BYTES))
        .map_err(|cause| format!("cannot read the config file {}: {cause}", path.display()))?;
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|cause| {
        format!("the config file {} is not valid: {}", path.display(), cause.to_string().trim_end())
    })?;
    let mut settings = Settings::new();
    for (key, value) in table {
        let line = text.bytes().take(key.span().start).filter(|&byte| byte == b'\n').count() + 1;
        let origin = format!("the key {:?} in {}, line {line}", key.get_ref(), path.display());
        let flag = key.get_ref().replace('_', "-");
        if value.is_table() {
            return Err(format!("{origin}, starts a table; write every setting at the top level, as `key = value`"));
        }
        if flag == CONFIG_FLAG || flags(command).all(|(known, _)| known != flag) {
            let name = command.get_name();
            let keys = flags(command).map(|(known, _)| known).filter(|&known| known != CONFIG_FLAG);
            let advice = match nearest_name(&flag, keys) {
                Some((meant, edits)) if is_typo(meant, edits) => format!("did you mean {meant:?}?"),
                Some((nearest, _)) => format!("the nearest is {nearest:?}, and `geminga {name} --help` lists them"),
                None => "it has none".to_owned(),
            };
            return Err(format!("{origin}, is not a setting of `geminga {name}`; {advice}"));
        }
        let values = match value {
            Value::Array(items) => items.into_iter().map(scalar).collect(),
            value => scalar(value).map(|value| vec![value]),
        };
        let values =
            values.ok_or_else(|| format!("{origin}, must be text in quotes, a whole number or a list of them"))?;
        if let Some(earlier) = settings.insert(flag, Setting { values, origin: origin.clone() }) {
            return Err(format!("{origin}, repeats {}; remove one of them", earlier.origin));
        }
    }
    Ok(settings)
}

/// No flag takes a fraction or a date, and as text `1.10` would turn into `1.1`.
fn scalar(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Integer(number) => Some(number.to_string()),
        Value::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    }
}
