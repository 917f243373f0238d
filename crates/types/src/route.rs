//! The route table: every path that the gateway port serves. Any other is a 404, so an engine's control
//! routes stay private.

use crate::word::words;

/// How a request gives its size, and how its answer gives its usage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Chat,
    Completions,
    Responses,
    Messages,
    /// Inputs in, and a vector or a label out for each.
    Embeddings,
    /// A query against documents.
    Scores,
    /// The completions of llama.cpp's, SGLang's and TGI's own design.
    Native,
    /// Streams by default, as lines of JSON.
    Ollama,
    /// A form with an audio file.
    Transcription,
    Speech,
}

impl Api {
    /// The four that generate text in OpenAI's or Anthropic's form, whatever the engine.
    pub fn is_standard_generation(self) -> bool {
        matches!(self, Self::Chat | Self::Completions | Self::Responses | Self::Messages)
    }
}

macro_rules! routes {
    ($($variant:ident = $path:literal => $api:ident,)+) => {
        words! {
            /// The routes that make an engine compute. They take POST, and are admitted, limited and recorded.
            Route { $($variant = $path,)+ }
        }

        impl Route {
            pub const fn api(self) -> Api {
                match self {
                    $(Self::$variant => Api::$api,)+
                }
            }
        }
    };
}

routes! {
    Chat = "/v1/chat/completions" => Chat,
    Completions = "/v1/completions" => Completions,
    Responses = "/v1/responses" => Responses,
    Messages = "/v1/messages" => Messages,
    Embeddings = "/v1/embeddings" => Embeddings,
    Rerank = "/v1/rerank" => Scores,
    CompactResponses = "/v1/responses/compact" => Responses,
    Transcriptions = "/v1/audio/transcriptions" => Transcription,
    Translations = "/v1/audio/translations" => Transcription,
    Speech = "/v1/audio/speech" => Speech,
    BareRerank = "/rerank" => Scores,
    RerankV2 = "/v2/rerank" => Scores,
    Reranking = "/v1/reranking" => Scores,
    BareReranking = "/reranking" => Scores,
    Score = "/v1/score" => Scores,
    BareScore = "/score" => Scores,
    Classify = "/v1/classify" => Embeddings,
    BareClassify = "/classify" => Embeddings,
    Pooling = "/pooling" => Embeddings,
    EmbedV2 = "/v2/embed" => Embeddings,
    // llama.cpp
    BareChat = "/chat/completions" => Chat,
    BareResponses = "/responses" => Responses,
    BareTranscriptions = "/audio/transcriptions" => Transcription,
    NativeCompletion = "/completion" => Native,
    NativeCompletions = "/completions" => Native,
    Infill = "/infill" => Native,
    NativeEmbedding = "/embedding" => Embeddings,
    NativeEmbeddings = "/embeddings" => Embeddings,
    // SGLang, and for the first, TGI
    Generate = "/generate" => Native,
    Encode = "/encode" => Embeddings,
    // Ollama
    OllamaChat = "/api/chat" => Ollama,
    OllamaGenerate = "/api/generate" => Ollama,
    OllamaEmbed = "/api/embed" => Embeddings,
    OllamaEmbeddings = "/api/embeddings" => Embeddings,
}

/// What a route that computes nothing asks for. It is not queued or recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    /// Needs no key.
    Health,
    /// Merged over the backends, as are the two that follow.
    Models,
    Model,
    OllamaModels,
    /// Goes to the backend that holds it.
    StoredResponse,
    /// Goes to a backend with the model that its body names, if it names one.
    ByModel,
    /// A file of the developers' page, which needs no key.
    OwnPage,
    /// What a caller may know of its own use, as are the two that follow.
    OwnUsage,
    OwnRequests,
    OwnRequest,
}

/// Methods and path. `{id}` is one segment, and `{name}` may hold slashes.
pub const LOOKUPS: [(&[&str], &str, Lookup); 26] = [
    (&["GET", "HEAD"], "/health", Lookup::Health),
    // Ollama's command line asks this first.
    (&["HEAD"], "/", Lookup::Health),
    (&["GET", "HEAD"], "/v1/models", Lookup::Models),
    (&["GET"], "/models", Lookup::Models),
    (&["GET"], "/v1/models/{name}", Lookup::Model),
    (&["POST"], "/tokenize", Lookup::ByModel),
    (&["POST"], "/detokenize", Lookup::ByModel),
    (&["POST"], "/v1/tokenize", Lookup::ByModel),
    (&["POST"], "/v1/detokenize", Lookup::ByModel),
    (&["POST"], "/v1/messages/count_tokens", Lookup::ByModel),
    (&["POST"], "/v1/chat/completions/input_tokens", Lookup::ByModel),
    (&["POST"], "/v1/responses/input_tokens", Lookup::ByModel),
    (&["GET", "DELETE"], "/v1/responses/{id}", Lookup::StoredResponse),
    (&["POST"], "/v1/responses/{id}/cancel", Lookup::StoredResponse),
    (&["GET"], "/v1/responses/{id}/input_items", Lookup::StoredResponse),
    (&["GET", "HEAD"], "/api/tags", Lookup::OllamaModels),
    (&["GET"], "/api/ps", Lookup::OllamaModels),
    (&["POST"], "/api/show", Lookup::ByModel),
    (&["GET", "HEAD"], "/api/version", Lookup::ByModel),
    (&["POST"], "/apply-template", Lookup::ByModel),
    (&["GET"], "/weir", Lookup::OwnPage),
    (&["GET"], "/weir/", Lookup::OwnPage),
    (&["GET"], "/weir/page/{id}", Lookup::OwnPage),
    (&["GET"], "/weir/usage", Lookup::OwnUsage),
    (&["GET"], "/weir/requests", Lookup::OwnRequests),
    (&["GET"], "/weir/requests/{name}", Lookup::OwnRequest),
];

impl Route {
    /// Whether the engine decodes text after it has read the prompt.
    pub const fn generates(self) -> bool {
        !matches!(self.api(), Api::Embeddings | Api::Scores | Api::Speech)
    }
}
