//! A stand-in for a tokenizer: the same text always gives the same ids, about as many as a real one would.

use serde_json::Value;
use weir_sim::Prefix;

pub(super) const BLOCK_TOKENS: u32 = 16;
const LETTERS_PER_TOKEN: usize = 7;
/// What a chat template adds around each message's role.
const TEMPLATE_TOKENS: usize = 3;
const ATTACHMENT_TOKENS: usize = 576;
const VOCABULARY: u64 = 50_000;
const DIMENSIONS: usize = 64;

/// Appends the tokens of text, token ids, messages or tools, however they are nested.
pub(super) fn tokenize(value: &Value, tokens: &mut Vec<u32>) {
    match value {
        Value::String(text) => tokenize_text(text, tokens),
        Value::Number(id) => tokens.push(id.as_u64().unwrap_or(0) as u32),
        Value::Array(items) => items.iter().for_each(|item| tokenize(item, tokens)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "type" | "cache_control" => {}
                    "image_url" | "input_audio" | "source" | "file" => {
                        let id = hash(0, field.to_string().bytes()) % VOCABULARY;
                        tokens.extend([id as u32; ATTACHMENT_TOKENS]);
                    }
                    "role" => {
                        tokens.extend([1; TEMPLATE_TOKENS]);
                        tokenize(field, tokens);
                    }
                    _ => tokenize(field, tokens),
                }
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// A short word is one token, and so is every other character but a space.
fn tokenize_text(mut text: &str, tokens: &mut Vec<u32>) {
    while let Some(first) = text.chars().next() {
        let letters = text.bytes().take(LETTERS_PER_TOKEN).take_while(u8::is_ascii_alphabetic).count();
        let (piece, rest) = text.split_at(letters.max(first.len_utf8()));
        if first != ' ' {
            tokens.push((hash(0, piece.bytes()) % VOCABULARY) as u32);
        }
        text = rest;
    }
}

/// FNV-1a, carried on from `state`.
pub(super) fn hash(state: u64, items: impl IntoIterator<Item = impl Into<u64>>) -> u64 {
    items
        .into_iter()
        .fold(state ^ 0xcbf2_9ce4_8422_2325, |hash, item| (hash ^ item.into()).wrapping_mul(0x100_0000_01b3))
}

pub(super) fn prefix(tokens: &[u32]) -> Prefix {
    let blocks = tokens.chunks_exact(BLOCK_TOKENS as usize).scan(0, |chain, block| {
        *chain = hash(*chain, block.iter().copied());
        Some(*chain)
    });
    Prefix { block_tokens: BLOCK_TOKENS, blocks: blocks.collect() }
}

/// A unit vector. Texts that share tokens lie close together.
pub(super) fn embed(tokens: &[u32]) -> Vec<f32> {
    let mut vector = vec![0f32; DIMENSIONS];
    for token in tokens.iter().map(|&token| token as usize) {
        vector[token % DIMENSIONS] += if (token / DIMENSIONS).is_multiple_of(2) { 1.0 } else { -1.0 };
    }
    let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt().max(1.0);
    vector.iter().map(|x| x / length).collect()
}
