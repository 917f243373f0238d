//! Joins several embeddings requests into one, and cuts its answer up again. No input or vector is re-encoded.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::json::{Json, Read};

/// An embeddings request that can travel with others.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mergeable {
    pub settings: EmbeddingSettings,
    pub count: usize,
    /// As items of a list, without its brackets.
    inputs: Bytes,
}

/// All that requests must have in common to be merged: everything but `input` and `user`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct EmbeddingSettings {
    /// In the order of their keys, each with a comma after it.
    members: Vec<u8>,
    /// No engine takes text and token ids in one list.
    takes_token_ids: bool,
}

/// One request's part of a merged answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EmbeddingShare {
    pub body: Bytes,
    /// `None` if the engine reported no usage.
    pub prompt_tokens: Option<u32>,
}

impl Mergeable {
    /// For a body that `read_request` has taken. Whatever is unusual gives `None`, and is the engine's to judge.
    pub fn read(body: &Bytes) -> Option<Self> {
        let mut members = BTreeMap::new();
        Json::new(body)
            .members(|json, key| json.span().map(|value| _ = members.insert(key.to_vec(), value)))
            .ok()?;
        let input = members.remove(b"input".as_slice())?;
        members.remove(b"user".as_slice());

        let mut settings = Vec::new();
        for (key, value) in members {
            let value = &body[value];
            let is_usual = match key.as_slice() {
                b"messages" | b"content" | b"prompt" => false,
                b"encoding_format" => matches!(value, b"\"float\"" | b"\"base64\"" | b"null"),
                key => key.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_'),
            };
            is_usual.then(|| settings.extend([b"\"", &key[..], b"\":", value, b","].concat()))?;
        }
        let (inputs, count, takes_token_ids) = items_of(body.slice(input))?;
        Some(Self { settings: EmbeddingSettings { members: settings, takes_token_ids }, count, inputs })
    }

    /// One request with all the inputs, in order. The parts must have the same settings.
    pub fn merge(parts: &[&Self]) -> Bytes {
        let settings = parts.first().map_or(&[][..], |first| &first.settings.members);
        let inputs: Vec<_> = parts.iter().map(|part| &part.inputs[..]).collect();
        [b"{", settings, b"\"input\":[", &inputs.join(&b','), b"]}"].concat().into()
    }
}

/// The items, their number, and whether they are token ids.
fn items_of(input: Bytes) -> Option<(Bytes, usize, bool)> {
    let is_ids = |item: &[u8]| {
        item.strip_prefix(b"[").is_some_and(|ids| Json::new(ids).peek().is_some_and(|id| id.is_ascii_digit()))
    };
    let is_text = |item: &[u8]| item.starts_with(b"\"") && item != b"\"\"";
    if is_text(&input) || is_ids(&input) {
        return Some((input.clone(), 1, is_ids(&input)));
    }
    let mut items = Vec::new();
    Json::new(&input).items(|json| json.raw().map(|item| items.push(item))).ok()?;
    let takes_token_ids = is_ids(items.first()?);
    let are_alike = items.iter().all(|item| if takes_token_ids { is_ids(item) } else { is_text(item) });
    are_alike.then(|| (input.slice(1..input.len() - 1), items.len(), takes_token_ids))
}

/// An item of `data`, and where in it the value of `index` is.
struct Item<'a> {
    text: &'a [u8],
    index: Option<(u32, Range<usize>)>,
}

/// `parts` has each request's number of inputs, and its estimated tokens, by which the usage is shared out.
/// `None` unless the answer holds each index exactly once.
pub fn split_embeddings(answer: &[u8], parts: &[(usize, u32)]) -> Option<Vec<EmbeddingShare>> {
    let (mut data, mut usage, mut items) = (None, None, Vec::new());
    let mut json = Json::new(answer);
    json.members(|json, key| match key {
        b"data" => {
            json.peek();
            let start = json.position();
            json.items(|json| read_item(json, answer).map(|item| items.push(item)))?;
            data = Some(start..json.position());
            Ok(())
        }
        b"usage" => json.span().map(|span| usage = Some(span)),
        _ => json.skip(),
    })
    .ok()?;
    items.sort_by_key(|item| item.index.as_ref().map(|(index, _)| *index));
    let is_in_place =
        |(item, place): (&Item, u32)| item.index.as_ref().is_some_and(|(index, _)| *index == place);
    if items.len() != parts.iter().map(|(count, _)| count).sum::<usize>()
        || !items.iter().zip(0..).all(is_in_place)
    {
        return None;
    }

    let mut total = None;
    if let Some(usage) = usage.clone() {
        Json::new(&answer[usage])
            .member(b"prompt_tokens", |json| json.count().map(|count| total = count))
            .ok()?;
    }
    let mut tokens = total.map(|total| share_out(total, parts));
    let (data, mut items) = (data?, items.into_iter());
    let share = |&(count, _): &(usize, u32)| {
        let prompt_tokens = tokens.as_mut().and_then(Iterator::next);
        let mut edits = vec![(data.clone(), renumbered(items.by_ref().take(count)))];
        let own_usage = prompt_tokens
            .map_or("null".into(), |n| format!("{{\"prompt_tokens\":{n},\"total_tokens\":{n}}}"));
        edits.extend(usage.clone().map(|usage| (usage, own_usage.into_bytes())));
        edits.sort_by_key(|(replaced, _)| replaced.start);
        let mut body = Vec::new();
        crate::splice(answer, edits, &mut body);
        EmbeddingShare { body: body.into(), prompt_tokens }
    };
    Some(parts.iter().map(share).collect())
}

fn read_item<'a>(json: &mut Json<'a>, answer: &'a [u8]) -> Read<Item<'a>> {
    json.peek();
    let (start, mut index) = (json.position(), None);
    json.member(b"index", |json| {
        let span = json.span()?;
        let number = Json::new(&answer[span.clone()]).count()?;
        index = number.map(|number| (number, span.start - start..span.end - start));
        Ok(())
    })?;
    Ok(Item { text: &answer[start..json.position()], index })
}

fn renumbered<'a>(items: impl Iterator<Item = Item<'a>>) -> Vec<u8> {
    let mut list = vec![b'['];
    for (place, item) in items.enumerate() {
        list.extend((place > 0).then_some(b','));
        crate::splice(item.text, item.index.map(|(_, at)| (at, place.to_string())), &mut list);
    }
    list.push(b']');
    list
}

/// Whole numbers in proportion to the estimates, which add up to `total`.
fn share_out(total: u32, parts: &[(usize, u32)]) -> impl Iterator<Item = u32> {
    let weights = parts.iter().map(|&(_, estimate)| f64::from(estimate.max(1)));
    let (all, mut so_far, mut given) = (weights.clone().sum::<f64>(), 0.0, 0);
    weights.map(move |weight| {
        so_far += weight;
        let due = (f64::from(total) * (so_far / all)).round() as u32;
        due - std::mem::replace(&mut given, due)
    })
}
