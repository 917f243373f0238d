//! The one edit that we make to a request: `stream_options.include_usage`.

use std::ops::Range;

use bytes::Bytes;

use crate::json::{Json, Read};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct UsageEdit {
    replaced: Range<usize>,
    text: &'static str,
}

impl UsageEdit {
    pub fn apply(&self, body: &Bytes) -> Option<[Bytes; 3]> {
        let Range { start, end } = self.replaced;
        (end <= body.len()).then(|| [body.slice(..start), Bytes::from(self.text), body.slice(end..)])
    }
}

/// Whether the client asked for usage, and if not, the edit that does.
/// Options that an engine would refuse are left as they are, so that it still does.
pub(super) fn plan(
    body: &[u8],
    options: Option<Range<usize>>,
    closing_brace: usize,
) -> Read<(bool, Option<UsageEdit>)> {
    let replace = |replaced, text| Ok((false, Some(UsageEdit { replaced, text })));
    let Some(options) = options else {
        return replace(closing_brace..closing_brace, r#","stream_options":{"include_usage":true}"#);
    };
    match &body[options.clone()] {
        b"null" => return replace(options, r#"{"include_usage":true}"#),
        [b'{', ..] => {}
        _ => return Ok((false, None)),
    }
    let (mut is_empty, mut include_usage) = (true, None);
    Json::strict(body, options.start).members(|json, key| {
        let value = json.span()?;
        is_empty = false;
        if key == b"include_usage" {
            include_usage = Some(value);
        }
        Ok(())
    })?;
    let Some(value) = include_usage else {
        let end = options.end - 1;
        let member = if is_empty { r#""include_usage":true"# } else { r#","include_usage":true"# };
        return replace(end..end, member);
    };
    match (&body[value.clone()], Json::new(&body[value.clone()]).flag()?) {
        (b"null", _) | (_, Some(false)) => replace(value, "true"),
        (_, asked) => Ok((asked.is_some(), None)),
    }
}
