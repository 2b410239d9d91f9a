//! Names and files as people write them: with typos, and saved on Windows.

use std::io::Read;

use crate::Invalid;

/// Nothing longer is a typo of a name.
const MAX_TYPO_BYTES: usize = 256;

/// The text of a file of up to `max_bytes`, with plain line feeds. It is UTF-8, or UTF-16 after a byte-order mark.
pub fn read_text(file: impl Read, max_bytes: u64) -> Result<String, Invalid> {
    let mut bytes = Vec::new();
    file.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes).map_err(|cause| Invalid(cause.to_string()))?;
    if bytes.len() as u64 > max_bytes {
        return Err(Invalid(format!("it is larger than {max_bytes} bytes")));
    }
    let utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = body.as_chunks::<2>();
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok().filter(|_| rest.is_empty())
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, body @ ..] => utf16(body, u16::from_le_bytes),
        [0xfe, 0xff, body @ ..] => utf16(body, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, body @ ..] | body => String::from_utf8(body.to_vec()).ok(),
    };
    let text = text.filter(|text| !text.contains('\0')).map(|text| text.replace("\r\n", "\n"));
    text.ok_or_else(|| Invalid("it is not UTF-8 text; save it as UTF-8".into()))
}

/// The name that is most like `wrong`, whatever its case, and how many letters are wrong, missing, extra or swapped.
pub fn nearest_name<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Option<(&'a str, usize)> {
    let wrong = wrong.as_bytes()[..wrong.len().min(MAX_TYPO_BYTES)].to_ascii_lowercase();
    let distances = names.into_iter().map(|name| (name, edit_distance(&wrong, name.as_bytes())));
    // For the same edits a longer name has more in common with it.
    distances.min_by_key(|&(name, edits)| (1000 * edits / name.len().max(wrong.len()).max(1), name))
}

fn edit_distance(a: &[u8], b: &[u8]) -> usize {
    let mut rows = vec![Vec::from_iter(0..=b.len())];
    for i in 1..=a.len() {
        let mut row = vec![i];
        for j in 1..=b.len() {
            let changed = rows[i - 1][j - 1] + usize::from(a[i - 1] != b[j - 1]);
            let is_swap = i > 1 && j > 1 && (a[i - 1], a[i - 2]) == (b[j - 2], b[j - 1]);
            let swapped = if is_swap { rows[i - 2][j - 2] + 1 } else { changed };
            row.push(changed.min(swapped).min(row[j - 1] + 1).min(rows[i - 1][j] + 1));
        }
        rows.push(row);
    }
    rows[a.len()][b.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_name_is_found_for_a_typo_and_for_a_part_of_it() {
        let nearest = |wrong| nearest_name(wrong, ["zone", "log", "data-dir", "max-disk-size", "http-port", "port"]);
        assert_eq!(nearest("zoen"), Some(("zone", 1)));
        assert_eq!(nearest("HTTPPORT"), Some(("http-port", 1)));
        assert_eq!(nearest("disk-size"), Some(("max-disk-size", 4)));
    }

    #[test]
    fn a_file_may_have_exactly_its_limit() {
        assert_eq!(read_text(&b"a\r\nb"[..], 4).as_deref(), Ok("a\nb"));
        assert_eq!(read_text(&b"a\r\nb"[..], 3), Err(Invalid("it is larger than 3 bytes".into())));
    }
}
