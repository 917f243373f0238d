//! The `multipart/form-data` body that the audio routes take.

use std::borrow::Cow;

use memchr::memmem;
use weir_types::{PromptShape, Route};

use super::RequestFields;
use crate::json::Json;
use crate::to_name;

/// About 30 s of speech as WAV, which is what a model takes in at once.
const ATTACHMENT_BYTES: usize = 1 << 20;

/// `None` for a body that is no form. What is odd in one is left for the engine to judge.
pub(super) fn read_form(route: Route, body: &[u8]) -> Option<RequestFields> {
    let delimiter = delimiter(body)?;
    let prompt =
        PromptShape { attachments: body.len().div_ceil(ATTACHMENT_BYTES) as u32, ..PromptShape::default() };
    let mut fields = RequestFields::new(route, prompt);
    for part in parts(body, delimiter) {
        match read_part(part) {
            Some((b"model", value)) => fields.model = to_name(value),
            Some((b"user", value)) => fields.user = to_name(value),
            Some((b"priority", _)) => fields.has_priority = true,
            Some((b"stream", value)) => {
                fields.streamed = Json::new(&[b"\"", value, b"\""].concat()).flag() == Ok(Some(true));
            }
            _ => {}
        }
    }
    Some(fields)
}

/// As [`super::edit_members`]. `None` for a body that is no form.
pub(super) fn edit_form(body: &[u8], edits: &[(&str, Option<&str>)]) -> Option<Vec<u8>> {
    let delimiter = delimiter(body)?;
    let edited = parts(body, delimiter).filter_map(|part| {
        let field = read_part(part).map(|(name, _)| name);
        let Some((_, text)) = edits.iter().find(|(name, _)| Some(name.as_bytes()) == field) else {
            return Some(Cow::Borrowed(part));
        };
        let headers = &part[..memmem::find(part, b"\r\n\r\n").unwrap_or(0)];
        Some([headers, b"\r\n\r\n", (*text)?.as_bytes(), b"\r\n"].concat().into())
    });
    Some(edited.collect::<Vec<_>>().join(delimiter))
}

/// A form may begin with lines of other text, and no line of JSON begins like this.
fn delimiter(body: &[u8]) -> Option<&[u8]> {
    let line = body.split_inclusive(|&byte| byte == b'\n').find(|line| line.starts_with(b"--"))?;
    line.strip_suffix(b"\r\n")
}

/// With what comes before the first delimiter, and after the last.
fn parts<'a>(body: &'a [u8], delimiter: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut start = 0;
    let ends = memmem::find_iter(body, delimiter).chain([body.len()]);
    ends.map(move |end| &body[std::mem::replace(&mut start, end + delimiter.len())..end])
}

/// Its name and value.
fn read_part(part: &[u8]) -> Option<(&[u8], &[u8])> {
    let (part, mut headers) = (part.strip_prefix(b"\r\n")?, [httparse::EMPTY_HEADER; 8]);
    let httparse::Status::Complete((length, headers)) = httparse::parse_headers(part, &mut headers).ok()?
    else {
        return None;
    };
    let disposition =
        headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-disposition"))?;
    let mut parameters = disposition.value.split(|&byte| byte == b';');
    let name = parameters.find_map(|parameter| parameter.trim_ascii().strip_prefix(b"name="))?;
    let unquoted = name.strip_prefix(b"\"").and_then(|name| name.strip_suffix(b"\""));
    Some((unquoted.unwrap_or(name), part[length..].trim_ascii()))
}
