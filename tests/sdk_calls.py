"""One way to call each generating route, through the official SDK that speaks it."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from servers import MODEL, Server


@dataclass
class Call:
    """What to ask, and then what the SDK made of the answer."""

    server: Server
    request_id: str
    streamed: bool
    max_tokens: int
    prompt: str = "Write a long story about a river."
    extra_body: dict[str, Any] = field(default_factory=dict)
    # Prompt and output tokens.
    usage: tuple[int, int] | None = None

    def options(self) -> dict[str, Any]:
        headers = {"x-request-id": self.request_id}
        return {"model": MODEL, "extra_headers": headers, "extra_body": {"temperature": 0, **self.extra_body}}

    def user_turn(self) -> Any:  # noqa: ANN401 - each SDK has its own type for the same list
        return [{"role": "user", "content": self.prompt}]


def chat(call: Call) -> Generator[str, None, None]:
    create = call.server.openai().chat.completions.create
    options = {"messages": call.user_turn(), "max_tokens": call.max_tokens, **call.options()}
    if call.streamed:
        with create(stream=True, stream_options={"include_usage": True}, **options) as stream:
            for chunk in stream:
                usage = chunk.usage
                yield from (choice.delta.content for choice in chunk.choices if choice.delta.content)
    else:
        reply = create(**options)
        usage = reply.usage
        yield reply.choices[0].message.content
    call.usage = usage and (usage.prompt_tokens, usage.completion_tokens)


def completions(call: Call) -> Generator[str, None, None]:
    create = call.server.openai().completions.create
    options = {"prompt": call.prompt + " Once", "max_tokens": call.max_tokens, **call.options()}
    if call.streamed:
        with create(stream=True, stream_options={"include_usage": True}, **options) as stream:
            for chunk in stream:
                usage = chunk.usage
                yield from (choice.text for choice in chunk.choices if choice.text)
    else:
        reply = create(**options)
        usage = reply.usage
        yield reply.choices[0].text
    call.usage = usage and (usage.prompt_tokens, usage.completion_tokens)


def responses(call: Call) -> Generator[str, None, None]:
    create = call.server.openai().responses.create
    options = {"input": call.prompt, "max_output_tokens": call.max_tokens, **call.options()}
    usage = None
    if call.streamed:
        with create(stream=True, **options) as stream:
            for event in stream:
                if event.type == "response.output_text.delta":
                    yield event.delta
                elif event.type in ("response.completed", "response.incomplete"):
                    usage = event.response.usage
    else:
        reply = create(**options)
        usage = reply.usage
        yield reply.output_text
    call.usage = usage and (usage.input_tokens, usage.output_tokens)


def messages(call: Call) -> Generator[str, None, None]:
    api = call.server.anthropic().messages
    options = {"messages": call.user_turn(), "max_tokens": call.max_tokens, **call.options()}
    if call.streamed:
        with api.stream(**options) as stream:
            yield from stream.text_stream
            usage = stream.get_final_message().usage
    else:
        reply = api.create(**options)
        usage = reply.usage
        yield reply.content[0].text
    call.usage = (usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens)


ROUTES: dict[str, Callable[[Call], Generator[str, None, None]]] = {
    "/v1/chat/completions": chat,
    "/v1/completions": completions,
    "/v1/responses": responses,
    "/v1/messages": messages,
}
