//! Takes from a file what has no bearing on its messages' fields: services, extensions and custom options.
//!
//! `prost-reflect` trusts a descriptor further than a client's may be trusted. It panics at an unknown syntax and at
//! some defaults of bytes, parses an option's value by recursion, and takes the types of options from the file itself.

use prost_reflect::prost_types::field_descriptor_proto::Type;
use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto, UninterpretedOption};

use crate::quoted;

const MAX_DEPTH: usize = 32;
const MAX_IMPORTS: usize = 128;
/// Each full name repeats those of its package and its parents.
const MAX_NAME_BYTES: usize = 512;

pub(super) fn of(mut file: FileDescriptorProto) -> Result<FileDescriptorProto, String> {
    (file.service, file.extension, file.source_code_info) = (Vec::new(), Vec::new(), None);
    file.syntax = file.syntax.filter(|syntax| !syntax.is_empty() && syntax != "proto2");
    if let Some(other) = file.syntax.as_ref().filter(|syntax| *syntax != "proto3") {
        return Err(format!("its syntax is {}, and not proto2 or proto3", quoted(other)));
    }
    if file.dependency.len() > MAX_IMPORTS {
        return Err(format!("it has more than {MAX_IMPORTS} imports"));
    }
    tidy(&mut file.options, |it| &mut it.uninterpreted_option);
    let package = full_name("", file.package())?;
    file.enum_type.iter_mut().try_for_each(|it| enumeration(it, &package))?;
    file.message_type.iter_mut().try_for_each(|it| message(it, &package, 0))?;
    Ok(file)
}

fn full_name(scope: &str, name: &str) -> Result<String, String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'.');
    let full = Some(format!("{scope}.{name}")).filter(|full| is_plain && full.len() <= MAX_NAME_BYTES);
    full.ok_or_else(|| format!("{} is no name, or has over {MAX_NAME_BYTES} bytes in full", quoted(name)))
}

fn message(own: &mut DescriptorProto, scope: &str, depth: usize) -> Result<(), String> {
    if depth == MAX_DEPTH {
        return Err(format!("its messages are nested more than {MAX_DEPTH} deep"));
    }
    let name = full_name(scope, own.name())?;
    if name.contains("google.protobuf.") && name.ends_with("Options") {
        return Err(format!("{} is built in", quoted(own.name())));
    }
    (own.extension, own.extension_range) = (Vec::new(), Vec::new());
    tidy(&mut own.options, |it| &mut it.uninterpreted_option);
    for field in &mut own.field {
        full_name(&name, field.name())?;
        if field.r#type() == Type::Bytes {
            field.default_value = None;
        }
        tidy(&mut field.options, |it| &mut it.uninterpreted_option);
        // Whether a field is packed is decided before the options of a text have been read.
        if let Some(options) = &mut field.options {
            for packed in options.uninterpreted_option.extract_if(.., |it| it.name[0].name_part == "packed") {
                options.packed = Some(packed.identifier_value() == "true");
            }
        }
    }
    for oneof in &mut own.oneof_decl {
        full_name(&name, oneof.name())?;
        oneof.options = None;
    }
    own.enum_type.iter_mut().try_for_each(|it| enumeration(it, &name))?;
    own.nested_type.iter_mut().try_for_each(|it| message(it, &name, depth + 1))
}

fn enumeration(own: &mut EnumDescriptorProto, scope: &str) -> Result<(), String> {
    tidy(&mut own.options, |it| &mut it.uninterpreted_option);
    own.value.iter_mut().for_each(|value| tidy(&mut value.options, |it| &mut it.uninterpreted_option));
    own.value.iter().map(|it| it.name()).chain([own.name()]).try_for_each(|it| full_name(scope, it).map(drop))
}

fn tidy<T: Default + PartialEq>(options: &mut Option<T>, unread: impl Fn(&mut T) -> &mut Vec<UninterpretedOption>) {
    let is_standard = |it: &UninterpretedOption| matches!(&it.name[..], [only] if !only.is_extension);
    options.iter_mut().for_each(|all| unread(all).retain(|it| is_standard(it) && it.aggregate_value.is_none()));
    options.take_if(|options| *options == T::default());
}
