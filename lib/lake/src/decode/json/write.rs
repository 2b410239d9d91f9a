//! From cells to JSON text. Stored files depend on exactly this.

use std::io::Write;

use super::Style;
use crate::decode::plan::Node;
use crate::decode::value::Value;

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
    let is_escaped = |byte: u8| byte < b' ' || byte == b'"' || byte == b'\\' || (style.is_ascii && !byte.is_ascii());
    out.push(b'"');
    while let Some(at) = text.bytes().position(is_escaped) {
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
