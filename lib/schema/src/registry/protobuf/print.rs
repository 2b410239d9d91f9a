//! A descriptor as text, for clients that only parse that. It has what reading and generating code depend on.

use prost_reflect::{EnumDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, Syntax};

pub(super) fn file(file: &FileDescriptor) -> String {
    let (proto, is_proto3) = (file.file_descriptor_proto(), file.syntax() == Syntax::Proto3);
    let mut lines = vec![format!("syntax = \"proto{}\";", if is_proto3 { 3 } else { 2 })];
    lines.extend(proto.package.iter().filter(|name| !name.is_empty()).map(|name| format!("package {name};")));
    for (index, name) in (0..).zip(&proto.dependency) {
        let scope = if proto.public_dependency.contains(&index) { "public " } else { "" };
        lines.push(format!("import {scope}{};", quote(name)));
    }
    if let Some(options) = &proto.options {
        let texts = [
            ("java_package", &options.java_package),
            ("java_outer_classname", &options.java_outer_classname),
            ("go_package", &options.go_package),
            ("csharp_namespace", &options.csharp_namespace),
        ];
        lines.extend(
            texts.iter().filter_map(|(name, text)| Some(format!("option {name} = {};", quote(text.as_ref()?)))),
        );
        lines.extend(options.java_multiple_files.map(|flag| format!("option java_multiple_files = {flag};")));
    }
    lines.extend(file.messages().flat_map(|it| message(&it, is_proto3)));
    lines.extend(file.enums().flat_map(|it| enumeration(&it)));
    lines.join("\n") + "\n"
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.as_bytes().escape_ascii())
}

fn block(head: String, body: impl IntoIterator<Item = String>) -> Vec<String> {
    [format!("{head} {{")]
        .into_iter()
        .chain(body.into_iter().map(|line| format!("  {line}")))
        .chain(["}".into()])
        .collect()
}

fn message(own: &MessageDescriptor, is_proto3: bool) -> Vec<String> {
    let (mut body, mut shown) = (Vec::new(), std::collections::BTreeSet::new());
    for field in own.descriptor_proto().field.iter().filter_map(|it| own.get_field(it.number() as u32)) {
        let is_optional = field.field_descriptor_proto().proto3_optional();
        match field.containing_oneof().filter(|_| !is_optional) {
            Some(oneof) if shown.insert(oneof.name().to_owned()) => {
                body.extend(block(format!("oneof {}", oneof.name()), oneof.fields().map(|it| declare("", &it))));
            }
            Some(_) => {}
            None if field.is_list() => body.push(declare("repeated ", &field)),
            None if field.is_required() => body.push(declare("required ", &field)),
            None if is_optional || !(is_proto3 || field.is_map()) => body.push(declare("optional ", &field)),
            None => body.push(declare("", &field)),
        }
    }
    body.extend(own.reserved_ranges().map(|it| format!("reserved {} to {};", it.start, it.end.saturating_sub(1))));
    body.extend(own.reserved_names().map(|name| format!("reserved {};", quote(name))));
    body.extend(own.child_messages().filter(|it| !it.is_map_entry()).flat_map(|it| message(&it, is_proto3)));
    body.extend(own.child_enums().flat_map(|it| enumeration(&it)));
    block(format!("message {}", own.name()), body)
}

fn declare(label: &str, field: &FieldDescriptor) -> String {
    let (proto, kind) = (field.field_descriptor_proto(), field.kind());
    let shown = match &kind {
        Kind::Message(entry) if field.is_map() => {
            format!("map<{}>", entry.fields().map(|it| type_name(&it.kind())).collect::<Vec<_>>().join(", "))
        }
        other => type_name(other),
    };
    let default = proto.default_value.as_ref().map(|text| match kind {
        Kind::String => format!(" [default = {}]", quote(text)),
        _ => format!(" [default = {text}]"),
    });
    let packed = proto.options.as_ref().and_then(|it| it.packed).map(|flag| format!(" [packed = {flag}]"));
    format!("{label}{shown} {} = {}{};", field.name(), field.number(), default.or(packed).unwrap_or_default())
}

fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) => format!(".{}", message.full_name()),
        Kind::Enum(symbols) => format!(".{}", symbols.full_name()),
        scalar => format!("{scalar:?}"),
    }
}

fn enumeration(own: &EnumDescriptor) -> Vec<String> {
    let proto = own.enum_descriptor_proto();
    let alias = proto.options.iter().filter(|it| it.allow_alias()).map(|_| "option allow_alias = true;".to_owned());
    let values = proto.value.iter().map(|value| format!("{} = {};", value.name(), value.number()));
    block(format!("enum {}", own.name()), alias.chain(values))
}
