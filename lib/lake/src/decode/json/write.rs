//! From cells to JSON text. Stored files depend on exactly this.

use std::io::Write;

use super::Style;
use crate::decode::plan::Node;
use crate::decode::value::Value;

const BLOCK_BYTES: usize = 16;

pub(in crate::decode) fn encode(
    node: &Node,
    value: &Value<'_>,
    style: Style,
    max_bytes: usize,
    out: &mut Vec<u8>,
) -> Option<()> {
    match (node, value) {
        (_, Value::Null) => out.extend_from_slice(b"null"),
        (Node::Json, Value::Text(text)) => out.extend_from_slice(text.as_bytes()),
        (Node::Boolean, Value::Boolean(flag)) => write!(out, "{flag}").ok()?,
        (Node::Long, Value::Long(number)) => write!(out, "{number}").ok()?,
        (Node::Double, Value::Double(number)) => {
            write!(out, "{number}").ok()?;
            if number.fract() == 0.0 && !style.drops_point {
                out.extend_from_slice(b".0");
            }
        }
        (Node::Text, Value::Text(text)) => quote(text, style, out)?,
        (Node::Record(fields), Value::Struct(_)) => {
            let members = fields.iter().filter(|field| field.shows_null || !value.at(field.place).is_null());
            enclose(
                *b"{}",
                members.map(|it| (Some(it.name.as_str()), &it.node, value.at(it.place))),
                style,
                max_bytes,
                out,
            )?;
        }
        (Node::Map(_, item), Value::List(entries)) => {
            enclose(*b"{}", entries.iter().map(|it| (it.at(0).as_text(), &**item, it.at(1))), style, max_bytes, out)?;
        }
        (Node::List(item), Value::List(items)) => {
            enclose(*b"[]", items.iter().map(|it| (None, &**item, it)), style, max_bytes, out)?
        }
        _ => return None,
    }
    Some(())
}

fn enclose<'a>(
    [open, close]: [u8; 2],
    parts: impl Iterator<Item = (Option<&'a str>, &'a Node, &'a Value<'a>)>,
    style: Style,
    max_bytes: usize,
    out: &mut Vec<u8>,
) -> Option<()> {
    let (comma, colon) = if style.is_spaced { (", ", ": ") } else { (",", ":") };
    out.push(open);
    for (index, (name, node, value)) in parts.enumerate() {
        if index > 0 {
            out.extend_from_slice(comma.as_bytes());
        }
        if let Some(name) = name {
            quote(name, style, out)?;
            out.extend_from_slice(colon.as_bytes());
        }
        // Names and nulls can make the text far larger than its cells.
        encode(node, value, style, max_bytes, out).filter(|()| out.len() <= max_bytes)?;
    }
    out.push(close);
    Some(())
}

fn quote(mut text: &str, style: Style, out: &mut Vec<u8>) -> Option<()> {
    out.push(b'"');
    while let Some(at) = first_escaped(text.as_bytes(), style.is_ascii) {
        out.extend_from_slice(&text.as_bytes()[..at]);
        let special = text[at..].chars().next()?;
        match "\"\\\n\r\t\x08\x0c".find(special) {
            Some(index) => out.extend_from_slice(&[b'\\', b"\"\\nrtbf"[index]]),
            None => special.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}")).ok()?,
        }
        text = &text[at + special.len_utf8()..];
    }
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
    Some(())
}

fn first_escaped(bytes: &[u8], is_ascii: bool) -> Option<usize> {
    let highest = if is_ascii { 0x7f } else { u8::MAX };
    let is_escaped = |&byte: &u8| (byte < b' ') | (byte == b'"') | (byte == b'\\') | (byte > highest);
    // Without a branch for each byte, a block is looked at in a few vector instructions.
    let is_plain = |block: &&[u8; BLOCK_BYTES]| block.iter().fold(0, |found, it| found | u8::from(is_escaped(it))) == 0;
    let plain = bytes.as_chunks().0.iter().take_while(is_plain).count() * BLOCK_BYTES;
    bytes[plain..].iter().position(is_escaped).map(|at| plain + at)
}

#[test]
fn any_byte_that_needs_an_escape_is_found_at_any_place() {
    for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..3 * BLOCK_BYTES).map(move |at| (byte, at))) {
        let mut text = [b'a'; 3 * BLOCK_BYTES];
        text[at] = byte;
        let (text, always) = (&text[..text.len() - 5], matches!(byte, 0..0x20 | b'"' | b'\\'));
        let expected = [always, always || byte >= 0x80].map(|is_escaped| (is_escaped && at < text.len()).then_some(at));
        assert_eq!([false, true].map(|is_ascii| first_escaped(text, is_ascii)), expected, "{byte} at {at}");
    }
}
